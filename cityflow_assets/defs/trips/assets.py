"""The assets of trips: raw trips, validated trips, and the reports on them.

Each step names its assets with the SELECT of each, the assets that they depend on, and their checks. A table with a
key is also checked for null and repeated keys. The columns are in `tables.py`, and a report's are with its SELECT in
`sql/<name>.sql`. In Dagster all of them are one subsettable multi-asset, partitioned by day, which the `warehouse` IO
manager writes.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial

from cityflow_assets.core.checks import (
    HasRows,
    MatchesSource,
    Reconciles,
    RejectRate,
    UsualRows,
    non_negative,
    not_null,
)
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Pipeline, Step, views
from cityflow_assets.defs.trips import rules
from cityflow_assets.defs.trips.page import TRIPS_SECTION
from cityflow_assets.defs.trips.reports import (
    AIRPORT_DROPOFFS,
    BOROUGH_HOURLY,
    COMPANY_MONTHLY,
    PAYMENT_DAILY,
    REJECTIONS_DAILY,
    ROUTE_MONTHLY,
    VIEWS,
    ZONE_DAILY,
    selects,
)
from cityflow_assets.defs.trips.sources import TripFiles, ZoneLookup
from cityflow_assets.defs.trips.tables import (
    DURATION,
    PAYMENT_NAMES,
    PAYMENT_TYPES,
    RAW_TRIPS,
    REJECTED_TRIPS,
    STORED_ONCE,
    STRAY_TRIPS,
    VALIDATED_TRIPS,
    ZONES,
)
from cityflow_assets.defs.trips.trip_file import READER_VERSION

sql = partial(Query.from_file, __file__)
trip_files, zone_lookup = TripFiles(), ZoneLookup()

ADDS_UP_TO_RAW = Reconciles(
    "reconciles_with_raw",
    "Validated and rejected rows add up to the raw ones, in number and in money.",
    RAW_TRIPS,
    {name: name for name in ("row_count", "fare_amount", "total_amount")},
    plus=REJECTED_TRIPS,
)
COUNTS_EVERY_TRIP = Reconciles(
    "reconciles_with_validated",
    "The report counts every validated trip once.",
    VALIDATED_TRIPS,
    {"trip_count": "row_count"},
)
COUNTS_EVERY_TRIP_AND_DOLLAR = Reconciles(
    "reconciles_with_validated",
    "The report counts every validated trip once, in number and in money.",
    VALIDATED_TRIPS,
    {"trip_count": "row_count", "total_fare": "fare_amount", "total_amount": "total_amount"},
)
COUNTS_EVERY_REJECTION = Reconciles(
    "reconciles_with_rejected",
    "The report counts every rejected row once.",
    REJECTED_TRIPS,
    {"rejected_count": "row_count"},
)

zones = Step(
    {ZONES: zone_lookup.select},
    source=zone_lookup,
    daily=False,
    checks={
        ZONES: [HasRows(description="The zone lookup is at landing/trips/taxi_zone_lookup.csv.", may_be_empty=True)]
    },
)

payment_types = Step(
    {PAYMENT_TYPES: sql("payment_types", payment_names=list(PAYMENT_NAMES))},
    daily=False,
    version=str(PAYMENT_NAMES),
    checks={PAYMENT_TYPES: [not_null("payment_type_name")]},
)

raw_trips = Step(
    {RAW_TRIPS: trip_files.trips, STRAY_TRIPS: trip_files.strays},
    source=trip_files,
    version=READER_VERSION + sql("raw_trips").sql + sql("stray_trips").sql + STORED_ONCE.extended.text,
    checks={RAW_TRIPS: [HasRows(), MatchesSource(), UsualRows(by_part=True)], STRAY_TRIPS: [MatchesSource()]},
)

validated_trips = Step(
    {REJECTED_TRIPS: rules.rejected, VALIDATED_TRIPS: STORED_ONCE.validated_rows},
    deps=(RAW_TRIPS,),
    settings=("max_trip_hours", "max_trip_miles", "max_reject_rate"),
    version=rules.VERSION,
    checks={REJECTED_TRIPS: [RejectRate(source=RAW_TRIPS)], VALIDATED_TRIPS: [HasRows(), ADDS_UP_TO_RAW]},
)

zone_reports = Step(
    selects(BOROUGH_HOURLY, AIRPORT_DROPOFFS, ROUTE_MONTHLY, ZONE_DAILY),
    deps=(VALIDATED_TRIPS, ZONES),
    checks={
        BOROUGH_HOURLY: [COUNTS_EVERY_TRIP],
        ZONE_DAILY: [HasRows(), non_negative("trip_count"), COUNTS_EVERY_TRIP_AND_DOLLAR],
    },
)

payment_reports = Step(
    selects(COMPANY_MONTHLY, REJECTIONS_DAILY, PAYMENT_DAILY),
    deps=(VALIDATED_TRIPS, REJECTED_TRIPS, PAYMENT_TYPES),
    checks={
        COMPANY_MONTHLY: [COUNTS_EVERY_TRIP_AND_DOLLAR],
        REJECTIONS_DAILY: [COUNTS_EVERY_REJECTION],
        PAYMENT_DAILY: [HasRows(), non_negative("trip_count"), COUNTS_EVERY_TRIP_AND_DOLLAR],
    },
)

report_views = views(*VIEWS, deps=(*zone_reports.tables, *payment_reports.tables))


def with_own_rules(own: Mapping[str, str]) -> list[Step]:
    with_own = {**validated_trips.selects, REJECTED_TRIPS: partial(rules.rejected_with_own_rules, own)}
    validation = replace(validated_trips, selects=with_own, version=rules.VERSION + sql("own_rules").sql + repr(own))
    return [validation if step is validated_trips else step for step in TRIPS.steps]


TRIPS = Pipeline(
    "trips",
    "New York taxi and for-hire trips.",
    (zones, payment_types, raw_trips, validated_trips, zone_reports, payment_reports, report_views),
    parts_setting="taxi_types",
    rejected=REJECTED_TRIPS,
    # A month is published about two months after it ends.
    lag=timedelta(days=100),
    rule_rows=replace(RAW_TRIPS, columns=(*RAW_TRIPS.columns, DURATION)),
    with_rules=with_own_rules,
    page=TRIPS_SECTION,
    deliveries=trip_files,
)
