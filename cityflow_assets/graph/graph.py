"""The pipelines of a data folder, and the edges between their steps."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from cityflow_assets.core.errors import CityFlowError, Mistake
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.reports import Report


@dataclass(frozen=True, eq=False)
class Graph:
    pipelines: Mapping[str, Pipeline]
    steps: Mapping[Step, Pipeline]
    """Each comes after those that it reads."""
    reports: Mapping[Table, Report]
    loose_mistakes: Mapping[str, Sequence[Mistake]] = field(default_factory=dict)
    """By pipeline, those that no step has: in an export, in a macro, or in a name."""

    @property
    def mistakes(self) -> list[Mistake]:
        return self.mistakes_in_the_way([*self.pipelines, *self.loose_mistakes], ())

    @property
    def mistakes_by_pipeline(self) -> dict[str, list[str]]:
        names = dict.fromkeys([*self.pipelines, *self.loose_mistakes])
        return {name: list(map(str, own)) for name in names if (own := self.mistakes_in_the_way([name], ()))}

    def pipeline(self, name: str) -> Pipeline:
        """One of which something can be built."""
        if name in self.pipelines and self.pipelines[name].tables:
            return self.pipelines[name]
        unknown = f"There is no pipeline {name!r}; choose from {', '.join(self.pipelines)}."
        raise CityFlowError("\n".join(self.mistakes_by_pipeline.get(name, [unknown])))

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Those whose columns are known, with those of Python assets that are read. Inputs come first."""
        return {table.name: table for step in self.steps for table in (*step.deps, *step.tables) if table.columns}

    @cached_property
    def table_names(self) -> set[str]:
        """Also of the steps with a mistake."""
        return {*self.tables, *(table.name for step in self.steps for table in step.tables)}

    @cached_property
    def _parents(self) -> dict[Step, set[Step]]:
        writers = {table.name: step for step in self.steps for table in step.tables}
        return {step: {writers[each.name] for each in step.deps if each.name in writers} for step in self.steps}

    def with_pipeline(self, pipeline: Pipeline) -> "Graph":
        """With one more that none of the others reads, such as that of a `table_asset`."""
        names = {table.name for table in pipeline.tables}
        others = {step: each for step, each in self.steps.items() if step.main.name not in names}
        return replace(self, steps=others | dict.fromkeys(pipeline.steps, pipeline))

    def upstream(self, steps: Iterable[Step]) -> list[Step]:
        """The steps and all that they depend on, inputs first."""
        found = set(steps)
        for step in reversed(list(self.steps)):
            found |= self._parents[step] if step in found else set()
        return [step for step in self.steps if step in found]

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
                inputs = [*self._parents[step], *(pipeline.steps if pipeline.source and step.daily else ())]
                waiting += () if step.mistake else inputs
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

    def mistakes_in_the_way(self, pipelines: Collection[str], steps: Collection[Step]) -> list[Mistake]:
        """Those in these pipelines, in what they need, and in what would be built from these steps."""
        changed = set(steps)
        failing = (
            step.mistake
            for step, pipeline in self.steps.items()
            if step.mistake and (pipeline.name in pipelines or changed & self._parents[step])
        )
        loose = (each for name in pipelines for each in self.loose_mistakes.get(name, ()))
        # A macro's mistake is found by each SQL that calls it.
        return list({str(each): each for each in (*failing, *loose)}.values())
