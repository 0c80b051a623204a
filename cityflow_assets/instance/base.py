"""What the instance of a data folder and that of a cluster share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from dagster import DagsterInstance, DagsterRun, DagsterRunStatus, RunsFilter
from dagster._core.execution.backfill import PartitionBackfill
from dagster._core.instance import InstanceRef
from dagster._core.instance.runs.run_domain import RunDomain
from dagster._core.storage import tags

from cityflow_assets.core.run_tags import warehouse_config

EVENT_BATCH_SIZE = 1000


class BatchingInstance(DagsterInstance):
    @classmethod
    def config_schema(cls) -> Mapping[str, Any]:
        return {}

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, Any]:
        return InstanceRef.config_defaults(base_dir)

    @cached_property
    def run_domain(self) -> RunDomain:
        return _RunCreation(self)

    def _get_event_batch_size(self) -> int:
        return super()._get_event_batch_size() or EVENT_BATCH_SIZE

    def add_backfill(self, backfill: PartitionBackfill) -> None:
        """Dagster's daemon crashes on a job's backfill from failure, if the job's runs take ranges of partitions.

        So such a backfill is stored as an ordinary one, of the ranges whose last run did not succeed.
        """
        if backfill.from_failure and backfill.partition_set_origin and backfill.partition_names:
            own = RunsFilter(tags={tags.PARTITION_SET_TAG: backfill.partition_set_origin.partition_set_name})
            last_runs = {
                name: run
                for run in self.get_runs(own, ascending=True)
                if (first := run.tags.get(tags.ASSET_PARTITION_RANGE_START_TAG))
                for name in backfill.partition_names
                if first <= name <= run.tags[tags.ASSET_PARTITION_RANGE_END_TAG]
            }
            failed = {name: run for name, run in last_runs.items() if run.status != DagsterRunStatus.SUCCESS}
            if last_runs:
                config = backfill.run_config or next((run.run_config for run in failed.values()), None)
                backfill = backfill._replace(from_failure=False, partition_names=sorted(failed), run_config=config)
        super().add_backfill(backfill)


class _RunCreation(RunDomain):
    def _log_asset_planned_events(self, dagster_run: DagsterRun, *args: Any, **kwargs: Any) -> None:
        if warehouse_config(dagster_run.run_config).get("dry_run"):
            return
        # Given the run's days, Dagster plans each of them even for checks and assets that have no
        # partitions: thousands of entries that nothing ever completes. Without them, it goes by the
        # run's tags and by the partitions that each one really has.
        super()._log_asset_planned_events(dagster_run._replace(partitions_subset=None), *args, **kwargs)
