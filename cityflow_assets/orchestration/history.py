"""Reads from Dagster's event log why a run failed."""

from typing import Any

import dagster as dg

from cityflow_assets.engine.runs import Failure
from cityflow_assets.orchestration.launch import FAILURES, decode_failures


def failures(instance: dg.DagsterInstance, run: dg.DagsterRun) -> list[Failure]:
    entries = instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
    return [each for entry in entries for each in _told_in(entry.get_dagster_event().step_failure_data)]


def _told_in(data: Any) -> list[Failure]:
    told = data.user_failure_data
    if told and FAILURES in told.metadata:
        return decode_failures(told.metadata[FAILURES].value)
    return [Failure((told and told.description) or root_cause(data.error), may_pass=True)]


def root_error(error: Any) -> Any:
    return root_error(error.cause) if error.cause else error


def root_cause(error: Any) -> str:
    root = root_error(error)
    return root.message.partition(": ")[2].strip() if root.cls_name == "Failure" else root.message.strip()
