"""How CityFlow behaves in a full warehouse, and on large loads: `python -m benchmarks.growth`."""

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


def beside_a_year() -> Rows:
    year = synthetic_months(YEAR, USUAL_MONTH_ROWS)
    (republished,) = synthetic_months(YEAR[5:6], USUAL_MONTH_ROWS + 1)
    with fresh_home(year) as home:
        run, landed = partial(cityflow, home, "run", "trips"), home / "landing" / "trips" / republished.name
        yield "one year", run()
        yield "nothing to do, beside it", thrice(run)
        yield "`cityflow status`", thrice(partial(cityflow, home, "status"))
        changes = []
        for file in (republished, year[5], republished):
            landed.unlink()
            landed.hardlink_to(file)
            changes.append(run())
        yield "one changed month, beside it", typical(changes)


def large_loads() -> Rows:
    three_years = [month.replace(year=year) for year in (2022, 2023, 2024) for month in YEAR]
    yield "three years", cold(synthetic_months(three_years, USUAL_MONTH_ROWS))
    yield "an fhvhv month of 20 million rows", cold(synthetic_months(YEAR[:1], 20_000_000, "fhvhv"))


def main() -> None:
    compile_cityflow()
    results = (*beside_a_year(), *large_loads())
    rows = [(label, f"{result.seconds:.2f} s", gigabytes(result.peak_bytes)) for label, result in results]
    print(markdown_table(("synthetic trips", "time", "peak memory"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
