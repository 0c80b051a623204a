"""Runs that only record an outcome, since Dagster colours partitions and counts backfills by their runs' status.

They are written, not executed: Dagster's capture of a step's output hangs in the process that evaluates sensors.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby, repeat
from typing import Any
from uuid import uuid4

import dagster as dg

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.run_tags import days_of, range_tags
from cityflow_assets.instance.internals import EngineEventData, Materialized, Planned, record_all

Kind = dg.DagsterEventType
RECORD_TAG = "cityflow/record"
TAGS = {RECORD_TAG: "true", "dagster/max_retries": "0"}
SPACING_SECONDS = 0.00101
"""Of an asset's events from one run, the UI lists only one for each millisecond."""


@dataclass(frozen=True)
class Record:
    """Writes events under a run."""

    instance: dg.DagsterInstance
    run: dg.DagsterRun
    step: Mapping[str, Any] = field(default_factory=dict)
    """Names the op that the events come from, if any."""
    _last_times: dict[dg.AssetKey, float] = field(default_factory=dict)

    @classmethod
    def of_op(cls, context: dg.OpExecutionContext) -> "Record":
        step = context.get_step_execution_context().step
        return cls(context.instance, context.run, {"step_key": step.key, "node_handle": step.node_handle})

    @classmethod
    def new(cls, instance: dg.DagsterInstance, name: str) -> "Record":
        return cls(instance, instance.create_run_for_job(dg.GraphDefinition(name).to_job(), tags=TAGS))

    def plan(self, key: dg.AssetKey, days: Sequence[date | None]) -> None:
        """Dagster shows a partition as failed if the last run to plan it has failed without materializing it."""
        self._all(Kind.ASSET_MATERIALIZATION_PLANNED, [Planned(key, str(day) if day else None) for day in days])

    def materialize(self, events: Sequence[dg.AssetMaterialization]) -> list[dg.DagsterEvent]:
        times = []
        for key in (each.asset_key for each in events):
            self._last_times[key] = max(time.time(), self._last_times.get(key, 0) + SPACING_SECONDS)
            times.append(self._last_times[key])
        return self._all(Kind.ASSET_MATERIALIZATION, list(map(Materialized, events)), times)

    def judge(self, evaluations: Sequence[dg.AssetCheckEvaluation]) -> list[dg.DagsterEvent]:
        return self._all(Kind.ASSET_CHECK_EVALUATION, evaluations)

    def note(self, message: str, metadata: Mapping[str, dg.MetadataValue]) -> None:
        self.instance.report_engine_event(message, self.run, EngineEventData(metadata))

    @contextmanager
    def ending(self, message: str, *, is_success: bool) -> Iterator["Record"]:
        """Starts the run, and ends it after the block."""
        self._report(Kind.RUN_START, "This run builds nothing. It records what the warehouse holds.")
        try:
            yield self
        finally:
            self._report(Kind.RUN_SUCCESS if is_success else Kind.RUN_FAILURE, message)

    def _all(self, kind: Kind, data: Sequence[Any], times: Sequence[float] = ()) -> list[dg.DagsterEvent]:
        events = [
            dg.DagsterEvent(kind.value, self.run.job_name, event_specific_data=each, **self.step) for each in data
        ]
        record_all(self.instance, self.run.run_id, list(zip(events, times or repeat(time.time()), strict=False)))
        return events

    def _report(self, kind: Kind, message: str) -> None:
        event = dg.DagsterEvent(kind.value, self.run.job_name, message=message)
        self.instance.report_dagster_event(event, self.run.run_id)


def split_by_ending(instance: dg.DagsterInstance, run: dg.DagsterRun, good: Collection[date], cause: str) -> None:
    """A failing run keeps the first stretch of its failed days. Every other stretch gets a record of its own."""
    stretches = [list(days) for _, days in groupby(days_of(run.tags), good.__contains__)]
    if len(stretches) < 2:
        return
    kept = next(days for days in stretches if days[0] not in good)
    for days in (each for each in stretches if each is not kept):
        twin = run._replace(run_id=str(uuid4()), tags={**run.tags, **range_tags(days), **TAGS}, partitions_subset=None)
        told = f"built {describe_days(days)}." if days[0] in good else f"failed for {describe_days(days)}.\n{cause}"
        with Record(instance, instance.add_run(twin)).ending(f"Run {run.run_id} {told}", is_success=days[0] in good):
            pass
    instance.add_run_tags(run.run_id, range_tags(kept))
