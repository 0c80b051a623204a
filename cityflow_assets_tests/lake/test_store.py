"""What only the lake has. What it shares with the file is tested on both, through the `backend` fixture."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial

import duckdb
import pytest

from cityflow_assets import connect
from cityflow_assets.core.days import month_days
from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.defs.trips.tables import RAW_TRIPS, VALIDATED_TRIPS
from cityflow_assets.store.base import Conflict, retry_on_conflict
from cityflow_assets_tests.engine_runs import write_steps
from cityflow_assets_tests.lake import outside
from cityflow_assets_tests.lake.kept import DAY, FEBRUARY, JANUARY, KEPT, REJECTED, UNITS, add, units, worker, write
from cityflow_assets_tests.support import query, value

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("lake", "stored"), [("s3_lake", []), ("folder_lake", [0])])
def test_of_two_writers_of_a_month_the_later_stores_nothing(lake, stored, request):
    request.getfixturevalue(lake)
    worker().declare([KEPT, REJECTED])
    for each in stored:
        write(JANUARY, each)
    with pytest.raises(Conflict), worker().transaction([KEPT, REJECTED], [JANUARY]) as db:
        add(db, JANUARY, 1)
        add(db, JANUARY, 1, REJECTED)
        write(JANUARY, 2)
    assert (units(), units(REJECTED)) == ([*stored, 2], [])


def test_writers_of_different_months_both_commit(folder_lake):
    worker().declare([KEPT])
    with worker().transaction([KEPT], [JANUARY]) as db:
        add(db, JANUARY, 1)
        write(FEBRUARY, 2)
    assert units() == [1, 2]


def test_racing_writers_lose_no_commit_from_the_first_on_and_leave_the_tables_logs_up_to_date(folder_lake):
    def work(seed):
        def attempt(day, number):
            with store.transaction([KEPT, REJECTED], [day]) as db:
                add(db, day, number)
                add(db, day, number, REJECTED)

        store, choose = worker(), random.Random(seed).choice
        store.declare([KEPT, REJECTED])
        for each in range(seed * 3, seed * 3 + 3):
            retry_on_conflict(partial(attempt, choose([JANUARY, FEBRUARY]), each))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for table in (KEPT, REJECTED):
        assert units(table) == sorted(each for (each,) in outside.rows(table.name, "units")) == list(range(12))


def test_a_commit_whose_answer_got_lost_is_not_made_twice(folder_lake, monkeypatch):
    from deltalake import DeltaTable
    from deltalake.exceptions import CommitFailedError

    def answer_lost(*arguments, **options):
        commit(*arguments, **options)
        raise CommitFailedError("The version exists.")

    worker().declare([KEPT])
    commit = DeltaTable.create_write_transaction
    monkeypatch.setattr(DeltaTable, "create_write_transaction", answer_lost)
    retry_on_conflict(lambda: write(JANUARY, 1))
    assert units() == [1]


def test_ctrl_c_during_a_query_is_an_interruption_on_either_store(backend):
    worker().declare([KEPT])
    with pytest.raises(KeyboardInterrupt), worker().transaction([KEPT], [JANUARY]) as db:
        add(db, JANUARY, 1)
        raise RuntimeError("Query interrupted") from KeyboardInterrupt()
    assert units() == []


def test_a_full_disk_is_named_on_either_store(backend):
    worker().declare([KEPT])
    with pytest.raises(Transient, match="is full"), worker().transaction([KEPT], [JANUARY]):
        raise duckdb.IOException("Could not write file: No space left on device")


def test_a_full_disk_here_is_not_blamed_on_the_bucket(s3_lake, home, monkeypatch):
    worker().declare([KEPT])

    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    shutil.rmtree(home / "cache")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(Transient, match="The disk that holds"):
        units()


def test_the_writer_builds_a_month_again_after_losing_it(folder_lake):
    store, rivals = worker(), [9]
    store.declare([KEPT])

    def select(build):
        if rivals:
            write(date(2024, 1, 2), rivals.pop())
        return Query("select $first_day as day, 1 as units")

    (outcome,) = write_steps(store, [Step({KEPT: select})], [JANUARY])
    assert outcome.stored
    assert units() == [1, 9]


def test_a_select_sees_the_other_months_of_any_table_by_its_full_name(folder_lake):
    store = worker()
    store.declare([KEPT, REJECTED])
    write(JANUARY, 1)
    write(JANUARY, 10, table=REJECTED)
    rejected = Step({REJECTED: Query("select $first_day as day, 100 as units")})
    total = "select $first_day as day, sum(units) as units from (from validated.kept union all from validated.rejected)"
    write_steps(store, [rejected, Step({KEPT: Query(total)}, (REJECTED,))], month_days(FEBRUARY))
    assert units() == [1, 111]


def test_a_connection_keeps_the_commit_that_it_began_with(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    with connect() as db:
        write(JANUARY, 2)
        assert worker().vacuum(keep_hours=1) == 0
        assert db.cursor().execute("select units from validated.kept").fetchall() == [(1,)]


def test_a_query_opens_only_the_months_that_it_asks_for(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    write(FEBRUARY, 2)
    next(folder_lake.glob("tables/validated.kept/partition_month=2024-01/*")).write_bytes(b"")
    assert value("select units from validated.kept where day between ? and ?", FEBRUARY, FEBRUARY) == 2


def test_a_session_sees_other_commits_and_nothing_of_a_failed_transaction(folder_lake):
    def seen():
        with store.read() as db:
            return db.execute("select units from validated.kept order by 1").fetchall()

    store = worker()
    store.declare([KEPT])
    with store.session():
        write(JANUARY, 1, store)
        with pytest.raises(ZeroDivisionError), store.transaction([KEPT], [JANUARY]) as db:
            add(db, JANUARY, 9)
            raise ZeroDivisionError
        assert seen() == [(1,)]
        write_steps(worker(), [Step({KEPT: Query("select $first_day as day, 2 as units")})], [FEBRUARY])
        assert (seen(), store.ledger([KEPT]).row_count(KEPT)) == ([(1,), (2,)], 1)
        worker().declare([replace(KEPT, columns=(DAY, replace(UNITS, type="VARCHAR")))])
        assert seen() == [("1",), ("2",)]


def test_a_plain_delete_of_some_days_of_trips_is_stored(trips_lake):
    with worker().transaction([RAW_TRIPS, VALIDATED_TRIPS], [JANUARY]) as db:
        db.execute("delete from raw.trips where trip_date = ?", [JANUARY])
        db.execute("delete from validated.trips where trip_date < ?", [FEBRUARY])
    assert (value("select count(*) from raw.trips"), value("select count(*) from validated.trips")) == (14, 6)


KILLED_BEFORE_THE_COMMIT = """
import os
from cityflow_assets.lake.log import Log
from cityflow_assets_tests.lake.kept import *
Log.commit = lambda *_: os._exit(9)
write(JANUARY, 2)
"""


def test_a_killed_writer_changes_nothing_and_its_leavings_are_cleared(folder_lake, home):
    worker().declare([KEPT])
    write(JANUARY, 0)
    write(JANUARY, 1)
    assert subprocess.run([sys.executable, "-c", KILLED_BEFORE_THE_COMMIT]).returncode == 9
    assert list(home.glob("cache/.lake/work/*"))
    assert units() == [0, 1]
    assert not list(home.glob("cache/.lake/work/*"))
    assert worker().vacuum(keep_hours=0) == 2
    assert len(list(folder_lake.glob("tables/validated.kept/partition_*/*"))) == 1
    assert units() == [0, 1]


def test_a_vacuum_deletes_only_the_lakes_own_files(any_lake, tmp_path):
    log = worker().log
    (file := tmp_path / "mine").write_text("mine")
    draft = f"validated.kept/month=all/.{'0' * 32}.parquet.{'1' * 32}.draft"
    for name in ("sales/2024.parquet", draft):
        log.objects.put(file, f"tables/{name}")
    worker().declare([KEPT])
    write(JANUARY, 0)
    write(JANUARY, 1)
    assert worker().vacuum(keep_hours=0) == 2
    assert log.objects.local("tables/sales/2024.parquet", tmp_path).read_text() == "mine"
    with pytest.raises(Transient):
        log.objects.local(f"tables/{draft}", tmp_path)
    assert (worker().vacuum(keep_hours=0), units()) == (0, [0, 1])


def test_somebody_elses_delta_table_is_left_alone(folder_lake):
    from deltalake import DeltaTable

    from cityflow_assets.lake.log import SCHEMA

    DeltaTable.create(folder_lake / "tables", SCHEMA)
    with pytest.raises(CityFlowError, match="not made by CityFlow"):
        worker().declare([KEPT])


def test_an_old_file_that_was_only_just_superseded_is_kept(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 0)
    for file in folder_lake.rglob("partition_month=*/*.parquet"):
        os.utime(file, (0, 0))
    write(JANUARY, 1)
    assert worker().vacuum(keep_hours=1) == 0


def test_a_type_changes_only_if_every_stored_value_survives(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 300)
    write(FEBRUARY, 2)
    with pytest.raises(CityFlowError, match="TINYINT cannot hold"):
        worker().declare([replace(KEPT, columns=(DAY, replace(UNITS, type="TINYINT")))])
    worker().declare([replace(KEPT, columns=(DAY, replace(UNITS, type="VARCHAR")))])
    assert units() == ["2", "300"]


def test_a_new_column_rewrites_no_file_and_reads_as_null(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    files = list(folder_lake.glob("tables/validated.kept/partition_*/*"))
    wider = replace(KEPT, columns=(DAY, UNITS, Column("size", "ENUM('small', 'it''s big')", "Size.")))
    worker().declare([wider])
    assert list(folder_lake.glob("tables/validated.kept/partition_*/*")) == files
    assert query("select units, size from validated.kept") == [(1, None)]
    with worker().transaction([wider], [JANUARY]) as db:
        db.execute("insert into validated.kept values (?, 2, 'it''s big')", [JANUARY])
    assert query("select units, size from validated.kept order by size") == [(2, "it's big"), (1, None)]
    assert query("select units from validated.kept where size > 'small'::enum('small', 'it''s big')") == [(2,)]


def test_values_of_every_kind_of_type_come_back_whole(folder_lake):
    values = {
        "HUGEINT": str(10**38 - 1),
        "UHUGEINT": str(2**128 - 1),
        "TIMESTAMP_NS": "2024-01-01 01:02:03.000000001",
        "MAP(UINTEGER, UUID)": "{1=00000000-0000-0000-0000-000000000001}",
        "UUID": "00000000-0000-0000-0000-000000000001",
        "INTERVAL": "1 day 5 microseconds",
        "TIMETZ": "01:02:03+04",
        "TIMESTAMPTZ": "2024-11-03 01:30:00-05",
        "DECIMAL(38,10)": "0.0000000001",
        "ENUM('a', 'b')[]": "[b, a]",
        "FLOAT[2]": "[1, 2]",
        "JSON": '{"a": 1}',
    }
    table = Table("raw.odd", "Odd.", tuple(Column(f"c{index}", type, "Odd.") for index, type in enumerate(values)))
    worker().declare([table])
    with worker().transaction([table], ()) as db:
        db.execute(f"insert into raw.odd values ({', '.join('?' * len(values))})", list(values.values()))
        written = db.execute("select columns(*)::varchar from raw.odd").fetchall()
    with worker().transaction([table], ()) as db:
        assert db.execute("select columns(*)::varchar from raw.odd").fetchall() == written
    assert query("select columns(*)::varchar from raw.odd") == written


def test_a_models_new_order_of_columns_is_kept(backend):
    for columns in ((DAY, UNITS), (UNITS, DAY)):
        worker().declare([replace(KEPT, columns=columns, inferred=True)])
        assert [name for name, *_ in query("describe validated.kept")] == [each.name for each in columns]


def test_a_new_strategy_keeps_every_row(folder_lake):
    worker().declare([replace(KEPT, strategy="table")])
    write(JANUARY, 1, table=replace(KEPT, strategy="table"))
    worker().declare([KEPT])
    with worker().transaction([KEPT], [JANUARY]) as db:
        db.execute("update validated.kept set units = 2")
    assert units() == [2]


def test_a_newer_format_is_refused(folder_lake, monkeypatch):
    with monkeypatch.context() as newer:
        for module in ("lake.snapshot", "store.schema"):
            newer.setattr(f"cityflow_assets.{module}.FORMAT_VERSION", 99)
        worker().declare([KEPT])
    with pytest.raises(CityFlowError, match="format version 99"):
        units()


def test_a_folder_whose_name_delta_would_misread_is_refused(folder_lake, monkeypatch):
    monkeypatch.setenv("CITYFLOW_LAKE__URL", "a%20b")
    with pytest.raises(CityFlowError, match="misreads the %20"):
        worker()
