"""Dagster's asset checks. Each verdict covers all days in the ledger, so a day fails its check until it is mended."""

import json
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import Any

import dagster as dg

from cityflow_assets.core.checks import Verdict
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.source import Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Check, Table
from cityflow_assets.engine.audit import SAMPLE_SIZE, Finding
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.orchestration.metadata import PREVIEW_ROWS, asset_key, markdown_table

IS_LOADED, NO_DELIVERY_HELD = "is_loaded", "no_delivery_held"
LACKS_INPUT = "Its input could not be loaded."
Causes = dict[date | None, str]
"""Why each day is not loaded."""


def check_specs(step: Step) -> list[dg.AssetCheckSpec]:
    specs = [
        dg.AssetCheckSpec(key.name, asset=key.asset_key, description=check.description, blocking=check.blocking)
        for key, (_, check) in _declared_checks(step).items()
    ]
    if step.daily or not (step.main.view or step.origin):
        expects = "The last attempt at each day could download, read and build it, here and upstream."
        specs.append(dg.AssetCheckSpec(IS_LOADED, asset=asset_key(step.main), description=expects, blocking=True))
    if step.daily and step.source:
        expects = "No delivery waits to be settled."
        specs.append(dg.AssetCheckSpec(NO_DELIVERY_HELD, asset=asset_key(step.main), description=expects))
    return specs


class Verdicts:
    """A run adds its findings, which have sample rows, and the days that it was asked for and left unbuilt."""

    def __init__(self, plan: Plan, pipeline: Pipeline, execution: Execution | None = None) -> None:
        self._plan, self._unsettled = plan, plan.unsettled.get(pipeline, Survey())
        self._findings = execution.findings if execution else ()
        self._unbuilt = execution.outcomes if execution and execution.failures else ()

    def of(self, step: Step, *, blocking: bool) -> Iterator[dg.AssetCheckEvaluation]:
        """Nothing for a step that has neither rows nor failures. Only `blocking` failures can fail a run."""
        declared = _declared_checks(step)
        has_verdicts = self._plan.ledger.has(step.main) or self._plan.steps[step].failures
        for spec in check_specs(step):
            if spec.key in declared:
                failure = self._failure(step, *declared[spec.key])
            else:
                failure = self._unloaded(step) if spec.name == IS_LOADED else _listed(self._unsettled.held)
            if failure or has_verdicts or spec.name == NO_DELIVERY_HELD:
                yield dg.AssetCheckEvaluation(
                    spec.asset_key, spec.name, passed=not failure, blocking=blocking and spec.blocking, **failure
                )

    def _failure(self, step: Step, table: Table, check: Check) -> dict[str, Any]:
        verdicts = {
            each.day: Verdict(False, json.loads(each.figures), excused=not each.blocking)
            for each in self._plan.steps[step].failures
            if (each.table_name, each.check_name) == (table.name, check.name)
        }
        if not verdicts:
            return {}
        own = [each for each in self._findings if each.table is table and each.check is check]
        finding = Finding(table, check, verdicts | {day: v for each in own for day, v in each.failed.items()}, [])
        sample = [row for each in own for row in each.sample][:SAMPLE_SIZE]
        by_day = [{"day": day, **verdict.figures} for day, verdict in verdicts.items()]
        return {
            "severity": dg.AssetCheckSeverity.ERROR if finding.blocks else dg.AssetCheckSeverity.WARN,
            "description": finding.describe(),
            "metadata": _days(verdicts) | {"sample_rows": markdown_table(sample or by_day[:PREVIEW_ROWS])},
        }

    def _unloaded(self, step: Step) -> dict[str, Any]:
        plan, unsettled, causes = self._plan.steps[step], self._unsettled, Causes()
        for outcome in (each for each in self._unbuilt if each.step is step and (each.error or each.lacks_input)):
            # A step's own failed checks have their own verdicts.
            if not any(finding.blocks for finding in outcome.findings):
                causes |= dict.fromkeys(outcome.days or (None,), str(outcome.error or LACKS_INPUT))
        waiting = {slot.day for slot in plan.stopped} - plan.days(State.FAILED)
        causes |= {day: LACKS_INPUT for day in waiting if day or self._plan.ledger.has(step.main)}
        causes |= {day: sentence for _, days, sentence in self._plan.obstacles([step]) for day in days if not day}
        causes |= {each.day: each.cause for each in plan.failures if each.cause}
        unreadable = [each for each in unsettled.errors if each not in unsettled.held and step.daily and step.source]
        return _listed(list(dict.fromkeys([*causes.values(), *unreadable])), causes)


def _declared_checks(step: Step) -> dict[dg.AssetCheckKey, tuple[Table, Check]]:
    """A companion's checks are shown on the step's main asset."""
    return {
        dg.AssetCheckKey(asset_key(step.main), f"{table.short_name}_{check.name}")
        if table.companion
        else dg.AssetCheckKey(asset_key(table), check.name): (table, check)
        for table in step.tables
        for check in step.checks_of(table)
    }


def _listed(messages: Sequence[str], days: Collection[date | None] = ()) -> dict[str, Any]:
    if not messages:
        return {}
    messages = list(map(without_values, messages))
    # As a block of code, so that the lines stay apart and file names stay text.
    lines = (f"    {line}" for message in messages for line in message.splitlines())
    where = [f"Not loaded: {describe_days(filter(None, days))}."] if any(days) else []
    return {
        "description": " ".join([*where, *(message.partition("\n")[0] for message in messages)]),
        "metadata": _days(days) | {"causes": dg.MetadataValue.md("\n".join(lines))},
    }


def _days(days: Collection[date | None]) -> dict[str, Any]:
    return {"failed_days": describe_days(filter(None, days), most=100)} if any(days) else {}
