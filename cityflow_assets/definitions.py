"""The entry point for Dagster's tools."""

import os
import sys
import warnings
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from functools import lru_cache

import dagster as dg

from cityflow_assets.automation.definitions import automation
from cityflow_assets.core.errors import CityFlowError, Mistake, NoSuchTable, first_line
from cityflow_assets.core.folders import Project
from cityflow_assets.core.log import log
from cityflow_assets.core.settings import Settings, data_folder, load_settings, said_by_definitions
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.model_tests import run_tests
from cityflow_assets.orchestration.assets import pipeline_assets, pipeline_job
from cityflow_assets.orchestration.io_manager import WAREHOUSE, table_name

# The dagster CLI loads the definitions six times for one run.
_assets = lru_cache(maxsize=32)(pipeline_assets)
_is_listing_assets = ContextVar("is_listing_assets", default=False)


def cityflow_defs(pipelines: Sequence[str] | None = None) -> dg.Definitions:
    """CityFlow's assets, jobs, sensors and IO manager, to merge with your own.

    `pipelines` names the shipped ones that exist, in place of the setting.
    """
    said_by_definitions[data_folder()] = {} if pipelines is None else {"pipelines": pipelines}
    return all_definitions(load_settings())


def all_definitions(settings: Settings, *, unless_read: Collection[str] = ()) -> dg.Definitions:
    """The pipelines `unless_read` are left out if no other reads them."""
    graph = load_graph(settings)
    if not _is_listing_assets.get():
        _tell_of_mistakes(graph, settings.project)
    shown = {each for each in graph.pipelines.values() if each.name not in unless_read}
    while read := {graph.steps[step] for each in shown for step in graph.upstream(each.steps)} - shown:
        shown |= read
    declared = [each for each in graph.pipelines.values() if each in shown]
    return dg.Definitions.merge(definitions_of(graph, declared, settings), automation(settings, declared))


def definitions_of(graph: Graph, pipelines: Sequence[Pipeline], settings: Settings) -> dg.Definitions:
    return dg.Definitions(
        assets=[_assets(graph, pipeline, settings.owner) for pipeline in pipelines],
        jobs=[pipeline_job(pipeline) for pipeline in pipelines],
        resources=RESOURCES,
        # A project chooses for itself how its own jobs run.
        executor=None if settings.project else dg.in_process_executor,
    )


def selected_tables(graph: Graph, settings: Settings, selection: str) -> set[str]:
    """The names of those that Dagster's selection syntax picks."""
    assets = definitions_of(graph, list(graph.pipelines.values()), settings).resolve_asset_graph()
    try:
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # Of Dagster's own parser.
            keys = dg.AssetSelection.from_coercible([each.strip() for each in selection.split(",")]).resolve(assets)
    except dg.DagsterError as error:
        raise CityFlowError(f"--select {selection} cannot be used. {first_line(error).partition('. ')[0]}.") from None
    return {".".join(key.path) for key in keys}


def without_awaited_tables(mistakes: Sequence[Mistake], project: Project | None) -> list[Mistake]:
    """It is no mistake to read the table of one of the project's Python assets before that has first run."""
    is_needed = project and project.defs.is_dir() and any(isinstance(each, NoSuchTable) for each in mistakes)
    awaited = _tables_of_python_assets(project) if project and is_needed else set()
    return [each for each in mistakes if not (isinstance(each, NoSuchTable) and each.table in awaited)]


def _tables_of_python_assets(project: Project) -> set[str]:
    if str(project.import_root) not in sys.path:
        sys.path.append(str(project.import_root))
    listing = _is_listing_assets.set(True)
    try:
        assets = dg.load_from_defs_folder(path_within_project=project.defs).assets or ()
    finally:
        _is_listing_assets.reset(listing)
    return {
        table_name(spec.key, spec.metadata)
        for each in assets
        if isinstance(each, dg.AssetsDefinition) and each.is_materializable
        for spec in each.specs
        if each.get_io_manager_key_for_asset_key(spec.key) == WAREHOUSE
    }


def _tell_of_mistakes(graph: Graph, project: Project | None) -> None:
    """`dagster definitions validate` and `dg check defs` fail on a mistake. Runs and the UI go on."""
    if not os.environ.get("DAGSTER_IS_DEFS_VALIDATION_CLI"):
        for mistake in graph.mistakes:
            log.warning("%s", mistake)
    elif mistakes := [*without_awaited_tables(graph.mistakes, project), *filter(None, run_tests(graph))]:
        raise dg.DagsterInvalidDefinitionError("\n".join(map(str, mistakes)))


@dg.definitions
def defs() -> dg.Definitions:
    return cityflow_defs()
