"""A table as it is stored, which after an edit or a failed build need not be as it is declared."""

from dataclasses import replace

from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.roles import is_number
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.store.export import column_types


def as_stored(db: Connection, table: Table, sql_name: str | None = None) -> Table:
    """With the columns that it has. Its key, day, totals and ranking stay only where those columns fit them."""
    types = column_types(db, Query(f"from {sql_name or table.sql_name}"))
    # A sum of whole numbers is one of them.
    columns = tuple(Column(name, kind.replace("HUGEINT", "BIGINT"), "") for name, kind in types.items())
    numbers = {each.name for each in columns if is_number(each)}
    return replace(
        Table(table.name, table.description, columns, monthly=table.monthly, sums=table.sums, order=table.order),
        key=table.key if types.keys() >= set(table.key) else (),
        day=table.day if types.get(str(table.day)) == "DATE" else None,
        totals=tuple(name for name in table.totals if name in numbers),
        ranking=table.ranking if table.ranking and table.ranking[0] in types and table.ranking[1] in numbers else None,
    )
