"""Loads the one graph, from every folder that holds definitions."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.folders import SHIPPED
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.settings.pipelines import PipelineSections
from cityflow_assets.core.source import Handover
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.apply import Apply, Executor
from cityflow_assets.graph.assembly import Assembly
from cityflow_assets.graph.files import Files, files_in
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.lookups import all_lookup_files
from cityflow_assets.store.base import Store
from cityflow_assets.store.frames import python_tables
from cityflow_assets.stores import open_store

_last: dict[object, tuple[Graph, object]] = {}
"""With the tables of Python assets as they were then, if it needed any."""


def load_graph(settings: Settings) -> Graph:
    """It is put together again only when a file, a rule or the columns of a Python asset have changed."""
    folders, written = settings.folders, cache(lambda: python_tables(open_store(settings)))
    sections = [settings.section_of(name) for name in (*PipelineSections.model_fields, *settings.sources)]
    files = _states(each.folder for each in folders.components if not each.folder.is_relative_to(SHIPPED))
    decisions = open_landing(settings, "lookups").read(JOURNAL) if all_lookup_files(settings) else b""
    rules = tuple(repr(getattr(each, "rules", None)) for each in sections)
    graph, shapes = _last.get(key := (tuple(folders.components), files, decisions, rules, today()), (None, None))
    if graph is None or (shapes is not None and shapes != _shapes(written())):
        graph = Assembly(Files(settings), written).graph()
        _last.clear()
        _last[key] = graph, _shapes(written()) if written.cache_info().currsize else None
    return graph


def pipelines(settings: Settings) -> dict[str, Pipeline]:
    return dict(load_graph(settings).pipelines)


def find_table(name: str) -> Table:
    """The declaration of a table of any pipeline, such as `validated.trips`."""
    steps = load_graph(load_settings()).steps
    for table in (table for step in steps for table in step.tables if table.name == name):
        return table
    raise CityFlowError(f"No pipeline has a table {name}.")


def apply_for(
    graph: Graph, store: Store, execute: Executor, pipeline: str | None, handover: Handover, **options: Any
) -> Apply:
    """A lookup has the columns of the version that stands, so a decision on one comes before the graph."""
    target, turned_away = graph.pipeline(pipeline) if pipeline else None, []
    if target and target.deliveries and not target.source:
        turned_away, handover = target.deliveries.receive(store, handover), Handover(allow_empty=handover.allow_empty)
        target = (graph := load_graph(store.settings)).pipeline(target.name)
    return Apply(graph, store, execute, target, handover, _errors=turned_away, **options)


def _shapes(tables: Mapping[str, Table]) -> object:
    return {name: (table.columns, table.python_asset) for name, table in tables.items()}


def _states(folders: Iterable[Path]) -> tuple[object, ...]:
    """A small file's content, since it can change twice within one tick of the clock. A large one's size and times."""
    states: list[object] = []
    for file in (file for folder in folders for file in files_in(folder)):
        with suppress(OSError):
            stat = file.stat()
            states.append((file, file.read_bytes() if stat.st_size < 2**18 else (stat.st_size, stat.st_ctime_ns)))
    return tuple(states)
