"""The UI's pages with ten years materialized: `python -m benchmarks.pages`. Needs the dev extra and Chromium."""

import os
import re
import time
from statistics import median
from typing import Any

from benchmarks.growth import YEAR, cityflow
from benchmarks.harness import NO_NETWORK, fresh_home, hardware, markdown_table, synthetic_months
from cityflow_assets_tests.support import browser_page, running_ui

MONTH_ROWS = 3000  # The UI reads Dagster's history, which grows with the days and not with the rows.
GROUP = "/locations/cityflow_assets.definitions/asset-groups/trips"
PAGES: dict[str, tuple[str, str | re.Pattern[str]]] = {
    "the asset catalog": ("/assets", re.compile(r"[\d,]+ partitions")),
    "the graph of trips": (f"{GROUP}/lineage", "% filled"),
    "an asset's overview": ("/assets/reports/zone_daily", "2024-12-31"),
    "its partitions": ("/assets/reports/zone_daily?view=partitions", "Materialized (3653)"),
    "one partition": ("/assets/reports/zone_daily?view=partitions&partition=2019-06-15", "total_fare"),
    "its events": ("/assets/reports/zone_daily?view=events", "total_fare"),
    "its checks": ("/assets/reports/zone_daily?view=checks", "days_checked"),
}
"""Each with a text that it shows only once its data has arrived."""


def seconds_until_shown(page: Any, url: str, text: str | re.Pattern[str]) -> float:
    page.goto("about:blank")
    start = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.get_by_text(text).filter(visible=True).first.wait_for()
    return time.perf_counter() - start


def main() -> None:
    months = [month.replace(year=year) for year in range(2015, 2025) for month in YEAR]
    with fresh_home(synthetic_months(months, MONTH_ROWS)) as home:
        print(f"Ten small years load in {cityflow(home, 'run', 'trips').seconds:.1f} s.")
        print(f"`cityflow status` then takes {cityflow(home, 'status').seconds:.2f} s.")
        os.environ.update(NO_NETWORK, CITYFLOW_HOME=str(home))
        with running_ui() as url, browser_page() as page:
            rows = [
                (label, f"{median(seconds_until_shown(page, url + path, text) for _ in range(3)):.1f} s")
                for label, (path, text) in PAGES.items()
            ]
    print(markdown_table(("ten synthetic years", "time"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
