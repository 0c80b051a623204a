"""A pipeline's op: carries out a run through the IO manager, and tells Dagster as each month commits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache, partial
from typing import Any, NoReturn

import dagster as dg

from cityflow_assets.core.days import by_month, today
from cityflow_assets.core.errors import CityFlowError, NotPublished
from cityflow_assets.core.log import log
from cityflow_assets.core.run_tags import RANGE_END, RANGE_START, days_of
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.load import Load
from cityflow_assets.engine.plan import State
from cityflow_assets.engine.runs import Run
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import awaited_outputs, record_in_run
from cityflow_assets.orchestration.deliveries import choices_in
from cityflow_assets.orchestration.io_manager import WAREHOUSE, Warehouse
from cityflow_assets.orchestration.launch import FAILURES, TOLD_IN_FULL, encode_failures
from cityflow_assets.orchestration.metadata import Materializations, asset_key, is_written_by
from cityflow_assets.orchestration.mirror import Look, Mirror
from cityflow_assets.orchestration.preview_run import preview_run
from cityflow_assets.orchestration.records import split_by_ending
from cityflow_assets.orchestration.verdicts import check_specs, for_history

BACKFILL_TAG, RESUMED_TAG = "dagster/backfill", "dagster/is_asset_resume_retry"
UNATTENDED_TAGS = ("dagster/schedule_name", "dagster/sensor_name", BACKFILL_TAG)
Reported = dict[Step, set[date | None]]


def execute(context: dg.AssetExecutionContext, graph: Graph, pipeline: Pipeline) -> Iterator[Any]:
    warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
    if warehouse.config.dry_run:
        preview_run(context, graph, requested_days(context))
        return
    keys, checks = context.selected_asset_keys, context.selected_asset_check_keys
    checked = [step for step in pipeline.steps if any(spec.key in checks for spec in check_specs(step))]
    # Re-executing from asset failure leaves out an asset that has some of its days, but not its unfinished checks.
    resumed = checked if RESUMED_TAG in context.run.tags and pipeline.source else []
    built = [step for step in pipeline.steps if step in resumed or keys & set(map(asset_key, step.assets))]
    audited = [step for step in checked if step not in built]
    days = requested_days(context) if any(step.daily for step in (*built, *audited)) else []
    execution = warehouse.execution(context, graph, pipeline, Run(days, built))
    execution.put = partial(_hand_to_io_manager, context, warehouse)
    reported: Reported = {step: set() for step in pipeline.steps}
    yield from _written(context, execution, audited, reported)
    if _came_too_early(context, execution):
        log.warning("%s", "\n".join(dict.fromkeys(each.cause for each in execution.failures)))
        execution.failures.clear()
    try:
        warehouse.require_files(context, execution)
        if warehouse.config.publish and (execution.outcomes or execution.failures):
            warehouse.config.publish_reports(warehouse.store, [pipeline.name])
    except CityFlowError as error:
        execution.fail(None, (), error)
    mirror = None
    try:
        mirror = Mirror(pipeline, execution.plan(audited), execution.store)
        yield from _unwritten(context, execution, mirror, reported)
        yield from _verdicts(context, execution, mirror, built, audited)
    except CityFlowError as error:
        execution.fail(None, days, error)
    if execution.failures:
        _fail(context, execution, mirror)


def requested_days(context: dg.AssetExecutionContext) -> list[date]:
    first, last = (context.run.tags.get(end, "") for end in (RANGE_START, RANGE_END))
    if last and first > last:
        raise dg.Failure(f"The range starts on {first}, after its end on {last}.", allow_retries=False)
    return days_of(context.run.tags)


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


def _written(
    context: dg.AssetExecutionContext, execution: Execution, audited: Sequence[Step], reported: Reported
) -> Iterator[Any]:
    """Reports the days of each month as it commits."""
    days, made = execution.run.days, _materializations(context, execution)
    months_left = Counter({step: len(by_month(days)) if step.daily else 1 for step in execution.run.steps})
    replayed = cache(partial(_replayed, execution))
    for outcome in execution.write(audited):
        step, ledger = outcome.step, outcome.ledger
        months_left[step] -= 1
        is_last = not months_left[step] or days[-1:] == outcome.days[-1:]
        written = (day for day in outcome.stored if is_written_by(execution.run_id, ledger, step.main, day))
        new = [day for day in written if day not in replayed(step)]
        try:
            for table in step.assets:
                yield from record_in_run(context, made.of(step, table, ledger, new, preview=is_last))
            reported[step].update(new)
        except CityFlowError as error:
            outcome.error = error


def _materializations(context: dg.AssetExecutionContext, execution: Execution) -> Materializations:
    return Materializations(context.instance, execution.store, execution.pipeline, execution.run_id)


def _replayed(execution: Execution, step: Step) -> set[date | None]:
    """The days that only get their old rows again, since the file that was to replace those fails the run."""
    plan, pipeline = execution.first_plan, execution.pipeline
    if not (plan and pipeline in plan.unsettled and plan.unsettled[pipeline].errors):
        return set()
    return Mirror(pipeline, plan, execution.store).in_question(step) - plan.steps[step].days(State.STALE)


def _came_too_early(context: dg.AssetExecutionContext, execution: Execution) -> bool:
    """The UI offers the latest day first. If its run failed for that, every asset in it would turn red."""
    is_by_hand = context.run.remote_job_origin and not any(tag in context.run.tags for tag in UNATTENDED_TAGS)
    early = {
        str(each.error)
        for each in execution.outcomes
        if isinstance(each.error, NotPublished) and each.days and today() - each.days[0] <= execution.pipeline.lag
    }
    return bool(is_by_hand and early and early >= {each.cause for each in execution.failures})


def _unwritten(
    context: dg.AssetExecutionContext, execution: Execution, mirror: Mirror, reported: Reported
) -> Iterator[Any]:
    """Reports days that were fresh already, but only where Dagster would otherwise take them for failed."""
    awaited, name_of = awaited_outputs(context), context.assets_def.get_output_name_for_asset_key
    made = _materializations(context, execution)
    for step in execution.run.steps:
        looks, days = mirror.looks(step), execution.run.days_of(step)
        fresh = [day for day in days if looks.get(day) is Look.MATERIALIZED]
        is_complete = not execution.failures and set(days) <= execution.stored_days(step)
        for table in (each for each in step.assets if asset_key(each) in context.selected_asset_keys):
            if is_complete and name_of(asset_key(table)) in awaited:
                # Another op starts only on an Output, for which Dagster gives all days one data version.
                yield dg.MaterializeResult(asset_key=asset_key(table))
                due = list(days)
            elif execution.failures or BACKFILL_TAG in context.run.tags:
                due = [day for day in fresh if day not in reported[step]]
            else:
                continue
            yield from record_in_run(context, made.of(step, table, mirror.plan.ledger, due))


def _verdicts(
    context: dg.AssetExecutionContext,
    execution: Execution,
    mirror: Mirror,
    built: Sequence[Step],
    audited: Sequence[Step],
) -> Iterator[Any]:
    outputs = {spec.key: name for name, spec in context.assets_def.check_specs_by_output_name.items()}
    for step in (*built, *audited):
        # A run that has stored its own days does not fail for other days.
        for evaluation in mirror.checks(step, execution.findings, blocking=bool(execution.failures) or step in audited):
            is_selected = evaluation.asset_check_key in context.selected_asset_check_keys
            if is_selected and (not evaluation.passed or mirror.was_judged(step)):
                yield dg.Output(None, outputs[evaluation.asset_check_key])
                yield evaluation


def _fail(context: dg.AssetExecutionContext, execution: Execution, mirror: Mirror | None) -> NoReturn:
    TOLD_IN_FULL.get([]).extend(execution.failures)
    failures = [each._replace(cause=for_history(each.cause, execution.pipeline)) for each in execution.failures]
    causes = "\n".join(dict.fromkeys(mirror.retold(each.cause) if mirror else each.cause for each in failures))
    told = {FAILURES: dg.MetadataValue.json(encode_failures(failures)), **choices_in(mirror.waiting if mirror else ())}
    failure = dg.Failure(causes, told, allow_retries=False)
    settings, tags = execution.store.settings, context.run.tags
    may_retry = context.retry_number < settings.retries and any(tag in tags for tag in UNATTENDED_TAGS)
    if may_retry and any(each.is_transient for each in failures):
        raise dg.RetryRequested(settings.retries, settings.retry_delay_seconds) from failure
    if mirror and BACKFILL_TAG in tags and "dagster/partition_set" in tags and len(context.job_def.nodes) == 1:
        split_by_ending(context.instance, context.run, _good_days(execution, mirror), causes)
    raise failure


def _good_days(execution: Execution, mirror: Mirror) -> set[date]:
    good = set(execution.run.days)
    for step in (each for each in execution.run.steps if each.daily):
        own = (each for each in execution.outcomes if each.step is step and not (each.error or each.is_stopped))
        good &= {day for each in own for day in each.days}
        good -= {day for day, look in mirror.looks(step).items() if look is not Look.MATERIALIZED}
    return good
