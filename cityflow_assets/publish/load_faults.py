"""The failed checks and the stale loads of a pipeline, as the page tells of them."""

import json
from collections.abc import Iterator
from datetime import date

from cityflow_assets.engine.causes import TO_DOWNLOAD
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.errors import in_words
from cityflow_assets.publish.notices import Notice
from cityflow_assets.warehouse.ledger import FailedCheck
from cityflow_assets.warehouse.steps import Pipeline, Step


def load_faults(plan: Plan, pipeline: Pipeline) -> Iterator[Notice]:
    def notice(template: Notice, day: date | None, part: str | None) -> Notice:
        """A file source's parts are its files, which a notice names anyway."""
        return template._replace(days=(day,) if day else (), part=part if part and pipeline.parts_setting else "")

    told: set[date | None] = set()
    for step in pipeline.steps:
        own, causes = plan.steps[step], dict[tuple[str, str, str], str]()
        yield from (Notice("failed", in_words(error)) for error in own.errors)
        for each in sorted(own.failures, key=lambda each: str(each.day)):
            # The figures differ from day to day, so those of the first stand for all.
            cause = causes.setdefault((each.table_name, each.check_name, each.cause), _cause(step, each))
            yield notice(Notice("failed" if each.blocking else "warning", cause), each.day, each.part)
        # In a source, what follows a failed or stale step is stale for the same reason.
        for slot, (state, cause) in own.standings.items() if plan.ledger.has(step.main) else ():
            # Days that were never loaded are missing, not stale.
            is_missing = cause == TO_DOWNLOAD or (step.source and not plan.ledger.entries(step.main, slot.day))
            if state in (State.STALE, State.BLOCKED) and not (
                is_missing or slot.day in told or (told and not slot.day)
            ):
                yield notice(Notice("stale", f"{step.title} is not up to date: {cause}."), slot.day, slot.part)
        told |= own.days(State.STALE, State.FAILED, State.BLOCKED) if pipeline.source else set()


def _cause(step: Step, failure: FailedCheck) -> str:
    if failure.cause:
        return failure.cause
    checks = (check for table in step.tables if table.name == failure.table_name for check in step.checks_of(table))
    rule = next((f" It expects: {each.description}" for each in checks if each.name == failure.check_name), "")
    figures = ", ".join(f"{name} {value}" for name, value in json.loads(failure.figures).items())
    example = f"{failure.day}: {figures}" if failure.day else figures or "no figures"
    return f"The check {failure.check_name} of {failure.table_name} failed ({example}).{rule}"
