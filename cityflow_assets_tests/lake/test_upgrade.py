"""Lakes that the releases of formats 1 and 2 wrote, here by running those releases."""

import os
import shutil
import subprocess
import sys

import pytest

from cityflow_assets_tests.lake import outside
from cityflow_assets_tests.lake.kept import worker
from cityflow_assets_tests.lake.test_other_engines import assert_every_table_is_readable
from cityflow_assets_tests.releases import FORMAT_1, FORMAT_2, release
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, snapshot

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
# An earlier release runs this, so it has that release's module names.
ODD_TABLES = """
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.settings import load_settings
from cityflow_assets.stores import open_store

columns = [Column(f"c{index}", type, "") for index, type in enumerate(["HUGEINT", "UINTEGER", "TIME", "ENUM('a')[]"])]
tables = [Table("raw.odd", "", tuple(columns)), Table("raw.é", "", (Column("a", "INTEGER", ""),))]
store = open_store(load_settings())
store.declare(tables)
with store.transaction(tables, ()) as db:
    db.execute("insert into raw.odd values (7, 4000000000, '01:02:03', ['a']); insert into raw.é values (1)")
"""
KILLED = """
import os, sys
from cityflow_assets.lake import log, table_logs
from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store

setattr(*eval(sys.argv[1]), lambda *_: os._exit(9))
open_store(load_settings()).declare(())
"""


def test_a_lake_is_upgraded_in_place_without_its_source_files(folder_lake, home, tmp_path):
    released = release(FORMAT_1, tmp_path)
    land_trips(daily_trips())
    assert released("run", "trips").returncode == 0
    shutil.rmtree(home / "landing")
    files, before = worker().log.files(), snapshot()
    assert len(before["validated.trips"]) == 6
    cityflow("status")
    assert worker().log.files() == files

    land_trips(daily_trips("2024-02"), "2024-02")
    cityflow("run", "trips")

    january = query("select * exclude (company) from validated.trips where month(trip_date) = 1 order by all")
    assert january == before["validated.trips"]
    assert {file for file in files if file.table_name == "raw.trips"} <= set(worker().log.files())
    assert worker().vacuum(keep_hours=0) > 0
    assert "upgrade CityFlow" in released("lake", "vacuum").stderr
    assert len(outside.rows("validated.trips")) == 12
    assert_every_table_is_readable()


def test_an_upgrade_survives_a_kill_at_each_stage_and_rewrites_what_delta_cannot_hold(folder_lake, tmp_path):
    def killed_in(function):
        assert subprocess.run([sys.executable, "-c", KILLED, function]).returncode == 9
        assert snapshot() == before

    released = release(FORMAT_2, tmp_path)
    assert released(script=ODD_TABLES).returncode == 0
    before = snapshot()
    killed_in("log.Log, 'commit'")
    assert "4000000000" in released("query", "from raw.odd", "--format", "csv").stdout
    killed_in("table_logs, 'shut_out_earlier_releases'")
    killed_in("table_logs.TableLogs, '_update'")

    for file in folder_lake.glob("tables/*/*/*.parquet"):
        os.utime(file, (0, 0))
    assert worker().vacuum(keep_hours=1) == 0  # A reader of the earlier log may still need them.
    assert worker().vacuum(keep_hours=0) > 0
    assert snapshot() == before
    assert outside.rows("raw.odd") == [(7, 4_000_000_000, "01:02:03", ["a"])]
    assert outside.rows(next(folder_lake.glob("tables/raw._-*")).name) == [(1,)]


def test_a_lake_in_a_bucket_is_upgraded_and_then_refused_by_its_release(s3_lake, tmp_path):
    released = release(FORMAT_2, tmp_path)
    assert released(script=ODD_TABLES).returncode == 0
    before = snapshot()
    assert worker().vacuum(keep_hours=0) > 0
    assert snapshot() == before
    assert outside.rows("raw.odd") == [(7, 4_000_000_000, "01:02:03", ["a"])]
    assert "upgrade CityFlow" in released("status").stderr


def test_an_earlier_release_starts_no_lake_of_its_own_in_a_new_one(folder_lake, tmp_path, monkeypatch):
    worker().declare(())
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "other machine"))
    assert "upgrade CityFlow" in release(FORMAT_2, tmp_path)(script=ODD_TABLES).stderr


def test_a_number_that_delta_cannot_hold_stops_the_upgrade_by_name(folder_lake, tmp_path):
    released = release(FORMAT_2, tmp_path)
    assert released(script=ODD_TABLES.replace("(7,", f"({2**127 - 1},")).returncode == 0
    assert "Change raw.odd with the earlier release" in cityflow("lake", "vacuum", exit_code=1)
    assert released(script=ODD_TABLES).returncode == 0
