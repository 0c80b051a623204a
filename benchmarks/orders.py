"""Times retail on synthetic files: `python -m benchmarks.orders`.

Five million order lines are set against a bare DuckDB `read_csv` and Dagster's start-up. Ten thousand on three days are
set against as many on 1,200 days, in one file and in a file a day.
"""

import argparse
import sys
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Command, Measurement
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.demo import zones
from cityflow_assets.store.connections import connect

FIRST = date(2024, 1, 1)
CITYFLOW = harness.OWN_BIN / "cityflow"
BARE = """
import duckdb, sys
with duckdb.connect("bare.duckdb") as db:
    db.execute("create table orders as from read_csv(?)", sys.argv[1:])
"""
ONE_EMPTY_ASSET = "import dagster as dg; dg.materialize([dg.asset(name='nothing')(lambda: None)])"
# Two lines to an order, in time order.
ORDER_LINES = Query("""
    select
        line // 2 as order_id,
        'store ' || hash(line // 2) % 40 as store,
        (hash(line) % 20000 / 100)::decimal(8, 2) as amount,
        $first + ((line // 2 * 2) * $days // $lines)::integer as date
    from range($lines) as lines(line)
""")


def write_orders(folder: Path, lines: int, days: int = 31, first: date = FIRST) -> Path:
    path = folder / "synthetic_orders.csv"
    with connect(Settings.model_construct()) as db:
        rows = ORDER_LINES.given(lines=lines, days=days, first=first, target=str(path))
        rows.run(db, inside="copy ({}) to $target (header)")
    return path


def timed(command: Command, runs: int) -> Measurement:
    def once() -> Measurement:
        with harness.fresh_home() as home:
            zones.write_zone_shapes(home / "landing" / "trips")
            return harness.measure([command], home, {"CITYFLOW_HOME": str(home)})

    return harness.typical([once() for _ in range(runs)])


def cells(result: Measurement) -> list[str]:
    return [f"{result.seconds:.1f} s", harness.gigabytes(result.peak_bytes)]


def against_bare_duckdb(folder: Path, lines: int, runs: int) -> str:
    orders = write_orders(folder, lines)
    bare = timed([sys.executable, "-c", BARE, orders], runs)
    start_up = timed([sys.executable, "-c", ONE_EMPTY_ASSET], runs)
    ours = timed([CITYFLOW, "run", "retail", orders], runs)
    rows = [
        ["DuckDB `read_csv` into a table", *cells(bare)],
        ["Dagster, one empty asset", *cells(start_up)],
        ["`cityflow run retail`", *cells(ours)],
    ]
    return (
        f"{harness.markdown_table([f'{lines:,} synthetic order lines', 'time', 'memory'], rows)}\n\n"
        f"That is {ours.seconds / (bare.seconds + start_up.seconds):.1f} times the first two together; "
        f"less Dagster's start-up, it is {(ours.seconds - start_up.seconds) / bare.seconds:.1f} times `read_csv`."
    )


def on_many_days(folder: Path, runs: int, lines: int = 10_000, days: int = 1_200) -> str:
    few = timed([CITYFLOW, "run", "retail", write_orders(folder, lines, 3)], runs)
    orders = write_orders(folder, lines, days, first=FIRST - timedelta(days))
    many = timed([CITYFLOW, "run", "retail", orders], runs)
    (daily := folder / "daily").mkdir()
    header, *rows = orders.read_text().splitlines()
    for day, own in groupby(rows, lambda row: row.rpartition(",")[2]):
        (daily / f"synthetic_{day}.csv").write_text("\n".join([header, *own, ""]))
    split = timed([CITYFLOW, "run", "retail", daily], runs)
    table = [
        ["on 3 days", *cells(few), ""],
        [f"on {days:,} days", *cells(many), f"{many.seconds / few.seconds:.1f}"],
        [f"in {days:,} files", *cells(split), f"{split.seconds / many.seconds:.1f}"],
    ]
    return harness.markdown_table([f"{lines:,} synthetic order lines", "time", "memory", "times the row above"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3, help="the median time and the highest memory are shown")
    parser.add_argument("--only", choices=["lines", "days"])
    options = parser.parse_args()
    harness.compile_cityflow()
    print(harness.hardware())
    with harness.work_folder("orders-") as folder:
        if options.only in (None, "lines"):
            print(f"\n{against_bare_duckdb(folder, options.lines, options.runs)}")
        if options.only in (None, "days"):
            print(f"\n{on_many_days(folder, options.runs)}")


if __name__ == "__main__":
    main()
