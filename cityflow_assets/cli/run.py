"""`cityflow run`."""

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cityflow_assets.cli.options import LoadCommand, load_options
from cityflow_assets.errors import CityFlowError

if TYPE_CHECKING:
    from cityflow_assets.warehouse.source import Choice


@click.command(cls=LoadCommand)
@load_options
@click.option("--dry-run", is_flag=True, help="Say what the run would change, and keep nothing.")
@click.option("--json", "as_json", is_flag=True, help="With --dry-run: print JSON.")
@click.option("--markdown", "as_markdown", is_flag=True, help="With --dry-run: print Markdown, for a pull request.")
def run(
    pipeline: str | None,
    files: tuple[Path, ...],
    first: date | None,
    last: date | None,
    taxi_types: str | None,
    choice: "Choice | None",
    replaces: tuple[int, ...],
    full_refresh: bool,
    allow_empty: bool,
    dry_run: bool,
    as_json: bool,
    as_markdown: bool,
) -> None:
    """Land FILES, then build the days that are missing or whose inputs changed.

    PIPELINE is trips, retail, tolls, events, bikes, recipes or one of your own. What depends on it is built too, and so
    are the stale inputs of that. Without a PIPELINE, everything is.
    """
    if as_json + as_markdown > dry_run:
        raise click.UsageError("Give --dry-run with --json or with --markdown.")

    from cityflow_assets.cli.runner import hand_over, preview, run_pipeline
    from cityflow_assets.cli.summary import print_preview
    from cityflow_assets.explain.preview import Preview
    from cityflow_assets.settings import load_settings

    overrides = {"taxi_types": taxi_types} if taxi_types else {}
    options = {"full_refresh": full_refresh, "allow_empty": allow_empty}
    if not dry_run:
        handover = hand_over(files, first, last, choice, replaces, **options)
        sys.exit(0 if run_pipeline(load_settings(**overrides), pipeline, handover, full_refresh=full_refresh) else 1)
    try:
        handover = hand_over(files, first, last, choice, replaces, **options)
        found = preview(load_settings(**overrides), pipeline, handover, full_refresh=full_refresh)
    except (CityFlowError, OSError) as error:
        found = Preview(errors=[str(error)])  # CI gets its document in any case.
    print_preview(found, "json" if as_json else "markdown" if as_markdown else "text")
    sys.exit(1 if found.errors else 0)
