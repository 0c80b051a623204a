"""Runs and backfills as the UI launches them, and what it shows of them. test_daemon.py has the real servers."""

from datetime import date

import pytest

from cityflow_assets.core.days import day_range, describe_days, today
from cityflow_assets.core.run_tags import days_of
from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests.automation.shown import LATEST
from cityflow_assets_tests.automation.ui import InProcessUi, land_month, land_zones, launch_in_process, path
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, trip, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished"), pytest.mark.pipelines("trips", "tolls")]
DAILY = ("raw/trips", "validated/trips", "reports/zone_daily", "reports/route_monthly")
EVENTS = """query($keys: [AssetKeyInput!]) {
  answer: assetNodes(assetKeys: $keys) { events: assetMaterializations(limit: 99) { runId timestamp } } }"""
DAYS = day_range(date(2013, 1, 30), date(2013, 3, 2))
ONE_MONTH_RED = {
    "MATERIALIZED": "2013-01-30 to 2013-01-31, 2013-03-01 to 2013-03-02",
    "FAILED": "2013-02-01 to 2013-02-28",
}


@pytest.fixture
def ui(request, monkeypatch):
    """Its parameter is the instance's class."""
    monkeypatch.setenv("CITYFLOW_RETRIES", "0")
    launch_in_process(*[request.param] if hasattr(request, "param") else [])
    land_zones()
    with InProcessUi(request.getfixturevalue("daemon").instance) as opened:
        yield opened


@pytest.fixture
def broken_february():
    land_month("2013-01")
    land_trips([trip()], "2013-02").write_bytes(b"not Parquet")
    land_month("2013-03")


def reported():
    return value("select sum(trip_count) from reports.zone_daily")


def is_green(ui, days, assets=DAILY):
    return all(each.colours(days) == {"MATERIALIZED": describe_days(days)} for each in ui.assets(*assets).values())


def test_a_broken_month_alone_is_red_until_it_is_mended_and_the_run_is_resumed(ui, broken_february):
    run = ui.launch(days=DAYS)
    for strategy in ("FROM_FAILURE", "FROM_ASSET_FAILURE", None):
        assert ui.ending(run) == "FAILURE"
        assert [each.colours(DAYS) for each in ui.assets(*DAILY).values()] == [ONE_MONTH_RED] * len(DAILY)
        assert reported() == 4
        run = ui.reexecute(run, strategy) if strategy else run
    land_month("2013-02")
    assert ui.ending(ui.reexecute(run, "FROM_ASSET_FAILURE")) == "SUCCESS"
    assert is_green(ui, DAYS) and reported() == 32
    # An asset's list of events leaves out those that share their run and time with another.
    (raw,) = ui.ask(EVENTS, keys=[path("raw/trips")])
    assert len({tuple(each.values()) for each in raw["events"]}) == len(raw["events"]) >= 32


def test_a_backfill_of_the_job_counts_its_good_months_as_succeeded_and_can_be_resumed(ui, broken_february):
    backfill = ui.backfill(DAYS)
    assert ui.backfill_ending(backfill) == "COMPLETED_FAILED"
    assert {each["runStatus"]: each["count"] for each in ui.state(backfill)["counts"]} == {"SUCCESS": 4, "FAILURE": 28}
    assert sorted((describe_days(days_of(each.tags)), each.is_success) for each in ui.instance.get_runs()) == [
        ("2013-01-30 to 2013-01-31", True),
        ("2013-02-01 to 2013-02-28", False),
        ("2013-03-01 to 2013-03-02", True),
    ]
    assert ui.colours("reports/zone_daily", DAYS) == ONE_MONTH_RED
    land_month("2013-02")
    assert ui.backfill_ending(ui.backfill_again(backfill)) == "COMPLETED_SUCCESS"
    assert is_green(ui, DAYS) and reported() == 32


def test_a_backfill_of_assets_takes_the_good_months_to_the_reports(ui, broken_february):
    assert ui.backfill_ending(ui.backfill(DAYS, ["raw/zones", *DAILY])) == "COMPLETED_FAILED"
    assert ui.colours("raw/trips", DAYS) == ONE_MONTH_RED
    assert ui.colours("reports/zone_daily", DAYS)["MATERIALIZED"] == ONE_MONTH_RED["MATERIALIZED"]
    assert reported() == 4

    land_month("2013-02")
    nodes = ui.ask("{ answer: assetNodes { assetKey { path } groupName isPartitioned } }")
    is_daily = {"/".join(n["assetKey"]["path"]): n["isPartitioned"] for n in nodes if n["groupName"] == "trips"}
    assert ui.backfill_ending(of_all := ui.backfill(DAYS[:3], is_daily)) == "COMPLETED_SUCCESS"
    # Dagster makes a run each of the lookups, the days that need none, the reports, and the views.
    assert len(ui.state(of_all)["runs"]) == 4
    assert is_green(ui, DAYS[:3], filter(is_daily.get, is_daily)) and reported() == 5


@pytest.mark.parametrize("ui", ["cityflow_assets.instance.spreading.SpreadingInstance"], indirect=True)
def test_in_a_cluster_a_backfill_of_assets_is_a_run_for_each_month(ui):
    days = land_month("2023-01")[-2:] + land_month("2023-02")[:2]
    assert ui.backfill_ending(ui.backfill(days, DAILY[:2])) == "COMPLETED_SUCCESS"
    runs = ui.instance.get_runs(ascending=True)
    assert [(days_of(each.tags), each.is_success) for each in runs] == [(days[:2], True), (days[2:], True)]
    assert value("select count(distinct trip_date) from validated.trips") == 4


def test_a_check_keeps_failing_for_its_day_and_can_be_run_on_the_stored_days(ui):
    land_trips(daily_trips("2018-01", days=(1, 3, 4)), "2018-01")
    assert not materialize("group:trips", "2018-01-02").success
    assert materialize("group:trips", "2018-01-03").success
    status, description = ui.checks("raw/trips")["has_rows"]
    assert status == "FAILED" and "2018-01-02" in description
    assert ui.checks("reports/zone_daily")["is_loaded"][0] == "SUCCEEDED"  # No file has trips on that day.

    for asset in ("raw/trips", "reports/zone_daily"):
        before = {name: status for name, (status, _) in ui.checks(asset).items()}
        selection = [{"assetKey": path(asset), "name": name} for name in before]
        ui.ending(run := ui.launch("__ASSET_JOB", assetSelection=[], assetCheckSelection=selection))
        assert {name: status for name, (status, _) in ui.checks(asset).items()} == before
        assert before["keys_not_null"] == "SUCCEEDED"
        assert value("select count(*) from meta.check_results where run_id = ? and day = '2018-01-03'", run) > 0

    land_trips(daily_trips("2018-01", days=(1, 2, 3, 4)), "2018-01")
    assert materialize("group:trips", "2018-01-02").success
    assert ui.checks("raw/trips")["has_rows"][0] == ui.checks("reports/zone_daily")["is_loaded"][0] == "SUCCEEDED"


def test_a_truncated_month_fails_a_check_whether_it_was_stored_or_not(ui, daemon):
    new, stored = land_month("2019-01")[-1], land_month("2019-02")[0]
    cityflow("run", "trips", "--from", stored, "--to", stored)
    files = list(load_settings().landing("trips").glob("yellow_tripdata_2019-*"))
    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    assert ui.ending(ui.launch(days=[new, stored])) == "FAILURE"
    status, description = ui.checks("raw/trips")["is_loaded"]
    assert status == "FAILED" and [f"{file.name} is truncated" in description for file in files] == [True, True]
    for file in files:
        file.unlink()
    daemon.sense("match_warehouse")
    assert "tripdata_2019" not in ui.checks("raw/trips")["is_loaded"][1]


def test_neither_a_day_that_is_not_out_yet_nor_a_pipeline_without_files_turns_red(ui, tlc):
    days = day_range(date(2022, 1, 1), date(2022, 1, 3))
    assert ui.ending(ui.launch("tolls", days)) == "SUCCESS"
    assert ui.colours("raw/toll_passages", days) == {}
    assert "FAILED" not in [status for status, _ in ui.checks("raw/toll_passages").values()]
    assert "warning" not in cityflow("status").partition("\ntolls\n")[2]

    assert ui.ending(ui.launch("__ASSET_JOB", [today()])) == "SUCCESS"
    assets = ui.assets()
    assert not any(each.colours([today()]) for each in assets.values())
    assert [name for name, each in assets.items() if "is not out yet" in str(each.checks)] == ["raw/trips"]


@pytest.mark.parametrize("ui", [None], indirect=True)
def test_on_the_stock_instance_a_dry_run_changes_nothing_that_the_assets_show(ui):
    def shown():
        assets = ui.assets(*DAILY, "raw/zones")
        latest = ui.ask(LATEST, keys=list(map(path, assets)))
        return latest, {name: (each.days, each.checks) for name, each in assets.items()}

    days = land_month("2013-01")[-2:]
    assert ui.ending(ui.launch(days=days[:1], assetSelection=[path("raw/zones"), path("raw/trips")])) == "SUCCESS"
    before = shown()
    assert ui.ending(ui.launch(days=[*days, date(2013, 2, 1)], config={"dry_run": True})) == "FAILURE"
    assert shown() == before
