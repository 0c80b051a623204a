"""The lake against the file: the same commands leave the same tables. Other tests say what the file's must be."""

from datetime import datetime

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.zones import write_zone_lookup, write_zone_shapes
from cityflow_assets_tests.defs.trips import test_coordinates as early
from cityflow_assets_tests.defs.trips.test_for_hire import dispatched, high_volume
from cityflow_assets_tests.explain.commands import history, lines, trace
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import (
    cityflow,
    clean_away,
    daily_trips,
    land_trips,
    query,
    run_unpublished,
    snapshot,
    trip,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished", "any_correction")]
NO_REPORTS = ("--select", "validated.trips")
LOADS = "select table_name, day, part, row_count from meta.loads where loaded_at > ? order by all"


def rebuilt(*arguments, fails=False):
    ((last,),) = query("select max(loaded_at) from meta.loads")
    run_unpublished("trips", *arguments, fails=fails)
    return query(LOADS, last)


def story_of_trips():
    """Yields what there is to compare after each step."""
    odd = [trip("2023-12-31 23:59"), trip(None), trip(fare=-10.0), trip("2024-01-02 09:00", -5), trip(fare=1e300)]
    yellow = land_trips([*daily_trips(), *odd])
    land_trips(daily_trips(days=(1, 2)), taxi_type="green")
    write_zone_lookup(write_zone_shapes(load_settings().landing("trips")).parent)
    load("trips", first="2024-01-02", last="2024-01-02")
    yield snapshot()

    # The month's other days, and columns that no stored row has.
    land_trips([high_volume(wav_match_flag="maybe")], taxi_type="fhvhv")
    land_trips([dispatched(pickup_datetime=datetime(2024, 2, 1))], "2024-02", "fhv")
    land_trips([trip("2024-02-01 08:00", store_and_fwd_flag="*", request_source="app")], "2024-02")
    early.land([early.early_trip(), early.early_trip("2008-12-31")])
    yield rebuilt(*NO_REPORTS), snapshot("raw", "validated")

    # One type would lose a day behind the others, and a day of another fails its validation.
    land_trips(daily_trips(days=[1]), taxi_type="green")
    land_trips([trip("2024-02-01 08:00", minutes=-1)], "2024-02")
    yield rebuilt(*NO_REPORTS, "--as", "correction", fails=True), snapshot("raw", "validated")

    land_trips(daily_trips(days=(1, 2), fare=11.0), taxi_type="green")
    land_trips(daily_trips("2024-02", days=[1]), "2024-02")
    clean_away(yellow)
    yield rebuilt(), snapshot()
    yield lines(trace("zone_daily", "taxi_type = 'yellow' and trip_date = '2024-01-02'")["places"])
    yield [(each["id"], each["read_as"], each["row_change"], each["total_changes"]) for each in history() if each["id"]]

    cityflow("prune", "trips", "--before", "2024-02-01", "--yes")
    cityflow("run", "trips", "--full-refresh")
    yield snapshot()


def test_trips_through_new_columns_refusals_lost_files_and_pruning(tmp_path, monkeypatch):
    pytest.importorskip("deltalake", reason="the lake extra is not installed")
    on_the_file = list(story_of_trips())
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "another home"))
    monkeypatch.setenv("CITYFLOW_LAKE__URL", str(tmp_path / "lake"))
    for expected, found in zip(on_the_file, story_of_trips(), strict=True):
        assert expected and found == expected
