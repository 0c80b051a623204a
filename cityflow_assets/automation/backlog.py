"""The runs that a pipeline needs, less what must not happen unattended: downloading history, and retrying bad data."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

from pydantic import SecretStr

from cityflow_assets.automation.memory import Work
from cityflow_assets.days import ONE_DAY, by_month, day_range, today
from cityflow_assets.model.batch import Slot
from cityflow_assets.orchestration.driver import Driver
from cityflow_assets.settings import Settings
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.planner import Planner, Run
from cityflow_assets.warehouse.source import TO_FETCH, Unsettled
from cityflow_assets.warehouse.steps import Pipeline, Request, Step

RECENT = timedelta(days=7)
"""How far back the schedule makes up for days that it missed. Anything older is history."""


def settings_digest(settings: Settings) -> str:
    """Of the settings that could mend a failed load. Secrets count, since a wrong key is mended like any other."""

    def text(value: object) -> str:
        return value.get_secret_value() if isinstance(value, SecretStr) else str(value)

    return digest(json.dumps(settings.model_dump(exclude={"automation", "mail", "owner"}), default=text))


@dataclass(frozen=True)
class Launch:
    run: Run
    parts: tuple[str, ...] = ()
    """Narrows the parts that the user chose to those that are landed."""
    download: bool = False
    receive: bool = False
    """Otherwise the tick has taken in the files, once they had settled."""


class Backlog:
    def __init__(self, pipeline: Pipeline, settings: Settings, scheduled_day: date | None = None) -> None:
        self.pipeline, self.settings = pipeline, settings
        self._planner = Planner(pipeline, open_store(settings))
        self._steps = {step.main.name: step for step in pipeline.steps}
        self._settings_digest = settings_digest(settings)
        self._contents, self._basis = cache(self._read_contents), cache(self._digest_basis)
        known = self._planner.days()
        self._recent = self._recent_days(scheduled_day) if scheduled_day and pipeline.source else set()
        self.days = sorted({*known, *self._recent})

    def unsettled(self) -> Unsettled:
        return self.pipeline.unsettled(open_store(self.settings), self._planner.ledger)

    def work(self, run: Run) -> list[Work]:
        return [
            Work(step.main.name, days, self._basis(step, tuple(days)))
            for step in run.steps
            for days in (by_month(run.days) if step.daily else [[]])
        ]

    def still_failing(self, failed: Sequence[Work]) -> list[Work]:
        """The failed work that is neither done by now nor worth another try."""
        by_parts: dict[tuple[tuple[str, ...], bool], list[date]] = defaultdict(list)
        if failed and not self.pipeline.source:
            by_parts[(), False] = []
        for day, parts, download in self._loadable_days() if failed else ():
            by_parts[parts, download].append(day)
        plans = [self._narrowed(*way).stale(days) for way, days in by_parts.items()]
        return [
            work
            for work in failed
            if (step := self._steps.get(work.step))
            and any(not stale.get(step, set()).isdisjoint(work.days or [None]) for stale in plans)
            and work.basis == self._basis(step, tuple(work.days))
        ]

    def launches(self, failed: Sequence[Work]) -> list[Launch]:
        """Runs that may execute in any order."""
        held: dict[date | None, set[Step]] = defaultdict(set)
        for work in failed:
            for day in work.days or (None,):
                held[day].add(self._steps[work.step])
        alike: dict[tuple[tuple[str, ...], bool, frozenset[Step]], list[date]] = defaultdict(list)
        if not self.pipeline.source:  # Models may have no days at all.
            alike[(), False, frozenset(held[None])] = []
        for day, parts, download in self._loadable_days():
            alike[parts, download, frozenset(held[day] | held[None])].append(day)
        launches = [
            Launch(run, parts, download)
            for (parts, download, steps), days in alike.items()
            for run in Driver(
                self._narrowed(parts, download), days, failed={step: {*days, None} for step in steps}
            ).next_runs()
        ]
        # Every run gets the lookups and views, since any of them may be the first or the last.
        once = {step for each in launches for step in each.run.steps if not step.daily}
        return [
            Launch(Run(each.run.days, [*dict.fromkeys([*each.run.steps, *once])]), each.parts, each.download)
            for each in [each for each in launches if each.run.days] or launches[:1]
        ]

    def _loadable_days(self) -> Iterator[tuple[date, tuple[str, ...], bool]]:
        """Each day, with the parts to narrow it to, and whether it is to be downloaded."""
        if not self.pipeline.source:
            yield from ((day, (), False) for day in self.days)
            return
        intake, ledger = self.pipeline.intake, self._planner.ledger
        chosen = self.pipeline.chosen_parts(self.settings)
        for month in by_month(self.days):
            contents = self._contents(intake, tuple(month))
            absent = {slot for slot, content in contents.items() if content.startswith(TO_FETCH)}
            absent_days, absent_parts = {slot.day for slot in absent}, {slot.part for slot in absent}
            offered = {slot.day for slot in contents}
            parts = chosen or (sorted({slot.part for slot in contents}) if self.pipeline.parts_setting else ())
            at_hand = tuple(part for part in parts if part not in absent_parts)
            # A file's stray events are loaded even while the rest of their day is not asked for.
            partly_landed = set() if self.pipeline.parts_setting else {slot.day for slot in contents if slot.part}
            for day in month:
                if day not in absent_days:
                    if day in offered or ledger.entries(intake.main, day):
                        yield day, (), False
                elif day in self._recent:
                    yield day, (), True
                elif at_hand or day in partly_landed:
                    yield day, at_hand, False

    def _recent_days(self, last: date) -> set[date]:
        """Days that no landed file announces: those to ask an endpoint for, and a live source's empty ones."""
        first, intake = today() - RECENT, self.pipeline.intake
        if self.pipeline.lag > RECENT or last < first:
            return set()
        live_since = min(
            (day for day in self._planner.ledger.days(intake.main) if day >= first - ONE_DAY), default=None
        )
        return {
            slot.day
            for month in by_month(day_range(min(live_since or last, last), last))
            for slot, content in self._contents(intake, tuple(month)).items()
            if slot.day and (not self.settings.offline if content.startswith(TO_FETCH) else live_since)
        }

    def _narrowed(self, parts: tuple[str, ...], download: bool) -> Planner:
        """Plans as the run will see things."""
        if name := self.pipeline.parts_setting:
            changes: dict[str, object] = {name: parts} if parts else {}
        else:
            changes = {} if download else {"offline": True}
        return Planner(self.pipeline, open_store(self.settings.model_copy(update=changes)), self._planner.ledger)

    def _read_contents(self, step: Step, days: tuple[date, ...]) -> dict[Slot, str]:
        request = Request(
            step,
            self._planner.store,
            self.settings,
            self._planner.ledger,
            days,
            self.pipeline.chosen_parts(self.settings),
        )
        return dict(step.source.contents(request)) if step.source else {}

    def _digest_basis(self, step: Step, days: tuple[date, ...]) -> str:
        """Goes back to the sources, and not to upstream loads, so that the run itself does not change it."""
        if step.daily and not days:
            return digest(*(self._basis(step, tuple(month)) for month in by_month(self.days)))
        feeds = [other for other in self.pipeline.steps if step.reads(other)]
        return digest(
            step.code,
            self._settings_digest,
            *sorted(map(str, self._contents(step, days).items())),
            *(self._basis(feed, days if feed.daily and not step.reads_other_days else ()) for feed in feeds),
            self._planner.ledger.digest(set(step.deps) - set(self.pipeline.tables)),
        )
