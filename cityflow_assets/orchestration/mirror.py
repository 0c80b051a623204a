"""The one mapping from the plan to Dagster's events. A run and the sensor `match_warehouse` both go by it.

| a slot that is                            | is shown as                                   |
| ----------------------------------------- | --------------------------------------------- |
| fresh or sealed                           | materialized, with its data version           |
| failed or blocked, or whose file waits    | failed, with a check that says why            |
| missing because its download failed       | the same, unless the day may not be out yet   |
| stale, or built from one whose file waits | it was before, with a check that warns of it  |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from functools import cached_property

import dagster as dg

from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.deliveries.messages import IS_HELD
from cityflow_assets.engine.audit import Finding
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.orchestration.deliveries import Waiting, waiting_files
from cityflow_assets.orchestration.verdicts import Verdicts, is_still_to_come
from cityflow_assets.store.base import Store


class Look(Enum):
    MATERIALIZED = auto()
    FAILED = auto()
    AS_BEFORE = auto()


Looks = dict[date | None, Look]


@dataclass(frozen=True, eq=False)
class Mirror:
    """What Dagster should show of a pipeline."""

    pipeline: Pipeline
    plan: Plan
    store: Store

    @cached_property
    def waiting(self) -> list[Waiting]:
        return waiting_files(self.pipeline, self.plan, self.store)

    def in_question(self, step: Step) -> set[date | None]:
        return {day for each in self.waiting for day in each.slots_of(step, self.plan)}

    def looks(self, step: Step) -> Looks:
        """A day that is not among them is missing."""
        ledger = self.store.ledger(step.tables) if step.mistake else self.plan.ledger  # The plan has not read it.
        own, stored = self.plan.steps[step], {slot.day for slot in ledger.entries(step.main)}
        unloaded = {each.day for each in own.failures if each.cause and not is_still_to_come(each, self.pipeline)}
        lacking = unloaded.union(slot.day for slot in own.stopped) - stored - {None}
        failed = own.days(State.FAILED, State.BLOCKED) | lacking
        looks = dict.fromkeys(stored, Look.MATERIALIZED) | dict.fromkeys(own.days(State.STALE), Look.AS_BEFORE)
        looks |= dict.fromkeys(self.in_question(step), Look.FAILED if step.source else Look.AS_BEFORE)
        looks |= dict.fromkeys(failed | stored if None in failed else failed, Look.FAILED)
        return {day: look for day, look in looks.items() if bool(day) == step.daily}

    def was_judged(self, step: Step) -> bool:
        """Otherwise its checks pass only for want of rows, which is not worth showing."""
        return self.plan.ledger.has(step.main) or any(each.is_refusal for each in self.plan.steps[step].failures)

    def checks(
        self, step: Step, findings: Sequence[Finding] = (), *, blocking: bool = True
    ) -> Iterator[dg.AssetCheckEvaluation]:
        return Verdicts(self.plan, self.pipeline, self.waiting, findings).of(step, blocking=blocking)

    def retold(self, cause: str) -> str:
        """A hold with the run config that settles it, in place of the commands."""
        holds = (each for each in self.waiting if each.hold and cause.startswith(f"{each.name} {IS_HELD}"))
        return next((each.as_text() for each in holds), cause)
