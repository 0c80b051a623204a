"""The entry point for Dagster's tools."""

import dagster as dg

from cityflow_assets.automation.definitions import automation, with_freshness
from cityflow_assets.defs.jobs import pipeline_job
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.settings import load_settings
from cityflow_assets.startup import spare_the_garbage_collector
from cityflow_assets.warehouse.assets import pipeline_assets


@dg.definitions
def defs() -> dg.Definitions:
    spare_the_garbage_collector()
    settings = load_settings()
    declared = list(pipelines(settings).values())
    core = dg.Definitions(
        assets=[
            asset
            for pipeline in declared
            for asset in with_freshness(pipeline_assets(pipeline, settings.owner), pipeline)
        ],
        jobs=[pipeline_job(pipeline) for pipeline in declared],
        resources=RESOURCES,
        # DuckDB uses every core by itself, and a process per step would cost seconds each.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(core, automation(settings, declared))
