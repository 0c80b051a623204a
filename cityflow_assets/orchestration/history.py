"""Reads from Dagster's event log why a run failed."""

import re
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
    entries = instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    return [step_failure(entry.get_dagster_event().step_failure_data) for entry in entries]


def step_failure(data: Any) -> Failure:
    told = data.user_failure_data
    facts: dict[str, Any] = {name: each.value for name, each in told.metadata.items()} if told else {}
    cause = (told and told.description) or root_cause(data.error)
    return Failure(cause, facts.get("asset", ""), facts.get("days", ""), facts.get("transient", True))


def step_subject(step_key: str) -> str:
    """The asset that a step is named after. The step of a pipeline's views is named after none."""
    asset, found = re.subn(r"^(raw|validated|reports)_", r"\1/", step_key)
    return asset if found else step_key.replace("_", " ")


def root_error(error: Any) -> Any:
    return root_error(error.cause) if error.cause else error


def root_cause(error: Any) -> str:
    return root_error(error).message.strip().removeprefix("dagster._core.definitions.events.Failure: ")
