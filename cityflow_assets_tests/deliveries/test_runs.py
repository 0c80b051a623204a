"""Deliveries as a run, `cityflow status` and Dagster show them."""

import json
import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from cityflow_assets.automation.event_log_sync import sync
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets.deliveries.landing import folder as landing_module
from cityflow_assets.deliveries.rows.source import LandedRows
from cityflow_assets.instance import open_instance
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import WITH_IDS, WITHOUT_IDS, deliver, intake, total, write
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, materialize, query, snapshot, value

pytestmark = pytest.mark.usefixtures("unpublished")
SALES = ["2024-01-05,1,north,100", "2024-01-05,2,north,50"]
REFUND = ["2024-01-05,1,north,-30"]
BEFORE_MOVE = ["2024-01-30,1,north,5", "2024-01-31,2,north,6", "2024-01-31,3,north,100"]
AFTER_MOVE = ["2024-01-30,1,north,5", "2024-01-31,2,north,6", "2024-02-01,3,north,100"]


@pytest.fixture
def landing(home):
    return home / "landing" / "retail"


def stored():
    return value("select sum(amount) from reports.store_totals")


def status():
    return json.loads(cityflow("status", "--json"))["retail"]


def holds_check_passed():
    key = dg.AssetCheckKey(dg.AssetKey(["raw", "orders"]), "no_delivery_held")
    with open_instance(load_settings().dagster_home) as instance:
        graph = load_graph(load_settings())
        sync(instance, open_store(load_settings()), graph, graph.pipeline("retail").steps)
        return instance.get_latest_asset_check_evaluation_record(key).evaluation.passed


def command_in(message, choice):
    line = next(line for line in message.splitlines() if line.endswith(f"--as {choice}"))
    return shlex.split(line)[1:]


@pytest.mark.slow
def test_a_held_file_fails_its_run_holds_up_no_other_and_is_settled_by_the_command_in_status(tmp_path):
    load("retail", write(tmp_path / "sales.csv", WITH_IDS, SALES))
    before = snapshot()
    refunds = write(tmp_path / "it's; refunds.csv", WITH_IDS, REFUND)
    message = cityflow("run", "retail", refunds, exit_code=1)
    assert "Now: 2 rows, amount 150.00" in message and "As an addition: 3 rows, amount 120.00" in message
    assert snapshot() == before and len(status()["held"]) == 1 and not holds_check_passed()

    refunds.unlink()
    assert "is held" in cityflow("run", "retail", write(tmp_path / "next.csv", WITH_IDS, ["2024-01-06,3,north,1"]))
    assert stored() == 151 and not holds_check_passed()
    cityflow(*command_in(cityflow("status"), "addition"))
    assert stored() == 121 and not status()["held"] and holds_check_passed()


@pytest.mark.slow
def test_run_config_settles_a_held_file_of_the_folder(landing):
    write(landing / "sales.csv", WITH_IDS, SALES)
    assert materialize("group:retail", "2024-01-05").success
    write(landing / "refunds.csv", WITH_IDS, REFUND)
    result = materialize("group:retail", "2024-01-05")
    assert "refunds.csv is held" in result.get_step_failure_events()[0].step_failure_data.error.message
    assert stored() == 150 and not holds_check_passed()
    assert not materialize("group:retail", "2024-01-05", read_as={"refunds.csv": "refund"}).success
    assert materialize("group:retail", "2024-01-05", read_as={"refunds.csv": "addition"}).success
    assert stored() == 120 and holds_check_passed()


@pytest.mark.slow
def test_a_held_file_fails_every_run_until_it_leaves_the_folder(landing):
    write(landing / "sales.csv", WITH_IDS, SALES)
    cityflow("run", "retail")
    write(landing / "refunds.csv", WITH_IDS, REFUND)
    assert len(status()["held"]) == 1 and b"refunds" not in (landing / JOURNAL).read_bytes()
    for _ in range(2):
        assert cityflow("run", "retail", exit_code=1).count("is held") == 1
    (landing / "refunds.csv").unlink()
    assert "nothing to do" in cityflow("run", "retail")
    assert not status()["held"] and holds_check_passed()


@pytest.mark.parametrize("span", [("--from", "2024-02-01"), ("--to", "2024-01-31")])
def test_a_move_to_another_month_is_whole_whatever_the_range(published, span, tmp_path, home):
    load("retail", write(tmp_path / "o.csv", WITH_IDS, BEFORE_MOVE))
    cityflow("run", "retail", write(tmp_path / "o.csv", WITH_IDS, AFTER_MOVE), *span)
    assert query("select day(order_date), amount from reports.store_daily order by 1") == [(1, 100), (30, 5), (31, 6)]
    assert "north,111.00" in (home / "published" / "store_totals.csv").read_text()


@pytest.mark.parametrize("table", ["validated.sales", "reports.sales_daily"])
@pytest.mark.slow
def test_a_move_to_another_month_is_whole_whichever_month_fails(backend, table, tmp_path, home):
    def declare(check):
        amount = "amount" if table == "validated.sales" else "total"
        offenders = f"from (select day, sum({amount}) as total from audited group by day) where {check}"
        checks = [{"name": "odd", "sql": offenders}]
        report = {
            "name": "sales_daily",
            "day": "day",
            "sql": "select day, sum(amount) as total from validated_sales group by day",
            "columns": [{"name": "day", "type": "DATE"}, {"name": "total", "type": "BIGINT"}],
        }
        columns = [{"name": "date", "type": "DATE"}, {"name": "order_id"}, {"name": "amount", "type": "BIGINT"}]
        spec = {"name": "sales", "columns": columns, "date": "date", "key": ["order_id"], "reports": [report]}
        (spec if table == "validated.sales" else report)["checks"] = checks
        document = {"type": "cityflow_assets.components.FileSource", "attributes": spec}
        write(home / "pipelines" / "sales" / "defs.yaml", json.dumps(document), [])

    def by_day():
        return query("select day(day), total from reports.sales_daily order by day")

    declare("false")
    load("sales", write(tmp_path / "o.csv", WITH_IDS, BEFORE_MOVE))
    for failing in ("month(day) = 2", "day = '2024-01-31' and total < 100"):
        declare(failing)
        assert "Check odd" in load("sales", write(tmp_path / "o.csv", WITH_IDS, AFTER_MOVE), fails=True)
        assert by_day() == [(30, 5), (31, 106)] and value("select sum(amount) from validated.sales") == 111
    declare("false")
    load("sales")
    assert by_day() == [(30, 5), (31, 6), (1, 100)]


@pytest.mark.slow
def test_a_move_is_whole_in_each_layer_when_dagster_builds_one_day(tmp_path, landing):
    load("retail", write(tmp_path / "o.csv", WITH_IDS, BEFORE_MOVE))
    write(landing / "o.csv", WITH_IDS, AFTER_MOVE)
    for asset, day in [
        ("raw/orders", "2024-02-01"),
        ("validated/orders", "2024-01-31"),
        ("reports/store_daily", "2024-02-01"),
    ]:
        assert materialize(asset, day).success
        assert value(f"select month(max(order_date)) from {asset.replace('/', '.')}") == 2
        sums = [value(f"select sum(amount) from {each}") for each in ("raw.orders", "validated.orders")]
        assert (*sums, stored()) == (111, 111, 111)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "gone"),
    [("file", "landing"), ("file", "landing/retail/**/*.csv"), ("lake", "landing")],
    indirect=["backend"],
)
def test_rows_whose_files_are_gone_stay_and_can_still_be_corrected(backend, gone, home, tmp_path):
    chain = ["2024-01-05,north,10", "2024-01-05,north,20", "2024-01-05,north,40", "2024-01-05,south,80"]
    load("retail", write(tmp_path / "chain.csv", WITHOUT_IDS, chain))
    for path in [*home.glob(gone), home / "cache"]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    cityflow("run", "retail", "--full-refresh")
    assert stored() == 150
    load("retail", write(tmp_path / "north.csv", WITHOUT_IDS, ["2024-01-05,north,11", *chain[1:3]]))
    assert stored() == 151 and not status()["doubtful_files"]


@pytest.mark.slow
def test_rows_that_are_neither_stored_nor_landed_are_named(home, landing, tmp_path):
    for day in (5, 6):
        load("retail", write(tmp_path / f"{day}.csv", WITHOUT_IDS, [f"2024-01-0{day},north,{day}"]))
    for path in [home / "warehouse.duckdb", *landing.rglob("5.csv")]:
        path.unlink()
    shutil.rmtree(home / "cache")
    cityflow("run", "retail")
    assert stored() == 6 and "5.csv is neither stored nor in the landing folder" in cityflow("status")
    cityflow("run", "retail", tmp_path / "5.csv")
    assert stored() == 11 and not status()["doubtful_files"]


def test_an_older_copy_of_the_landing_folder_takes_no_newer_rows_away(landing, tmp_path):
    load("retail", write(tmp_path / "sales.csv", WITH_IDS, SALES))
    shutil.copytree(landing, tmp_path / "backup")
    load("retail", write(tmp_path / "late.csv", WITH_IDS, ["2024-01-05,3,north,1"]))
    shutil.rmtree(landing)
    shutil.copytree(tmp_path / "backup", landing)
    assert "rows of late.csv that" in cityflow("run", "retail", exit_code=1)
    assert stored() == 151


def test_a_damaged_journal_stops_the_run_and_status_names_it(landing, tmp_path):
    load("retail", write(tmp_path / "sales.csv", WITH_IDS, SALES))
    journal = landing / ".deliveries" / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-9])
    assert "journal.jsonl is damaged" in cityflow("run", "retail", exit_code=1)
    assert "journal.jsonl is damaged" in cityflow("status") and stored() == 150


def test_a_linked_folder_is_read_and_one_that_cannot_be_is_named(landing, tmp_path, monkeypatch):
    write(tmp_path / "share" / "a.csv", WITHOUT_IDS, ["2024-01-05,south,5"])
    write(landing / "closed" / "b.csv", WITHOUT_IDS, ["2024-01-05,west,2"])
    (landing / "south").symlink_to(tmp_path / "share")
    (landing / "again").symlink_to(landing)
    (landing / "east").symlink_to(tmp_path / "unmounted")
    scandir = os.scandir

    def refuse(path):
        # Permissions do not bind root, as whom the tests may run.
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(landing_module.os, "scandir", refuse)
    output = cityflow("run", "retail", exit_code=1)
    assert "east cannot be followed" in output and "closed cannot be read: Permission denied" in output
    assert stored() == 5


def test_a_file_that_changes_while_it_is_taken_in_is_not_recorded(landing):
    file = write(landing / "sales.csv", WITH_IDS, SALES[:1])
    review = intake()
    write(file, WITH_IDS, SALES)
    with pytest.raises(Exception, match="changed while it was being read"):
        review.commit()
    assert deliver() == "" and total() == 150


def test_files_given_at_once_are_each_judged_against_the_others(tmp_path):
    files = [
        write(tmp_path / f"{copy}.csv", WITHOUT_IDS, [f"2024-01-05,north,{10}{'.0' * (copy % 2)}"]) for copy in range(4)
    ]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(deliver, files)) == [""] * 4
    assert total() == 10


@pytest.mark.parametrize(("error", "told"), [(MemoryError(), "ran out of memory"), (KeyError("x"), "KeyError")])
def test_no_file_makes_status_fail(error, told, landing, monkeypatch):
    def parse(*arguments):
        raise error

    write(landing / "sales.csv", WITH_IDS, SALES)
    monkeypatch.setattr(LandedRows, "parse", parse)
    assert told in cityflow("status")
