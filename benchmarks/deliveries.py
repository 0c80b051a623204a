"""What judging a delivery costs, on synthetic order files: `python -m benchmarks.deliveries`.

Two overlapping exports are set against one of them, and a daily file beside many against the same file alone.
"""

import argparse
import shutil
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Measurement
from benchmarks.orders import CITYFLOW, FIRST
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.store.connections import connect

DAYS = 30
LINES_A_DAY = 50
# Two lines to an order, in time order. One amount in a thousand differs from one `$version` to the next.
LINES = Query("""
    select
        if($has_ids, line // 2, null) as order_id,
        'store ' || hash(line // 2) % 40 as store,
        (hash(line, if(line % 1000 = 0, $version, 0)) % 20000 / 100)::decimal(8, 2) as amount,
        $first + (line // 2 * 2 // $lines_a_day)::integer as date
    from range($start, $start + $lines) as lines(line)
""")
# The later export's first line as a share of the earlier one's length, whether it has ids, and its version.
OVERLAPS = {
    "half its days again": (0.5, True, 0),
    "half its days again, some amounts changed": (0.5, True, 1),
    "the same, without ids": (0.5, False, 1),
    "all its days again, some amounts changed": (0, True, 1),
}


def write(path: Path, **values: object) -> Path:
    with connect(Settings.model_construct()) as db:
        LINES.given(**values, target=str(path)).run(db, inside="copy ({}) to $target (header)")
    return path


def load(home: Path, *files: Path) -> Measurement:
    """A run for each file."""
    return harness.measure([[CITYFLOW, "run", "retail", file] for file in files], home, {"CITYFLOW_HOME": str(home)})


def load_afresh(*files: Path) -> Measurement:
    with harness.fresh_home() as home:
        return load(home, *files)


def row(name: str, runs: list[Measurement], alone: list[Measurement]) -> list[str]:
    result, base = harness.typical(runs), harness.typical(alone)
    seconds = f"{base.seconds:.2f} s", f"{result.seconds:.2f} s"
    return [name, *seconds, f"{result.seconds / base.seconds:.2f}", harness.gigabytes(result.peak_bytes)]


def overlapping(folder: Path, lines: int, runs: int) -> Iterator[list[str]]:
    lines_a_day = lines // DAYS // 2 * 2
    shared = {"first": FIRST, "lines_a_day": lines_a_day, "lines": lines}
    for name, (offset, has_ids, version) in OVERLAPS.items():
        start = int(DAYS * offset) * lines_a_day
        earlier = write(folder / "synthetic_1.csv", **shared, has_ids=has_ids, start=0, version=0)
        later = write(folder / "synthetic_2.csv", **shared, has_ids=has_ids, start=start, version=version)
        one, both = zip(*((load_afresh(earlier), load_afresh(earlier, later)) for _ in range(runs)), strict=True)
        yield row(f"two exports of {lines:,} lines: {name}", list(both), list(one))


def beside_many(folder: Path, files: int, runs: int) -> list[str]:
    first = FIRST - timedelta(files)
    shared = {"first": first, "lines_a_day": LINES_A_DAY, "lines": LINES_A_DAY, "has_ids": True, "version": 0}
    daily = [
        write(folder / f"synthetic_{first + timedelta(day)}.csv", **shared, start=day * LINES_A_DAY)
        for day in range(files + runs + 1)
    ]
    with harness.fresh_home() as home:
        (landing := home / "landing" / "retail").mkdir()
        for file in daily[:files]:
            shutil.copy(file, landing)
        print(f"Loading {files:,} daily files took {load(home, daily[files]).seconds:.0f} s.")
        alone, beside = zip(*((load_afresh(file), load(home, file)) for file in daily[-runs:]), strict=True)
    return row(f"one more daily file, beside {files:,}", list(beside), list(alone))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=5_000_000)
    parser.add_argument("--files", type=int, default=3_000)
    parser.add_argument("--runs", type=int, default=3, help="the median time and the highest memory are shown")
    parser.add_argument("--only", choices=["overlap", "daily"])
    options = parser.parse_args()
    harness.compile_cityflow()
    print(harness.hardware())
    with harness.work_folder("deliveries-") as folder:
        rows = list(overlapping(folder, options.lines, options.runs)) if options.only != "daily" else []
        rows += [beside_many(folder, options.files, 2 * options.runs + 1)] if options.only != "overlap" else []
    print(harness.markdown_table(["", "one file alone", "time", "ratio", "memory"], rows))


if __name__ == "__main__":
    main()
