import json
from datetime import datetime, time, timedelta

import dagster as dg
import pytest

from cityflow_assets.core.days import NEW_YORK, today
from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.defs.registry import pipelines
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
MORNING = datetime.combine(today(), time(6), NEW_YORK)


def days_ago(count):
    return today() - timedelta(count)


def land(pipeline, name, text):
    folder = load_settings().landing(pipeline)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def events(day):
    return json.dumps([{"user": "ann", "timestamp": f"{day} 10:00:00"}])


def test_with_nothing_landed_no_schedule_runs_or_downloads(daemon, tlc):
    for name in pipelines(load_settings()):
        assert not daemon.schedule(f"{name}_daily", MORNING).run_requests
    assert tlc.requests == []


@pytest.mark.pipelines("trips")
def test_the_trips_schedule_loads_what_is_landed_and_leaves_tlc_alone(daemon, tlc):
    land_trips(daily_trips())
    assert daemon.execute("trips", daemon.schedule("trips_daily", MORNING)) == [True]
    assert value("select count(*) from validated.trips") == 6
    assert [path for _, path in tlc.requests if "trip-data" in path] == []


@pytest.mark.pipelines("events")
def test_the_endpoint_is_asked_for_yesterday_and_never_for_history(daemon, tlc, monkeypatch):
    monkeypatch.setenv("CITYFLOW_EVENTS__URL", f"{tlc.url}/events")
    for count in (40, 30):
        land("events", f"{days_ago(count)}.json", events(days_ago(count)))
    assert all(daemon.catch_up("events"))
    assert tlc.requests == []

    tlc.script(events(days_ago(1)).encode())
    assert daemon.execute("events", daemon.schedule("events_daily", MORNING)) == [True]
    assert daemon.catch_up("events") == []
    assert len(tlc.requests) == 1
    days = query("select event_date from reports.user_events_daily order by all")
    assert days == [(days_ago(40),), (days_ago(30),), (days_ago(1),)]


@pytest.mark.pipelines("retail")
def test_a_closed_shops_day_is_stored_empty(daemon):
    land("retail", "orders.csv", f"order_id,store,amount,date\n1,North,5.00,{days_ago(2)}\n")
    assert daemon.catch_up("retail") == [True]
    assert daemon.execute("retail", daemon.schedule("retail_daily", MORNING)) == [True]
    assert value("select max(row_count) from meta.loads where day = ?", days_ago(1)) == 0


@pytest.mark.pipelines("trips")
def test_polling_waits_for_the_next_month_and_then_loads_it(daemon, tlc):
    assert "first month" in daemon.sense("tlc_next_month").skip_message
    land_trips(daily_trips())
    land_trips(daily_trips("2019-01"), "2019-01", "green")
    land_trips(daily_trips(), "2099-01")
    assert daemon.sense("tlc_next_month").skip_message == "Not published yet: yellow_tripdata_2024-02.parquet."

    land_trips(daily_trips("2024-02", days=range(1, 30)), "2024-02", folder=tlc.folder / "trip-data")
    assert daemon.execute("trips", daemon.sense("tlc_next_month")) == [True]
    assert value("select sum(trip_count) from reports.zone_daily") == 58


@pytest.mark.pipelines("trips")
def test_polling_asks_once_a_day_whether_a_downloaded_month_was_replaced(daemon, tlc):
    land_trips(daily_trips(days=range(1, 32)), folder=tlc.folder / "trip-data")
    cityflow("run", "trips", "--from", "2024-01-01", "--to", "2024-01-31")
    land_trips(daily_trips(days=range(1, 32), fare=11.0), folder=tlc.folder / "trip-data")
    tick = daemon.sense("tlc_next_month")
    assert not daemon.sense("tlc_next_month").run_requests
    assert daemon.execute("trips", tick) == [True]
    assert value("select min(avg_fare) from reports.zone_daily") == 11


def test_by_default_nothing_polls_or_mails():
    sensors = {each.name: each.default_status == dg.DefaultSensorStatus.RUNNING for each in defs().sensors}
    landing = {f"{name}_landing": True for name in pipelines(load_settings())}
    assert sensors == landing | {"dead_runs": True, "match_warehouse": True, "tlc_next_month": False}


def test_daily_assets_are_overdue_after_their_pipelines_lag():
    declared = pipelines(load_settings())
    for spec in defs().resolve_all_asset_specs():
        window = spec.freshness_policy and spec.freshness_policy.fail_window.to_timedelta()
        assert window == (declared[spec.group_name].lag if spec.partitions_def else None)
    assert declared["trips"].lag > timedelta(days=62)
