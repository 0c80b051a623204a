"""Cuts what a plan has due into the fewest runs, each of consecutive days of one pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import NamedTuple

from cityflow_assets.core.days import by_month, day_range, stretches
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.plan import Plan, Work

MOST_EXACT_RUNS = 12
"""Past this, starting runs costs more than passing over the fresh days between the stale ones."""


@dataclass(frozen=True)
class Run:
    days: Sequence[date]
    steps: Sequence[Step]

    def days_of(self, step: Step) -> Sequence[date | None]:
        return self.days if step.daily else [None]


class Options(NamedTuple):
    """How a run builds. They are among the warehouse's run config."""

    only_stale: bool = True
    allow_empty: bool = False
    download: bool = True


class Failure(NamedTuple):
    cause: str
    asset: str = ""
    """Empty if no one asset is at fault, as when a file cannot be read or the process is killed."""
    days: Sequence[date] = ()
    may_pass: bool = False

    @property
    def is_transient(self) -> bool:
        """Something was busy or out of reach. A kill or a fault in code may pass too, but needs no pause for that."""
        return self.may_pass and bool(self.asset or self.days)

    def stops(self, step: Step, days: Sequence[date]) -> bool:
        if not self.asset:
            return bool(self.days) or self.may_pass  # It may have left any of the run's work undone.
        return self.asset.replace("/", ".") == step.main.name and not (days and set(days).isdisjoint(self.days))


def runs_of(plan: Plan, pipeline: Pipeline, tried: Sequence[Step] = ()) -> list[Run]:
    """Of several runs, none has a daily step that needs the others to have ended. That is left for the next round."""
    if not (due := plan.due):
        return []
    # A lookup that is still empty gets another chance whenever there is a run anyway, unless it was just `tried`.
    empty = (step for step in pipeline.steps if step.source and not (step in tried or plan.ledger.row_count(step.main)))
    lookups = [step for step in empty if pipeline.source and not (step.daily or step.deps or plan.steps[step].stopped)]
    depths = plan.depths(step for step in plan.steps if step in due or step in lookups)
    if len(runs := _exact_runs(due)) > 1:
        depths = {step: depth for step, depth in depths.items() if depth <= 2}
        runs = _exact_runs(due := {step: days for step, days in due.items() if step in depths})
    if len(runs) <= 1:
        return [Run(runs[0].days if runs else [], list(depths))]
    if len(runs) > MOST_EXACT_RUNS:
        runs = _spanning_runs(due, plan.days.get(pipeline, ()))
    runs[0] = Run(runs[0].days, [*(step for step in depths if depths[step] == 0), *runs[0].steps])
    runs[-1] = Run(runs[-1].days, [*runs[-1].steps, *(step for step in depths if depths[step] == 2)])
    return runs


def monthly_rounds(plan: Plan, runs: Sequence[Run]) -> Iterator[list[Run]]:
    """For a cluster, where the runs of a round go at the same time."""
    for stage in plan.stages(step for step in plan.steps if any(step in run.steps for run in runs)):
        months = [
            Run(days, [each for each in run.steps if each in stage]) for run in runs for days in by_month(run.days)
        ]
        if not stage[0].daily:
            yield [Run([], stage)]
        elif all(step.months_are_independent and not plan.steps[step].is_edited for step in stage):
            yield months
        else:
            yield from ([run] for run in months)


def _exact_runs(due: Work) -> list[Run]:
    return [
        Run(list(same_needs), steps)
        for stretch in stretches(day for days in due.values() for day in days if day)
        for steps, same_needs in groupby(stretch, lambda day: [step for step in due if day in due[step]])
    ]


def _spanning_runs(due: Work, planned: Sequence[date]) -> list[Run]:
    """A source's runs keep to its planned days, since a run of any other would download it or store it empty."""
    days = sorted({day for each in due.values() for day in each if day})
    runs = []
    for stretch in stretches([*planned, *days] if planned else day_range(days[0], days[-1])):
        if inside := [day for day in days if stretch[0] <= day <= stretch[-1]]:
            steps = [step for step in due if not set(inside).isdisjoint(due[step])]
            runs.append(Run(day_range(inside[0], inside[-1]), steps))
    return runs
