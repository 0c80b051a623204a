"""`cityflow demo`."""

import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import click

from cityflow_assets.cli.console import print_table
from cityflow_assets.cli.runner import Order, run_pipeline
from cityflow_assets.core.days import ONE_DAY, month_of, next_month, today
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import DEMO_SETTINGS, Settings, data_folder, is_demo, load_settings
from cityflow_assets.demo import files, trips, zones
from cityflow_assets.stores import open_store

TRIPS_A_MONTH = {"yellow": 40_000, "green": 4_000}
SHOWN = {
    "Busiest pickup zones": "select zone, borough, sum(trip_count) as trips, sum(total_amount) as dollars"
    " from reports.zone_daily group by all order by trips desc, zone",
    "Trips by payment type": "select payment_type, sum(trip_count) as trips, sum(total_fare) as fares"
    " from reports.payment_daily group by all order by trips desc",
    "Store totals": "select store, order_count, round(amount, 2) as amount from reports.store_totals order by store",
    "Toll passages": "select vehicle_type, sum(passage_count) as passages"
    " from reports.toll_traffic_daily group by all order by passages desc",
    "Most active users": "select user_id, sum(event_count) as events"
    " from reports.user_events_daily group by all order by events desc, user_id",
    "Taxi or bike": "select route, weekday, time_band, taxi_avg_seconds, bike_avg_seconds, faster_mode"
    " from reports.taxi_vs_bike order by taxi_trip_count + bike_trip_count desc, route, weekday, time_band",
    "Recipe chunks": "select recipe_date, recipe_name, kind, chunk_id from validated.recipe_chunks order by all",
}


@click.command()
def demo() -> None:
    """Run every pipeline on synthetic data, offline, in a folder of its own."""
    home = data_folder() / "demo"
    _prepare_folder(home)
    with _isolated_environment(home):
        succeeded = True
        for pipeline, sources in _write_sources(home / "synthetic_files").items():
            click.secho(f"\ncityflow run {pipeline}", bold=True)
            succeeded &= run_pipeline(Order(pipeline, sources))
        if not succeeded:
            sys.exit(1)
        _show_reports(load_settings())


def _prepare_folder(home: Path) -> None:
    file = home / "cityflow.toml"
    if home.exists() and any(home.iterdir()) and not is_demo(home):
        raise CityFlowError(f"{home} holds something other than the demo; move it, or set CITYFLOW_HOME elsewhere.")
    home.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        file.write_text(DEMO_SETTINGS)


@contextmanager
def _isolated_environment(home: Path) -> Iterator[None]:
    """Hide the user's variables, which could send synthetic rows to a real lake, bucket or Dagster instance."""
    theirs = {
        name: value for name, value in os.environ.items() if name.upper().startswith(("CITYFLOW_", "DAGSTER_HOME"))
    }
    for name in theirs:
        del os.environ[name]
    os.environ["CITYFLOW_HOME"] = str(home)
    try:
        yield
    finally:
        del os.environ["CITYFLOW_HOME"]
        os.environ.update(theirs)


def _first_day(tlc: Path) -> date:
    """The start of the two latest full months, since Dagster plots only recent days. A rerun keeps the old months."""
    if written := min(tlc.glob("yellow_tripdata_*.parquet"), default=None):
        return date.fromisoformat(f"{written.stem[-7:]}-01")
    return month_of(month_of(month_of(today()) - ONE_DAY) - ONE_DAY)


def _write_sources(folder: Path) -> dict[str, list[Path]]:
    tlc = folder / "trips"
    first = _first_day(tlc)
    second = next_month(first)
    days = (next_month(second) - first).days
    months = [
        trips.write_month(tlc, kind, month, rows) for month in (first, second) for kind, rows in TRIPS_A_MONTH.items()
    ]
    return {
        "trips": [zones.write_zone_lookup(tlc), zones.write_zone_shapes(tlc), *months],
        "retail": [files.write_orders(folder / "retail", 3_000, first, days)],
        "tolls": [files.write_tolls(folder / "tolls", 2_000, first, days)],
        "events": [files.write_events(folder / "events", 2_000, first, days)],
        "bikes": [files.write_rides(folder / "bikes", 6_000, first, days)],
        "recipes": [files.write_recipes(folder / "recipes", 6, first + timedelta(days - 3), 3)],
    }


def _show_reports(settings: Settings) -> None:
    with open_store(settings).read() as db:
        for title, sql in SHOWN.items():
            click.secho(f"\n{title} (synthetic)", bold=True)
            result = db.execute(f"{sql} limit 5")
            print_table([column[0] for column in result.description], result.fetchall(), thousands=True)
    click.echo(
        f"\nAll of this is synthetic data. The report is at {settings.published / 'report.html'}\n\n"
        f"To look around:\n{_path_hint()}"
        f"  export CITYFLOW_HOME={shlex.quote(str(settings.home))}\n"
        "  cityflow status\n"
        '  cityflow query "select source_file, source_line, reason from validated.rejected_orders"\n'
        "  cityflow ui\n"
        "Unset CITYFLOW_HOME again before you load real files."
    )


def _path_hint() -> str:
    """`make demo` runs in a virtual environment that the user has not activated."""
    if shutil.which("cityflow"):
        return ""
    return f'  export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"\n'
