"""Which days a report's own rows are about, so that the page and the workbook limit them alike."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import Literal, NamedTuple

from cityflow_assets.core.days import month_of
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.graph import Graph

Grain = Literal["day", "week", "month"]
WIDE_GRAINS: tuple[Grain, ...] = ("month", "week")
DATE_TYPES = ("DATE", "TIMESTAMP")


class Period(NamedTuple):
    first: date | None = None
    last: date | None = None

    def rows(self, rows: Query, day: str = "day", grain: str = "day") -> Query:
        """Those in the period; a row of a week or month is dated by its first day, which may lie before the period."""
        if not any(self):
            return rows
        first, last = self.first or date.min, self.last or date.max
        return Query(
            f"select * from all_days where {quoted(day)}::date between $period_first and $period_last",
            all_days=rows,
            period_first={"month": month_of(first), "week": first - timedelta(first.weekday())}.get(grain, first),
            period_last=last,
        )


ALL_DAYS = Period()


class Dating(NamedTuple):
    column: str
    grain: Grain


def with_declared_day(table: Table, graph: Graph) -> Table:
    """A report that cannot be built by day has no partitions, but its `day` still dates its rows."""
    return replace(table, day=graph.reports[table].spec.day) if table in graph.reports and not table.day else table


def dating_of(db: Connection, table: Table, types: Mapping[str, str]) -> Dating | None:
    """`types` has the stored columns."""
    # A later date column, such as when a customer was first seen, does not say which days a row is about.
    column = next((each for each in (table.day, *list(types)[:1]) if each and types.get(each) in DATE_TYPES), None)
    return Dating(column, _grain(db, table, column)) if column else None


def _grain(db: Connection, table: Table, column: str) -> Grain:
    """Weeks or months if every date begins one. A single date or a declared `day` must also be named so."""
    if table.monthly:
        return "month"
    named = [grain for grain in WIDE_GRAINS if grain in column.lower()]
    if column == table.day and not named:
        return "day"
    dates = Query(f"select {quoted(column)} as day from {table.sql_name}")
    ((are_months, are_weeks, are_several),) = Query.from_file(__file__, "first_days", dates=dates).run(db).fetchall()
    fits: dict[Grain, bool] = {"month": are_months, "week": are_weeks}
    return next((grain for grain in (*named, *(fits if are_several else ())) if fits[grain]), "day")
