"""Every pipeline that this data folder has: those shipped, and the user's own sources, lookups and models."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import CityFlowError, Place
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips import assets as trips
from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.landing.folder import is_data
from cityflow_assets.engine.apply import Apply, Executor
from cityflow_assets.graph.assembly import Assembly
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.lookups import lookup_files
from cityflow_assets.store.base import Store

FILE_PIPELINES = ("retail", "tolls", "events", "bikes", "recipes")

_last: dict[object, Graph] = {}


class Folders(NamedTuple):
    """Those that hold the user's own files."""

    sources: Sequence[Path] = ()
    lookups: Sequence[Path] = ()
    models: Sequence[Path] = ()


def load_graph(settings: Settings, more: Folders = Folders()) -> Graph:  # noqa: B008
    """Of the data folder, and of `more` folders. It is put together again only when a file or a rule has changed."""
    home = settings.home
    sources = [*sorted(file.parent for file in home.glob("pipelines/*/defs.yaml")), *more.sources]
    folders = Folders(sources, [home / "lookups", *more.lookups], [home / "models", *more.models])
    sections = [settings.section_of(name) for name in ("trips", *FILE_PIPELINES, *settings.sources)]
    files = _states([home / "pipelines", *more.sources, *folders.lookups, *folders.models])
    decisions = open_landing(settings, "lookups").read(JOURNAL) if lookup_files(home / "lookups") else b""
    key = files, decisions, tuple(repr(getattr(each, "rules", None)) for each in sections), today()
    if (graph := _last.get(key)) is None:
        graph = _assemble(settings, folders)
        _last.clear()
        _last[key] = graph
    return graph


def pipelines(settings: Settings) -> dict[str, Pipeline]:
    return dict(load_graph(settings).pipelines)


def find_table(name: str) -> Table:
    """The declaration of a table of any pipeline, such as `validated.trips`."""
    if not (table := load_graph(load_settings()).tables.get(name)):
        raise CityFlowError(f"No pipeline has a table {name}.")
    return table


def apply_for(
    graph: Graph, store: Store, execute: Executor, pipeline: str | None, handover: Handover, **options: Any
) -> Apply:
    """A lookup has the columns of the version that stands, so a decision on one comes before the graph."""
    target, turned_away = graph.pipeline(pipeline) if pipeline else None, []
    if target and target.deliveries and not target.source:
        turned_away, handover = target.deliveries.receive(store, handover), Handover(allow_empty=handover.allow_empty)
        target = (graph := load_graph(store.settings)).pipeline(target.name)
    return Apply(graph, store, execute, target, handover, _errors=turned_away, **options)


def _assemble(settings: Settings, folders: Folders) -> Graph:
    assembly = Assembly(settings)
    assembly.add_pipeline(trips.TRIPS, Place(Path(trips.__file__)), trips.with_own_rules)
    for name in FILE_PIPELINES:
        assembly.add_source(Path(__file__).parent / name / "defs.yaml", is_shipped=True)
    for folder in folders.sources:
        assembly.add_source(folder / "defs.yaml")
    for file in (file for folder in folders.lookups for file in lookup_files(folder)):
        assembly.add_lookup(file)
    for folder in folders.models:
        for file in (file for file in _files_in(folder) if file.suffix.lower() == ".sql"):
            assembly.add_model(file, file.relative_to(folder.parent).as_posix())
    return assembly.graph()


def _files_in(folder: Path) -> list[Path]:
    below = (file for file in folder.rglob("*") if is_data(file.relative_to(folder).as_posix()))
    return sorted(file for file in below if file.suffix != ".pyc" and not file.is_dir())


def _states(folders: Iterable[Path]) -> tuple[object, ...]:
    """A small file's content, since it can change twice within one tick of the clock. A large one's size and times."""
    states: list[object] = []
    for file in (file for folder in folders for file in _files_in(folder)):
        with suppress(OSError):
            stat = file.stat()
            states.append((file, file.read_bytes() if stat.st_size < 2**18 else (stat.st_size, stat.st_ctime_ns)))
    return tuple(states)
