"""Citi Bike's files, with each station placed in a taxi zone."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from cityflow_assets.components.parsing import Parsed, derived
from cityflow_assets.components.source import LandedRows
from cityflow_assets.days import FIRST_DAY, clock_changes, today
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import fetch_zone_file, landing, zone_file
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.query import Connection, Query, parquet_rows
from cityflow_assets.warehouse.steps import Request

OUTSIDE_ZONES = 265
sql = partial(Query.beside, __file__)


class RideFiles(LandedRows):
    def version(self, settings: Settings) -> str:
        shapes = zone_file(settings, ZONE_SHAPES)
        queries = (sql(name).sql for name in ("placed_rides", "stations", "zoned_rides"))
        return digest(super().version(settings), shapes.digest if shapes else "", *queries)

    def fetch(self, request: Request) -> None:
        if not zone_file(request.settings, ZONE_SHAPES) and any(map(self.standing(request).by_day.get, request.days)):
            fetch_zone_file(request, ZONE_SHAPES)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        parsed, shapes = super().parse(file, settings), zone_file(settings, ZONE_SHAPES)
        path = derived(file, self.spec, self.version(settings), partial(_zoned_rides, parsed.path, shapes))
        place = landing(settings).folder / ZONE_SHAPES
        unplaced = [] if shapes else [f"The zones of {file.name} are unknown (264) until the shapes are at {place}."]
        return replace(parsed, path=path, warnings=[*parsed.warnings, *unplaced])


def _zoned_rides(rides: Path, shapes: LandedFile | None, db: Connection) -> Query:
    from cityflow_assets.sources.zone_shapes import zones_of

    placed = sql("placed_rides", file_rides=parquet_rows(rides))
    stations = sql("stations", placed_rides=placed).run(db).fetchall() if shapes else []
    zones = zones_of(shapes.path, [station[1:] for station in stations]) if shapes else []
    forward, back = zip(*map(clock_changes, range(FIRST_DAY.year, today().year + 2)), strict=True)
    return sql(
        "zoned_rides",
        placed_rides=placed,
        places=[station[0] for station in stations],
        zones=[zone or OUTSIDE_ZONES for zone in zones],
        forward=list(forward),
        back=list(back),
    )
