"""Dagster's record of assets and checks against the ledger, in this process."""

import json

import dagster as dg
import pytest

from cityflow_assets import DAILY, cityflow_defs
from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished"), pytest.mark.pipelines("trips")]
ZONES = dg.AssetKey(["reports", "zone_daily"])


def verdict(daemon, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset.split("/")), name)
    return daemon.instance.get_latest_asset_check_evaluation_record(key).evaluation


def versions(daemon):
    records = daemon.instance.fetch_materializations(ZONES, 100, ascending=True).records
    return {each.partition_key: each.asset_materialization.tags["dagster/data_version"] for each in records}


def status():
    return json.loads(cityflow("status", "--json"))["trips"]


def test_a_tick_adds_nothing_to_what_a_run_has_recorded_and_mends_what_differs(daemon):
    def events_after_ticks():
        daemon.sense("match_warehouse")
        daemon.sense("match_warehouse")
        return [
            len(daemon.instance.fetch_materializations(ZONES, 100).records),
            verdict(daemon, "raw/trips", "has_rows"),
        ]

    land_trips(daily_trips())
    cityflow("run", "trips", dagster=True)
    before, recorded = versions(daemon), [3, verdict(daemon, "raw/trips", "has_rows")]
    assert events_after_ticks() == recorded

    daemon.instance.wipe_assets([ZONES])
    assert events_after_ticks() == recorded
    assert versions(daemon) == before and verdict(daemon, "reports/zone_daily", "has_rows").passed


def test_a_days_data_version_changes_only_with_its_inputs_also_when_another_op_waits_for_it(daemon):
    waiting = dg.asset(name="mine", deps=[ZONES], partitions_def=DAILY, backfill_policy=dg.BackfillPolicy.single_run())
    definitions = dg.Definitions.merge(cityflow_defs(), dg.Definitions([waiting(lambda: dg.MaterializeResult())]))
    land_trips(daily_trips(days=(31,)))
    land_trips(daily_trips("2024-02", days=(1,)), "2024-02")
    cityflow("run", "trips", dagster=True)
    before = versions(daemon)
    land_trips(daily_trips("2024-02", days=(1,), fare=11.0), "2024-02")
    result = materialize("*mine", "2024-01-31", "2024-02-01", definitions=definitions)
    assert result.is_node_success("mine")
    assert [day for day, version in versions(daemon).items() if version != before[day]] == ["2024-02-01"]


def test_checks_without_partitions_judge_every_stored_day_and_the_next_run_mends_what_they_find(daemon):
    land_trips(daily_trips())
    cityflow("run", "trips")
    checks = dg.AssetSelection.checks_for_assets("raw/trips", ZONES)
    assert materialize(checks).success
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("update reports.zone_daily set trip_count = 1 where trip_date = '2024-01-02'")
    assert not materialize(checks).success
    daemon.sense("match_warehouse")
    assert "2024-01-02" in verdict(daemon, "reports/zone_daily", "reconciles_with_validated").description
    cityflow("run", "trips")
    assert value("select sum(trip_count) from reports.zone_daily") == 6


def test_a_download_stands_for_the_days_that_were_asked_for_and_a_file_for_all(daemon, tlc, home):
    file = land_trips(daily_trips(days=range(1, 9)), folder=tlc.folder / "trip-data")
    assert materialize("group:trips", "2024-01-01").success
    cityflow("run", "trips", "--from", "2024-01-05", "--to", "2024-01-05")
    assert daemon.catch_up() == []
    (home / "warehouse.duckdb").unlink()
    cityflow("run", "trips")
    assert status()["days_loaded"] == 2
    cityflow("run", "trips", file)
    assert status()["days_loaded"] == 8


@pytest.mark.parametrize("name", ["tolls", "events"])
@pytest.mark.pipelines("tolls", "events")
def test_a_pipeline_that_never_had_a_file_stores_no_days(name, daemon):
    result = materialize(f"group:{name}", "2024-01-01", "2024-01-03")
    assert not result.success and not result.get_asset_materialization_events()
    assert "nothing to load" in cityflow("run", name, "--from", "2024-01-01", exit_code=1)
    assert value("select count(*) from meta.check_results where day is not null") == 0
