"""Drives several pipelines in turn: those asked for, what depends on them, and the stale inputs that this needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache

from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.status import in_use
from cityflow_assets.orchestration.driver import Driver, Executor
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.source import Handover
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.store import Store


@dataclass
class GraphDriver:
    graph: Graph
    store: Store
    executor: Callable[[Pipeline, bool], Executor]
    """For a pipeline's runs, and whether they rebuild what is up to date."""
    at_once: bool = False
    errors: list[str] = field(default_factory=list)
    """Why files are refused or held, and the mistakes that kept something from being built."""

    def drive(
        self, target: Pipeline | None, days_of: Callable[[Planner], Sequence[date]], *, everything: bool = False
    ) -> Iterator[Driver]:
        """Without a target, every pipeline that is in use is one. Only targets are limited to `days_of`, or rebuilt.

        The target's files have been received. Yields the driver of each turn, once that has ended.
        """
        graph = self.graph
        targets = {target} if target else in_use(graph.pipelines.values(), self.store)
        # A run of one pipeline looks only at those that it meets.
        is_active = cache(lambda each: each in targets or bool(target and in_use([each], self.store)))
        changing, done = {step for each in targets for step in each.steps}, set[Step]()
        while wanted := graph.needed_for(affected := graph.downstream(changing, is_active), is_active) - done:
            for pipeline, steps in graph.in_turns(wanted):
                if pipeline is not target and pipeline.source and pipeline.intake in steps:
                    self._receive(pipeline)
                planner, is_target = Planner(pipeline, self.store, steps=steps), pipeline in targets
                days = (days_of(planner) if is_target else planner.days()) if any(each.daily for each in steps) else []
                driver = Driver(planner, days, everything and is_target, self.at_once)
                driver.drive(self.executor(pipeline, driver.everything))
                changing.update(step for run in driver.attempted for step in run.steps)
                # A run warns of its own steps. A change that reaches only pruned days starts none.
                planner.warn_of_pruned_days(set(steps).difference(*(run.steps for run in driver.attempted)))
                yield driver
            done |= wanted
        names = [target.name] if target else [each.pipeline for each in graph.broken]
        self.errors += map(str, graph.mistakes_in_the_way(names, affected))

    def _receive(self, pipeline: Pipeline) -> None:
        self.errors += pipeline.receive(self.store, Handover()).turned_away
        self.errors += pipeline.unsettled(self.store, self.store.ledger(pipeline.tables)).errors
