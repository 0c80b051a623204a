"""The raw and validated tables of trips."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import Place
from cityflow_assets.core.query import Query
from cityflow_assets.core.tables import Column, StoredOnce, Table, enum
from cityflow_assets.defs.trips.tlc_columns import TAXI_TYPES, TLC_COLUMNS, UNREADABLE, compressed

PAYMENT_NAMES = ("flex_fare", "credit_card", "cash", "no_charge", "dispute", "unknown", "voided_trip")
"""In the order of TLC's codes, from 0."""
PAYMENT_TYPE = enum(PAYMENT_NAMES)

TRIP_DATE = Column("trip_date", "DATE", "The day of the pickup.")
TAXI_TYPE = Column("taxi_type", enum(TAXI_TYPES), "The kind of service, and so the file that the row is from.")
SOURCE_ROW = Column("source_row", "INTEGER", "The row's number in its file, from 1.")
DURATION = Column("duration_seconds", "INTEGER", "Real elapsed time, also across a clock change.")
COMPANY = Column("company", "VARCHAR", "The high-volume service, or for fhv the dispatching base.", on_demand=True)
ROW_KEY = ("trip_date", "taxi_type", "source_row")
MONEY_TOTALS = ("fare_amount", "total_amount")

public_table = partial(Table, public=True)


def _selected_by(name: str) -> dict[str, Any]:
    """The SQL file that the UI shows for a table."""
    return {"sql": Query.from_file(__file__, name).sql, "place": Place(Path(__file__).parent / "sql" / f"{name}.sql")}


_RAW_TRIPS = public_table(
    "raw.trips",
    "Every row of TLC's files that was picked up in its file's month, typed but otherwise unchanged.",
    compressed(TRIP_DATE, TAXI_TYPE, SOURCE_ROW, *TLC_COLUMNS, UNREADABLE),
    key=ROW_KEY,
    key_is_sequence=True,
    day="trip_date",
    time="pickup_datetime",
    part="taxi_type",
    totals=MONEY_TOTALS,
    **_selected_by("raw_trips"),
)
STRAY_TRIPS = public_table(
    "raw.stray_trips",
    "Rows whose pickup is missing or outside their file's month. They are stored per file, not per day.",
    (
        *_RAW_TRIPS.columns,
        Column("source_file", "VARCHAR", "The file's name."),
        Column("source_month", "DATE", "The first day of the file's month."),
    ),
    day="source_month",
    monthly=True,
    part="taxi_type",
    companion=True,
)
ZONES = public_table(
    "raw.zones",
    "TLC's taxi zone lookup.",
    (
        Column("location_id", "SMALLINT", "The zone's id in trip records."),
        Column("borough", "VARCHAR", "The borough."),
        Column("zone", "VARCHAR", "The zone's name."),
        Column("service_zone", "VARCHAR", "Which cabs may pick up there."),
    ),
    key=("location_id",),
    **_selected_by("zones"),
)
PAYMENT_TYPES = public_table(
    "raw.payment_types",
    "TLC's payment codes.",
    (
        Column("payment_type_id", "SMALLINT", "The code in trip records."),
        Column("payment_type_name", "VARCHAR", "Its name."),
    ),
    key=("payment_type_id",),
    **_selected_by("payment_types"),
)

_TIMES = (TRIP_DATE, TAXI_TYPE, SOURCE_ROW, *map(_RAW_TRIPS.column, ("pickup_datetime", "dropoff_datetime")))
_AMOUNTS = tuple(map(_RAW_TRIPS.column, ("trip_distance", "fare_amount", "tip_amount", "total_amount")))
_ZONES = (
    Column("pickup_location_id", "SMALLINT", "The taxi zone where the trip began; 264 if missing or unlisted."),
    Column("dropoff_location_id", "SMALLINT", "The taxi zone where the trip ended; 264 if missing or unlisted."),
)

REJECTED_TRIPS = public_table(
    "validated.rejected_trips",
    "Raw trips that break a trip rule, each with the first rule that it breaks.",
    compressed(
        *_TIMES,
        Column("reason", "VARCHAR", "The rule."),
        replace(DURATION, type="BIGINT"),
        *_ZONES,
        *_AMOUNTS,
        replace(UNREADABLE, on_demand=False),
    ),
    key=ROW_KEY,
    key_is_sequence=True,
    day="trip_date",
    time="pickup_datetime",
    part="taxi_type",
    totals=MONEY_TOTALS,
    **_selected_by("rejected_trips"),
)
_VALIDATED_TRIPS = public_table(
    "validated.trips",
    "Billed trips: the raw trips that pass every trip rule.",
    compressed(
        *_TIMES,
        DURATION,
        *_ZONES,
        _RAW_TRIPS.column("passenger_count"),
        Column("payment_type_name", PAYMENT_TYPE, "How the trip was paid; unknown if missing or unlisted."),
        *_AMOUNTS,
        COMPANY,
    ),
    key=ROW_KEY,
    key_is_sequence=True,
    day="trip_date",
    time="pickup_datetime",
    part="taxi_type",
    totals=MONEY_TOTALS,
)

_payment_names = Query(f"select {list(PAYMENT_NAMES)}::{PAYMENT_TYPE}[] as payment_names")
STORED_ONCE = StoredOnce(
    _RAW_TRIPS,
    REJECTED_TRIPS,
    _VALIDATED_TRIPS,
    extended=Query.from_file(__file__, "extended_trips", payment_names=_payment_names),
    cleaned=Query.from_file(__file__, "cleaned_trips"),
)
RAW_TRIPS = replace(_RAW_TRIPS, stored_once=STORED_ONCE)
VALIDATED_TRIPS = replace(_VALIDATED_TRIPS, stored_once=STORED_ONCE)
