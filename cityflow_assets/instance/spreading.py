"""Cuts a run over a range of days into a run for each month, so that several workers share it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any
from uuid import uuid4

from dagster import DagsterRun, DagsterRunStatus, RunsFilter

from cityflow_assets.core.days import by_month
from cityflow_assets.core.run_tags import days_of, range_tags
from cityflow_assets.instance.base import BatchingInstance

SPREADS = "cityflow/spreads"
"""The tag of an asset whose result is the same if runs for different months build it at the same time."""
GROUP = "cityflow/spread"
"""The tag that the runs of one range share."""


class SpreadingInstance(BatchingInstance):
    """The UI, backfills, sensors and schedules all create a run here, and then submit it."""

    def create_run(self, **run: Any) -> DagsterRun:
        """Returns the run of the last month, under the id that was asked for."""
        if len(months := _months(run)) < 2:
            return super().create_run(**run)
        group = uuid4().hex
        with self._failing_together(group):
            for days in months:
                tags = {**run["tags"], GROUP: group, **range_tags(days)}
                own: dict[str, Any] = {"tags": tags, "run_id": run["run_id"] if days is months[-1] else None}
                created = super().create_run(**run | own)
        return created

    def submit_run(self, run_id: str, workspace: Any) -> DagsterRun:
        if (run := self.get_run_by_id(run_id)) and GROUP in run.tags:
            with self._failing_together(run.tags[GROUP]):
                for other in self._waiting(run.tags[GROUP]):
                    if other.run_id != run_id:
                        super().submit_run(other.run_id, workspace)
        return super().submit_run(run_id, workspace)

    def _waiting(self, group: str) -> Sequence[DagsterRun]:
        return self.get_runs(RunsFilter(tags={GROUP: group}, statuses=[DagsterRunStatus.NOT_STARTED]), ascending=True)

    @contextmanager
    def _failing_together(self, group: str) -> Iterator[None]:
        """Nobody else would start the other months, and the sensors would wait for them for ever."""
        try:
            yield
        except Exception:
            for run in self._waiting(group):
                self.report_run_failed(run, "Another month of its range could not be submitted.")
            raise


def _months(run: Mapping[str, Any]) -> list[list[date]]:
    """Empty if the run must stay whole. One without a remote origin is executed by its creator, and never submitted."""
    if not (run["remote_job_origin"] and run["execution_plan_snapshot"]) or run["parent_run_id"]:
        return []
    graph, keys = run["asset_graph"], run["execution_plan_snapshot"].asset_selection
    if not all(graph.has(key) and SPREADS in graph.get(key).tags for key in keys):
        return []
    return by_month(days_of(run["tags"] or {})) if any(graph.get(key).is_partitioned for key in keys) else []
