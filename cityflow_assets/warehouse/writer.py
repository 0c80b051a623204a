"""The one way in which a declared table is written: delete, insert by name, audit, commit.

A month goes through all of a pipeline's daily steps, with a transaction for each, while the next month begins.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache, partial

import duckdb

from cityflow_assets.days import by_month, describe_days, month_of, next_month
from cityflow_assets.errors import BadData, CityFlowError, NotPublished, Transient, Unreachable
from cityflow_assets.log import log
from cityflow_assets.model.batch import WHOLE, Batch, Slot
from cityflow_assets.model.checks import COMPARED_DAYS
from cityflow_assets.model.query import Connection
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.audit import Audit, Finding, Measures, measure
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.history import record_history
from cityflow_assets.warehouse.ledger import (
    DOWNLOADED,
    Entry,
    Inputs,
    Ledger,
    as_json,
)
from cityflow_assets.warehouse.pruned import guard_figures
from cityflow_assets.warehouse.recording import record_checks, record_slots
from cityflow_assets.warehouse.source import TO_FETCH
from cityflow_assets.warehouse.steps import Build, Request, Step
from cityflow_assets.warehouse.store import Conflict, Store, retry_on_conflict
from cityflow_assets.warehouse.strategies import incoming_rows
from cityflow_assets.warehouse.workers import Workers


@dataclass
class Outcome:
    """How one month of one step went. If it is neither stored nor has an error, it had nothing to be built from."""

    step: Step
    days: Sequence[date]
    """Empty for an unpartitioned step."""
    stored: Sequence[date | None] = ()
    """The days that now hold what was asked for, and any that changed with them. None is an unpartitioned table."""
    ledger: Ledger = field(default_factory=Ledger)
    """Of the stored days."""
    findings: Sequence[Finding] = ()
    error: CityFlowError | None = None
    lacks_input: bool = False
    """It was not tried, since a step that it reads stored nothing."""


@dataclass(frozen=True)
class Writer:
    store: Store
    run_id: str
    chosen_parts: tuple[str, ...] = ()
    only_stale: bool = False
    allow_empty: bool = False
    download: bool = True
    tied_days: Callable[[], Sequence[Collection[date]]] = tuple
    """Sets of days between which a correction may have moved rows."""
    workers: Workers = field(default_factory=Workers)
    pipeline: str = ""
    """Its name, for the history."""

    def write(self, steps: Sequence[Step], days: Sequence[date]) -> Iterator[Outcome]:
        """Yields an outcome for each step and month, as it ends. A month that fails holds up no other."""
        done: list[Outcome] = []
        for chain in _chains(steps):
            months, begun = _months(chain[0], days), len(done)
            are_independent = all(step.months_are_independent for step in chain)
            widths = {self.store.months_at_once, 1} if are_independent and not self._are_tied(days) else {1}
            # A month that gets in another's way is left unfinished, and goes on in the last pass, alone.
            for at_once in sorted(widths, reverse=True):
                is_alone = min(at_once, len(months)) == 1
                tasks = [partial(self._write_chain, chain, month, done, begun, alone=is_alone) for month in months]
                downloads = at_once > 1 and any(step.source and step.source.fetches for step in chain)
                yield from self.workers.run(tasks, at_once, ahead=int(downloads))

    def audit(self, step: Step, days: Sequence[date]) -> Iterator[Finding]:
        """Run the checks on the rows as they are stored, and record the verdicts.

        A day whose last load failed, or whose inputs have changed since, keeps the verdicts that it has.
        """
        for month in _months(step, days):
            with self.store.transaction((), month) as db:
                request = self._request(db, step, month)
                ledger, inputs = request.ledger, step.inputs(request)
                outdated = {
                    slot.day
                    for slot, each in inputs.items()
                    if not _has_same_rows(ledger.entry(step.main, slot), each) or ledger.refused(step.tables, slot)
                }
                if not (slots := [slot for slot in inputs if slot.day not in outdated]):
                    continue
                build = self._build(db, request, slots)
                findings = list(_findings(build, {table: measure(build, table) for table in step.tables}))
                record_checks(db, self.run_id, step, slots, findings)
            yield from findings

    def _write_chain(
        self, chain: Sequence[Step], days: Sequence[date], done: list[Outcome], begun: int, *, alone: bool
    ) -> Iterator[Outcome]:
        """`done` has the outcomes of all months so far. Those of this chain start at the index `begun`."""
        # What is out of reach for one month is so for the next, and each try would take long.
        errors = [each.error for each in done[begun:] if not isinstance(each.error, NotPublished)]
        obstacles = [error for error in errors if isinstance(error, Transient)]
        finished = [each.step for each in done[begun:] if each.days == days]
        for step in (step for step in chain if step not in finished):
            outcome = Outcome(step, days)
            try:
                outcome.lacks_input = _lacks_input(outcome, done)
                if not outcome.lacks_input:
                    for obstacle in obstacles:
                        if not isinstance(obstacle, Unreachable) or self._must_download(step, days):
                            raise obstacle
                    retry_on_conflict(partial(self._write_month, outcome))
            except CityFlowError as error:
                outcome.error = error
            except (duckdb.TransactionException, duckdb.OutOfMemoryException) as error:
                if not alone:
                    return
                if not isinstance(error, duckdb.OutOfMemoryException):
                    raise
                outcome.error = CityFlowError("DuckDB ran out of memory; raise the memory_limit setting.")
            done.append(outcome)
            yield outcome

    def _write_month(self, outcome: Outcome) -> None:
        step, days, outcome.findings = outcome.step, outcome.days, ()
        if step.source and not self._provide(step, days):
            return
        due: Mapping[Slot, Inputs] = {}
        try:
            with self.workers.transaction(self.store, days) as db:
                # Decided in the transaction, so that it is true of the rows that are then read.
                request = self._request(db, step, self._with_tied_days(db, step, days))
                outcome.ledger = request.ledger
                if due := self._due(request):
                    self._write_slots(self._build(db, request, list(due)), due, outcome)
                    outcome.ledger = Ledger.read(db, step.assets, *request.days[:1], *request.days[-1:])
        except BadData as error:
            with self.workers.transaction(self.store, days) as db:
                slots = due or [Slot(day) for day in days or (None,)]
                record_checks(
                    db,
                    self.run_id,
                    step,
                    slots,
                    outcome.findings,
                    None if outcome.findings else error,
                    all_parts=not due,
                )
            raise
        outcome.stored = [day for day in request.days if outcome.ledger.has_day(step.main, day)] if days else [None]

    def _must_download(self, step: Step, days: Sequence[date]) -> bool:
        contents = step.source.contents(self._source_request(step, days)).values() if step.source else ()
        return any(each.startswith(TO_FETCH) for each in contents)

    def _source_request(self, step: Step, days: Sequence[date]) -> Request:
        ledger = self.store.ledger(step.tables, *_ledger_span(step, days))
        return Request(step, self.store, self._settings(step), ledger, days, self.chosen_parts)

    def _provide(self, step: Step, days: Sequence[date]) -> bool:
        """Has the source download what it lacks. Returns whether there is anything to load."""
        assert step.source
        request = self._source_request(step, days)
        try:
            step.source.provide(request)
        except CityFlowError as error:
            if not isinstance(error, Conflict):
                with suppress(Transient), self.workers.transaction(self.store, days) as db:
                    slots = [Slot(day) for day in days or (None,)]
                    record_checks(db, self.run_id, step, slots, (), error, DOWNLOADED, all_parts=True)
            raise
        return self.allow_empty or not step.source.has_nothing(request)

    def _write_slots(self, build: Build, due: Mapping[Slot, Inputs], outcome: Outcome) -> None:
        step = build.step
        log.info("Building %s%s", step.title, f" for {describe_days(build.batch.days)}" * step.daily)
        guard_figures(build, due)
        measured = self._replace_rows(build)
        outcome.findings = list(_findings(build, measured))
        if blocking := [finding for finding in outcome.findings if finding.blocks]:
            raise BadData(_refusal(build, blocking))
        if record_slots(build, due, measured, self.run_id):
            self.store.reclaim_space()
        record_history(build, due, measured, self.pipeline, self.run_id)
        record_checks(build.db, self.run_id, step, due, outcome.findings)

    def _settings(self, step: Step) -> Settings:
        """A lookup may be downloaded even when days may not."""
        settings = self.store.settings
        return settings if self.download or not step.daily else settings.model_copy(update={"offline": True})

    def _request(self, db: Connection, step: Step, days: Sequence[date]) -> Request:
        ledger = Ledger.read(db, (*step.deps, *step.tables), *_ledger_span(step, days))
        return Request(step, self.store, self._settings(step), ledger, days, self.chosen_parts, db)

    def _are_tied(self, days: Sequence[date]) -> bool:
        """Whether two of these months could reach for the same day."""
        wanted = set(days)
        return any(month_of(min(tie)) != month_of(max(tie)) for tie in self.tied_days() if not wanted.isdisjoint(tie))

    def _with_tied_days(self, db: Connection, step: Step, days: Sequence[date]) -> Sequence[date]:
        """Adds the days that must change together with these, or a moved row would be there twice or not at all."""
        wanted, ties = set(days), [set(tie) for tie in self.tied_days()] if days else []
        if not any(tie & wanted and tie - wanted for tie in ties):
            return days
        ledger = Ledger.read(db, (*step.deps, *step.tables))

        @cache
        def has_new_rows(day: date) -> bool:
            inputs = step.inputs(Request(step, self.store, self._settings(step), ledger, [day], self.chosen_parts, db))
            return not all(_has_same_rows(ledger.entry(step.main, slot), each) for slot, each in inputs.items())

        while reached := [tie for tie in ties if tie & wanted]:
            ties = [tie for tie in ties if not tie & wanted]
            for changing in (set(filter(has_new_rows, tie)) for tie in reached):
                # Where nothing is stored yet, no row can move.
                if changing & wanted and any(ledger.entries(step.main, day) for day in changing):
                    wanted |= changing
        return sorted(wanted)

    def _due(self, request: Request) -> dict[Slot, Inputs]:
        step, ledger = request.step, request.ledger
        inputs = step.inputs(request)
        buildable = {slot.day for slot in inputs}
        pruned = {day for table in (*step.direct_deps, step.main) for day in ledger.pruned(table)}
        if without := [day for day in request.days if day not in buildable | pruned and not step.origin]:
            if never_loaded := [
                day for day in without if not ledger.entries(step.main, day, self.chosen_parts or None)
            ]:
                needed = step.day_feeds[0].name if step.deps else "its source"
                raise CityFlowError(f"{step.main.name} needs {needed} for {describe_days(never_loaded)} first.")
            log.warning("%s keeps its rows for %s: their source is gone.", step.main.name, describe_days(without))
        if not self.only_stale:
            return inputs
        stale = [slot for slot, each in inputs.items() if not step.is_fresh(ledger, slot, each)]
        days, parts = {slot.day for slot in stale}, {slot.part for slot in stale}
        return {slot: each for slot, each in inputs.items() if slot.day in days and slot.part in parts}

    def _build(self, db: Connection, request: Request, slots: Sequence[Slot]) -> Build:
        days = tuple(sorted({slot.day for slot in slots if slot.day}))
        batch = Batch(days, tuple(sorted({slot.part for slot in slots})) or (WHOLE,), request.step.main.part)
        return Build(request.step, request.settings, request.ledger, batch, db, self.chosen_parts, self.allow_empty)

    def _replace_rows(self, build: Build) -> dict[Table, dict[Slot, Measures]]:
        step, measured = build.step, {}
        self.store.stage(build.db, step, build.batch)
        for table, select in step.selects.items():
            with _blaming_the_data(build, table):
                if table.view and not table.day:
                    self.store.write_view(build.db, table)
                incoming = None if select is None else incoming_rows(build, table, select)
                expected = self.store.write_rows(build, table, incoming) if incoming else None
                measured[table] = measure(build, table)
            inside = sum(each["row_count"] for each in measured[table].values())
            if expected is not None and expected != inside:
                raise BadData(
                    f"{expected - inside} rows for {table.name} lie outside what is being written "
                    f"({describe_days(build.batch.days)}), so none was stored."
                )
        return measured


def _chains(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps that a month can go through by itself, and the unpartitioned ones between them."""
    chains: list[list[Step]] = []
    for step in steps:
        if chains and step.daily == chains[-1][0].daily and not step.reads_other_days:
            chains[-1].append(step)
        else:
            chains.append([step])
    return chains


def _lacks_input(wanted: Outcome, done: Sequence[Outcome]) -> bool:
    """Whether a step that it reads stored nothing in this run: for its month, or at all if it has no months."""
    stored: dict[Step, bool] = {}
    for each in done:
        if (each.days == wanted.days or not (each.days and wanted.days)) and wanted.step.reads(each.step):
            # A model with no days in this month is no obstacle to one that has other feeds too.
            is_there = each.stored or (each.step.origin and each.step.daily and not (each.error or each.lacks_input))
            stored[each.step] = stored.get(each.step) or bool(is_there)
    return not all(stored.values())


def _has_same_rows(stored: Entry | None, inputs: Inputs) -> bool:
    """Whether a slot was built from the rows that it would now be built from."""
    return stored is not None and (stored.inputs.source, stored.inputs.upstream) == (inputs.source, inputs.upstream)


def _months(step: Step, days: Sequence[date]) -> list[list[date]]:
    return by_month(days) if step.daily else [[]]


def _ledger_span(step: Step, days: Sequence[date]) -> tuple[date, ...]:
    if not days or step.reads_other_days or (step.source and step.source.needs_whole_ledger):
        return ()
    margin = timedelta(COMPARED_DAYS if step.source else 0)
    return month_of(days[0]) - margin, next_month(days[-1]) + margin


@contextmanager
def _blaming_the_data(build: Build, table: Table) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        files = ", ".join(build.step.source.files(build)) if build.step.source else ""
        origin = f" from {files}" if files else ""
        raise BadData(f"{table.name} cannot be built{origin}: {str(error).splitlines()[0]}") from error


def _findings(build: Build, measured: Mapping[Table, Mapping[Slot, Measures]]) -> Iterator[Finding]:
    for table in build.step.tables:
        yield from Audit(build, table, measured).findings()


def _refusal(build: Build, blocking: Sequence[Finding]) -> str:
    bystanders = set(build.batch.days).difference(*(finding.failed for finding in blocking))
    held_back = f" A month is stored whole or not at all, so {describe_days(bystanders)} stayed as before."
    endings = [held_back if bystanders else "", *[""] * len(blocking)]
    return "\n".join(
        "\n  ".join([finding.describe() + ending, *map(as_json, finding.sample)])
        for finding, ending in zip(blocking, endings, strict=False)
    )
