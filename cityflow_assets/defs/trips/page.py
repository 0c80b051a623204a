"""The page's section on trips. It reads only reports, strays, the zone lookup and the ledger."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips import reports
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import zone_file
from cityflow_assets.defs.trips.trip_file import SYNTHETIC, parse_name
from cityflow_assets.defs.zones.zone_shapes import zone_outlines
from cityflow_assets.publish.facts import Fact, daily_from
from cityflow_assets.publish.layout import FATES, QUALITY, STRAYS, Chart, Figure, Grouping, Section
from cityflow_assets.publish.marks import first_day
from cityflow_assets.publish.publication import Publication
from cityflow_assets.publish.sections import SectionKind

MAP_TOLERANCE_FEET = 100
"""About half a pixel, with the whole city in view."""
MOST_DAILY_ZONE_ROWS, MOST_BOROUGH_HOURS = 200_000, 60_000
TRIPS, TRIPS_AND_MONEY = ["trips"], ["trips", "revenue", "fares"]
BY_DAY_OR_ZONE = ["days", "zones"]
CREDIT = "Trip records and zones: NYC Taxi & Limousine Commission. Days and hours are New York's."

TRIP_COUNT = Figure(title="Trips", facts=BY_DAY_OR_ZONE, measure="trips")
REVENUE = Figure(title="Revenue", facts=BY_DAY_OR_ZONE, measure="revenue", style="dollars")
FIGURES = [
    TRIP_COUNT,
    REVENUE,
    Figure(title="Average fare", facts=BY_DAY_OR_ZONE, measure="fares", per="trips", style="dollars"),
    Figure(title="Tip rate on cards", facts=["days"], measure="card_tips", per="card_fares", style="percent"),
]


def _trips(kind: Any, title: str, fact: str, by: str, note: str) -> Chart:
    return Chart(kind=kind, title=title, facts=[fact], measure="trips", by=by, unit="Trips", note=note)


MAP = _trips("map", "Pickups by zone", "zones", "zone", "")
BOROUGHS = _trips("shares", "Pickups by borough", "zones", "borough", "")
HOURS = _trips("hours", "Demand by hour and weekday", "hours", "hour", "Pickups on an average loaded day.")
HOURS["facts"].append("borough hours")
COMPANIES = _trips("ranking", "Largest companies", "companies", "company", "")
CHARTS = [
    Chart(**TRIP_COUNT, kind="time", unit="Trips", note="Billed trips, by the day of their pickup."),
    Chart(**REVENUE, kind="time", unit="Revenue", note="What passengers paid, not counting cash tips."),
    MAP,
    _trips("ranking", "Busiest pickup zones", "zones", "zone", ""),
    HOURS,
    BOROUGHS,
    _trips("shares", "Payment mix", "payments", "payment", ""),
    _trips("ranking", "Airport trips", "airports", "airport", "A trip between airports counts as both."),
    _trips("latest", "Busiest routes", "routes", "dropoff", "Only each month's 100 busiest are kept."),
    COMPANIES,
]

sql = partial(Query.from_file, __file__)


def _section(publication: Publication, pipeline: Pipeline) -> Section | None:
    db, marks, period = publication.db, publication.marks, publication.period

    def fact(name: str, tables: Sequence[Table], labels: list[str], measures: Sequence[str], **more: Any) -> Any:
        columns = ", ".join(map(quoted, ["day", "type", *labels, *measures]))
        rows = Query(f"select {columns} from page_rows", page_rows=sql(f"page/{name.split()[-1]}"))
        own = Fact(rows, ["type", *labels], measures, **more)
        keys = {
            month: digest(mark, rows.text, str((period, first_day(month) < own.daily_from)))
            for month, mark in marks.by_month(*tables).items()
            if first_day(month) >= own.since
        }
        return own.carried(db, period, partial(publication.memo.by_month, f"{pipeline.name} {name}", keys))

    payments, zones, hours = reports.PAYMENT_DAILY, reports.ZONE_DAILY, reports.BOROUGH_HOURLY
    if payments not in marks and zones not in marks:
        return None
    boroughs_since = daily_from(marks.row_counts(hours), MOST_BOROUGH_HOURS, period)
    by_month_before = daily_from(marks.row_counts(zones), MOST_DAILY_ZONE_ROWS, period)
    facts = {
        "days": fact("days", [payments], [], [*TRIPS_AND_MONEY, "card_tips", "card_fares"]),
        "zones": fact("zones", [zones], ["zone"], TRIPS_AND_MONEY, daily_from=by_month_before),
        "payments": fact("payments", [payments], ["payment"], TRIPS),
        "hours": fact("hours", [hours], ["hour"], TRIPS),
        "borough hours": fact("borough hours", [hours], ["borough", "hour"], TRIPS, since=boroughs_since),
        "airports": fact("airports", [zones, reports.AIRPORT_DROPOFFS], ["airport"], TRIPS),
        "routes": fact("routes", [reports.ROUTE_MONTHLY], ["zone", "dropoff"], TRIPS, grain="month"),
        "companies": fact("companies", [reports.COMPANY_MONTHLY], ["company"], TRIPS, grain="month"),
        QUALITY: fact("quality", [payments, reports.REJECTIONS_DAILY], ["cause"], FATES),
        STRAYS: Fact(sql("page/strays"), ["type"], ["stray"], grain="month").carried(db, period),
    }
    shapes, is_synthetic = _shapes(publication.settings), _is_synthetic(publication)
    has_companies = sql("page/for_hire").run(db).fetchall()
    names = {str(zone): f"Zone {zone}" for zone in range(1, 266)} | {"264": "Unknown zone"}
    names |= dict(sql("page/zone_names").run(db).fetchall())
    boroughs = dict(sql("page/zone_boroughs").run(db).fetchall())
    optional = ((MAP, shapes), (BOROUGHS, boroughs), (COMPANIES, has_companies))
    return Section(
        facts=facts,
        figures=FIGURES,
        charts=[each for each in CHARTS if all(has_data for chart, has_data in optional if chart is each)],
        listings=[],
        filters={"type": "Taxi type", "borough": "Pickup borough", "zone": "Pickup zone"},
        groupings={"borough": Grouping(of="zone", values=boroughs, otherwise="Unknown")},
        choice="type",
        calendar="days",
        names={"zone": names},
        shapes=shapes,
        credit="" if is_synthetic else CREDIT,
    )


def _is_synthetic(publication: Publication) -> bool:
    """From the ledger, which outlives the files. Reports that were not rebuilt keep the origin that they had."""
    ((is_marked, has_older_reports),) = sql("page/origin", mark=SYNTHETIC).run(publication.db).fetchall()
    is_synthetic = is_marked or (has_older_reports and bool(publication.memo.last("trips are synthetic")))
    return publication.memo.get("trips are synthetic", str(is_synthetic), lambda: is_synthetic)


def _version(settings: Settings) -> str:
    shapes, here = zone_file(settings, ZONE_SHAPES), Path(__file__)
    code = (file.read_text("utf-8") for file in (here, *sorted(here.parent.glob("sql/page/*.sql"))))
    return digest(shapes.digest if shapes else "", *code)


def _shapes(settings: Settings) -> dict[str, Any]:
    if not (file := zone_file(settings, ZONE_SHAPES)):
        return {}
    try:
        return file.fact("outlines", str(MAP_TOLERANCE_FEET), lambda: zone_outlines(file.path, MAP_TOLERANCE_FEET))
    except BadData as error:
        log.warning("%s The report has no map.", error)
        return {}


TRIPS_SECTION = SectionKind(_section, _version, _is_synthetic, parse_name)
