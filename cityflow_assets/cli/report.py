"""`cityflow report`."""

import webbrowser
from datetime import date
from pathlib import Path

import click

from cityflow_assets.cli.options import day_options, open_folder
from cityflow_assets.cli.query import saving
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.publish.page import REPORT_PAGE, Page
from cityflow_assets.publish.period import Period
from cityflow_assets.publish.publication import open_publication
from cityflow_assets.publish.publish import publish
from cityflow_assets.publish.sheets import write_report_sheets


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
    if first and last and first > last:
        raise CityFlowError(f"--from {first} is after --to {last}.")
    if output and output.suffix.lower() not in (".html", ".htm", ".xlsx"):
        raise CityFlowError(f"Name the file .html for the page, or .xlsx for a workbook, not {output.name}.")
    store, graph = open_folder()
    settings, period = store.settings, Period(first, last)
    page = settings.published / REPORT_PAGE
    if output and output.resolve() == page:
        raise CityFlowError(f"Every run overwrites {page}; choose another place.")
    if any(period) and not output:
        output = settings.published / f"report_{first or 'start'}_to_{last or 'end'}.html"
    nothing = CityFlowError(f"Nothing is loaded in {settings.home} yet; start with `cityflow run`.")
    if not store.exists():
        raise nothing
    if output:
        with saving(settings, output) as draft, open_publication(store, graph, period) as publication:
            if not publication.marks:
                raise nothing
            if output.suffix.lower() == ".xlsx":
                write_report_sheets(publication, draft)
            else:
                Page(publication).write(draft)
    else:
        publish(store, graph)
        if not page.exists():
            raise nothing
    click.echo(written := output or page)
    if show and not webbrowser.open(written.resolve().as_uri()):
        raise CityFlowError(f"No browser was found to open {written}.")
