import time

import dagster as dg
import pytest

from cityflow_assets.automation import dispatch
from cityflow_assets.errors import Transient
from cityflow_assets.settings import load_settings
from cityflow_assets.warehouse import io_manager
from cityflow_assets.warehouse.writer import Writer
from cityflow_assets_tests.support import daily_trips, land_trips, query, value

TRIPS = "select sum(trip_count) from reports.zone_daily"


def land_garbage(month):
    land_trips(daily_trips(month), month).write_bytes(b"not Parquet")


def add_run(daemon, status):
    (request,) = daemon.sense("trips_landing").run_requests
    return daemon.instance.add_run(dg.DagsterRun(job_name="trips", status=status, tags=request.tags))


def test_new_and_changed_files_are_loaded_and_an_idle_tick_plans_nothing(daemon, home, monkeypatch):
    assert daemon.catch_up() == []
    assert not (home / "warehouse.duckdb").exists()
    land_trips(daily_trips())
    land_trips(daily_trips("2019-05"), "2019-05")
    assert daemon.catch_up() == [True, True]
    assert value(TRIPS) == 12

    land_trips(daily_trips("2019-05", per_day=3), "2019-05")
    tick = daemon.sense("trips_landing")
    assert [each.tags["dagster/asset_partition_range_start"] for each in tick.run_requests] == ["2019-05-01"]
    assert daemon.execute("trips", tick) == [True]
    assert daemon.catch_up() == []
    assert value(TRIPS) == 15

    monkeypatch.setattr(dispatch, "Backlog", None)
    assert daemon.sense("trips_landing").skip_message == "Everything that is landed is loaded."


def test_a_file_is_left_alone_while_it_may_be_being_copied(daemon, monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "600")
    land_trips(daily_trips())
    assert "being copied" in daemon.sense("trips_landing").skip_message
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert daemon.sense("trips_landing").run_requests


def test_bad_data_waits_for_a_change_while_good_months_reach_the_reports(daemon, monkeypatch):
    land_trips(daily_trips(days=(30, 31)))
    land_garbage("2024-02")
    assert daemon.catch_up() == [False, True]
    assert value(TRIPS) == 4
    assert "2024-02-01 to 2024-02-29" in daemon.sense("trips_landing").skip_message

    land_garbage("2024-02")  # The same content again.
    land_trips(daily_trips("2024-03"), "2024-03")
    assert daemon.catch_up() == [True]
    monkeypatch.setenv("CITYFLOW_MEMORY_LIMIT", "700MB")
    assert daemon.catch_up() == [False]
    land_trips(daily_trips("2024-02"), "2024-02")
    assert daemon.catch_up() == [True]
    assert value(TRIPS) == 16


def test_a_run_is_not_launched_twice_and_a_killed_one_is_picked_up(daemon):
    land_trips(daily_trips())
    run = add_run(daemon, dg.DagsterRunStatus.STARTED)
    assert daemon.catch_up() == []
    daemon.instance.report_run_failed(run)
    daemon.instance.report_run_failed(add_run(daemon, dg.DagsterRunStatus.STARTED))
    assert "a pause is over" in daemon.sense("trips_landing").skip_message


def test_a_run_that_is_asked_for_but_not_yet_created_is_not_asked_for_again(daemon):
    land_trips(daily_trips())
    assert daemon.sense("trips_landing").run_requests
    assert not daemon.sense("trips_landing").run_requests


def test_days_that_a_successful_run_leaves_stale_do_not_loop(daemon):
    land_trips(daily_trips())
    add_run(daemon, dg.DagsterRunStatus.SUCCESS)
    assert daemon.catch_up() == []


@pytest.mark.parametrize(("mishaps", "endings"), [(1, [True]), (2, [False, True])])
def test_a_transient_failure_is_retried_in_the_run_and_then_by_the_sensor(daemon, monkeypatch, mishaps, endings):
    def write_unless_busy(self, step, days):
        if step.daily and next(left, None):
            raise Transient("Busy.")
        return Writer.write(self, step, days)

    left = iter([True] * mishaps)
    monkeypatch.setattr(io_manager, "Writer", type("Unlucky", (Writer,), {"write": write_unless_busy}))
    monkeypatch.setenv("CITYFLOW_RETRY_DELAY_SECONDS", "0")
    land_trips(daily_trips())
    assert daemon.catch_up() == endings
    assert value(TRIPS) == 6


def test_no_month_is_downloaded_for_a_chosen_type_or_a_removed_file(daemon, tlc, monkeypatch):
    monkeypatch.setenv("CITYFLOW_TAXI_TYPES", "yellow,green")
    land_trips(daily_trips())
    land_trips(daily_trips("2024-02"), "2024-02", "green")
    assert daemon.catch_up() == [True, True]
    assert query("select taxi_type, count(*) from validated.trips group by all order by all") == [
        ("green", 6),
        ("yellow", 6),
    ]
    file = land_trips(daily_trips("2024-03"), "2024-03")
    tick = daemon.sense("trips_landing")
    file.unlink()
    assert daemon.execute("trips", tick) == [False]
    assert [path for _, path in tlc.requests if "trip-data" in path] == []


def test_a_file_that_belongs_to_no_day_is_mailed_once(daemon, inbox):
    folder = load_settings().landing("retail")
    folder.mkdir(parents=True)
    (folder / "orders.csv").write_text("what,is\nthis,file\n")
    assert "orders.csv" in daemon.sense("retail_landing").skip_message
    (folder / "orders.csv").touch()
    daemon.sense("retail_landing")
    (mail,) = inbox.about("retail cannot be loaded")
    assert "orders.csv" in mail
