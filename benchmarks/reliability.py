"""Kills at random moments of a reload: `python -m benchmarks.reliability`."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks.harness import NO_NETWORK, OWN_BIN, WORK, fresh_home, measure
from cityflow_assets.core.settings import Settings
from cityflow_assets.demo.trips import write_month
from cityflow_assets.store.connections import connect

TABLES = ("raw.trips", "validated.trips", "validated.rejected_trips", "reports.zone_daily", "reports.payment_daily")
MONTHS = (date(2024, 1, 1), date(2024, 2, 1))
RUN = [OWN_BIN / "cityflow", "run", "trips"]


def day_sums(home: Path) -> dict[tuple[str, date], Any]:
    with connect(Settings.model_construct(), home / "warehouse.duckdb", read_only=True) as db:
        sums = "select trip_date, count(*), sum(total_amount) from {} group by 1"
        return {(table, day): rest for table in TABLES for day, *rest in db.execute(sums.format(table)).fetchall()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--rows", type=int, default=500_000, help="in each of the two synthetic months")
    options = parser.parse_args()
    versions = [
        [write_month(WORK / "reloads" / str(seed), "yellow", month, options.rows, seed) for month in MONTHS]
        for seed in (1, 2)
    ]
    rng, outcomes = random.Random(0), Counter[str]()
    with fresh_home() as home:
        env = {"CITYFLOW_HOME": str(home)}

        def land(version: int) -> None:
            for file in versions[version]:
                shutil.copy(file, home / "landing" / "trips")

        expected = []
        for version in (0, 1):
            land(version)
            seconds = measure([RUN], home, env).seconds
            expected.append(day_sums(home))
        while outcomes.total() < options.kills:
            version = 1 - version
            land(version)
            quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(RUN, env=os.environ | NO_NETWORK | env, **quiet) as run:
                time.sleep(rng.uniform(0, seconds))
                run.kill()
            found, new, old = day_sums(home), expected[version], expected[1 - version]
            if found.keys() != new.keys() or any(found[key] not in (old[key], new[key]) for key in found):
                sys.exit("A kill left a day that is neither the old one nor the new one.")
            if run.returncode:
                outcomes["all old" if found == old else "all new" if found == new else "some old, some new"] += 1
            measure([RUN], home, env)
            if day_sums(home) != new:
                sys.exit("The run after a kill did not give the new tables.")
    print(f"{options.kills} kills: every day whole, and every next run right. Days after the kill: {dict(outcomes)}.")


if __name__ == "__main__":
    main()
