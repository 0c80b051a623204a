"""The runs that a pipeline needs, less what must not happen unattended: downloading history, and retrying bad data."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta

import dagster as dg
from pydantic import SecretStr

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.days import ONE_DAY, by_month, day_range, today
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.run_tags import days_of, warehouse_config
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import TO_FETCH, Request
from cityflow_assets.core.steps import Step
from cityflow_assets.engine.plan import Scope
from cityflow_assets.engine.planning import make_plan
from cityflow_assets.engine.runs import Run, runs_of
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store
from cityflow_assets.stores import open_store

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
    resumes: str = ""
    """The id of a killed run."""


class Backlog:
    def __init__(
        self, graph: Graph, steps: Sequence[Step], settings: Settings, scheduled_day: date | None, *, retries: bool
    ) -> None:
        """Of some steps of one pipeline."""
        self.pipeline = pipeline = graph.steps[steps[0]]
        self.settings, self._store, self._steps = settings, open_store(settings), steps
        scope = Scope(steps, watched=pipeline.steps, retries=retries)
        self.plan = make_plan(graph, self._store, scope)
        for error in (error for step in steps for error in self.plan.steps[step].errors):
            raise error
        self._recent = self._recent_days(scheduled_day) if scheduled_day and pipeline.source else set()
        self.days = sorted({*self.plan.days.get(pipeline, ()), *self._recent})
        ways: dict[tuple[tuple[str, ...], bool], list[date]] = defaultdict(list)
        for day, parts, download in self._loadable_days():
            ways[parts, download].append(day)
        self._plans = {
            way: make_plan(graph, self._narrowed(*way), replace(scope, days={pipeline: days}), self.plan.ledger)
            for way, days in ways.items()
        }
        if not pipeline.source:
            self._plans[(), False] = self.plan

    @property
    def goal(self) -> str:
        """A digest of what the pipeline is to be built from. A run that gets nearer to it leaves it as it is."""
        return digest(*(plan.wanted.digest(self.pipeline.tables) for plan in self._plans.values()))

    def launches(self) -> list[Launch]:
        """Runs that may execute in any order."""
        launches = [Launch(run, *way) for way, plan in self._plans.items() for run in runs_of(plan, self.pipeline)]
        # Every run gets the lookups and views, since any of them may be the first or the last.
        once = [step for each in launches for step in each.run.steps if not step.daily]
        return [
            Launch(Run(each.run.days, [*dict.fromkeys([*each.run.steps, *once])]), each.parts, each.download)
            for each in [each for each in launches if each.run.days] or launches[:1]
        ]

    def resumption(self, killed: dg.DagsterRun) -> Launch | None:
        """None unless the run left something to download. Whatever has landed is among the other launches."""
        config, days = warehouse_config(killed.run_config), days_of(killed.tags)
        if self.settings.offline or config.get("dry_run") or not config.get("download", True):
            return None
        parts = tuple(config.get(self.pipeline.parts_setting or "") or ())
        contents = (each for month in by_month(days) for each in self._contents(month, parts).values())
        if not any(each.startswith(TO_FETCH) for each in contents):
            return None
        return Launch(Run(days, self._steps), parts, download=True, resumes=killed.run_id)

    def _loadable_days(self) -> Iterator[tuple[date, tuple[str, ...], bool]]:
        """Each day, with the parts to narrow it to, and whether it is to be downloaded."""
        ledger = self.plan.ledger
        chosen = self.pipeline.chosen_parts(self.settings)
        for month in by_month(self.days):
            contents = self._contents(month)
            absent = {slot for slot, content in contents.items() if content.startswith(TO_FETCH)}
            absent_days, absent_parts = {slot.day for slot in absent}, {slot.part for slot in absent}
            offered = {slot.day for slot in contents}
            parts = chosen or (sorted({slot.part for slot in contents}) if self.pipeline.parts_setting else ())
            at_hand = tuple(part for part in parts if part not in absent_parts)
            # A file's stray events are loaded even while the rest of their day is not asked for.
            partly_landed = set() if self.pipeline.parts_setting else {slot.day for slot in contents if slot.part}
            for day in month:
                if day not in absent_days:
                    if day in offered or ledger.entries(self.pipeline.intake.main, day):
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
        live_since = min((day for day in self.plan.ledger.days(intake.main) if day >= first - ONE_DAY), default=None)
        return {
            slot.day
            for month in by_month(day_range(min(live_since or last, last), last))
            for slot, content in self._contents(month).items()
            if slot.day and (not self.settings.offline if content.startswith(TO_FETCH) else live_since)
        }

    def _narrowed(self, parts: tuple[str, ...], download: bool) -> Store:
        """With the settings that the run will have."""
        if name := self.pipeline.parts_setting:
            changes: dict[str, object] = {name: parts} if parts else {}
        else:
            changes = {} if download else {"offline": True}
        return open_store(self.settings.model_copy(update=changes))

    def _contents(self, days: Sequence[date], parts: tuple[str, ...] = ()) -> Mapping[Slot, str]:
        pipeline, parts = self.pipeline, parts or self.pipeline.chosen_parts(self.settings)
        assert pipeline.source
        return pipeline.source.contents(Request(self._store, self.settings, self.plan.ledger, days, parts))
