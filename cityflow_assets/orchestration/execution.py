"""A pipeline's op: carries out a run through the IO manager, and tells Dagster as each month commits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial
from typing import Any, NoReturn

import dagster as dg

from cityflow_assets.core.days import by_month, day_range
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.load import Load
from cityflow_assets.engine.runs import Failure, Run
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import ASSET_RESUME_RETRY_TAG, awaited_outputs, record_in_run
from cityflow_assets.orchestration.io_manager import WAREHOUSE, Warehouse
from cityflow_assets.orchestration.launch import FAILURES, TOLD_IN_FULL, encode_failures
from cityflow_assets.orchestration.metadata import asset_key, materializations
from cityflow_assets.orchestration.preview_run import preview_run
from cityflow_assets.orchestration.verdicts import Verdicts, check_specs

UNATTENDED_TAGS = ("dagster/schedule_name", "dagster/sensor_name", "dagster/backfill")


def execute(context: dg.AssetExecutionContext, graph: Graph, pipeline: Pipeline) -> Iterator[Any]:
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    if warehouse.config.dry_run:
        preview_run(context, graph, requested_days(context))
        return
    keys, checks = context.selected_asset_keys, context.selected_asset_check_keys
    checked = [step for step in pipeline.steps if any(spec.key in checks for spec in check_specs(step))]
    # Re-executing from asset failure leaves out an asset that has some of its days, but not its unfinished checks.
    resumed = checked if ASSET_RESUME_RETRY_TAG in context.run.tags and pipeline.source else []
    built = [step for step in pipeline.steps if step in resumed or keys & set(map(asset_key, step.assets))]
    audited = [step for step in checked if step not in built]
    days = requested_days(context) if any(step.daily for step in (*built, *audited)) else []
    execution = warehouse.execution(context, graph, pipeline, Run(days, built))
    execution.put = partial(_hand_to_io_manager, context, warehouse)
    yield from _materializations(context, execution, audited)
    try:
        warehouse.require_files(context, execution)
        if warehouse.config.publish and (execution.outcomes or execution.failures):
            warehouse.config.publish_reports(warehouse.store, [pipeline.name])
    except CityFlowError as error:
        execution.fail(None, (), error)
    try:
        yield from _verdicts(context, execution, audited)
    except CityFlowError as error:
        execution.fail(None, days, error)
    if execution.failures:
        _fail(context, execution)


def requested_days(context: dg.AssetExecutionContext) -> list[date]:
    """From the run's tags, since the context has no partitions where only checks are selected."""
    tags = context.run.tags
    ends = [tags.get(f"dagster/asset_partition_range_{end}", tags.get("dagster/partition")) for end in ("start", "end")]
    if not (ends[0] and ends[1]):
        return []
    if ends[0] > ends[1]:
        raise dg.Failure(f"The range starts on {ends[0]}, after its end on {ends[1]}.", allow_retries=False)
    return day_range(date.fromisoformat(ends[0]), date.fromisoformat(ends[1]))


def _hand_to_io_manager(context: dg.AssetExecutionContext, warehouse: Warehouse, load: Load) -> None:
    """Dagster calls `handle_output` once for each asset, for the whole range. Here it is called for each month."""
    days = load.outcome.days
    span = dg.PartitionKeyRange(str(days[0]), str(days[-1])) if days else None
    output = dg.build_output_context(
        asset_key=asset_key(load.step.main),
        asset_partition_key_range=span,
        run_id=load.run_id,
        resources=context.resources,  # Or it would make a Dagster instance of its own.
    )
    warehouse.handle_output(output, load)


def _materializations(
    context: dg.AssetExecutionContext, execution: Execution, audited: Sequence[Step]
) -> Iterator[Any]:
    days = execution.run.days
    months_left = Counter({step: len(by_month(days)) if step.daily else 1 for step in execution.run.steps})
    for outcome in execution.write(audited):
        step = outcome.step
        months_left[step] -= 1
        # An asset's page shows its latest materialization, so other months are spared a preview.
        previews = execution.store if not months_left[step] or days[-1:] == outcome.days[-1:] else None
        try:
            for table in step.assets if outcome.stored else ():
                events = materializations(context.instance, step, table, outcome.ledger, outcome.stored, previews)
                yield from record_in_run(context, events)
        except CityFlowError as error:
            outcome.error = error


def _verdicts(context: dg.AssetExecutionContext, execution: Execution, audited: Sequence[Step]) -> Iterator[Any]:
    plan, assets = execution.plan(audited), context.assets_def
    # Another op starts only on an Output, for which Dagster gives all days one data version. So theirs follow it.
    for step in execution.run.steps if not execution.failures else ():
        days = execution.run.days_of(step)
        is_stored = set(days) <= {day for each in execution.outcomes if each.step is step for day in each.stored}
        for table in (each for each in step.assets if is_stored and asset_key(each) in context.selected_asset_keys):
            if assets.get_output_name_for_asset_key(asset_key(table)) in awaited_outputs(context):
                yield dg.MaterializeResult(asset_key=asset_key(table))
                events = materializations(context.instance, step, table, plan.ledger, days, execution.store)
                yield from record_in_run(context, events)
    verdicts = Verdicts(plan, execution.pipeline, execution)
    outputs = {spec.key: name for name, spec in assets.check_specs_by_output_name.items()}
    for step in (*execution.run.steps, *audited):
        # A run that has stored its own days does not fail for other days.
        for evaluation in verdicts.of(step, blocking=bool(execution.failures) or step in audited):
            if evaluation.asset_check_key in context.selected_asset_check_keys:
                yield dg.Output(None, outputs[evaluation.asset_check_key])
                yield evaluation


def _fail(context: dg.AssetExecutionContext, execution: Execution) -> NoReturn:
    TOLD_IN_FULL.get([]).extend(execution.failures)
    failures: list[Failure] = [each._replace(cause=without_values(each.cause)) for each in execution.failures]
    causes = "\n".join(dict.fromkeys(each.cause for each in failures))
    failure = dg.Failure(causes, {FAILURES: dg.MetadataValue.json(encode_failures(failures))}, allow_retries=False)
    settings, is_unattended = execution.store.settings, any(tag in context.run.tags for tag in UNATTENDED_TAGS)
    if is_unattended and settings.retries and any(each.is_transient for each in failures):
        raise dg.RetryRequested(settings.retries, settings.retry_delay_seconds) from failure
    raise failure
