"""Lazy SQL. A `Query` only describes rows, so they never pass through Python."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import duckdb

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Connection: TypeAlias = duckdb.DuckDBPyConnection
MACROS = ("elapsed_seconds", "is_id")
"""Functions that any query may call. Each is defined in the SQL file of its name."""


class Query:
    """A SELECT and what it refers to.

    A value is bound to `$name`. Another query, a DataFrame, an Arrow table or a NumPy array is read as the
    table `name`.
    """

    def __init__(self, sql: str, /, **bindings: Any) -> None:
        self.sql = _without_last_semicolon(sql).strip()
        self.bindings = bindings

    @classmethod
    def from_file(cls, module_file: str, name: str, /, **bindings: Any) -> Query:
        """The query in `sql/<name>.sql`, next to a module."""
        return cls(_shipped_sql(module_file, name), **bindings)

    def given(self, /, **defaults: Any) -> Query:
        """This query, with further bindings for the names that it has not bound itself."""
        return Query(self.sql, **{**defaults, **self.bindings})

    @property
    def text(self) -> str:
        """All the SQL, that of the queries it reads included."""
        return "\n".join([self.sql, *(each.text for each in self.bindings.values() if isinstance(each, Query))])

    @property
    def as_one_statement(self) -> str:
        """With the queries that it reads, for a view."""
        return self._flatten({}, {})

    def mentions(self, name: str) -> bool:
        """Whether this query, or one that it reads, has the name in it."""
        read = (
            query for table, query in self.bindings.items() if isinstance(query, Query) and _has_word(self.sql, table)
        )
        return _has_word(self.sql, name) or any(query.mentions(name) for query in read)

    def run(self, db: Connection, *, inside: str = "{}") -> Connection:
        """Execute, and return the connection to fetch from. `inside` is a statement to embed the query in."""
        return db.execute(*self._prepare(db, inside))

    def count(self, db: Connection) -> int:
        return self.run(db, inside="select count(*) from ({})").fetchall()[0][0]

    def to_arrow(self, db: Connection) -> pa.Table:
        return self.relation(db).to_arrow_table()

    def relation(self, db: Connection) -> duckdb.DuckDBPyRelation:
        statement, values = self._prepare(db, "{}")
        return db.sql(statement, params=values)

    def _prepare(self, db: Connection, inside: str) -> tuple[duckdb.Statement, dict[str, Any]]:
        values: dict[str, Any] = {}
        frames: dict[str, Any] = {}
        sql = inside.replace("{}", f"\n{self._flatten(values, frames)}\n", 1)
        for macro in MACROS:
            if _has_word(sql, macro):
                db.execute(Query.from_file(__file__, macro).sql)
        statement, *more = _statements(sql)
        if more:
            raise duckdb.ParserException("A query must be a single statement.")
        for name, frame in frames.items():
            db.register(name, frame)
        return statement, {name: values[name] for name in values.keys() & statement.named_parameters}

    def insert(self, db: Connection, table: str) -> int:
        """Add the rows to a table, matching columns by name. Returns their number."""
        return self.run(db, inside=f"insert into {table} by name ({{}})").fetchall()[0][0]

    def delete(self, db: Connection, table: str) -> None:
        """Delete the table's rows whose rowid this query selects."""
        self.run(db, inside=f"delete from {table} where rowid in ({{}})")

    def _flatten(self, values: dict[str, Any], frames: dict[str, Any]) -> str:
        tables = []
        for name, value in self.bindings.items():
            if isinstance(value, Query):
                if self.mentions(name):
                    # Inlined, so that DuckDB streams only the columns and rows that each use needs.
                    tables.append(f"{quoted(name)} as not materialized (\n{value._flatten(values, frames)}\n)")
            elif is_frame(value) or hasattr(value, "__array_interface__"):
                frames[name] = value
            elif values.setdefault(name, value) != value:
                raise ValueError(f"${name} is bound to two different values in one query.")
        return f"with {', '.join(tables)} select * from (\n{self.sql}\n)" if tables else self.sql


Rows: TypeAlias = "Query | pd.DataFrame | pa.Table"


def literal_path(path: Path) -> str:
    """DuckDB reads a path as a glob, and a folder's name may hold brackets."""
    return glob.escape(str(path))


def parquet_rows(*paths: Path) -> Query:
    files = [literal_path(path) for path in paths]
    return Query("select * from read_parquet($parquet_files, hive_partitioning = false)", parquet_files=files)


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__")


def quoted_table(name: str) -> str:
    """Of `schema.table`."""
    return ".".join(map(quoted, name.split(".", 1)))


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For the few statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def records(result: Connection) -> list[Mapping[str, Any]]:
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


@cache
def _shipped_sql(module_file: str, name: str) -> str:
    return (Path(module_file).parent / "sql" / f"{name}.sql").read_text("utf-8")


def _without_last_semicolon(sql: str) -> str:
    """So that the query can be a subquery."""
    if ";" not in sql:
        return sql
    text = sql.encode()  # DuckDB counts in bytes.
    for start, kind in reversed(duckdb.tokenize(sql)):
        if kind != duckdb.token_type.comment and not text.startswith(b";", start):
            break
        text = text[:start]
    return text.decode()


def parser() -> Connection:
    """A connection with no tables, for SQL that is only parsed."""
    return _parsers_database().cursor()


def empty_database() -> Connection:
    """One that can reach no file."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False, "enable_external_access": False})


_parsers_database = cache(empty_database)


@lru_cache(maxsize=512)
def _statements(sql: str) -> list[duckdb.Statement]:
    """Each month repeats the same statements, and parsing is a tenth of what a small one costs."""
    return parser().extract_statements(sql)


@lru_cache(maxsize=1024)
def _has_word(sql: str, word: str) -> bool:
    return re.search(rf"\b{re.escape(word)}\b", sql, re.IGNORECASE) is not None
