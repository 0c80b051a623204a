"""Reads from Dagster's event log why a run failed."""

from typing import Any, NamedTuple

import dagster as dg

from cityflow_assets.instance.runs import NEEDS_A_PROCESS

UNFINISHED = [dg.DagsterRunStatus.QUEUED, *NEEDS_A_PROCESS]


class Failure(NamedTuple):
    cause: str
    asset: str = ""
    """Empty, like `days`, unless the warehouse itself refused the step."""
    days: str = ""
    may_pass: bool = True


def failures(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[Failure]:
    """One for each step that failed."""
    found = []
    for entry in instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE):
        data = entry.get_dagster_event().step_failure_data
        told = data.user_failure_data
        facts: dict[str, Any] = {name: each.value for name, each in told.metadata.items()} if told else {}
        cause = (told and told.description) or root_cause(data.error)
        found.append(Failure(cause, facts.get("asset", ""), facts.get("days", ""), facts.get("transient", True)))
    return found


def root_cause(error: Any) -> str:
    while error.cause:
        error = error.cause
    return error.message.strip().removeprefix("dagster._core.definitions.events.Failure: ")
