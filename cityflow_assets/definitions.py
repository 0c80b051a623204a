"""The entry point for Dagster's tools."""

from functools import lru_cache

import dagster as dg

from cityflow_assets.automation.definitions import automation
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.orchestration.assets import pipeline_assets, pipeline_job
from cityflow_assets.settings import load_settings

# The dagster CLI loads the definitions six times for one run.
_assets = lru_cache(maxsize=32)(pipeline_assets)


def cityflow_defs() -> dg.Definitions:
    """CityFlow's assets, jobs, sensors and IO manager, to merge with your own."""
    settings = load_settings()
    declared = list(pipelines(settings).values())
    core = dg.Definitions(
        assets=[_assets(pipeline, settings.owner) for pipeline in declared],
        jobs=[pipeline_job(pipeline) for pipeline in declared],
        resources=RESOURCES,
        # DuckDB uses every core by itself, and a process per step would cost seconds each.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(core, automation(settings, declared))


defs = dg.definitions(cityflow_defs)
