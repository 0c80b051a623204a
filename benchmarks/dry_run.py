"""What a dry run costs beside a synthetic yellow year: `python -m benchmarks.dry_run`."""

import argparse
import sys
from datetime import date
from itertools import cycle, islice
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Measurement
from cityflow_assets.core.query import Query, parquet_rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.store.connections import connect

CITYFLOW = harness.OWN_BIN / "cityflow"
# One fare in a thousand differs from one `$version` to the next, on every day.
CORRECTED = Query("""
    select * replace (fare_amount + if(hash(tpep_pickup_datetime) % 1000 = 0, $version, 0) as fare_amount)
    from month_rows
""")


def correct(month: Path, folder: Path, version: int) -> Path:
    target = folder / month.name
    with connect(Settings.model_construct()) as db:
        rows = CORRECTED.given(month_rows=parquet_rows(month), version=version, target=str(target))
        rows.run(db, inside="copy ({}) to $target (format parquet)")
    return target


def row(name: str, dry: list[Measurement], real: list[Measurement]) -> list[str]:
    own, base = harness.typical(dry), harness.typical(real)
    seconds = f"{base.seconds:.1f} s", f"{own.seconds:.1f} s"
    return [name, *seconds, f"{own.seconds / base.seconds:.2f}", harness.gigabytes(own.peak_bytes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--rows", type=int, default=harness.USUAL_MONTH_ROWS, help="in each month")
    parser.add_argument("--runs", type=int, default=3, help="the median time is shown")
    options = parser.parse_args()
    harness.compile_cityflow()
    print(harness.hardware())
    months = harness.synthetic_months((date(2024, month + 1, 1) for month in range(options.months)), options.rows)
    with harness.fresh_home(months) as home, harness.work_folder("corrected-") as folder:

        def run(*arguments: str | Path, **settings: str) -> Measurement:
            return harness.measure(
                [[CITYFLOW, "run", "trips", *arguments]], home, {"CITYFLOW_HOME": str(home), **settings}
            )

        run()
        dry, real = [], []
        for version in range(options.runs):
            # Each gets a version of its own, or the real run would find the dry run's look at the file in the cache.
            dry.append(run(correct(months[len(months) // 2], folder, 2 * version + 1), "--dry-run"))
            real.append(run(correct(months[len(months) // 2], folder, 2 * version + 2)))
        rows, dry, real = [row("a changed month", dry, real)], [], []
        for miles in islice(cycle(("20", "500")), options.runs):
            dry.append(run("--dry-run", CITYFLOW_MAX_TRIP_MILES=miles))
            real.append(run(CITYFLOW_MAX_TRIP_MILES=miles))
            print(f"{miles} miles: {dry[-1].seconds:.1f} s dry, {real[-1].seconds:.1f} s real", file=sys.stderr)
        rows.append(row("a limit that goes down and up", dry, real))
    print(harness.markdown_table(["", "real run", "dry run", "ratio", "the dry run's memory"], rows))


if __name__ == "__main__":
    main()
