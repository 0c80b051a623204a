"""The page's section on trips."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.defs.trips import reports
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import recorded, zone_file
from cityflow_assets.defs.trips.tlc_columns import FOR_HIRE
from cityflow_assets.errors import BadData
from cityflow_assets.log import log
from cityflow_assets.model.query import Connection, Query, literal_path, records
from cityflow_assets.publish.sections import (
    ALL,
    Chart,
    CustomSection,
    Figure,
    Period,
    Section,
    by_day,
    days_figure,
    ranked,
)
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile
from cityflow_assets.sources.zone_shapes import zone_outlines
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.steps import Pipeline

MAP_TOLERANCE_FEET = 100
"""About half a pixel, with the whole city in view."""

sql = partial(Query.from_file, __file__)


def _section(db: Connection, pipeline: Pipeline, settings: Settings, period: Period) -> Section | None:
    payments, zones, rejections = map(
        period.rows, (reports.PAYMENT_DAILY, reports.ZONE_DAILY, reports.REJECTIONS_DAILY)
    )
    totals = {
        row["choice"]: row
        for row in records(sql("page/trip_figures", payments=payments, rejections=rejections).run(db))
    }
    if not totals:
        return None
    first, last = totals[ALL]["first_day"], totals[ALL]["last_day"]
    daily = partial(by_day, db, payments, "trip_date", part="taxi_type")

    def bars(title: str, rows: Query, label: str, note: str, number: str = "trip_count", unit: str = "Trips") -> Chart:
        return Chart("bars", title, unit, ranked(db, rows, label, number, "taxi_type"), note)

    hours = sql("page/week_hours", payments=payments, hours=period.rows(reports.BOROUGH_HOURLY)).run(db).fetchall()
    airports = Query(
        "select * from reports.airport_daily where trip_date between $first and $last", first=first, last=last
    )
    types = {choice: row for choice, row in totals.items() if choice != ALL}
    routes = sql("page/latest_routes", payments=payments, routes=period.rows(reports.ROUTE_MONTHLY))
    route = "route" if len(types) == 1 else "route || ' (' || taxi_type || ')'"
    months = ", ".join(f"{name} {row['last_day']:%Y-%m}" for name, row in types.items())
    payment_mix = ranked(db, payments, "replace(payment_type::varchar, '_', ' ')", "trip_count", "taxi_type")
    charts = [
        Chart("days", "Trips by day", "Trips", daily("trip_count"), "A day that is not loaded is left empty."),
        Chart(
            "days",
            "Revenue by day",
            "US dollars",
            daily("total_amount"),
            "What passengers paid, not counting cash tips.",
        ),
        *_zone_map(db, settings, zones),
        bars("Busiest pickup zones", zones, "if(pickup_location_id = 264, 'Unknown zone', zone)", "Where trips began."),
        Chart("hours", "Demand by hour and weekday", "Trips per hour", hours, "Pickups on an average loaded day."),
        Chart("shares", "Payment mix", "Trips", payment_mix, "How the trips were paid."),
        bars("Airport trips", airports, "direction || ' ' || airport", "A trip between airports counts as both."),
        bars("Busiest routes", routes, route, f"All loaded days of the latest month shown: {months}."),
        bars(
            "What was rejected, and why",
            rejections,
            "replace(reason, '_', ' ')",
            "A reversal is a refund; the charge that it cancels is reversed.",
            "rejected_count",
            "Rows",
        ),
    ]
    if totals.keys() & FOR_HIRE:
        companies = period.rows(reports.COMPANY_MONTHLY)
        charts.append(bars("Largest companies", companies, "company", "All loaded days of the months shown."))
    figures = {}
    for choice, row in totals.items():
        uneven = choice == ALL and any(each["day_count"] < row["day_count"] for each in types.values())
        days = days_figure(row["day_count"], first, last, "some lack a type" if uneven else "")
        figures[choice] = [*_figures(row), days]
    return Section(
        pipeline.name,
        pipeline.description,
        figures,
        charts,
        [str(first), str(last)],
        _has_synthetic_trips(db, settings),
    )


def _has_synthetic_trips(db: Connection, settings: Settings) -> bool:
    """Whether a landed file says that it was generated."""

    def is_marked(file: LandedFile) -> bool:
        marks = "select 1 from parquet_kv_metadata($path) where key = 'cityflow.synthetic'"
        try:
            return bool(Query(marks, path=literal_path(file.path)).run(db).fetchall())
        except duckdb.Error:
            return False

    files = (file.landed for file in recorded(settings).trip_files().values())
    return any(file.fact("synthetic", "1", partial(is_marked, file)) for file in files)


def _version(settings: Settings) -> str:
    shapes, here = zone_file(settings, ZONE_SHAPES), Path(__file__)
    code = (file.read_text("utf-8") for file in (here, *sorted(here.parent.glob("sql/page/*.sql"))))
    return digest(shapes.digest if shapes else "", *code)


def _zone_map(db: Connection, settings: Settings, zones: Query) -> list[Chart]:
    if not (file := zone_file(settings, ZONE_SHAPES)):
        return []
    try:
        shapes = file.fact("outlines", str(MAP_TOLERANCE_FEET), lambda: zone_outlines(file.path, MAP_TOLERANCE_FEET))
    except BadData as error:
        log.warning("%s The report has no map.", error)
        return []
    rows = sql("page/zone_trips", zones=zones).run(db).fetchall()
    return [Chart("map", "Pickups by zone", "Trips", rows, "Grey zones had no pickups.", shapes)]


def _figures(row: Mapping[str, Any]) -> list[Figure]:
    def shown(name: str, form: str) -> str:
        return "not recorded" if row[name] is None else form.format(row[name])

    rejected_share = row["rejected"] / (row["rejected"] + row["trips"])
    return [
        Figure("Trips", shown("trips", "{:,}"), "billed"),
        Figure("Revenue", shown("revenue", "${:,.2f}"), "paid by passengers"),
        Figure("Average fare", shown("avg_fare", "${:,.2f}"), "of trips that have a fare"),
        Figure("Tip rate", shown("tip_rate", "{:.1%}"), "of fares paid by card"),
        Figure("Rows rejected", shown("rejected", "{:,}"), f"{rejected_share:.2%} of the rows read"),
    ]


TRIPS_SECTION = CustomSection(_section, _version)
