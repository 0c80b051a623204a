"""A dry run is the same apply on a draft. Its runs are carried out without Dagster, so that they leave no history."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date

import duckdb

from cityflow_assets.core.errors import CityFlowError, first_line
from cityflow_assets.core.log import log
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Check, Table
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.apply import Apply, Turn
from cityflow_assets.engine.audit import Finding
from cityflow_assets.engine.changes import change_of
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.plan import State
from cityflow_assets.engine.runs import Failure, Options, Run
from cityflow_assets.explain.comparison import Comparison, scanned_change
from cityflow_assets.explain.preview import FailingCheck, Preview, Stale
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import is_machine_trouble
from cityflow_assets.store.draft import Draft

FORCED = "a rebuild was asked for"


def rehearse(apply: Apply, notes_on: Callable[[Turn], Iterable[str]] = lambda _: ()) -> Preview:
    """Of an apply on a draft."""
    assert isinstance(apply.store, Draft)
    dry_run, notes = DryRun(apply.store, apply.graph), list[str]()
    apply.execute = dry_run.execute
    with dry_run.listening():
        try:
            for turn in apply.turns():
                notes += notes_on(turn)
            dry_run.publish([turn.pipeline.name for turn in apply.ended])
        except (CityFlowError, OSError) as error:
            return dry_run.preview([*(apply.errors if apply.ended else ()), str(error)], notes)
        return dry_run.preview(apply.errors, notes)


class DryRun:
    def __init__(self, store: Draft, graph: Graph) -> None:
        self.store, self.graph = store, graph
        self._before = store.ledger(graph.tables.values())
        self._causes: dict[tuple[Step, str], set[date]] = defaultdict(set)
        self._findings: dict[tuple[Table, Check], Finding] = {}
        self._warnings: list[str] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keeps the warnings for the report, and the draft's paths out of the log."""

        def listen(record: logging.LogRecord) -> bool:
            record.msg, record.args = self._in_real_terms(record.getMessage()), ()
            self._warnings += [record.msg] * (record.levelno >= logging.WARNING)
            return True

        log.addFilter(listen)
        try:
            yield
        finally:
            log.removeFilter(listen)

    def execute(
        self, graph: Graph, store: Store, pipeline: Pipeline, options: Options, runs: Sequence[Run]
    ) -> Iterator[tuple[Run, list[Failure]]]:
        """An `Executor`."""
        for run in runs:
            self.carry_out(execution := Execution(graph, store, pipeline, run, options, "dry run"))
            yield run, execution.failures

    def carry_out(self, execution: Execution) -> None:
        execution.complete()
        for step in execution.run.steps if execution.first_plan else ():
            assert execution.first_plan
            plan, asked = execution.first_plan.steps[step], set(execution.run.days_of(step))
            causes = {cause: days.intersection(plan.due) for cause, days in plan.causes(*State).items()}
            if not execution.options.only_stale:
                causes[FORCED] = asked - plan.days(*State)
            for cause, days in causes.items():
                if days:
                    self._causes[step, cause].update(filter(None, days))
        # Months end in any order.
        for finding in sorted((each for each in execution.findings if each.failed), key=_first_failure):
            # A check that fails in several months is one finding.
            earlier = self._findings.get((finding.table, finding.check), finding)
            self._findings[finding.table, finding.check] = replace(finding, verdicts=earlier.failed | finding.failed)

    def publish(self, names: Collection[str]) -> None:
        """Works out these pipelines' exports, which is where publishing can fail, and keeps none."""
        assert self.store.settings.draft
        for pipeline in (self.graph.pipelines[name] for name in names if name in self.graph.pipelines):
            if pipeline.exports and any(map(self.store.ledger(pipeline.tables).has, pipeline.tables)):
                with self.store.read() as db:
                    for name, write in pipeline.exports.items():
                        write(db, self.store.settings.draft / f"export of {name}")

    def preview(self, errors: Sequence[str], notes: Sequence[str] = ()) -> Preview:
        stale = [
            Stale([table.name for table in step.assets], sorted(days), cause)
            for (step, cause), days in self._causes.items()
        ]
        checks = [
            FailingCheck(table.name, check.name, sorted(filter(None, each.failed)), each.blocks, each.describe())
            for (table, check), each in self._findings.items()
        ]
        changes = list(self._changes())
        errors = list(map(self._in_real_terms, errors))
        return Preview(stale, checks, changes, notes, sorted(set(self._warnings)), errors)

    def _in_real_terms(self, message: str) -> str:
        """With the real landing folder's path in place of the draft's."""
        landing = open_landing(self.store.settings, "any")
        return message.replace(str(landing.folder.parent), str(landing.real_folder.parent))

    def _changes(self) -> Iterator[Comparison]:
        after = self.store.ledger(self.graph.tables.values())
        for step in self.graph.steps:
            main = change_of(step.main, self._before, after)
            for table in step.tables if main else ():
                assert main
                real_name, is_stored = self.store.real_name(table.name), self._before.has(step.main)
                with self.store.read() as db:
                    try:
                        change = change_of(table, self._before, after)
                        # The ledger has no figures of a companion, and an earlier release recorded fewer.
                        if not change or change.lacks_old_sums or is_stored != self._before.has(table):
                            change = scanned_change(db, table, main.days, real_name if is_stored else None)
                        yield Comparison(db, change, real_name, self.store.rows_let_in(db, table))
                    except duckdb.Error as error:
                        if is_machine_trouble(error) or not table.view:
                            raise
                        log.warning("The view %s cannot be compared: %s", table.name, first_line(error))


def _first_failure(finding: Finding) -> date:
    return min(filter(None, finding.failed), default=date.min)
