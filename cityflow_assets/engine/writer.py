"""Takes the months of a run through its steps. A month that fails holds up no other, and a step only what reads it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import chain, groupby

import duckdb

from cityflow_assets.core.days import by_month, month_of
from cityflow_assets.core.errors import BadData, CityFlowError, NotPublished, Transient, Unreachable
from cityflow_assets.core.ledger import DOWNLOADED, READABLE
from cityflow_assets.core.source import Request
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.audit import Finding
from cityflow_assets.engine.load import Load, Outcome
from cityflow_assets.engine.plan import Plan
from cityflow_assets.engine.runs import Options
from cityflow_assets.engine.workers import Workers
from cityflow_assets.store.base import Conflict, Store, retry_on_conflict

FEW_ROWS = 20_000
"""A month with no more is small: its statements take longer than its rows."""


@dataclass(frozen=True)
class Writer:
    store: Store
    pipeline: Pipeline
    plan: Plan
    options: Options
    run_id: str
    workers: Workers
    put: Callable[[Load], None]
    _done: list[Outcome] = field(default_factory=list)
    """Of all months so far."""

    def write(self, steps: Sequence[Step], days: Sequence[date]) -> Iterator[Outcome]:
        """Yields an outcome for each step and month, as it ends."""
        for stage in self.plan.stages(steps):
            are_independent = all(step.months_are_independent for step in stage)
            months = self._months(stage[0], days)
            spans = self._spans(stage, months) if are_independent else [[month] for month in months]
            widths = {self.store.months_at_once, 1} if are_independent and not self._are_tied(days) else {1}
            # A month that gets in another's way is left unfinished, and goes on in the last pass, alone.
            for at_once in sorted(widths, reverse=True):
                is_alone = min(at_once, len(spans)) == 1
                tasks = [partial(self._write_span, stage, span, alone=is_alone) for span in spans]
                downloads = at_once > 1 and any(step.source and step.source.downloads for step in stage)
                yield from self.workers.run(tasks, at_once, ahead=int(downloads))

    def audit(self, step: Step, days: Sequence[date]) -> Iterator[Finding]:
        """Run the checks on the rows as they are stored, and record the verdicts."""
        for month in by_month(days) if step.daily else [[]]:
            with self.store.transaction((), month) as db:
                findings = self._load(step, month).audit(db)
            yield from findings

    def _months(self, step: Step, days: Sequence[date]) -> list[list[date]]:
        """An edit takes effect whole or not at all, so all its days count as one month."""
        if step.daily and (own := self.plan.steps[step]).is_edited:
            return [sorted({*days, *filter(None, own.due)})]
        return by_month(days) if step.daily else [[]]

    def _spans(self, stage: Sequence[Step], months: Sequence[list[date]]) -> list[list[list[date]]]:
        """The months by transaction. A year's small ones go together."""
        may_join = all(step.joins_months and not self.plan.steps[step].errors for step in stage)
        if len(months) < 2 or not (may_join and self.store.shares_transactions):
            return [[month] for month in months]
        tables = {table for step in stage for table in (*step.deps, *step.tables) if table.day}
        ledger, sources = self.store.ledger(tables), {step: step.source for step in stage if step.source}

        def joins(month: Sequence[date]) -> bool:
            request = Request(self.store, self.store.settings, self.plan.ledger, month)
            rows: list[float] = [sum(ledger.row_count(table, day) for day in month) for table in tables]
            rows += (source.row_count(request) for source in sources.values())
            # A batch has each of its parts on each of its days, so a fresh one could be written with another month's.
            stored = ((step, slot) for step in sources for day in month for slot in ledger.entries(step.main, day))
            has_fresh_parts = any(slot not in self.plan.steps[step].standings for step, slot in stored)
            return max(rows) <= FEW_ROWS and not (has_fresh_parts and self.options.only_stale)

        return [list(span) for _, span in groupby(months, lambda month: month[0].year if joins(month) else month)]

    def _are_tied(self, days: Sequence[date]) -> bool:
        """Whether two of these months could reach for the same day."""
        ties, wanted = self.pipeline.tied_days(self.store.settings), set(days)
        return any(month_of(min(tie)) != month_of(max(tie)) for tie in ties if not wanted.isdisjoint(tie))

    def _load(self, step: Step, days: Sequence[date]) -> Load:
        return Load(self.store, self.pipeline, self.plan, self.options, self.run_id, Outcome(step, days))

    def _write_span(self, stage: Sequence[Step], months: Sequence[list[date]], *, alone: bool) -> Iterator[Outcome]:
        """After any failure its months go one by one, so that each fails by itself."""
        days, loads, errors = list(chain(*months)), list[Load](), list[Exception]()
        is_disturbed = any(each.error or (each.step in stage and each.has_any(days)) for each in self._done)
        if len(months) > 1 and not is_disturbed:
            try:
                self._transact(stage, days, (), loads)
            except (CityFlowError, duckdb.TransactionException, duckdb.OutOfMemoryException) as error:
                errors += [error] * (not isinstance(error, Conflict))
            else:
                self._done.extend(outcomes := [each.outcome for each in loads])
                yield from outcomes
                return
        for month in months:
            yield from self._write_month(stage, month, errors, alone=alone)

    def _write_month(
        self, stage: Sequence[Step], days: Sequence[date], known_errors: Sequence[Exception], *, alone: bool
    ) -> Iterator[Outcome]:
        earlier = [each for each in self._done if each.step in stage]
        # What is out of reach for one month is so for the next, and each try would take long.
        errors = (*known_errors, *(each.error for each in earlier if not isinstance(each.error, NotPublished)))
        obstacles = [error for error in errors if isinstance(error, Transient)]
        finished = [each.step for each in earlier if each.has_any(days)]
        left = [step for step in stage if step not in finished]
        try:
            for steps in self._by_transaction(left, days):
                for outcome in self._write_together(steps, days, obstacles, alone=alone):
                    self._done.append(outcome)
                    yield outcome
        except (duckdb.TransactionException, duckdb.OutOfMemoryException):
            if alone:
                raise

    def _by_transaction(self, steps: Sequence[Step], days: Sequence[date]) -> list[list[Step]]:
        if not (days and self.store.shares_transactions):
            return [[step] for step in steps]
        return [list(group) for _, group in groupby(steps, self.store.commits_alone)]

    def _write_together(
        self, steps: Sequence[Step], days: Sequence[date], obstacles: Sequence[Transient], *, alone: bool
    ) -> Iterator[Outcome]:
        """In one transaction. DuckDB has no savepoints, so the steps before one that fails are written again."""
        write = partial(self._write_together, days=days, obstacles=obstacles, alone=alone)
        loads: list[Load] = []
        try:
            retry_on_conflict(partial(self._transact, steps, days, obstacles, loads))
        except (CityFlowError, duckdb.OutOfMemoryException) as error:
            if not (alone or isinstance(error, CityFlowError)):
                raise
            yield from write(steps[: len(loads) - 1])
            yield self._refused(loads[-1], error)
            yield from write(steps[len(loads) :])
        else:
            yield from (each.outcome for each in loads)

    def _transact(
        self, steps: Sequence[Step], days: Sequence[date], obstacles: Sequence[Transient], loads: list[Load]
    ) -> None:
        """Fills `loads` as it goes, so that after an error the last of them is the one that failed."""
        loads.clear()
        with ExitStack() as transaction:
            db = None
            for step in steps:
                loads.append(load := self._load(step, days))
                if not load.outcome.weigh_inputs([*self._done, *(each.outcome for each in loads[:-1])]):
                    continue
                for obstacle in obstacles:
                    if not isinstance(obstacle, Unreachable) or load.must_download():
                        raise obstacle
                # A step with a source comes first, so nothing is locked while it downloads.
                if not step.source or load.provide():
                    db = load.db = db or transaction.enter_context(self.workers.transaction(self.store, days))
                    self.put(load)

    def _refused(self, load: Load, error: Exception) -> Outcome:
        outcome, no_memory = load.outcome, CityFlowError("DuckDB ran out of memory; raise the memory_limit setting.")
        outcome.stored, outcome.error = (), error if isinstance(error, CityFlowError) else no_memory
        check = DOWNLOADED if load.is_downloading else READABLE
        if isinstance(error, BadData) or (load.is_downloading and not isinstance(error, Conflict)):
            with suppress(Transient):
                retry_on_conflict(partial(self._record_refusal, load, check))
        return outcome

    def _record_refusal(self, load: Load, check: str) -> None:
        with self.workers.transaction(self.store, load.outcome.days) as db:
            load.record_refusal(db, check)
