"""Creates the declared tables, and migrates stored ones in place. Nothing here drops a user's data."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.model.query import Connection, quoted
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.warehouse.engine import alter_table

FORMAT_VERSION = 2
"""Raised when a release stores something that earlier ones would misread."""

FORMAT = Table(
    "meta.format",
    "The version of the warehouse's layout, in one row.",
    (Column("version", "INTEGER", "A release refuses a warehouse whose version is newer than its own."),),
)


def check_format(version: int, location: object) -> None:
    if version > FORMAT_VERSION:
        raise CityFlowError(
            f"{location} has format version {version}, but this CityFlow reads up to {FORMAT_VERSION}: "
            "upgrade CityFlow."
        )


def create_table(db: Connection, table: Table, *, replace: bool = False) -> None:
    columns = ", ".join(_definition(each, each.narrow_type) for each in _first_columns(table))
    db.execute(f"create schema if not exists {table.schema}")
    db.execute(f"create {'or replace' * replace} table {table.sql_name} ({columns})")


def _first_columns(table: Table) -> list[Column]:
    later = table.columns_absent_from(())
    return [column for column in table.columns if column not in later]


def _definition(column: Column, stored_type: str) -> str:
    compression = f" using compression {column.compression}" if column.compression else ""
    return f"{quoted(column.name)} {stored_type}{compression}"


def create_view(db: Connection, table: Table) -> None:
    assert table.view
    columns = ", ".join(f"{quoted(each.name)}::{each.type} as {quoted(each.name)}" for each in table.columns)
    db.execute(f"create schema if not exists {table.schema}")
    try:
        db.execute(f"create or replace view {table.sql_name} as select {columns} from (\n{table.view.sql}\n)")
    except duckdb.ProgrammingError as error:
        raise CityFlowError(f"The view {table.name} cannot be made: {str(error).splitlines()[0]}") from error


def migrate(
    db: Connection, tables: Iterable[Table], parts: Collection[str] = (), unusual: Collection[str] = ()
) -> None:
    """Add the tables and columns that are declared but not stored, and give the `unusual` ones their full type.

    A column that is `on_demand` is added only if it is `unusual`. Columns no longer declared stay.
    """
    stored: dict[str, dict[str, str]] = defaultdict(dict)
    for name, column, data_type in db.execute(
        "select schema_name || '.' || table_name, column_name, data_type from duckdb_columns()"
        " where database_name = current_database() and not internal order by column_index"
    ).fetchall():
        stored[name][column] = data_type
    for table in dict.fromkeys(tables):
        if table.view:
            continue
        if table.name not in stored:
            create_table(db, table)
            stored[table.name] = {each.name: each.narrow_type for each in _first_columns(table)}
        elif table.inferred and table.strategy in ("create+replace", "time_interval"):
            # One that is built whole gets its new columns with its new rows.
            if table.day:
                _reshape(db, table, stored[table.name])
            continue
        absent = table.columns_absent_from(parts, unusual)
        for column in table.columns:
            stored_type = stored[table.name].get(column.name)
            needed = column.type if column.name in unusual else column.narrow_type
            if stored_type is None and column not in absent:
                alter_table(db, table.sql_name, f"add column {_definition(column, needed)}")
            elif stored_type and stored_type not in (needed, column.type) and table.strategy != "create+replace":
                _change_type(db, table, column, stored_type)


def has_columns(table: Table, stored: Mapping[str, str]) -> bool:
    return list(stored.items()) == [(each.name, each.type) for each in table.columns]


def _reshape(db: Connection, table: Table, stored: Mapping[str, str]) -> None:
    """Gives a daily model the columns that its SQL now has. Its days are stale, and keep what fits until rebuilt."""
    # No load of a day would replace the rows of other days that a whole build has left.
    was_whole = db.execute("select 1 from meta.loads where table_name = ? and day is null", [table.name]).fetchall()
    if was_whole or not has_columns(table, stored):
        kept = (
            f"try_cast({quoted(each.name) if each.name in stored else 'null'} as {each.type}) as {quoted(each.name)}"
            for each in table.columns
        )
        rows = f"select {', '.join(kept)} from {table.sql_name} where {not was_whole and table.day in stored}"
        db.execute(f"create or replace table {table.sql_name} as {rows}")


def _change_type(db: Connection, table: Table, column: Column, stored_type: str) -> None:
    if db.dtype(stored_type) == db.dtype(column.type):
        return
    name = quoted(column.name)
    round_trip = f"try_cast(try_cast({name} as {column.type}) as {stored_type})"
    if db.execute(f"select 1 from {table.sql_name} where {round_trip} is distinct from {name} limit 1").fetchall():
        raise CityFlowError(
            f"{table.name}.{column.name} is stored as {stored_type} with values that {column.type} cannot hold; "
            "declare a wider type, or a new column."
        )
    try:
        alter_table(db, table.sql_name, f"alter column {name} type {column.type}")
    except (duckdb.DependencyException, duckdb.CatalogException) as error:
        raise CityFlowError(
            f"{table.name}.{column.name} has to become {column.type}, which an index on the table prevents; "
            "drop the index, run again, and make it anew."
        ) from error
