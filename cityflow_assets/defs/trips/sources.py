"""Where trips and zones come from: the landing folder, and TLC's server for what is not landed."""

import re
import zipfile
from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import partial
from operator import attrgetter
from pathlib import Path

import duckdb

from cityflow_assets.days import FIRST_DAY, month_days, month_of, today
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
from cityflow_assets.warehouse.steps import TO_FETCH, Build, Request, Source
from cityflow_assets.warehouse.tables import Table

ZONE_LOOKUP = "taxi_zone_lookup.csv"
ZONE_SHAPES = "taxi_zones.zip"
AS_TLC_WRITES_IT = re.compile(
    rb'"LocationID","Borough","Zone","service_zone"\r\n(\d{1,3}(,"\w[\w /()\'.-]*(?<! )"){3}\r\n)+'
)
ZONE_LAYOUT = Layout(
    tuple(Field(column.name, column.type, required=column.name != "service_zone") for column in ZONES.columns)
)


def landing(settings: Settings) -> Landing:
    return Landing(settings, "trips")


def land(settings: Settings, files: Sequence[Path], day: date | None) -> list[str]:
    reasons = {file: _why_unwelcome(settings, file.name.lower()) for file in files}
    for file in (file for file in files if not reasons[file]):
        landing(settings).land(file, file.name.lower())
    for name in TripFiles().unread(settings, ()):
        log.warning("%s in %s is not loaded: it %s.", name, landing(settings).folder, _why_unwelcome(settings, name))
    return [f"{file.name} {reason}." for file, reason in reasons.items() if reason]


def _why_unwelcome(settings: Settings, name: str) -> str:
    """Why a run would not read a file of this name; empty if it would."""
    if name in (ZONE_LOOKUP, ZONE_SHAPES):
        return ""
    if not (parsed := parse_name(name)):
        return f"must have TLC's name, such as yellow_tripdata_2024-01.parquet or {ZONE_LOOKUP}"
    month, taxi_type = parsed
    if not FIRST_DAY <= month <= today():
        return f"is for a month outside the partitions, {FIRST_DAY} through today"
    if settings.taxi_types and taxi_type not in settings.taxi_types:
        return f"is of a taxi type that is not chosen; add {taxi_type} to --taxi-types"
    rival = landed_month(settings, month).get(taxi_type)
    if rival and _precedence(rival.name) > _precedence(name):
        return f"would give way to {rival.name}; move that out of {landing(settings).folder} first"
    return ""


def _precedence(name: str) -> tuple[bool, bool, bool, str]:
    """Of several files for one month and type: the top folder's, and Parquet before CSV before CSV.gz."""
    return "/" not in name, name.lower().endswith(".parquet"), name.lower().endswith(".csv"), name


def month_name(month: date, taxi_type: str) -> str:
    return f"{taxi_type}_tripdata_{month:%Y-%m}.parquet"


def month_url(settings: Settings, month: date, taxi_type: str) -> str:
    return f"{settings.tlc_url.rstrip('/')}/trip-data/{month_name(month, taxi_type)}"


def landed_months(settings: Settings, pattern: str = "*") -> dict[date, dict[str, TripFile]]:
    """By month and taxi type."""
    months: dict[date, dict[str, TripFile]] = {}
    for file in sorted(landing(settings).files(pattern), key=lambda file: _precedence(file.name)):
        if parsed := parse_name(file.name):
            months.setdefault(parsed[0], {})[parsed[1]] = TripFile(file, *parsed)
    return months


def landed_month(settings: Settings, month: date) -> dict[str, TripFile]:
    """By taxi type. Asked for every month of a range, so it leaves the other months' files alone."""
    return landed_months(settings, f"*_{month:%Y-%m}.*").get(month, {})


class TripFiles(Source):
    def days(self, request: Request) -> Collection[date]:
        days: set[date] = set()
        for month, files in landed_months(request.settings).items():
            for file in (files[each] for each in request.chosen_parts or files if each in files):
                # A file that is unreadable or has no trips stands for its month, so that a run says what is wrong.
                days.update(file.rows_by_day if file.is_readable and file.rows_by_day else month_days(month))
        return days

    def contents(self, request: Request) -> dict[Slot, str]:
        landed, wanted = self._types(request)
        contents = {Slot(day, each): file.landed.digest for each, file in landed.items() for day in request.days}
        return contents | {Slot(day, each): TO_FETCH for each in wanted for day in request.days}

    def chores(self, settings: Settings, first: date, last: date) -> list[Callable[[], object]]:
        files = [
            file
            for month, by_type in sorted(landed_months(settings).items())
            for file in by_type.values()
            if month_of(first) <= month <= last and file.taxi_type in (settings.taxi_types or by_type)
            # Parsing text would import modules, which two threads cannot safely do at once.
            if file.name.lower().endswith(".parquet") and file.landed.is_large_and_new
        ]
        # Planning needs every digest, whereas a survey has time until its month is loaded.
        return [partial(attrgetter(fact), file) for fact in ("landed.digest", "unusual") for file in files]

    def fetch(self, request: Request) -> None:
        settings, month = request.settings, month_of(request.days[0])
        landed, wanted = self._types(request)
        for taxi_type in wanted:
            name = month_name(month, taxi_type)
            if settings.offline:
                raise CityFlowError(
                    f"{name} is not in {landing(settings).folder}, and CITYFLOW_OFFLINE forbids downloading it."
                )
            landing(settings).download(month_url(settings, month, taxi_type), name, _verify_parquet)
        for taxi_type in self._lacking(request, self._stored_types(request) - {*landed, *wanted}):
            if not request.chosen_parts:
                log.warning(
                    "%s is gone, so new days of its month get no %s trips.", month_name(month, taxi_type), taxi_type
                )
        for file in (self._types(request)[0] if wanted else landed).values():
            # An unreadable file fails in the transaction, where the failure is recorded against its type.
            for warning in file.warnings() if file.is_readable else ():
                log.warning("%s", warning)

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        months = (files for month, files in landed_months(settings).items() if FIRST_DAY <= month <= today())
        read = {file.name for files in months for part, file in files.items() if part in (chosen_parts or files)}
        return [file.name for file in landing(settings).files() if file.name not in {*read, ZONE_LOOKUP, ZONE_SHAPES}]

    def files(self, build: Build) -> list[str]:
        return [file.name for file in self._files(build)]

    def unusual(self, build: Build) -> set[str]:
        return {name for file in self._files(build) for name in file.unusual}

    def count(self, build: Build, table: Table, day: date | None) -> int:
        assert day
        return sum(
            file.stray_count if table is STRAY_TRIPS else file.rows_by_day.get(day, 0) for file in self._files(build)
        )

    def select(self, build: Build, sql_name: str) -> Query:
        # To keep the order of rows this wide, which source_row tells anyway, DuckDB would use only one or two threads.
        build.db.execute("set session preserve_insertion_order = false")
        files = {f"{file.taxi_type}_rows": file.rows() for file in self._files(build)}
        file_rows = Query(" union all ".join(f"select * from {name}" for name in files), **files)
        return Query.beside(__file__, sql_name, file_rows=file_rows)

    def _files(self, build: Build) -> list[TripFile]:
        if "trip_files" not in build.notes:
            landed = landed_month(build.settings, month_of(build.batch.days[0]))
            if gone := set(build.batch.parts) - landed.keys():
                raise BadData(f"The {', '.join(gone)} file was removed while it was being loaded.")
            build.notes["trip_files"] = [landed[each] for each in build.batch.parts]
        return build.notes["trip_files"]

    def _types(self, request: Request) -> tuple[dict[str, TripFile], list[str]]:
        """The landed files that a request reads, and the types that it must download."""
        landed = landed_month(request.settings, month_of(request.days[0]))
        types = (
            set(request.chosen_parts)
            or self._stored_types(request).union(landed)
            or {slot.part for slot in request.ledger.entries(RAW_TRIPS)}.union(
                *landed_months(request.settings).values()
            )
            or {"yellow"}
        )
        wanted = self._lacking(request, types - landed.keys())
        # A type that nobody chose is not downloaded for days that are stored, nor insisted on offline.
        all_stored = all(request.ledger.entries(RAW_TRIPS, day) for day in request.days)
        if not request.chosen_parts and (all_stored or (landed and request.settings.offline)):
            wanted = []
        return {each: landed[each] for each in types if each in landed}, wanted

    def _stored_types(self, request: Request) -> set[str]:
        return {slot.part for day in month_days(request.days[0]) for slot in request.ledger.entries(RAW_TRIPS, day)}

    def _lacking(self, request: Request, types: Collection[str]) -> list[str]:
        stored = partial(request.ledger.entry, RAW_TRIPS)
        return [each for each in sorted(types) if not all(stored(Slot(day, each)) for day in request.days)]


class ZoneLookup(Source):
    def contents(self, request: Request) -> dict[Slot, str]:
        if file := landing(request.settings).get(ZONE_LOOKUP):
            return {Slot(None): file.digest}
        stored = request.ledger.entry(ZONES, Slot(None))
        return {} if stored and stored.row_count else {Slot(None): TO_FETCH}

    def fetch(self, request: Request) -> None:
        if self.contents(request).get(Slot(None)) != TO_FETCH:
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
