import json
import random
import shutil
from itertools import product

import pytest

from cityflow_assets.defs.trips.assets import TRIPS, zone_reports
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.engine import runs as cutting
from cityflow_assets_tests.graph.folder import shipped
from cityflow_assets_tests.support import (
    cityflow,
    clean_away,
    daily_trips,
    finish,
    land_trips,
    materialize,
    query,
    snapshot,
    spawn,
    trip,
    value,
)

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
MONTHS, TYPES = ("2024-01", "2024-02"), ("yellow", "green")


def rebuilt_by(*arguments):
    """The daily tables, months and taxi types that a run rebuilds, and what it printed."""
    last = value("select max(loaded_at) from meta.loads")
    output = cityflow("run", "trips", *arguments)
    loads = "select distinct table_name, strftime(day, '%Y-%m'), part from meta.loads where loaded_at > ?"
    return {load for load in query(loads, last) if load[1]}, output


def every(months=MONTHS, types=TYPES, tables=None):
    tables = tables or [table.name for step in TRIPS.steps if step.daily for table in step.assets]
    return {(table, month, each) for table in tables for month in months for each in types}


def load_two_months_of_two_types():
    shipped("trips")
    for month, taxi_type in product(MONTHS, TYPES):
        file = land_trips(daily_trips(month), month, taxi_type)
    write_zone_lookup(file.parent)
    cityflow("run", "trips")


@pytest.fixture
def loaded(start_from):
    folder = start_from(load_two_months_of_two_types) / "landing" / "trips"
    return {(month, each): folder / f"{each}_tripdata_{month}.parquet" for month, each in product(MONTHS, TYPES)}


def status():
    return json.loads(cityflow("status", "--json"))["trips"]


def test_nothing_is_rebuilt_until_the_content_changes(loaded):
    loaded["2024-01", "yellow"].touch()
    rebuilt, output = rebuilt_by()
    assert not rebuilt
    assert "nothing to do" in output
    assert rebuilt_by("--full-refresh")[0] == every()


def test_a_republished_month_rebuilds_only_itself_and_the_summary_compares(loaded):
    land_trips(daily_trips("2024-02", per_day=3), "2024-02", "green")
    assert status()["stale_days"] == ["2024-02-01", "2024-02-02", "2024-02-03"]
    rebuilt, output = rebuilt_by()
    assert rebuilt == every(["2024-02"], ["green"])
    assert ["validated.trips", "12", "15", "total_amount", "144.00", "180.00"] in [
        line.split() for line in output.splitlines()
    ]
    assert not status()["stale_days"]


def test_a_changed_limit_rebuilds_everything_but_raw(loaded, monkeypatch):
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "100")
    assert rebuilt_by()[0] == every() - every(tables=["raw.trips"])


@pytest.mark.usefixtures("any_correction")
def test_a_new_zone_lookup_rebuilds_only_the_zone_report(loaded, home):
    lookup = home / "landing" / "trips" / "taxi_zone_lookup.csv"
    lookup.write_text("LocationID,Borough,Zone,service_zone\n10,Queens,Renamed,Boro Zone\n")
    assert rebuilt_by()[0] == every(tables=[table.name for table in zone_reports.tables])
    assert query("select distinct zone from reports.zone_daily") == [("Renamed",)]


def test_new_code_rebuilds_its_step_and_what_follows(loaded, monkeypatch):
    step = next(step for step in TRIPS.steps if step.main.name == "validated.trips")
    monkeypatch.setitem(step.__dict__, "code", "another")
    assert rebuilt_by()[0] == every() - every(tables=["raw.trips"])


@pytest.mark.usefixtures("any_correction")
def test_loading_one_type_never_touches_another(loaded):
    for each in ("yellow", "green"):
        land_trips(daily_trips(fare=50), taxi_type=each)
    assert rebuilt_by("--taxi-types", "green", "--full-refresh")[0] == every(types=["green"])
    assert materialize("group:trips", "2024-01-01", "2024-01-03", taxi_types=["green"]).success
    assert query("select taxi_type, max(avg_fare) from reports.zone_daily group by 1 order by 1") == [
        ("green", 50),
        ("yellow", 10),
    ]


def test_days_whose_files_were_cleaned_away_keep_their_rows(loaded, home):
    before = snapshot()
    for key in [("2024-01", "yellow"), ("2024-02", "yellow"), ("2024-02", "green")]:
        clean_away(loaded[key])
    clean_away(home / "landing" / "trips" / "taxi_zone_lookup.csv")
    shutil.rmtree(home / "cache")
    assert "nothing to do" in cityflow("run", "trips")
    cityflow("run", "trips", "--full-refresh")
    assert materialize("group:trips", "2024-02-01", "2024-02-03").success
    assert snapshot() == before


def test_an_interrupted_backfill_resumes_where_it_stopped():
    shipped("trips")
    land_trips(daily_trips())
    assert materialize("raw/trips", "2024-01-01", "2024-01-02").success
    first_run = value("select any_value(run_id) from meta.loads")
    cityflow("run", "trips")
    assert value("select count(*) from meta.loads where run_id = ?", first_run) == 2
    assert value("select sum(trip_count) from reports.zone_daily") == 6


def test_a_broken_month_does_not_keep_its_neighbour_from_the_reports():
    shipped("trips")
    land_trips(daily_trips(days=[31]))
    land_trips(daily_trips("2024-02"), "2024-02").write_text("broken")
    cityflow("run", "trips", exit_code=1)
    assert value("select sum(trip_count) from reports.zone_daily") == 2
    (failed,) = status()["failed_checks"]
    assert "yellow_tripdata_2024-02.parquet" in failed["figures"]["cause"]


def test_status_shows_coverage_and_gaps(loaded):
    found = status()
    assert (found["days_loaded"], found["first_day"], found["last_day"]) == (6, "2024-01-01", "2024-02-03")
    assert len(found["gaps"]) == 28
    assert "gaps: 2024-01-04 to 2024-01-31" in cityflow("status")


def test_scattered_days_take_few_runs_and_leave_the_fresh_ones_alone(monkeypatch):
    shipped("trips")
    monkeypatch.setattr(cutting, "MOST_EXACT_RUNS", 2)
    land_trips(daily_trips(days=range(1, 32)))
    for day in (5, 15, 25):
        cityflow("run", "trips", "--from", f"2024-01-{day:02}", "--to", f"2024-01-{day:02}")
    cityflow("run", "trips")
    assert value("select count(distinct run_id) from meta.loads where table_name = 'raw.trips'") == 3 + 1
    assert query("select count(*), count(distinct source_row) from validated.trips") == [(62, 62)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("any_correction")
def test_after_any_history_an_incremental_run_equals_a_fresh_build(seed, home, tmp_path, monkeypatch):
    shipped("trips")
    rng, landing = random.Random(seed), home / "landing" / "trips"
    broken = set()

    def land(month=None, taxi_type=None):
        month, taxi_type = month or rng.choice(MONTHS), taxi_type or rng.choice(["yellow", "green"])
        noise = [
            trip(f"{rng.choice(MONTHS)}-0{rng.randint(1, 3)} 09:00", rng.choice([-1, 5, 100]), rng.choice([8.0, -8.0]))
            for _ in range(rng.randint(0, 12))
        ]
        broken.discard((month, taxi_type))
        return land_trips(daily_trips(month, fare=float(rng.randint(5, 50))) + noise, month, taxi_type)

    def land_bad():
        month, taxi_type = rng.choice(MONTHS), rng.choice(["yellow", "green"])
        if rng.random() < 0.5:
            land(month, taxi_type).write_text("broken")
        else:
            land_trips([trip(f"{month}-0{day} 08:00", minutes=-1) for day in (1, 2, 3)], month, taxi_type)
        broken.add((month, taxi_type))

    def new_lookup():
        (landing / "taxi_zone_lookup.csv").write_text(f"LocationID,Borough,Zone\n10,Queens,Z{rng.random()}\n")

    def partial_run():
        day, assets = (
            f"{rng.choice(MONTHS)}-0{rng.randint(1, 3)}",
            rng.choice(["raw/trips", "+validated/trips", "group:trips"]),
        )
        materialize(assets, day, taxi_types=rng.choice([[], ["green"], ["yellow"]]))

    def change_limit():
        monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", rng.choice("12"))

    land()
    for action in rng.choices(
        [land, land_bad, new_lookup, partial_run, change_limit, lambda: cityflow("run", "trips", exit_code=None)],
        [3, 1, 1, 3, 1, 2],
        k=10,
    ):
        action()
    for month, taxi_type in sorted(broken):
        land(month, taxi_type)
    cityflow("run", "trips")
    incremental = snapshot()

    shutil.copytree(landing, tmp_path / "fresh" / "landing" / "trips")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "fresh"))
    cityflow("run", "trips")
    assert incremental == snapshot()


@pytest.mark.usefixtures("published")
def test_concurrent_runs_all_succeed_and_equal_a_serial_one(home, tmp_path, monkeypatch):
    shipped("trips")
    land_trips(daily_trips(days=range(20, 32), per_day=20))
    land_trips(daily_trips("2024-02", days=range(1, 6), per_day=20), "2024-02")
    spans = [("2024-01-20", "2024-01-27"), ("2024-01-25", "2024-02-05")]
    runs = [spawn("cityflow", "run", "trips", "--from", first, "--to", last, "--full-refresh") for first, last in spans]
    select = ("asset", "materialize", "-m", "cityflow_assets.definitions", "--select", "group:trips")
    runs.append(spawn("dagster", *select, "--partition-range", "2024-01-20...2024-01-31", cwd=tmp_path))
    for run in runs:
        finish(run)
    together = snapshot()
    assert "nothing to do" in cityflow("run", "trips")

    shutil.copytree(home / "landing", tmp_path / "serial" / "landing")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "serial"))
    cityflow("run", "trips")
    assert together == snapshot()
    for name in ("zone_daily.csv", "payment_daily.csv"):
        assert (home / "published" / name).read_text() == (tmp_path / "serial" / "published" / name).read_text()
