"""`cityflow new`."""

import shlex
from pathlib import Path

import click


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--date", metavar="COLUMN", help="The column that gives a row its day. Default: the only one with dates.")
@click.option("--no-date", is_flag=True, help="File all the rows of a file under one day.")
@click.option(
    "--date-order", type=click.Choice(["day-first", "month-first", "year-first"]), help="How to read 01/02/2024."
)
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="How to read 1.234.")
@click.option("--encoding", metavar="NAME", help="Such as cp1251, if the text is not UTF-8, UTF-16 or Windows-1252.")
@click.option("--member", metavar="GLOB", help="The members of an archive to read.")
def new(name: str, file: Path, date: str | None, no_date: bool, **reading: str | None) -> None:
    """Write pipelines/NAME/defs.yaml, a source for files like FILE."""
    from cityflow_assets.cli.scaffold import write_source
    from cityflow_assets.core.settings import load_settings
    from cityflow_assets.core.settings.reading import known_encoding

    if date and no_date:
        raise click.UsageError("Give either --date or --no-date.")
    try:
        known_encoding(reading["encoding"] or "utf-8")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--encoding") from None
    options = {setting: value for setting, value in reading.items() if value}
    for line in write_source(load_settings(), name, file, options, date, undated=no_date):
        click.echo(line)
    click.echo(f"Next: {shlex.join(['cityflow', 'run', name, str(file)])}")
