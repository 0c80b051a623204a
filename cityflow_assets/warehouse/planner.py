"""Works out which days of a pipeline are missing or stale, and the fewest runs that build just those."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from cityflow_assets.days import FIRST_DAY, by_month, day_range, stretches, today
from cityflow_assets.errors import CityFlowError
from cityflow_assets.log import log
from cityflow_assets.warehouse.ledger import DOWNLOADED, FailedCheck, Ledger
from cityflow_assets.warehouse.pruned import closed_remarks
from cityflow_assets.warehouse.source import TO_FETCH
from cityflow_assets.warehouse.steps import Pipeline, Request, Step
from cityflow_assets.warehouse.store import Store

MOST_EXACT_RUNS = 12
"""Past this, starting runs costs more than passing over the fresh days between the stale ones."""

Work = Mapping[Step, Collection[date | None]]
"""Days by step. None stands for an unpartitioned step's only slot."""


@dataclass(frozen=True)
class Run:
    """One Dagster run: consecutive days, and the steps that they need."""

    days: Sequence[date]
    steps: Sequence[Step]


def require_partitions(first: date | None, last: date | None) -> None:
    for day in filter(None, (first, last)):
        if not FIRST_DAY <= day <= today():
            raise CityFlowError(f"{day} is not among the partitions, {FIRST_DAY} through today.")
    if first and last and first > last:
        raise CityFlowError(f"--from {first} is after --to {last}.")


def passed_down(step: Step, work: Work, days: Collection[date]) -> set[date | None]:
    """Which of a step's `days` depend on that work."""
    inherited = {day for other, each in work.items() if step.reads(other) for day in each}
    if not step.daily:
        return {None} if inherited else set()
    return set(days) if None in inherited else inherited


def _reached(step: Step, work: Work, days: Collection[date]) -> set[date]:
    """The other days of a step that read those of the work."""
    reached: set[date] = set()
    for other, changed in work.items() if step.reads_other_days else ():
        dated = sorted(filter(None, changed))
        if dated and step.whole.intersection(other.tables):
            return set(days)
        if dated and step.reads(other):
            later = (day for day in days if day > dated[0])
            reached.update(day for day in later if (day - dated[bisect_right(dated, day) - 1]).days <= step.lookback)
    return reached


def _without_later_steps(due: dict[Step, set[date | None]]) -> dict[Step, set[date | None]]:
    """A daily step that reads more than its own days of another is left for the next round, with all that reads it."""
    later: set[Step] = set()
    for step in due:
        for other in filter(step.reads, due):
            if other in later or (step.daily and (step.reads_other_days if other.daily else other.deps)):
                later.add(step)
    return {step: days for step, days in due.items() if step not in later}


class Planner:
    """Compares the ledger, as it is now, with the landing files, the settings and the code."""

    def __init__(
        self, pipeline: Pipeline, store: Store, ledger: Ledger | None = None, steps: Sequence[Step] = ()
    ) -> None:
        """For some of a pipeline's `steps`, or else for all."""
        self.steps = steps or pipeline.steps
        self.pipeline, self.store, self.settings = pipeline, store, store.settings
        self.ledger = ledger or store.ledger(pipeline.tables_needed)
        self._at_first = self.ledger

    def look_again(self) -> None:
        """After runs. What they have built no longer counts among `everything`."""
        self.ledger = self.store.ledger(self.pipeline.tables_needed)

    def days(self, first: date | None = None, last: date | None = None) -> list[date]:
        """The days that `--from` and `--to` ask for. An open end goes as far as the data does."""
        if not self.pipeline.source:
            tables = {table for step in self.steps if step.daily for table in (*step.day_feeds, step.main)}
            stored = {slot.day for table in tables for slot in self.ledger.entries(table) if slot.day}
            return sorted(day for day in stored if (first or FIRST_DAY) <= day <= (last or date.max))
        if first and last:
            return day_range(first, last)
        intake, parts = self.pipeline.intake, self.pipeline.chosen_parts(self.settings) or None
        known = set(intake.source.days(self._request(intake, [])) if intake.source else ())
        # Downstream tables too, since they may still hold a day that raw has given up.
        known = known.union(*(self.ledger.days(step.main, parts) for step in self.pipeline.steps if step.main.day))
        within = sorted(day for day in known if (first or FIRST_DAY) <= day <= (last or today()))
        return within or [day for day in (first, last) if day]

    def stale(
        self, days: Sequence[date], *, everything: bool = False, failed: Work | None = None
    ) -> dict[Step, set[date | None]]:
        """The days that each step must build, less the `failed` work and everything downstream of it."""
        due: dict[Step, set[date | None]] = {}
        blocked: dict[Step, set[date | None]] = {}
        for step in self.steps:
            inherited = self._still_open(step, passed_down(step, due, days) | _reached(step, due, days), due)
            own = self._changed(step, days, everything) | inherited
            # An unpartitioned table is built from the days that are stored, whatever others have failed.
            obstacles = {other: each for other, each in blocked.items() if step.daily or not other.daily}
            blocked[step] = own.intersection((failed or {}).get(step, ())) | passed_down(step, obstacles, days)
            due[step] = own - blocked[step]
        return {step: step_days for step, step_days in due.items() if step_days}

    def runs(
        self, days: Sequence[date], *, everything: bool = False, failed: Work | None = None, at_once: bool = False
    ) -> list[Run]:
        """Of several runs, or of those that go `at_once`, none has a step that needs all the others to have ended."""
        if not (due := self.stale(days, everything=everything, failed=failed)):
            return []
        if at_once or len(self._exact_runs(days, due)) > 1:
            due = _without_later_steps(due)
        runs = self._exact_runs(days, due)
        if len(runs) > MOST_EXACT_RUNS:
            runs = self._spanning_runs(days, due)
        runs = runs or [Run([], [])]
        once = [step for step in self.steps if not step.daily and step not in (failed or {})]
        # A lookup that is still empty gets another chance whenever there is a run anyway.
        lookups = [
            step
            for step in once
            if not step.deps and (step in due or (step.source and not self.ledger.row_count(step.main)))
        ]
        runs[0] = Run(runs[0].days, [*lookups, *runs[0].steps])
        runs[-1] = Run(runs[-1].days, [*runs[-1].steps, *(step for step in once if step.deps and step in due)])
        return runs

    def failed_checks(self, step: Step) -> list[FailedCheck]:
        """Less the refusals of a file that has since been removed: the stored rows then stand."""
        names = {table.name for table in step.tables}
        own = [each for each in self.ledger.failures if each.table_name in names]
        refusals = {each for each in own if step.source and each.blocking and each.check_name != DOWNLOADED}
        slots = {
            slot
            for month in (
                by_month({each.day for each in refusals if each.day}) if step.daily else [[]] * bool(refusals)
            )
            for slot, inputs in step.inputs(self._request(step, month)).items()
            if not inputs.source.startswith(TO_FETCH)
        }
        at_hand = {*slots, *((slot.day, None) for slot in slots)}
        return [each for each in own if each not in refusals or (each.day, each.part) in at_hand]

    def pruned_remarks(self, step: Step) -> list[str]:
        """On the days that a change does not reach, because their rows are pruned."""
        days = {day for table in step.direct_deps for day in self.ledger.pruned(table)} if step.daily else ()
        slots = (slot for month in by_month(days) for slot in step.outdated_closed_slots(self._request(step, month)))
        return list(closed_remarks(step, self.ledger, slots))

    def warn_of_pruned_days(self, steps: Iterable[Step]) -> None:
        """Of the reports among these steps."""
        for step in (step for step in steps if step.main.schema != "validated"):
            for remark in self.pruned_remarks(step):
                log.warning("%s", remark)

    def _exact_runs(self, days: Sequence[date], due: dict[Step, set[date | None]]) -> list[Run]:
        return [
            Run(list(same_needs), steps)
            for stretch in stretches(days)
            for steps, same_needs in groupby(stretch, lambda day: [step for step in due if day in due[step]])
            if steps
        ]

    def _spanning_runs(self, days: Sequence[date], due: dict[Step, set[date | None]]) -> list[Run]:
        runs = []
        for stretch in stretches(days):
            if inside := self._exact_runs(stretch, due):
                steps = [step for step in due if any(step in run.steps for run in inside)]
                runs.append(Run(day_range(inside[0].days[0], inside[-1].days[-1]), steps))
        return runs

    def _still_open(self, step: Step, days: set[date | None], due: Work) -> set[date | None]:
        """Less the days on which nothing can be built, because the rows are pruned and are not about to come back."""
        pruned = days.intersection(
            day
            for table in step.direct_deps
            for day in self.ledger.pruned(table)
            if not any(day in each for other, each in due.items() if table in other.tables)
        )
        months = by_month(filter(None, pruned))
        return days - pruned | {slot.day for month in months for slot in step.inputs(self._request(step, month))}

    def _changed(self, step: Step, days: Sequence[date], everything: bool) -> set[date | None]:
        return {
            slot.day
            for month in (by_month(days) if step.daily else [[]])
            for slot, inputs in step.inputs(self._request(step, month)).items()
            if not step.is_fresh(self.ledger, slot, inputs)
            or (everything and self.ledger.entry(step.main, slot) == self._at_first.entry(step.main, slot))
        }

    def _request(self, step: Step, days: Sequence[date]) -> Request:
        return Request(step, self.store, self.settings, self.ledger, days, self.pipeline.chosen_parts(self.settings))
