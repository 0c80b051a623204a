"""TLC's early files, which have coordinates in place of zones: yellow 2009-2010, and CSV before 2016-07."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query
from cityflow_assets.defs.trips.tlc_columns import COORDINATE_COLUMNS, MONEY
from cityflow_assets.defs.zones.placing import PLACING_VERSION, with_row_zones
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.reader.layout import Field, header_key

EARLY_HEADERS = {
    "vendor_id": ("vendor_name",),
    "pickup_datetime": ("trip_pickup_datetime",),
    "dropoff_datetime": ("trip_dropoff_datetime",),
    "rate_code_id": ("rate_code",),
    "store_and_fwd_flag": ("store_and_forward",),
    "fare_amount": ("fare_amt",),
    "extra": ("surcharge",),
    "tip_amount": ("tip_amt",),
    "tolls_amount": ("tolls_amt",),
    "total_amount": ("total_amt",),
}
CODES_OF_WORDS: dict[str, dict[str, int]] = {
    # TLC lists no code for DDS, so it gets the first free one.
    "vendor_id": {"CMT": 1, "VTS": 2, "DDS": 3},
    "payment_type": {"CRD": 1, "CRE": 1, "CAS": 2, "CSH": 2, "NO": 3, "NOC": 3, "DIS": 4, "UNK": 5},
    "rate_code_id": {},
}
"""The codes that are read as text. Only a word's first three letters count, since some months have no more."""
ZONES = ("pickup_location_id", "dropoff_location_id")

sql = partial(Query.from_file, __file__)
COORDINATES_VERSION = digest("1", str(EARLY_HEADERS), str(CODES_OF_WORDS), PLACING_VERSION, sql("zoned_trips").sql)
"""Raise the number when a file with coordinates would give other rows. Other files are not rebuilt for it."""


def names_coordinates(headers: str) -> bool:
    names = (name for column in COORDINATE_COLUMNS for name in (column.name, *column.aliases))
    return any(header_key(name) in header_key(headers) for name in names)


def early_fields(todays: Iterable[Field]) -> list[Field]:
    def early(field: Field) -> Field:
        # Amounts are written as floats, such as 8.9000000000000004, which are slow to read as decimals.
        type = "VARCHAR" if field.name in CODES_OF_WORDS else "DOUBLE" if field.type == MONEY else field.type
        return replace(field, type=type, aliases=(*field.aliases, *EARLY_HEADERS.get(field.name, ())))

    coordinates = (Field(each.name, each.type, each.aliases, required=True) for each in COORDINATE_COLUMNS)
    return [*(early(field) for field in todays if field.name not in ZONES), *coordinates]


def in_todays_codes(column_name: str, value: str) -> str:
    """The SQL for an early file's value as today's files would write it."""
    text = f"nullif(trim({value}::varchar), '')"
    if column_name == "store_and_fwd_flag":
        return f"case try_cast({text} as double) when 0 then 'N' when 1 then 'Y' else {text} end"
    if codes := CODES_OF_WORDS.get(column_name):
        cases = " ".join(f"when '{word}' then {code}" for word, code in codes.items())
        return f"case upper(trim(left({text}, 3))) {cases} else try_cast({text} as smallint) end"
    return value


def with_zones(trips: Query, file: LandedFile, shapes: LandedFile | None) -> Query:
    """Every row of a file, with the zones of its coordinates."""
    if shapes is None:
        raise BadData(
            f"{file.name} has coordinates, which need TLC's zone shapes, and those are not landed and could not be "
            "downloaded; get taxi_zones.zip from TLC, and run `cityflow run trips taxi_zones.zip`."
        )
    positions = Query(f"select {', '.join(each.name for each in COORDINATE_COLUMNS)} from trips", trips=trips)
    return sql("zoned_trips", placed_trips=with_row_zones(trips, positions, file, COORDINATES_VERSION, shapes))
