"""The pipelines of a data folder, and the edges between their steps."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cityflow_assets.errors import Mistake
from cityflow_assets.graph.reports import Report
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.steps import Pipeline, Step


@dataclass(frozen=True)
class Broken:
    """A part of the graph that is left out, for a mistake in it or in what it reads."""

    mistake: Mistake
    pipeline: str
    tables: Sequence[str] = ()
    reads: Sequence[str] = ()


@dataclass(frozen=True)
class Graph:
    pipelines: Mapping[str, Pipeline]
    steps: Mapping[Step, Pipeline]
    """Each comes after those that it reads."""
    reports: Mapping[Table, Report]
    broken: Sequence[Broken] = ()

    @property
    def mistakes(self) -> list[Mistake]:
        return list(dict.fromkeys(each.mistake for each in self.broken))

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {table.name: table for step in self.steps for table in step.tables}

    @cached_property
    def _parents(self) -> dict[Step, set[Step]]:
        writers = {table: step for step in self.steps for table in step.tables}
        return {step: {writers[table] for table in step.deps if table in writers} for step in self.steps}

    def downstream(self, steps: Iterable[Step], within: Callable[[Pipeline], bool]) -> set[Step]:
        """The steps, and all that depend on them through the pipelines that are `within`."""
        found = set(steps)
        for step, pipeline in self.steps.items():
            if step not in found and self._parents[step] & found and within(pipeline):
                found.add(step)
        return found

    def needed_for(self, steps: Iterable[Step], is_in_use: Callable[[Pipeline], bool]) -> set[Step]:
        """The steps and their inputs. A source comes whole, or, if it is not in use, gives only its lookups."""
        found, waiting = set[Step](), list(steps)
        while waiting:
            step = waiting.pop()
            pipeline = self.steps[step]
            if step not in found and (is_in_use(pipeline) or not (step.daily or step.deps)):
                found.add(step)
                waiting += [*self._parents[step], *(pipeline.steps if pipeline.source and step.daily else ())]
        return found

    def in_turns(self, steps: Collection[Step]) -> Iterator[tuple[Pipeline, list[Step]]]:
        """The steps by pipeline, inputs first. A pipeline has two turns only if it and another read each other."""
        left = [step for step in self.steps if step in steps]
        while left:
            ready, waiting, unfinished = dict[Pipeline, list[Step]](), set[Pipeline](), set(left)
            for step in left:
                own = ready.setdefault(pipeline := self.steps[step], [])
                if self._parents[step] & unfinished <= set(own):
                    own.append(step)
                else:
                    waiting.add(pipeline)
            pipeline = min((each for each in ready if ready[each]), key=waiting.__contains__)
            yield pipeline, ready[pipeline]
            left = [step for step in left if step not in ready[pipeline]]

    def mistakes_in_the_way(self, pipelines: Collection[str], steps: Iterable[Step]) -> list[Mistake]:
        """Those in these pipelines, in what they need, and in what would be built from these steps."""
        changed = {table.name for step in steps for table in step.tables}
        return list(
            dict.fromkeys(
                each.mistake for each in self.broken if each.pipeline in pipelines or changed & set(each.reads)
            )
        )
