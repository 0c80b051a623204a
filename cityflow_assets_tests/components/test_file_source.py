import gzip
import zipfile
from datetime import date

import pytest
import yaml

from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.deliveries.rows.filing import day_in_path
from cityflow_assets.deliveries.rows.source import LandedRows
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import deliver, standing, write
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query, value

COLUMNS = [{"name": "day", "type": "DATE"}, {"name": "item"}, {"name": "size", "type": "INTEGER"}]


@pytest.fixture
def declare(home, monkeypatch):
    def write(python="", shipped="", **attributes):
        monkeypatch.setenv("CITYFLOW_PIPELINES", shipped)
        folder = home / "pipelines/things"
        folder.mkdir(parents=True, exist_ok=True)
        spec = {"name": "things", "columns": COLUMNS, "date": "day"} | attributes
        document = {"type": "cityflow_assets.components.FileSource", "attributes": spec}
        (folder / "defs.yaml").write_text(yaml.safe_dump(document))
        (folder / "mine.py").write_text(python)

    return write


@pytest.fixture
def things(tmp_path):
    return lambda *lines, name="things.csv": write(tmp_path / name, "day,item,size", lines)


@pytest.fixture
def build(things):
    def land_and_build(*lines, name="things.csv", fails=False, choice="correction"):
        return load("things", things(*lines, name=name), choice=choice, fails=fails)

    return land_and_build


@pytest.fixture
def run(things):
    return lambda *lines, exit_code=0: cityflow(
        "run", "things", things(*lines), "--as", "correction", exit_code=exit_code
    )


def report(**attributes):
    return {"name": "sizes", "sql": "select day, item, size from validated_things", "columns": COLUMNS} | attributes


def sizes():
    return value("select list(item || size order by item, size) from reports.sizes")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attributes", "after_rerun"),
    [
        ({"strategy": "table"}, ["a3", "c9"]),
        ({"strategy": "create+replace", "day": "day"}, ["a3", "c9"]),
        ({"strategy": "append"}, ["a1", "a3", "b2", "c9"]),
        ({"strategy": "append", "day": "day"}, ["a1", "a3", "b2", "c9"]),
        ({"strategy": "merge", "key": ["item"]}, ["a3", "b2", "c9"]),
        ({"strategy": "merge", "key": ["item"], "day": "day"}, ["a3", "b2", "c9"]),
        ({"strategy": "delete+insert", "incremental_key": "day"}, ["a3", "c9"]),
        ({"strategy": "delete+insert", "incremental_key": "item"}, ["a3", "b2", "c9"]),
        ({"strategy": "time_interval", "day": "day"}, ["a3", "c9"]),
    ],
    ids=lambda each: "-".join(map(str, each.values())) if isinstance(each, dict) else "",
)
def test_a_strategy_on_a_first_run_a_rerun_and_a_failure(declare, build, attributes, after_rerun):
    declare(reports=[report(checks=[{"name": "small", "sql": "from audited where size > 10"}], **attributes)])
    build("2024-01-31,a,1", "2024-01-31,b,2", "2024-02-01,c,9")
    assert sizes() == ["a1", "b2", "c9"]
    build("2024-01-31,a,3", "2024-02-01,c,9")
    assert sizes() == after_rerun
    assert "Check small of reports.sizes failed" in build("2024-01-31,a,11", "2024-02-01,c,12", fails=True)
    assert sizes() == after_rerun


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_size", "attributes", "check"),
    [
        ({"not_null": True}, {}, "size_not_null"),
        ({"unique": True}, {}, "size_unique"),
        ({"non_negative": True}, {}, "size_not_negative"),
        ({"accepted_values": [1, 2]}, {}, "size_accepted"),
        ({}, {"key": ["size"]}, "keys_unique"),
        ({}, {"reconciles": {"size": "row_count"}}, "reconciles"),
    ],
)
def test_each_check_passes_good_rows_and_refuses_bad_ones(declare, build, on_size, attributes, check):
    declare(reports=[report(day="day", columns=[*COLUMNS[:2], COLUMNS[2] | on_size], **attributes)])
    build("2024-01-01,a,1")
    output = build("2024-01-01,a,-1", "2024-01-01,b,-1", "2024-01-01,c,", fails=True)
    assert f"Check {check} of reports.sizes failed on 2024-01-01" in output
    assert sizes() == ["a1"]


def test_a_daily_report_can_look_back_through_a_full_name(declare, build):
    sql = "select day, item, sum(size) over (order by day) as size from validated.things"
    declare(reports=[report(day="day", sql=sql, lookback=1)])
    build("2024-01-31,a,1", "2024-02-01,b,2")
    assert sizes() == ["a1", "b3"]


def test_the_last_row_of_a_key_is_kept_and_a_new_rule_rebuilds(declare, build):
    declare(key=["item"])
    build("2024-01-01,a,1", "2024-01-01,a,2", "2024-01-01,b,3", "2024-01-02,b,4", "2024-01-01,,5", "2024-01-01,,6")
    build("2024-01-01,b,7", name="later.csv", choice="update")
    rejected = "select size, reason from validated.rejected_things order by 1"
    assert query(rejected) == [(1, "duplicate")]
    assert value("select list(size order by size) from validated.things") == [2, 4, 5, 6, 7]
    declare(key=["item"], rules={"it's big": "size > 6 -- a comment"})
    load("things")
    assert query(rejected) == [(1, "duplicate"), (7, "it's big")]


def test_a_source_declares_its_scope_and_how_its_deliveries_are_read(declare, tmp_path):
    def give(line):
        return deliver(write(tmp_path / "things.csv", "day,item,size", [line]), pipeline="things")

    declare(scope="item", totals=["size"])
    assert give("2024-01-01,a,1") == give("2024-01-01,b,11") == ""
    assert "is held" in give("2024-01-01,a,5")
    declare(scope="item", totals=["size"], read_as="addition")
    assert standing("size", "things") == {(1,): 1, (11,): 1, (5,): 1}


FETCHING = """
from cityflow_assets.deliveries.rows.source import LandedRows

class Feed(LandedRows):
    def fetch(self, request):
        folder = self.landing(request.settings).folder
        folder.mkdir(parents=True, exist_ok=True)
        for day in request.days:
            (folder / f"{day}.csv").write_text(f"day,item,size\\n{day},a,1")
"""


def test_files_that_a_sources_own_fetch_lands_are_loaded(declare):
    declare(FETCHING, source="mine:Feed")
    cityflow("run", "things", "--from", "2024-01-31", "--to", "2024-02-01")
    assert value("select sum(size) from validated.things") == 2


def test_a_transform_may_repeat_and_drop_rows_but_none_vanishes(declare, build):
    declare("def f(rows): return rows.loc[rows.index.repeat(rows['size'].astype(int))]", transform="mine:f")
    build("2024-01-01,a,2", "2024-01-01,b,0", "2024-01-01,c,x")
    assert query("select item from validated.things") == [("a",)] * 2
    assert query("select source_line, reason from validated.rejected_things order by 1") == [
        (3, "dropped by the transform"),
        (4, "size: 'x' is not a whole number"),
    ]
    declare("def f(rows): return rows[['day', 'item', 'size']]", transform="mine:f")
    load("things")
    assert query("select item from validated.things order by 1") == [("a",), ("b",)]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("1 / 0", "failed on things.csv with ZeroDivisionError"),
        ("None", "must return a DataFrame"),
        ("rows[['day']]", "returned no column item, size"),
        ("rows[['day', 'item', 'size']].reset_index(drop=True)", "must keep the index"),
        ("rows.assign(size='big')", "do not fit"),
    ],
)
def test_a_faulty_transform_is_named(declare, build, result, cause):
    declare(f"def f(rows): return {result}", transform="mine:f")
    assert cause in build("2024-01-01,a,1", fails=True)


def test_members_of_an_archive_take_the_day_in_their_path_and_others_are_named(declare, tmp_path):
    declare(columns=COLUMNS[1:], date=None)
    with zipfile.ZipFile(tmp_path / "things.zip", "w") as archive:
        archive.writestr("notes.pdf", "")
        for day in (1, 2):
            archive.writestr(f"2024-01-0{day}/things.csv", f"item,size\na,{day}")
    assert "'notes.pdf' not read" in load("things", tmp_path / "things.zip")
    assert query("select day(day), size from validated.things order by 1") == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"colums": []}, "no attribute colums. Did you mean columns?"),
        ({"name": "retail", "shipped": "retail"}, "retail is already taken"),
        ({"table": "trips", "shipped": "trips"}, "raw.trips is already taken"),
        ({"date": "item"}, "date must name a DATE"),
        ({"key": ["nothing"]}, "key names nothing"),
        ({"scope": "nothing"}, "scope names nothing"),
        ({"format": "pdf"}, "format is 'pdf'"),
        ({"transform": "absent:f"}, "absent.py"),
        ({"reports": [report(sql="absent.sql")]}, "no file absent.sql"),
        ({"reports": [report(columns=[*COLUMNS[:2], {"name": "size", "type": "money"}])]}, "DuckDB does not know"),
        ({"reports": [report(strategy="merge")]}, "needs a key"),
        ({"reports": [report(strategy="delete+insert")]}, "needs an incremental_key"),
        ({"reports": [report(strategy="time_interval")]}, "needs a day column"),
        ({"reports": [report(), report()]}, "reports.sizes is already taken"),
        ({"exports": {"../up.csv": {"sql": "select 1"}}}, "should match pattern"),
        ({"exports": {"summary.txt": {"sql": "select 1"}}}, "summary.txt is already taken"),
        ({"exports": {"zone_daily.csv": {"sql": "select 1"}}}, "zone_daily.csv is already taken"),
    ],
)
def test_a_mistake_in_the_yaml_is_named(declare, attributes, cause):
    declare(**attributes)
    output = cityflow("check", exit_code=1)
    assert "defs.yaml, line" in output and cause in output


@pytest.mark.parametrize(
    ("path", "day"),
    [
        ("2023-12-31/orders_2024_01_02.csv", 2),
        ("2024/01/03/orders.csv", 3),
        ("dt=2024-01-04/a.csv", 4),
        ("export20240105123000.csv", 5),
        ("JC-202401-rides.csv", None),
        ("till_120240105.csv", None),
        ("2024-13-01.csv", None),
    ],
)
def test_day_in_path(path, day):
    assert day_in_path(path) == (day and date(2024, 1, day))


def test_rows_lost_on_the_way_into_raw_are_noticed(declare, build, monkeypatch):
    declare()
    select = LandedRows.select
    monkeypatch.setattr(LandedRows, "select", lambda *given: Query("from whole limit 1", whole=select(*given)))
    assert "Check source_rows_reconcile of raw.things failed" in build("2024-01-01,a,1", "2024-01-01,b,2", fails=True)
    assert query("from raw.things") == []


def test_raw_rows_changed_by_hand_do_not_reach_validated(declare, build):
    declare(totals=["size"])
    build("2024-01-01,a,1")
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("update raw.things set size = 2")
    result = materialize("validated/things", "2024-01-01")
    assert [each.check_name for each in result.get_asset_check_evaluations() if not each.passed] == [
        "reconciles_with_raw"
    ]
    assert value("select size from validated.things") == 1


def test_the_sources_own_checks_warn_or_refuse(declare, run):
    small = {"name": "small", "sql": "from audited where size > 10", "blocking": False}
    declare(columns=[*COLUMNS[:2], COLUMNS[2] | {"non_negative": True}], checks=[small])
    assert "Warning: Check small" in run("2024-01-01,a,11")
    assert "size_not_negative" in run("2024-01-01,a,-1", exit_code=1)
    assert value("select size from validated.things") == 11


def test_only_files_that_match_the_path_are_read_in_the_declared_format(declare, home):
    spans = [column | {"span": span} for column, span in zip(COLUMNS, ([0, 8], [8, 10], [10, 13]), strict=True)]
    declare(columns=spans, path="*.dat.gz", format="fixed", header=False)
    (landing := home / "landing/things").mkdir(parents=True)
    (landing / "a.dat.gz").write_bytes(gzip.compress(b"20240101ab 12\n"))
    (landing / "notes.md").write_text("Not data.")
    cityflow("run", "things")
    assert query("select day, item, size from validated.things") == [(date(2024, 1, 1), "ab", 12)]
    assert "does not match *.dat.gz" in cityflow("run", "things", landing / "notes.md", exit_code=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"reports": [report(sql="select day, item from validated_things")]}, "no column size"),
        ({"exports": {"x.csv": {"sql": "select weight from validated.things"}}}, "The export x.csv cannot be built"),
        ({"reports": [report(sql="select weight from validated.things", view=True)]}, "reports.sizes cannot be built"),
    ],
)
def test_a_mistake_in_a_select_is_named(declare, run, attributes, cause):
    declare(**attributes)
    output = run("2024-01-31,a,1", exit_code=1)
    assert cause in output and "Traceback" not in output


def test_a_select_may_end_in_a_semicolon_and_a_comment(declare, build):
    declare(reports=[report(sql="select day, item, size from validated_things; -- all of them")])
    build("2024-01-31,a,1")
    assert sizes() == ["a1"]


@pytest.mark.slow
def test_a_broken_export_holds_up_no_other_pipeline(declare, run, home):
    declare(shipped="trips", exports={"x.csv": {"sql": "select weight from validated.things"}})
    run("2024-01-31,a,1", exit_code=1)
    land_trips(daily_trips())
    assert "The export x.csv" in cityflow("run", "trips")
    assert (home / "published" / "zone_daily.csv").exists()


def test_a_report_can_read_a_view_of_a_pipeline_that_has_not_run(declare, run):
    counted = report(sql="select count(*) as size from reports.store_totals", columns=COLUMNS[2:])
    declare(shipped="retail", reports=[counted])
    run("2024-01-31,a,1")
    assert value("from reports.sizes") == 0
