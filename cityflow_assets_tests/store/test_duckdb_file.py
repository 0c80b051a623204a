import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

import duckdb
import pytest

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.demo.trips import write_month
from cityflow_assets.store import duckdb_file, lease
from cityflow_assets.store.connections import connect
from cityflow_assets.store.locks import is_wanted, locked
from cityflow_assets.store.schema import FORMAT_VERSION
from cityflow_assets.stores import open_store
from cityflow_assets_tests.store.sales import SALES, failure, load, sales, stored
from cityflow_assets_tests.support import (
    cityflow,
    daily_trips,
    finish,
    land_trips,
    query,
    snapshot,
    spawn,
    value,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("unpublished")


@contextmanager
def outside_program(path):
    hold = "import duckdb, sys; db = duckdb.connect(sys.argv[1], read_only=True); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def test_the_file_is_in_a_format_that_duckdb_1_4_opens_and_a_newer_format_is_refused():
    land_trips(daily_trips())
    cityflow("run", "trips")
    storage = "select tags['storage_version'] from duckdb_databases() where database_name = 'warehouse'"
    assert value(storage) == "v1.4.0+"
    open_store(load_settings()).give_space_back()
    assert (value(storage), value("select version from meta.format")) == ("v1.4.0+", FORMAT_VERSION)
    with connect(load_settings(), load_settings().warehouse) as db:
        db.execute("update meta.format set version = version + 1")
    for command in [("run", "trips"), ("status",), ("query", "select 1")]:
        assert "upgrade CityFlow" in cityflow(*command, exit_code=1)


def test_somebody_elses_database_is_left_alone(home):
    land_trips(daily_trips())
    with duckdb.connect(home / "warehouse.duckdb") as db:
        db.execute("create table mine as select 1")
    assert "not made by CityFlow" in cityflow("run", "trips", exit_code=1)


@pytest.mark.parametrize(("new_type", "fits"), [("BIGINT", True), ("TINYINT", False)])
def test_a_type_changes_only_if_every_stored_value_survives(new_type, fits):
    load(sales(("2024-01-01", "a", 1000)), "2024-01-01")
    changed = replace(SALES, columns=(*SALES.columns[:2], Column("units", new_type, "Units.")))
    result = load(sales(("2024-01-02", "a", 1)), "2024-01-02", table=changed)
    assert result.success if fits else "cannot hold" in failure(result)
    assert stored()[0] == ("2024-01-01", "a", 1000)


@pytest.mark.slow
@pytest.mark.usefixtures("any_correction")
def test_an_outside_holder_is_named_at_once_and_waited_for(home):
    land_trips(daily_trips())
    cityflow("run", "trips")
    land_trips(daily_trips(fare=20))
    with outside_program(home / "warehouse.duckdb") as holder:
        run = spawn("cityflow", "run", "trips")
        assert f"PID {holder.pid}" in next(line for line in run.stdout if "correction" not in line)
    finish(run)
    assert value("select min(fare_amount) from validated.trips") == 20


@pytest.mark.slow
def test_the_wait_for_an_outside_holder_has_a_limit(home, monkeypatch):
    land_trips(daily_trips())
    cityflow("run", "trips")
    monkeypatch.setenv("CITYFLOW_LOCK_TIMEOUT_SECONDS", "0.2")
    with outside_program(home / "warehouse.duckdb") as holder:
        output = cityflow("run", "trips", "--full-refresh", exit_code=1)
    assert f"PID {holder.pid}" in output.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.usefixtures("published")
@pytest.mark.usefixtures("any_correction")
def test_holding_the_published_files_open_blocks_no_load(home):
    land_trips(daily_trips())
    cityflow("run", "trips")
    land_trips(daily_trips(fare=20))
    published = home / "published" / "reports.duckdb"
    with outside_program(published), (home / "published" / "zone_daily.csv").open() as old_csv:
        cityflow("run", "trips")
        assert ",40.00," not in old_csv.read()
    with duckdb.connect(published, read_only=True) as db:
        assert db.execute("select sum(total_fare) from reports.zone_daily").fetchall() == [(120,)]


def test_a_run_lets_a_waiting_reader_in_between_two_transactions(home):
    store, order = open_store(load_settings()), []
    reader = threading.Thread(target=lambda: order.append(query("select 'reader'")[0][0]))
    with store.session():
        with store.transaction((), ()):
            reader.start()
            wait_for(lambda: is_wanted(home, "warehouse"))
        with store.transaction((), ()):
            reader.join()
            order.append("writer")
    assert order == ["reader", "writer"]


def test_an_idle_run_lets_go_of_the_file(home):
    store = open_store(load_settings())
    with store.session():
        store.declare([SALES])
        with locked(home, "warehouse"), outside_program(home / "warehouse.duckdb") as other:
            assert other.poll() is None


WIDEN = """
import os
from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets.core.tables import Column, Table

store, number = open_store(load_settings()), Column("number", "INTEGER", "")
store.declare([Table("raw.long", "", (number,))])
with store.transaction((), ()) as db:
    db.execute("insert into raw.long from range(6_000_000)")
with store.session():
    texts = [Column(f"text_{index}", "VARCHAR", "") for index in range(12)]
    store.declare([Table("raw.long", "", (Column("number", "BIGINT", ""), *texts))])
    os._exit(0)
"""


@pytest.mark.slow
def test_columns_larger_than_the_memory_limit_are_added_even_if_the_run_then_dies(home, monkeypatch):
    monkeypatch.setenv("CITYFLOW_MEMORY_LIMIT", "100MB")
    subprocess.run([sys.executable, "-c", WIDEN], check=True)
    assert (home / "warehouse.duckdb.wal").exists()
    with open_store(load_settings()).read() as db:
        assert db.execute("select count(number), count(text_11) from raw.long").fetchall() == [(6_000_000, 0)]


def test_an_index_in_the_way_of_a_wider_type_is_named():
    store = open_store(load_settings())
    narrow, wide = (Table("raw.numbers", "", (Column("number", kind, ""),)) for kind in ("INTEGER", "BIGINT"))
    store.declare([narrow])
    with store.transaction((), ()) as db:
        db.execute("create index own on raw.numbers (number)")
    with pytest.raises(CityFlowError, match="drop the index"):
        store.declare([wide])


def test_a_long_run_reopens_the_file_only_after_it_has_replaced_rows(monkeypatch):
    opened = []
    monkeypatch.setattr(duckdb_file, "RECLAIM_SECONDS", 0)
    monkeypatch.setattr(lease, "IDLE_SECONDS", 600)
    monkeypatch.setattr(
        duckdb_file, "connect", lambda *given, **named: opened.append(named) or connect(*given, **named)
    )
    land_trips(daily_trips())
    cityflow("run", "trips")
    assert opened.count({"read_only": False}) == 1
    cityflow("run", "trips", "--full-refresh")
    assert opened.count({"read_only": False}) > 2


@pytest.mark.slow
def test_reloads_reuse_the_space_of_the_rows_that_they_replace(home):
    write_month(home / "landing" / "trips", "yellow", date(2024, 1, 1), 300_000)
    cityflow("run", "trips")
    first, rows = (home / "warehouse.duckdb").stat().st_size, snapshot("reports")
    groups = "select count(distinct row_group_id) from pragma_storage_info('cityflow_storage.trips')"
    assert value(groups) == 2
    for _ in range(3):
        cityflow("run", "trips", "--full-refresh")
    assert (home / "warehouse.duckdb").stat().st_size < 2.2 * first
    assert snapshot("reports") == rows
