"""Runs that only record an outcome, since Dagster colours partitions and counts backfills by their runs' status."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date
from itertools import groupby
from uuid import uuid4

import dagster as dg

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.run_tags import days_of, range_tags

Kind = dg.DagsterEventType
RECORD_TAG = "cityflow/record"
TAGS = {RECORD_TAG: "true", "dagster/max_retries": "0"}


def run_as_record(instance: dg.DagsterInstance, name: str, work: Callable[[dg.OpExecutionContext], None]) -> None:
    """In this process. A fault in `work` is raised, but for a `Failure`, which is how it records one."""

    @dg.op
    def record(context: dg.OpExecutionContext) -> None:
        work(context)

    @dg.job(name=name)
    def job() -> None:
        record()

    with suppress(dg.Failure):
        job.execute_in_process({"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}, instance, tags=TAGS)


def split_by_ending(instance: dg.DagsterInstance, run: dg.DagsterRun, good: Collection[date], cause: str) -> None:
    """A failing run keeps the first stretch of its failed days. Every other stretch gets a record of its own."""
    stretches = [list(days) for _, days in groupby(days_of(run.tags), good.__contains__)]
    if len(stretches) < 2:
        return
    kept = next(days for days in stretches if days[0] not in good)
    for days in (each for each in stretches if each is not kept):
        tags = {**run.tags, **range_tags(days), **TAGS}
        record = instance.add_run(run._replace(run_id=str(uuid4()), tags=tags, partitions_subset=None))
        ending = (Kind.RUN_SUCCESS, "built") if days[0] in good else (Kind.RUN_FAILURE, "failed for")
        for kind, verb in ((Kind.RUN_START, "was asked for"), ending):
            message = f"Run {run.run_id} {verb} {describe_days(days)}." + f"\n{cause}" * (kind is Kind.RUN_FAILURE)
            instance.report_dagster_event(dg.DagsterEvent(kind.value, run.job_name, message=message), record.run_id)
    instance.add_run_tags(run.run_id, range_tags(kept))
