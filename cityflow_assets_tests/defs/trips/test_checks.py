"""Every check of the trips pipeline fails here, each through a fault that it is there to catch."""

from dataclasses import replace
from datetime import date

import dagster as dg
import pytest

from cityflow_assets.core.days import day_range
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.defs.trips.tables import REJECTED_TRIPS, VALIDATED_TRIPS
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.engine.runs import Options, Run
from cityflow_assets.graph.graph import Graph
from cityflow_assets.orchestration.assets import pipeline_assets
from cityflow_assets.orchestration.io_manager import WarehouseIOManager
from cityflow_assets.stores import open_store
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query, snapshot, trip, value

pytestmark = pytest.mark.usefixtures("unpublished")
DAYS = ("2024-01-01", "2024-01-03")


def fault_for(table, check):
    """A SELECT that spoils the table's proper `rows`."""
    nullable = [column for column in table.key if column not in (table.day, table.part)]
    return {
        "keys_not_null": f"select * replace (null as {nullable[-1] if nullable else ''}) from rows",
        "keys_unique": "from rows union all from rows",
        "values_not_null": f"select * replace (null as {table.column_names[-1]}) from rows",
        "has_rows": "from rows limit 0",
        "source_rows_reconcile": "from rows offset 1",
        "counts_not_negative": "select * replace (-trip_count as trip_count) from rows",
        "reconciles_with_raw": "select * replace (total_amount + 0.01 as total_amount) from rows",
        "reconciles_with_rejected": "from rows limit 0",
        "reconciles_with_validated": "select * replace (trip_count + 1 as trip_count) from rows",
    }[check.name]


def with_fault(table, fault):
    def spoiled(select):
        return lambda build: Query(
            fault, rows=build.bind(select(build) if callable(select) else select, whole_month=table.monthly)
        )

    steps = [
        replace(step, selects={**step.selects, table: spoiled(step.selects[table])}) if table in step.tables else step
        for step in TRIPS.steps
    ]
    return replace(TRIPS, steps=tuple(steps))


BLOCKING = [
    (table, check)
    for step in TRIPS.steps
    for table in step.tables
    if not table.view
    for check in step.checks_of(table)
    if check.blocking
]


def fill_every_table():
    write_zone_lookup(land_trips([*daily_trips(), trip(fare=-1.0), trip(None)]).parent)
    load("trips")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "check"),
    [
        pytest.param(
            table,
            check,
            id=f"{table.name}-{check.name}",
        )
        for table, check in BLOCKING
    ],
)
def test_a_blocking_check_catches_its_fault_and_nothing_changes(table, check, start_from, home, monkeypatch):
    if table is VALIDATED_TRIPS:  # Its SELECT runs only where it is a table of its own.
        monkeypatch.setenv("CITYFLOW_LAKE__URL", str(home / "lake"))
        fill_every_table()
    else:
        start_from(fill_every_table)
    good = snapshot()
    trips, store = with_fault(table, fault_for(table, check)), open_store(load_settings())
    run = Run(day_range(*map(date.fromisoformat, DAYS)), [step for step in trips.steps if table in step.tables])
    graph = Graph({}, {}, {}).with_pipeline(trips)

    ((_, failures),) = execute_directly(graph, store, trips, Options(only_stale=False), [run])

    assert any(check.name in each.cause for each in failures)
    assert (table.name, check.name) in query("select table_name, check_name from meta.check_results where not passed")
    assert snapshot() == good


def test_the_view_of_validated_trips_is_audited_and_a_refusal_takes_the_verdicts_back(start_from):
    start_from(fill_every_table)
    good = snapshot()
    trips = with_fault(REJECTED_TRIPS, "select * replace (1 as source_row) from rows")
    assets = pipeline_assets(Graph({}, {}, {}).with_pipeline(trips), trips)
    faulty = dg.Definitions([assets], resources={"warehouse": WarehouseIOManager()})
    result = materialize(["validated/trips", "validated/rejected_trips"], *DAYS, definitions=faulty)
    assert not result.success
    assert "reconciles_with_raw" in [
        each.check_name for each in result.get_asset_check_evaluations() if not each.passed
    ]
    assert query("select distinct check_name from meta.check_results where blocking and not passed") == [
        ("reconciles_with_raw",)
    ]
    assert snapshot() == good


def test_a_high_reject_rate_warns_about_its_day_and_the_run_succeeds():
    write_zone_lookup(land_trips([*daily_trips(), trip("2024-01-02 09:00", minutes=-5)]).parent)
    result = materialize("group:trips", *DAYS)
    (warning,) = (each for each in result.get_asset_check_evaluations() if not each.passed)
    assert result.success
    assert (warning.check_name, warning.severity) == ("reject_rate", dg.AssetCheckSeverity.WARN)
    assert warning.metadata["failed_days"].value == "2024-01-02"


def test_an_empty_day_inside_a_range_fails_and_wipes_nothing():
    land_trips(daily_trips())
    load("trips")
    good = snapshot()
    land_trips(daily_trips(days=(1, 3), fare=11))
    assert "has no trips on 2024-01-02" in load("trips", fails=True)
    assert "has_rows of raw.trips failed on 2024-01-02" in load("trips", choice="correction", fails=True)
    assert snapshot() == good


def test_one_type_cannot_be_emptied_behind_another():
    land_trips(daily_trips())
    land_trips(daily_trips(days=(1, 2)), taxi_type="green")
    load("trips")
    land_trips(daily_trips(days=[1]), taxi_type="green")
    assert "2024-01-02" in load("trips", choice="correction", fails=True).splitlines()[-1]
    assert value("select count(*) from raw.trips where taxi_type = 'green'") == 4


@pytest.mark.usefixtures("any_correction")
def test_raw_mirrors_a_day_that_then_fails_validation_until_it_is_mended():
    land_trips(daily_trips(days=[1]))
    load("trips")
    good = snapshot("validated", "reports")
    land_trips([trip(minutes=-1)])
    load("trips", fails=True)
    assert value("select count(*) from raw.trips") == 1
    assert snapshot("validated", "reports") == good
    assert "failed: yellow, 2024-01-01. yellow_tripdata_2024-01.parquet: The check has_rows" in cityflow("status")
    load("trips", fails=True)
    land_trips(daily_trips(days=[1]))
    load("trips")
    assert "failed:" not in cityflow("status")


def test_a_lookup_with_a_repeated_zone_is_refused(home):
    lookup = write_zone_lookup(land_trips(daily_trips()).parent)
    load("trips")
    good = snapshot()
    lookup.write_text(lookup.read_text() + "10,Queens,Twin,Boro Zone\n")
    assert "lists one twice" in load("trips", fails=True)
    assert snapshot() == good


@pytest.mark.slow
def test_a_failure_of_one_type_outlasts_a_load_of_another():
    land_trips(daily_trips(), taxi_type="green")
    land_trips(daily_trips()).write_text("broken")
    cityflow("run", "trips", exit_code=1)
    cityflow("run", "trips", "--taxi-types", "green")
    assert "nothing to do" in cityflow("run", "trips", "--taxi-types", "green")
    assert "failed: yellow, 2024-01-01 to " in cityflow("status")


def test_a_failure_goes_when_its_file_does():
    path = land_trips(daily_trips())
    load("trips")
    path.write_text("broken")
    load("trips", fails=True)
    path.unlink()
    assert "failed:" not in cityflow("status")


@pytest.mark.slow
def test_a_day_without_the_chosen_type_fails_whatever_was_loaded_before():
    land_trips(daily_trips(days=(1, 3)), taxi_type="green")
    land_trips(daily_trips())
    green_day = ("run", "trips", "--taxi-types", "green", "--from", "2024-01-02", "--to", "2024-01-02")
    cityflow(*green_day, exit_code=1)
    cityflow("run", "trips")
    assert "no green rows on 2024-01-02" in cityflow(*green_day, exit_code=1)


@pytest.mark.slow
def test_a_day_that_raw_was_allowed_to_give_up_leaves_the_reports_and_blocks_nothing_later():
    landing = land_trips(daily_trips()).parent
    cityflow("run", "trips")
    land_trips(daily_trips(days=(1, 3)))
    assert materialize("raw/trips", *DAYS, allow_empty=True).success
    cityflow("run", "trips")
    assert value("select count(distinct trip_date) from reports.payment_daily") == 2
    write_zone_lookup(landing)
    cityflow("run", "trips", "--from", DAYS[0], "--to", DAYS[1], "--full-refresh")


def test_a_lower_reject_limit_is_applied_to_stored_days(monkeypatch):
    land_trips([*daily_trips(days=[1], per_day=20), trip(minutes=-1)])
    assert "reject_rate" not in load("trips")
    monkeypatch.setenv("CITYFLOW_MAX_REJECT_RATE", "0.01")
    assert "reject_rate" in load("trips")


@pytest.mark.slow
def test_good_months_reach_the_reports_past_failures_in_two_steps_also_in_a_full_refresh():
    land_trips([trip("2023-11-01 08:00", minutes=-1)], "2023-11")
    land_trips(daily_trips("2024-02"), "2024-02").write_text("broken")
    land_trips(daily_trips("2024-03"), "2024-03")
    reported = "select run_id from meta.loads where table_name = 'reports.zone_daily' and day = '2024-03-01'"
    assert "6 rows read, 6 kept" in cityflow("run", "trips", exit_code=1)
    first_run = value(reported)
    cityflow("run", "trips", "--full-refresh", exit_code=1)
    assert value(reported) != first_run
