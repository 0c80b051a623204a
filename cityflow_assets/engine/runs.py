"""Cuts what a plan has due into the fewest runs, each of consecutive days of one pipeline."""

from collections.abc import Sequence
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


def runs_of(plan: Plan, pipeline: Pipeline, *, at_once: bool = False, tried: Sequence[Step] = ()) -> list[Run]:
    """Of several runs, or of those that go `at_once`, none has a step that needs all the others to have ended."""
    if not (due := plan.due):
        return []
    if at_once or len(_exact_runs(due)) > 1:
        due = _without_later_steps(plan)
    runs = _exact_runs(due)
    if len(runs) > MOST_EXACT_RUNS:
        runs = _spanning_runs(due, plan.days.get(pipeline, ()))
    runs = runs or [Run([], [])]
    # A lookup that is still empty gets another chance whenever there is a run anyway, unless it was just `tried`.
    empty = (step for step in pipeline.steps if step.source and not (step in tried or plan.ledger.row_count(step.main)))
    lookups = {*due, *(step for step in empty if pipeline.source and not plan.steps[step].stopped)}
    first = [step for step in pipeline.steps if step in lookups and not (step.daily or step.deps)]
    runs[0] = Run(runs[0].days, [*first, *runs[0].steps])
    runs[-1] = Run(runs[-1].days, [*runs[-1].steps, *(step for step in due if step.deps and not step.daily)])
    return runs


def monthly_rounds(runs: Sequence[Run]) -> list[list[Run]]:
    """For a cluster, where the runs of a round go at the same time. Lookups come first, and views last."""
    steps = list(dict.fromkeys(step for run in runs for step in run.steps))
    months = [Run(days, [step for step in run.steps if step.daily]) for run in runs for days in by_month(run.days)]
    are_independent = all(step.months_are_independent for step in steps if step.daily)
    first, last = ([step for step in steps if not step.daily and bool(step.deps) == late] for late in (False, True))
    return [[Run([], first)], *([months] if are_independent else [[run] for run in months]), [Run([], last)]]


def _without_later_steps(plan: Plan) -> Work:
    """A daily step that needs more than its own days of another is left for the next round, with all that reads it."""
    due, later = plan.due, set[Step]()
    for step in due:
        is_wide = step.reads_other_days or plan.steps[step].is_edited
        for other in filter(step.reads, due):
            if other in later or (step.daily and (is_wide if other.daily else other.deps)):
                later.add(step)
    return {step: days for step, days in due.items() if step not in later}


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
