"""Creates the declared tables, and migrates stored ones in place. Only what can be built again is dropped."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import duckdb

from cityflow_assets.core.errors import BadData, CityFlowError, first_line
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.store.connections import alter_table

FORMAT_VERSION = 6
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
    columns = ", ".join(map(_definition, table.columns))
    db.execute(f"create schema if not exists {table.schema}")
    db.execute(f"create {'or replace' * replace} table {table.sql_name} ({columns})")


def _definition(column: Column) -> str:
    compression = f" using compression {column.compression}" if column.compression else ""
    return f"{quoted(column.name)} {column.type}{compression}"


def create_view(db: Connection, table: Table) -> None:
    assert table.view
    columns = ", ".join(f"{quoted(each.name)}::{each.type} as {quoted(each.name)}" for each in table.columns)
    db.execute(f"create schema if not exists {table.schema}")
    try:
        db.execute(
            f"create or replace view {table.sql_name} as select {columns} from (\n{table.view.as_one_statement}\n)"
        )
    except duckdb.ProgrammingError as error:
        raise BadData(f"The view {table.name} cannot be made: {first_line(error)}") from error


def declare_views(db: Connection, tables: Iterable[Table]) -> None:
    """One without days gets new SQL in its own step, once its inputs have theirs."""
    # A view that cannot be made yet is passed over, so the transaction must survive a failed statement.
    db.execute("set current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
    stored = stored_views(db)
    for table in (each for each in tables if each.view and (each.day or each.name.lower() not in stored)):
        with suppress(BadData):
            create_view(db, table)


def migrate(db: Connection, tables: Iterable[Table]) -> None:
    """Add the tables and columns that are declared but not stored. Columns no longer declared stay."""
    stored, views = stored_columns(db), stored_views(db)
    for table in dict.fromkeys(tables):
        name = table.name.lower()
        if name in stored and bool(table.view) != (name in views) and (table.inferred or _was_built(db, table)):
            remove(db, table, "table" if table.view else "view")
            del stored[name]
        if table.view:
            continue
        if name not in stored:
            create_table(db, table)
            stored[name] = {each.name: each.type for each in table.columns}
        elif table.inferred and table.strategy in ("create+replace", "time_interval"):
            # One that is built whole gets its new columns with its new rows.
            if table.day:
                _reshape(db, table, stored[name])
            continue
        for column in table.columns:
            if (stored_type := stored[name].get(column.name)) is None:
                alter_table(db, table.sql_name, f"add column {_definition(column)}")
            elif stored_type != column.type and table.strategy != "create+replace":
                _change_type(db, table, column, stored_type)


def stored_columns(db: Connection) -> dict[str, dict[str, str]]:
    """The type of each column of each table and view, whose name is in lower case."""
    stored: dict[str, dict[str, str]] = defaultdict(dict)
    for name, column, data_type in db.execute(
        "select lower(schema_name || '.' || table_name), column_name, data_type from duckdb_columns()"
        " where database_name = current_database() and not internal order by column_index"
    ).fetchall():
        stored[name][column] = data_type
    return dict(stored)


def stored_views(db: Connection) -> dict[str, str]:
    """The statement that makes each view, whose name is in lower case."""
    return dict(Query.from_file(__file__, "view_definitions").run(db).fetchall())


def changes_rows(db: Connection, table: Table, stored: Mapping[str, str]) -> bool:
    """Whether `migrate` would do more to a table with these columns than add some."""
    if table.inferred and table.strategy == "time_interval":
        return not _has_columns(table, stored)
    kept = (each for each in table.columns if each.name in stored and table.strategy != "create+replace")
    return any(each.type != stored[each.name] and db.dtype(each.type) != db.dtype(stored[each.name]) for each in kept)


def _was_built(db: Connection, table: Table) -> bool:
    """Otherwise the user may have made it by hand."""
    return bool(db.execute("select 1 from meta.check_results where table_name = ? limit 1", [table.name]).fetchall())


def remove(db: Connection, table: Table, kind: str) -> None:
    """For a table that has become a view, or the other way round. It is stale until it is built."""
    db.execute(f"drop {kind} if exists {table.sql_name}")
    db.execute("delete from meta.loads where table_name = ?", [table.name])


def holds_values(db: Connection, kind: str, column: str, own_type: str, rows: Query) -> bool:
    """Whether a type holds every value of a column."""
    changed = f"try_cast(try_cast({quoted(column)} as {kind}) as {own_type}) is distinct from {quoted(column)}"
    return kind == own_type or not Query(f"from tried where {changed} limit 1", tried=rows).run(db).fetchall()


def _has_columns(table: Table, stored: Mapping[str, str]) -> bool:
    return list(stored.items()) == [(each.name, each.type) for each in table.columns]


def as_declared(table: Table, stored: Collection[str]) -> str:
    """A select list of every declared column, in its type. It is null where it is not `stored`, or does not fit."""
    return ", ".join(
        f"try_cast({quoted(each.name) if each.name in stored else 'null'} as {each.type}) as {quoted(each.name)}"
        for each in table.columns
    )


def _reshape(db: Connection, table: Table, stored: Mapping[str, str]) -> None:
    """Gives a daily model the columns that its SQL now has. Its days are stale, and keep what fits until rebuilt."""
    if not _has_columns(table, stored):
        db.execute(
            f"create or replace table {table.sql_name} as select {as_declared(table, stored)} from {table.sql_name}"
        )
    # No load would replace the rows that a whole build, or one by another column, has left on other days.
    if not table.companion:  # Its days are recorded under another table's name.
        is_loaded = f"{quoted(str(table.day))} in (select day from meta.loads where table_name = ?)"
        db.execute(f"delete from {table.sql_name} where ({is_loaded}) is not true", [table.name])


def _change_type(db: Connection, table: Table, column: Column, stored_type: str) -> None:
    if db.dtype(stored_type) == db.dtype(column.type):
        return
    name = quoted(column.name)
    if not holds_values(db, column.type, column.name, stored_type, Query(f"select * from {table.sql_name}")):
        raise BadData(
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
