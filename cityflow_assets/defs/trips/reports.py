"""The reports on trips."""

from cityflow_assets.defs.trips.tables import PAYMENT_TYPES, TAXI_TYPE, TRIP_DATE, VALIDATED_TRIPS, ZONES
from cityflow_assets.warehouse.checks import HasRows, Reconciles, non_negative
from cityflow_assets.warehouse.query import Query
from cityflow_assets.warehouse.steps import Step
from cityflow_assets.warehouse.tables import Column, Table

SUM = "DECIMAL(18,2)"
TRIP_MEASURES = (
    Column("trip_count", "BIGINT", "Billed trips."),
    Column("total_fare", SUM, "Their fares, in dollars; null for fhv, which reports no money."),
    Column("avg_fare", "DECIMAL(18,4)", "The fare per trip, in dollars."),
    Column("total_tip", SUM, "Their recorded tips, in dollars."),
    Column("total_amount", SUM, "What their passengers paid, in dollars."),
)
REPORT_TOTALS = ("trip_count", "total_fare", "total_amount")
REPORT_CHECKS = (
    HasRows(),
    non_negative("trip_count"),
    Reconciles(
        "reconciles_with_validated",
        "The report counts every validated trip once, with all its money.",
        VALIDATED_TRIPS,
        {"trip_count": "row_count", "total_fare": "fare_amount", "total_amount": "total_amount"},
    ),
)

ZONE_DAILY = Table(
    "reports.zone_daily",
    "Trips and revenue by day, taxi type and pickup zone.",
    (
        TRIP_DATE,
        TAXI_TYPE,
        VALIDATED_TRIPS.column("pickup_location_id"),
        Column("borough", "VARCHAR", "The zone's borough; Unknown without the zone lookup."),
        Column("zone", "VARCHAR", "The zone's name; its id without the zone lookup."),
        *TRIP_MEASURES,
    ),
    key=("trip_date", "taxi_type", "pickup_location_id"),
    day="trip_date",
    part="taxi_type",
    totals=REPORT_TOTALS,
    checks=REPORT_CHECKS,
    ranking=("zone", "trip_count"),
)
PAYMENT_DAILY = Table(
    "reports.payment_daily",
    "Trips and revenue by day, taxi type and payment type.",
    (
        TRIP_DATE,
        TAXI_TYPE,
        Column("payment_type", "VARCHAR", "How the trips were paid."),
        PAYMENT_TYPES.column("payment_type_id"),
        *TRIP_MEASURES,
    ),
    key=("trip_date", "taxi_type", "payment_type"),
    day="trip_date",
    part="taxi_type",
    totals=REPORT_TOTALS,
    checks=REPORT_CHECKS,
    ranking=("payment_type", "trip_count"),
)

REPORT_STEPS = (
    Step({ZONE_DAILY: Query.beside(__file__, "zone_daily")}, (VALIDATED_TRIPS, ZONES)),
    Step({PAYMENT_DAILY: Query.beside(__file__, "payment_daily")}, (VALIDATED_TRIPS, PAYMENT_TYPES)),
)
