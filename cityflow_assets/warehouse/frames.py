"""Stores a DataFrame or an Arrow table for which no `Table` is declared. Its own columns make the table."""

from dataclasses import replace

from cityflow_assets.errors import BadData
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.checks import EMPTYING_ADVICE
from cityflow_assets.model.query import Connection, Query, Rows, quoted, records
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.warehouse.ledger import Inputs, load_row, record_loads
from cityflow_assets.warehouse.schema import create_table, migrate
from cityflow_assets.warehouse.store import Store


def write_frame(
    store: Store, name: str, rows: Rows, partitions: Query | None, run_id: str, *, allow_empty: bool
) -> int:
    """In one transaction, replace the rows that meet the condition `partitions`, or else the whole table.

    Returns the number of rows written.
    """
    table, scope = Table(name, "", ()), partitions or Query("true")
    incoming = Query("select * from frame_rows", frame_rows=rows)

    def count(db: Connection, condition: Query) -> int:
        return condition.run(db, inside=f"select count(*) from {table.sql_name} where {{}}").fetchall()[0][0]

    store.declare(())
    with store.transaction([table], ()) as db:
        is_stored = db.execute(
            "select 1 from duckdb_tables() where schema_name || '.' || table_name = ?", [name]
        ).fetchall()
        replaced = count(db, scope) if is_stored else 0
        if replaced and not len(rows) and not allow_empty:  # type: ignore[arg-type]
            raise BadData(f"{replaced:,} stored rows of {name} would be replaced by none. {EMPTYING_ADVICE}")
        if is_stored and partitions:
            # Types that hold the old rows and the new, since an insert would round 1.5 to fit a whole number.
            (counts,) = records(db.execute(f"select count(columns(*)) from {table.sql_name}"))
            with_values = ", ".join(quoted(column) for column, count in counts.items() if count)
            stored = f"select {with_values} from {table.sql_name} union all by name " if with_values else ""
            both = Query(f"{stored}select * from incoming", incoming=incoming)
            migrate(db, [_with_columns_of(db, table, both)])
            scope.run(db, inside=f"delete from {table.sql_name} where {{}}")
        else:
            create_table(db, _with_columns_of(db, table, incoming), replace=True)
        written = incoming.insert(db, table.sql_name)
        if outside := written - count(db, scope):
            raise BadData(f"{outside:,} rows for {name} lie outside the partitions being written, so none was stored.")
        figures = {"row_count": count(db, Query("true"))}
        record_loads(db, [load_row(table, Slot(None), Inputs(run_id, "", "", ""), figures, run_id)], any_stored=True)
    return written


def _with_columns_of(db: Connection, table: Table, rows: Query) -> Table:
    described = rows.run(db, inside="describe ({})").fetchall()
    # A categorical column has other values each day, and one of only nulls has no type yet.
    columns = (
        Column(name, "VARCHAR" if kind.startswith(("ENUM", '"NULL"')) else kind, "") for name, kind, *_ in described
    )
    return replace(table, columns=tuple(columns))
