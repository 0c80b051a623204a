"""The plan in sentences: what has failed, is held or is stale. `status`, the page and the workbook all show these."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from cityflow_assets.core.days import FIRST_DAY, describe_days, month_days, stretches, today
from cityflow_assets.core.errors import in_words
from cityflow_assets.core.folders import find_project
from cityflow_assets.core.ledger import FailedCheck
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.deliveries.intake import Deliveries
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.messages import describe_names
from cityflow_assets.deliveries.refusals import refused_when_given
from cityflow_assets.engine.causes import TO_DOWNLOAD
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.layout import words

NOT_LOADED = "It has arrived, but no run has loaded it yet."
NO_FILE = "{} has no file any more, so its stored rows are not kept up to date. `cityflow drop` removes them."
TO_DISMISS = "To dismiss it: `cityflow run {} FILE --as mistake`, without FILE if the file is gone."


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
    def subject(self) -> str:
        """Within its pipeline."""
        return ", ".join(filter(None, (self.part, describe_days(self.days, most=4))))

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, (words(self.pipeline), self.subject)))

    @property
    def text(self) -> str:
        files = f"{self.files}: " * (not self.cause.startswith(self.files))
        return f"{files}{self.cause} {self.remedy}".strip()

    @property
    def spans(self) -> list[tuple[str, str]]:
        return [(str(run[0]), str(run[-1])) for run in stretches(self.days)]


def notices_of(plan: Plan, graph: Graph, settings: Settings, db: Connection | None = None) -> list[Notice]:
    """Troubles first. There is no `db` before the first run."""
    found = [each for pipeline in graph.pipelines.values() for each in _of_pipeline(pipeline, plan, settings)]
    mistakes = ((name, cause) for name, causes in graph.mistakes_by_pipeline.items() for cause in causes)
    found += [Notice(name, "failed", cause) for name, cause in mistakes if not _is_told(cause, found)]
    found += [Notice(name, "stale", NO_FILE.format(table)) for table, name in tables_without_a_file(db, graph).items()]
    return sorted(found, key=lambda each: each.kind == "warning")


def for_readers(notices: Iterable[Notice], settings: Settings) -> list[Notice]:
    """The page and the workbook are mailed, so they get a cause's first line, less values and this machine's paths."""
    return _merged(each._replace(cause=public_cause(each.cause, settings.home)) for each in notices)


def public_cause(cause: str, home: Path) -> str:
    project = find_project()
    for folder in (home, project.root if project else home):
        cause = cause.replace(f"{folder}/", "")
    return without_values(cause.partition("\n")[0])


def tables_without_a_file(db: Connection | None, graph: Graph) -> dict[str, str]:
    """The stored models and lookups that are no longer defined, each with its pipeline."""
    stored = Query.from_file(__file__, "models_and_lookups").run(db).fetchall() if db else []
    known = graph.table_names
    return {name: "lookups" if name.startswith("lookups.") else "models" for (name,) in stored if name not in known}


def _of_pipeline(pipeline: Pipeline, plan: Plan, settings: Settings) -> list[Notice]:
    of_loads = _merged(_of_loads(pipeline, plan))
    of_files = [each for each in _of_files(pipeline, plan) if not _is_told(each.cause, of_loads)]
    if (of_loads or of_files) and pipeline in plan.unsettled and isinstance(pipeline.deliveries, Deliveries):
        with suppress(Exception):  # If the files cannot be reviewed, the plan has the error.
            judge = pipeline.deliveries.reviewed(settings, plan.ledger).judge
            names = {cause: name for name, cause in judge.unreadable.items()}
            names |= {each.cause: each.name for each in refused_when_given(judge.journal)}
            of_loads = [each._replace(files=_files_behind(each, pipeline, judge.journal)) for each in of_loads]
            of_files = [_with_file(each, pipeline, judge.journal, names.get(each.cause)) for each in of_files]
    return [*of_loads, *of_files]


def _is_told(cause: str, notices: Iterable[Notice]) -> bool:
    return any(cause in each.cause for each in notices if each.kind == "failed")


def _of_loads(pipeline: Pipeline, plan: Plan) -> Iterator[Notice]:
    """One for each slot."""
    # A file source's parts are its files, which a notice names anyway.
    has_parts, name, ledger = bool(pipeline.parts_setting), pipeline.name, plan.ledger
    told: set[date | None] = set()
    for step in (each for each in pipeline.steps if not each.mistake):
        own, causes = plan.steps[step], dict[tuple[str, ...], str]()
        yield from (Notice(name, "failed", in_words(error)) for error in own.errors)
        for each in sorted(own.failures, key=lambda each: str(each.day)):
            days, part = (each.day,) if each.day else (), (each.part or "") * has_parts
            # The figures differ from day to day, so those of the first stand for all.
            cause = causes.setdefault((each.table_name, each.check_name, each.cause, part), _why_failed(step, each))
            yield Notice(name, "failed" if each.blocking else "warning", cause, days, part)
        # In a source, what follows a failed or stale step is stale for the same reason.
        for slot, (state, cause) in sorted(own.standings.items(), key=lambda each: str(each[0].day) + each[0].part):
            follows = slot.day in told if slot.day else bool(told)
            if state in (State.STALE, State.BLOCKED) and not follows:
                text = _why_not_fresh(step, state, cause, is_new=bool(slot.day and not ledger.entry(step.main, slot)))
                yield Notice(name, "stale", text, (slot.day,) if slot.day else (), slot.part * has_parts)
        told |= own.days(State.STALE, State.FAILED, State.BLOCKED) if pipeline.source else set()
    yield from (Notice(name, "warning", remark) for remark in plan.remarks(pipeline.steps))


def _why_not_fresh(step: Step, state: State, cause: str, *, is_new: bool) -> str:
    if state is State.BLOCKED:
        return f"{step.title} is not built, since {cause}."
    has_arrived = step.source and is_new and cause != TO_DOWNLOAD
    return NOT_LOADED if has_arrived else f"{step.title} is not up to date: {cause}."


def _why_failed(step: Step, failure: FailedCheck) -> str:
    if failure.cause:
        return failure.cause
    checks = (check for table in step.tables if table.name == failure.table_name for check in step.checks_of(table))
    rule = next((f" It expects: {each.description}" for each in checks if each.name == failure.check_name), "")
    figures = ", ".join(f"{name} {value}" for name, value in json.loads(failure.figures).items())
    example = f"{failure.day}: {figures}" if failure.day else figures or "no figures"
    return f"The check {failure.check_name} of {failure.table_name} failed ({example}).{rule}"


def _of_files(pipeline: Pipeline, plan: Plan) -> Iterator[Notice]:
    name, survey = pipeline.name, plan.unsettled.get(pipeline, Survey())
    errors = (each for each in dict.fromkeys(survey.errors) if each not in (*survey.held, *survey.refused))
    yield from (Notice(name, "failed", cause) for cause in errors)
    yield from (Notice(name, "failed", cause, remedy=TO_DISMISS.format(name)) for cause in survey.refused)
    yield from (Notice(name, "held", cause) for cause in survey.held)
    yield from (Notice(name, "warning", f"{remark.removesuffix('.')}.") for remark in survey.remarks)


def _with_file(notice: Notice, pipeline: Pipeline, journal: Journal, file: str | None) -> Notice:
    """Adds the file's days and taxi type. If no file is given, it is the delivery that the cause begins with."""
    file = file or next((each.name for each in journal if notice.cause.startswith(f"{each.name} ")), "")
    versions = [each for each in journal.namesakes(file) if notice.kind != "held" or each.reading == "held"]
    days, (month, part) = versions[-1].span if versions else [], _month_and_part(pipeline, file)
    days = days or [day for day in (month_days(month) if month else ()) if FIRST_DAY <= day <= today()]
    return notice._replace(files=file, days=tuple(days), part=part)


def _files_behind(notice: Notice, pipeline: Pipeline, journal: Journal) -> str:
    """The deliveries that its days are built from, latest first."""
    days = set(notice.days)
    standing = [each for each in journal if each.counts and not journal.successors(each)]
    own = (each for each in reversed(standing) if notice.part in ("", _month_and_part(pipeline, each.name)[1]))
    return describe_names(each for each in own if not days.isdisjoint(each.span))


def _month_and_part(pipeline: Pipeline, file: str) -> tuple[date | None, str]:
    return (pipeline.page and pipeline.page.month_and_part(file)) or (None, "")


def _merged(notices: Iterable[Notice]) -> list[Notice]:
    """Those that differ only in their days become one."""
    days: dict[Notice, set[date]] = {}
    for each in notices:
        days.setdefault(each._replace(days=()), set()).update(each.days)
    return [each._replace(days=tuple(sorted(own))) for each, own in days.items()]
