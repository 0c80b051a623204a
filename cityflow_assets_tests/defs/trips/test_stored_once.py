"""raw.trips and validated.trips as views over one table, against a warehouse that keeps them as two."""

import random
import shutil
import signal
import subprocess
import sys
from datetime import date

import duckdb
import pytest

from cityflow_assets.core.days import day_range
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.defs.trips.assets import TRIPS, raw_trips, validated_trips, zone_reports
from cityflow_assets.demo.trips import write_month
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.runs import Options, Run
from cityflow_assets.store import duckdb_file
from cityflow_assets.store.shared_rows import SharedRows
from cityflow_assets.stores import open_store
from cityflow_assets_tests.defs.trips.test_for_hire import high_volume
from cityflow_assets_tests.explain.dry import predict_and_run
from cityflow_assets_tests.releases import FORMAT_4, release
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import daily_trips, land_trips, query, snapshot, trip, value

pytestmark = [pytest.mark.usefixtures("any_correction"), pytest.mark.slow]
DAYS = day_range(date(2024, 1, 1), date(2024, 1, 3))


@pytest.fixture
def two_tables(monkeypatch):
    """Switches to the layout of formats 1 and 2, and back."""
    usual = {name: getattr(duckdb_file, name) for name in ("_are_tables", "take_over")}
    earlier = {"_are_tables": lambda *_: True, "take_over": lambda *_: False}

    def switch(wanted):
        for name, function in (earlier if wanted else usual).items():
            monkeypatch.setattr(duckdb_file, name, function)

    return switch


def build(steps, days=DAYS, parts=()):
    """Just these steps, as when only their assets are selected. Returns whether it was refused."""
    store = open_store(load_settings(taxi_types=parts))
    graph = load_graph(store.settings)
    execution = Execution(graph, store, graph.pipeline("trips"), Run(days, steps), Options(False), handover=Handover())
    with store.session():
        execution.complete()
    return [bool(execution.failures)]


def random_trips(pick):
    """Now and then a day has only trips that are too long, which fails its validation."""
    rows = []
    for day in DAYS:
        distances = [900.0] if pick.random() < 0.15 else [1.0, 5.0, 900.0]
        for hour in range(pick.randint(2, 5)):
            extras = {"trip_distance": pick.choice(distances), "PULocationID": pick.choice([7, 999, None])}
            rows.append(trip(f"{day} 0{hour}:00", fare=float(pick.randint(9, 12)), payment_type=hour * 2, **extras))
    return [trip("2024-01-01 23:00"), *rows]


def random_history(seed, monkeypatch):
    """Yields after each of a series of partial builds."""
    pick = random.Random(seed)
    for turn in range(10):
        for taxi_type in ("yellow", "green") if not turn else pick.choice([(), ("yellow",), ("green",)]):
            land_trips(random_trips(pick), taxi_type=taxi_type)
        monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", pick.choice(["3", "500"]))
        ways = [raw_trips], [validated_trips], [raw_trips, validated_trips]
        steps = pick.choice(ways) if turn > 1 else ways[turn]
        days = sorted(pick.sample(DAYS, pick.randint(1, 3))) if turn else DAYS
        refused = build(steps, days, pick.choice([(), ("yellow",), ("green",)]) if turn else ())
        yield refused, {name: query(f"from {name} order by all") for name in ("raw.trips", "validated.trips")}


def stored_rows():
    return value("select count(*) from cityflow_storage.trips")


@pytest.mark.parametrize(("seed", "is_cut_off"), [(1, False), (2, True)])
def test_after_any_partial_builds_the_views_equal_two_tables_which_then_migrate_whole(
    seed, is_cut_off, two_tables, home, monkeypatch
):
    if is_cut_off:
        monkeypatch.setattr(SharedRows, "stop_presuming", lambda _: None)
    shared = list(random_history(seed, monkeypatch))
    monkeypatch.setenv("CITYFLOW_HOME", str(home.with_name("plain")))
    two_tables(True)
    assert list(random_history(seed, monkeypatch)) == shared

    before = snapshot()
    two_tables(False)
    open_store(load_settings()).declare(TRIPS.tables_needed)
    assert stored_rows() and snapshot() == before


def test_refused_rows_leave_the_validated_ones_and_go_with_the_next_load():
    land_trips(daily_trips())
    load("trips")
    good = query("from validated.trips order by all")
    land_trips([*daily_trips(days=(1, 2)), trip("2024-01-03", trip_distance=900.0)])
    assert "has_rows of validated.trips" in load("trips", fails=True)
    assert query("from validated.trips order by all") == good
    assert value("select count(*) from raw.trips") == 5
    assert not query("from duckdb_views() where 'presumed' in sql and not internal")

    land_trips(daily_trips(per_day=3))
    load("trips")
    assert stored_rows() == value("select count(*) from validated.trips") == 9


def test_a_report_in_the_run_of_new_raw_rows_sees_none_that_are_not_judged():
    land_trips(daily_trips())
    load("trips")
    reports = snapshot("validated", "reports")
    land_trips(daily_trips(per_day=3))
    assert build([raw_trips, zone_reports]) == [False]
    assert value("select count(*) from raw.trips") == 9 and snapshot("validated", "reports") == reports


KILLED_BEFORE_JUDGING = """
import os, signal
from cityflow_assets.cli import main
from cityflow_assets.store.shared_rows import SharedRows

SharedRows.judge = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main(["run", "trips"])
"""


def test_rows_that_a_kill_has_left_unjudged_are_not_validated_ones():
    land_trips(daily_trips())
    load("trips")
    before = snapshot("validated", "reports")
    land_trips([*daily_trips(per_day=3), trip(minutes=-1)])
    assert subprocess.run([sys.executable, "-c", KILLED_BEFORE_JUDGING]).returncode == -signal.SIGKILL
    assert value("select count(*) from raw.trips") == 10 and snapshot("validated", "reports") == before
    predict_and_run("trips")
    assert (stored_rows(), value("select count(*) from validated.trips")) == (10, 9)


def test_a_large_month_is_not_written_to_the_log(home):
    write_month(home / "landing" / "trips", "yellow", DAYS[0], 300_000)
    store = open_store(load_settings())
    with store.session(), store.transaction((), ()):  # Closing the file would empty the log.
        assert build([raw_trips, validated_trips], day_range(DAYS[0], date(2024, 1, 31))) == [False]
        assert 0 < (home / "warehouse.duckdb.wal").stat().st_size < 10_000_000


def test_the_views_have_every_column_before_any_file_brings_it():
    land_trips(daily_trips())
    load("trips")
    described = query("describe raw.trips"), query("describe validated.trips")
    assert query("select distinct company from validated.trips") == [(None,)]
    land_trips([high_volume()], taxi_type="fhvhv")
    load("trips")
    assert (query("describe raw.trips"), query("describe validated.trips")) == described
    assert value("select count(company) from validated.trips") == 1


@pytest.fixture
def earlier_warehouse(two_tables, home):
    """Two months and two taxi types in two tables, whose source files are gone."""
    two_tables(True)
    land_trips(daily_trips())
    land_trips(daily_trips("2024-02"), "2024-02")
    land_trips([high_volume()], taxi_type="fhvhv")
    load("trips")
    shutil.rmtree(home / "landing")
    two_tables(False)
    return snapshot()


KILLED_MIGRATION = """
import os, signal
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.store import shared_rows_migration as migration
from cityflow_assets.stores import open_store

copy, copied = migration._copy, []

def copy_two_months(*arguments):
    copied.append(copy(*arguments))
    if len(copied) == 2:
        os.kill(os.getpid(), signal.SIGKILL)

migration._copy = copy_two_months
open_store(load_settings()).declare(TRIPS.tables_needed)
"""


def test_a_migration_that_is_killed_half_way_loses_nothing_and_keeps_the_users_objects(earlier_warehouse, home):
    with duckdb.connect(home / "warehouse.duckdb") as db:
        db.execute("create macro twice(x) as 2 * x; create table notes as select 'mine' as note")
        db.execute("create view doubled as select twice(count(*)) from validated.trips")
    assert subprocess.run([sys.executable, "-c", KILLED_MIGRATION]).returncode == -signal.SIGKILL
    assert snapshot() == earlier_warehouse
    load("trips", "--full-refresh")
    assert snapshot() == earlier_warehouse and stored_rows() == 13
    assert query("from doubled, notes") == [(26, "mine")]


KILLED_UPGRADE = """
import os, signal
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.store import shared_rows_migration as migration
from cityflow_assets.stores import open_store

alter = migration.alter_table

def alter_or_die(db, table, change):
    if change.startswith("drop"):
        os.kill(os.getpid(), signal.SIGKILL)
    alter(db, table, change)
    if not migration.stored_columns(db).get("main.killed_once"):
        db.execute("create table killed_once as select 1")
        os.kill(os.getpid(), signal.SIGKILL)

migration.alter_table = alter_or_die
open_store(load_settings()).declare(TRIPS.tables_needed)
"""


def test_an_upgrade_from_load_ids_keeps_unjudged_rows_apart_even_if_it_is_killed(tmp_path, unpublished):
    released = release(FORMAT_4, tmp_path)
    land_trips([*daily_trips(), trip(minutes=-1)])
    land_trips(daily_trips("2024-02"), "2024-02")
    assert released("run", "trips").returncode == 0
    land_trips([*daily_trips(days=(1, 2)), trip("2024-01-03", trip_distance=900.0)])
    assert "has_rows of validated.trips" in released("run", "trips").stderr
    before = snapshot()
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", KILLED_UPGRADE]).returncode == -signal.SIGKILL
        assert snapshot() == before
    load("trips", fails=True)
    assert snapshot() == before and "format version 6" in released("status").stderr

    land_trips(daily_trips(per_day=3))
    load("trips")
    assert (
        stored_rows() == value("select count(*) from raw.trips") == value("select count(*) from validated.trips") == 15
    )


def test_tables_with_a_column_of_the_users_stay_tables(earlier_warehouse, home):
    with duckdb.connect(home / "warehouse.duckdb") as db:
        db.execute("alter table validated.trips add column note varchar default 'mine'")
    land_trips(daily_trips("2024-03"), "2024-03")
    load("trips")
    assert query("select count(*), min(note) from validated.trips") == [(19, "mine")]
