"""Where trips and zones come from: the landing folder, and TLC's server for what is not landed."""

import re
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import duckdb

from cityflow_assets.days import month_days, month_of
from cityflow_assets.defs.trips.tables import RAW_TRIPS, STRAY_TRIPS, ZONES
from cityflow_assets.defs.trips.trip_file import TripFile, parse_name
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.log import log
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import Landing
from cityflow_assets.sources.reader.layout import Field, Layout
from cityflow_assets.warehouse.batch import Slot
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.query import Query, literal_path, parquet_rows
from cityflow_assets.warehouse.steps import Build, Request, Source
from cityflow_assets.warehouse.tables import Table

ZONE_LOOKUP = "taxi_zone_lookup.csv"
ZONE_SHAPES = "taxi_zones.zip"
NOT_LANDED = "not landed"
AS_TLC_WRITES_IT = re.compile(
    rb'"LocationID","Borough","Zone","service_zone"\r\n(\d{1,3}(,"\w[\w /()\'.-]*(?<! )"){3}\r\n)+'
)
ZONE_LAYOUT = Layout(
    tuple(Field(column.name, column.type, required=column.name != "service_zone") for column in ZONES.columns)
)


def landing(settings: Settings) -> Landing:
    return Landing(settings, "trips")


def land(settings: Settings, files: Sequence[Path], day: date | None) -> None:
    for file in files:
        if not (parse_name(file.name) or file.name.lower() in (ZONE_LOOKUP, ZONE_SHAPES)):
            raise CityFlowError(
                f"{file.name} must have TLC's name, which gives its taxi type and month, "
                f"such as yellow_tripdata_2024-01.parquet or {ZONE_LOOKUP}."
            )
    for file in files:
        landing(settings).land(file, file.name.lower())
    read = {file.name for month in landed_months(settings).values() for file in month.values()}
    for name in sorted({file.name for file in landing(settings).files()} - read - {ZONE_LOOKUP, ZONE_SHAPES}):
        cause = "another file has the same month and type" if parse_name(name) else "it does not have a TLC name"
        log.warning("%s in %s is not loaded: %s.", name, landing(settings).folder, cause)


def month_name(month: date, taxi_type: str) -> str:
    return f"{taxi_type}_tripdata_{month:%Y-%m}.parquet"


def month_url(settings: Settings, month: date, taxi_type: str) -> str:
    return f"{settings.tlc_url.rstrip('/')}/trip-data/{month_name(month, taxi_type)}"


def landed_months(settings: Settings) -> dict[date, dict[str, TripFile]]:
    """By month and taxi type. Of several files for one of them, Parquet comes before CSV."""
    months: dict[date, dict[str, TripFile]] = {}
    for file in sorted(landing(settings).files(), key=lambda file: file.name.lower().endswith(".parquet")):
        if parsed := parse_name(file.name):
            months.setdefault(parsed[0], {})[parsed[1]] = TripFile(file, *parsed)
    return months


class TripFiles(Source):
    def days(self, request: Request) -> Collection[date]:
        days: set[date] = set()
        for month, files in landed_months(request.settings).items():
            for file in (files[each] for each in request.chosen_parts or files if each in files):
                # A file that is unreadable or has no trips stands for its month, so that a run says what is wrong.
                with suppress(BadData):
                    days |= file.rows_by_day.keys() or set(month_days(month))
                    continue
                days |= set(month_days(month))
        return days

    def contents(self, request: Request) -> dict[Slot, str]:
        landed, wanted = self._types(request)
        contents = {Slot(day, each): file.landed.digest for each, file in landed.items() for day in request.days}
        return contents | {Slot(day, each): NOT_LANDED for each in wanted for day in request.days}

    def fetch(self, request: Request) -> None:
        settings, month = request.settings, month_of(request.days[0])
        for taxi_type in self._types(request)[1]:
            name = month_name(month, taxi_type)
            if settings.offline:
                raise CityFlowError(
                    f"{name} is not in {landing(settings).folder}, and CITYFLOW_OFFLINE forbids downloading it."
                )
            landing(settings).download(month_url(settings, month, taxi_type), name, _verify_parquet)
        for file in self._types(request)[0].values():
            for warning in file.warnings():
                log.warning("%s", warning)

    def files(self, build: Build) -> list[str]:
        return [file.name for file in self._files(build)]

    def count(self, build: Build, table: Table, day: date | None) -> int:
        assert day
        return sum(
            file.stray_count if table is STRAY_TRIPS else file.rows_by_day.get(day, 0) for file in self._files(build)
        )

    def select(self, build: Build, sql_name: str) -> Query:
        files = {f"{file.taxi_type}_rows": file.rows() for file in self._files(build)}
        file_rows = Query(" union all ".join(f"select * from {name}" for name in files), **files)
        return Query.beside(__file__, sql_name, file_rows=file_rows)

    def _files(self, build: Build) -> list[TripFile]:
        if "trip_files" not in build.notes:
            landed = landed_months(build.settings).get(month_of(build.batch.days[0]), {})
            if gone := set(build.batch.parts) - landed.keys():
                raise BadData(f"The {', '.join(gone)} file was removed while it was being loaded.")
            build.notes["trip_files"] = [landed[each] for each in build.batch.parts]
        return build.notes["trip_files"]

    def _types(self, request: Request) -> tuple[dict[str, TripFile], list[str]]:
        """The landed files that a request reads, and the types that it must download."""
        months, month = landed_months(request.settings), month_of(request.days[0])
        landed = months.get(month, {})
        if not request.chosen_parts and landed:
            return landed, []
        ledger = request.ledger
        types = (
            request.chosen_parts
            or {slot.part for day in month_days(month) for slot in ledger.entries(RAW_TRIPS, day)}
            or {slot.part for slot in ledger.entries(RAW_TRIPS)}.union(*months.values())
            or {"yellow"}
        )
        # Stored days whose file was cleaned away keep their rows, and are not downloaded again.
        stored = [day for day in request.days if ledger.entries(RAW_TRIPS, day)]
        wanted = [
            each
            for each in sorted(types)
            if each not in landed
            and not all(ledger.entry(RAW_TRIPS, Slot(day, each)) for day in request.days)
            and (request.chosen_parts or len(stored) < len(request.days))
        ]
        return {each: landed[each] for each in types if each in landed}, wanted


class ZoneLookup(Source):
    def contents(self, request: Request) -> dict[Slot, str]:
        if file := landing(request.settings).get(ZONE_LOOKUP):
            return {Slot(None): file.digest}
        stored = request.ledger.entry(ZONES, Slot(None))
        return {} if stored and stored.row_count else {Slot(None): NOT_LANDED}

    def fetch(self, request: Request) -> None:
        if self.contents(request).get(Slot(None)) != NOT_LANDED:
            return
        if fetch_zone_file(request.settings, ZONE_LOOKUP):
            fetch_zone_file(request.settings, ZONE_SHAPES)
        else:
            place = landing(request.settings).folder / ZONE_LOOKUP
            log.warning("There is no zone lookup, so zones show by id. To see their names, put it at %s.", place)

    def files(self, build: Build) -> list[str]:
        return [ZONE_LOOKUP]

    def select(self, build: Build) -> Query:
        file = landing(build.settings).get(ZONE_LOOKUP)
        if file is None:
            return Query("select * from raw.zones limit 0")
        # Importing the general reader takes longer than a day's trips, and TLC's own file does not need it.
        if AS_TLC_WRITES_IT.fullmatch(file.path.read_bytes()):
            return Query.beside(__file__, "tlc_zones", path=literal_path(file.path))
        rows = parquet_rows(file.staged(ZONE_LAYOUT)[0])
        return Query.beside(__file__, "zones", lookup=rows)


def fetch_zone_file(settings: Settings, name: str) -> bool:
    """Download the zone lookup or shapes, if that is needed and works at once. Returns whether it is landed."""
    if not (settings.offline or landing(settings).get(name)):
        verify = _verify_lookup if name == ZONE_LOOKUP else _verify_zip
        try:
            landing(settings).download(f"{settings.tlc_url.rstrip('/')}/misc/{name}", name, verify, patient=False)
        except CityFlowError:
            log.info("%s could not be downloaded.", name)
    return landing(settings).get(name) is not None


def _verify_parquet(path: Path) -> None:
    try:
        with scratch() as db:
            Query("select count(*) from file_rows", file_rows=parquet_rows(path)).run(db)
    except duckdb.Error as error:
        raise BadData(f"{path.name} is truncated, corrupt or not a Parquet file.") from error


def _verify_lookup(path: Path) -> None:
    if b"locationid" not in path.read_bytes()[:100].lower():
        raise BadData(f"{path.name} is not a zone lookup.")


def _verify_zip(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        raise BadData(f"{path.name} is not a zip archive.")
