"""Time the lake against the file on one core, and a backfill on one worker against two, and print Markdown."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from statistics import median

import click

from benchmarks import harness
from cityflow_assets.demo.trips import MIN_ROWS
from cityflow_assets.settings import load_settings
from cityflow_assets.stores import open_store
from deploy.cluster import running_cluster

CITYFLOW = harness.OWN_BIN / "cityflow"
EVERY_ROW = """
    select (select count(*) from raw.stray_trips) + (select count(*) from validated.trips)
        + (select count(*) from validated.rejected_trips)
"""


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--months", type=click.IntRange(0, 12), default=12, help="Yellow months to backfill; 0 leaves it out.")
@click.option("--rows", type=click.IntRange(MIN_ROWS), default=harness.USUAL_MONTH_ROWS, help="Per yellow month.")
@click.option("--fhvhv-rows", type=click.IntRange(0), default=20_000_000, help="0 leaves it out.")
@click.option("--cluster/--no-cluster", default=True, help="The workers need PostgreSQL and Redis.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Runs to take the median of.")
def main(months: int, rows: int, fhvhv_rows: int, cluster: bool, repeat: int) -> None:
    harness.compile_cityflow()
    year = harness.synthetic_months([date(2024, month + 1, 1) for month in range(months)], rows)
    large = harness.synthetic_months([date(2024, 1, 1)] * bool(fhvhv_rows), fhvhv_rows, "fhvhv")
    loads = {
        f"{months} yellow months of {rows:,} rows": (year, months * rows),
        f"an `fhvhv` month of {fhvhv_rows:,} rows": (large, fhvhv_rows),
    }
    lines = [(label, *on_both_stores(files, total, repeat)) for label, (files, total) in loads.items() if files]
    header = ("`cityflow run` on one core", "the file", "the lake", "ratio", "the lake's memory", "its size")
    print(harness.markdown_table(header, lines), end="\n\n", flush=True)
    if months and cluster:
        seconds: dict[int, list[float]] = {1: [], 2: []}
        for workers in [*seconds] * repeat:
            seconds[workers].append(backfill(year, workers, months * rows))
        alone = median(seconds[1])
        lines = [(str(n), f"{median(each):.1f} s", f"{alone / median(each):.2f}") for n, each in seconds.items()]
        print(harness.markdown_table(("one-core workers", "the yellow months", "speed-up"), lines), end="\n\n")
        print("- The workers' time is the whole `cityflow lake backfill`. The servers share the workers' cores.")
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
