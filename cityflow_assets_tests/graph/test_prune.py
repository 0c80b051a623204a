import json
import random
import shutil
import subprocess
import sys
from datetime import date

import dagster as dg
import pandas as pd
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.demo import files
from cityflow_assets.demo.trips import write_month
from cityflow_assets.demo.zones import write_zone_shapes
from cityflow_assets_tests.deliveries.desk import WITH_IDS, write
from cityflow_assets_tests.graph.folder import build, model, rebuilt, shipped, stale_tables
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query, snapshot, trip, value

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
TOTAL = "select amount from reports.store_totals"


def prune(pipeline, before="2024-02-01", exit_code=0):
    return cityflow("prune", pipeline, "--before", before, "--yes", exit_code=exit_code)


def status(pipeline):
    return json.loads(cityflow("status", "--json"))[pipeline]


def landed(pipeline):
    folder = load_settings().landing(pipeline)
    return sorted(path.name for path in folder.rglob("*") if path.suffix in (".csv", ".parquet"))


def orders(name, *lines):
    """Each line has a day of 2024, an id and an amount."""
    rows = [f"2024-{day},{number},north,{amount}" for day, number, amount in map(str.split, lines)]
    return write(load_settings().landing("retail") / name, WITH_IDS, rows)


def two_months_of_orders():
    shipped("retail")
    orders("january.csv", "01-30 1 1")
    orders("both.csv", "01-31 2 2", "02-01 3 4")
    build("retail")


def two_months_of_trips():
    shipped("trips")
    land_trips([*daily_trips(days=(30, 31)), trip("2024-01-31", fare=-1.0), trip(None)])
    land_trips(daily_trips("2024-02"), "2024-02")
    build("trips")


def test_without_yes_it_only_says_what_would_go(start_from):
    start_from(two_months_of_trips)
    before, files = snapshot("raw", "validated", "reports", "meta"), landed("trips")
    said = cityflow("prune", "trips", "--before", "2024-02-15")
    assert "the first day to stay is 2024-02-01" in said and "2024-01-30 to 2024-01-31" in said and "2 files" in said
    assert (snapshot("raw", "validated", "reports", "meta"), landed("trips")) == (before, files)


def test_old_trips_go_and_their_reports_last_through_every_rebuild(start_from, monkeypatch):
    start_from(two_months_of_trips)
    reports = snapshot("reports")
    prune("trips")
    for table in ("raw.trips", "validated.trips", "validated.rejected_trips", "raw.stray_trips"):
        assert value(f"select count(*) from {table} where trip_date < '2024-02-01' is not false") == 0
    assert value("select count(*) from validated.trips") == 6 and "2024-01" not in "".join(landed("trips"))
    found = status("trips")
    assert (found["gaps"], found["stale_days"], found["pruned_days"]) == ([], [], ["2024-01-30", "2024-01-31"])
    assert value("select sum(row_change) from meta.history where table_name = 'raw.trips'") == 6

    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "400")
    cityflow("run", "trips", "--full-refresh", "--from", "2024-01-30", "--to", "2024-02-03")
    assert snapshot("reports") == reports and not stale_tables()
    assert "validated.trips stays as it was built for 2024-01-30 to 2024-01-31" in cityflow("status")


def test_a_run_from_the_ui_keeps_them_too_and_a_python_asset_is_told(start_from):
    @dg.asset(io_manager_key="warehouse", ins={"trips": dg.AssetIn(["validated", "trips"])})
    def counted(trips: pd.DataFrame):
        return pd.DataFrame({"trips": [len(trips)]})

    start_from(two_months_of_trips)
    reports = snapshot("reports")
    prune("trips")
    assert materialize("group:trips", "2024-01-30", "2024-02-03").success
    assert snapshot("reports") == reports
    result = materialize("counted", definitions=dg.Definitions.merge(defs(), dg.Definitions([counted])))
    assert "is pruned for 2024-01-30 to 2024-01-31" in str(result.get_step_failure_events()[0].step_failure_data)


def test_a_pruned_month_of_trips_comes_back_with_its_file(tmp_path):
    shipped("trips")
    file = land_trips(daily_trips(), folder=tmp_path)
    load("trips", file)
    whole = snapshot()
    prune("trips")
    load("trips", file)
    assert snapshot() == whole and not status("trips")["pruned_days"]


def test_a_pruned_month_is_not_downloaded_again_even_if_tlc_replaces_it(tmp_path, monkeypatch):
    shipped("trips")
    land_trips(daily_trips(), folder=tmp_path / "tlc" / "trip-data")
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        load("trips", first="2024-01-01", last="2024-01-03")
        prune("trips")
        land_trips(daily_trips(fare=11.0), folder=tmp_path / "tlc" / "trip-data")
        server.requests.clear()
        cityflow("run", "trips", "--full-refresh")
    assert not [path for _, path in server.requests if "tripdata" in path]
    assert value("select sum(total_fare) from reports.zone_daily") == 60


def test_a_file_with_a_later_row_stays_and_a_rebuild_from_it_brings_no_half_day(backend, home, monkeypatch):
    two_months_of_orders()
    prune("retail")
    assert query("select order_id from raw.orders") == [("3",)] and set(landed("retail")) == {"both.csv"}
    assert not rebuilt("retail") and value(TOTAL) == 7
    assert "pruned" in cityflow(
        "run", "retail", load_settings().landing("retail") / "both.csv", "--as", "mistake", exit_code=1
    )

    shutil.copytree(home / "landing", home.parent / "copy" / "landing")
    monkeypatch.setenv("CITYFLOW_HOME", str(home.parent / "copy"))
    monkeypatch.delenv("CITYFLOW_LAKE__URL", raising=False)
    build("retail")
    assert query("select order_date, amount from reports.store_daily") == [(date(2024, 2, 1), 4)]
    assert not status("retail")["doubtful_files"]


def test_a_late_row_of_a_pruned_day_is_held_and_a_repeated_one_is_not(start_from):
    start_from(two_months_of_orders)
    prune("retail")
    orders("january.csv", "01-30 1 1")
    orders("both.csv", "01-31 2 2", "02-01 3 4", "02-02 4 8")
    build("retail")
    assert value(TOTAL) == 15

    late = orders("late.csv", "01-31 5 16", "02-03 6 32")
    assert "1 row on 2024-01-31, which are pruned" in build("retail", fails=True) and value(TOTAL) == 15
    assert "changes only the days that are not pruned" in load("retail", late, choice="addition")
    assert value(TOTAL) == 47

    orders("both.csv", "01-31 2 3", "02-01 3 4", "02-02 4 8")
    assert "both.csv is held" in build("retail", fails=True)


def test_nothing_goes_before_it_is_in_the_reports_or_from_under_a_view(start_from):
    start_from(two_months_of_orders)
    orders("late.csv", "01-31 5 16")
    assert "raw.orders is not up to date for 2024-01-31" in prune("retail", exit_code=1)
    model("seen", 'select sum(amount) as amount from validated."orders"', view=True)
    build()
    assert "reports.seen is a view of validated.orders" in prune("retail", exit_code=1)
    assert value("select count(*) from raw.orders") == 4


def test_a_file_that_was_never_loaded_stays(monkeypatch):
    orders("january.csv", "01-30 1 1")
    orders("february.csv", "02-01 3 4")
    build("retail", date(2024, 2, 1), date(2024, 2, 1))
    assert "not up to date" in prune("retail", exit_code=1) and "january.csv" in landed("retail")

    land_trips(daily_trips())
    build("trips")
    land_trips(daily_trips(), taxi_type="green")
    monkeypatch.setenv("CITYFLOW_TAXI_TYPES", "yellow")
    assert "not up to date" in prune("trips", exit_code=1)


def test_days_without_rows_stay_open_and_a_running_export_goes_on_after_its_file_is_gone():
    shipped("retail")
    orders("year.csv", "01-29 1 1", "01-31 2 2")
    build("retail")
    prune("retail", "2024-03-01")
    orders("year.csv", "01-29 1 1", "01-31 2 2", "02-10 3 4")
    orders("late.csv", "01-30 4 8")
    build("retail")
    assert value(TOTAL) == 15
    assert "cannot be loaded" in load("retail", orders("later.csv", "01-29 1 1"), choice="addition", fails=True)


def test_taxi_types_with_different_days_are_pruned_and_restored_apart(tmp_path, monkeypatch):
    shipped("trips")
    yellow = land_trips(daily_trips(days=(1, 2)), folder=tmp_path)
    load("trips", yellow, land_trips(daily_trips(days=(1,)), taxi_type="green", folder=tmp_path))
    model("own", "select trip_date, count(*) as trips from validated.trips group by 1", day="trip_date")
    build()
    reports = snapshot("reports")
    prune("trips")
    assert materialize("group:trips", "2024-01-01", "2024-01-02").success
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "400")
    assert "reports.own stays as it was built" in cityflow("run", "trips", yellow)
    assert snapshot("reports") == reports and value("select count(*) from validated.trips") == 4


def test_a_linked_and_private_warehouse_stays_so(start_from, tmp_path):
    link = start_from(two_months_of_orders) / "warehouse.duckdb"
    link.symlink_to(real := link.rename(tmp_path / "elsewhere.duckdb"))
    real.chmod(0o600)
    prune("retail")
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600 and value("select count(*) from raw.orders") == 1


DAILY = "select order_date, sum(amount) as amount from validated.orders group by 1"
RUNNING = f"select order_date, sum(amount) over (order by order_date) as amount from ({DAILY})"


EDITS = {
    "whole": ({"sql": DAILY}, {"sql": DAILY}),
    "running_total": ({"sql": RUNNING, "day": "order_date", "lookback": 9},) * 2,
    "daily_to_whole": ({"sql": DAILY, "day": "order_date"}, {"sql": DAILY}),
    "daily_to_view": ({"sql": DAILY, "day": "order_date"}, {"sql": DAILY, "view": True}),
    "whole_to_daily": ({"sql": DAILY}, {"sql": DAILY, "day": "order_date"}),
    "renamed": ({"sql": DAILY, "day": "order_date"}, {"sql": DAILY.replace("as amount", "as v"), "day": "order_date"}),
}


def test_a_model_that_would_lose_pruned_figures_needs_consent(start_from, monkeypatch):
    def figures():
        return {name: rows for name, rows in snapshot("reports").items() if name.removeprefix("reports.") in EDITS}

    start_from(two_months_of_orders)
    for name, (before, _) in EDITS.items():
        model(name, **before)
    build()
    kept = figures()
    prune("retail")
    assert not stale_tables()

    for name, (_, after) in EDITS.items():
        model(name, **after)
    orders("next.csv", "02-02 4 8")
    said = cityflow("run", "--allow-empty", exit_code=1)
    assert all(f'add "reports.{name}" to the setting allow_partial' in said for name in EDITS)
    assert figures() == kept and value(TOTAL) == 15
    monkeypatch.setenv("CITYFLOW_ALLOW_PARTIAL", ",".join(kept))
    orders("last.csv", "02-03 5 16")
    build()
    assert [rows[-1][0] for rows in figures().values()] == [date(2024, 2, 3)] * len(EDITS)


def test_an_edited_or_new_daily_model_names_the_days_that_it_cannot_reach(start_from):
    start_from(two_months_of_orders)
    model("own", DAILY, day="order_date")
    model("of_reports", "select sum(amount) as amount from reports.store_daily")
    build()
    prune("retail")
    model("own", DAILY.replace("sum(amount)", "sum(-amount)"), day="order_date")
    model("new", DAILY, day="order_date")
    orders("next.csv", "02-02 4 8")
    said = cityflow("run")
    assert "reports.own stays as it was built for 2024-01-30 to 2024-01-31" in said
    assert "reports.new has no rows for 2024-01-30 to 2024-01-31" in said
    assert query("select amount from reports.own order by order_date") == [(1,), (2,), (-4,), (-8,)]
    assert value("from reports.of_reports") == 15 and not stale_tables()


def test_what_reads_a_renamed_daily_model_keeps_its_pruned_figures(start_from):
    def models(name):
        model("daily", f"select * from reports.{name}", day="order_date")
        model("total", f"select sum(amount) as amount from reports.{name}")
        return model(name, DAILY, day="order_date")

    start_from(two_months_of_orders)
    file = models("old")
    build()
    prune("retail")
    file.unlink()
    models("new")
    assert "reports.total is not built" in build(fails=True)
    assert query("select sum(amount) from reports.daily union all from reports.total") == [(7,), (7,)]


@pytest.mark.parametrize("pipeline", ["tolls", "events", "bikes", "recipes"])
def test_every_shipped_pipeline_keeps_its_reports(pipeline, home):
    shipped(pipeline)
    writers = {"tolls": files.write_tolls, "events": files.write_events, "bikes": files.write_rides}
    write_zone_shapes(home / "landing" / "trips")
    (folder := home / "landing" / pipeline).mkdir()
    writers.get(pipeline, files.write_recipes)(folder, 12, first=date(2024, 1, 30), days=4)
    build(pipeline)
    reports, raw = snapshot("reports"), load_graph(load_settings()).pipelines[pipeline].intake.main
    prune(pipeline)
    cityflow("run", pipeline, "--full-refresh")
    assert snapshot("reports") == reports
    assert value(f"select min({raw.day}) from {raw.name}") == date(2024, 2, 1)


KILLED_AFTER = """
import os
from cityflow_assets.cli import main
from cityflow_assets.deliveries.landing.folder import Landing
from cityflow_assets.engine.prune import Pruning
from cityflow_assets.store import duckdb_file
from cityflow_assets.store.duckdb_file import DuckDBFile

real = {0}
{0} = lambda *given: (real(*given), os._exit(9))
main()
"""


@pytest.mark.parametrize("seed", range(2))
def test_a_kill_at_any_point_loses_nothing_else_and_the_same_command_finishes(seed, home, monkeypatch):
    pipeline = ("trips", "retail")[seed % 2]
    if pipeline == "trips":
        land_trips(daily_trips("2023-12"), "2023-12")
        two_months_of_trips()
    else:
        write(home / "landing" / "retail" / "old.csv", WITH_IDS, ["2023-12-31,9,north,64"])
        two_months_of_orders()
    reports = snapshot("reports")
    shutil.copytree(home, whole := home.with_name("whole"))
    points = ["Landing.delete", "DuckDBFile.delete_rows", "Pruning._drop_rows", "duckdb_file.copy_database"]
    for turn, point in enumerate(random.Random(seed).sample(points, len(points))):
        command = [
            sys.executable,
            "-c",
            KILLED_AFTER.format(point),
            "prune",
            pipeline,
            "--before",
            "2024-02-01",
            "--yes",
        ]
        assert subprocess.run(command).returncode in ((9, 0) if turn else (9,))
        assert not rebuilt(pipeline) and snapshot("reports") == reports
    prune(pipeline)
    pruned, left = snapshot(), landed(pipeline)
    monkeypatch.setenv("CITYFLOW_HOME", str(whole))
    prune(pipeline)
    assert (snapshot(), landed(pipeline)) == (pruned, left) and not list(home.glob(".*draft*"))


def test_the_disk_is_given_back(home):
    for month in (1, 2):
        write_month(home / "landing" / "trips", "yellow", date(2024, month, 1), 250_000)
    build("trips")
    size = (home / "warehouse.duckdb").stat().st_size
    prune("trips")
    assert (home / "warehouse.duckdb").stat().st_size < 0.6 * size
