"""The entry point for Dagster's tools."""

from collections.abc import Sequence
from functools import lru_cache

import dagster as dg

from cityflow_assets.automation.definitions import automation
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.graph.graph import Graph
from cityflow_assets.orchestration.assets import pipeline_assets, pipeline_job, require_no_mistakes

# The dagster CLI loads the definitions six times for one run.
_assets = lru_cache(maxsize=32)(pipeline_assets)


def cityflow_defs() -> dg.Definitions:
    """CityFlow's assets, jobs, sensors and IO manager, to merge with your own."""
    settings = load_settings()
    graph = load_graph(settings)
    require_no_mistakes(graph)
    declared = list(graph.pipelines.values())
    return dg.Definitions.merge(definitions_of(graph, declared, settings), automation(settings, declared))


def definitions_of(graph: Graph, pipelines: Sequence[Pipeline], settings: Settings) -> dg.Definitions:
    return dg.Definitions(
        assets=[_assets(graph, pipeline, settings.owner) for pipeline in pipelines],
        jobs=[pipeline_job(pipeline) for pipeline in pipelines],
        resources=RESOURCES,
        # DuckDB uses every core by itself, and a process per step would cost seconds each.
        executor=dg.in_process_executor,
    )


defs = dg.definitions(cityflow_defs)
