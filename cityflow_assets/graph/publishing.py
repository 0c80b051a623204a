"""Publishes the reports of a whole graph."""

from collections.abc import Collection
from contextlib import suppress

from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.publish import PageCopy, publish
from cityflow_assets.warehouse.store import Store


def publish_graph(store: Store, graph: Graph, *, just_run: Collection[str] = (), copy: PageCopy | None = None) -> None:
    """A mistake in a file must not take away what was published from it."""
    publish(store, graph.pipelines.values(), just_run=just_run, mistakes=mistakes_by_pipeline(graph), copy=copy)


def mistakes_by_pipeline(graph: Graph) -> dict[str, list[str]]:
    mistakes: dict[str, list[str]] = {}
    for each in graph.broken:
        own = mistakes.setdefault(each.pipeline, [])
        own += [str(each.mistake)] * (str(each.mistake) not in own)
    return mistakes


def publish_after_failure(store: Store, graph: Graph) -> None:
    """So that the page tells of it. The failure that is already there is the one to report."""
    with suppress(CityFlowError):
        if store.exists() and store.settings.lake.publish:
            publish_graph(store, graph)
