"""The plan: how each slot stands against a fresh build, and why. Every command applies it or displays it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import Enum, auto
from typing import NamedTuple

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.ledger import FailedCheck, Ledger
from cityflow_assets.core.source import Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table

Work = Mapping[Step, Collection[date | None]]
"""Days by step. None stands for an unpartitioned step's only slot."""
Marks = Mapping[Slot, str]
"""Slots, each with a cause. One without a day stands for the whole table, and one without a part for the whole day."""


class State(Enum):
    """Of a slot that is not fresh."""

    STALE = auto()
    """It is missing, or was built from something else than it would be now."""
    FAILED = auto()
    """Its step has a mistake, or it was refused and nothing that it is built from has changed since."""
    BLOCKED = auto()
    """It cannot be built, because an input has failed, has never loaded or is pruned."""
    SEALED = auto()
    """Its inputs are gone, so its rows are kept as they are."""


class Standing(NamedTuple):
    state: State
    cause: str = ""


@dataclass(frozen=True)
class Scope:
    """What is to be built."""

    steps: Collection[Step]
    days: Mapping[Pipeline, Collection[date]] = field(default_factory=dict)
    """A pipeline that is not named here is planned for all the days that it has."""
    watched: Collection[Step] = ()
    """Further steps, of which only the failures are looked at, as are those of every input."""
    retries: bool = False
    """Whether a slot that has failed is tried again."""
    forced: Collection[Step] = ()
    """These are built even where they are fresh, unless that is `done`."""
    done: Work = field(default_factory=dict)
    given_up: Work = field(default_factory=dict)
    """It has just failed, whether or not the ledger says so."""


@dataclass(frozen=True)
class StepPlan:
    standings: Mapping[Slot, Standing]
    due: Collection[date | None]
    """The days that an apply builds."""
    stopped: Marks
    """What has failed here or upstream, and so stops the steps that read it."""
    gone: Marks
    """The days that are pruned here, or could never be built because their inputs were."""
    failures: Sequence[FailedCheck]
    """The checks that failed or warned, as far as their verdicts still hold."""
    is_edited: bool
    """Its definition has changed, so all its days are built in one transaction."""
    errors: Sequence[Exception] = ()
    """Of its source, when it was asked what it has."""

    def causes(self, *states: State) -> dict[str, set[date | None]]:
        days: dict[str, set[date | None]] = defaultdict(set)
        for slot, standing in self.standings.items():
            if standing.state in states and standing.cause:
                days[standing.cause].add(slot.day)
        return dict(days)

    def days(self, *states: State) -> set[date | None]:
        return {slot.day for slot, standing in self.standings.items() if standing.state in states}


@dataclass(frozen=True)
class Plan:
    ledger: Ledger
    """What is stored."""
    wanted: Ledger
    """What will be, once all that is due has been built."""
    steps: Mapping[Step, StepPlan]
    """Inputs first."""
    days: Mapping[Pipeline, Sequence[date]]
    """Those that were planned."""
    unsettled: Mapping[Pipeline, Survey]
    """Of each source that is in the scope."""

    @property
    def due(self) -> Work:
        return {step: each.due for step, each in self.steps.items() if each.due}

    def stages(self, steps: Iterable[Step]) -> list[list[Step]]:
        """The steps, inputs first, in groups of which each must have ended for all its days before the next begins.

        A group is of unpartitioned steps, or of daily ones that a month can go through by itself, or is one edit.
        """
        groups: dict[tuple[int, Step | None], list[Step]] = defaultdict(list)
        for step, depth in self.depths(steps).items():
            groups[depth, step if step.daily and self.steps[step].is_edited else None].append(step)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def depths(self, steps: Iterable[Step]) -> dict[Step, int]:
        """A step has to wait for those of a lesser depth. That of an unpartitioned one is even."""
        depths: dict[Step, int] = {}
        writers: dict[Table, Step] = {}
        for step in steps:
            inputs = ((writers[table], table) for table in step.deps if table in writers)
            least = max((depths[other] + self._must_wait(step, other, table) for other, table in inputs), default=0)
            depths[step] = least + (least % 2 != step.daily)
            writers |= dict.fromkeys(step.tables, step)
        return depths

    def _must_wait(self, step: Step, other: Step, table: Table) -> bool:
        """An edit is built for all its days at once."""
        is_edit = self.steps[step].is_edited or self.steps[other].is_edited
        return step.daily and other.daily and bool(is_edit or step.lookback or table in step.whole)

    def obstacles(self, steps: Collection[Step]) -> Iterator[tuple[Step, set[date | None], str]]:
        """What is blocked among these steps, with a sentence on it. A mistake speaks for itself."""
        for step in (each for each in self.steps if each in steps and not each.mistake):
            for cause, days in self.steps[step].causes(State.BLOCKED).items():
                when = f" for {describe_days(filter(None, days))}" if step.daily and any(days) else ""
                yield step, days, f"{step.title} is not built{when}, since {cause}."

    def remarks(self, steps: Collection[Step]) -> Iterator[str]:
        """On the sealed slots that a change does not reach."""
        for step in (each for each in self.steps if each in steps):
            for cause, days in self.steps[step].causes(State.SEALED).items():
                yield f"{step.main.name} {cause.format(days=describe_days(filter(None, days)))}."
