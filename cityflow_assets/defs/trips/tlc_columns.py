"""The columns of TLC's files: their names here, their names there, and which taxi types have them."""

from dataclasses import dataclass, replace
from typing import get_args

from cityflow_assets.core.settings import TaxiType
from cityflow_assets.core.tables import Column

TAXI_TYPES: tuple[str, ...] = tuple(sorted(get_args(TaxiType)))
CABS = ("yellow", "green")
FOR_HIRE = ("fhvhv", "fhv")
PRICED = (*CABS, "fhvhv")
MONEY = "DECIMAL(9,2)"
SELDOM_CHANGING = (
    "trip_date", "taxi_type", "rate_code_id", "mta_tax", "tolls_amount", "ehail_fee", "improvement_surcharge",
    "trip_type", "congestion_surcharge", "airport_fee", "cbd_congestion_fee",
)  # fmt: skip


def compressed(*columns: Column) -> tuple[Column, ...]:
    """The columns, each with the compression that suits it."""
    return tuple(replace(column, compression=_compression(column)) for column in columns)


def _compression(column: Column) -> str:
    if column.name in SELDOM_CHANGING:
        return "rle"
    return {"VARCHAR": "", "DOUBLE": "alp"}.get(column.type, "bitpacking")


@dataclass(frozen=True)
class TlcColumn(Column):
    parts: tuple[str, ...] = ()
    """The taxi types whose files have it, if not all."""
    aliases: tuple[str, ...] = ()
    """TLC's names, where they differ by more than letter case and underscores."""
    required_for: tuple[str, ...] = ()
    expected_for: tuple[str, ...] = ()
    """Types whose files get a warning if they lack it."""
    is_code: bool = False
    """An unreadable code counts as a missing one. Any other unreadable value rejects its row."""


def _money(name: str, description: str, *aliases: str, on_demand: bool = False) -> TlcColumn:
    return TlcColumn(name, MONEY, f"{description}, in dollars.", on_demand=on_demand, aliases=aliases)


def _for_hire(name: str, type: str, description: str, parts: tuple[str, ...], *, is_code: bool = False) -> TlcColumn:
    return TlcColumn(name, type, description, on_demand=True, parts=parts, is_code=is_code)


def _fhvhv(name: str, type: str, description: str) -> TlcColumn:
    return _for_hire(name, type, description, ("fhvhv",))


def _degrees(name: str, description: str, alias: str) -> TlcColumn:
    return TlcColumn(name, "DOUBLE", f"{description}, in early files; 0 if unknown.", aliases=(alias,), on_demand=True)


COORDINATE_COLUMNS = (
    _degrees("pickup_longitude", "The longitude where the trip began", "start_lon"),
    _degrees("pickup_latitude", "The latitude where the trip began", "start_lat"),
    _degrees("dropoff_longitude", "The longitude where the trip ended", "end_lon"),
    _degrees("dropoff_latitude", "The latitude where the trip ended", "end_lat"),
)
TODAYS_COLUMNS = (
    TlcColumn("vendor_id", "SMALLINT", "The technology provider that sent the record.", is_code=True),
    TlcColumn(
        "pickup_datetime", "TIMESTAMP", "When the trip began, in New York time.",
        aliases=("tpep_pickup_datetime", "lpep_pickup_datetime", "pickup_date"), required_for=TAXI_TYPES,
    ),
    TlcColumn(
        "dropoff_datetime", "TIMESTAMP", "When the trip ended, in New York time.",
        aliases=("tpep_dropoff_datetime", "lpep_dropoff_datetime"), required_for=PRICED,
    ),
    TlcColumn("passenger_count", "SMALLINT", "Passengers, as the driver entered them."),
    TlcColumn("trip_distance", "DOUBLE", "Distance in miles.", aliases=("trip_miles",), expected_for=PRICED),
    TlcColumn("rate_code_id", "SMALLINT", "The rate in effect at the end of the trip.", is_code=True),
    TlcColumn("store_and_fwd_flag", "VARCHAR", "Y if the vehicle held the record before sending it."),
    TlcColumn(
        "pickup_location_id", "SMALLINT", "The taxi zone where the trip began.",
        aliases=("PULocationID", "locationID"), required_for=PRICED, expected_for=("fhv",), is_code=True,
    ),
    TlcColumn(
        "dropoff_location_id", "SMALLINT", "The taxi zone where the trip ended.",
        aliases=("DOLocationID",), required_for=PRICED, is_code=True,
    ),
    TlcColumn("payment_type", "SMALLINT", "A code of raw.payment_types.", expected_for=CABS, is_code=True),
    TlcColumn(
        "fare_amount", MONEY, "The metered fare, or fhvhv's base passenger fare, in dollars.",
        aliases=("base_passenger_fare",), required_for=PRICED,
    ),
    _money("extra", "Rush-hour, overnight and other extras"),
    _money("mta_tax", "The MTA tax"),
    TlcColumn("tip_amount", MONEY, "The tip, in dollars, unless it was cash.", aliases=("tips",), expected_for=PRICED),
    _money("tolls_amount", "Tolls", "tolls"),
    _money("ehail_fee", "The e-hail fee of green cabs", on_demand=True),
    _money("improvement_surcharge", "The improvement surcharge"),
    TlcColumn("total_amount", MONEY, "What the passenger paid, in dollars, less any cash tip.", required_for=CABS),
    TlcColumn(
        "trip_type", "SMALLINT", "For green cabs: 1 is a street hail, 2 a dispatch.",
        on_demand=True, is_code=True,
    ),
    _money("congestion_surcharge", "New York State's congestion surcharge"),
    _money("airport_fee", "The airport fee"),
    _money("cbd_congestion_fee", "The congestion relief zone's fee, charged from 2025", on_demand=True),
    TlcColumn("request_source", "VARCHAR", "How the trip was requested, reported from 2026-06.", on_demand=True),
    _fhvhv("hvfhs_license_num", "VARCHAR", "The licence of the high-volume service."),
    _for_hire("dispatching_base_num", "VARCHAR", "The base that dispatched the trip.", FOR_HIRE),
    _fhvhv("originating_base_num", "VARCHAR", "The base that took the request."),
    _fhvhv("request_datetime", "TIMESTAMP", "When the passenger asked for the trip."),
    _fhvhv("on_scene_datetime", "TIMESTAMP", "When the driver arrived."),
    _fhvhv("trip_time", "INTEGER", "The trip's seconds, as the service reports them."),
    _fhvhv("bcf", MONEY, "The Black Car Fund's charge, in dollars."),
    _fhvhv("sales_tax", MONEY, "Sales tax, in dollars."),
    _fhvhv("driver_pay", MONEY, "The driver's pay without tolls and tips, in dollars."),
    _fhvhv("shared_request_flag", "VARCHAR", "Y if the passenger agreed to share."),
    _fhvhv("shared_match_flag", "VARCHAR", "Y if the trip was shared."),
    _fhvhv("access_a_ride_flag", "VARCHAR", "Y if the trip was made for the MTA."),
    _fhvhv("wav_request_flag", "VARCHAR", "Y if a wheelchair-accessible vehicle was asked for."),
    _fhvhv("wav_match_flag", "VARCHAR", "Y if the vehicle was wheelchair-accessible."),
    _for_hire("sr_flag", "SMALLINT", "1 if the trip was part of a shared ride.", ("fhv",), is_code=True),
    _for_hire("affiliated_base_number", "VARCHAR", "The base that the vehicle belongs to.", ("fhv",)),
)  # fmt: skip
TLC_COLUMNS = (*TODAYS_COLUMNS, *COORDINATE_COLUMNS)
UNREADABLE = Column(
    "unreadable_value", "VARCHAR", "The first source value that fits no type, and is stored as null.", on_demand=True
)
