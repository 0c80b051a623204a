"""Where trips and zones come from: deliveries, and TLC's server for what has not been delivered."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.days import month_days, month_of, next_month, today
from cityflow_assets.core.errors import BadData, CityFlowError, NotPublished
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import TO_FETCH, Handover, Origin, Readable, Request, Source, Survey
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips import downloads
from cityflow_assets.defs.trips.names import ZONE_LOOKUP, ZONE_SHAPES, month_name
from cityflow_assets.defs.trips.tables import COMPANY, RAW_TRIPS, STRAY_TRIPS, ZONES
from cityflow_assets.defs.trips.tlc_columns import FOR_HIRE
from cityflow_assets.defs.trips.trip_file import TripFile, parse_name
from cityflow_assets.defs.trips.versions import NO_MONTHS, PIPELINE, TlcVersions, zone_rows
from cityflow_assets.deliveries.intake import EVERYTHING, Deliveries
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.review import Review

TAKEN_BACK = "taken back"
"""The content of a slot whose only version has been taken back. It is stored empty."""


class Month:
    """The files of one month, as the next run will see them."""

    def __init__(self, versions: TlcVersions, day: date) -> None:
        files, month = versions.files(month_of(day)), month_of(day)
        self.shapes = files.get(ZONE_SHAPES)
        self.files = {each[1]: TripFile(file, *each) for each, file in files.items() if isinstance(each, tuple)}
        """By taxi type."""
        self.taken_back = {each[1] for each in versions.taken_back() if isinstance(each, tuple) and each[0] == month}


class TripFiles(Deliveries[TlcVersions], Source):
    downloads = True

    def __init__(self) -> None:
        super().__init__(PIPELINE, RAW_TRIPS, ZONES)

    def judge(self, settings: Settings, handover: Handover, stored: Stored) -> TlcVersions:
        return TlcVersions(settings, handover, stored)

    def receive(self, store: Readable, handover: Handover) -> list[str]:
        turned_away = super().receive(store, handover)
        for parsed in filter(None, (parse_name(file.name) for file in handover.files)):
            downloads.ask_for(store.settings, parsed, month_days(parsed[0]))  # A FILE stands for its whole month.
        versions = self.review(store, handover).judge
        for name in (name for name in versions.folder if versions.why_unread(name) and versions.is_wanted(name)):
            log.warning(
                "%s in %s is not loaded: it %s.", name, versions.journal.landing.folder, versions.why_unread(name)
            )
        for name in downloads.replaced_at_tlc(versions) if handover.asks_server else ():
            if parse_name(name) in versions.current():
                log.info("TLC has replaced %s.", name)
            try:
                turned_away += downloads.fetch(store, name, handover)
            except CityFlowError as error:
                log.warning("The earlier %s stays. %s", name, error)
        if handover.asks_server and handover.first and handover.last and not handover.allow_empty:
            turned_away += _emptied_months(self.review(store, handover).judge)
        return turned_away

    def survey(self, request: Request) -> Survey:
        return replace(self._reviewed(request, request.days).survey(), days=request.days or self._days(request))

    def _days(self, request: Request) -> Collection[date]:
        days: set[date] = set()
        versions = self._reviewed(request, ()).judge
        current = versions.current()
        for subject, landed in versions.files().items():
            if isinstance(subject, tuple) and subject[1] in (request.chosen_parts or subject[1:]):
                # A file that is unreadable or has no trips stands for its month, so that a run says what is wrong.
                file = TripFile(landed, *subject)
                own = file.rows_by_day if file.is_readable and file.rows_by_day else month_days(subject[0])
                days.update(set(own).intersection(downloads.asked_days(current.get(subject)) or own))
        return days

    def contents(self, request: Request) -> dict[Slot, str]:
        month = self._month(request, request.days[0])
        landed, wanted = self._types(request, month)
        contents = {each: file.content(month.shapes) for each, file in landed.items()} | dict.fromkeys(wanted, TO_FETCH)
        gone = (Slot(day, each) for each in month.taken_back for day in request.days)
        return {
            **{
                slot: TAKEN_BACK
                for slot in gone
                if request.ledger.entry(RAW_TRIPS, slot) and slot.part in (request.chosen_parts or [slot.part])
            },
            **{Slot(day, each): content for each, content in contents.items() for day in request.days},
        }

    def provide(self, request: Request) -> bool:
        settings, first = request.settings, month_of(request.days[0])
        landed, wanted = self._types(request, month := self._month(request, first))
        for name in map(partial(month_name, first), wanted):
            if next_month(first) > today():
                raise NotPublished(f"{name} is not out yet: TLC publishes a month about two months after its end.")
            if settings.offline:
                folder = self.landing(settings).folder
                raise CityFlowError(f"{name} is not in {folder}, and CITYFLOW_OFFLINE forbids downloading it.")
            if refused := downloads.fetch(request.store, name, NO_MONTHS, request.days):
                raise BadData("\n".join(refused))
            self._reviews.pop(request.ledger, None)
        for taxi_type in landed:
            downloads.ask_for(settings, (first, taxi_type), request.days)
        gone = self._stored_types(request) - {*landed, *wanted, *month.taken_back}
        for taxi_type in () if request.chosen_parts else self._lacking(request, gone):
            log.warning(
                "%s is gone, so new days of its month get no %s trips.", month_name(first, taxi_type), taxi_type
            )
        for file in self._types(request, self._month(request, first))[0].values():
            if file.has_coordinates:
                fetch_zone_file(request, ZONE_SHAPES)
            # An unreadable file fails in the transaction, where the failure is recorded against its type.
            for warning in file.warnings() if file.is_readable else ():
                log.warning("%s", warning)
        return True

    def origins(self, request: Request) -> dict[Slot, Origin]:
        origins, files = {}, self._files(request, request.days[0], request.chosen_parts)
        versions = self._reviewed(request, request.days[:1]).judge
        for slot in (Slot(day, part) for part in request.chosen_parts for day in request.days):
            assert slot.day
            file, columns = files.get(slot.part), [COMPANY.name] * (slot.part in FOR_HIRE)
            name, stored = month_name(slot.day, slot.part), request.ledger.entry(RAW_TRIPS, slot)
            events = versions.events(name, slot.day, stored, file.landed.digest if file else TAKEN_BACK)
            if not file:
                origins[slot] = Origin(None, events, {}, columns, may_be_emptied=True)
                continue
            rows = {RAW_TRIPS.name: file.rows_by_day.get(slot.day, 0), STRAY_TRIPS.name: file.stray_count}
            # An undo may leave a day as empty as it was before.
            is_undone = any(each.undoes or each.read_as == "mistake" for each in events[-1:])
            origins[slot] = Origin(file.name, events, rows, columns + file.columns_on_demand, is_undone)
        return origins

    def trips(self, build: Build) -> Query:
        return self._select(build, RAW_TRIPS, "raw_trips")

    def strays(self, build: Build) -> Query:
        return self._select(build, STRAY_TRIPS, "stray_trips")

    def _select(self, build: Build, table: Table, sql_name: str) -> Query:
        if not (landed := self._files(build, build.batch.days[0], build.batch.parts)):
            return Query(f"from {table.sql_name} limit 0")
        # To keep the order of rows this wide, which source_row tells anyway, DuckDB would use only one or two threads.
        build.db.execute("set session preserve_insertion_order = false")
        shapes = self._month(build, build.batch.days[0]).shapes
        files = {f"{file.taxi_type}_rows": file.rows_with_zones(shapes) for file in landed.values()}
        file_rows = Query(" union all ".join(f"select * from {name}" for name in files), **files)
        return Query.from_file(__file__, sql_name, file_rows=file_rows)

    def _reviewed(self, request: Request | Build, days: Sequence[date]) -> Review[TlcVersions]:
        """Of the months of these days, or of all."""
        months = Handover(first=month_of(days[0]), last=month_of(days[-1])) if days else EVERYTHING
        return self.reviewed(request.settings, request.ledger, handover=months)

    def _month(self, request: Request | Build, day: date) -> Month:
        return Month(self._reviewed(request, [day]).judge, day)

    def _files(self, request: Request | Build, day: date, taxi_types: Collection[str]) -> dict[str, TripFile]:
        month = self._month(request, day)
        if gone := set(taxi_types) - month.files.keys() - month.taken_back:
            raise BadData(f"The {', '.join(gone)} file was removed while it was being loaded.")
        return {each: month.files[each] for each in taxi_types if each in month.files}

    def _types(self, request: Request, month: Month) -> tuple[dict[str, TripFile], list[str]]:
        """The files that a request reads, and the types that it must download."""
        types = set(request.chosen_parts) or self._stored_types(request).union(month.files)
        if not types:
            in_use = months_in_use(request.settings, request.ledger)
            types = {taxi_type for _, taxi_type in in_use} or {"yellow"}
        wanted = self._lacking(request, types - month.files.keys() - month.taken_back)
        # A type that nobody chose is not downloaded for days that are stored, nor insisted on offline.
        all_stored = all(request.ledger.entries(RAW_TRIPS, day) for day in request.days)
        if not request.chosen_parts and (all_stored or (month.files and request.settings.offline)):
            wanted = []
        return {each: month.files[each] for each in types if each in month.files}, wanted

    def _stored_types(self, request: Request) -> set[str]:
        return {slot.part for day in month_days(request.days[0]) for slot in request.ledger.entries(RAW_TRIPS, day)}

    def _lacking(self, request: Request, types: Collection[str]) -> list[str]:
        stored = partial(request.ledger.entry, RAW_TRIPS)
        return [each for each in sorted(types) if not all(stored(Slot(day, each)) for day in request.days)]


class ZoneLookup(Source):
    """Its deliveries are among those of trips."""

    downloads = True

    def contents(self, request: Request) -> dict[Slot, str]:
        if file := zone_file(request.settings, ZONE_LOOKUP, request.ledger):
            return {Slot(None): file.digest}
        if ZONE_LOOKUP in TlcVersions(request.settings).taken_back():
            return {Slot(None): TAKEN_BACK}
        return {} if request.ledger.row_count(ZONES) else {Slot(None): TO_FETCH}

    def provide(self, request: Request) -> bool:
        if self.contents(request).get(Slot(None)) != TO_FETCH:
            return True
        if fetch_zone_file(request, ZONE_LOOKUP):
            fetch_zone_file(request, ZONE_SHAPES)
        else:
            place = zone_place(request.settings, ZONE_LOOKUP)
            log.warning("There is no zone lookup, so zones show by id. To see their names, put it at %s.", place)
        return True

    def origins(self, request: Request) -> dict[Slot, Origin]:
        versions, slot = TlcVersions(request.settings), Slot(None)
        events = versions.events(
            ZONE_LOOKUP, None, request.ledger.entry(ZONES, slot), self.contents(request).get(slot, "")
        )
        return {slot: Origin(ZONE_LOOKUP, events, may_be_emptied=ZONE_LOOKUP in versions.taken_back())}

    def select(self, build: Build) -> Query:
        file = zone_file(build.settings, ZONE_LOOKUP, build.ledger)
        return zone_rows(file) if file else Query("select * from raw.zones limit 0")


def zone_file(settings: Settings, name: str, ledger: Ledger | None = None) -> LandedFile | None:
    """The current version of the zone lookup or shapes."""
    return Review(TlcVersions(settings, stored=Stored(known=ledger))).of_everything().judge.files().get(name)


def zone_place(settings: Settings, name: str) -> str:
    return str(open_landing(settings, PIPELINE).folder / name)


def fetch_zone_file(request: Request, name: str) -> bool:
    """Download the zone lookup or shapes, if that is needed and works at once. Returns whether it is landed."""
    if not (request.settings.offline or zone_file(request.settings, name)):
        try:
            downloads.fetch(request.store, name, NO_MONTHS, patient=False)
        except CityFlowError:
            log.info("%s could not be downloaded.", name)
    return zone_file(request.settings, name) is not None


def months_in_use(settings: Settings, ledger: Ledger) -> set[tuple[date, str]]:
    """The months and taxi types that are stored or delivered. A type whose files have all been taken back has none."""
    versions = TlcVersions(settings)
    found = {(month_of(slot.day), slot.part) for slot in ledger.entries(RAW_TRIPS) if slot.day}
    found.update(
        filter(None, map(parse_name, (*versions.folder, *(each.name for each in versions.current().values()))))
    )
    types = {taxi_type for _, taxi_type in found - versions.taken_back().keys()}
    return {each for each in found if each[1] in types}


def _emptied_months(versions: TlcVersions) -> list[str]:
    """A message for each month of a requested range that an undo has left without any file."""
    months = {
        each[0] for each in versions.current() if isinstance(each, tuple) and versions.is_wanted(month_name(*each))
    }
    return [
        f"{each.name} was taken back, so its month has no trips. "
        f"`cityflow undo trips {each.events[-1].id}` restores it."
        for subject, each in versions.taken_back().items()
        if isinstance(subject, tuple) and subject[0] not in months and versions.is_wanted(each.name)
    ]
