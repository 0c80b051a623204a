"""Time the lake against the file on one core, and a backfill on one worker against two, and print Markdown."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks import harness
from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.trips import MIN_ROWS
from cityflow_assets.stores import open_store
from deploy.cluster import running_cluster

CITYFLOW = harness.OWN_BIN / "cityflow"
EVERY_ROW = """
    select (select count(*) from raw.stray_trips) + (select count(*) from validated.trips)
        + (select count(*) from validated.rejected_trips)
"""


class Load(NamedTuple):
    taxi_type: str
    months: int
    rows: int

    @property
    def total(self) -> int:
        return self.months * self.rows

    @property
    def label(self) -> str:
        return f"{self.months} x {self.rows:,} `{self.taxi_type}` rows"

    def files(self) -> list[Path]:
        months = [date(2024, month + 1, 1) for month in range(self.months)]
        return harness.synthetic_months(months, self.rows, self.taxi_type)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--months", type=click.IntRange(0, 12), default=12, help="Yellow months to backfill; 0 leaves it out.")
@click.option("--rows", type=click.IntRange(MIN_ROWS), default=harness.USUAL_MONTH_ROWS, help="Per yellow month.")
@click.option("--fhvhv-rows", type=click.IntRange(0), default=20_000_000, help="0 leaves it out.")
@click.option("--fhvhv-months", type=click.IntRange(0, 12), default=4, help="To backfill; 0 leaves it out.")
@click.option("--one-core/--no-one-core", default=True, help="The lake against the file.")
@click.option("--cluster/--no-cluster", default=True, help="The workers need PostgreSQL and Redis.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Runs to take the median of.")
def main(
    months: int, rows: int, fhvhv_rows: int, fhvhv_months: int, one_core: bool, cluster: bool, repeat: int
) -> None:
    harness.compile_cityflow()
    yellow = Load("yellow", months, rows)
    if one_core:
        loads = (yellow, Load("fhvhv", 1, fhvhv_rows))
        lines = [(each.label, *on_both_stores(each.files(), each.total, repeat)) for each in loads if each.total]
        header = ("`cityflow run` on one core", "the file", "the lake", "ratio", "the lake's memory", "its size")
        print(harness.markdown_table(header, lines), end="\n\n", flush=True)
    if cluster:
        loads = (yellow, Load("fhvhv", fhvhv_months, fhvhv_rows))
        lines = [(each.label, *on_workers(each.files(), each.total, repeat)) for each in loads if each.total]
        header = ("`cityflow lake backfill`", "one one-core worker", "two", "speed-up")
        print(harness.markdown_table(header, lines), end="\n\n")
        print("- The command and the servers may use every core of the machine.")
    print(f"- Synthetic data, and a lake in a local folder. Median of {repeat}.")
    print(f"- Hardware: {harness.hardware()}.")


def on_both_stores(files: Sequence[Path], rows: int, repeat: int) -> tuple[str, ...]:
    pairs = [[on_one_core(files, rows, in_lake=each) for each in (False, True)] for _ in range(repeat)]
    file, lake = map(harness.typical, zip(*pairs, strict=True))
    times = f"{file.seconds:.1f} s", f"{lake.seconds:.1f} s", f"{lake.seconds / file.seconds:.2f}"
    return *times, harness.gigabytes(lake.peak_bytes), harness.gigabytes(lake.disk_bytes)


def on_one_core(files: Sequence[Path], rows: int, *, in_lake: bool) -> harness.Measurement:
    with harness.fresh_home(files) as home:
        lake = home / "lake"
        settings = {"CITYFLOW_HOME": str(home)} | ({"CITYFLOW_LAKE__URL": str(lake)} if in_lake else {})
        run = harness.measure([["taskset", "--cpu-list", "0", CITYFLOW, "run", "trips"]], home, settings)
        if in_lake:
            require_every_row(lake, rows)
        return replace(run, disk_bytes=sum(file.stat().st_size for file in lake.rglob("*.parquet")))


def on_workers(files: Sequence[Path], rows: int, repeat: int) -> tuple[str, ...]:
    pairs = [[backfill(files, workers, rows) for workers in (1, 2)] for _ in range(repeat)]
    one, two = map(median, zip(*pairs, strict=True))
    return f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}"


def backfill(files: Sequence[Path], workers: int, rows: int) -> float:
    # A data folder has the landing files just where a lake has them.
    with harness.fresh_home(files) as lake, running_cluster({"CITYFLOW_LAKE__URL": str(lake)}) as cluster:
        for core in range(workers):
            cluster.start_worker(f"worker-{core}", core)
        command: harness.Command = [CITYFLOW, "lake", "backfill", "trips", "--dagster-url", cluster.url]
        run = harness.measure([command], lake, cluster.environment("coordinator"))
        require_every_row(lake, rows)
    return run.seconds


def require_every_row(lake: Path, rows: int) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        open_store(load_settings(home=home, lake={"url": str(lake)})).read() as db,
    ):
        if (found := db.execute(EVERY_ROW).fetchall()[0][0]) != rows:
            sys.exit(f"The lake holds {found:,} of {rows:,} rows.")


if __name__ == "__main__":
    main()
