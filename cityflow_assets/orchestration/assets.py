"""Makes Dagster's assets, checks and jobs from declared pipelines and tables."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, get_type_hints

import dagster as dg

from cityflow_assets.core.days import FIRST_DAY, NEW_YORK
from cityflow_assets.core.query import Query, Rows
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.spreading import SPREADS
from cityflow_assets.orchestration import metadata
from cityflow_assets.orchestration.execution import execute, requested_days
from cityflow_assets.orchestration.io_manager import WAREHOUSE
from cityflow_assets.orchestration.known_checks import with_known_checks
from cityflow_assets.orchestration.verdicts import check_specs
from cityflow_assets.store.strategies import for_days

DAILY = dg.DailyPartitionsDefinition(str(FIRST_DAY), timezone=NEW_YORK.key, end_offset=1)
SHORTEST_LAG = timedelta(hours=1)


def pipeline_assets(graph: Graph, pipeline: Pipeline, owner: str | None = None) -> dg.AssetsDefinition:
    """One op for a whole pipeline, since Dagster would skip every day of a later op if one day of an earlier failed."""
    metadata.DECLARED_TABLES.update({table.name: table for table in pipeline.tables})
    lag = max(pipeline.lag, SHORTEST_LAG)
    overdue = dg.FreshnessPolicy.time_window(fail_window=lag, warn_window=lag * 0.75)

    @dg.multi_asset(
        name=f"{pipeline.name}_assets",
        specs=[
            _spec(
                pipeline.name,
                step,
                table,
                owners=[owner] if owner else None,
                tags={SPREADS: ""} if step.can_be_spread else None,
                freshness_policy=overdue if step.daily and pipeline.source else None,
            )
            for step in pipeline.steps
            for table in step.assets
        ],
        check_specs=[spec for step in pipeline.steps for spec in with_known_checks(step)],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={WAREHOUSE},
    )
    def assets(context: dg.AssetExecutionContext) -> Iterator[Any]:
        now, warehouse = graph, getattr(context.resources, WAREHOUSE)
        # A Python asset, even one in this run, may have been written with other columns, or for the first time.
        if any(table.python_asset for step in graph.upstream(pipeline.steps) for table in step.deps):
            now = warehouse.config.graph(warehouse.store.settings)
        yield from execute(context, now, now.pipelines.get(pipeline.name, pipeline))

    return assets


def pipeline_job(pipeline: Pipeline) -> Any:
    """In one process, since DuckDB uses every core by itself, and a process for each step would cost seconds."""
    selection = dg.AssetSelection.assets(*(metadata.asset_key(each) for step in pipeline.steps for each in step.assets))
    return dg.define_asset_job(
        pipeline.name, selection, description=pipeline.description, executor_def=dg.in_process_executor
    )


def table_asset(
    table: Table, *, group: str, inputs: Mapping[str, Table] | None = None, daily: bool | None = None
) -> Callable[[Callable[..., Rows]], dg.AssetsDefinition]:
    """Make an asset of a function that returns the table's rows: a `Query`, a DataFrame or an Arrow table.

    `inputs` maps the function's parameters to upstream tables. Each arrives in the form that its
    annotation names. A parameter `context` gets Dagster's context. The asset is daily if the table has a day.
    """
    deps = dict(inputs or {})
    daily_first = tuple(sorted(deps.values(), key=lambda each: not each.day))
    step = Step({table: None}, daily_first, daily=table.day is not None if daily is None else daily, is_opaque=True)

    def decorate(function: Callable[..., Rows]) -> dg.AssetsDefinition:
        hints, wants_context = get_type_hints(function), "context" in inspect.signature(function).parameters
        spec = _spec(group, step, table).replace_attributes(code_version=None, deps=(), partitions_def=None)

        @dg.multi_asset(
            name=table.alias,
            outs={table.alias: dg.AssetOut.from_spec(spec, is_required=False, io_manager_key=WAREHOUSE)},
            partitions_def=DAILY if step.daily else None,
            ins={
                name: dg.AssetIn(metadata.asset_key(each), dagster_type=hints.get(name, Query))
                for name, each in deps.items()
            },
            check_specs=check_specs(step),
            can_subset=True,
            backfill_policy=dg.BackfillPolicy.single_run(),
            required_resource_keys={WAREHOUSE},
        )
        def asset(context: dg.AssetExecutionContext, **given: Any) -> Iterator[Any]:
            with_rows = step
            if context.selected_asset_keys:  # Otherwise only checks are run, on the stored rows.
                rows = function(**given, **({"context": context} if wants_context else {}))
                select = for_days(rows, table, requested_days(context) if step.daily else [])
                with_rows = replace(step, selects={table: select}, version=context.run.run_id)
            pipeline, warehouse = Pipeline(group, "", (with_rows,)), getattr(context.resources, WAREHOUSE)
            graph = warehouse.config.graph(warehouse.store.settings).with_pipeline(pipeline)
            yield from execute(context, graph, pipeline)

        return asset

    return decorate


def _spec(group: str, step: Step, table: Table, **attributes: Any) -> dg.AssetSpec:
    return dg.AssetSpec(
        metadata.asset_key(table),
        deps=metadata.parents(step, table),
        description=metadata.description(step, table),
        metadata=metadata.declared(step, table),
        group_name=group,
        partitions_def=DAILY if step.daily else None,
        code_version=step.code,
        kinds={"duckdb", "view" if table.view else "table"},
        **attributes,
    ).with_io_manager_key(WAREHOUSE)
