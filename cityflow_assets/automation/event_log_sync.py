"""Brings what Dagster shows of a pipeline in line with the ledger, which is the truth.

They differ after a run was killed, an asset was wiped, or the warehouse was moved, restored or written from elsewhere.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from cityflow_assets.automation.dispatch import (
    FileStates,
    as_it_is_now,
    circumstances,
    file_states,
    is_busy,
    recently_changed,
    tick_settings,
)
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.plan import Plan, Scope
from cityflow_assets.engine.planning import make_plan
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import record_without_run, recorded_versions, unfinished_partitions
from cityflow_assets.orchestration.metadata import asset_key, data_version, materializations
from cityflow_assets.orchestration.verdicts import Verdicts
from cityflow_assets.store.base import Store
from cityflow_assets.stores import open_store


def sync_changed(instance: dg.DagsterInstance, pipelines: Sequence[Pipeline], cursor: str | None) -> tuple[str, str]:
    """One tick. Returns the next cursor, with each pipeline's circumstances when last synced, and what was done."""
    synced, obstacles = json.loads(cursor or "{}"), list[str]()
    with _noting(obstacles), (store := open_store(tick_settings())).read_session():
        for loaded in pipelines:
            with _noting(obstacles):
                graph, steps = as_it_is_now(loaded, store.settings)
                pipeline = graph.steps[steps[0]]
                files = file_states(store.settings, pipeline)
                state = _state(instance, store, pipeline, files)
                if synced.get(pipeline.name) != state and not (
                    is_busy(instance, pipeline) or recently_changed(store.settings, files)
                ):
                    sync(instance, store, graph, steps)
                    synced[pipeline.name] = state
    return json.dumps(synced), " ".join(dict.fromkeys(obstacles)) or "Dagster shows what the warehouse holds."


def _state(instance: dg.DagsterInstance, store: Store, pipeline: Pipeline, files: FileStates) -> str:
    records = instance.get_asset_records([asset_key(each) for step in pipeline.steps for each in step.assets])
    latest = sorted(str(each.asset_entry.last_materialization_storage_id) for each in records)
    return digest(circumstances(instance, store, pipeline, files), *latest)


@contextmanager
def _noting(obstacles: list[str]) -> Iterator[None]:
    try:
        yield
    except (CityFlowError, OSError) as error:
        obstacles.append(without_values(str(error)))


def sync(instance: dg.DagsterInstance, store: Store, graph: Graph, steps: Sequence[Step]) -> None:
    assets = [(step, table) for step in steps for table in step.assets]
    # Read before the ledger: a day that commits in between is then not taken for one that the warehouse has lost.
    shown = {table: recorded_versions(instance, asset_key(table), daily=step.daily) for step, table in assets}
    plan = make_plan(graph, store, Scope(steps))
    for step, table in assets:
        _sync_days(instance, store, plan, step, table, shown[table])
    verdicts = Verdicts(plan, graph.steps[steps[0]])
    for step in steps:
        for evaluation in verdicts.of(step, blocking=True):
            if not _is_shown(instance, evaluation):
                instance.report_runless_asset_event(evaluation)


def _sync_days(
    instance: dg.DagsterInstance,
    store: Store,
    plan: Plan,
    step: Step,
    table: Table,
    shown: dict[str | None, str],
) -> None:
    key, ledger = asset_key(table), plan.ledger
    failed = {slot.day for slot in plan.steps[step].stopped} | {
        each.day for each in plan.steps[step].failures if each.blocking
    }
    stored = {str(slot.day) if slot.day else None: slot.day for slot in ledger.entries(table)}
    if shown.keys() - stored.keys():
        # Dagster cannot wipe single partitions.
        instance.wipe_assets([key])
        shown = {}
    unfinished = unfinished_partitions(instance, key, daily=step.daily) if stored else set()
    days = [
        day
        for name, day in stored.items()
        if (day not in failed if name in unfinished else shown.get(name) != data_version(ledger, table, day))
    ]
    if days:
        record_without_run(instance, materializations(instance, step, table, ledger, sorted(days, key=str), store))


def _is_shown(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation) -> bool:
    """Dagster shows a verdict only if it is as recent as the asset's latest materialization."""
    record = instance.get_latest_asset_check_evaluation_record(evaluation.asset_check_key)
    shown = record and record.evaluation
    if not (record and isinstance(shown, dg.AssetCheckEvaluation)):
        return False
    latest = instance.get_latest_materialization_event(evaluation.asset_key)
    is_recent = not latest or latest.run_id == record.run_id or latest.timestamp < record.create_timestamp
    same = all(shown.metadata.get(name) == evaluation.metadata.get(name) for name in ("failed_days", "causes"))
    return is_recent and same and shown.passed == evaluation.passed
