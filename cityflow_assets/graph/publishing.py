"""Publishes the reports of a whole graph."""

from collections.abc import Collection
from datetime import date

from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.publish import publish
from cityflow_assets.warehouse.store import Store


def publish_graph(
    store: Store, graph: Graph, first: date | None = None, last: date | None = None, *, just_run: Collection[str] = ()
) -> None:
    """A mistake in a file must not take away what was published from it."""
    publish(store, graph.pipelines.values(), first, last, just_run=just_run, keep=bool(graph.broken))
