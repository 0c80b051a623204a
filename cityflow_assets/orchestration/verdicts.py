"""Dagster's asset checks. Each verdict covers all days in the ledger, so a day fails its check until it is mended."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import dagster as dg

from cityflow_assets.core.checks import Verdict
from cityflow_assets.core.days import describe_days, today
from cityflow_assets.core.errors import in_words
from cityflow_assets.core.ledger import FailedCheck
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.source import Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Check, Table
from cityflow_assets.engine.audit import SAMPLE_SIZE, Finding
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.explain.markdown import code_block, escaped
from cityflow_assets.orchestration.deliveries import Waiting
from cityflow_assets.orchestration.markdown import markdown_table
from cityflow_assets.orchestration.metadata import PREVIEW_ROWS, asset_key

IS_LOADED, NO_DELIVERY_HELD = "is_loaded", "no_delivery_held"
CODE = (".sql", ".yaml", ".yml")
ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN


def check_specs(step: Step) -> list[dg.AssetCheckSpec]:
    specs = [
        dg.AssetCheckSpec(key.name, asset=key.asset_key, description=check.description, blocking=check.blocking)
        for key, (_, check) in _declared_checks(step).items()
    ]
    expects = "It is built from today's files, settings and code. Stale rows only warn."
    specs.append(dg.AssetCheckSpec(IS_LOADED, asset=asset_key(step.main), description=expects, blocking=True))
    if step.source and (step.daily or step.main.schema == "lookups"):
        expects = "No delivery waits to be settled."
        specs.append(dg.AssetCheckSpec(NO_DELIVERY_HELD, asset=asset_key(step.main), description=expects))
    return specs


@dataclass(frozen=True)
class Verdicts:
    plan: Plan
    pipeline: Pipeline
    waiting: Sequence[Waiting]
    findings: Sequence[Finding]
    """A run's own, which have sample rows."""

    def of(self, step: Step, *, blocking: bool) -> Iterator[dg.AssetCheckEvaluation]:
        """Only `blocking` failures can fail a run."""
        declared = _declared_checks(step)
        for spec in check_specs(step):
            if spec.key in declared:
                failure = self._failure(step, *declared[spec.key])
            else:
                failure = self._unloaded(step) if spec.name == IS_LOADED else self._holds(step)
            yield dg.AssetCheckEvaluation(
                spec.asset_key, spec.name, passed=not failure, blocking=blocking and spec.blocking, **failure
            )

    def _failure(self, step: Step, table: Table, check: Check) -> dict[str, Any]:
        verdicts = {
            each.day: Verdict(False, json.loads(each.figures), excused=not each.blocking)
            for each in self.plan.steps[step].failures
            if (each.table_name, each.check_name) == (table.name, check.name)
        }
        if not verdicts:
            return {}
        own = [each for each in self.findings if each.table is table and each.check is check]
        finding = Finding(table, check, verdicts | {day: v for each in own for day, v in each.failed.items()}, [])
        sample = [row for each in own for row in each.sample][:SAMPLE_SIZE]
        by_day = [{"day": day, **verdict.figures} for day, verdict in verdicts.items()]
        return {
            "severity": ERROR if finding.blocks else WARN,
            "description": escaped(finding.describe()),
            "metadata": _days(verdicts) | {"sample_rows": markdown_table(sample or by_day[:PREVIEW_ROWS])},
        }

    def _unloaded(self, step: Step) -> dict[str, Any]:
        """A step's own failed checks are not among the causes, since they have their own verdicts."""
        if step.mistake:
            return _listed("Not loaded", (), [for_history(str(step.mistake), self.pipeline)], ERROR)
        plan, unsettled = self.plan.steps[step], self.plan.unsettled.get(self.pipeline, Survey())
        is_stored = self.plan.ledger.has(step.main)
        failed = plan.days(State.FAILED)
        stopped = {slot.day: cause for slot, cause in plan.stopped.items() if slot.day or (is_stored and step.daily)}
        causes = {day: f"{cause}." for day, cause in stopped.items() if day not in failed}
        causes |= {day: sentence for _, days, sentence in self.plan.obstacles([step]) for day in days if not day}
        causes |= {each.day: each.cause for each in plan.failures if each.cause}
        errors = [*map(in_words, plan.errors)]
        errors += [each for each in unsettled.errors if each not in unsettled.held and step.daily and step.source]
        if causes or errors:
            still_to_come = {each.day for each in plan.failures if is_still_to_come(each, self.pipeline)}
            severity = WARN if not errors and causes.keys() <= still_to_come else ERROR
            unreadable = (each.slots_of(step, self.plan) for each in self.waiting if step.source and not each.hold)
            days = {*causes}.union(*unreadable)
            return _listed("Not loaded", days, map(without_values, [*causes.values(), *errors]), severity)
        stale = plan.causes(State.STALE) if is_stored else {}
        return _listed("Stale", plan.days(State.STALE), [f"{cause}." for cause in stale], WARN) if stale else {}

    def _holds(self, step: Step) -> dict[str, Any]:
        holds = [each for each in self.waiting if each.hold and (step.daily or each.slots_of(step, self.plan))]
        if not holds:
            return {}
        return {
            "description": "\n\n".join(each.as_markdown() for each in holds),
            "metadata": {"causes": dg.MetadataValue.md(code_block(each.as_text() for each in holds))},
        }


def is_still_to_come(failure: FailedCheck, pipeline: Pipeline) -> bool:
    """The download of a recent day is expected to fail."""
    return not failure.is_refusal and failure.day is not None and today() - failure.day <= pipeline.lag


def for_history(cause: str, pipeline: Pipeline) -> str:
    """A mistake in SQL or YAML quotes only code. Any other cause may quote a row."""
    in_code = (str(step.mistake) for step in pipeline.steps if step.mistake and step.mistake.place.file.suffix in CODE)
    return cause if cause in in_code else without_values(cause)


def _declared_checks(step: Step) -> dict[dg.AssetCheckKey, tuple[Table, Check]]:
    """A companion's checks are shown on the step's main asset."""
    return {
        dg.AssetCheckKey(asset_key(step.main), f"{table.short_name}_{check.name}")
        if table.companion
        else dg.AssetCheckKey(asset_key(table), check.name): (table, check)
        for table in step.tables
        for check in step.checks_of(table)
    }


def _listed(
    state: str, days: Collection[date | None], causes: Iterable[str], severity: dg.AssetCheckSeverity
) -> dict[str, Any]:
    messages = list(dict.fromkeys(causes))
    where = f"{state}: {describe_days(filter(None, days))}." if any(days) else f"{state}:"
    return {
        "severity": severity,
        "description": escaped(" ".join([where, *(message.partition("\n")[0] for message in messages)])),
        "metadata": _days(days) | {"causes": dg.MetadataValue.md(code_block(messages))},
    }


def _days(days: Collection[date | None]) -> dict[str, Any]:
    return {"failed_days": describe_days(filter(None, days), most=100)} if any(days) else {}
