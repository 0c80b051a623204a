"""`cityflow prune`."""

from datetime import date

import click

from cityflow_assets.cli.console import print_table, printable_lines
from cityflow_assets.cli.options import open_folder, parse_day
from cityflow_assets.core.days import describe_days, require_partitions
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.deliveries.review import deliveries_lock
from cityflow_assets.engine.prune import Pruning
from cityflow_assets.publish.publish import publish


@click.command()
@click.argument("pipeline")
@click.option("--before", metavar="DAY", required=True, callback=parse_day, help="The first day to keep.")
@click.option("--yes", is_flag=True, help="Do it. Without this, only say what would go.")
def prune(pipeline: str, before: date, yes: bool) -> None:
    """Drop old raw and validated rows and their files for good, keep their reports, and give the disk back."""
    store, graph = open_folder(taxi_types=())  # All are pruned, so all must be up to date.
    if not (target := graph.pipeline(pipeline)).source:
        raise CityFlowError(f"{pipeline} has no raw rows to prune.")
    require_partitions(before, None)
    # No file may be taken in between the look at what is up to date and the deletion.
    with deliveries_lock(pipeline, store.settings):
        pruning = Pruning(store, graph, target, before)
        if obstacles := list(pruning.obstacles()):
            raise CityFlowError(
                printable_lines("\n  ".join(["Nothing is pruned, or figures would be lost:", *obstacles]))
            )
        _describe(pruning, "go" if yes else "would go")
        if not yes:
            click.echo("Nothing is deleted without --yes.")
            return
        pruning.carry_out()
    if store.exists():
        click.echo(store.give_space_back())
        publish(store, graph)


def _describe(pruning: Pruning, verb: str) -> None:
    name = pruning.pipeline.name
    if pruning.before != pruning.asked_day:
        click.echo(f"{name} is pruned by whole months, so the first day to stay is {pruning.before}.")
    if pruning.days:
        click.echo(f"{name}: the rows of {counted(len(pruning.days), 'day')} {verb} ({describe_days(pruning.days)}).")
        print_table(
            ("table", "rows"),
            [(table.name, sum(rows.values())) for table, rows in pruning.rows.items()],
            thousands=True,
        )
    else:
        click.echo(f"{name} has no rows before {pruning.before}.")
    if pruning.files:
        size = sum(file.state[0] for file in pruning.files) / 1e6
        click.echo(f"From the landing folder {verb} {counted(len(pruning.files), 'file')}, {size:,.1f} MB.")
    for table in pruning.whole_readers() if pruning.days else ():
        click.echo(
            f"{table.name} reads other days than its own. It keeps its figures, and a rebuild needs allow_partial."
        )
