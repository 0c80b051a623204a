"""What storing each trip once costs and saves, on the yellow year: `python -m benchmarks.stored_once`.

A changed limit is set against the cold load, and against dbt rebuilding its validated trips and reports. Scans of the
view validated.trips are set against the same rows in a plain table, and in an unpacked one.
"""

import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import duckdb

from benchmarks import harness
from benchmarks.growth import YEAR, cityflow
from benchmarks.peers.contenders import CONTENDERS, Days
from cityflow_assets.core.query import literal

MOVED_ROWS = 55
SCANS = {
    "one sum": "select count(*), sum(total_amount) from validated.trips",
    "by zone": "select pickup_location_id, count(*), sum(fare_amount) from validated.trips group by 1",
    "by payment type": "select payment_type_name, avg(duration_seconds) from validated.trips group by 1",
    "every column": "select sum(hash(columns(*))) from validated.trips",
}


def changed_limit(home: Path) -> list[tuple[str, str]]:
    cold, warehouse = cityflow(home, "run", "trips"), home / "warehouse.duckdb"
    size = warehouse.stat().st_size
    with duckdb.connect(warehouse, read_only=True) as db:
        longest = "select trip_distance from validated.trips order by 1 desc limit 1 offset ?"
        [(miles,)] = db.execute(longest, [MOVED_ROWS]).fetchall()
    (home / "cityflow.toml").write_text(f"max_trip_miles = {miles}\n")
    changed = cityflow(home, "run", "trips")
    return [
        ("CityFlow, the cold year", f"{cold.seconds:.1f} s"),
        ("CityFlow, the changed limit", f"{changed.seconds:.1f} s, {harness.gigabytes(changed.peak_bytes)}"),
        ("the file, as a multiple of its size before", f"{warehouse.stat().st_size / size:.2f}"),
    ]


def dbt_rebuild(files: list[Path]) -> tuple[str, str]:
    dbt, year = CONTENDERS["dbt"], Days(YEAR[0], YEAR[-1].replace(day=31))
    with harness.fresh_home(files) as home:
        dbt.run(home, year)
        again = replace(dbt, prepare=None, commands=lambda _: [["dbt", "build", "--select", "validated_trips+"]])
        return "dbt, from validated trips on", f"{again.run(home, year).seconds:.1f} s"


def scans(home: Path) -> list[tuple[str, ...]]:
    files = [view := home / "warehouse.duckdb"]
    for compression in ("auto", "uncompressed"):
        files.append(table := home / f"{compression}.duckdb")
        with duckdb.connect(table) as db:
            db.execute(f"attach {literal(str(view))} as shared (read_only); set force_compression = '{compression}'")
            db.execute("create schema validated; create table validated.trips as from shared.validated.trips")
    rows = []
    for label, sql in SCANS.items():
        turns = [[seconds for file in files for seconds in first_and_second(file, sql)] for _ in range(3)]
        times = list(map(median, zip(*turns, strict=True)))
        cells = (f"{own:.2f} s ({own / plain:.2f}; {own / bare:.2f})" for own, plain, bare in (times[::2], times[1::2]))
        rows.append((label, *cells))
    return rows


def first_and_second(file: Path, sql: str) -> list[float]:
    times = []
    with duckdb.connect(file, read_only=True) as db:
        for _ in range(2):
            start = time.perf_counter()
            db.execute(sql).fetchall()
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    harness.compile_cityflow()
    files = harness.synthetic_months(YEAR, harness.USUAL_MONTH_ROWS)
    with harness.fresh_home(files) as home:
        rows, scanned = changed_limit(home), scans(home)
    print(harness.markdown_table((f"a limit that moves {MOVED_ROWS} synthetic rows", ""), [*rows, dbt_rebuild(files)]))
    print(harness.markdown_table(("a scan (as a multiple of the two tables')", "first", "repeated"), scanned))
    print(harness.hardware())


if __name__ == "__main__":
    main()
