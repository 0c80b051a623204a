"""The page's section on trips. It reads only reports, strays, the zone lookup and the ledger."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips import reports
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import zone_file
from cityflow_assets.defs.trips.trip_file import SYNTHETIC
from cityflow_assets.defs.zones.zone_shapes import zone_outlines
from cityflow_assets.publish.facts import Fact, daily_from
from cityflow_assets.publish.layout import QUALITY, STRAYS, Chart, CustomSection, Figure, Grouping, Material, Section
from cityflow_assets.publish.marks import first_day

MAP_TOLERANCE_FEET = 100
"""About half a pixel, with the whole city in view."""
MOST_DAILY_ZONE_ROWS, MOST_BOROUGH_HOURS = 200_000, 60_000
COUNT, MONEY = "BIGINT", "DECIMAL(18,2)"
TRIPS = {"trips": COUNT}
TRIPS_AND_MONEY = TRIPS | {"revenue": MONEY, "fares": MONEY}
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


def _section(material: Material, pipeline: Pipeline) -> Section | None:
    def fact(name: str, tables: Sequence[Table], labels: Sequence[str], measures: dict[str, str], **more: Any) -> Any:
        own = Fact(sql(f"page/{name.split()[-1]}"), ["type", *labels], measures, **more)
        keys = {
            month: digest(mark, own.rows.sql, str(first_day(month) < own.daily_from))
            for month, mark in material.marks.by_month(*tables).items()
            if first_day(month) >= own.since
        }
        blocks = partial(own.blocks, material.db, material.period)
        return own.with_blocks(material.memo.by_month(f"{pipeline.name} {name}", keys, blocks))

    payments, zones, hours = reports.PAYMENT_DAILY, reports.ZONE_DAILY, reports.BOROUGH_HOURLY
    boroughs_since = daily_from(material.marks.row_counts(hours), MOST_BOROUGH_HOURS, material.period)
    strays = Fact(sql("page/strays"), ["type"], {"stray": COUNT}, grain="month")
    by_month_before = daily_from(material.marks.row_counts(zones), MOST_DAILY_ZONE_ROWS, material.period)
    fates = dict.fromkeys(("read", "kept", "rejected", "skipped"), COUNT)
    facts = {
        "days": fact("days", [payments], [], TRIPS_AND_MONEY | {"card_tips": MONEY, "card_fares": MONEY}),
        "zones": fact("zones", [zones], ["zone"], TRIPS_AND_MONEY, daily_from=by_month_before),
        "payments": fact("payments", [payments], ["payment"], TRIPS),
        "hours": fact("hours", [hours], ["hour"], TRIPS),
        "borough hours": fact("borough hours", [hours], ["borough", "hour"], TRIPS, since=boroughs_since),
        "airports": fact("airports", [zones, reports.AIRPORT_DROPOFFS], ["airport"], TRIPS),
        "routes": fact("routes", [reports.ROUTE_MONTHLY], ["zone", "dropoff"], TRIPS, grain="month"),
        "companies": fact("companies", [reports.COMPANY_MONTHLY], ["company"], TRIPS, grain="month"),
        QUALITY: fact("quality", [payments, reports.REJECTIONS_DAILY], ["cause"], fates),
        STRAYS: strays.with_blocks(strays.blocks(material.db, material.period)),
    }
    if payments not in material.marks and zones not in material.marks:
        return None
    shapes, is_synthetic = _shapes(material.settings), _is_synthetic(material)
    has_companies = sql("page/for_hire").run(material.db).fetchall()
    names = {str(zone): f"Zone {zone}" for zone in range(1, 266)} | {"264": "Unknown zone"}
    names |= dict(sql("page/zone_names").run(material.db).fetchall())
    boroughs = dict(sql("page/zone_boroughs").run(material.db).fetchall())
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


def _is_synthetic(material: Material) -> bool:
    """From the ledger, which outlives the files. Reports that were not rebuilt keep the origin that they had."""
    ((is_marked, has_older_reports),) = sql("page/origin", mark=SYNTHETIC).run(material.db).fetchall()
    is_synthetic = is_marked or (has_older_reports and bool(material.memo.last("trips are synthetic")))
    return material.memo.get("trips are synthetic", str(is_synthetic), lambda: is_synthetic)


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


TRIPS_SECTION = CustomSection(_section, _version, _is_synthetic)
