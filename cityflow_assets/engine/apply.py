"""Applies the plan: takes in the files, then plans and runs each pipeline in turn until nothing more is due.

Who carries out the runs is left to an `Executor`: Dagster in this process, a cluster, or the engine itself.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path

from cityflow_assets.core.days import FIRST_DAY, by_month, day_range, describe_days, today
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.log import log
from cityflow_assets.core.source import Handover
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.plan import Plan, Scope
from cityflow_assets.engine.planning import is_in_use, make_plan, source_days
from cityflow_assets.engine.runs import Failure, Options, Run, monthly_rounds, runs_of
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store

Executor = Callable[[Graph, Store, Pipeline, Options, Sequence[Run]], Iterable[tuple[Run, Sequence[Failure]]]]
"""Carries out runs, and yields each as it ends."""


@dataclass
class Turn:
    """What became of some steps of one pipeline."""

    pipeline: Pipeline
    steps: Sequence[Step]
    plans: list[Plan] = field(default_factory=list)
    """The one before each round of runs, and the one after the last."""
    runs: list[Run] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    @property
    def days(self) -> Sequence[date]:
        return self.plans[0].days.get(self.pipeline, ())

    @property
    def attempted(self) -> list[Step]:
        return [step for step in self.steps if any(step in run.steps for run in self.runs)]


@dataclass
class Apply:
    graph: Graph
    store: Store
    execute: Executor
    target: Pipeline | None = None
    """Without one, every pipeline that is in use is a target."""
    handover: Handover = field(default_factory=Handover)
    full_refresh: bool = False
    """Of the targets, which are also the only ones to be limited to the handover's days."""
    at_once: bool = False
    """The runs of a round go at the same time, so each is of one month."""
    selected: Collection[str] | None = None
    """The names of the only tables to build, with their inputs. Their pipelines are the targets."""
    ended: list[Turn] = field(default_factory=list)
    _errors: list[str] = field(default_factory=list)

    @property
    def has_run(self) -> bool:
        return any(turn.runs for turn in self.ended)

    @property
    def errors(self) -> list[str]:
        """A run's failure repeats what was known before it, and a hold may be told with another path to its file."""
        told: list[str] = []
        for message in self._errors:
            if not any(message.partition("\n")[0] in earlier for earlier in told):
                told.append(message)
        return told

    def turns(self) -> Iterator[Turn]:
        """Builds the targets, what depends on them, and the inputs that this needs. Yields each turn as it ends."""
        graph, target, handover = self.graph, self.target, self.handover
        if not (target and target.deliveries) and (handover.files or any(handover.declared())):
            raise CityFlowError(f"{target.name if target else 'A run of everything'} takes no FILE and no --as.")
        if target:
            self._receive(target, handover)
        intakes = cache(lambda: self.store.ledger(each.intake.main for each in graph.pipelines.values() if each.source))
        is_active = cache(lambda each: each is target or not each.source or is_in_use(each, self.store, intakes()))
        targets = {target} if target else set(filter(is_active, graph.pipelines.values()))
        changing, done = {step for each in targets for step in each.steps}, set[Step]()
        names: Collection[str] = [target.name] if target else graph.mistakes_by_pipeline
        if self.selected is not None:
            changing = {step for step in graph.steps if self._is_selected(step)}
            targets, names = {graph.steps[step] for step in changing}, []
        while wanted := self._wanted(changing, is_active) - done:
            for pipeline, steps in graph.in_turns(wanted):
                if pipeline is not target and pipeline.takes_files_for(steps):
                    self._receive(pipeline, Handover())
                turn = self._turn(pipeline, steps, is_target=pipeline in targets)
                changing.update(turn.attempted if self.selected is None else ())
                self.ended.append(turn)
                yield turn
            done |= wanted
        self._errors += (str(step.mistake) for step in graph.steps if step.mistake and step in done)
        self._errors += map(str, graph.mistakes_in_the_way(names, ()))
        for mistake in (each for each in graph.mistakes if str(each) not in self._errors):
            log.warning("%s", mistake)

    def _is_selected(self, step: Step) -> bool:
        """A FILE is always loaded and validated, or a run could succeed with rows that no check has seen."""
        loading = self.target if self.handover.files else None
        is_for_files = bool(loading and (loading.takes_files_for([step]) or loading.rejected in step.tables))
        return self.selected is None or is_for_files or any(each.name in self.selected for each in step.tables)

    def _wanted(self, changing: Collection[Step], is_active: Callable[[Pipeline], bool]) -> set[Step]:
        if self.selected is None:
            return self.graph.needed_for(self.graph.downstream(changing, is_active), is_active)
        return self.graph.needed_for(changing, is_active).intersection(self.graph.upstream(changing))

    def _receive(self, pipeline: Pipeline, handover: Handover) -> None:
        self._errors += pipeline.deliveries.receive(self.store, handover) if pipeline.deliveries else ()

    def _turn(self, pipeline: Pipeline, steps: Sequence[Step], *, is_target: bool) -> Turn:
        turn, is_forced = Turn(pipeline, steps), self.full_refresh and is_target
        done, given_up = defaultdict[Step, set[date | None]](set), defaultdict[Step, set[date | None]](set)
        days, forced = self._days(pipeline) if is_target else {}, filter(self._is_selected, steps if is_forced else ())
        scope = Scope(steps, days, pipeline.steps, retries=True, forced=list(forced), done=done, given_up=given_up)
        turn.plans.append(make_plan(self.graph, self.store, scope))
        if self._loads_target(turn):
            self._require_something_to_load(turn)
        while runs := self._next_runs(turn):
            options = Options(only_stale=not is_forced, allow_empty=self.handover.allow_empty)
            for run, failures in self.execute(self.graph, self.store, pipeline, options, runs):
                turn.failures += failures
                for step in run.steps:
                    done[step].update(run.days_of(step))
                    for month in by_month(run.days) if step.daily else [[]]:
                        if any(each.stops(step, month) for each in failures):
                            given_up[step].update(month or [None])
            turn.runs += runs
            turn.plans.append(make_plan(self.graph, self.store, scope))
        self._conclude(turn)
        return turn

    def _loads_target(self, turn: Turn) -> bool:
        return turn.pipeline is self.target and bool(turn.pipeline.source) and turn.pipeline.takes_files_for(turn.steps)

    def _days(self, pipeline: Pipeline) -> dict[Pipeline, Collection[date]]:
        first, last = self.handover.first, self.handover.last
        if not (first or last):
            return {}
        if not pipeline.source:
            return {pipeline: day_range(first or FIRST_DAY, last or today())}
        ledger = self.store.ledger(pipeline.tables)
        if pipeline is self.target:
            return {pipeline: source_days(pipeline, self.store, ledger, first, last)}
        own = source_days(pipeline, self.store, ledger)
        return {pipeline: [day for day in own if (first or day) <= day <= (last or day)]}

    def _next_runs(self, turn: Turn) -> list[Run]:
        """A round can leave work for the next: a lookup that has just been downloaded makes other days stale."""
        runs = runs_of(turn.plans[-1], turn.pipeline, turn.attempted)
        rounds = monthly_rounds(turn.plans[-1], runs) if self.at_once else [runs]
        untried = ([run for run in each if run.steps and run not in turn.runs] for each in rounds)
        return next(filter(None, untried), [])

    def _require_something_to_load(self, turn: Turn) -> None:
        plan, files = turn.plans[0], self.handover.files
        is_all_turned_away = files and len(self._errors) == len(files) and all(map(Path.is_file, files))
        self._errors += (unsettled := plan.unsettled[turn.pipeline]).errors
        for message in (each.partition("\n")[0] for each in unsettled.held):
            if not any(message in told for told in self._errors):
                log.warning("%s `cityflow status` says how to settle it.", message)
        if not (turn.days or self.handover.undo) or (is_all_turned_away and not plan.due):
            raise CityFlowError("\n".join(self.errors) or self._nothing_to_load(turn.pipeline))

    def _conclude(self, turn: Turn) -> None:
        plan, pipeline = turn.plans[-1], turn.pipeline
        self._errors += [each.cause for each in turn.failures]
        self._errors += plan.unsettled[pipeline].errors if pipeline in plan.unsettled else ()
        # A source's own failure says enough about the rest of its steps.
        if not (pipeline.source and turn.failures):
            self._errors += [sentence for *_, sentence in plan.obstacles(turn.steps)]
        for remark in plan.remarks(turn.steps):
            log.warning("%s", remark)
        if self._loads_target(turn) and not (self._errors or self.handover.undo):
            self._errors += self._days_not_stored(turn)
        if self.at_once and plan.due and not turn.failures:
            self._errors.append(
                "Some days are still stale: give the workers this machine's lake, settings, files and release."
            )

    def _days_not_stored(self, turn: Turn) -> list[str]:
        ledger, table = turn.plans[-1].ledger, turn.pipeline.intake.main
        if not ledger.entries(table, turn.days[0]):
            return [self._nothing_to_load(turn.pipeline)]
        # Such days are up to date, having passed their row-count check in a load of other parts.
        parts = turn.pipeline.chosen_parts(self.store.settings)
        empty = parts and set(turn.days) & ledger.days(table) - ledger.days(table, parts)
        if not empty or self.handover.allow_empty:
            return []
        return [f"{table.name} has no {' or '.join(parts)} rows on {describe_days(empty)}."]

    def _nothing_to_load(self, pipeline: Pipeline) -> str:
        folder = open_landing(self.store.settings, pipeline.name).folder
        return f"There is nothing to load: give a file, or put files in {folder}. Downloads need --from and --to."
