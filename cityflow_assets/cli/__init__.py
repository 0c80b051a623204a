"""The `cityflow` command."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from cityflow_assets.cli.console import printable_lines, show_log
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.folders import find_project
from cityflow_assets.core.startup import spare_the_garbage_collector

COMMANDS = {
    "check": "Find the mistakes in your own files, and run your tests.",
    "demo": "Run every pipeline on synthetic data.",
    "drop": "Drop the table of a model or a report.",
    "history": "List deliveries and rebuilds.",
    "lake": "Keep the tables in a shared folder or S3.",
    "new": "Write a source for files like FILE.",
    "prune": "Drop old raw and validated rows, and keep their reports.",
    "query": "Run a SELECT on the warehouse.",
    "report": "Refresh the report page, or write the reports to a file.",
    "run": "Land files, and build what is missing or stale.",
    "status": "Show what is loaded, stale, failed or held.",
    "trace": "Show the files and lines behind a table's rows.",
    "ui": "Start the Dagster UI and daemon.",
    "undo": "Take a delivery back.",
}
"""Each is in the module of its name, which is imported only when it is called, so that all start quickly."""


class Commands(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        spare_the_garbage_collector()
        return name, name and getattr(import_module(f"{__name__}.{name}"), name), rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (CityFlowError, OSError) as error:
            raise click.ClickException(printable_lines(str(error))) from error
        except KeyboardInterrupt:
            click.echo("Interrupted. Every stored day is whole; run again to go on.", err=True)
            sys.exit(130)


@click.group(
    cls=Commands,
    commands=[click.Command(name, short_help=text) for name, text in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cityflow")
def main() -> None:
    """Daily files into reports you can trust. All state is in CITYFLOW_HOME (default ./data)."""
    show_log()
    _load_project_variables()


def _load_project_variables() -> None:
    """`dg` reads a project's `.env`, so the two would otherwise work on different data folders."""
    if not ((project := find_project()) and (project.root / ".env").is_file()):
        return
    from dotenv import dotenv_values

    from cityflow_assets.core.settings import data_folder, is_demo

    for name, value in () if is_demo(data_folder()) else dotenv_values(project.root / ".env").items():
        if value:
            os.environ.setdefault(
                name, str(project.root / Path(value).expanduser()) if name == "CITYFLOW_HOME" else value
            )
