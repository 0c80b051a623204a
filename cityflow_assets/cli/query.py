"""`cityflow query`."""

import click


@click.command()
@click.argument("sql")
def query(sql: str) -> None:
    """Run a read-only SELECT on the warehouse."""
    from cityflow_assets.cli.console import print_table
    from cityflow_assets.settings import load_settings
    from cityflow_assets.warehouse.store import open_store

    with open_store(load_settings()).read() as db:
        rows = db.execute(sql).fetchall()
        header = [column[0] for column in db.description]
    print_table(header, rows)
