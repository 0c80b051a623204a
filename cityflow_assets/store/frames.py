"""Stores a DataFrame or an Arrow table for which no `Table` is declared. Its own columns make the table."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.checks import EMPTYING_ADVICE
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import WRITTEN_IN_PYTHON, Entry, Inputs, as_json, digest, now, record_loads
from cityflow_assets.core.query import Connection, Query, records
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.store.base import Store
from cityflow_assets.store.schema import create_table, holds_values, migrate, stored_columns

ASSET_KEY = "asset_key"
TYPE_FAMILIES = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)",
    "time without a zone": r"DATE|TIMESTAMP(_\w+)?",
    "nested": r".*\]|(STRUCT|MAP)\(.*",
}
"""A column's type may change only within its family. Across them, values would sort or fall on days in another way."""


class Partitions(NamedTuple):
    """Those that are being written."""

    condition: Query
    """In SQL, for their rows."""
    present: Query
    """Selects the name of each that has rows in `scoped`."""


WHOLE_TABLE = Partitions(Query("true"), Query("select 'the table' from scoped limit 1"))


def python_tables(store: Store) -> dict[str, Table]:
    """The tables that Python assets have written, with the columns that are stored."""
    if not store.exists():
        return {}
    with store.read() as db:
        keys = Query.from_file(__file__, "python_tables", written_in_python=WRITTEN_IN_PYTHON).run(db).fetchall()
        stored = stored_columns(db) if keys else {}
    return {
        name: Table(
            name,
            "",
            tuple(Column(*each, "") for each in stored[name].items()),
            python_asset=tuple(json.loads(settings or "{}").get(ASSET_KEY) or name.split(".")),
        )
        for name, settings in keys
        if name in stored
    }


def write_frame(
    store: Store,
    name: str,
    frame: Any,
    partitions: Partitions,
    run_id: str,
    *,
    asset_key: Sequence[str],
    allow_empty: bool,
) -> int:
    """In one transaction, replace the rows of the partitions. Returns the number of rows written."""
    table, scope = Table(name, "", ()), partitions.condition
    stored = Query(f"select * from {table.sql_name}")
    scoped = Query(f"{stored.sql} where {scope.sql}", **scope.bindings)
    incoming = Query("select * from frame_rows", frame_rows=_with_index(frame))

    def with_rows(db: Connection) -> set[str]:
        return {key for (key,) in partitions.present.given(scoped=scoped).run(db).fetchall()}

    store.declare(())
    if not (has_columns := len(getattr(frame, "columns", [None])) > 0):
        with store.read() as db:
            if name not in stored_columns(db):
                return 0
    with store.transaction([table], ()) as db:
        is_stored = name in stored_columns(db)
        before = with_rows(db) if is_stored else set()
        if has_columns and not (is_stored and stored.count(db) > scoped.count(db)):
            create_table(db, replace(table, columns=_columns(db, incoming)), replace=True)
        else:
            if has_columns:
                migrate(db, [replace(table, columns=_columns_for_both(db, name, stored, incoming))])
            scope.run(db, inside=f"delete from {table.sql_name} where {{}}")
        written = incoming.insert(db, table.sql_name) if has_columns else 0
        if outside := written - scoped.count(db):
            raise BadData(f"{outside:,} rows for {name} lie outside the partitions being written, so none was stored.")
        if (emptied := before - with_rows(db)) and not allow_empty:
            raise BadData(f"The stored rows of {name} in {min(emptied)} would be replaced by none. {EMPTYING_ADVICE}")
        ((count, rows_digest),) = Query.from_file(__file__, "rows_digest", digested=stored).run(db).fetchall()
        # The same rows give the same fingerprint, so an asset that finds nothing new leaves its readers fresh.
        content = digest(str((count, rows_digest, stored_columns(db)[name])))
        inputs = Inputs(content, as_json({ASSET_KEY: list(asset_key)}), "", "")
        record_loads(db, {(table, Slot(None)): Entry(inputs, count, "{}", run_id, now())})
    return written


def _with_index(frame: Any) -> Any:
    """DuckDB does not see a DataFrame's index, which is where `groupby` puts its keys."""
    levels = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name and name not in frame]
    return frame.reset_index(levels) if levels else frame


def _columns(db: Connection, rows: Query) -> tuple[Column, ...]:
    described = rows.run(db, inside="describe ({})").fetchall()
    # A categorical column has other values each day, and one of only nulls has no type yet.
    return tuple(
        Column(name, "VARCHAR" if kind.startswith(("ENUM", '"NULL"')) else kind, "") for name, kind, *_ in described
    )


def _columns_with_values(db: Connection, rows: Query) -> dict[str, Column]:
    (counts,) = records(rows.run(db, inside="select count(columns(*)) from ({})"))
    return {each.name.lower(): each for each in _columns(db, rows) if counts[each.name]}


def _columns_for_both(db: Connection, table_name: str, stored: Query, incoming: Query) -> tuple[Column, ...]:
    """With types that hold the old values and the new, since an insert would round 1.5 to fit a whole number."""
    columns = {each.name.lower(): each for rows in (incoming, stored) for each in _columns(db, rows)}
    filled = _columns_with_values(db, stored)
    for key, new in _columns_with_values(db, incoming).items():
        old = columns[key]
        if key not in filled:
            columns[key] = replace(old, type=new.type)
        elif old.type != new.type:
            types = _shared_types(db, old.type, new.type)
            fitting = (each for each in types if holds_values(db, each, new.name, new.type, incoming))
            if not (kind := next((each for each in fitting if holds_values(db, each, key, old.type, stored)), None)):
                raise BadData(
                    f"{table_name}.{old.name} is stored as {old.type}, and now comes as {new.type}. "
                    "Convert it in the asset, or write all stored partitions in one run."
                )
            columns[key] = replace(old, type=kind)
    return tuple(columns.values())


def _shared_types(db: Connection, old: str, new: str) -> list[str]:
    """Those to try, the least change first."""
    if not any(re.fullmatch(family, old) and re.fullmatch(family, new) for family in TYPE_FAMILIES.values()):
        return []
    (common,) = _columns(db, Query(f"select null::{old} union all select null::{new}"))
    return [old, common.type, new]
