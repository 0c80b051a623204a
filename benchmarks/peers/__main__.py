"""Time CityFlow and its peers side by side, and print the result as Markdown."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import date
from pathlib import Path

import click
import duckdb

from benchmarks import harness
from benchmarks.harness import Measurement
from benchmarks.peers.contenders import CONTENDERS, Days
from cityflow_assets.demo.trips import MIN_ROWS

SIZES = {
    "day": Days(date(2024, 1, 15), date(2024, 1, 15)),
    "month": Days(date(2024, 1, 1), date(2024, 1, 31)),
    "year": Days(date(2024, 1, 1), date(2024, 12, 31)),
}


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := {*text.split(",")} - {*choices}:
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(choices)}.")
        return [name for name in choices if name in text.split(",")]

    return names


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--sizes", type=some_of(SIZES), default=",".join(SIZES))
@click.option("--rows", type=click.IntRange(MIN_ROWS), default=harness.USUAL_MONTH_ROWS, help="Per month.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Runs to take the median of.")
@click.option("--only", type=some_of(CONTENDERS), default=",".join(CONTENDERS))
def main(sizes: list[str], rows: int, repeat: int, only: list[str]) -> None:
    versions = dict.fromkeys(CONTENDERS[name].versions() for name in only)
    raw_rows, results = {}, {}
    for size in sizes:
        raw_rows[size], results[size] = race(size, rows, repeat, only)
    print(table(results, only), end="\n\n")
    print(f"- Data: synthetic yellow months of {rows:,} rows, loaded into an empty database.")
    print(f"- Raw rows, the same in every run: {', '.join(f'{s} {n:,}' for s, n in raw_rows.items())}.")
    print(f"- Time: whole commands, median of {repeat}; in brackets, as a multiple of the first row's.")
    print("- Memory: the highest resident total of the process tree.")
    print("- Disk: the database, and CityFlow's kept copies of the files.")
    print(f"- Hardware: {harness.hardware()}.")
    print(f"- Versions: {'; '.join(versions)}.")


def race(size: str, rows: int, repeat: int, names: list[str]) -> tuple[int, dict[str, Measurement]]:
    days = SIZES[size]
    files = harness.synthetic_months([month.first for month in days.by_month()], rows)
    expected = sum(map(count_pickups, files, days.by_month()))
    runs: dict[str, list[Measurement]] = {name: [] for name in names}
    # Taking turns spreads any drift in the machine's speed over all contenders.
    for name in names * repeat:
        with harness.fresh_home(files) as home:
            run = CONTENDERS[name].run(home, days)
            written = (*home.glob("warehouse.duckdb*"), *home.glob("landing/*/.deliveries/*/*"))
            run = replace(run, disk_bytes=sum(file.stat().st_size for file in written))
            with duckdb.connect(home / "warehouse.duckdb", read_only=True) as warehouse:
                [(stored,)] = warehouse.sql("select count(*) from raw.trips").fetchall()
        if stored != expected:
            sys.exit(f"{name} stored {stored:,} raw rows for the {size}, but the files hold {expected:,}.")
        click.echo(f"{size}, {name}: {run.seconds:.1f} s, {harness.gigabytes(run.peak_bytes)}", err=True)
        runs[name].append(run)
    return expected, {name: harness.typical(runs[name]) for name in names}


def count_pickups(file: Path, days: Days) -> int:
    query = "select count(*) from read_parquet(?) where tpep_pickup_datetime::date between ? and ?"
    [(count,)] = duckdb.execute(query, [str(file), days.first, days.last]).fetchall()
    return count


def table(results: dict[str, dict[str, Measurement]], names: list[str]) -> str:
    header = ["", *(f"one {size}" for size in results), *(f"peak memory, {size}" for size in results)]
    header += [f"disk, {size}" for size in results]
    rows = [
        [
            CONTENDERS[name].title,
            *(f"{r[name].seconds:.1f} s ({r[name].seconds / r[names[0]].seconds:.2f})" for r in results.values()),
            *(harness.gigabytes(r[name].peak_bytes) for r in results.values()),
            *(harness.gigabytes(r[name].disk_bytes) for r in results.values()),
        ]
        for name in names
    ]
    return harness.markdown_table(header, rows)


if __name__ == "__main__":
    main()
