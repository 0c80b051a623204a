"""`cityflow run`."""

import sys
from typing import Any

import click

from cityflow_assets.cli.options import LoadCommand, load_options
from cityflow_assets.cli.runner import Order, preview, run_pipeline
from cityflow_assets.cli.summary import print_preview
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import data_folder, load_settings
from cityflow_assets.explain.preview import Preview
from cityflow_assets.publish.page import tell_of_invalid_settings


@click.command(cls=LoadCommand)
@load_options
@click.option("--select", metavar="SELECTION", help="Build just these assets and their inputs, such as reports/sales.")
@click.option("--dry-run", is_flag=True, help="Say what the run would change, and keep nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run: print JSON.")
@click.option("--markdown", "as_markdown", is_flag=True, help="With --dry-run: print Markdown, for a pull request.")
def run(dry_run: bool, as_json: bool, as_markdown: bool, **order: Any) -> None:
    """Land FILES, then build the days that are missing or whose inputs changed.

    PIPELINE is trips, retail, tolls, events, bikes, recipes or one of your own. What depends on it is built too, and so
    are the stale inputs of that. Without a PIPELINE, everything is.
    """
    if as_json + as_markdown > dry_run:
        raise click.UsageError("Give --dry-run with --json or with --markdown.")
    if not dry_run:
        try:
            load_settings()
        except CityFlowError as error:
            tell_of_invalid_settings(data_folder(), error)
            raise
        sys.exit(0 if run_pipeline(Order(**order)) else 1)
    try:
        found = preview(Order(**order))
    except (CityFlowError, OSError) as error:
        found = Preview(errors=[str(error)])  # CI gets its document in any case.
    print_preview(found, "json" if as_json else "markdown" if as_markdown else "text")
    sys.exit(1 if found.errors else 0)
