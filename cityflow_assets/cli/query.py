"""`cityflow query`. Rows go to a file first, so that a slow reader never holds the warehouse."""

import csv
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import duckdb

from cityflow_assets.cli.console import aligned_lines, printable
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.files import replacing
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.graph.files import sql_files_in
from cityflow_assets.graph.macros import read_macros, statements_for
from cityflow_assets.store.export import NUMBER_TYPE, column_types, copy, write_csv, write_json, write_parquet
from cityflow_assets.store.workbook import write_xlsx
from cityflow_assets.stores import open_store

WRITERS = {"csv": write_csv, "json": write_json, "parquet": write_parquet, "xlsx": write_xlsx}
# A PIVOT is parsed as several statements in one.
SELECTS = ("SELECT", "MULTI")


@click.command()
@click.argument("sql")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", *WRITERS]),
    help="Default: table, or what the output file's name ends in.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write a file instead.")
def query(sql: str, form: str | None, output: Path | None) -> None:
    """Run a SELECT on the warehouse, read-only, and print or save its rows."""
    settings = load_settings()
    form = form or (output.suffix.lower().removeprefix(".") if output else "table")
    if output and form not in WRITERS:
        raise CityFlowError("Name the file .csv, .json, .parquet or .xlsx, or give one of those as --format.")
    if not output and form in ("parquet", "xlsx"):
        raise CityFlowError(f"The format {form} is written to a file: add --output FILE.")
    with saving(settings, output) as draft, _selecting(settings, sql) as (db, rows):
        WRITERS.get(form, _write_table)(db, rows, draft)


@contextmanager
def saving(settings: Settings, output: Path | None) -> Iterator[Path]:
    """Yields a path to write. What is written there reaches `output`, or else standard output, only on success."""
    if output and any(map(output.resolve().is_relative_to, (settings.warehouse, settings.home / "landing"))):
        raise CityFlowError(f"{output} is the warehouse or in its landing folder; choose another place.")
    # A rename would put a plain file in the place of a link, pipe or device.
    if output and not output.is_symlink() and (output.is_file() or not output.exists()):
        with replacing(output) as draft:
            yield draft
        return
    with TemporaryDirectory(prefix="cityflow-") as folder:
        yield (spool := Path(folder) / "answer")
        with spool.open("rb") as answer, output.open("wb") if output else nullcontext(sys.stdout.buffer) as file:
            shutil.copyfileobj(answer, file)
            file.flush()


def _write_table(db: Connection, rows: Query, path: Path) -> None:
    numeric = [bool(NUMBER_TYPE.fullmatch(kind)) for kind in column_types(db, rows).values()]
    copy(db, rows, spool := path.with_name("cells"), "format csv, header, force_quote *")
    csv.field_size_limit(2**31 - 1)

    def cells() -> Iterator[list[str]]:
        with spool.open(encoding="utf-8", newline="") as file:
            # In a result of one column, a null is an empty line, which csv reads as no cells.
            yield from ([printable(cell) for cell in row or [""]] for row in csv.reader(file))

    with path.open("wb") as file:
        file.writelines(f"{line}\n".encode() for line in aligned_lines(cells, numeric))


@contextmanager
def _selecting(settings: Settings, sql: str) -> Iterator[tuple[Connection, Query]]:
    """The query is only ever run as a subquery, where DuckDB allows nothing that writes."""
    try:
        with open_store(settings).read() as db:
            statements = db.extract_statements(sql)
            if len(statements) != 1 or statements[0].type.name not in SELECTS:
                raise CityFlowError("cityflow query is read-only: give it one SELECT, DESCRIBE, SHOW or SUMMARIZE.")
            for statement in statements_for(sql, read_macros(sql_files_in(*settings.folders.of("Macros")))[0]):
                db.execute(statement)
            yield db, Query(f"select * from (\n{Query(sql).sql}\n)")
    except duckdb.Error as error:
        # After an empty line DuckDB quotes the statement, which here is not the one that the user wrote.
        cause = " ".join(str(error).split("\n\n")[0].split())
        raise CityFlowError(printable(cause)) from error
