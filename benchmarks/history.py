"""`cityflow history`, `trace`, `undo` and `prune` on a synthetic yellow year: `python -m benchmarks.history`."""

import argparse
import json
import os
import subprocess
from datetime import date

import duckdb

from benchmarks import harness

REPEATS = 5
BUSIEST = """
select trip_date, pickup_location_id, trip_count from reports.zone_daily
where trip_date = (select median(trip_date)::date from reports.zone_daily)
order by trip_count desc limit 1
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=12, choices=range(1, 13), metavar="1-12")
    parser.add_argument("--rows", type=int, default=harness.USUAL_MONTH_ROWS, help="in each month")
    options = parser.parse_args()
    files = harness.synthetic_months([date(2024, month + 1, 1) for month in range(options.months)], options.rows)
    harness.compile_cityflow()
    with harness.fresh_home(files) as home:
        program, env = harness.OWN_BIN / "cityflow", {"CITYFLOW_HOME": str(home)}

        def measured(*arguments: str, repeats: int = REPEATS) -> harness.Measurement:
            return harness.typical([harness.measure([[program, *arguments]], home, env) for _ in range(repeats)])

        results = {"the load": measured("run", "trips", repeats=1)}
        size = (home / "warehouse.duckdb").stat().st_size
        with duckdb.connect(home / "warehouse.duckdb", read_only=True) as db:
            ((day, zone, trip_count),) = db.sql(BUSIEST).fetchall()
        of_zone = f"pickup_location_id = {zone}"
        one_day = ("trace", "reports.zone_daily", "--where", f"{of_zone} and trip_date = '{day}'")
        answer = subprocess.check_output([program, *one_day, "--json"], env=os.environ | harness.NO_NETWORK | env)
        places = json.loads(answer)["places"]
        if sum(last - first + 1 for each in places for first, last in each["lines"]) != trip_count:
            raise SystemExit("The trace does not list as many rows as the report counts.")
        one_month = ("trace", "reports.zone_monthly", "--where", f"{of_zone} and month = '{day:%Y-%m}-01'")
        results |= {
            "`history`": measured("history"),
            f"`trace` of the busiest zone on one day, {trip_count:,} trips": measured(*one_day),
            "`trace` of that zone's month": measured(*one_month),
            "`undo` of the last month": measured("undo", "trips", repeats=1),
            "`undo` of that undo": measured("undo", "trips", repeats=1),
        }
        middle = date(2024, options.months // 2 + 1, 1)
        results["`prune` of the first half"] = measured("prune", "trips", "--before", str(middle), "--yes", repeats=1)
        freed = 1 - (home / "warehouse.duckdb").stat().st_size / size
        print(f"Pruning freed {freed:.0%} of the {harness.gigabytes(size)} that the file had after the load.")
    rows = [(case, f"{each.seconds:.2f} s", harness.gigabytes(each.peak_bytes)) for case, each in results.items()]
    header = (f"{options.months * options.rows:,} synthetic trips", "time", "peak memory")
    print(harness.markdown_table(header, rows), harness.hardware(), sep="\n")


if __name__ == "__main__":
    main()
