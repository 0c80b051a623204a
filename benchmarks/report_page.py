"""The report page with ten years of four taxi types: `python -m benchmarks.report_page`. Needs Chromium.

Small synthetic months are loaded for real, which gives a true ledger and journal. Their reports are then replaced by
synthetic ones as large as the city's, since publishing reads no trips, and billions of them would take hours to load.
"""

import argparse
import os
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import (
    NO_NETWORK,
    OWN_BIN,
    compile_cityflow,
    fresh_home,
    hardware,
    markdown_table,
    measure,
    synthetic_months,
)
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.defs.trips.tlc_columns import TAXI_TYPES
from cityflow_assets.demo.zones import write_zone_shapes
from cityflow_assets.publish.publish import publish
from cityflow_assets.stores import open_store
from cityflow_assets_tests.support import browser_page

MONTH_ROWS = 3000
LAST_DAY = date(2024, 12, 31)
NEW_DAYS = [LAST_DAY - timedelta(back) for back in (4, 3, 2, 1, 0)]
"""At the end of a month, when there is most to write again."""
FILTERS = {
    "a taxi type": "[data-key='choice green']",
    "all types again": "[data-key='choice null']",
    "a zone": "[aria-label='Busiest pickup zones'] li button",
    "all zones again": "[data-key='zone']",
}
PERIODS = ("2023", "Jun 2024", "Last 30 days", "All days")
UNTIL_PAINTED = """async (element, label) => {
    const start = performance.now();
    if (label) {
        element.selectedIndex = [...element.options].findIndex((each) => each.text === label);
        element.dispatchEvent(new Event("change"));
    } else element.click();
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - start;
}"""

Rows = Iterator[tuple[str, str]]


def load(first: date, last: date) -> None:
    """Without publishing."""
    settings = load_settings()
    run = [OWN_BIN / "cityflow", "run", "trips", "--from", str(first), "--to", str(last)]
    measure([run], settings.home, {"CITYFLOW_HOME": str(settings.home), "CITYFLOW_LAKE__PUBLISH": "0"})
    with open_store(settings).transaction((), ()) as db:
        db.execute(f"select setseed(0); set variable first_day = date '{first}'; set variable last_day = date '{last}'")
        db.execute((Path(__file__).parent / "sql" / "full_size_reports.sql").read_text())


def seconds_to_publish() -> float:
    """As at the end of a run, which has the warehouse open."""
    store = open_store(load_settings())
    graph = load_graph(store.settings)
    os.sync()
    with store.session():
        store.ledger(())
        start = time.perf_counter()
        publish(store, graph)
        return time.perf_counter() - start


def publishing(first: date) -> Rows:
    load(first, NEW_DAYS[0] - timedelta(1))
    yield "publishing everything", f"{seconds_to_publish():.2f} s"
    seconds = [load(day, day) or seconds_to_publish() for day in NEW_DAYS]
    yield "publishing after one new day: median; most", f"{median(seconds):.2f} s; {max(seconds):.2f} s"


def seconds_to_open(page: Any, file: Path) -> float:
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(file.as_uri())
    page.wait_for_function("() => document.querySelector('main').ariaBusy === 'false'")
    page.evaluate("() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
    return time.perf_counter() - start


def reading(file: Path) -> Rows:
    yield "size of the page", f"{file.stat().st_size / 1e6:.2f} MB"
    with browser_page(offline=True) as page:
        yield "opening it, with all days drawn", f"{median(seconds_to_open(page, file) for _ in range(3)):.2f} s"
        times = [page.locator(each).first.evaluate(UNTIL_PAINTED) for _ in range(3) for each in FILTERS.values()]
        yield "a filter, over all days: median; most", f"{median(times):.0f} ms; {max(times):.0f} ms"
        control = page.get_by_label("Period", exact=True)
        times = [control.evaluate(UNTIL_PAINTED, each) for _ in range(3) for each in PERIODS]
        yield "another period: median; most", f"{median(times):.0f} ms; {max(times):.0f} ms"


def trip_files(first: date) -> list[Path]:
    months = [date(year, month, 1) for year in range(first.year, LAST_DAY.year + 1) for month in range(1, 13)]
    return [file for taxi_type in TAXI_TYPES for file in synthetic_months(months, MONTH_ROWS, taxi_type)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=10, choices=range(2, 17))
    years = parser.parse_args().years
    first = date(LAST_DAY.year - years + 1, 1, 1)
    compile_cityflow()
    with fresh_home(trip_files(first)) as home:
        write_zone_shapes(home / "landing" / "trips")
        os.environ.update(NO_NETWORK, CITYFLOW_HOME=str(home))
        rows = [*publishing(first), *reading(home / "published" / "report.html")]
    print(markdown_table((f"{years} synthetic years of four taxi types", ""), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
