"""The entry point for Dagster's tools."""

from functools import lru_cache

import dagster as dg

from cityflow_assets.automation.definitions import automation, with_freshness
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.orchestration.assets import pipeline_assets
from cityflow_assets.orchestration.jobs import pipeline_job
from cityflow_assets.settings import load_settings
from cityflow_assets.warehouse.steps import Pipeline


@dg.definitions
def defs() -> dg.Definitions:
    settings = load_settings()
    declared = list(pipelines(settings).values())
    core = dg.Definitions(
        assets=[asset for pipeline in declared for asset in _assets(pipeline, settings.owner)],
        jobs=[pipeline_job(pipeline) for pipeline in declared],
        resources=RESOURCES,
        # DuckDB uses every core by itself, and a process per step would cost seconds each.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(core, automation(settings, declared))


@lru_cache(maxsize=32)
def _assets(pipeline: Pipeline, owner: str | None) -> list[dg.AssetsDefinition]:
    """The dagster CLI loads the definitions six times for one run."""
    return with_freshness(pipeline_assets(pipeline, owner), pipeline)
