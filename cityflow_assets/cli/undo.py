"""`cityflow undo`."""

import sys

import click

from cityflow_assets.cli.runner import Order, run_pipeline
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.undoing import default_id

UNFINISHED = "unfinished_undo"
"""The cache file that names an undo until its run has succeeded."""


@click.command()
@click.argument("pipeline")
@click.argument("wanted", metavar="[ID]", type=click.IntRange(min=1), required=False)
def undo(pipeline: str, wanted: int | None) -> None:
    """Take a delivery back, and rebuild what follows from it.

    ID is from `cityflow history`, by default the last one that changed rows. An undo has an ID too, and can be undone.
    """
    settings = load_settings()
    graph, landing = load_graph(settings), open_landing(settings, pipeline)
    if not graph.pipeline(pipeline).deliveries:
        raise CityFlowError(f"{pipeline} has no deliveries. Put the earlier file back, and `cityflow run` rebuilds.")
    wanted = wanted or default_id(pipeline, Journal(landing), landing.remembered(UNFINISHED).get("id"))
    landing.remember(UNFINISHED, {"id": wanted})
    if not run_pipeline(Order(pipeline, undo=wanted)):
        sys.exit(1)
    landing.remember(UNFINISHED, {})
