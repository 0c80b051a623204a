"""Where trips and zones come from: the landing folder, and TLC's server for what is not landed."""

from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import partial
from typing import cast
from weakref import WeakKeyDictionary, ref

from cityflow_assets.days import month_days, month_of
from cityflow_assets.defs.trips import downloads
from cityflow_assets.defs.trips.intake import PIPELINE, TAKEN_BACK, TripIntake
from cityflow_assets.defs.trips.names import ZONE_LOOKUP, ZONE_SHAPES, month_name
from cityflow_assets.defs.trips.tables import COMPANY, RAW_TRIPS, STRAY_TRIPS, ZONES
from cityflow_assets.defs.trips.tlc_columns import FOR_HIRE
from cityflow_assets.defs.trips.trip_file import TripFile, parse_name
from cityflow_assets.defs.trips.versions import zone_rows
from cityflow_assets.deliveries.intake import receive
from cityflow_assets.deliveries.journal import tied_days
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.log import log
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Query
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.source import TO_FETCH, Handover, Receipt, Source, Unsettled
from cityflow_assets.warehouse.steps import Build, Request
from cityflow_assets.warehouse.store import Store

NO_MONTHS = Handover(first=date.max, last=date.min)

_reviews: WeakKeyDictionary[Ledger, list[TripIntake]] = WeakKeyDictionary()


def landing(settings: Settings) -> Landing:
    return Landing(settings, PIPELINE)


def reviewed(settings: Settings, ledger: Ledger, days: Sequence[date] = ()) -> TripIntake:
    """The landing folder as the next run will see it: the months of these days, or all."""
    handover = Handover(first=month_of(days[0]), last=month_of(days[-1])) if days else Handover()
    for intake in _reviews.setdefault(ledger, []):
        if intake.handover in (handover, Handover()) and intake.settings.taxi_types == settings.taxi_types:
            return intake
    # The intake must not keep the ledger alive, whose end is what drops it from here.
    intake = TripIntake(settings, cast(Callable[[], Ledger], ref(ledger)), handover)
    intake.review()
    _reviews[ledger].append(intake)
    return intake


def recorded(settings: Settings) -> TripIntake:
    """The landing folder with no new file judged."""
    return TripIntake(settings, Ledger, NO_MONTHS)


def zone_file(settings: Settings, name: str, ledger: Ledger | None = None) -> LandedFile | None:
    """The current version of the zone lookup or shapes."""
    intake = TripIntake(settings, lambda: ledger or Ledger(), NO_MONTHS)
    intake.review()
    return intake.file(name)


def landed_subjects(settings: Settings) -> set[tuple[date, str]]:
    """The months and taxi types that have a file or a delivery, by their names alone."""
    intake = recorded(settings)
    return set(filter(None, map(parse_name, (*intake.folder, *(each.name for each in intake.current().values())))))


class TripFiles(Source):
    def days(self, request: Request) -> Collection[date]:
        days: set[date] = set()
        intake = reviewed(request.settings, request.ledger)
        for (month, taxi_type), file in intake.trip_files().items():
            if taxi_type in (request.chosen_parts or [taxi_type]):
                # A file that is unreadable or has no trips stands for its month, so that a run says what is wrong.
                own = file.rows_by_day if file.is_readable and file.rows_by_day else month_days(month)
                days.update(set(own).intersection(intake.asked_days((month, taxi_type)) or own))
        return days

    def contents(self, request: Request) -> dict[Slot, str]:
        landed, wanted = self._types(request)
        shapes = reviewed(request.settings, request.ledger, request.days).file(ZONE_SHAPES)
        contents = {Slot(day, each): file.content(shapes) for each, file in landed.items() for day in request.days}
        gone = (Slot(day, each) for each in _taken_back(request, request.days[0]) for day in request.days)
        contents |= {slot: TAKEN_BACK for slot in gone if request.ledger.entry(RAW_TRIPS, slot)}
        return contents | {Slot(day, each): TO_FETCH for each in wanted for day in request.days}

    def chores(self, store: Store, handover: Handover) -> list[Callable[[], object]]:
        return downloads.new_intake(store, handover).chores()

    def receive(self, store: Store, handover: Handover) -> Receipt:
        def review() -> TripIntake:
            intake = downloads.new_intake(store, handover)
            intake.review()
            return intake

        receipt = receive(PIPELINE, store.settings, review)
        intake = downloads.new_intake(store, handover)
        for name in (name for name in intake.folder if intake.why_unread(name) and intake.is_wanted(name)):
            log.warning("%s in %s is not loaded: it %s.", name, intake.landing.folder, intake.why_unread(name))
        for name in downloads.replaced_at_tlc(intake) if handover.asks_server else ():
            if parse_name(name) in intake.current():
                log.info("TLC has replaced %s.", name)
            try:
                receipt += downloads.fetch(store, name, handover)
            except CityFlowError as error:
                log.warning("The earlier %s stays. %s", name, error)
        if handover.asks_server and handover.first and handover.last and not handover.allow_empty:
            receipt += Receipt(downloads.new_intake(store, handover).emptied_months())
        return receipt

    def unsettled(self, request: Request) -> Unsettled:
        return reviewed(request.settings, request.ledger, request.days).unsettled()

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        return tied_days(PIPELINE, settings)

    def fetch(self, request: Request) -> None:
        settings, month = request.settings, month_of(request.days[0])
        landed, wanted = self._types(request)
        for taxi_type in wanted:
            name = month_name(month, taxi_type)
            if settings.offline:
                raise CityFlowError(
                    f"{name} is not in {landing(settings).folder}, and CITYFLOW_OFFLINE forbids downloading it."
                )
            if refused := downloads.fetch(request.store, name, NO_MONTHS, request.days).turned_away:
                raise BadData("\n".join(refused))
            _reviews.pop(request.ledger, None)
        for subject in ((month, taxi_type) for taxi_type in landed):
            asked = reviewed(settings, request.ledger, request.days).asked_days(subject)
            if asked and not set(request.days) <= set(asked):
                receive(PIPELINE, settings, partial(_asking_for, settings, subject, request.days))
        for taxi_type in self._lacking(
            request, self._stored_types(request) - {*landed, *wanted, *_taken_back(request, month)}
        ):
            if not request.chosen_parts:
                log.warning(
                    "%s is gone, so new days of its month get no %s trips.", month_name(month, taxi_type), taxi_type
                )
        for file in (self._types(request)[0] if wanted else landed).values():
            if file.has_coordinates:
                fetch_zone_file(request, ZONE_SHAPES)
            # An unreadable file fails in the transaction, where the failure is recorded against its type.
            for warning in file.warnings() if file.is_readable else ():
                log.warning("%s", warning)

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        intake = recorded(settings)
        return [file.name for name, file in intake.folder.items() if intake.why_unread(name)]

    def files(self, build: Build) -> list[str]:
        return [file.name for file in self._files(build)]

    def file_of(self, build: Build, slot: Slot) -> str | None:
        return next((file.name for file in self._files(build) if file.taxi_type == slot.part), None)

    def events(self, build: Build, slot: Slot, content: str) -> list[Event]:
        assert slot.day
        intake, stored = reviewed(build.settings, build.ledger, [slot.day]), build.ledger.entry(RAW_TRIPS, slot)
        return intake.events((month_of(slot.day), slot.part), slot.day, stored, content)

    def rows_moved(self, build: Build, slot: Slot) -> bool:
        """An undo may leave a day as empty as it was before."""
        content = next((file.landed.digest for file in self._files(build) if file.taxi_type == slot.part), TAKEN_BACK)
        return content == TAKEN_BACK or _ends_in_undo(self.events(build, slot, content))

    def columns_on_demand(self, build: Build) -> set[str]:
        company = [COMPANY.name] if set(FOR_HIRE) & set(build.batch.parts) else []
        return set(company).union(*(file.columns_on_demand for file in self._files(build)))

    def count(self, build: Build, table: Table, day: date | None) -> int:
        assert day
        return sum(
            file.stray_count if table is STRAY_TRIPS else file.rows_by_day.get(day, 0) for file in self._files(build)
        )

    def trips(self, build: Build) -> Query:
        return self._select(build, "raw_trips")

    def strays(self, build: Build) -> Query:
        return self._select(build, "stray_trips")

    def _select(self, build: Build, sql_name: str) -> Query:
        if not self._files(build):
            return Query(f"from {(STRAY_TRIPS if sql_name == 'stray_trips' else RAW_TRIPS).sql_name} limit 0")
        # To keep the order of rows this wide, which source_row tells anyway, DuckDB would use only one or two threads.
        build.db.execute("set session preserve_insertion_order = false")
        shapes = reviewed(build.settings, build.ledger, build.batch.days).file(ZONE_SHAPES)
        files = {f"{file.taxi_type}_rows": file.rows_with_zones(shapes) for file in self._files(build)}
        file_rows = Query(" union all ".join(f"select * from {name}" for name in files), **files)
        return Query.from_file(__file__, sql_name, file_rows=file_rows)

    def _files(self, build: Build) -> list[TripFile]:
        if "trip_files" not in build.notes:
            landed = _month_files(build.settings, build.ledger, build.batch.days[0])
            if gone := set(build.batch.parts) - landed.keys() - _taken_back(build, build.batch.days[0]):
                raise BadData(f"The {', '.join(gone)} file was removed while it was being loaded.")
            build.notes["trip_files"] = [landed[each] for each in build.batch.parts if each in landed]
        return build.notes["trip_files"]

    def _types(self, request: Request) -> tuple[dict[str, TripFile], list[str]]:
        """The landed files that a request reads, and the types that it must download."""
        landed = _month_files(request.settings, request.ledger, request.days[0])
        types = (
            set(request.chosen_parts)
            or self._stored_types(request).union(landed)
            or {
                slot.part
                for slot, each in request.ledger.entries(RAW_TRIPS).items()
                if each.inputs.source != TAKEN_BACK
            }.union(
                taxi_type for _, taxi_type in landed_subjects(request.settings) - taken_back_subjects(request.settings)
            )
            or {"yellow"}
        )
        wanted = self._lacking(request, types - landed.keys() - _taken_back(request, request.days[0]))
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
        if file := zone_file(request.settings, ZONE_LOOKUP, request.ledger):
            return {Slot(None): file.digest}
        if ZONE_LOOKUP in recorded(request.settings).taken_back():
            return {Slot(None): TAKEN_BACK}
        stored = request.ledger.entry(ZONES, Slot(None))
        return {} if stored and stored.row_count else {Slot(None): TO_FETCH}

    def fetch(self, request: Request) -> None:
        if self.contents(request).get(Slot(None)) != TO_FETCH:
            return
        if fetch_zone_file(request, ZONE_LOOKUP):
            fetch_zone_file(request, ZONE_SHAPES)
        else:
            place = landing(request.settings).folder / ZONE_LOOKUP
            log.warning("There is no zone lookup, so zones show by id. To see their names, put it at %s.", place)

    def files(self, build: Build) -> list[str]:
        return [ZONE_LOOKUP]

    def events(self, build: Build, slot: Slot, content: str) -> list[Event]:
        return recorded(build.settings).events(ZONE_LOOKUP, None, build.ledger.entry(ZONES, slot), content)

    def rows_moved(self, build: Build, slot: Slot) -> bool:
        return ZONE_LOOKUP in recorded(build.settings).taken_back()

    def select(self, build: Build) -> Query:
        file = zone_file(build.settings, ZONE_LOOKUP, build.ledger)
        return zone_rows(file) if file else Query("select * from raw.zones limit 0")


def fetch_zone_file(request: Request, name: str) -> bool:
    """Download the zone lookup or shapes, if that is needed and works at once. Returns whether it is landed."""
    if not (request.settings.offline or zone_file(request.settings, name)):
        try:
            downloads.fetch(request.store, name, NO_MONTHS, patient=False)
        except CityFlowError:
            log.info("%s could not be downloaded.", name)
    return zone_file(request.settings, name) is not None


def _ends_in_undo(events: Sequence[Event]) -> bool:
    return any(each.undoes or each.read_as == "mistake" for each in events[-1:])


def taken_back_subjects(settings: Settings) -> set[tuple[date, str]]:
    return {each for each in recorded(settings).taken_back() if isinstance(each, tuple)}


def _taken_back(request: Request | Build, day: date) -> set[str]:
    """The chosen taxi types whose file for this day's month has been taken back."""
    subjects = reviewed(request.settings, request.ledger, [day]).taken_back()
    types = {each[1] for each in subjects if isinstance(each, tuple) and each[0] == month_of(day)}
    return types.intersection(request.chosen_parts or types)


def _asking_for(settings: Settings, subject: tuple[date, str], days: Sequence[date]) -> TripIntake:
    intake = recorded(settings)
    intake.ask_for(subject, days)
    return intake


def _month_files(settings: Settings, ledger: Ledger, day: date) -> dict[str, TripFile]:
    """By taxi type."""
    files = reviewed(settings, ledger, [day]).trip_files(month_of(day))
    return {taxi_type: file for (_, taxi_type), file in files.items()}
