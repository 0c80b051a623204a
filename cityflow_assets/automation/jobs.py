"""Jobs that do what `cityflow run --as`, `cityflow undo` and `cityflow run --dry-run` do, for the UI's launchpad.

They select no assets and no days: the plan says what follows from a decision, in every pipeline.
"""

from contextlib import AbstractContextManager
from datetime import date
from functools import partial
from typing import Literal

import dagster as dg
from pydantic import Field

from cityflow_assets.automation.event_log_sync import sync
from cityflow_assets.core.days import require_partitions
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.defs.registry import apply_for, load_graph
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.explain.dry_run import rehearse
from cityflow_assets.instance.runs import hold_run
from cityflow_assets.orchestration.deliveries import SETTLE_JOB, UNDO_JOB, path_of
from cityflow_assets.orchestration.io_manager import as_failure
from cityflow_assets.orchestration.preview_run import report
from cityflow_assets.publish.publish import publish_after_run
from cityflow_assets.store.draft import open_draft
from cityflow_assets.stores import open_store

DRY_RUN_JOB = "cityflow_dry_run"


class Decision(dg.Config):
    pipeline: str = Field(description="The pipeline that has the delivery; lookups for a lookup.")
    dry_run: bool = Field(default=False, description="Report what would change, and keep nothing.")


class Settle(Decision):
    file: str = Field(description="The name of a held delivery, or of a loaded one that is to be read otherwise.")
    read_as: Literal["addition", "correction", "update", "mistake"]
    replaces: list[int] = Field(default=[], description="The ids of the deliveries whose place it takes, whole.")
    allow_empty: bool = Field(default=False, description="Let a day lose all its rows.")


class Undo(Decision):
    id: int = Field(description="Of a delivery, as its materializations name it; or of an undo, to reverse that.")


class Trial(dg.Config):
    pipeline: str | None = Field(default=None, description="Unset: every pipeline that is in use.")
    first_day: str | None = None
    last_day: str | None = None


@dg.op
def settle(context: dg.OpExecutionContext, config: Settle) -> None:
    """Reads a delivery as you say, and builds what follows from it."""
    with _carrying_out(context):
        store = open_store(load_settings())
        files = [path_of(load_graph(store.settings).pipeline(config.pipeline), store, config.file)]
        replaces = tuple(config.replaces)
        handover = Handover(files, choice=config.read_as, replaces=replaces, allow_empty=config.allow_empty)
        (_preview if config.dry_run else _apply)(context, config.pipeline, handover)


@dg.op
def undo(context: dg.OpExecutionContext, config: Undo) -> None:
    """Takes a delivery back, and builds what follows from that."""
    with _carrying_out(context):
        (_preview if config.dry_run else _apply)(context, config.pipeline, Handover(undo=config.id))


@dg.op
def dry_run(context: dg.OpExecutionContext, config: Trial) -> None:
    """Reports what building all that is missing or stale would change, and keeps nothing."""
    with _carrying_out(context):
        require_partitions(first := _day(config.first_day), last := _day(config.last_day))
        _preview(context, config.pipeline, Handover(first=first, last=last, asks_server=bool(first or last)))


def jobs() -> list[dg.JobDefinition]:
    return [_job_of(SETTLE_JOB, settle, Settle), _job_of(UNDO_JOB, undo, Undo), _job_of(DRY_RUN_JOB, dry_run, Trial)]


def _job_of(name: str, op: dg.OpDefinition, fields: type[dg.Config]) -> dg.JobDefinition:
    """Its run config is the op's own, without the levels around that."""
    flat = dg.ConfigMapping(lambda config: {"ops": {op.name: {"config": config}}}, fields.to_fields_dict())

    @dg.job(name=name, description=op.description, config=flat, executor_def=dg.in_process_executor)
    def job() -> None:
        op()

    return job


def _apply(context: dg.OpExecutionContext, pipeline: str, handover: Handover) -> None:
    store, run_id = open_store(load_settings()), context.run.run_id
    with store.read_session():
        apply = apply_for(
            load_graph(store.settings), store, partial(execute_directly, run_id=run_id), pipeline, handover
        )
        turns = list(apply.turns())
        sync(context.instance, store, apply.graph, {step for each in turns for step in each.steps}, context.run)
        publish_after_run(store, apply.graph, [each.pipeline.name for each in turns])
    if apply.errors:
        raise CityFlowError("\n".join(apply.errors))


def _preview(context: dg.OpExecutionContext, pipeline: str | None, handover: Handover) -> None:
    store = open_store(load_settings())
    graph = load_graph(store.settings)
    with open_draft(store, graph.tables.values()) as draft:
        preview = rehearse(apply_for(graph, draft, execute_directly, pipeline, handover))
    report(context, preview)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise CityFlowError(f"{text} is no day such as 2024-01-31.") from None


def _carrying_out(context: dg.OpExecutionContext) -> AbstractContextManager[None]:
    hold_run(context.instance, context.run.run_id)
    return as_failure()
