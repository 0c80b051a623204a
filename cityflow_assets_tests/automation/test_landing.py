import json
import os
import time

import dagster as dg
import pytest

from cityflow_assets.automation import dispatch
from cityflow_assets.automation.memory import remembered
from cityflow_assets.core.errors import Transient
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.sources import TripFiles
from cityflow_assets_tests.support import cityflow, clean_away, daily_trips, land_trips, query, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished"), pytest.mark.pipelines("trips")]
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


def test_a_file_is_left_alone_while_it_may_be_being_copied(daemon, monkeypatch, wait):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "600")
    land_trips(daily_trips())
    assert "being copied" in daemon.sense("trips_landing").skip_message
    wait(601)
    assert daemon.sense("trips_landing").run_requests


@pytest.mark.parametrize(
    ("name", "ticks_waited"),
    [("yellow_tripdata_2023-0{}.parquet", 4), ("yellow_tripdata_2023-01.parquet", 6), ("upload.log", 0)],
    ids=["a stream of whole files", "one long copy", "a file that is not read"],
)
def test_a_folder_that_is_never_quiet(daemon, monkeypatch, wait, name, ticks_waited):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "600")
    first, waited = land_trips(daily_trips()), 0
    for number in range(1, 7):
        wait(3001)
        (file := first.with_name(name.format(number))).write_bytes(b"x" * number)
        os.utime(file, (time.time(), time.time()))
        if daemon.sense("trips_landing").run_requests:
            break
        waited += 1
    assert waited == ticks_waited


def test_bad_data_waits_for_a_change_while_good_months_reach_the_reports(daemon, monkeypatch):
    land_trips(daily_trips(days=(30, 31)))
    land_garbage("2024-02")
    assert daemon.catch_up() == [False]
    assert value(TRIPS) == 4
    assert "2024-02-01 to 2024-02-29" in daemon.sense("trips_landing").skip_message

    land_garbage("2024-02")  # The same content again.
    land_trips(daily_trips("2024-03"), "2024-03")
    assert daemon.catch_up() == [True]
    monkeypatch.setenv("CITYFLOW_OWNER", "team:data")
    assert daemon.catch_up() == []
    for secret in ("mistyped", "mended"):
        monkeypatch.setenv("CITYFLOW_RECIPES__SECRET_ACCESS_KEY", secret)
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
    def provide(self, request):
        if next(left, None):
            raise Transient("Busy.")
        return True

    left = iter([True] * mishaps)
    monkeypatch.setattr(TripFiles, "provide", provide)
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
    clean_away(file)
    assert daemon.execute("trips", tick) == [False]
    assert [path for _, path in tlc.requests if "trip-data" in path] == []


def test_a_run_that_met_a_file_being_copied_again_is_not_held_against_it(daemon):
    file = land_trips(daily_trips())
    whole = file.read_bytes()
    tick = daemon.sense("trips_landing")
    file.write_bytes(whole[:100])
    daemon.execute("trips", tick)
    file.write_bytes(whole)
    assert daemon.catch_up() == [] and value(TRIPS) == 6


def test_a_pause_counts_from_the_failure_and_grows_even_from_nothing(daemon, monkeypatch, wait):
    land_trips(daily_trips())
    daemon.instance.report_run_canceled(add_run(daemon, dg.DagsterRunStatus.STARTED))
    wait(301)
    assert daemon.sense("trips_landing").run_requests

    monkeypatch.setenv("CITYFLOW_RETRY_DELAY_SECONDS", "0")
    with remembered(load_settings(), "trips") as memory:
        memory.launched, memory.setbacks = [], 12
    daemon.instance.report_run_failed(add_run(daemon, dg.DagsterRunStatus.STARTED))
    assert "a pause is over" in daemon.sense("trips_landing").skip_message


@pytest.mark.usefixtures("published")
def test_a_run_that_died_before_publishing_is_made_up_for_beside_a_bad_month(daemon, home):
    land_trips(daily_trips())
    land_garbage("2024-02")
    daemon.catch_up()
    (home / "published" / "reports.duckdb").unlink()
    daemon.instance.add_run(dg.DagsterRun(job_name="trips", status=dg.DagsterRunStatus.FAILURE))
    assert daemon.catch_up() == []
    assert (home / "published" / "reports.duckdb").exists()


def test_files_that_no_run_reads_are_named(daemon, monkeypatch):
    monkeypatch.setenv("CITYFLOW_TAXI_TYPES", "yellow")
    file = land_trips(daily_trips())
    unread = ["green_tripdata_2024-01.parquet", "yellow_tripdata_2024-02 (1).parquet", "yellow_tripdata_2099-01.csv"]
    for name in unread:
        file.with_name(name).write_bytes(file.read_bytes())
    assert daemon.catch_up() == [True]
    assert json.loads(cityflow("status", "--json"))["trips"]["unread_files"] == unread
    assert unread[1] in cityflow("status")
    assert unread[1] in daemon.sense("trips_landing").skip_message
