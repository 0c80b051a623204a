"""A landing folder as the source of a raw table. Each file name is a part of its days."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import date, timedelta
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path
from weakref import WeakKeyDictionary

import duckdb

from cityflow_assets.days import day_range
from cityflow_assets.deliveries.events import Events
from cityflow_assets.deliveries.intake import receive
from cityflow_assets.deliveries.journal import Journal, tied_days
from cityflow_assets.deliveries.retention import close, closed_in
from cityflow_assets.errors import CityFlowError
from cityflow_assets.file_sources.filing import Filed, Stamp
from cityflow_assets.file_sources.holdings import Holdings, StoredRows
from cityflow_assets.file_sources.intake import RowIntake
from cityflow_assets.file_sources.parsing import Parsed, derived, layout_of, read, transformed
from cityflow_assets.file_sources.pruned_days import day_digests, keep_keys
from cityflow_assets.file_sources.references import PythonIn
from cityflow_assets.file_sources.row_values import has_whole_key, key_of
from cityflow_assets.file_sources.spec import SourceSpec
from cityflow_assets.file_sources.validation import last_of_each_key
from cityflow_assets.log import log
from cityflow_assets.model.batch import WHOLE, Batch, Slot
from cityflow_assets.model.query import Connection, Query, parquet_rows, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.ledger import Ledger, digest
from cityflow_assets.warehouse.source import Handover, Receipt, Source, Unsettled
from cityflow_assets.warehouse.steps import Build, Request
from cityflow_assets.warehouse.store import Store

READER_VERSION = "4"
"""Raise it when the same file would give other rows."""
NO_ROWS = "no rows"
LONGEST_PAUSE = timedelta(days=62)
"""The days of a longer one are not stored as empty days, or one mistyped year would bring thousands."""


class LandedRows(Source):
    """A subclass, named as `source` in a spec, can override `parse`, `version` and `fetch`."""

    needs_whole_ledger = False

    def __init__(self, spec: SourceSpec, folder: Path, table: Table) -> None:
        self.spec, self.table = spec, table
        self.transform = PythonIn(folder, spec.transform) if spec.transform else None
        self.code = digest(READER_VERSION, self.transform.version if self.transform else "", str(spec.date))
        if spec.source and not (subclass := PythonIn(folder, spec.source)).is_shipped:
            self.code = digest(self.code, subclass.version)
        if spec.key_spans_days:
            # Which row of a key a file keeps depends on the key and on the rules.
            key = key_of(spec), has_whole_key(spec), str(spec.key_spans_rows)
            self.code = digest(self.code, *key, *spec.rules.values())
        self.row_day = f"{quoted(spec.date) if spec.date else 'null'}::date"
        self._reviews: WeakKeyDictionary[Ledger, RowIntake] = WeakKeyDictionary()
        self._loading: WeakKeyDictionary[Ledger, Holdings] = WeakKeyDictionary()
        self._latest: Holdings | None = None
        layout_of(spec)
        if not self.transform and not spec.source and any(column.computed for column in spec.columns):
            raise CityFlowError("A computed column needs a transform.")

    def version(self, settings: Settings) -> str:
        """Changes whenever `parse` may give other rows for the same file."""
        types = (each.type + " optional" * each.optional for each in self.spec.columns)
        return digest(self.code, repr(layout_of(self.spec, settings)), *types)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        computed_date = any(each.computed and each.name == self.spec.date for each in self.spec.columns)
        parsed = read(file, layout_of(self.spec, settings), None if computed_date else self.spec.date)
        if not self.transform:
            return parsed
        rows = partial(transformed, parsed.path, file.name, self.spec, self.transform)
        path = derived(file, self.spec, self.version(settings), rows)
        return replace(parsed, path=path, dated=parsed.dated or computed_date)

    def rows_of(self, file: LandedFile, settings: Settings) -> Parsed:
        """The parsed file. With `key_spans_days`, the rows that give way to a later one have that as their problem."""
        parsed, spec = self.parse(file, settings), self.spec
        if not spec.key_spans_days:
            return parsed
        file_rows = parquet_rows(parsed.path)
        day = "" if spec.day == spec.date else f"{self.row_day} as {quoted(spec.day)},"
        as_raw = f"select *, {day} $source_file as source_file, null::timestamp as landed_at from file_rows"
        rows = partial(
            last_of_each_key, spec, self.table, file_rows, Query(as_raw, file_rows=file_rows, source_file=file.name)
        )
        version = digest(self.code, self.version(settings))
        return replace(parsed, path=derived(file, spec, version, rows, "last_of_key"))

    def landing(self, settings: Settings) -> Landing:
        return Landing(settings, self.spec.name)

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(each.lower(), self.spec.path.lower()) for each in (name, name.rpartition("/")[2]))

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        return [file.name for file in self.landing(settings).files() if not self.matches(file.name)]

    def receive(self, store: Store, handover: Handover) -> Receipt:
        return receive(self.spec.name, store.settings, partial(self._review, store, handover))

    def provide(self, request: Request) -> None:
        """A subclass's `fetch` may simply put files into the landing folder."""

        def states() -> dict[str, object]:
            return {file.name: file.state for file in self.landing(request.settings).files()}

        if self.fetches and (days := self.open_days(request)):
            before = states()
            self.fetch(replace(request, days=days))
            if states() != before:
                self.receive(request.store, Handover())

    def open_days(self, request: Request) -> list[date]:
        closed = closed_in(self.landing(request.settings))
        return [day for day in request.days if day not in closed.days]

    def close_days(self, store: Store, days: Sequence[date], before: date) -> None:
        digests: dict[date, set[str]] = {}
        if days:
            with store.read() as db:
                digests = day_digests(db, self.spec, rows := Batch(tuple(days)).rows(self.table))
                if self.spec.key_spans_days:
                    keep_keys(db, self.spec, rows, self.landing(store.settings))
        close(self.landing(store.settings), digests, before)

    def intake(self, store: Store, handover: Handover) -> RowIntake:
        return RowIntake(self, store.settings, partial(self._stored_rows, store), handover)

    def holdings(self, settings: Settings, journal: Journal, stored: StoredRows) -> Holdings:
        earlier = (
            self._latest if self._latest and self._latest.journal.landing.folder == journal.landing.folder else None
        )
        self._latest = Holdings(self, settings, journal, stored, earlier)
        return self._latest

    def forget(self, settings: Settings) -> None:
        self._latest = None
        self.landing(settings).remember("contents", {})

    def standing(self, request: Request | Build) -> Holdings:
        """A transaction loads only what is recorded. A plan also counts the files that the next run will take in."""
        if isinstance(request, Request) and request.db is None:
            return self._reviewed(request).holdings
        if request.ledger not in self._loading:
            journal = Journal(self.landing(request.settings))
            self._loading[request.ledger] = self.holdings(request.settings, journal, partial(nullcontext, request.db))
        return self._loading[request.ledger]

    def unsettled(self, request: Request) -> Unsettled:
        return self._reviewed(request).unsettled()

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        return tied_days(self.spec.name, settings)

    def days(self, request: Request) -> Collection[date]:
        holdings = self.standing(request)
        days = {day for day, filed in holdings.by_day.items() if filed} | request.ledger.days(self.table)
        if not days:
            # Files that hold just a header stand for a day without rows.
            days = {each.day_of_file for each in holdings.filed.values()}
        pauses = ((before, after) for before, after in pairwise(sorted(days)) if after - before <= LONGEST_PAUSE)
        return days.union(*starmap(day_range, pauses)).difference(holdings.closed.days)

    def has_nothing(self, request: Request) -> bool:
        journal = Journal(self.landing(request.settings))
        return not (any(each.counts for each in journal) or request.ledger.row_count(self.table))

    def contents(self, request: Request) -> dict[Slot, str]:
        holdings = self.standing(request)
        holdings.require_one_currency()
        contents: dict[Slot, str] = {}
        for day in (day for day in request.days if day not in holdings.closed.days):
            stamps: dict[Slot, list[str]] = {}
            for _, filed in sorted(holdings.by_day.get(day, {}).items()):
                stamps.setdefault(Slot(day, filed.delivery.name), []).append(filed.stamps[day])
            stored = request.ledger.entries(self.table, day)
            contents |= dict.fromkeys(stored or ([] if stamps else [Slot(day)]), NO_ROWS)
            contents |= {slot: "; ".join(each) for slot, each in stamps.items()}
            for slot, entry in stored.items():
                if entry.row_count and entry.inputs.source != contents[slot]:
                    self._require_record(holdings.journal, slot, entry.inputs.source)
        return contents

    def files(self, build: Build) -> list[str]:
        return [part for part in build.batch.parts if part != WHOLE]

    def file_of(self, build: Build, slot: Slot) -> str | None:
        return slot.part or None

    def events(self, build: Build, slot: Slot, content: str) -> list[Event]:
        if slot.part == WHOLE:
            return []
        stored = build.ledger.entry(self.table, slot)
        before, after = (
            set() if each == NO_ROWS else {(stamp.landed_at, stamp.rows) for stamp in Stamp.parse(each)}
            for each in (stored.inputs.source if stored and stored.row_count else NO_ROWS, content)
        )
        holdings = self.standing(build)
        events = build.notes.get("events") or build.notes.setdefault("events", Events(holdings.journal))
        changed = filter(None, (events.by_arrival.get(landed_at) for landed_at, _ in before ^ after))
        return [each._replace(read_with=holdings.version) for each in events.behind(changed, slot.day, stored)]

    def count(self, build: Build, table: Table, day: date | None) -> int:
        assert day
        return sum(filed.rows[day] for filed in self._filed(build, day))

    def rows_moved(self, build: Build, slot: Slot) -> bool:
        # Only a recorded delivery takes rows away, and that was judged when it arrived.
        return True

    def select(self, build: Build) -> Query:
        days = [(filed, day) for day in build.batch.days for filed in self._filed(build, day)]
        if not days:
            return Query(f"select * from {self.table.sql_name} limit 0")
        for filed, day in days:
            if (filed.contents.warnings or filed.contents.notes) and day == min(filed.stamps):
                for note in filed.contents.notes:
                    log.info("%s", note)
                for warning in filed.contents.warnings:
                    log.warning("%s", warning)
        return Query("select * exclude (source_delivery) from delivered", delivered=self.standing(build).rows(days))

    def _filed(self, build: Build, day: date) -> list[Filed]:
        parts = build.notes.get("parts") or build.notes.setdefault("parts", set(build.batch.parts))
        return [each for each in self.standing(build).by_day.get(day, {}).values() if each.delivery.name in parts]

    def _reviewed(self, request: Request) -> RowIntake:
        if request.ledger not in self._reviews:
            has_rows = request.ledger.row_count(self.table) > 0
            self._reviews[request.ledger] = self._review(request.store, Handover(), may_have_rows=has_rows)
        return self._reviews[request.ledger]

    def _review(self, store: Store, handover: Handover, *, may_have_rows: bool = True) -> RowIntake:
        intake = self.intake(store, handover)
        if may_have_rows:
            intake.adopt_stored_rows()
        intake.review()
        return intake

    def _require_record(self, journal: Journal, slot: Slot, stored_source: str) -> None:
        """Or an older copy of the landing folder would take newer rows away."""
        recorded = {each.landed_at for each in journal.namesakes(slot.part)}
        if any(stamp.landed_at not in recorded for stamp in Stamp.parse(stored_source)):
            raise CityFlowError(
                f"{self.table.name} has rows of {slot.part} that {journal.landing.folder} has no record of. Restore a "
                "newer copy of that folder, or move the warehouse away to build it anew from this one."
            )

    @contextmanager
    def _stored_rows(self, store: Store) -> Iterator[Connection | None]:
        with store.read() if store.exists() else nullcontext() as db:
            try:
                if db:
                    db.execute(f"from {self.table.sql_name} limit 0")
            except duckdb.CatalogException:
                db = None
            yield db
