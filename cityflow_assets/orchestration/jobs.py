"""A job per pipeline, and the way a planned run is put to Dagster."""

from typing import Any

import dagster as dg

from cityflow_assets.orchestration.assets import WAREHOUSE
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.warehouse.planner import Run
from cityflow_assets.warehouse.steps import Pipeline


def pipeline_job(pipeline: Pipeline) -> Any:
    return dg.define_asset_job(pipeline.name, dg.AssetSelection.groups(pipeline.name), description=pipeline.description)


def run_arguments(run: Run, **warehouse_config: Any) -> dict[str, Any]:
    """What `execute_in_process` and `RunRequest` both take."""
    span = {"start": run.days[0], "end": run.days[-1]} if run.days else {}
    return {
        "asset_selection": [asset_key(table) for step in run.steps for table in step.assets],
        "tags": {f"dagster/asset_partition_range_{end}": str(day) for end, day in span.items()},
        "run_config": {"resources": {WAREHOUSE: {"config": warehouse_config}}},
    }
