"""Models, built with what they read."""

import json
from datetime import date

import dagster as dg
import pytest

from cityflow_assets import cityflow_defs
from cityflow_assets_tests.graph.folder import (
    build,
    land,
    mistakes,
    model,
    rebuilt,
    shipped,
    source,
    stale_tables,
    write,
)
from cityflow_assets_tests.publish.pages import carried
from cityflow_assets_tests.support import (
    cityflow,
    daily_trips,
    finish,
    land_trips,
    materialize,
    query,
    spawn,
    trip,
    value,
)

ROLLING = "select day, sum(sum(v)) over (order by day {}) as s from validated.a group by day"


@pytest.fixture(autouse=True)
def sources():
    shipped()
    source("a")
    source("b")


def test_a_bare_select_is_a_report_that_follows_its_pipeline(home):
    shipped("trips")
    model(
        "by_hour",
        "select hour(pickup_datetime) as hour, count(company) as hired, count(*) as trips from validated.trips group by all",
    )
    model("a_top", "select max(trips) as top, '<b>' as text from reports.by_hour")
    land_trips(daily_trips())
    assert "models: built 2 of 2 tables" in cityflow("run", "trips")
    land_trips(daily_trips("2024-02"), "2024-02")
    assert {"reports.by_hour", "reports.a_top"} <= stale_tables()
    cityflow("run", "trips")
    assert not stale_tables()
    assert (home / "published/by_hour.csv").read_text() == "hour,hired,trips\n0,0,6\n1,0,6\n"
    assert [["6", "<b>"]] in [each["rows"] for each in carried()["sections"][-1]["listings"]]
    assert "nothing to do" in cityflow("run")


def test_a_model_is_an_asset_with_checks_and_column_lineage():
    model("m", "select k, sum(v) as total from validated.a group by all", key=["k"], description="Mine.")
    land("a", "2024-01-01,x,1")
    result = materialize("*reports/m", "2024-01-01")
    node = cityflow_defs().resolve_asset_graph().get(dg.AssetKey(["reports", "m"]))
    assert node.description.startswith("Mine.\n") and node.parent_keys == {dg.AssetKey(["validated", "a"])}
    assert {key.name for key in node.check_keys} == {"keys_not_null", "keys_unique", "is_loaded"}
    (made,) = result.asset_materializations_for_node("models_assets")
    lineage = made.metadata["dagster/column_lineage"].value.deps_by_column
    assert lineage["total"] == [dg.TableColumnDep(dg.AssetKey(["validated", "a"]), "v")]
    assert node.metadata["dagster/column_schema"].columns[1].description == "From `validated.a.v`."


def test_a_run_builds_the_stale_inputs_that_its_dependents_need_and_nothing_else():
    source("c")
    model("both", "select (select sum(v) from validated.a) + (select sum(v) from validated.b) as v")
    model("of_b", "select sum(v) as v from validated.b")
    model("of_c", "select sum(v) as v from validated.c")
    for name in "abc":
        land(name, "2024-01-01,x,1")
    build("a")
    assert (value("from reports.both"), value("from reports.of_b")) == (2, 1)
    assert stale_tables() == {"raw.c", "validated.c", "validated.rejected_c", "reports.of_c"}


@pytest.mark.slow
def test_sources_may_read_each_others_tables_in_any_order():
    for own, other in ("ab", "ba"):
        sql = f"select day, x.v * y.v as v from validated_{own} x join validated.{other} y using (day)"
        source(own, f"  reports:\n    - {{name: from_{own}, day: day, sql: '{sql}'}}\n")
        land(own, "2024-01-01,x,10")
    assert materialize("group:a or group:b", "2024-01-01").success
    land("b", "2024-01-01,x,11")
    build("b")
    assert value("select v from reports.from_a") == value("select v from reports.from_b") == 110


def test_a_lookback_crosses_months_and_makes_later_days_stale(backend):
    model("by_days", ROLLING.format("range interval 2 day preceding"), day="day", lookback=2)
    model("by_rows", ROLLING.format("rows 2 preceding"), day="day", lookback=2)
    for first in (1, 5):
        land("a", f"2024-01-31,x,{first}", "2024-02-01,x,1", "2024-02-02,x,1", "2024-02-03,x,1", "2024-02-09,x,1")
        build()
    assert value("select list(s order by day) from reports.by_days") == [5, 6, 7, 3, 1]
    assert value("select list(s order by day) from reports.by_rows") == [5, 6, 7, 3, 3]


def test_only_the_days_within_a_lookback_are_rebuilt():
    model("m", ROLLING.format("range interval 2 day preceding"), day="day", lookback=7)
    for day in (1, 5, 9):
        land("a", f"2024-01-0{day},x,1", file=f"{day}.csv")
    build()
    land("a", "2024-01-05,x,2", file="5.csv")
    assert rebuilt()["reports.m"] == ["2024-01-05", "2024-01-06", "2024-01-07"]


def test_a_daily_model_of_a_view_follows_what_the_view_reads_on_other_days():
    shipped("retail")
    model("m", "select order_date, store from reports.store_daily", day="order_date")
    write("landing/retail/1.csv", "date,order,store,amount\n2024-01-01,1,north,1")
    build()
    write("landing/retail/2.csv", "date,order,store,amount\n2024-02-01,2,North,1\n2024-02-01,3,North,1")
    build()
    assert query("select distinct store from reports.m") == [("North",)]


@pytest.mark.slow
def test_an_edit_changes_the_columns_and_a_failed_one_keeps_the_rows(backend):
    def edit(sql, day=None, **header):
        model("whole", sql, **header | ({"day": day} if day else {}))
        model("daily", sql, **header | ({"day": "day"} if "day" in sql else {}))

    land("a", "2024-01-01,x,1", "2024-02-01,y,2")
    land("b", "2024-03-01,z,3")
    edit("select day, k, v from validated.a")
    build()
    edit("select day, k, -v as v from validated.a", columns=[{"name": "v", "non_negative": True}])
    assert build(fails=True).count("Check v_not_negative") == 2
    assert query("select sum(v) from reports.whole union all select sum(v) from reports.daily") == [(3,), (3,)]
    assert stale_tables() == {"reports.whole", "reports.daily"}
    edit("select v / 2 as k, day from validated.b", day="day")
    build()
    assert query("from reports.whole union all from reports.daily") == [(1.5, date(2024, 3, 1))] * 2
    edit("select k from validated.b")
    build()
    assert query("from reports.whole union all from reports.daily") == [("z",)] * 2 and not stale_tables()


def test_unique_holds_across_the_months_of_one_run_and_of_two(backend):
    for name in "ab":
        file = source(name)
        file.write_text(file.read_text().replace("{name: k}", "{name: k, unique: true}"))
        land(name, "2024-01-31,x,1", "2024-01-31,,1", file="1.csv")
    build("a")
    for name in "ab":
        land(name, "2024-02-01,x,1", file="2.csv")
        land(name, "2024-03-01,,1", file="3.csv")
    said = build(fails=True)
    for table in ("validated.a", "validated.b"):
        assert f"k_unique of {table} failed on 2024-02-01" in said
        assert query(f"select k, count(*) from {table} group by k order by k") == [("x", 1), (None, 2)]


def test_a_mistake_stops_only_what_depends_on_it_and_takes_nothing_away(home):
    model("base", "select v from validated.a")
    model("top", "from reports.base")
    model("other", "select v from validated.a")
    land("a", "2024-01-01,x,1")
    cityflow("run")
    file = model("base", "select w from validated.a")
    write("pipelines/junk/defs.yaml", "attributes: {nmae: junk}")
    land("a", "2024-01-01,x,2")
    assert f"Error: {file}, line 1" in cityflow("run", "a", exit_code=1)
    assert (value("from reports.other"), value("from reports.top")) == (2, 1)
    assert (home / "published/top.csv").read_text() == "v\n1\n"
    assert stale_tables() == {"reports.base", "reports.top", "raw.junk", "validated.junk", "validated.rejected_junk"}
    land("b", "2024-01-01,x,2")
    assert f"Warning: {file}, line 1" in cityflow("run", "b")
    assert "nmae" in cityflow("run", "junk", exit_code=1)


def test_a_model_that_fails_on_its_rows_holds_up_no_other(home):
    model("bad", "select k::integer as n from validated.a")
    model("good", "select k from validated.a")
    land("a", "2024-01-01,x,1")
    assert "reports.bad cannot be built" in cityflow("run", exit_code=1)
    assert (home / "published/good.csv").exists() and not (home / "published/bad.csv").exists()
    assert json.loads(cityflow("status", "--json"))["models"]["failed_checks"][0]["table"] == "reports.bad"


def test_a_model_whose_file_is_gone_is_named():
    file = model("m", "select 1 as n")
    build()
    file.unlink()
    assert stale_tables() == {"reports.m"} and "has no file any more" in cityflow("status")


def test_a_table_that_is_named_without_from_is_read_like_any_other():
    source("a")
    land("a", "2024-01-01,x,1", "2024-02-01,x,5")
    model("summary", "summarize validated.a")
    model("same", "table validated.a", day="day")
    build()
    assert query("select max from reports.summary where column_name = 'v'") == [("5",)]
    assert query("select v from reports.same order by day") == [(1,), (5,)]


def test_the_reader_of_a_view_has_all_its_days():
    land("a", "2024-01-01,x,1")
    land("b", "2024-02-01,x,5")
    for name, day in {"same": "day", "next": "day + 1"}.items():
        both = f"select {day} as day, v from validated.a union all select day, v from validated.b"
        model(name, both, day="day", view=True)
        model(f"of_{name}", f"select day, sum(v) as v from reports.{name} group by all", day="day")
    build()
    for name in ("of_same", "of_next"):
        assert query(f"select v from reports.{name} order by day") == [(1,), (5,)]


def test_what_reads_the_clock_is_stale_the_next_day(monkeypatch):
    model("m", "select current_date as today")
    model("aged", "select age(timestamp '2020-01-01') as age")
    source("a", "  reports:\n    - {name: r, sql: 'select today() as d', columns: [{name: d, type: DATE}]}\n")
    source("b", "  rules: {early: 'day > current_date'}\n")
    for name in "ab":
        land(name, "2024-01-01,x,1")
    build()
    assert not stale_tables()
    for module in ("graph.report_steps", "graph.rules", "defs.registry"):
        monkeypatch.setattr(f"cityflow_assets.{module}.today", lambda: date(2099, 1, 1))
    assert stale_tables() == {"reports.m", "reports.aged", "reports.r", "validated.b", "validated.rejected_b"}


@pytest.mark.slow
def test_a_model_may_change_its_day_and_become_a_view_and_a_table_again(backend):
    land("a", "2024-01-31,x,1", "2024-02-01,y,2")
    for sql, header in [
        ("select day, day + 30 as due, v from validated.a", {"day": "day"}),
        ("select day - 30 as day, day as due, v from validated.a", {"day": "due"}),
        ("select day, k, v from validated.a", {"view": True}),
        ("select day, k, v from validated.a", {"day": "day"}),
        ("select k, v from validated.a", {"strategy": "table"}),
        ("select v from validated.a", {"strategy": "table"}),
    ]:
        model("m", sql, **header)
        build()
        assert query("from reports.m order by v") == query(f"{sql} order by v")


def test_a_refused_view_leaves_the_table_stale_and_no_failure_behind():
    land("a", "2024-01-01,x,1")
    for _ in range(2):
        model("m", "select day, v from validated.a", day="day")
        build()
        assert value("select v from reports.m") == 1
        assert json.loads(cityflow("status", "--json"))["models"]["failed_checks"] == []
        model("m", "select day, -v as v from validated.a", view=True, columns=[{"name": "v", "non_negative": True}])
        build(fails=True)


def test_a_daily_helper_keeps_its_days():
    helper = "{name: h, helper: true, day: day, sql: 'select day, v from validated.a'}"
    source("a", f"  reports: [{helper}, {{name: r, day: day, sql: 'from reports.h'}}]\n")
    for day in (1, 2):
        land("a", f"2024-01-0{day},x,{day}", file=f"{day}.csv")
        build()
    assert value("select sum(v) from reports.h") == 3


def test_no_days_are_appended_again_because_a_rule_reads_the_clock():
    source("a", "  rules: {early: 'day > current_date'}\n")
    model("kept", "select day, v from validated.a", day="day")
    model("log", "from reports.kept", day="day", strategy="append")
    assert "reports.log would count its days again each day, since validated.a" in mistakes()


def test_a_view_that_fails_on_new_rows_holds_up_no_other_models_file(home):
    model("numbers", "select k::integer as n from validated.a", view=True)
    model("total", "select sum(v) as v from validated.a")
    land("a", "2024-01-01,1,1")
    cityflow("run")
    land("a", "2024-01-02,x,2", file="2.csv")
    assert "reports.numbers cannot be" in cityflow("run", exit_code=1)
    assert [(home / f"published/{name}.csv").read_text() for name in ("total", "numbers")] == ["v\n3\n", "n\n1\n"]


@pytest.mark.slow
def test_own_rules_judge_the_trips_that_the_shipped_ones_keep():
    shipped("trips")
    land_trips([trip(), trip(minutes=1, passenger_count=9.0), trip(minutes=5, fare=7.0), trip(minutes=5, fare=-7.0)])
    build()
    write("cityflow.toml", '[trips.rules]\n"too quick" = "duration_seconds < 120"\n"no fare" = "fare_amount <= 0"')
    assert "validated.trips" in stale_tables() and "raw.trips" not in stale_tables()
    build()
    reasons = "select list(reason order by source_row) from validated.rejected_trips"
    assert value(reasons) == ["too quick", "reversed", "reversal"]
    assert value("select sum(trip_count) from reports.zone_daily") == 1


def test_a_rule_follows_the_lookup_that_it_reads():
    write("cityflow.toml", '[retail.rules]\n"closed" = "store in (select store from lookups.closed)"')
    write("landing/retail/1.csv", "date,order,store,amount\n2024-01-01,1,north,1\n2024-01-01,2,south,2")
    for closed, kept in (("north", "south"), ("south", "north")):
        write("lookups/closed.csv", f"store\n{closed}")
        build("retail")
        assert value("select store from reports.store_totals") == kept


@pytest.mark.parametrize(
    ("condition", "words"),
    [("fare > 1", '"fare" not found'), ("fare_amount >", "not valid SQL"), ("fare_amount", "must be a condition"),
     ("count(*) over (partition by fare_amount) > 1", "a month at a time")],
)  # fmt: skip
def test_a_mistake_in_a_rule_names_it(condition, words):
    file = write("cityflow.toml", f'[trips.rules]\nfine = "false"\n"my rule" = "{condition}"')
    assert mistakes().startswith(f"{file}, line 3: The rule 'my rule'") and words in mistakes()
    assert "my rule" in cityflow("run", "trips", exit_code=1)


TEST = """\
- name: sums by day
  given:
    validated.trips:
      - {pickup_datetime: 2024-01-01 08:00, fare_amount: 1.10, company: 007}
      - {pickup_datetime: 2024-01-01 09:00, fare_amount: 2.20, company: 007}
  expect:
    - {trip_date: 2024-01-01, company: "007", fares: 3.30}
- name: no trips
  expect: []
"""


def test_check_runs_the_tests_beside_a_model_and_touches_no_data(home):
    shipped("trips")
    model("m", "select trip_date, company, sum(fare_amount) as fares, 1 as other from validated.trips group by all")
    file = write("models/m.test.yaml", TEST)
    assert "0 with a mistake; 2 of 2 tests passed" in cityflow("check")
    file.write_text(TEST.replace("3.30", "3.31"))
    output = cityflow("check", exit_code=1)
    assert f"{file}, line 1: The test 'sums by day'" in output and '"3.31"' in output.partition("missing")[2]
    file.write_text(TEST.replace("fare_amount: 2", "fare: 2"))
    assert f"{file}, line 5: validated.trips has no column fare." in cityflow("check", exit_code=1)
    assert not (home / "warehouse.duckdb").exists()


@pytest.mark.slow
def test_dagsters_validation_fails_on_a_mistake_that_its_runs_go_round():
    model("bad", "from validated.a x lft join validated.b using (k)")
    model("good", "select 1 as n")
    module = ("-m", "cityflow_assets.definitions")
    assert "bad.sql, line 1" in finish(spawn("dagster", "definitions", "validate", *module), 1)
    assert materialize("reports/good").success and value("from reports.good") == 1


@pytest.mark.slow
def test_the_components_of_a_dg_project_form_one_graph(home, tmp_path):
    defs = tmp_path / "project/theirs/defs"
    (home / "pipelines").rename(defs.parent.mkdir(parents=True) or defs)
    report = "  reports:\n    - {name: product, sql: 'select a.v * b.v as v from validated.a, validated.b'}\n"
    files = {
        "a/defs.yaml": (defs / "a/defs.yaml").read_text() + report,
        "models/defs.yaml": "type: cityflow_assets.components.Models",
        "models/m.sql": "select v * factor as v from reports.product, lookups.factors",
        "lookups/defs.yaml": "type: cityflow_assets.components.Lookups",
        "lookups/factors.csv": "factor\n5",
        "__init__.py": "",
        "../__init__.py": "",
        "../definitions.py": "import dagster as dg, pathlib\n"
        "defs = dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__).parent)",
        "../../dg.toml": 'directory_type = "project"\n[project]\nroot_module = "theirs"\n',
    }
    for name, text in files.items():
        write(defs / name, text)
    land("a", "2024-01-01,x,2")
    land("b", "2024-01-01,x,3")
    finish(spawn("dg", "launch", "--assets", "*", "--partition", "2024-01-01", cwd=tmp_path / "project"))
    assert value("from reports.m") == 30


def test_a_view_takes_its_new_sql_only_after_its_input_has():
    model("base", "select 1.5 as a")
    model("seen", "select a from reports.base", view=True)
    build()
    model("base", "select error('not yet')::integer as a, 2 as b")
    model("seen", "select a, b from reports.base", view=True)
    build(fails=True)
    assert query("from reports.seen") == [(1.5,)]
    model("base", "select 1 as a, 2 as b")
    model("fresh", "select b from reports.base", view=True)
    model("kept", "select b from reports.fresh", strategy="append")
    cityflow("run", "--dry-run")
    build()
    assert query("from reports.seen, reports.fresh, reports.kept") == [(1, 2, 2, 2)]


def test_the_summary_and_the_history_show_a_count_whatever_its_name():
    model("counts", "select count(*) as number from range(2)")
    build()
    model("counts", "select count(*) as number from range(5)")
    assert ["number", "2", "5"] in [line.split()[-3:] for line in cityflow("run").splitlines()]
    assert "number +3" in cityflow("history")
