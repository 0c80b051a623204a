"""Mails what happens to runs. It works from the event log, so it sees killed runs too, and cannot fail a load."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from cityflow_assets.automation.history import UNFINISHED, Failure, failures, root_cause
from cityflow_assets.automation.mail import send
from cityflow_assets.errors import Transient
from cityflow_assets.instance.runs import ORPHAN_MESSAGE
from cityflow_assets.settings import Settings

OCCASIONS = {
    "start": (dg.DagsterEventType.RUN_START, "started"),
    "retry": (dg.DagsterEventType.STEP_UP_FOR_RETRY, "will be retried"),
    "failure": (dg.DagsterEventType.RUN_FAILURE, "failed"),
}
OVERLAP_SECONDS = 120
"""An event is stored a little after its timestamp, so each tick looks back this far."""
MOST_MAILS_AT_ONCE = 20


def mail_news(instance: dg.DagsterInstance, settings: Settings, cursor: str | None) -> tuple[str, str]:
    """Returns the next cursor, and what was done. Mail that cannot be sent is tried again at the next tick."""
    horizon = time.time() - OVERLAP_SECONDS
    since, sent = json.loads(cursor or f"[{horizon}, {{}}]")
    news = [each for each in _news(instance, settings, since) if _key(each[1]) not in sent]
    try:
        for run, entry, verb in news[:MOST_MAILS_AT_ONCE]:
            send(settings.mail, *_compose(instance, settings, run, entry, verb))
            sent[_key(entry)] = entry.timestamp
    except Transient as error:
        return json.dumps([since, sent]), str(error)
    if len(news) <= MOST_MAILS_AT_ONCE:
        since = max(since, horizon)
    sent = {key: timestamp for key, timestamp in sent.items() if timestamp >= since}
    return json.dumps([since, sent]), f"Mails sent: {min(len(news), MOST_MAILS_AT_ONCE)}."


def _news(
    instance: dg.DagsterInstance, settings: Settings, since: float
) -> Iterator[tuple[dg.DagsterRun, dg.EventLogEntry, str]]:
    verbs = dict(OCCASIONS[occasion] for occasion in settings.mail.on)
    filters = dg.RunsFilter(updated_after=datetime.fromtimestamp(since, UTC)), dg.RunsFilter(statuses=UNFINISHED)
    runs = {run.run_id: run for each in filters for run in instance.get_runs(each, ascending=True)}
    for run in runs.values() if verbs else ():
        for entry in instance.all_logs(run.run_id, set(verbs)):
            if entry.timestamp >= since:
                yield run, entry, verbs[entry.get_dagster_event().event_type]


def _key(entry: dg.EventLogEntry) -> str:
    # A killed run can be failed twice, by Dagster and by the sweep.
    once = entry.dagster_event_type == dg.DagsterEventType.RUN_FAILURE
    return entry.run_id if once else f"{entry.run_id} {entry.timestamp}"


def _compose(
    instance: dg.DagsterInstance, settings: Settings, run: dg.DagsterRun, entry: dg.EventLogEntry, verb: str
) -> tuple[str, str]:
    event = entry.get_dagster_event()
    error = getattr(event.event_specific_data, "error", None)
    cause = root_cause(error) if error else ""
    if event.is_run_failure:
        # Dagster's own words for a run whose process crashed are only that it was marked as failed.
        items = failures(instance, run) or [Failure(cause or ORPHAN_MESSAGE)]
    else:
        items = [Failure(cause, (event.step_key or "").replace("_", "/", 1))]
    assets = ", ".join(sorted(key.to_user_string() for key in run.asset_selection or ())) or f"all of {run.job_name}"
    ends = (run.tags.get(f"dagster/asset_partition_range_{end}") for end in ("start", "end"))
    days = " to ".join(dict.fromkeys(filter(None, ends))) or run.tags.get("dagster/partition", "")
    blocks = [{"Asset": item.asset or assets, "Days": item.days or days, "Cause": item.cause} for item in items]
    blocks.append({"Run": run.run_id, "Data folder": str(settings.home), "Owner": settings.owner or ""})
    name = items[0].asset or (assets if run.job_name.startswith("__") else run.job_name)
    subject = f"{name} {verb}" + f" for {blocks[0]['Days']}" * bool(blocks[0]["Days"])
    return subject, "\n\n".join(
        "\n".join(f"{label}: {text}" for label, text in each.items() if text) for each in blocks
    )
