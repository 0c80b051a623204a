"""`cityflow undo`."""

import sys

import click

KEEP_ROWS = ("append", "merge", "delete+insert")
"""The strategies under which a row stays when its input goes."""
UNFINISHED = "unfinished_undo"
"""The cache file that names an undo until its run has succeeded."""


@click.command()
@click.argument("pipeline")
@click.argument("wanted", metavar="[ID]", type=click.IntRange(min=1), required=False)
def undo(pipeline: str, wanted: int | None) -> None:
    """Take a delivery back, and rebuild what follows from it.

    ID is from `cityflow history`, by default the last one that changed rows. An undo has an ID too, and can be undone.
    """
    from cityflow_assets.cli.runner import find_pipeline, run_pipeline
    from cityflow_assets.defs.registry import load_graph
    from cityflow_assets.deliveries.journal import Journal
    from cityflow_assets.deliveries.undoing import default_id
    from cityflow_assets.errors import CityFlowError
    from cityflow_assets.log import log
    from cityflow_assets.settings import load_settings
    from cityflow_assets.sources.landing import Landing

    settings = load_settings()
    graph, landing = load_graph(settings), Landing(settings, pipeline)
    if not (target := find_pipeline(graph, pipeline)).source:
        raise CityFlowError(f"{pipeline} has no deliveries. Put the earlier file back, and `cityflow run` rebuilds.")
    wanted = wanted or default_id(pipeline, Journal(landing), landing.remembered(UNFINISHED).get("id"))
    landing.remember(UNFINISHED, {"id": wanted})
    if not run_pipeline(settings, pipeline, undo=wanted):
        sys.exit(1)
    landing.remember(UNFINISHED, {})
    following = graph.downstream(target.steps, lambda each: True)
    for table in (
        each for step in graph.steps if step in following for each in step.tables if each.strategy in KEEP_ROWS
    ):
        log.warning(
            "%s has the strategy %s, so it may still have rows that were taken back.", table.name, table.strategy
        )
