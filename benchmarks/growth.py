"""How CityFlow behaves in a full warehouse, and on large loads: `python -m benchmarks.growth`."""

import argparse
from collections.abc import Callable, Iterator
from datetime import date
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    OWN_BIN,
    USUAL_MONTH_ROWS,
    Measurement,
    compile_cityflow,
    fresh_home,
    gigabytes,
    hardware,
    markdown_table,
    measure,
    synthetic_months,
    typical,
)

YEAR = [date(2024, month, 1) for month in range(1, 13)]
Rows = Iterator[tuple[str, Measurement]]


def cityflow(home: Path, *arguments: str) -> Measurement:
    return measure([[OWN_BIN / "cityflow", *arguments]], home, {"CITYFLOW_HOME": str(home)})


def cold(files: list[Path], *arguments: str) -> Measurement:
    with fresh_home(files) as home:
        return cityflow(home, "run", "trips", *arguments)


def thrice(command: Callable[[], Measurement]) -> Measurement:
    return typical([command() for _ in range(3)])


def full_warehouse() -> Rows:
    year = synthetic_months(YEAR, USUAL_MONTH_ROWS)
    (republished,) = synthetic_months(YEAR[5:6], USUAL_MONTH_ROWS + 1)
    later = [month.replace(year=2025) for month in YEAR[:7]]
    yield "one month, empty warehouse", thrice(partial(cold, [republished]))
    with fresh_home(year) as home:
        run, landing = partial(cityflow, home, "run", "trips"), home / "landing" / "trips"
        yield "one year, empty warehouse", run()
        print(f"A year takes {gigabytes((home / 'warehouse.duckdb').stat().st_size)} in the warehouse, ", end="")
        print(f"and {(home / 'published' / 'report.html').stat().st_size / 1e6:.1f} MB as report.html.")
        yield "nothing to do", thrice(run)
        for path in (home / "published").iterdir():
            path.unlink()
        yield "nothing to do but publish the year again", run()
        yield "`cityflow --help`", thrice(partial(cityflow, home, "--help"))
        yield "`cityflow status`", thrice(partial(cityflow, home, "status"))
        yield "a small `cityflow query`", thrice(partial(cityflow, home, "query", "from reports.zone_daily limit 9"))

        changes = []
        for file in (republished, year[5], republished):
            (landing / file.name).unlink()
            (landing / file.name).hardlink_to(file)
            changes.append(run())
        yield "one changed month, beside a year", typical(changes)

        # In turns, since the difference is smaller than the machine's drift, and each from a new file.
        alone, beside = [], []
        for month, file in zip(later, synthetic_months(later, USUAL_MONTH_ROWS), strict=True):
            day = ("--from", f"{month:%Y-%m}-15", "--to", f"{month:%Y-%m}-15")
            alone.append(cold([file], *day))
            (landing / file.name).hardlink_to(file)
            beside.append(run(*day))
        yield "one day, empty warehouse", typical(alone)
        yield "one day, beside a year", typical(beside)


def reloads() -> Rows:
    with fresh_home(synthetic_months(YEAR[:1], USUAL_MONTH_ROWS)) as home:
        runs, sizes = [], []
        for _ in range(11):
            runs.append(cityflow(home, "run", "trips", "--full-refresh"))
            sizes.append((home / "warehouse.duckdb").stat().st_size)
    print(f"Over ten reloads of a month, the file reached {max(sizes) / sizes[0]:.2f} times its first size.")
    yield "one month, reloaded", typical(runs[1:])


def large_loads() -> Rows:
    three_years = [month.replace(year=year) for year in (2022, 2023, 2024) for month in YEAR]
    yield "three years, empty warehouse", cold(synthetic_months(three_years, USUAL_MONTH_ROWS))
    yield "a yellow month of 30 million rows", cold(synthetic_months(YEAR[:1], 30_000_000))
    yield "an fhvhv month of 20 million rows", cold(synthetic_months(YEAR[:1], 20_000_000, "fhvhv"))


def main() -> None:
    parts = {part.__name__: part for part in (full_warehouse, reloads, large_loads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    chosen = parser.parse_args().only
    compile_cityflow()
    rows = [
        (label, f"{result.seconds:.2f} s", gigabytes(result.peak_bytes))
        for name, part in parts.items()
        if chosen in (None, name)
        for label, result in part()
    ]
    print(markdown_table(("synthetic trips", "time", "peak memory"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
