"""The op of a Dagster run whose config has `dry_run`. It yields nothing, so nothing is materialized."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import dagster as dg

from cityflow_assets.changes.draft import Draft
from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import run_selection
from cityflow_assets.orchestration.dry_run import DryRun
from cityflow_assets.orchestration.io_manager import UNDO_NEEDS_RAW, WAREHOUSE, Warehouse
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.secrecy import without_values
from cityflow_assets.warehouse.planner import Run
from cityflow_assets.warehouse.steps import Pipeline, Step


def preview_run(context: dg.AssetExecutionContext, pipeline: Pipeline, days: Sequence[date]) -> None:
    """Dagster skips the ops that wait for this one, so the first op goes through all the selected pipelines."""
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    store, selected = warehouse.store, run_selection(context)
    assert isinstance(store, Draft)
    if not selected:
        raise dg.Failure("A dry run needs assets to be selected, and not only checks.", allow_retries=False)
    graph = warehouse.config.graph(store.settings)
    if not all(table.name in graph.tables for table in pipeline.tables):  # A `table_asset`, or a component's.
        graph = Graph({pipeline.name: pipeline}, dict.fromkeys(pipeline.steps, pipeline), {})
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
        for each, own in graph.in_turns(steps):
            # As in a real run, a pipeline does not start after one that it reads has failed.
            if any(step.reads(other) for step in own for other in failed):
                failed.update(own)
            elif causes := list(
                _errors(context, dry_run, each, Run(days if any(step.daily for step in own) else [], own))
            ):
                errors += causes
                failed.update(own)
        preview = dry_run.preview(list(dict.fromkeys(errors)))
    errors, warnings = (list(map(without_values, each)) for each in (preview.errors, preview.warnings))
    preview = replace(preview, errors=errors, warnings=warnings)
    context.log.info(preview.as_markdown())
    if preview.errors:
        raise dg.Failure("\n".join(["The run would fail.", *preview.errors]), allow_retries=False)


def _errors(context: dg.AssetExecutionContext, dry_run: DryRun, pipeline: Pipeline, run: Run) -> Iterator[str]:
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    loads_files = pipeline.source and pipeline.intake in run.steps
    try:
        if not run.days and (daily := [step.main.name for step in run.steps if step.daily]):
            raise CityFlowError(f"{daily[0]} is built by day: choose the partitions.")
        if loads_files and warehouse.config.receive:
            yield from warehouse.receive(context, pipeline, run.days).turned_away
        elif pipeline.name in warehouse.config.undo:
            raise CityFlowError(UNDO_NEEDS_RAW)
    except CityFlowError as error:
        yield str(error)
        return
    ((_, failures),) = dry_run.execute(pipeline, warehouse.options, [run])
    yield from (each.cause for each in failures)
    if loads_files and not failures:
        ledger = dry_run.store.ledger([pipeline.intake.main])
        if not any(ledger.has_day(pipeline.intake.main, day) for day in run.days):
            yield from map(str, filter(None, [warehouse.lack_of_files(context, pipeline)]))
