"""The `cityflow` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

import sys
from typing import Any

import click

from cityflow_assets.cli.check import check
from cityflow_assets.cli.console import printable_lines, show_log
from cityflow_assets.cli.demo import demo
from cityflow_assets.cli.drop import drop
from cityflow_assets.cli.history import history
from cityflow_assets.cli.lake import lake
from cityflow_assets.cli.new import new
from cityflow_assets.cli.prune import prune
from cityflow_assets.cli.query import query
from cityflow_assets.cli.report import report
from cityflow_assets.cli.run import run
from cityflow_assets.cli.status import status
from cityflow_assets.cli.trace import trace
from cityflow_assets.cli.ui import ui
from cityflow_assets.cli.undo import undo
from cityflow_assets.errors import CityFlowError
from cityflow_assets.startup import spare_the_garbage_collector


class Commands(click.Group):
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
    commands=[run, check, status, history, trace, undo, prune, drop, query, report, new, ui, demo, lake],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cityflow")
def main() -> None:
    """Daily files into reports you can trust. All state is in CITYFLOW_HOME (default ./data)."""
    show_log()
    spare_the_garbage_collector()
