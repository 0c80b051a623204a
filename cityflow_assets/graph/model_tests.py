"""Users' tests of their reports: a few rows in, and the rows expected, in a YAML file beside the SQL."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
from pydantic import RootModel

from cityflow_assets.core.days import FIRST_DAY
from cityflow_assets.core.documents import Document, suggestion
from cityflow_assets.core.errors import Mistake, first_line
from cityflow_assets.core.ledger import as_json
from cityflow_assets.core.query import Connection, Query, empty_database, quoted, quoted_table, records
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.rows.spec import Spec
from cityflow_assets.graph.catalog import full_name
from cityflow_assets.graph.graph import Graph

MOST_ROWS_SHOWN = 5


class _Test(Spec):
    name: str
    given: dict[str, list[dict[str, Any]]] = {}
    expect: list[dict[str, Any]]


class _Tests(RootModel[list[_Test]]):
    pass


def run_tests(graph: Graph) -> Iterator[Mistake | None]:
    """For each test, why it fails."""
    db = None
    for table, report in graph.reports.items():
        for file in _files_beside(report.sql.place.file) if report.sql else ():
            assert report.sql
            try:
                document = Document.read(file)
                tests = document.as_model(_Tests).root
            except Mistake as mistake:
                yield mistake
                continue
            db = db or empty_database()
            for index, test in enumerate(tests):
                try:
                    _run(db, graph, table, report.sql, test, document.at(index))
                    yield None
                except Mistake as mistake:
                    yield mistake
                except duckdb.Error as error:
                    cause = first_line(error)
                    yield Mistake(document.at(index).place, f"The test {test.name!r} cannot be run: {cause}")


def _files_beside(sql_file: Path) -> list[Path]:
    suffixes = (".test.yaml", ".test.yml", ".yaml", ".yml") if sql_file.suffix.lower() == ".sql" else ()
    return [
        file for suffix in suffixes if (file := sql_file.with_suffix(suffix)).is_file() and file.name != "defs.yaml"
    ]


def _run(db: Connection, graph: Graph, table: Table, sql: Sql, test: _Test, written: Document) -> None:
    read = {name: graph.tables[full_name(name)] for name in sql.names}
    for name in test.given.keys() - {each.name for each in read.values()}:
        hint = suggestion(name, (each.name for each in read.values()))
        raise Mistake(written.at("given", name).place, f"{table.name} does not read {name}.{hint}")
    for name, each in read.items():
        rows = _rows(each, written.at("given", each.name) if each.name in test.given else None)
        db.execute(f"create schema if not exists {quoted(each.schema)}")
        rows.run(db, inside=f"create or replace table {quoted_table(name)} as ({{}})")
    for macro in sql.macros:
        db.execute(macro.statement)
    built = Query(sql.text, first_day=FIRST_DAY, last_day=date.max)
    columns = [each for each in table.columns if any(each.name in row for row in test.expect) or not test.expect]
    # Floating-point sums differ in their last digits with the order of the rows.
    typed = ((quoted(each.name), each.type) for each in columns)
    compared = ", ".join(
        f"round({name}::{kind}, 9) as {name}" if kind == "DOUBLE" else f"{name}::{kind} as {name}"
        for name, kind in typed
    )
    sides = {"built_rows": built, "expected_rows": _rows(table, written.at("expect"))}
    lines = []
    for label, (first, second) in (("missing", reversed(sides)), ("unexpected", sides)):
        difference = Query(
            f"select {compared} from {first} except all select {compared} from {second} order by all", **sides
        )
        lines += [f"\n  {label}: {as_json(row)}" for row in records(difference.run(db))[:MOST_ROWS_SHOWN]]
    if lines:
        raise Mistake(written.place, f"The test {test.name!r} of {table.name} fails.{''.join(lines)}")


def _rows(table: Table, written: Document | None) -> Query:
    """Values are cast from their text, since YAML would make 7 of 007. A column that is left out is null."""
    rows: Sequence[Mapping[str, Any]] = written.texts() if written else []
    for index, row in enumerate(rows):
        for name in row.keys() - set(table.column_names):
            assert written
            message = f"{table.name} has no column {name}.{suggestion(name, table.column_names)}"
            raise Mistake(written.at(index, name).place, message)
    if table.day and table.time:
        rows = [{table.day: row.get(table.time), **row} for row in rows]
    parameter = f"rows_of_{table.alias}"
    columns = ", ".join(
        f"(given_row ->> {index})::{each.type} as {quoted(each.name)}" for index, each in enumerate(table.columns)
    )
    values = [as_json([row.get(name) for name in table.column_names]) for row in rows]
    return Query(f"select {columns} from (select unnest(${parameter}::json[]) as given_row)", **{parameter: values})
