"""A landing folder as the source of a raw table. Each file name is a part of its days."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import pairwise, starmap
from math import inf
from pathlib import Path
from weakref import WeakKeyDictionary

from cityflow_assets.core.batch import WHOLE, Batch, Slot
from cityflow_assets.core.days import day_range
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Handover, Origin, Readable, Request, Source, Survey
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.intake import Deliveries
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.rows.filing import Stamp
from cityflow_assets.deliveries.rows.holdings import Holdings
from cityflow_assets.deliveries.rows.judge import RowJudge
from cityflow_assets.deliveries.rows.parsing import FileRows
from cityflow_assets.deliveries.rows.pruned_days import day_digests, keep_keys
from cityflow_assets.deliveries.rows.spec import SourceSpec

NO_ROWS = "no rows"
LONGEST_PAUSE = timedelta(days=62)
"""The days of a longer one are not stored as empty days, or one mistyped year would bring thousands."""


class LandedRows(FileRows, Deliveries[RowJudge], Source):
    """A subclass, named as `source` in a spec, can override `parse`, `version` and `fetch`."""

    needs_whole_ledger = False

    def __init__(self, spec: SourceSpec, folder: Path, table: Table) -> None:
        FileRows.__init__(self, spec, folder, table)
        Deliveries.__init__(self, spec.name, table)
        self._loading: WeakKeyDictionary[Ledger, Holdings] = WeakKeyDictionary()
        self._last_loaded: Holdings | None = None
        self.downloads = type(self).fetch is not LandedRows.fetch

    def judge(self, settings: Settings, handover: Handover, stored: Stored) -> RowJudge:
        return RowJudge(self, settings, handover, stored)

    def fetch(self, request: Request) -> None:
        """Gets the request's days. It may simply put files into the landing folder."""

    def provide(self, request: Request) -> bool:
        def states() -> dict[str, object]:
            return {file.name: file.state for file in self.landing(request.settings).files()}

        if self.downloads and (days := self.open_days(request)):
            before = states()
            self.fetch(replace(request, days=days))
            if states() != before:
                self.receive(request.store, Handover())
        return (
            any(each.counts for each in Journal(self.landing(request.settings)))
            or request.ledger.row_count(self.table) > 0
        )

    def open_days(self, request: Request) -> list[date]:
        pruned = Journal(self.landing(request.settings)).pruned_days
        return [day for day in request.days if day not in pruned]

    def remains_of(self, store: Readable, days: Sequence[date]) -> dict[date, tuple[str, ...]]:
        """A day may come from many files. Once some of them are gone, it cannot be put together again."""
        with store.read() as db:
            rows = Batch(tuple(days)).rows(self.table)
            if self.spec.key_spans_days:
                keep_keys(db, self.spec, rows, self.landing(store.settings))
            return day_digests(db, self.spec, rows)

    def standing(self, request: Request | Build) -> Holdings:
        """A transaction loads only what is recorded. A plan also counts the files that the next run will take in."""
        if isinstance(request, Request) and request.db is None:
            return self.reviewed(request.settings, request.ledger, request.store).judge.holdings
        if request.ledger not in self._loading:
            journal, last = Journal(self.landing(request.settings)), self._last_loaded
            # The months of a run mostly find the same journal.
            if not (last and last.holds_for(request.settings, journal)):
                last = Holdings(self, request.settings, journal, Stored([self.table], db=request.db))
            self._loading[request.ledger] = self._last_loaded = last
        return self._loading[request.ledger]

    def survey(self, request: Request) -> Survey:
        return replace(super().survey(request), days=request.days or self._days(request))

    def _days(self, request: Request) -> Collection[date]:
        holdings = self.standing(request)
        days = {day for each in holdings.filed.values() for day in each.stamps} | request.ledger.days(self.table)
        if not days:
            # Files that hold just a header stand for a day without rows.
            days = {each.day_of_file for each in holdings.filed.values()}
        pauses = ((before, after) for before, after in pairwise(sorted(days)) if after - before <= LONGEST_PAUSE)
        return days.union(*starmap(day_range, pauses)).difference(holdings.journal.pruned_days)

    def contents(self, request: Request) -> dict[Slot, str]:
        holdings = self.standing(request)
        holdings.require_one_currency()
        contents: dict[Slot, str] = {}
        for day in (day for day in request.days if day not in holdings.journal.pruned_days):
            stamps: dict[Slot, list[str]] = {}
            for _, filed in sorted(holdings.on(day).items()):
                stamps.setdefault(Slot(day, filed.delivery.name), []).append(filed.stamps[day])
            stored = request.ledger.entries(self.table, day)
            contents |= dict.fromkeys(stored or ([] if stamps else [Slot(day)]), NO_ROWS)
            contents |= {slot: "; ".join(each) for slot, each in stamps.items()}
            for slot, entry in stored.items():
                if entry.row_count and entry.inputs.source != contents[slot]:
                    self._require_record(holdings.journal, slot, entry.inputs.source)
        return contents

    def row_count(self, request: Request) -> float:
        if self.downloads:
            return inf
        holdings = self.standing(request)
        return sum(each.rows[day] for day in request.days for each in holdings.on(day).values())

    def origins(self, request: Request) -> dict[Slot, Origin]:
        holdings, parts, origins = self.standing(request), set(request.chosen_parts), {}
        journal, rows = holdings.journal, Counter[Slot]()
        for day in request.days:
            for filed in holdings.on(day).values():
                rows[Slot(day, filed.delivery.name)] += filed.rows[day]
        for slot, content in self.contents(request).items():
            if slot.part in parts and slot.part != WHOLE:
                stored = request.ledger.entry(self.table, slot)
                differing = _stamps(stored.inputs.source if stored and stored.row_count else NO_ROWS) ^ _stamps(content)
                changed = [journal[journal.by_arrival[time]] for time, _ in differing if time in journal.by_arrival]
                events = [
                    each._replace(read_with=holdings.version)
                    for each in journal.events_behind(changed, slot.day, stored)
                ]
                # Only a recorded delivery takes rows away, and that was judged when it arrived.
                origins[slot] = Origin(slot.part, events, {self.table.name: rows[slot]}, may_be_emptied=True)
            elif slot.part in parts:
                origins[slot] = Origin(may_be_emptied=True)
        return origins

    def select(self, build: Build) -> Query:
        holdings, parts, days = self.standing(build), set(build.batch.parts), build.batch.days
        filed = {
            number: each for day in days for number, each in holdings.on(day).items() if each.delivery.name in parts
        }
        if not filed:
            return Query(f"select * from {self.table.sql_name} limit 0")
        for contents in (each.contents for each in filed.values() if min(each.stamps) in days):
            for note in contents.notes:
                log.info("%s", note)
            for warning in contents.warnings:
                log.warning("%s", warning)
        # The writer leaves out any days in between that are not the batch's.
        return Query("select * exclude (_delivery) from delivered", delivered=holdings.rows(filed.values(), days))

    def _require_record(self, journal: Journal, slot: Slot, stored_source: str) -> None:
        """Or an older copy of the landing folder would take newer rows away."""
        if any(stamp.landed_at not in journal.by_arrival for stamp in Stamp.parse(stored_source)):
            raise CityFlowError(
                f"{self.table.name} has rows of {slot.part} that {journal.landing.folder} has no record of. Restore a "
                "newer copy of that folder, or move the warehouse away to build it anew from this one."
            )


def _stamps(content: str) -> set[tuple[datetime, str]]:
    return set() if content == NO_ROWS else {(stamp.landed_at, stamp.rows) for stamp in Stamp.parse(content)}
