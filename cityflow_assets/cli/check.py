"""`cityflow check`."""

import sys

import click

from cityflow_assets.cli.console import printable_lines
from cityflow_assets.core.errors import NoSuchTable
from cityflow_assets.core.log import log
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.graph.model_tests import run_tests


@click.command()
def check() -> None:
    """Find the mistakes in your models, lookups, sources and rules, and run your tests. It needs no data."""
    graph = load_graph(settings := load_settings())
    found, verdicts = graph.mistakes, list(run_tests(graph))
    if settings.project and any(isinstance(each, NoSuchTable) for each in found):
        from cityflow_assets.definitions import without_awaited_tables

        found = without_awaited_tables(found, settings.project)
    for mistake in (each for each in graph.mistakes if each not in found):
        log.warning("%s: It can be checked only once the Python asset that it reads has run.", mistake.place)
    mistakes = [*found, *filter(None, verdicts)]
    for mistake in mistakes:
        click.secho(printable_lines(str(mistake)), fg="red")
    passed = f"{verdicts.count(None):,} of {len(verdicts):,} tests passed"
    click.echo(f"{len(graph.tables):,} tables checked, {len(found):,} with a mistake; {passed}.")
    if mistakes:
        sys.exit(1)
