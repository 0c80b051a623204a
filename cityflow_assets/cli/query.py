"""`cityflow query`."""

from pathlib import Path

import click


@click.command()
@click.argument("sql")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "parquet", "xlsx"]),
    help="Default: table, or what the output file's name ends in.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write a file instead.")
def query(sql: str, form: str | None, output: Path | None) -> None:
    """Run a SELECT on the warehouse, read-only, and print or save its rows."""
    from cityflow_assets.cli.answer import print_answer, save_answer
    from cityflow_assets.settings import load_settings

    if output:
        save_answer(load_settings(), sql, form or output.suffix.lower().removeprefix("."), output)
    else:
        print_answer(load_settings(), sql, form or "table")
