"""Turns declared steps into Dagster assets with their checks."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, get_type_hints

import dagster as dg

from cityflow_assets.days import day_range
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.model.checks import Check
from cityflow_assets.model.query import Rows
from cityflow_assets.model.tables import Table
from cityflow_assets.orchestration import holds, metadata
from cityflow_assets.orchestration.io_manager import Load, Warehouse
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.orchestration.partitions import DAILY
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.strategies import for_days

WAREHOUSE = "warehouse"
STEP_TAG = "cityflow/step"


def pipeline_assets(pipeline: Pipeline, owner: str | None = None) -> list[dg.AssetsDefinition]:
    return [_step_asset(pipeline, step, owner) for step in pipeline.steps]


def step_name(pipeline: Pipeline, step: Step) -> str:
    return f"{pipeline.name}_views" if step.main.view and not step.daily else step.main.alias


def table_asset(
    table: Table, *, group: str, inputs: Mapping[str, Table] | None = None, daily: bool | None = None
) -> Callable[[Callable[..., Rows]], dg.AssetsDefinition]:
    """Make an asset of a function that returns the table's rows: a `Query`, a DataFrame or an Arrow table.

    `inputs` maps the function's parameters to upstream tables. Each arrives in the form that its
    annotation names. A parameter `context` gets Dagster's context. The asset is daily if the table has a day.
    """
    daily = table.day is not None if daily is None else daily
    upstream = dict(inputs or {})

    def decorate(function: Callable[..., Rows]) -> dg.AssetsDefinition:
        declared = Step({table: None}, tuple(upstream.values()), daily=daily)
        pipeline, hints = Pipeline(group, "", (declared,)), get_type_hints(function)
        wants_context = "context" in inspect.signature(function).parameters

        def compute(context: dg.AssetExecutionContext, **rows: Any) -> Iterator[Any]:
            select = None
            if context.selected_asset_keys:  # Otherwise only checks are run, on the stored rows.
                result = function(**rows, **({"context": context} if wants_context else {}))
                select = for_days(result, table, _days(context, declared))
            yield from _execute(context, pipeline, Step({table: select}, declared.upstream, daily=daily))

        ins = {name: dg.AssetIn(asset_key(each), dagster_type=hints.get(name, Any)) for name, each in upstream.items()}
        return dg.multi_asset(ins=ins, **_definition(pipeline, declared, None))(compute)

    return decorate


def _step_asset(pipeline: Pipeline, step: Step, owner: str | None) -> dg.AssetsDefinition:
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _execute(context, pipeline, step)

    return dg.multi_asset(deps=_upstream_keys(step), **_definition(pipeline, step, owner))(compute)


def _upstream_keys(step: Step) -> list[dg.AssetKey]:
    return [asset_key(table) for table in step.upstream if not table.companion]


def _definition(pipeline: Pipeline, step: Step, owner: str | None) -> dict[str, Any]:
    outs = {
        table.alias: dg.AssetOut(
            key=asset_key(table),
            description=table.description,
            metadata=metadata.declared(table),
            io_manager_key=WAREHOUSE,
            is_required=False,
            code_version=step.code,
            owners=[owner] if owner else None,
            kinds={"duckdb", "view" if table.view else "table"},
        )
        for table in step.assets
    }
    return {
        "name": step_name(pipeline, step),
        "outs": outs,
        "internal_asset_deps": {table.alias: _lineage(step, table) for table in step.assets},
        "group_name": pipeline.name,
        "partitions_def": DAILY if step.daily else None,
        "backfill_policy": dg.BackfillPolicy.single_run(),
        "can_subset": True,
        "required_resource_keys": {WAREHOUSE},
        "op_tags": {STEP_TAG: "true"},
        "check_specs": [
            dg.AssetCheckSpec(key.name, asset=key.asset_key, description=check.description, blocking=check.blocking)
            for key, (_, check) in _checks(step).items()
        ]
        + holds.check_specs(step),
    }


def _lineage(step: Step, table: Table) -> set[dg.AssetKey]:
    """A view depends on just the tables that it names, or on the asset that writes a companion."""
    named = {asset_key(each) for each in step.upstream if table.view and table.view.mentions(each.name)}
    return named if named and named <= set(_upstream_keys(step)) else set(_upstream_keys(step))


def _checks(step: Step) -> dict[dg.AssetCheckKey, tuple[Table, Check]]:
    """A companion's checks are shown on the step's main asset."""
    return {
        dg.AssetCheckKey(asset_key(step.main), f"{table.short_name}_{check.name}")
        if table.companion
        else dg.AssetCheckKey(asset_key(table), check.name): (table, check)
        for table in step.tables
        for check in table.all_checks
    }


def _days(context: dg.AssetExecutionContext, step: Step) -> Sequence[date]:
    if not step.daily:
        return []
    if not (context.has_partition_key or context.has_partition_key_range):
        raise dg.Failure(f"{step.main.name} is built by day: choose the partitions.", allow_retries=False)
    first, last = map(date.fromisoformat, context.partition_key_range)
    if first > last:
        raise dg.Failure(f"The range starts on {first}, after its end on {last}.", allow_retries=False)
    return day_range(first, last)


def _execute(context: dg.AssetExecutionContext, pipeline: Pipeline, step: Step) -> Iterator[Any]:
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    selected = [table for table in step.assets if asset_key(table) in context.selected_asset_keys]
    checks = {key: check for key, check in _checks(step).items() if key in context.selected_asset_check_keys}
    checks_holds = any(spec.key in context.selected_asset_check_keys for spec in holds.check_specs(step))
    load = Load(pipeline, step, _days(context, step), selected, checks, checks_holds)
    for table in selected:
        yield dg.Output(load, table.alias)
    try:
        if not selected:
            load.outcome = warehouse.writer(pipeline, context.run.run_id).audit(step, load.days)
            if checks_holds:
                warehouse.look_for_holds(load)
        yield from load.check_results()
        if selected and _is_last_step(context):
            warehouse.config.after_run(warehouse.store, {each.name for each in warehouse.pipelines})
            if warehouse.unsettled:
                raise BadData("\n".join(dict.fromkeys(warehouse.unsettled)))
    except CityFlowError as error:
        warehouse.fail(load, [error], context.run)


def _is_last_step(context: dg.AssetExecutionContext) -> bool:
    """Whether every other step of the run that writes to the warehouse has succeeded."""
    step_context = context.get_step_execution_context()
    planned = {
        step.key for step in step_context.execution_plan.get_steps_to_execute_in_topo_order() if STEP_TAG in step.tags
    }
    succeeded = context.instance.all_logs(context.run.run_id, dg.DagsterEventType.STEP_SUCCESS)
    return planned <= {step_context.step.key, *(event.step_key for event in succeeded)}
