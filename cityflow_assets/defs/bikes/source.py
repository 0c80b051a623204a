"""Citi Bike's files, with each station placed in a taxi zone."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from cityflow_assets.core.days import FIRST_DAY, clock_changes, today
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query, parquet_rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Request
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import fetch_zone_file, zone_file, zone_place
from cityflow_assets.defs.zones.placing import PLACING_VERSION, with_row_zones, zones_at
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.rows.parsing import Parsed, derived
from cityflow_assets.deliveries.rows.source import LandedRows
from cityflow_assets.store.connections import release_memory

LARGE_BYTES = 2**25
QUERIES = ("cleaned_rides", "stations", "undocked_positions", "placed_rides", "unplaced_rides", "zoned_rides")
sql = partial(Query.from_file, __file__)


class RideFiles(LandedRows):
    def version(self, settings: Settings) -> str:
        shapes = zone_file(settings, ZONE_SHAPES)
        queries = (sql(name).sql for name in QUERIES)
        return digest(super().version(settings), shapes.digest if shapes else "", PLACING_VERSION, *queries)

    def fetch(self, request: Request) -> None:
        if not zone_file(request.settings, ZONE_SHAPES) and any(map(self.standing(request).on, request.days)):
            fetch_zone_file(request, ZONE_SHAPES)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        parsed, shapes = super().parse(file, settings), zone_file(settings, ZONE_SHAPES)
        path = derived(file, self.spec, self.version(settings), partial(_zoned_rides, file, parsed.path, shapes))
        if path.stat().st_size > LARGE_BYTES:
            release_memory()
        place = zone_place(settings, ZONE_SHAPES)
        unplaced = [] if shapes else [f"The zones of {file.name} are unknown (264) until the shapes are at {place}."]
        return replace(parsed, path=path, warnings=[*parsed.warnings, *unplaced])


def _zoned_rides(file: LandedFile, rides: Path, shapes: LandedFile | None, db: Connection) -> Query:
    # source_row records the order. Writing the rows in that order would make DuckDB hold many of them in memory.
    db.execute("set session preserve_insertion_order = false")
    cleaned = sql("cleaned_rides", file_rides=parquet_rows(rides))
    if shapes:
        stations = sql("stations", cleaned_rides=cleaned).to_arrow(db)
        zones = zones_at(stations["longitude"].combine_chunks(), stations["latitude"].combine_chunks(), shapes)
        undocked = sql("undocked_positions", cleaned_rides=cleaned)
        own = with_row_zones(cleaned, undocked, file, digest(rides.name, undocked.text), shapes)
        placed = sql("placed_rides", rides_with_own_zones=own, station_zones=stations.append_column("zone", zones))
    else:
        placed = sql("unplaced_rides", cleaned_rides=cleaned)
    forward, back = zip(*map(clock_changes, range(FIRST_DAY.year, today().year + 2)), strict=True)
    return sql("zoned_rides", placed_rides=placed, forward=list(forward), back=list(back))
