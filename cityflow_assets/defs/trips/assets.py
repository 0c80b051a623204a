"""Trips, from TLC's files to the reports."""

from datetime import timedelta
from functools import partial

from cityflow_assets.defs.trips import tables
from cityflow_assets.defs.trips.page import TRIPS_SECTION
from cityflow_assets.defs.trips.reports import REPORT_STEPS
from cityflow_assets.defs.trips.rules import VALIDATION
from cityflow_assets.defs.trips.sources import TripFiles, ZoneLookup
from cityflow_assets.defs.trips.trip_file import READER_VERSION
from cityflow_assets.model.query import Query
from cityflow_assets.warehouse.steps import Pipeline, Step

sql = partial(Query.from_file, __file__)
trip_files, zone_lookup = TripFiles(), ZoneLookup()
payment_types = sql("payment_types", payment_names=list(tables.PAYMENT_NAMES))

TRIPS = Pipeline(
    "trips",
    "New York taxi and for-hire trips.",
    (
        Step({tables.ZONES: zone_lookup.select}, source=zone_lookup, daily=False),
        Step({tables.PAYMENT_TYPES: payment_types}, daily=False, version=str(tables.PAYMENT_NAMES)),
        Step(
            {
                tables.RAW_TRIPS: partial(trip_files.select, sql_name="raw_trips"),
                tables.STRAY_TRIPS: partial(trip_files.select, sql_name="stray_trips"),
            },
            source=trip_files,
            version=READER_VERSION + sql("raw_trips").sql + sql("stray_trips").sql,
        ),
        VALIDATION,
        *REPORT_STEPS,
    ),
    parts_setting="taxi_types",
    rejected=tables.REJECTED_TRIPS,
    # A month is published about two months after it ends.
    lag=timedelta(days=100),
    page=TRIPS_SECTION,
)
