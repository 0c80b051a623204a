"""The tables and views of the reports on trips. The views read only the stored reports, never the trips."""

from dataclasses import replace
from functools import partial

from cityflow_assets.defs.trips.tables import (
    PAYMENT_TYPES,
    REJECTED_TRIPS,
    TAXI_TYPE,
    TRIP_DATE,
    VALIDATED_TRIPS,
)
from cityflow_assets.model.query import Query
from cityflow_assets.model.tables import Column, Table

sql = partial(Query.from_file, __file__)

SUM, AVERAGE = "DECIMAL(18,2)", "DECIMAL(18,4)"
MONTH = Column("month", "DATE", "The month's first day.")
BOROUGH = Column("borough", "VARCHAR", "The pickup zone's borough; Unknown without the zone lookup.")
ZONE = Column("zone", "VARCHAR", "The zone's name; its id without the zone lookup.")
PICKUP_ID, DROPOFF_ID = map(VALIDATED_TRIPS.column, ("pickup_location_id", "dropoff_location_id"))
PICKUP_HOUR = Column("pickup_hour", "SMALLINT", "The hour of the pickup, 0 to 23.")
TRIP_COUNT = Column("trip_count", "BIGINT", "Billed trips.")
TOTAL_FARE = Column("total_fare", SUM, "Their fares, in dollars; null for fhv, which reports no money.")
AVG_FARE = Column("avg_fare", AVERAGE, "The fare per trip, in dollars.")
TOTAL_TIP = Column("total_tip", SUM, "Their recorded tips, in dollars.")
TOTAL_AMOUNT = Column("total_amount", SUM, "What their passengers paid, in dollars.")
TRIP_MEASURES = (TRIP_COUNT, TOTAL_FARE, AVG_FARE, TOTAL_TIP, TOTAL_AMOUNT)
COVERAGE = (
    Column("days_loaded", "INTEGER", "The period's days that have trips of this taxi type."),
    Column("is_complete", "BOOLEAN", "False if the period is only partly loaded."),
)

REPORT_TOTALS = ("trip_count", "total_fare", "total_amount")


ZONE_DAILY = Table(
    "reports.zone_daily",
    "Trips and revenue by day, taxi type and pickup zone.",
    (TRIP_DATE, TAXI_TYPE, PICKUP_ID, BOROUGH, ZONE, *TRIP_MEASURES),
    key=("trip_date", "taxi_type", "pickup_location_id"),
    day="trip_date",
    part="taxi_type",
    totals=REPORT_TOTALS,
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
    ranking=("payment_type", "trip_count"),
)

# These feed the views and the report page.
daily_intermediate = partial(Table, day="trip_date", part="taxi_type", intermediate=True)
monthly_intermediate = partial(daily_intermediate, day="month", monthly=True)

BOROUGH_HOURLY = daily_intermediate(
    "reports.borough_hourly",
    "Trips by day, taxi type, pickup borough and hour.",
    (TRIP_DATE, TAXI_TYPE, BOROUGH, PICKUP_HOUR, TRIP_COUNT),
    totals=("trip_count",),
)
AIRPORT_DROPOFFS = daily_intermediate(
    "reports.airport_dropoffs",
    "Trips that end at JFK, LaGuardia or Newark, by day and taxi type.",
    (TRIP_DATE, TAXI_TYPE, DROPOFF_ID, TRIP_COUNT, TOTAL_FARE, TOTAL_TIP, TOTAL_AMOUNT),
)
ROUTE_MONTHLY = monthly_intermediate(
    "reports.route_monthly",
    "The 100 pairs of known zones with the most trips, by month and taxi type.",
    (
        MONTH,
        TAXI_TYPE,
        Column("route_rank", "INTEGER", "1 for the month's busiest route; ties go to the lower zone ids."),
        Column("route", "VARCHAR", "The two zones' names."),
        PICKUP_ID,
        DROPOFF_ID,
        TRIP_COUNT,
    ),
)
COMPANY_MONTHLY = monthly_intermediate(
    "reports.company_monthly",
    "Trips and revenue by month, taxi type and company.",
    (
        MONTH,
        TAXI_TYPE,
        Column("company", "VARCHAR", "The high-volume service, fhv's dispatching base, or else the taxi type."),
        TRIP_COUNT,
        TOTAL_FARE,
        TOTAL_AMOUNT,
    ),
    totals=REPORT_TOTALS,
)
REJECTIONS_DAILY = daily_intermediate(
    "reports.rejections_daily",
    "Rejected rows by day, taxi type and reason.",
    (
        TRIP_DATE,
        TAXI_TYPE,
        REJECTED_TRIPS.column("reason"),
        Column("rejected_count", "BIGINT", "Rows that broke this rule first."),
    ),
    totals=("rejected_count",),
)


def view(name: str, description: str, *columns: Column, ranking: tuple[str, str]) -> Table:
    return Table(f"reports.{name}", description, columns, view=sql(name), ranking=ranking)


VIEWS = (
    view(
        "monthly_totals",
        "Trips and revenue by month and taxi type.",
        *(MONTH, TAXI_TYPE, *TRIP_MEASURES, *COVERAGE),
        ranking=("month", "trip_count"),
    ),
    view(
        "weekly_totals",
        "Trips and revenue by week and taxi type.",
        *(Column("week", "DATE", "The week's Monday."), TAXI_TYPE, *TRIP_MEASURES, *COVERAGE),
        ranking=("week", "trip_count"),
    ),
    view(
        "zone_monthly",
        "Trips and revenue by month, taxi type and pickup zone.",
        *(MONTH, TAXI_TYPE, PICKUP_ID, BOROUGH, ZONE, *TRIP_MEASURES, *COVERAGE),
        ranking=("zone", "total_amount"),
    ),
    view(
        "hourly_demand",
        "Trips by taxi type, pickup borough, weekday and hour, over all loaded days.",
        *(TAXI_TYPE, BOROUGH, Column("weekday", "SMALLINT", "1 is Monday, 7 is Sunday."), PICKUP_HOUR, TRIP_COUNT),
        Column("days_loaded", "INTEGER", "The days of this weekday that have trips of this taxi type."),
        Column("avg_trips", AVERAGE, "Trips in this hour on such a day."),
        ranking=("borough", "trip_count"),
    ),
    view(
        "busiest_routes",
        "Each month's 100 busiest routes by taxi type, with their share of its trips.",
        *ROUTE_MONTHLY.columns,
        Column("trip_share", "DOUBLE", "The route's share of the taxi type's trips in the month, 0 to 1."),
        *COVERAGE,
        ranking=("route", "trip_count"),
    ),
    view(
        "airport_daily",
        "Trips from and to JFK, LaGuardia and Newark, by day and taxi type.",
        *(TRIP_DATE, TAXI_TYPE, Column("airport", "VARCHAR", "JFK, LaGuardia or Newark.")),
        Column("direction", "VARCHAR", "`from` or `to` the airport. A trip between airports counts as both."),
        *TRIP_MEASURES,
        ranking=("airport", "trip_count"),
    ),
    view(
        "tip_rates",
        "Tips by month and taxi type, on card payments only, since cash tips are not recorded.",
        *(MONTH, TAXI_TYPE, replace(TRIP_COUNT, description="Trips paid by card."), TOTAL_FARE, TOTAL_TIP),
        Column("avg_tip", AVERAGE, "The tip per trip, in dollars."),
        Column("tip_rate", "DOUBLE", "Tips divided by fares."),
        *COVERAGE,
        ranking=("month", "total_tip"),
    ),
    view(
        "quality_daily",
        "Rejected rows by day, taxi type and reason, with their share of the rows read.",
        *REJECTIONS_DAILY.columns,
        Column("read_count", "BIGINT", "The day's raw rows of this taxi type, kept or rejected."),
        Column("reject_rate", "DOUBLE", "This reason's share of them, 0 to 1."),
        ranking=("reason", "rejected_count"),
    ),
    view(
        "market_share",
        "Each company's share of a month's trips and revenue, among the taxi types that are loaded.",
        *(*COMPANY_MONTHLY.columns, AVG_FARE),
        Column("trip_share", "DOUBLE", "Its share of the month's trips of all types, 0 to 1."),
        Column("trip_share_of_type", "DOUBLE", "Its share of the month's trips of its own type, 0 to 1."),
        Column("revenue_share", "DOUBLE", "Its share of the month's total_amount, 0 to 1; null for fhv."),
        COVERAGE[0],
        replace(COVERAGE[1], description="False if any of the month's taxi types is only partly loaded."),
        ranking=("company", "trip_count"),
    ),
)
