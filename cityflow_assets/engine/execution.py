"""The body of a run, which is the same inside Dagster's op, in a dry run and without either."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from uuid import uuid4

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.progress import progress_bar
from cityflow_assets.core.source import Handover
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.audit import Finding, unusual_days
from cityflow_assets.engine.load import Load, Outcome
from cityflow_assets.engine.plan import Plan, Scope
from cityflow_assets.engine.planning import make_plan
from cityflow_assets.engine.runs import Failure, Options, Run
from cityflow_assets.engine.workers import Workers
from cityflow_assets.engine.writer import Writer
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store

UNDO_NEEDS_RAW = "undo needs the raw asset of a source among those selected, and receive: true."
BAR_FORMAT = "{l_bar}{bar}| {remaining} left{postfix}"


@dataclass
class Execution:
    graph: Graph
    store: Store
    pipeline: Pipeline
    run: Run
    options: Options
    run_id: str = field(default_factory=lambda: str(uuid4()))
    handover: Handover | None = None
    """For a run that was not planned by an apply, and so has to take in the new files itself."""
    workers: Workers = field(default_factory=Workers)
    put: Callable[[Load], None] = Load.write
    """In Dagster, the IO manager."""
    first_plan: Plan | None = None
    """The one that it has gone by."""
    failures: list[Failure] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def loads_files(self) -> bool:
        return self.pipeline.takes_files_for(self.run.steps)

    def write(self, audited: Sequence[Step] = ()) -> Iterator[Outcome]:
        """Yields each month of each step as it ends, and then judges the `audited` steps' stored rows."""
        try:
            yield from self._write(audited)
        except CityFlowError as error:
            self.fail(None, self.run.days, error)
        except Exception:  # A fault in code, such as a report's own Python, fails only its run.
            self.failures.append(Failure(traceback.format_exc(), may_pass=True))

    def complete(self) -> None:
        """For a caller that has no use for the single months."""
        deque(self.write(), maxlen=0)

    def fail(self, step: Step | None, days: Sequence[date], error: CityFlowError) -> None:
        """The months of an asset that fail for one cause are one failure."""
        failure = Failure(
            str(error), step.main.name.replace(".", "/") if step else "", [], isinstance(error, Transient)
        )
        same = next((each for each in self.failures if each._replace(days=[]) == failure), None)
        self.failures = [each for each in self.failures if each is not same]
        self.failures.append(failure._replace(days=sorted([*(same.days if same else ()), *days])))

    def stored_days(self, step: Step) -> set[date | None]:
        return {day for each in self.outcomes if each.step is step for day in each.stored}

    def plan(self, more: Sequence[Step] = (), *, retries: bool = False) -> Plan:
        scope = Scope([*self.run.steps, *more], {self.pipeline: self.run.days}, self.pipeline.steps, retries)
        return make_plan(self.graph, self.store, scope)

    def _write(self, audited: Sequence[Step]) -> Iterator[Outcome]:
        for step in (each for each in (*self.run.steps, *audited) if each.mistake):
            self.fail(step, self.run.days if step.daily else (), CityFlowError(step.mistake))
        self.run = Run(self.run.days, [step for step in self._with_missing_lookups().steps if not step.mistake])
        steps, days = self.run.steps, self.run.days
        if not days and (daily := [step.main.name for step in steps if step.daily]):
            raise CityFlowError(f"{daily[0]} is built by day: choose the partitions.")
        if self.handover and self.loads_files and self.pipeline.deliveries:
            self.failures += map(Failure, self.pipeline.deliveries.receive(self.store, self.handover))
        elif self.handover and self.handover.undo:
            raise CityFlowError(UNDO_NEEDS_RAW)
        plan = self.first_plan = self.plan(retries=True)
        # An edited table gets its new shape along with its new rows.
        edited = [step for step, each in plan.steps.items() if each.is_edited and plan.ledger.has(step.main)]
        later = {table.name for step in edited for table in step.tables}
        # A model that is not selected must not be made as an empty table.
        own = self.pipeline if self.pipeline.source else replace(self.pipeline, steps=(*steps, *audited))
        self.store.declare([table for table in own.tables_needed if table.name not in later])
        writer = Writer(self.store, self.pipeline, plan, self.options, self.run_id, self.workers, self.put)
        with self.store.writing(steps):
            for outcome in self._with_progress(writer.write(steps, days), steps):
                yield outcome
                self._note(outcome)
        for step in (each for each in audited if not each.mistake):
            self.findings += writer.audit(step, days or sorted(plan.ledger.stored_days(step.main)))
        self._conclude(plan)

    def _with_missing_lookups(self) -> Run:
        """A selection such as `raw/trips*` leaves out the pipeline's own lookups, without which it would be blocked."""
        chosen = self.run.steps
        lookups = [step for step in self.pipeline.steps if not (step in chosen or step.daily or step.deps)]
        read = [step for step in lookups if self.pipeline.source and any(each.reads(step) for each in chosen)]
        ledger = self.store.ledger(step.main for step in read) if read else Ledger()
        wanted = {*chosen, *(step for step in read if not ledger.has(step.main))}
        return Run(self.run.days, [step for step in self.pipeline.steps if step in wanted])

    def _conclude(self, plan: Plan) -> None:
        for step, days, sentence in plan.obstacles(self.run.steps):
            self.fail(step, sorted(filter(None, days)), CityFlowError(sentence))
        for remark in plan.remarks(self.run.steps if self.handover else ()):  # An apply tells of them itself.
            log.warning("%s", remark)
        if self.loads_files and self.pipeline.source:
            intake = self.pipeline.intake
            stored = self.stored_days(intake)
            for each in unusual_days(intake, self.store.ledger(intake.tables)) if stored else ():
                self._found(replace(each, verdicts={day: own for day, own in each.verdicts.items() if day in stored}))
        if self.loads_files:
            self.failures += map(Failure, plan.unsettled[self.pipeline].errors)

    def _note(self, outcome: Outcome) -> None:
        if outcome.error:
            self.fail(outcome.step, outcome.days, outcome.error)
        for finding in outcome.findings:
            self._found(finding)
        # Each month's ledger would otherwise stay in memory to the end.
        self.outcomes.append(replace(outcome, ledger=Ledger()))

    def _found(self, finding: Finding) -> None:
        self.findings.append(finding)
        if finding.failed and not finding.blocks:
            log.warning("%s", finding.describe())

    def _with_progress(self, outcomes: Iterator[Outcome], steps: Sequence[Step]) -> Iterator[Outcome]:
        """The rows per second are those of the first daily table, which the others are made from."""
        first, rows = next((step for step in steps if step.daily), None), 0
        total = sum(len(self.run.days_of(step)) for step in steps)
        with progress_bar(self.pipeline.name, total=total, bar_format=BAR_FORMAT, smoothing=0) as bar:
            start = time.monotonic()
            for outcome in outcomes:
                if outcome.step is first or not first:
                    rows += sum(outcome.ledger.row_count(outcome.step.main, day) for day in outcome.stored)
                bar.set_postfix_str(f"{rows / (time.monotonic() - start):,.0f} rows/s", refresh=False)
                bar.update(len(outcome.days) or 1)
                yield outcome


def execute_directly(
    graph: Graph, store: Store, pipeline: Pipeline, options: Options, runs: Sequence[Run], run_id: str = ""
) -> Iterator[tuple[Run, list[Failure]]]:
    """An `Executor` without Dagster, which leaves no history of its runs."""
    for run in runs:
        execution = Execution(graph, store, pipeline, run, options, run_id or str(uuid4()))
        with store.session():
            execution.complete()
        yield run, execution.failures
