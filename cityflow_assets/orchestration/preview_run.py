"""The op of a Dagster run whose config has `dry_run`. It yields nothing, so nothing is materialized."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import dagster as dg

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.steps import Step
from cityflow_assets.engine.plan import Scope
from cityflow_assets.engine.planning import make_plan
from cityflow_assets.engine.runs import Run
from cityflow_assets.explain.dry_run import DryRun
from cityflow_assets.explain.preview import Preview
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import run_selection
from cityflow_assets.orchestration.io_manager import WAREHOUSE, Warehouse
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.orchestration.records import Record
from cityflow_assets.store.draft import Draft


def preview_run(context: dg.AssetExecutionContext, graph: Graph, days: Sequence[date]) -> None:
    """Dagster skips the ops that wait for this one, so the first op goes through all the selected pipelines."""
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    store, selected = warehouse.store, run_selection(context)
    assert isinstance(store, Draft)
    if not selected:
        raise dg.Failure("A dry run needs assets to be selected, and not only checks.", allow_retries=False)
    steps = [
        step
        for step in graph.steps
        if step.main.name not in warehouse.previewed and not selected.isdisjoint(map(asset_key, step.assets))
    ]
    if not steps:
        return
    warehouse.previewed.update(step.main.name for step in steps)
    dry_run, errors, failed = DryRun(store, graph), list[str](), set[Step]()
    with dry_run.listening():
        for pipeline, own in graph.in_turns(steps):
            # As in a real run, a pipeline does not start after one that it reads has failed.
            if any(step.reads(other) for step in own for other in failed):
                failed.update(own)
                continue
            execution = warehouse.execution(
                context, graph, pipeline, Run(days if any(s.daily for s in own) else [], own)
            )
            dry_run.carry_out(execution)
            try:
                warehouse.require_files(context, execution)
                dry_run.publish([pipeline.name])
            except CityFlowError as error:
                execution.fail(None, (), error)
            errors += (each.cause for each in execution.failures)
            failed.update(own if execution.failures else ())
        config = warehouse.config
        notes = _left_stale(graph, store, steps, days) if config.undo or config.declared() else []
        preview = dry_run.preview(list(dict.fromkeys(errors)), notes)
    report(context.op_execution_context, preview)


def _left_stale(graph: Graph, store: Draft, steps: Sequence[Step], days: Sequence[date]) -> list[str]:
    """A decision on a file holds for all its days, whichever are selected."""
    due = make_plan(graph, store, Scope(steps)).due
    others = describe_days(day for own in due.values() for day in own if day and day not in days)
    return [f"Not counted here, but stale after this run: {others}."] if others else []


def report(context: dg.OpExecutionContext, preview: Preview) -> None:
    """As an event of the run, whose Markdown the UI renders. Fails if the real run would."""
    errors, warnings = (list(map(without_values, each)) for each in (preview.errors, preview.warnings))
    text = dg.MetadataValue.md(replace(preview, errors=errors, warnings=warnings).as_markdown())
    Record(context.instance, context.run).note(preview.verdict, {"report": text})
    if errors:
        raise dg.Failure("\n".join(["The run would fail.", *errors]), allow_retries=False)
