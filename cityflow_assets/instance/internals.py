"""What the rest of CityFlow needs of Dagster, and its public interface lacks."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import dagster as dg
from dagster._core.definitions.data_version import (
    CODE_VERSION_TAG,
    DATA_VERSION_IS_USER_PROVIDED_TAG,
    DATA_VERSION_TAG,
    DEFAULT_DATA_VERSION,
    NULL_EVENT_POINTER,
    get_input_data_version_tag,
    get_input_event_pointer_tag,
)
from dagster._core.events import DagsterEventBatchMetadata, StepMaterializationData, generate_event_batch_id
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster._core.storage.tags import ASSET_RESUME_RETRY_TAG
from dagster._record import copy

__all__ = ["ASSET_RESUME_RETRY_TAG", "DATA_VERSION_TAG", "CheckRunHealthResult", "WorkerStatus"]

MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION
T = TypeVar("T")


def record_in_run(
    context: dg.AssetExecutionContext, events: Sequence[dg.AssetMaterialization]
) -> list[dg.DagsterEvent]:
    """An op can yield materializations itself, but each then costs a transaction of the event log."""
    step = context.get_step_execution_context()
    return [dg.DagsterEvent.asset_materialization(step, event, batch) for event, batch in _one_batch(events)]


def record_without_run(instance: dg.DagsterInstance, events: Sequence[dg.AssetMaterialization]) -> None:
    for event, batch in _one_batch(events):
        data = StepMaterializationData(event)
        entry = dg.DagsterEvent(MATERIALIZATION.value, RUNLESS_JOB_NAME, event_specific_data=data)
        instance.report_dagster_event(entry, RUNLESS_RUN_ID, batch_metadata=batch)


def _one_batch(events: Sequence[T]) -> Iterator[tuple[T, DagsterEventBatchMetadata]]:
    batch = generate_event_batch_id()
    return ((event, DagsterEventBatchMetadata(batch, count == len(events))) for count, event in enumerate(events, 1))


def provenance_tags(instance: dg.DagsterInstance, code: str, parents: Sequence[dg.AssetKey]) -> dict[str, str]:
    """What Dagster adds to the materializations that it makes itself, and by which it marks an asset as unsynced."""
    tags = {CODE_VERSION_TAG: code, DATA_VERSION_IS_USER_PROVIDED_TAG: "true"}
    records = instance.get_asset_records(parents) if parents else ()
    latest = {each.asset_entry.asset_key: each.asset_entry.last_materialization_record for each in records}
    for key in parents:
        record = latest.get(key)
        tags[get_input_data_version_tag(key)] = _data_version(record) or DEFAULT_DATA_VERSION.value
        tags[get_input_event_pointer_tag(key)] = str(record.storage_id) if record else NULL_EVENT_POINTER
    return tags


def recorded_versions(instance: dg.DagsterInstance, key: dg.AssetKey, *, daily: bool) -> dict[str | None, str]:
    """The data version of each partition that Dagster shows as materialized. None is an unpartitioned asset."""
    if not daily:
        latest = instance.fetch_materializations(key, 1).records
        return {None: _data_version(latest[0])} if latest else {}
    tags = instance.event_log_storage.get_latest_tags_by_partition(key, MATERIALIZATION, [DATA_VERSION_TAG])
    return {day: tags.get(day, {}).get(DATA_VERSION_TAG, "") for day in instance.get_materialized_partitions(key)}


def unfinished_partitions(instance: dg.DagsterInstance, key: dg.AssetKey, *, daily: bool) -> set[str | None]:
    """Those that a run has planned since they were last materialized. Dagster shows them as failed if that run did."""
    if daily:
        log = instance.event_log_storage
        return set(log.get_latest_asset_partition_materialization_attempts_without_materializations(key))
    planned, made = instance.get_latest_planned_materialization_info(key), instance.fetch_materializations(key, 1)
    return {None} if planned and all(each.storage_id < planned.storage_id for each in made.records) else set()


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


def _data_version(record: dg.EventLogRecord | None) -> str:
    event = record.asset_materialization if record else None
    return (event.tags or {}).get(DATA_VERSION_TAG, "") if event else ""


def run_selection(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """The assets that all the ops of the run are to materialize."""
    return set(context.job_def.asset_layer.selected_asset_keys)
