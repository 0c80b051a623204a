"""Deliveries as the UI tells of them: those behind a partition, and those that wait."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import quote

import dagster as dg
import yaml

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import Entry
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.source import Declared, Handover, Readable
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.deliveries.intake import Deliveries
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.messages import describe_names, hold_lines, ways_to_settle
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.engine.plan import Plan
from cityflow_assets.explain.markdown import escaped

SETTLE_JOB, UNDO_JOB = "cityflow_settle", "cityflow_undo"
MOST_NAMED = 10


def deliveries_behind(journal: Journal, entries: Mapping[Slot, Entry]) -> str:
    """The latest first, each with the id that an undo takes."""
    found = {
        each.number: f"id {each.number}: {each.name}, read as {each.reading}"
        for slot, entry in entries.items()
        for each in journal.namesakes(entry.source_file or "")
        if entry.row_count and each.name == entry.source_file and journal.stands(each) and each.may_cover(slot.day)
    }
    named = [found[number] for number in sorted(found, reverse=True)]
    return "; ".join(named[:MOST_NAMED]) + (f"; and {len(named) - MOST_NAMED} more" if named[MOST_NAMED:] else "")


@dataclass(frozen=True)
class Waiting:
    """A file that has arrived and is not loaded, because it is held or cannot be read."""

    pipeline: str
    name: str
    days: set[date]
    """Those that it has, or whose rows it would replace."""
    hold: Delivery | None = None

    def slots_of(self, step: Step, plan: Plan) -> set[date | None]:
        """The stored ones that it calls into question."""
        if step.daily:
            return {day for day in self.days if plan.ledger.has_day(step.main, day)}
        return {None for each in plan.ledger.entries(step.main).values() if each.source_file == self.name}

    def as_text(self) -> str:
        choices = (f"  {figures}\n    {json.dumps(config, ensure_ascii=False)}" for figures, config in self._choices())
        return "\n".join([*self._situation(), *choices, f"  Launch the job {SETTLE_JOB} with one of these configs."])

    def as_markdown(self) -> str:
        lines = [escaped(" ".join(map(str.strip, self._situation()))), ""]
        for figures, config in self._choices():
            text = yaml.safe_dump(config | {"dry_run": False}, sort_keys=False, allow_unicode=True)
            lines.append(f"- [{escaped(figures)}](/guess/{SETTLE_JOB}/playground/setup?config={quote(text)})")
        return "\n".join(lines)

    def _situation(self) -> list[str]:
        assert self.hold
        return hold_lines(self.hold, without_values(self.hold.verdict.remark))

    def _choices(self) -> Iterator[tuple[str, dict[str, object]]]:
        """The figures under each reading, with the config that chooses it."""
        assert self.hold
        for reading, options, figures in ways_to_settle(self.hold):
            consent = {"allow_empty": True} if "--allow-empty" in options else {}
            config = {"pipeline": self.pipeline, "file": self.name, "read_as": reading, **consent}
            yield f"Read as {reading}: {figures}.", config


def choices_in(files: Iterable[Waiting]) -> dict[str, dg.MetadataValue]:
    """Metadata with a link to the launchpad for each way to settle a hold."""
    text = "\n\n".join(each.as_markdown() for each in files if each.hold)
    return {"choices": dg.MetadataValue.md(text)} if text else {}


def waiting_files(pipeline: Pipeline, plan: Plan, store: Readable) -> list[Waiting]:
    unsettled = plan.unsettled.get(pipeline)
    if not (unsettled and (unsettled.errors or unsettled.held) and isinstance(pipeline.deliveries, Deliveries)):
        return []
    try:
        review = pipeline.deliveries.reviewed(store.settings, plan.ledger, store)
    except Exception:  # The plan has it among its errors.
        return []
    journal = review.journal
    holds = [(each.name, each) for each in journal if each.reading == "held"]
    return [
        Waiting(pipeline.name, name, _days_at_stake(journal, name, hold), hold)
        for name, hold in [*holds, *((name, None) for name in review.judge.unreadable)]
    ]


def _days_at_stake(journal: Journal, name: str, hold: Delivery | None) -> set[date]:
    """What an unreadable file would replace is not known, so it is taken to be the last delivery of its name."""
    earlier = [each for each in journal.namesakes(name) if each.name == name and each.counts]
    behind = [hold, *(each for each in earlier if each.number in hold.verdict.overlaps)] if hold else earlier[-1:]
    return {day for each in behind for day in each.span}


def ignored_choices(pipeline: Pipeline, store: Readable, handover: Handover) -> set[str]:
    """The names among the handover's choices that taking in this pipeline's files would not act on."""
    if not isinstance(pipeline.deliveries, Deliveries):
        return set(handover.choices)
    review = pipeline.deliveries.review(store, handover).of_everything()

    def is_followed(delivery: Delivery, declared: Declared) -> bool:
        is_decided = delivery.verdict.decided_by == "user" and delivery.reading == declared.reading
        return is_decided or review.judge.is_read_as(delivery, declared)

    return {
        name
        for name, declared in handover.choices.items()
        if name not in review.judge.unreadable
        and not any(each.name == name and is_followed(each, declared) for each in review.journal.namesakes(name))
    }


def path_of(pipeline: Pipeline, store: Readable, name: str) -> Path:
    """Of the held delivery of this name, or else of the latest one."""
    if not isinstance(pipeline.deliveries, Deliveries):
        raise CityFlowError(f"{pipeline.name} has no deliveries.")
    review = pipeline.deliveries.review(store).of_everything()
    journal, folder = review.journal, review.judge.folder
    named = [each for each in journal.namesakes(name) if each.name == name]
    if name in review.judge.unreadable:
        return folder[name].path
    if not named:
        held = describe_names(each for each in journal if each.reading == "held")
        raise CityFlowError(f"{pipeline.name} has no file {name}; held now: {held or 'none'}.")
    found = max(named, key=lambda each: (each.reading == "held", each.number))
    return folder[name].path if name in folder and journal.is_in_folder(found) else journal.file(found).path
