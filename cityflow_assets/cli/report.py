"""`cityflow report`."""

from datetime import date

import click

from cityflow_assets.cli.options import day_options
from cityflow_assets.errors import CityFlowError


@click.command()
@day_options
@click.option("--open", "show", is_flag=True, help="Open the page in a browser.")
def report(first: date | None, last: date | None, show: bool) -> None:
    """Refresh published/report.html, for all days or for some, and print its path."""
    import webbrowser

    from cityflow_assets.defs.registry import load_graph
    from cityflow_assets.graph.publishing import publish_graph
    from cityflow_assets.publish.publish import REPORT_PAGE
    from cityflow_assets.settings import load_settings
    from cityflow_assets.stores import open_store

    if first and last and first > last:
        raise CityFlowError(f"--from {first} is after --to {last}.")
    settings = load_settings()
    store, page = open_store(settings), settings.published / REPORT_PAGE
    if store.exists():
        publish_graph(store, load_graph(settings), first, last)
    if not (store.exists() and page.exists()):
        raise CityFlowError(f"Nothing is loaded in {settings.home} yet; start with `cityflow run`.")
    click.echo(page)
    if show and not webbrowser.open(page.as_uri()):
        raise CityFlowError(f"No browser was found to open {page}.")
