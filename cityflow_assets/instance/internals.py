"""What the rest of CityFlow needs of Dagster, and its public interface lacks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import dagster as dg
from dagster._core.definitions.asset_checks import asset_check_evaluation
from dagster._core.definitions.data_version import DATA_VERSION_TAG
from dagster._core.events import AssetMaterializationPlannedData as Planned
from dagster._core.events import DagsterEventBatchMetadata, EngineEventData
from dagster._core.events import StepMaterializationData as Materialized
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value
from dagster._record import copy

__all__ = ["CheckRunHealthResult", "EngineEventData", "Materialized", "Planned", "WorkerStatus"]


def record_all(instance: dg.DagsterInstance, run_id: str, events: Sequence[tuple[dg.DagsterEvent, float]]) -> None:
    """Each with its time, in one transaction of the event log. An event that an op merely yields costs a whole one."""
    batch = uuid4().hex
    for count, (event, time) in enumerate(events, 1):
        metadata = DagsterEventBatchMetadata(batch, is_end=count == len(events))
        instance.report_dagster_event(event, run_id, batch_metadata=metadata, timestamp=time)


def withdraw_plans(instance: dg.DagsterInstance, run_id: str) -> None:
    """Undoes what Dagster's stock instance has noted of the assets and checks, as it created the run."""
    from sqlalchemy import text  # Loading the definitions should not load it.

    with cast(Any, instance.event_log_storage).index_connection() as index:
        for statement in Path(__file__).with_name("withdraw_plans.sql").read_text("utf-8").split(";"):
            index.execute(text(statement), {"run_id": run_id})


def aimed_at(made: dg.EventLogRecord | None, evaluation: dg.AssetCheckEvaluation) -> dg.AssetCheckEvaluation:
    """Otherwise Dagster hides a verdict that comes in the same second as the materialization."""
    target = asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData
    aim = made and target(storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp)
    return copy(evaluation, target_materialization_data=aim)


def shown_partitions(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: dg.PartitionsDefinition
) -> tuple[dict[str, str], Iterable[str]]:
    """Those that count as materialized, each with its data version if that is known, and those that show as failed."""
    if not (shown := get_and_update_asset_status_cache_value(instance, key, partitions)):
        return {}, ()
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION
    tags = instance.event_log_storage.get_latest_tags_by_partition(key, kind, [DATA_VERSION_TAG])
    made = shown.deserialize_materialized_partition_subsets(partitions).get_partition_keys()
    failed = shown.deserialize_failed_partition_subsets(partitions).get_partition_keys()
    return {day: tags.get(day, {}).get(DATA_VERSION_TAG, "") for day in made}, failed


def awaited_outputs(context: dg.OpExecutionContext) -> set[str]:
    """The outputs of this op that another op of the run waits for."""
    outputs = context.job_def.dependency_structure.output_to_downstream_inputs_for_node(context.op_handle.name)
    return {each.output_name for each in outputs}


def with_most_runs(concurrency: Any, most: int) -> Any:
    """An instance's concurrency config, with at most so many runs at once. Its own limit may be -1, for none."""
    if not (queue := concurrency.run_queue_config) or 0 <= queue.max_concurrent_runs <= most:
        return concurrency
    return copy(concurrency, run_queue_config=queue._replace(max_concurrent_runs=most))


def run_selection(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """The assets that all the ops of the run are to materialize."""
    return set(context.job_def.asset_layer.selected_asset_keys)
