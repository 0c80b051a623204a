"""The one way in which rows are written: delete, insert by name, audit, commit, a month at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from threading import Event
from typing import Any

import duckdb

from cityflow_assets.days import by_month, describe_days, month_of, next_month
from cityflow_assets.errors import BadData, CityFlowError, Transient
from cityflow_assets.log import log
from cityflow_assets.model.batch import WHOLE, Batch, Slot
from cityflow_assets.model.checks import COMPARED_DAYS, Check
from cityflow_assets.model.query import Connection
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.audit import Audit, Finding, Measures, measure
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.ledger import CHECK_RESULTS, Inputs, Ledger, as_json, as_query, record_loads
from cityflow_assets.warehouse.steps import Build, Request, Step
from cityflow_assets.warehouse.store import Store, retry_on_conflict
from cityflow_assets.warehouse.strategies import write_rows

READABLE = "readable"


@dataclass
class Outcome:
    """How a step went, over all its months."""

    stored: list[date | None] = field(default_factory=list)
    """The days that now hold what was asked for. None stands for an unpartitioned table."""
    findings: dict[tuple[Table, Check], Finding] = field(default_factory=dict)
    errors: list[CityFlowError] = field(default_factory=list)

    @classmethod
    def of(cls, months: Iterable[Outcome]) -> Outcome:
        whole = cls()
        for month in months:
            whole.stored += month.stored
            whole.errors += month.errors
            whole.add(month.findings.values())
        return whole

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            earlier = self.findings.get((finding.table, finding.check))
            self.findings[finding.table, finding.check] = earlier.joined(finding) if earlier else finding


@dataclass(frozen=True)
class Writer:
    store: Store
    settings: Settings
    run_id: str
    chosen_parts: tuple[str, ...] = ()
    only_stale: bool = False
    allow_empty: bool = False
    tied_days: Callable[[], Sequence[Collection[date]]] = tuple
    """Sets of days between which a correction may have moved rows."""

    def write(self, step: Step, days: Sequence[date]) -> Outcome:
        """Build the days. A month that fails keeps its old rows, and does not hold up the others."""
        months = _months(step, days)
        outcomes = [Outcome() for _ in months]
        stop = Event()

        def write_month(index: int, *, alone: bool) -> bool:
            """Returns False if the month got in another's way, and is to be written again alone."""
            outcome = outcomes[index] = Outcome()
            try:
                if not stop.is_set():
                    retry_on_conflict(partial(self._write_month, step, months[index], outcome))
                    outcome.stored += months[index] or [None]
            except CityFlowError as error:
                outcome.errors.append(error)
                if isinstance(error, Transient):
                    stop.set()
            except (duckdb.TransactionException, duckdb.OutOfMemoryException) as error:
                if not alone:
                    return False
                if not isinstance(error, duckdb.OutOfMemoryException):
                    raise
                outcome.errors.append(CityFlowError("DuckDB ran out of memory; raise the memory_limit setting."))
            return True

        left = list(range(len(months)))
        at_once = min(len(months), self.store.months_at_once)
        if at_once > 1 and all(table.strategy == "time_interval" for table in step.tables) and not self._are_tied(days):
            with ThreadPoolExecutor(at_once) as pool:
                try:
                    written = list(pool.map(partial(write_month, alone=False), left))
                except BaseException:
                    stop.set()
                    raise
            left = [index for index in left if not written[index]]
        for index in left:
            write_month(index, alone=True)
        return Outcome.of(outcomes)

    def audit(self, step: Step, days: Sequence[date]) -> Outcome:
        """Run the checks on the rows as they are stored."""
        outcome = Outcome()
        for month in _months(step, days):
            with self.store.read() as db:
                request = self._request(db, step, month)
                build = self._build(db, request, list(step.inputs(request)))
                measured = {table: measure(build, table) for table in step.tables}
                outcome.add(_findings(build, measured))
        return outcome

    def _write_month(self, step: Step, days: Sequence[date], outcome: Outcome) -> None:
        findings: list[Finding] = []
        due: Mapping[Slot, Inputs] = {}
        outcome.findings.clear()  # Those of an attempt that lost a conflict.
        try:
            if step.source:
                ledger = self.store.ledger(step.tables, *_ledger_span(step, days))
                step.source.provide(Request(step, self.store, self.settings, ledger, days, self.chosen_parts))
            with self.store.transaction((), days) as db:
                # Decided in the transaction, so that it is true of the rows that are then read.
                request = self._request(db, step, self._with_tied_days(db, step, days))
                if not (due := self._due(request)):
                    return
                build = self._build(db, request, list(due))
                built = f"{len(step.tables)} views" if step.main.view and len(step.tables) > 1 else step.main.name
                log.info("Building %s%s", built, f" for {describe_days(build.batch.days)}" * step.daily)
                measured = self._replace_rows(build)
                findings = list(_findings(build, measured))
                if blocking := [finding for finding in findings if finding.blocks]:
                    raise BadData(_refusal(build, blocking))
                self._record_loads(build, due, measured)
                self._record_checks(db, step, due, findings)
        except BadData as error:
            with self.store.transaction((), days) as db:
                self._record_checks(db, step, due, findings, None if findings else error, days)
            raise
        finally:
            outcome.add(findings)

    def _request(self, db: Connection, step: Step, days: Sequence[date]) -> Request:
        ledger = Ledger.read(db, (*step.upstream, *step.tables), *_ledger_span(step, days))
        return Request(step, self.store, self.settings, ledger, days, self.chosen_parts, db)

    def _are_tied(self, days: Sequence[date]) -> bool:
        """Whether two of these months could reach for the same day."""
        wanted = set(days)
        return any(month_of(min(tie)) != month_of(max(tie)) for tie in self.tied_days() if not wanted.isdisjoint(tie))

    def _with_tied_days(self, db: Connection, step: Step, days: Sequence[date]) -> Sequence[date]:
        """Adds the days that must change together with these, or a moved row would be there twice or not at all."""
        wanted, ties = set(days), [set(tie) for tie in self.tied_days()] if days else []
        if not any(tie & wanted and tie - wanted for tie in ties):
            return days
        ledger = Ledger.read(db, (*step.upstream, *step.tables))

        @cache
        def has_new_rows(day: date) -> bool:
            inputs = step.inputs(Request(step, self.store, self.settings, ledger, [day], self.chosen_parts, db))
            entries = ((each, ledger.entry(step.main, slot)) for slot, each in inputs.items())
            return any(
                not old or (old.inputs.source, old.inputs.upstream) != (new.source, new.upstream)
                for new, old in entries
            )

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
        if without := [day for day in request.days if day not in buildable]:
            if never_loaded := [
                day for day in without if not ledger.entries(step.main, day, self.chosen_parts or None)
            ]:
                needed = step.upstream[0].name if step.upstream else "its source"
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
        return Build(request.step, self.settings, request.ledger, batch, db, self.chosen_parts, self.allow_empty)

    def _replace_rows(self, build: Build) -> dict[Table, dict[Slot, Measures]]:
        step, measured = build.step, {}
        with _blaming_the_data(build, step.main):
            unusual = step.source.unusual(build) if step.source else ()
        self.store.stage(build.db, step, build.batch)
        self.store.widen(build.db, (*step.upstream, *step.tables), build.batch.parts, unusual)
        for table, select in step.selects.items():
            with _blaming_the_data(build, table):
                expected = None if select is None else write_rows(build, table, select)
                measured[table] = measure(build, table)
            inside = sum(each["row_count"] for each in measured[table].values())
            if expected is not None and expected != inside:
                raise BadData(
                    f"{expected - inside} rows for {table.name} lie outside what is being written "
                    f"({describe_days(build.batch.days)}), so none was stored."
                )
        return measured

    def _record_loads(
        self, build: Build, due: Mapping[Slot, Inputs], measured: Mapping[Table, Mapping[Slot, Measures]]
    ) -> None:
        now, rows = _now(), []
        for table in build.step.assets:
            for slot, inputs in due.items():
                found = measured[table].get(slot, {})
                rows.append(
                    {"table_name": table.name, **slot._asdict(), **inputs._asdict()}
                    | {"row_count": found.get("row_count", 0), "run_id": self.run_id, "loaded_at": now}
                    | {"totals": as_json({name: found.get(name, 0) for name in table.totals})}
                )
        any_stored = any(build.ledger.entry(table, slot) for table in build.step.assets for slot in due)
        record_loads(build.db, rows, any_stored=any_stored)
        if any_stored:
            self.store.reclaim_space()

    def _record_checks(
        self,
        db: Connection,
        step: Step,
        due: Iterable[Slot],
        findings: Sequence[Finding],
        error: BadData | None = None,
        requested: Sequence[date] = (),
    ) -> None:
        parts: dict[date | None, list[str]] = {}
        for slot in due:
            parts.setdefault(slot.day, []).append(slot.part)
        cause = {"cause": str(error)} if error else {}
        verdicts: list[tuple[Any, ...]] = [
            (step.main.name, READABLE, day, parts.get(day), error is None, True, as_json(cause))
            for day in (parts or requested or (None,))
        ]
        verdicts += [
            (
                each.table.name,
                each.check.name,
                day,
                parts.get(day),
                verdict.passed,
                each.check.blocking and not verdict.excused,
                as_json(verdict.figures),
            )
            for each in findings
            for day, verdict in each.verdicts.items()
        ]
        now = _now()
        rows = [dict(zip(CHECK_RESULTS.column_names, (*row, self.run_id, now), strict=True)) for row in verdicts]
        as_query(CHECK_RESULTS, rows).insert(db, CHECK_RESULTS.sql_name)


def _months(step: Step, days: Sequence[date]) -> list[list[date]]:
    return by_month(days) if step.daily else [[]]


def _ledger_span(step: Step, days: Sequence[date]) -> tuple[date, ...]:
    if not days or (step.source and step.source.needs_whole_ledger):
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


def _now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)
