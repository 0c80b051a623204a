"""Runs that only record an outcome, since Dagster colours partitions and counts backfills by their runs' status."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date
from itertools import groupby
from uuid import uuid4

import dagster as dg

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.run_tags import days_of, range_tags

RECORD_TAG = "cityflow/record"


@contextmanager
def recorded_run(instance: dg.DagsterInstance, like: dg.DagsterRun, message: str, *, is_success: bool) -> Iterator[str]:
    """Adds a run that lasts as long as the block, and ends with the message. Yields its id."""
    tags = {**like.tags, RECORD_TAG: "true", "dagster/max_retries": "0"}
    run = instance.add_run(like._replace(run_id=str(uuid4()), tags=tags, status=dg.DagsterRunStatus.NOT_STARTED))
    ending = dg.DagsterEventType.RUN_SUCCESS if is_success else dg.DagsterEventType.RUN_FAILURE
    instance.report_dagster_event(dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, run.job_name), run.run_id)
    try:
        yield run.run_id
    finally:
        instance.report_dagster_event(dg.DagsterEvent(ending.value, run.job_name, message=message), run.run_id)


def split_by_ending(instance: dg.DagsterInstance, run: dg.DagsterRun, good: Collection[date], cause: str) -> None:
    """A failing run keeps the first stretch of its failed days. Every other stretch gets a record of its own."""
    stretches = [list(days) for _, days in groupby(days_of(run.tags), good.__contains__)]
    if len(stretches) < 2:
        return
    kept = next(days for days in stretches if days[0] not in good)
    for days in (each for each in stretches if each is not kept):
        is_good = days[0] in good
        message = f"Run {run.run_id} {'built' if is_good else 'failed for'} {describe_days(days)}."
        like = run._replace(tags={**run.tags, **range_tags(days)}, partitions_subset=None)
        with recorded_run(instance, like, message if is_good else f"{message}\n{cause}", is_success=is_good):
            pass
    instance.add_run_tags(run.run_id, range_tags(kept))
