"""Time a lake backfill on one one-core worker and on two, measure a large fhvhv month, and print Markdown."""

import sys
import tempfile
from collections.abc import Sequence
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
@click.option("--repeat", type=click.IntRange(1), default=1, help="Backfills to take the median of.")
def main(months: int, rows: int, fhvhv_rows: int, repeat: int) -> None:
    harness.compile_cityflow()
    if months:
        files = harness.synthetic_months([date(2024, month + 1, 1) for month in range(months)], rows)
        seconds: dict[int, list[float]] = {1: [], 2: []}
        for workers in [*seconds] * repeat:
            seconds[workers].append(backfill(files, workers, months * rows))
        alone = median(seconds[1])
        lines = [(str(n), f"{median(each):.1f} s", f"{alone / median(each):.2f}") for n, each in seconds.items()]
        print(harness.markdown_table(("one-core workers", "backfill", "speed-up"), lines), end="\n\n")
        print(f"- Data: {months} synthetic yellow months of {rows:,} rows, landed in a lake in a local folder.")
        print(f"- Time: the whole `cityflow lake backfill`, median of {repeat}. The servers share the workers' cores.")
    if fhvhv_rows:
        run, size = large_month(fhvhv_rows)
        print(
            f"- A synthetic fhvhv month of {fhvhv_rows:,} rows, by `cityflow run` on one thread: {run.seconds:.1f} s,"
            f" {harness.gigabytes(run.peak_bytes)} of memory at most, {harness.gigabytes(size)} in the lake."
        )
    print(f"- Hardware: {harness.hardware()}.")


def backfill(files: Sequence[Path], workers: int, rows: int) -> float:
    # A data folder has the landing files just where a lake has them.
    with harness.fresh_home(files) as lake, running_cluster({"CITYFLOW_LAKE__URL": str(lake)}) as cluster:
        for core in range(workers):
            cluster.start_worker(f"worker-{core}", core)
        command: harness.Command = [CITYFLOW, "lake", "backfill", "trips", "--dagster-url", cluster.url]
        run = harness.measure([command], lake, cluster.environment("coordinator"))
        require_every_row(lake, rows)
    return run.seconds


def large_month(rows: int) -> tuple[harness.Measurement, int]:
    with harness.fresh_home(harness.synthetic_months([date(2024, 1, 1)], rows, "fhvhv")) as home:
        lake = home / "lake"
        settings = {"CITYFLOW_HOME": str(home), "CITYFLOW_LAKE__URL": str(lake), "CITYFLOW_THREADS": "1"}
        run = harness.measure([[CITYFLOW, "run", "trips"]], home, settings)
        require_every_row(lake, rows)
        return run, sum(file.stat().st_size for file in lake.rglob("*.parquet"))


def require_every_row(lake: Path, rows: int) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        open_store(load_settings(home=home, lake={"url": str(lake)})).read() as db,
    ):
        if (found := db.execute(EVERY_ROW).fetchall()[0][0]) != rows:
            sys.exit(f"The lake holds {found:,} of {rows:,} rows.")


if __name__ == "__main__":
    main()
