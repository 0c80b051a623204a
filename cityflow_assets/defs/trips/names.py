"""The names of TLC's files, here and on its server."""

from datetime import date
from functools import cache
from typing import TypeAlias

from cityflow_assets.core.settings import Settings
from cityflow_assets.defs.trips.trip_file import parse_name
from cityflow_assets.deliveries.landing.folder import INBOX

ZONE_LOOKUP = "taxi_zone_lookup.csv"
ZONE_SHAPES = "taxi_zones.zip"

Subject: TypeAlias = tuple[date, str] | str
"""What a file is a version of: a month and taxi type, or one of the two zone files."""


@cache
def subject_of(name: str) -> Subject | None:
    base_name = name.rpartition("/")[2] if name.startswith(INBOX) else name
    return base_name if base_name in (ZONE_LOOKUP, ZONE_SHAPES) else parse_name(name)


def precedence(name: str) -> tuple[bool, bool, bool, str]:
    """Of several files for one month and type: the top folder's, and Parquet before CSV before CSV.gz."""
    return "/" not in name, name.lower().endswith(".parquet"), name.lower().endswith(".csv"), name


def month_name(month: date, taxi_type: str) -> str:
    return f"{taxi_type}_tripdata_{month:%Y-%m}.parquet"


def url_of(settings: Settings, name: str) -> str:
    return f"{settings.tlc_url.rstrip('/')}/{'trip-data' if parse_name(name) else 'misc'}/{name}"
