"""A year as a UI backfill, against `cityflow run`: `python -m benchmarks.backfill`. Needs the dev extra."""

import os
import time
from collections.abc import Callable
from datetime import date
from typing import Any

from benchmarks.growth import YEAR, cold
from benchmarks.harness import NO_NETWORK, USUAL_MONTH_ROWS, fresh_home, hardware, markdown_table, synthetic_months
from cityflow_assets.days import day_range
from cityflow_assets.defs.trips.pipeline import TRIPS
from cityflow_assets_tests.support import graphql, running_ui

LAUNCH = """mutation($parameters: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $parameters) { ... on LaunchBackfillSuccess { backfillId } } }"""
STATUS = """query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"""
REPOSITORY = {"repositoryName": "__repository__", "repositoryLocationName": "cityflow_assets.definitions"}
TARGETS = {
    "a backfill of the job `trips`": {
        "selector": {"partitionSetName": "trips_partition_set", "repositorySelector": REPOSITORY}
    },
    "a backfill of its assets": {
        "assetSelection": [{"path": table.name.split(".")} for table in TRIPS.tables if not table.companion]
    },
}


def backfill_seconds(ask: Callable[..., Any], target: dict[str, Any]) -> float:
    """From the launch until the UI shows the backfill as complete."""
    days = list(map(str, day_range(YEAR[0], date(2024, 12, 31))))
    start = time.perf_counter()
    launched = ask(LAUNCH, parameters={**target, "partitionNames": days})["launchPartitionBackfill"]["backfillId"]
    while (status := ask(STATUS, id=launched)["partitionBackfillOrError"]["status"]) == "REQUESTED":
        time.sleep(0.25)
    if status != "COMPLETED_SUCCESS":
        raise SystemExit(f"The backfill ended as {status}.")
    return time.perf_counter() - start


def main() -> None:
    year = synthetic_months(YEAR, USUAL_MONTH_ROWS)
    times = {"`cityflow run`": cold(year, "--from", "2024-01-01", "--to", "2024-12-31").seconds}
    os.environ.update(NO_NETWORK, CITYFLOW_AUTOMATION__WATCH_LANDING="0", CITYFLOW_AUTOMATION__DAILY="0")
    for label, target in TARGETS.items():
        with fresh_home(year) as home:
            os.environ["CITYFLOW_HOME"] = str(home)
            with running_ui() as url:
                time.sleep(10)  # The daemon is still starting when the pages already answer.
                times[label] = backfill_seconds(lambda text, **values: graphql(url, text, **values), target)
    base = times["`cityflow run`"]
    rows = [(label, f"{seconds:.1f} s ({seconds / base:.2f})") for label, seconds in times.items()]
    print(markdown_table(("a synthetic yellow year", "time"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
