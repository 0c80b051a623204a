"""A pipeline's op: carries out a run through the IO manager, and tells Dagster as each month commits."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date
from functools import cache
from typing import Any, NoReturn

import dagster as dg

from cityflow_assets.core.days import by_month, today
from cityflow_assets.core.errors import CityFlowError, NotPublished
from cityflow_assets.core.log import log
from cityflow_assets.core.run_tags import RANGE_END, RANGE_START, days_of
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.engine.load import Load
from cityflow_assets.engine.plan import State
from cityflow_assets.engine.runs import Run
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import aimed_at, awaited_outputs
from cityflow_assets.orchestration.deliveries import choices_in
from cityflow_assets.orchestration.io_manager import WAREHOUSE, Warehouse
from cityflow_assets.orchestration.launch import FAILURES, TOLD_IN_FULL, encode_failures
from cityflow_assets.orchestration.metadata import Materializations, asset_key, is_written_by, latest_materialization
from cityflow_assets.orchestration.mirror import Look, Mirror
from cityflow_assets.orchestration.preview_run import preview_run
from cityflow_assets.orchestration.records import Record, split_by_ending
from cityflow_assets.orchestration.verdicts import for_history

BACKFILL_TAG, RESUMED_TAG = "dagster/backfill", "dagster/is_asset_resume_retry"
UNATTENDED_TAGS = ("dagster/schedule_name", "dagster/sensor_name", BACKFILL_TAG)


def execute(context: dg.AssetExecutionContext, graph: Graph, pipeline: Pipeline) -> Iterator[Any]:
    if getattr(context.resources, WAREHOUSE).config.dry_run:
        preview_run(context, graph, requested_days(context))
    else:
        yield from _Op(context, graph, pipeline).events()


def requested_days(context: dg.AssetExecutionContext) -> list[date]:
    first, last = (context.run.tags.get(end, "") for end in (RANGE_START, RANGE_END))
    if last and first > last:
        raise dg.Failure(f"The range starts on {first}, after its end on {last}.", allow_retries=False)
    return days_of(context.run.tags)


class _Op:
    def __init__(self, context: dg.AssetExecutionContext, graph: Graph, pipeline: Pipeline) -> None:
        self.context, self.pipeline, self.tags = context, pipeline, context.run.tags
        self.warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
        self.keys, self.checks = context.selected_asset_keys, context.selected_asset_check_keys
        judged = {each.asset_key for each in self.checks}
        checked = [step for step in pipeline.steps if judged.intersection(map(asset_key, step.assets))]
        # Re-executing from asset failure leaves out an asset that has some of its days, but not its unfinished checks.
        resumed = checked if RESUMED_TAG in self.tags and pipeline.source else []
        self.built = [step for step in pipeline.steps if step in resumed or self.keys & {*map(asset_key, step.assets)}]
        self.audited = [step for step in checked if step not in self.built]
        days = requested_days(context) if any(step.daily for step in (*self.built, *self.audited)) else []
        self.execution = self.warehouse.execution(context, graph, pipeline, Run(days, self.built))
        self.execution.put = self._hand_to_io_manager
        self.record = Record.of_op(context.op_execution_context)
        self.made = Materializations(context.instance, self.warehouse.store, pipeline, context.run.run_id)
        self.reported = defaultdict[Step, set[date | None]](set)
        self.is_unattended = any(tag in self.tags for tag in UNATTENDED_TAGS)

    def events(self) -> Iterator[Any]:
        execution, warehouse, mirror = self.execution, self.warehouse, None
        yield from self._written()
        if self._came_too_early():
            log.warning("%s", "\n".join(dict.fromkeys(each.cause for each in execution.failures)))
            execution.failures.clear()
        try:
            warehouse.require_files(self.context, execution)
            if warehouse.config.publish and (execution.outcomes or execution.failures):
                warehouse.config.publish_reports(warehouse.store, [self.pipeline.name])
        except CityFlowError as error:
            execution.fail(None, (), error)
        try:
            mirror = Mirror(self.pipeline, execution.plan(self.audited), execution.store)
            yield from self._unwritten(mirror)
            yield from self._verdicts(mirror)
        except CityFlowError as error:
            execution.fail(None, execution.run.days, error)
        if execution.failures:
            self._fail(mirror)

    def _hand_to_io_manager(self, load: Load) -> None:
        """Dagster calls `handle_output` once for each asset, for the whole range. Here it is called for each month."""
        days = load.outcome.days
        output = dg.build_output_context(
            asset_key=asset_key(load.step.main),
            asset_partition_key_range=dg.PartitionKeyRange(str(days[0]), str(days[-1])) if days else None,
            run_id=load.run_id,
            resources=self.context.resources,  # Or it would make a Dagster instance of its own.
        )
        self.warehouse.handle_output(output, load)

    def _written(self) -> Iterator[Any]:
        """Reports the days of each month as it commits."""
        execution, days, replayed = self.execution, self.execution.run.days, cache(self._replayed)
        months_left = Counter({step: len(by_month(days)) if step.daily else 1 for step in self.built})
        for outcome in execution.write(self.audited):
            step, ledger = outcome.step, outcome.ledger
            months_left[step] -= 1
            is_last = not months_left[step] or days[-1:] == outcome.days[-1:]
            written = (day for day in outcome.stored if is_written_by(execution.run_id, ledger, step.main, day))
            new = [day for day in written if day not in replayed(step)]
            try:
                for table in step.assets:
                    yield from self.record.materialize(self.made.of(step, table, ledger, new, preview=is_last))
                self.reported[step].update(new)
            except CityFlowError as error:
                outcome.error = error

    def _replayed(self, step: Step) -> set[date | None]:
        """The days that only get their old rows again, since the file that was to replace those fails the run."""
        plan, pipeline = self.execution.first_plan, self.pipeline
        if not (plan and pipeline in plan.unsettled and plan.unsettled[pipeline].errors):
            return set()
        return Mirror(pipeline, plan, self.warehouse.store).in_question(step) - plan.steps[step].days(State.STALE)

    def _came_too_early(self) -> bool:
        """The UI offers the latest day first. If its run failed for that, every asset in it would turn red."""
        is_by_hand = self.context.run.remote_job_origin and not self.is_unattended
        early = {
            str(each.error)
            for each in self.execution.outcomes
            if isinstance(each.error, NotPublished) and each.days and today() - each.days[0] <= self.pipeline.lag
        }
        return bool(is_by_hand and early and early >= {each.cause for each in self.execution.failures})

    def _unwritten(self, mirror: Mirror) -> Iterator[Any]:
        """Reports days that were fresh already, but only where Dagster would otherwise take them for failed."""
        execution, name_of = self.execution, self.context.assets_def.get_output_name_for_asset_key
        awaited = awaited_outputs(self.context.op_execution_context)
        for step in execution.run.steps:
            days = execution.run.days_of(step)
            is_complete = not execution.failures and set(days) <= execution.stored_days(step)
            for table in (each for each in step.assets if asset_key(each) in self.keys):
                if is_complete and name_of(asset_key(table)) in awaited:
                    # Another op starts only on an Output, for which Dagster gives all days one data version.
                    yield dg.MaterializeResult(asset_key=asset_key(table))
                    due = list(days)
                elif execution.failures or BACKFILL_TAG in self.tags:
                    looks = mirror.looks(step)
                    due = [
                        day for day in days if looks.get(day) is Look.MATERIALIZED and day not in self.reported[step]
                    ]
                else:
                    continue
                yield from self.record.materialize(self.made.of(step, table, mirror.plan.ledger, due))

    def _verdicts(self, mirror: Mirror) -> Iterator[Any]:
        outputs = {spec.key: name for name, spec in self.context.assets_def.check_specs_by_output_name.items()}
        instance, findings, has_failed = self.context.instance, self.execution.findings, bool(self.execution.failures)
        evaluations = [
            each if self.reported[step] else aimed_at(latest_materialization(instance, each.asset_key), each)
            for step in (*self.built, *self.audited)
            # A run that has stored its own days does not fail for other days.
            for each in mirror.checks(step, findings, blocking=has_failed or step in self.audited)
            if each.asset_check_key in self.checks and (not each.passed or mirror.was_judged(step))
        ]
        # Other ops wait for these, and without them the run's log would say that the checks are missing.
        yield from (dg.Output(None, outputs[each.asset_check_key]) for each in evaluations)
        yield from self.record.judge([each for each in evaluations if each.passed])
        # Dagster fails the op for those that block.
        yield from (each for each in evaluations if not each.passed)

    def _fail(self, mirror: Mirror | None) -> NoReturn:
        context, settings = self.context, self.warehouse.store.settings
        TOLD_IN_FULL.get([]).extend(self.execution.failures)
        failures = [each._replace(cause=for_history(each.cause, self.pipeline)) for each in self.execution.failures]
        causes = "\n".join(dict.fromkeys(mirror.retold(each.cause) if mirror else each.cause for each in failures))
        told = {FAILURES: dg.MetadataValue.json(encode_failures(failures))}
        failure = dg.Failure(causes, told | choices_in(mirror.waiting if mirror else ()), allow_retries=False)
        may_retry = self.is_unattended and context.retry_number < settings.retries
        if may_retry and any(each.is_transient for each in failures):
            raise dg.RetryRequested(settings.retries, settings.retry_delay_seconds) from failure
        if mirror and {BACKFILL_TAG, "dagster/partition_set"} <= self.tags.keys() and len(context.job_def.nodes) == 1:
            split_by_ending(context.instance, context.run, self._good_days(mirror), causes)
        raise failure

    def _good_days(self, mirror: Mirror) -> set[date]:
        good = set(self.execution.run.days)
        for step in (each for each in self.execution.run.steps if each.daily):
            own = (
                each for each in self.execution.outcomes if each.step is step and not (each.error or each.is_stopped)
            )
            good &= {day for each in own for day in each.days}
            good -= {day for day, look in mirror.looks(step).items() if look is not Look.MATERIALIZED}
        return good
