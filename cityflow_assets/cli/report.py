"""`cityflow report`."""

from datetime import date
from pathlib import Path

import click

from cityflow_assets.cli.options import day_options
from cityflow_assets.errors import CityFlowError


@click.command()
@day_options
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a page (.html) or a workbook (.xlsx) of your own, which no run overwrites.",
)
@click.option("--open", "show", is_flag=True, help="Open it in a browser.")
def report(first: date | None, last: date | None, output: Path | None, show: bool) -> None:
    """Refresh published/report.html, or write the reports to a file, and print its path."""
    import webbrowser

    from cityflow_assets.cli.answer import saving
    from cityflow_assets.defs.registry import load_graph
    from cityflow_assets.publish.facts import Period
    from cityflow_assets.publish.publish import REPORT_PAGE, PageCopy, publish
    from cityflow_assets.publish.sheets import write_report_sheets
    from cityflow_assets.settings import load_settings
    from cityflow_assets.stores import open_store

    if first and last and first > last:
        raise CityFlowError(f"--from {first} is after --to {last}.")
    if output and output.suffix.lower() not in (".html", ".htm", ".xlsx"):
        raise CityFlowError(f"Name the file .html for the page, or .xlsx for a workbook, not {output.name}.")
    settings, period = load_settings(), Period(first, last)
    store, page = open_store(settings), settings.published / REPORT_PAGE
    nothing = CityFlowError(f"Nothing is loaded in {settings.home} yet; start with `cityflow run`.")
    if not store.exists():
        raise nothing
    if output and output.resolve() == page:
        raise CityFlowError(f"Every run overwrites {page}; choose another place.")
    if any(period) and not output:
        output = settings.published / f"report_{first or 'start'}_to_{last or 'end'}.html"
    graph = load_graph(settings)
    if not output:
        publish(store, graph)
        if not page.exists():
            raise nothing
    else:
        with saving(settings, output) as draft:
            if output.suffix.lower() == ".xlsx":
                write_report_sheets(store, graph, period, draft)
            else:
                publish(store, graph, copy=PageCopy(draft, period))
            if not draft.exists():
                raise nothing
    click.echo(written := output or page)
    if show and not webbrowser.open(written.resolve().as_uri()):
        raise CityFlowError(f"No browser was found to open {written}.")
