"""A pipeline's op: has the IO manager write the selected assets, and tells Dagster as each month commits."""

import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import dagster as dg

from cityflow_assets.days import by_month, day_range
from cityflow_assets.errors import CityFlowError, Transient
from cityflow_assets.instance.internals import ASSET_RESUME_RETRY_TAG, awaited_outputs, record_in_run
from cityflow_assets.log import log
from cityflow_assets.orchestration.driver import FAILURES, TOLD_IN_FULL, Failure, encode_failures
from cityflow_assets.orchestration.io_manager import UNDO_NEEDS_RAW, WAREHOUSE, Warehouse
from cityflow_assets.orchestration.metadata import asset_key, materializations
from cityflow_assets.orchestration.preview_run import preview_run
from cityflow_assets.orchestration.verdicts import LACKS_INPUT, Causes, Verdicts, check_specs
from cityflow_assets.progress import progress_bar
from cityflow_assets.secrecy import without_values
from cityflow_assets.warehouse.audit import Finding
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.source import Unsettled
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.writer import Outcome, Writer

UNATTENDED_TAGS = ("dagster/schedule_name", "dagster/sensor_name", "dagster/backfill")
BAR_FORMAT = "{l_bar}{bar}| {remaining} left{postfix}"


def execute(context: dg.AssetExecutionContext, pipeline: Pipeline) -> Iterator[Any]:
    if getattr(context.resources, WAREHOUSE).config.dry_run:
        preview_run(context, pipeline, requested_days(context))
        return
    execution = _Execution(context, pipeline)
    try:
        yield from execution.events()
    except CityFlowError as error:
        execution.fail("", execution.days, error)
    except dg.Failure:
        raise
    except Exception:  # A fault in code, such as a report's own Python.
        execution.failures.append(Failure(traceback.format_exc(), may_pass=True))
    TOLD_IN_FULL.get([]).extend(execution.failures)
    if failures := [each._replace(cause=without_values(each.cause)) for each in execution.failures]:
        causes = "\n".join(dict.fromkeys(each.cause for each in failures))
        failure = dg.Failure(causes, {FAILURES: dg.MetadataValue.json(encode_failures(failures))}, allow_retries=False)
        settings, is_unattended = execution.store.settings, any(tag in context.run.tags for tag in UNATTENDED_TAGS)
        if is_unattended and settings.retries and any(each.may_pass for each in failures):
            raise dg.RetryRequested(settings.retries, settings.retry_delay_seconds) from failure
        raise failure


def requested_days(context: dg.AssetExecutionContext) -> list[date]:
    """From the run's tags, since the context has no partitions where only checks are selected."""
    tags = context.run.tags
    ends = [tags.get(f"dagster/asset_partition_range_{end}", tags.get("dagster/partition")) for end in ("start", "end")]
    if not (ends[0] and ends[1]):
        return []
    if ends[0] > ends[1]:
        raise dg.Failure(f"The range starts on {ends[0]}, after its end on {ends[1]}.", allow_retries=False)
    return day_range(date.fromisoformat(ends[0]), date.fromisoformat(ends[1]))


class _Execution:
    def __init__(self, context: dg.AssetExecutionContext, pipeline: Pipeline) -> None:
        self.context, self.pipeline = context, pipeline
        self.warehouse: Warehouse = getattr(context.resources, WAREHOUSE)
        self.store = self.warehouse.store
        keys, checks = context.selected_asset_keys, context.selected_asset_check_keys
        checked = [step for step in pipeline.steps if any(spec.key in checks for spec in check_specs(step))]
        # Re-executing from asset failure leaves out an asset that has some of its days, but not its unfinished checks.
        resumed = checked if ASSET_RESUME_RETRY_TAG in context.run.tags and pipeline.source else []
        self.built = [step for step in pipeline.steps if step in resumed or keys & set(map(asset_key, step.assets))]
        self.audited = [step for step in checked if step not in self.built]
        self.days = requested_days(context) if any(step.daily for step in (*self.built, *self.audited)) else []
        self.outcomes: list[Outcome] = []
        self.findings: list[Finding] = []
        self.failures: list[Failure] = []
        self.unsettled = Unsettled()

    def events(self) -> Iterator[Any]:
        if not self.days and (daily := [step.main.name for step in self.built if step.daily]):
            raise CityFlowError(f"{daily[0]} is built by day: choose the partitions.")
        writer = self.warehouse.writer(self.pipeline, self.context.run.run_id)
        if self.pipeline.source and self.pipeline.intake in self.built and self.warehouse.config.receive:
            self._receive()
        elif self.pipeline.name in self.warehouse.config.undo:
            raise CityFlowError(UNDO_NEEDS_RAW)
        yield from self._write(writer)
        for step in self.audited:
            stored = {slot.day for slot in self.store.ledger(step.tables).entries(step.main) if slot.day}
            self.findings += writer.audit(step, self.days or sorted(stored))
        planner = Planner(self.pipeline, self.store)
        planner.warn_of_pruned_days(self.built)
        if self.pipeline.source and self.pipeline.intake in (*self.built, *self.audited):
            self.unsettled = self.pipeline.unsettled(self.store, planner.ledger, self.days)
            self.failures += [Failure(cause) for cause in self.unsettled.errors if self.pipeline.intake in self.built]
        stored_steps = {each.step for each in self.outcomes if each.stored}
        if self.pipeline.source and self.pipeline.intake in self.built and self.pipeline.intake not in stored_steps:
            self._require_files()
        try:
            if stored_steps or (self.failures and self.store.exists()):
                self.warehouse.config.publish(self.store, [self.pipeline.name])
        except CityFlowError as error:
            self.fail("", (), error)
        if not self.failures:
            yield from self._awaited_outputs(planner)
        yield from self._checks(planner)

    def fail(self, asset: str, days: Sequence[date], error: CityFlowError) -> None:
        """The months of an asset that fail for one cause are one failure."""
        failure = Failure(str(error), asset, [], isinstance(error, Transient))
        same = next((each for each in self.failures if each._replace(days=[]) == failure), None)
        self.failures = [each for each in self.failures if each is not same]
        self.failures.append(failure._replace(days=sorted([*(same.days if same else ()), *days])))

    def _require_files(self) -> None:
        if (error := self.warehouse.lack_of_files(self.context, self.pipeline)) and not self.failures:
            self.fail("", (), error)

    def _receive(self) -> None:
        self.failures += map(Failure, self.warehouse.receive(self.context, self.pipeline, self.days).turned_away)

    def _write(self, writer: Writer) -> Iterator[dg.DagsterEvent]:
        months_left = Counter({step: len(by_month(self.days)) if step.daily else 1 for step in self.built})
        for outcome in self._with_progress(writer.write(self.built, self.days)):
            step = outcome.step
            months_left[step] -= 1
            self.findings += outcome.findings
            try:
                # An asset's page shows its latest materialization, so other months are spared a preview.
                previews = self.store if not months_left[step] or outcome.days[-1:] == self.days[-1:] else None
                for table in step.assets if outcome.stored else ():
                    events = materializations(
                        self.context.instance, step, table, outcome.ledger, outcome.stored, previews
                    )
                    yield from record_in_run(self.context, events)
            except CityFlowError as error:
                outcome.error = error
            if outcome.error:
                self.fail(asset_key(step.main).to_user_string(), outcome.days, outcome.error)
            # Each month's ledger would otherwise stay in memory to the end.
            self.outcomes.append(replace(outcome, ledger=Ledger(), findings=()))
            for finding in outcome.findings:
                if finding.failed and not finding.blocks:
                    log.warning("%s", finding.describe())

    def _with_progress(self, outcomes: Iterator[Outcome]) -> Iterator[Outcome]:
        """The rows per second are those of the first daily table, which the others are made from."""
        first = next((step for step in self.built if step.daily), None)
        total = sum(len(self.days) if step.daily else 1 for step in self.built)
        rows, start = 0, time.monotonic()
        with progress_bar(self.pipeline.name, total=total, bar_format=BAR_FORMAT, smoothing=0) as bar:
            for outcome in outcomes:
                if outcome.step is first or not first:
                    rows += sum(outcome.ledger.row_count(outcome.step.main, day) for day in outcome.stored)
                bar.set_postfix_str(f"{rows / (time.monotonic() - start):,.0f} rows/s", refresh=False)
                bar.update(len(outcome.days) or 1)
                yield outcome

    def _awaited_outputs(self, planner: Planner) -> Iterator[Any]:
        """Another op starts only on an Output, for which Dagster gives all days one data version. So theirs follow."""
        awaited, assets = awaited_outputs(self.context), self.context.assets_def
        for step in self.built:
            days: Sequence[date | None] = self.days if step.daily else [None]
            is_stored = set(days) <= {day for each in self.outcomes if each.step is step for day in each.stored}
            for table in step.assets:
                key = asset_key(table)
                if (
                    is_stored
                    and key in self.context.selected_asset_keys
                    and assets.get_output_name_for_asset_key(key) in awaited
                ):
                    yield dg.MaterializeResult(asset_key=key)
                    events = materializations(self.context.instance, step, table, planner.ledger, days, self.store)
                    yield from record_in_run(self.context, events)

    def _checks(self, planner: Planner) -> Iterator[Any]:
        unbuilt: dict[Step, Causes] = {}
        for each in self.outcomes:
            # A step's own failed checks have their own verdicts.
            if (each.error or (self.failures and each.lacks_input)) and not self._has_failed_check(each):
                cause = str(each.error or LACKS_INPUT)
                unbuilt.setdefault(each.step, {}).update(dict.fromkeys(each.days or (None,), cause))
        verdicts = Verdicts(planner, self.unsettled, self.findings, unbuilt)
        outputs = {spec.key: name for name, spec in self.context.assets_def.check_specs_by_output_name.items()}
        for step in (*self.built, *self.audited):
            # A run that has stored its own days does not fail for other days.
            for evaluation in verdicts.of(step, blocking=bool(self.failures) or step in self.audited):
                if evaluation.asset_check_key in self.context.selected_asset_check_keys:
                    yield dg.Output(None, outputs[evaluation.asset_check_key])
                    yield evaluation

    def _has_failed_check(self, outcome: Outcome) -> bool:
        return any(
            finding.blocks and finding.table in outcome.step.tables and set(finding.failed) & {*outcome.days, None}
            for finding in self.findings
        )
