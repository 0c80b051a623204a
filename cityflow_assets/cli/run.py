"""`cityflow run`."""

import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cityflow_assets.cli.options import load_options

if TYPE_CHECKING:
    from cityflow_assets.warehouse.steps import Choice


@click.command()
@load_options
def run(
    pipeline: str | None,
    files: tuple[Path, ...],
    first: date | None,
    last: date | None,
    taxi_types: str | None,
    choice: "Choice | None",
    full_refresh: bool,
    allow_empty: bool,
) -> None:
    """Land FILES, then build the days that are missing or whose inputs changed.

    PIPELINE is trips, retail, tolls, events, bikes, recipes or one of your own. What depends on it is built too, and so
    are the stale inputs of that. Without a PIPELINE, everything is.
    """
    from cityflow_assets.cli.runner import run_pipeline
    from cityflow_assets.settings import load_settings

    settings = load_settings(**({"taxi_types": taxi_types} if taxi_types else {}))
    if not run_pipeline(
        settings, pipeline, files, first, last, choice=choice, full_refresh=full_refresh, allow_empty=allow_empty
    ):
        sys.exit(1)
