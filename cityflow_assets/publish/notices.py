"""What a reader should know before trusting a figure: what the plan has as failed, held or stale, and its warnings."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Literal, NamedTuple

from cityflow_assets.core.days import FIRST_DAY, day_range, describe_days, month_days, stretches, today
from cityflow_assets.core.errors import in_words
from cityflow_assets.core.ledger import FailedCheck
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.deliveries.intake import Deliveries
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.messages import describe_names
from cityflow_assets.deliveries.refusals import refused_when_given
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.engine.causes import TO_DOWNLOAD
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.layout import words
from cityflow_assets.publish.marks import first_day

NOT_LOADED = "It has arrived, but no run has loaded it yet."
TO_DISMISS = "To dismiss it: `cityflow run {} FILE --as mistake`, without FILE if the file is gone."
TRIP_FILE = re.compile(r"([a-z]+)_[^/]*_(20\d\d-(?:0[1-9]|1[0-2]))\.[^/]*$")
"""It gives the taxi type and the month."""


class Notice(NamedTuple):
    pipeline: str
    kind: Literal["failed", "held", "stale", "warning"]
    cause: str
    days: tuple[date, ...] = ()
    part: str = ""
    """The taxi type, if it is about just one."""
    files: str = ""
    remedy: str = ""

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, (words(self.pipeline), self.part, describe_days(self.days, most=4))))

    @property
    def needs_files(self) -> bool:
        """Whether they have to be named before the cause."""
        return not self.cause.startswith(self.files)

    @property
    def spans(self) -> list[tuple[str, str]]:
        return [(str(run[0]), str(run[-1])) for run in stretches(self.days)]


def notices_of(plan: Plan, graph: Graph, settings: Settings) -> list[Notice]:
    found = [each for pipeline in graph.pipelines.values() for each in _of_pipeline(pipeline, plan, settings)]
    found += [Notice(name, "failed", cause) for name, causes in graph.mistakes_by_pipeline.items() for cause in causes]
    # The page is mailed to people who have no use for this machine's paths.
    return _merged(
        each._replace(cause=without_values(each.cause.replace(f"{settings.home}/", "")).partition("\n")[0])
        for each in found
    )


def _of_pipeline(pipeline: Pipeline, plan: Plan, settings: Settings) -> list[Notice]:
    notices = _merged(_of_loads(pipeline, plan))
    if not (pipeline in plan.unsettled and isinstance(pipeline.deliveries, Deliveries)):
        return notices
    try:
        judge = pipeline.deliveries.reviewed(settings, plan.ledger).judge
    except Exception as error:  # Whatever a file does to its reader, the reports are still published.
        return _merged([*notices, Notice(pipeline.name, "failed", in_words(error))])
    survey, names = plan.unsettled[pipeline], {cause: name for name, cause in judge.unreadable.items()}
    errors = {cause: names.get(cause, "") for cause in survey.errors if cause not in survey.held}
    of_files = _of_files(pipeline, judge.journal, errors)
    return [
        *(each._replace(files=_files_behind(each, judge.journal)) for each in notices),
        *(each for each in of_files if not any(each.cause in told.cause for told in notices)),
    ]


def _of_loads(pipeline: Pipeline, plan: Plan) -> Iterator[Notice]:
    """One for each slot."""
    # A file source's parts are its files, which a notice names anyway.
    has_parts, name, ledger = bool(pipeline.parts_setting), pipeline.name, plan.ledger
    told: set[date | None] = set()
    for step in pipeline.steps:
        own, causes = plan.steps[step], dict[tuple[str, str, str], str]()
        yield from (Notice(name, "failed", in_words(error)) for error in own.errors)
        for each in sorted(own.failures, key=lambda each: str(each.day)):
            # The figures differ from day to day, so those of the first stand for all.
            cause = causes.setdefault((each.table_name, each.check_name, each.cause), _why_failed(step, each))
            days, part = (each.day,) if each.day else (), (each.part or "") * has_parts
            yield Notice(name, "failed" if each.blocking else "warning", cause, days, part)
        # In a source, what follows a failed or stale step is stale for the same reason.
        if pipeline.source and step is not pipeline.intake and not ledger.has(pipeline.intake.main):
            continue
        for slot, (state, cause) in sorted(own.standings.items(), key=lambda each: str(each[0].day) + each[0].part):
            follows = slot.day in told if slot.day else bool(told)
            if state in (State.STALE, State.BLOCKED) and cause != TO_DOWNLOAD and not follows:
                is_new = step.source and slot.day and not ledger.entry(step.main, slot)
                cause = NOT_LOADED if is_new else f"{step.title} is not up to date: {cause}."
                yield Notice(name, "stale", cause, (slot.day,) if slot.day else (), slot.part * has_parts)
        told |= own.days(State.STALE, State.FAILED, State.BLOCKED) if pipeline.source else set()


def _why_failed(step: Step, failure: FailedCheck) -> str:
    if failure.cause:
        return failure.cause
    checks = (check for table in step.tables if table.name == failure.table_name for check in step.checks_of(table))
    rule = next((f" It expects: {each.description}" for each in checks if each.name == failure.check_name), "")
    figures = ", ".join(f"{name} {value}" for name, value in json.loads(failure.figures).items())
    example = f"{failure.day}: {figures}" if failure.day else figures or "no figures"
    return f"The check {failure.check_name} of {failure.table_name} failed ({example}).{rule}"


def _of_files(pipeline: Pipeline, journal: Journal, errors: dict[str, str]) -> Iterator[Notice]:
    """`errors` has the name of the file, if any, for each cause."""

    def about(notice: Notice, file: str, versions: Sequence[Delivery]) -> Notice:
        days, part = _days(versions[-1]) if versions else [], ""
        if pipeline.parts_setting and (named := TRIP_FILE.search(file.lower())):
            part = named[1]
            days = days or [day for day in month_days(first_day(named[2])) if FIRST_DAY <= day <= today()]
        return notice._replace(files=file, days=tuple(days), part=part)

    name = pipeline.name
    for cause, file in errors.items():
        yield about(Notice(name, "failed", cause), file, journal.namesakes(file))
    for file, _, cause, _ in refused_when_given(journal):
        yield about(Notice(name, "failed", cause, remedy=TO_DISMISS.format(name)), file, journal.namesakes(file))
    for each in journal:
        if each.reading == "held":
            cause = f"It changes nothing until it is settled: {each.verdict.remark}."
            yield about(Notice(name, "held", cause), each.name, [each])
        elif each.verdict.remark and each.counts:
            yield about(Notice(name, "warning", f"It {each.verdict.remark}."), each.name, [each])


def _files_behind(notice: Notice, journal: Journal) -> str:
    """The deliveries that its days are built from, latest first."""
    days = set(notice.days)
    standing = [each for each in journal if each.counts and not journal.successors(each)]
    return describe_names(
        each for each in reversed(standing) if notice.part in each.name.lower() and not days.isdisjoint(_days(each))
    )


def _days(delivery: Delivery) -> list[date]:
    return day_range(delivery.first_day, delivery.last_day) if delivery.first_day and delivery.last_day else []


def _merged(notices: Iterable[Notice]) -> list[Notice]:
    """Those that differ only in their days become one."""
    days: dict[Notice, set[date]] = {}
    for each in notices:
        days.setdefault(each._replace(days=()), set()).update(each.days)
    return [each._replace(days=tuple(sorted(own))) for each, own in days.items()]
