"""A large report in date order is cut into pieces, so that a new day does not cost the whole history."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby, takewhile
from typing import Any

from cityflow_assets.days import next_month
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.marks import UNDATED, Marks, first_day
from cityflow_assets.warehouse.export import column_types
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.steps import Step

LARGE_ROWS = 200_000


def in_order(table: Table, condition: str = "true", **values: Any) -> Query:
    # A model whose rebuild has failed may not have the columns of its new key.
    order = ", ".join(map(quoted, () if table.inferred else table.key)) or "all"
    return Query(f"select * from {table.sql_name} where {condition} order by {order}", **values)


@dataclass(frozen=True)
class Pieces:
    """There are none for a table that is written whole."""

    column: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    """In order, by each piece's last month, a text that changes with its rows."""

    def __bool__(self) -> bool:
        return bool(self.marks)

    def kept(self, old_marks: Mapping[str, str]) -> int:
        """How many pieces at the start are as they were."""
        pairs = zip(self.marks.items(), old_marks.items(), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    def start(self, index: int) -> date:
        return next_month(first_day(list(self.marks)[index - 1])) if index else date.min

    def rows(self, table: Table, first: int, end: int) -> Query:
        within = f"{quoted(self.column)} >= $start and {quoted(self.column)} < $end"
        return in_order(table, within, start=self.start(first), end=self.start(end))


def pieces_of(db: Connection, table: Table, step: Step, marks: Marks) -> Pieces:
    """A piece for each month of the latest year, and for each year before it."""
    is_by_day = table.key[:1] == (table.day,) and table.strategy == "time_interval" and not table.inferred
    column, sources = (table.month_by, step.deps) if table.view else (table.day if is_by_day else None, (table,))
    if not column or all(sum(marks.row_counts(each).values()) < LARGE_ROWS for each in sources):
        return Pieces()
    if UNDATED in (months := marks.by_month(*sources)):
        return Pieces()
    views = db.execute("select sql from duckdb_views() where schema_name = 'reports' order by view_name").fetchall()
    shape = str((table.key, column_types(db, in_order(table)), views if table.view else ""))
    latest_year = max(months)[:4]
    pieces = (list(own) for _, own in groupby(months, lambda month: month if month >= latest_year else month[:4]))
    return Pieces(column, {own[-1]: digest(shape, *(f"{month} {months[month]}" for month in own)) for own in pieces})
