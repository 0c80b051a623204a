"""A year as a UI backfill, against `cityflow run`: `python -m benchmarks.backfill`. Needs the dev extra."""

import os
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.growth import YEAR, cold
from benchmarks.harness import NO_NETWORK, USUAL_MONTH_ROWS, fresh_home, hardware, markdown_table, synthetic_months
from cityflow_assets.core.days import day_range
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets_tests.support import graphql, running_ui

LAUNCH = """mutation($parameters: LaunchBackfillParams!) {
  launchPartitionBackfill(backfillParams: $parameters) { ... on LaunchBackfillSuccess { backfillId } } }"""
STATE = """query($id: String!) {
  partitionBackfillOrError(backfillId: $id) {
    ... on PartitionBackfill { status endTimestamp } } }"""
POLL_SECONDS, REPEATS = 3, 3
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
    """From the launch until Dagster marks the backfill as complete."""
    days = list(map(str, day_range(YEAR[0], date(2024, 12, 31))))
    start = time.time()
    launched = ask(LAUNCH, parameters={**target, "partitionNames": days})["launchPartitionBackfill"]["backfillId"]
    while (state := ask(STATE, id=launched)["partitionBackfillOrError"])["status"] == "REQUESTED":
        time.sleep(POLL_SECONDS)
    if state["status"] != "COMPLETED_SUCCESS":
        raise SystemExit(f"The backfill ended as {state['status']}.")
    return state["endTimestamp"] - start


def from_the_ui(files: list[Path], target: dict[str, Any]) -> float:
    with fresh_home(files) as home:
        os.environ["CITYFLOW_HOME"] = str(home)
        with running_ui() as url:
            os.sync()
            time.sleep(10)  # The daemon is still starting when the pages already answer.
            return backfill_seconds(partial(graphql, url), target)


def main() -> None:
    year = synthetic_months(YEAR, USUAL_MONTH_ROWS)
    os.environ.update(NO_NETWORK, CITYFLOW_AUTOMATION__WATCH_LANDING="0", CITYFLOW_AUTOMATION__DAILY="0")
    ways = {
        "`cityflow run`": lambda: cold(year, "--from", "2024-01-01", "--to", "2024-12-31").seconds,
        **{label: partial(from_the_ui, year, each) for label, each in TARGETS.items()},
    }
    turns = [[way() for way in ways.values()] for _ in range(REPEATS)]
    times = list(map(median, zip(*turns, strict=True)))
    rows = [(label, f"{own:.1f} s ({own / times[0]:.2f})") for label, own in zip(ways, times, strict=True)]
    print(markdown_table(("a synthetic yellow year", "time"), rows), hardware(), sep="\n")


if __name__ == "__main__":
    main()
