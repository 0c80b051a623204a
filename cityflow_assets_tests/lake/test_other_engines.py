"""Each table is an ordinary Delta table."""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from cityflow_assets import connect
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.query import Query
from cityflow_assets.core.tables import Column, Table
from cityflow_assets_tests.defs.trips.test_real_files import expected, figures  # noqa: F401
from cityflow_assets_tests.lake import outside
from cityflow_assets_tests.lake.kept import DAY, FEBRUARY, JANUARY, KEPT, UNITS, worker, write
from cityflow_assets_tests.lake.outside import deltalake, pl
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
REAL_FILES = ("green_tripdata_2020-04.parquet", "yellow_tripdata_2020-04.csv", "yellow_tripdata_2025-01.parquet")
KILLED_AT_A_TABLES_LOG = """
import os, sys
from cityflow_assets.cli import main, runner
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.lake.table_logs import TableLogs

def advance_or_die(self, shape, *rest, advance=TableLogs._advance):
    if shape.name == fatal:
        os._exit(9)
    return advance(self, shape, *rest)

fatal, TableLogs._advance = sys.argv.pop(1), advance_or_die
runner.execute_in_dagster, runner.import_dagster = execute_directly, lambda: None
main()
"""


def killed_before_the_log_of(table, *command):
    """The commit that writes the table is made, and the process dies before it is in the table's own log."""
    run = subprocess.run([sys.executable, "-c", KILLED_AT_A_TABLES_LOG, table, *command], capture_output=True)
    assert run.returncode == 9, run.stderr


def units(table=KEPT):
    return [each for (each,) in outside.rows(table.name, "units")]


def assert_every_table_is_readable():
    with connect() as db:
        for name in {file.table_name for file in worker().log.files()} - {"meta.catalog"}:
            own = db.sql(f"from {name}").to_arrow_table()
            found = outside.rows(name, *own.column_names)
            assert found == sorted(pl.from_arrow(own).rows(), key=repr), name
            assert {*outside.by_polars(name).collect_schema()} - {"partition_month"} == {*own.column_names}


def trip_figures(read):
    """By file, as in the expected figures."""
    month = pl.col("trip_date").dt.strftime("%Y-%m")
    file = pl.format("{}_tripdata_{}", "taxi_type", month).alias("file")
    found, slot = defaultdict(Counter), ["taxi_type", "trip_date"]

    def count(table, columns, by, *sums):
        return read(table, columns).group_by(*by).agg(pl.len(), *sums).collect().rows()

    for name, rows in count("raw.stray_trips", ["source_file"], ["source_file"]):
        found[name.split(".")[0]].update(stray=rows, file_rows=rows)
    for name, rows in count("raw.trips", slot, [file]):
        found[name].update(raw=rows, file_rows=rows)
    for name, reason, rows in count("validated.rejected_trips", [*slot, "reason"], [file, "reason"]):
        found[name][reason] = rows
    totals = ["fare_amount", "total_amount", "duration_seconds"]
    exact = pl.col(totals).cast(pl.Decimal(38, 2)).sum()
    for name, *sums in count("validated.trips", [*slot, *totals], [file], exact):
        found[name].update(dict(zip(["validated", *totals], sums, strict=True)))
    reported = pl.col("trip_count", "total_amount").sum()
    for name, _, *sums in count("reports.zone_daily", [*slot, "trip_count", "total_amount"], [file], reported):
        found[name].update(dict(zip(["reported_trips", "reported_amount"], sums, strict=True)))
    return {name: +each for name, each in found.items()}


def test_the_expected_figures_are_read_after_a_replaced_month_a_kill_an_undo_and_a_vacuum(
    folder_lake,
    real_data,
    expected,  # noqa: F811
    tmp_path,
):
    def read():
        first, second = map(trip_figures, outside.READERS)
        assert first == second
        return first

    right = {
        name.split(".")[0]: +Counter(each, reported_trips=each["validated"], reported_amount=each["total_amount"])
        for name, each in expected.items()
        if name in REAL_FILES
    }
    files = [next(real_data.glob(f"tlc*/{name}")) for name in REAL_FILES]
    load("trips", *files)
    assert read() == right

    month = "green_tripdata_2020-04"
    shorter = tmp_path / f"{month}.parquet"
    pq.write_table(pq.read_table(real_data / "tlc" / shorter.name).slice(35_644 - 35_500), shorter)
    killed_before_the_log_of("validated.trips", "run", "trips", shorter)
    in_between = read()[month]
    assert (in_between["file_rows"], in_between["validated"]) == (35_500, right[month]["validated"])
    cityflow("run", "trips")
    replaced = read()
    validated = figures(shorter.name)["validated"]
    assert replaced[month]["validated"] == replaced[month]["reported_trips"] == validated < right[month]["validated"]
    assert replaced | {month: right[month]} == right

    cityflow("undo", "trips")
    assert worker().vacuum(keep_hours=0) > 0
    assert read() == right


def test_a_run_with_nothing_to_do_mends_the_logs_that_a_killed_one_left_behind(trips_lake):
    with pytest.MonkeyPatch.context() as killed:
        killed.setattr("cityflow_assets.lake.table_logs.TableLogs.catch_up", lambda self: None)
        land_trips(daily_trips("2024-03"), "2024-03")
        load("trips")
    assert len(outside.rows("validated.trips")) == 18
    assert "nothing to do" in cityflow("run", "trips")
    assert len(outside.rows("validated.trips")) == 24


def test_taxi_types_of_one_run_get_a_file_each_without_the_columns_that_they_lack(trips_lake):
    files = list(trips_lake.glob("tables/raw.trips/partition_month=2024-01/*"))
    assert sorted(Counter(pq.read_table(file)["taxi_type"].to_pylist()).most_common() for file in files) == [
        [("green", 6)],
        [("yellow", 7)],
    ]
    assert "driver_pay" not in pq.read_schema(files[0]).names
    assert outside.rows("raw.trips", "driver_pay") == [(None,)] * 19


def test_a_reader_skips_other_months_by_date_or_by_partition(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    write(FEBRUARY, 2)
    next(folder_lake.glob("tables/validated.kept/partition_month=2024-01/*")).write_bytes(b"")
    for column, value in {"day": FEBRUARY, "partition_month": "2024-02"}.items():
        assert outside.delta_table(KEPT.name).to_pyarrow_dataset().filter(pc.field(column) == value).count_rows() == 1
        assert outside.by_polars(KEPT.name).filter(pl.col(column) == value).collect()["units"].to_list() == [2]


VALUES = {
    "TIMESTAMP": ("2024-01-01 08:00:00.000999", datetime(2024, 1, 1, 8, 0, 0, 999)),
    "TIMESTAMPTZ": ("2024-01-01 08:00:00.000999-05", datetime(2024, 1, 1, 13, 0, 0, 999, UTC)),
    "TIMESTAMP_S": ("2024-01-01 08:00:01", datetime(2024, 1, 1, 8, 0, 1)),
    "BIGINT": (str(2**63 - 1), 2**63 - 1),
    "UTINYINT": ("255", 255),
    "UBIGINT": (str(2**64 - 1), Decimal(2**64 - 1)),
    "HUGEINT": (str(10**37), Decimal(10**37)),
    "DECIMAL(9,2)": ("0.07", Decimal("0.07")),
    "BOOLEAN": ("true", True),
    "TIME": ("01:02:03", "01:02:03"),
    "JSON": ('{"a": 1}', '{"a": 1}'),
    "ENUM('a', 'b')": ("b", "b"),
    "ENUM('a', 'b')[]": ("[b, a]", ["b", "a"]),
    "FLOAT[2]": ("[1, 2]", [1.0, 2.0]),
    'STRUCT("a b" UINTEGER)': ("{'a b': 1}", {"a b": 1}),
}


def test_every_kind_of_type_is_read_and_no_statistic_hides_a_row(folder_lake):
    table = Table("raw.odd", "Odd.", tuple(Column(f"c{index}", type, "Odd.") for index, type in enumerate(VALUES)))
    worker().declare([table])
    with worker().transaction([table], ()) as db:
        db.execute(
            f"insert into raw.odd values ({', '.join('?' * len(VALUES))})", [text for text, _ in VALUES.values()]
        )
    values = tuple(value for _, value in VALUES.values())
    assert outside.by_polars("raw.odd").collect().rows() == outside.by_deltalake("raw.odd").collect().rows() == [values]
    for name, value in zip(table.column_names, values, strict=True):
        if not isinstance(value, list | dict):
            assert outside.by_polars("raw.odd").filter(pl.col(name) == value).collect().height == 1, name
            assert (
                outside.delta_table("raw.odd")
                .to_pyarrow_table(filters=[(name, "=", value)], engine="datafusion")
                .num_rows
                == 1
            ), name


def test_a_date_without_bounds_is_not_skipped(folder_lake):
    table = Table("raw.ends", "Ends.", (DAY, UNITS))
    worker().declare([table])
    with worker().transaction([table], ()) as db:
        db.execute("insert into raw.ends values ('2024-01-01', 1), ('infinity', 2), (null, 3)")
    later = outside.by_polars("raw.ends").filter(pl.col("day") > FEBRUARY)
    assert later.select("units").collect().rows() == [(2,)]


def test_the_log_follows_a_new_column_a_new_type_a_new_strategy_and_a_view(s3_lake):
    worker().declare([KEPT])
    assert units() == []
    write(JANUARY, 1)
    wider = replace(KEPT, columns=(DAY, UNITS, Column("seen", "TIMESTAMP", "Seen.")))
    worker().declare([wider])
    assert outside.rows(KEPT.name) == [(JANUARY, 1, None)]
    text = replace(KEPT, columns=(DAY, replace(UNITS, type="VARCHAR")))
    for table in (text, replace(text, strategy="table")):
        worker().declare([table])
        assert outside.rows(KEPT.name) == [(JANUARY, "1", None)]
    worker().declare([replace(KEPT, view=Query("select date '2024-01-01' as day, 5 as units"))])
    with pytest.raises(deltalake.exceptions.TableNotFoundError):
        units()
    worker().declare([replace(KEPT, strategy="table")])
    assert units() == query("from validated.kept") == []


def test_a_dropped_table_is_gone_for_other_engines_too(folder_lake):
    store = worker()
    store.declare([KEPT])
    write(JANUARY, 1, store)
    with store.transaction((), ()) as db:
        store.drop(db, [KEPT.name])
    with pytest.raises(deltalake.exceptions.TableNotFoundError):
        units()
    store.declare([KEPT])
    write(JANUARY, 2, store)
    assert units() == [2]


def test_a_replaced_table_keeps_its_id_and_never_lowers_its_protocol(folder_lake):
    seen = []
    for kind, strategy in [("BIGINT", "time_interval"), ("TIMESTAMP", "time_interval"), ("VARCHAR", "table")]:
        worker().declare([replace(KEPT, columns=(DAY, replace(UNITS, type=kind)), strategy=strategy)])
        delta = deltalake.DeltaTable(folder_lake / "tables" / KEPT.name)
        seen.append((delta.metadata().id, delta.protocol().min_reader_version, delta.schema().fields[1].type.type))
    first = seen[0][0]
    assert seen == [(first, 1, "long"), (first, 3, "timestamp_ntz"), (first, 3, "string")]


def test_a_vacuum_keeps_what_a_tables_log_has_only_just_dropped(folder_lake, monkeypatch):
    worker().declare([KEPT])
    write(JANUARY, 1)
    reader = outside.delta_table(KEPT.name)
    with monkeypatch.context() as killed_long_ago:
        killed_long_ago.setattr("cityflow_assets.lake.table_logs.TableLogs.catch_up", lambda self: None)
        killed_long_ago.setattr("cityflow_assets.lake.log.now_ms", lambda: int(time.time() - 7200) * 1000)
        write(JANUARY, 2)
    for file in folder_lake.glob("tables/*/*/*.parquet"):
        os.utime(file, (0, 0))
    assert worker().vacuum(keep_hours=1) == 0
    assert (reader.to_pyarrow_dataset().to_table().num_rows, units()) == (1, [1, 2])


def test_a_vacuum_makes_a_lost_log_anew(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    shutil.rmtree(folder_lake / "tables/validated.kept/_delta_log")
    worker().vacuum(keep_hours=0)
    assert units() == [1]


def test_a_damaged_log_fails_no_committed_write_and_is_named_by_the_next_run(folder_lake):
    worker().declare([KEPT])
    (folder_lake / "tables/validated.kept/_delta_log" / f"{1:020}.json").write_text("junk")
    write(JANUARY, 1)
    assert query("select units from validated.kept") == [(1,)]
    with pytest.raises(CityFlowError, match=r"validated\.kept/_delta_log is damaged"):
        worker().declare(())


def test_a_second_spelling_of_a_name_is_refused(folder_lake):
    worker().declare([KEPT])
    with pytest.raises(CityFlowError, match="spelled"):
        worker().declare([replace(KEPT, name="validated.Kept")])


def test_no_reader_takes_the_record_of_commits_or_the_folder_of_tables_for_data(folder_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    for name in ("tables", "_commits"):
        with pytest.raises((deltalake.exceptions.DeltaError, OSError)):
            outside.delta_table(name, folder="").to_pyarrow_dataset().to_table()


def test_names_that_differ_only_in_unusual_letters_get_a_table_each(folder_lake):
    tables = [replace(KEPT, name=name) for name in ("reports.é", "reports.ü")]
    worker().declare(tables)
    for number, table in enumerate(tables):
        write(JANUARY, number, table=table)
    assert sorted(outside.rows(each.name, "units") for each in folder_lake.glob("tables/reports.*")) == [[(0,)], [(1,)]]


def test_somebody_elses_table_and_a_column_named_like_the_partition_are_refused(folder_lake):
    with pytest.raises(CityFlowError, match="give yours another name"):
        worker().declare([replace(KEPT, columns=(DAY, replace(UNITS, name="partition_month")))])
    pl.DataFrame({"units": [7]}).write_delta(folder_lake / "tables" / KEPT.name)
    with pytest.raises(CityFlowError, match="not made by CityFlow"):
        worker().declare([KEPT])
    assert units() == [7]
