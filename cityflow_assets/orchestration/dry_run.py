"""Executes runs on a draft, with the writer of real runs but without Dagster, so that no history is left either."""

import logging
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import duckdb

from cityflow_assets.changes.causes import Causes
from cityflow_assets.changes.draft import Draft
from cityflow_assets.changes.preview import FailingCheck, Preview, Stale
from cityflow_assets.changes.rows import TableChange, compare_rows
from cityflow_assets.changes.totals import Totals
from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.log import log
from cityflow_assets.model.checks import Check
from cityflow_assets.model.tables import Table
from cityflow_assets.orchestration.driver import Failure, open_writer
from cityflow_assets.progress import progress_bar
from cityflow_assets.warehouse.audit import Finding
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.planner import Planner, Run
from cityflow_assets.warehouse.steps import Pipeline

RUN_ID = "dry run"


class DryRun:
    def __init__(self, store: Draft, graph: Graph) -> None:
        self.store, self.graph = store, graph
        self.totals = Totals(store, graph, every_table=True)
        self._causes = Causes(store, graph)
        self._findings: dict[tuple[Table, Check], Finding] = {}
        self._warnings: list[str] = []

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Keeps the warnings for the report, and the draft's paths out of the log."""

        def listen(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.store.in_real_terms(record.getMessage()), ()
            self._warnings += [record.msg] * (record.levelno >= logging.WARNING)
            return True

        log.addFilter(listen)
        try:
            yield
        finally:
            log.removeFilter(listen)

    def execute(
        self, pipeline: Pipeline, config: Mapping[str, Any], runs: Sequence[Run]
    ) -> Iterator[tuple[Run, list[Failure]]]:
        """`config` is that of the warehouse in a real run."""
        self.totals.note(runs)
        for run in runs:
            try:
                failures = self._execute(pipeline, config, run)
            except CityFlowError as error:
                failures = [Failure(str(error), days=run.days)]
            except Exception:  # A fault in code, such as a report's own Python, fails only its run.
                failures = [Failure(traceback.format_exc(), may_pass=True)]
            yield run, failures

    def publish(self, names: Collection[str]) -> None:
        """Works out these pipelines' views and exports, which is where publishing can fail, and keeps none."""
        assert self.store.settings.draft
        for pipeline in (self.graph.pipelines[name] for name in names if name in self.graph.pipelines):
            ledger = self.store.ledger(pipeline.tables)
            built = [table for table in pipeline.tables if ledger.entries(table)]
            with self.store.read() as db:
                for view in (table for table in built if table.view and table.is_published):
                    try:
                        db.execute(f"select max(hash(columns(*))) from {view.sql_name}").fetchall()
                    except duckdb.Error as error:
                        if is_machine_trouble(error):
                            raise
                        cause = str(error).splitlines()[0]
                        raise CityFlowError(f"The view {view.name} cannot be published: {cause}") from error
                for name, write in pipeline.exports.items() if built else ():
                    write(db, self.store.settings.draft / f"export of {name}")

    def preview(self, errors: Sequence[str], notes: Sequence[str] = ()) -> Preview:
        stale = [
            Stale([table.name for table in step.assets], days, cause)
            for (step, cause), days in self._causes.days.items()
        ]
        checks = [
            FailingCheck(table.name, check.name, set(filter(None, each.failed)), each.blocks, each.describe())
            for (table, check), each in self._findings.items()
        ]
        changes = list(self._changes())
        errors = list(map(self.store.in_real_terms, errors))
        return Preview(stale, checks, changes, notes, list(dict.fromkeys(self._warnings)), errors)

    def _execute(self, pipeline: Pipeline, config: Mapping[str, Any], run: Run) -> list[Failure]:
        only_stale, steps = config["only_stale"], [step for step in pipeline.steps if step in run.steps]
        with suppress(CityFlowError):  # The writer meets the same error, and says which step it stops.
            self._causes.note(pipeline, Run(run.days, steps), everything=not only_stale)
        options = {name: config[name] for name in ("only_stale", "allow_empty", "download") if name in config}
        writer, failures, stored = open_writer(self.store, pipeline, RUN_ID, **options), list[Failure](), list[Table]()
        with progress_bar(pipeline.name, total=sum(len(run.days) if step.daily else 1 for step in steps)) as bar:
            for outcome in writer.write(steps, run.days):
                bar.update(len(outcome.days) or 1)
                stored += outcome.step.tables if outcome.stored else ()
                failures += [Failure(str(outcome.error), outcome.step.main.name, outcome.days)] * bool(outcome.error)
                for finding in (each for each in outcome.findings if each.failed):
                    self._add_finding(finding)
        planner = Planner(pipeline, self.store)
        planner.warn_of_pruned_days(steps)
        if pipeline.source and pipeline.intake in steps:
            failures += map(Failure, pipeline.unsettled(self.store, planner.ledger, run.days).errors)
        try:
            if self.store.settings.lake.publish and any(table.is_published or not failures for table in stored):
                self.publish([pipeline.name])
        except CityFlowError as error:
            failures.append(Failure(str(error)))
        return failures

    def _add_finding(self, finding: Finding) -> None:
        """A check that fails in several months is one finding."""
        earlier = self._findings.get((finding.table, finding.check), finding)
        verdicts = earlier.failed | finding.failed
        self._findings[finding.table, finding.check] = Finding(finding.table, finding.check, verdicts, [])

    def _changes(self) -> Iterator[TableChange]:
        for totals in self.totals.compare(self.graph.steps, self.store.ledger(self.graph.tables.values())):
            with self.store.read() as db:
                try:
                    yield compare_rows(db, totals, self.store.real_name(totals.table.name))
                except duckdb.Error as error:
                    if is_machine_trouble(error) or not totals.table.view:
                        raise
                    log.warning("The view %s cannot be compared: %s", totals.table.name, str(error).splitlines()[0])
