"""`cityflow check`."""

import sys

import click

from cityflow_assets.cli.console import printable_lines
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.graph.model_tests import run_tests


@click.command()
def check() -> None:
    """Find the mistakes in your models, lookups, sources and rules, and run your tests. It needs no data."""
    graph = load_graph(load_settings())
    verdicts = list(run_tests(graph))
    mistakes = [*graph.mistakes, *filter(None, verdicts)]
    for mistake in mistakes:
        click.secho(printable_lines(str(mistake)), fg="red")
    passed = f"{verdicts.count(None):,} of {len(verdicts):,} tests passed"
    click.echo(f"{len(graph.tables):,} tables checked, {len(graph.mistakes):,} with a mistake; {passed}.")
    if mistakes:
        sys.exit(1)
