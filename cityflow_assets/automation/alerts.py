"""Mails when runs start, retry or fail, and when a problem keeps automation from launching one.

It works from the event log and automation's memory, so it sees killed runs too, and cannot fail a load.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import dagster as dg
from pydantic import BaseModel, ValidationError

from cityflow_assets.automation.mail import Refused, send
from cityflow_assets.automation.memory import recall
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.run_tags import days_of
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.deliveries.messages import IS_HELD
from cityflow_assets.engine.runs import Failure
from cityflow_assets.instance.runs import ORPHAN_MESSAGE, UNFINISHED
from cityflow_assets.orchestration.history import failures, root_cause
from cityflow_assets.orchestration.records import RECORD_TAG

OCCASIONS = {
    "start": (dg.DagsterEventType.RUN_START, "started"),
    "retry": (dg.DagsterEventType.STEP_UP_FOR_RETRY, "will be retried"),
    "failure": (dg.DagsterEventType.RUN_FAILURE, "failed"),
}
AUTOMATIC_TAGS = ("dagster/sensor_name", "dagster/schedule_name")
OVERLAP_SECONDS = 120
"""An event is stored a little after its timestamp, so each tick looks back this far."""
DAY_SECONDS = 86_400
SENDING_SECONDS = 20
"""Dagster drops the cursor of a tick that takes a minute, and its mails would then go out again and again."""


class Cursor(BaseModel):
    since: float
    """Every event before this is dealt with."""
    seen: dict[str, float] = {}
    """The later events that are dealt with, and their times."""
    topics: dict[str, tuple[float, str]] = {}
    """When each topic of the past day was mailed, and for which run."""
    ticked_at: float = 0
    paused_until: float = 0
    refusal: str = ""


@dataclass(frozen=True)
class Alert:
    subject: str
    blocks: Sequence[Mapping[str, str]]
    topic: str
    """A digest of the cause, by which a repeated alert is recognised."""
    may_recur: bool
    """Sensors or schedules will hit the same problem again, so it is mailed at most once a day."""
    run_id: str = ""


def mail_news(context: dg.SensorEvaluationContext, at_start: Settings, pipelines: Sequence[str]) -> dg.SkipReason:
    """Mails failures and, if chosen, retries and starts. Mail that cannot be sent is tried again at a later tick."""
    troubles: dict[str, list[str]] = defaultdict(list)
    try:
        settings = load_settings()
    except CityFlowError as error:
        # Broken settings stop every sensor. Mail that, with the settings that the daemon started with.
        settings, troubles[str(error)] = at_start, list(pipelines)
    now = time.time()
    for name in pipelines:
        trouble = recall(settings, name).trouble
        if not trouble or now - trouble.seen_at > DAY_SECONDS:  # Its sensor and schedule may be switched off.
            continue
        if not trouble.may_pass or now - trouble.since >= settings.lock_timeout_seconds:
            troubles[trouble.cause].append(name)
    try:
        cursor = Cursor.model_validate_json(context.cursor or "")
    except ValidationError:
        cursor = Cursor(since=now - OVERLAP_SECONDS)
    if now - cursor.ticked_at > DAY_SECONDS:  # After a long pause, mail only the last day's events.
        cursor.since = max(cursor.since, now - DAY_SECONDS)
    cursor.ticked_at = now
    cursor.topics = {topic: mailed for topic, mailed in cursor.topics.items() if now - mailed[0] < DAY_SECONDS}
    try:
        outcome = _send_news(context.instance, settings, cursor, troubles)
    except Transient as error:
        outcome = str(error)
        if isinstance(error, Refused):  # A wrong password at every tick would get the account locked.
            cursor.paused_until, cursor.refusal = now + settings.retry_delay_seconds, outcome
    context.update_cursor(cursor.model_dump_json())
    return dg.SkipReason(outcome)


def _send_news(
    instance: dg.DagsterInstance, settings: Settings, cursor: Cursor, troubles: Mapping[str, Sequence[str]]
) -> str:
    if not settings.mail.host:
        return "Mail is no longer set up."
    if cursor.ticked_at < cursor.paused_until:
        return cursor.refusal
    sent = 0
    for run, entry, verb in _events(instance, settings, cursor.since):
        if _key(entry) not in cursor.seen:
            if sent and time.time() - cursor.ticked_at > SENDING_SECONDS:
                return f"Mails sent: {sent}, with more to come."
            sent += _send(settings, cursor, _run_alert(instance, run, entry, verb))
            cursor.seen[_key(entry)] = entry.timestamp
    cursor.since = max(cursor.since, cursor.ticked_at - OVERLAP_SECONDS)
    cursor.seen = {key: timestamp for key, timestamp in cursor.seen.items() if timestamp >= cursor.since}
    for cause, names in troubles.items() if "failure" in settings.mail.on else ():
        state = "has a delivery that is held" if IS_HELD in cause else "cannot be loaded"
        alert = Alert(f"{', '.join(names)} {state}", [{"Cause": cause}], digest("failed", cause), True)
        sent += _send(settings, cursor, alert)
    return f"Mails sent: {sent}."


def _send(settings: Settings, cursor: Cursor, alert: Alert) -> bool:
    mailed = cursor.topics.get(alert.topic)
    # A recurring alert is skipped, unless it is from the same run: each retry within a run is mailed.
    if mailed and alert.may_recur and not (alert.run_id and mailed[1] == alert.run_id):
        return False
    footer = {"Run": alert.run_id, "Data folder": str(settings.home), "Owner": settings.owner or ""}
    paragraphs = ("\n".join(f"{k}: {text}" for k, text in each.items() if text) for each in (*alert.blocks, footer))
    send(settings.mail, alert.subject, "\n\n".join(paragraphs))
    cursor.topics[alert.topic] = cursor.ticked_at, alert.run_id
    return True


def _events(
    instance: dg.DagsterInstance, settings: Settings, since: float
) -> Iterator[tuple[dg.DagsterRun, dg.EventLogEntry, str]]:
    verbs = dict(OCCASIONS[occasion] for occasion in settings.mail.on)
    filters = dg.RunsFilter(updated_after=datetime.fromtimestamp(since, UTC)), dg.RunsFilter(statuses=UNFINISHED)
    runs = {run.run_id: run for each in filters for run in instance.get_runs(each, ascending=True)}
    for run in (each for each in runs.values() if verbs and RECORD_TAG not in each.tags):
        for entry in instance.all_logs(run.run_id, set(verbs)):
            if entry.timestamp >= since:
                yield run, entry, verbs[entry.get_dagster_event().event_type]


def _key(entry: dg.EventLogEntry) -> str:
    # A killed run can be failed twice, by Dagster and by CityFlow's search for dead runs.
    once = entry.dagster_event_type == dg.DagsterEventType.RUN_FAILURE
    return entry.run_id if once else f"{entry.run_id} {entry.timestamp}"


def _run_alert(instance: dg.DagsterInstance, run: dg.DagsterRun, entry: dg.EventLogEntry, verb: str) -> Alert:
    event = entry.get_dagster_event()
    error = getattr(event.event_specific_data, "error", None)
    cause = root_cause(error) if error else ""
    if event.is_run_failure:
        # For a run whose process crashed, Dagster gives no cause: it says only that the run was marked as failed.
        items = failures(instance, run) or [Failure(cause or ORPHAN_MESSAGE, may_pass=True)]
    else:
        items = [Failure(cause, may_pass=True)]
    assets = ", ".join(sorted(key.to_user_string() for key in run.asset_selection or ())) or f"all of {run.job_name}"
    days = describe_days(days_of(run.tags))
    blocks = [
        {"Asset": item.asset or assets, "Days": describe_days(item.days) or days, "Cause": item.cause} for item in items
    ]
    name = items[0].asset or (assets if run.job_name.startswith("__") else run.job_name)
    subject = f"{name} {verb}" + f" for {blocks[0]['Days']}" * bool(blocks[0]["Days"])
    # An unreadable file or a broken lookup fails the runs of all days, so the days are left out of its topic.
    is_lasting = not any(item.may_pass or item.days for item in items)
    topic = digest(verb if is_lasting else subject, *(item.cause for item in items))
    is_automatic = any(tag in run.tags for tag in AUTOMATIC_TAGS)
    may_recur = is_automatic and (is_lasting or all(item.may_pass and item.cause for item in items))
    return Alert(subject, blocks, topic, may_recur, run.run_id)
