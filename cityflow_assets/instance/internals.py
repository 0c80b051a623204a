"""What the rest of CityFlow needs of Dagster, and its public interface lacks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar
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

T = TypeVar("T")


def record_in_run(
    context: dg.AssetExecutionContext, events: Sequence[dg.AssetMaterialization]
) -> list[dg.DagsterEvent]:
    """An op can yield materializations itself, but each then costs a transaction of the event log."""
    step = context.get_step_execution_context()
    return [dg.DagsterEvent.asset_materialization(step, event, batch) for event, batch in _one_batch(events)]


def record_all(
    instance: dg.DagsterInstance, run: dg.DagsterRun, kind: dg.DagsterEventType, data: Iterable[Any]
) -> None:
    for each, batch in _one_batch(list(data)):
        event = dg.DagsterEvent(kind.value, run.job_name, event_specific_data=each)
        instance.report_dagster_event(event, run.run_id, batch_metadata=batch)


def _one_batch(events: Sequence[T]) -> Iterator[tuple[T, DagsterEventBatchMetadata]]:
    batch = uuid4().hex
    return ((event, DagsterEventBatchMetadata(batch, count == len(events))) for count, event in enumerate(events, 1))


def aimed_at(made: dg.EventLogRecord, evaluation: dg.AssetCheckEvaluation) -> dg.AssetCheckEvaluation:
    """Otherwise Dagster hides a verdict that comes in the same second as the materialization."""
    target = asset_check_evaluation.AssetCheckEvaluationTargetMaterializationData
    aim = target(storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp)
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


def awaited_outputs(context: dg.AssetExecutionContext) -> set[str]:
    """The outputs of this op that another op of the run waits for."""
    structure = context.job_def.dependency_structure
    return {
        output.output_name
        for output in structure.output_to_downstream_inputs_for_node(context.op_execution_context.op_handle.name)
    }


def with_most_runs(concurrency: Any, most: int) -> Any:
    """An instance's concurrency config, with at most so many runs at once. Its own limit may be -1, for none."""
    if not (queue := concurrency.run_queue_config) or 0 <= queue.max_concurrent_runs <= most:
        return concurrency
    return copy(concurrency, run_queue_config=queue._replace(max_concurrent_runs=most))


def run_selection(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """The assets that all the ops of the run are to materialize."""
    return set(context.job_def.asset_layer.selected_asset_keys)
