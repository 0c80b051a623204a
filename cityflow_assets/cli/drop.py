"""`cityflow drop`."""

import click

from cityflow_assets.cli.options import open_folder
from cityflow_assets.engine.drop import Dropping
from cityflow_assets.graph.reports import table_name
from cityflow_assets.publish.publish import publish


@click.command()
@click.argument("table")
@click.option("--yes", is_flag=True, help="Do it. Without this, only say what would go.")
def drop(table: str, yes: bool) -> None:
    """Drop the table and the published files of a model or a report. If it is still defined, a run builds it anew."""
    store, graph = open_folder()
    dropping = Dropping(store, graph, table_name(table.lower()))
    names = ", ".join(each.name for each in dropping.tables)
    if not yes:
        click.echo(
            f"{names} would be dropped, with any rows that cannot be built again. Nothing is deleted without --yes."
        )
        return
    dropping.carry_out()
    publish(store, graph)
    click.echo(f"Dropped {names}." + " The next run builds it anew." * bool(dropping.step))
