"""The Dagster check that fails while a delivery is held. It belongs to no day, and blocks no load."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.warehouse.steps import Pipeline, Step

NAME = "no_delivery_held"


def check_specs(step: Step) -> list[dg.AssetCheckSpec]:
    """For the step that reads a landing folder."""
    if not (step.daily and step.source):
        return []
    return [dg.AssetCheckSpec(NAME, asset=asset_key(step.main), description="No delivery waits to be settled.")]


def check_result(pipeline: Pipeline, held: Sequence[str]) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(**_verdict(pipeline, held))


def report(instance: dg.DagsterInstance, pipeline: Pipeline, held: Sequence[str]) -> None:
    """Bring the check up to date without a run, since a delivery that is held or set aside leaves nothing to build."""
    verdict = _verdict(pipeline, held)
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(verdict["asset_key"], NAME))
    if getattr(record and record.evaluation, "description", None) != verdict["description"]:
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**verdict))


def _verdict(pipeline: Pipeline, held: Sequence[str]) -> dict[str, Any]:
    # As a block of code, so that the lines stay apart and file names stay text.
    lines = (f"    {line}" for message in held for line in message.splitlines())
    return {
        "asset_key": asset_key(pipeline.intake.main),
        "check_name": NAME,
        "passed": not held,
        "severity": dg.AssetCheckSeverity.ERROR,
        "description": " ".join(message.partition("\n")[0] for message in held) or None,
        "metadata": {"held": len(held)} | ({"to_settle": dg.MetadataValue.md("\n".join(lines))} if held else {}),
    }
