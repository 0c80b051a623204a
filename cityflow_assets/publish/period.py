"""Which days a report's own rows are about, so that the page and the workbook limit them alike."""

from datetime import date, timedelta
from typing import NamedTuple

from cityflow_assets.core.days import month_of
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Table

DATE_TYPES = ("DATE", "TIMESTAMP")


class Dating(NamedTuple):
    column: str | None = None
    grain: str = "none"
    """Or day, week or month. A row of a week or month is dated by its first day."""


class Period(NamedTuple):
    first: date | None = None
    last: date | None = None

    def rows(self, rows: Query, day: str | None, grain: str) -> Query:
        """Those that lie at least partly in the period. Undated ones all stay."""
        if not (day and any(self)) or grain == "none":
            return rows
        first, last = self.first or date.min, self.last or date.max
        return Query(
            f"select * from all_days where {quoted(day)}::date between $period_first and $period_last",
            all_days=rows,
            period_first={"month": month_of(first), "week": first - timedelta(first.weekday())}.get(grain, first),
            period_last=last,
        )


ALL_DAYS = Period()


def dating_of(db: Connection, stored: Table) -> Dating:
    """By weeks or months if every date begins one. A single date or a declared `day` must also be named so."""
    # A later date column, such as when a customer was first seen, does not say which days a row is about.
    column = stored.day or stored.columns[0].name
    if stored.column(column).type not in DATE_TYPES:
        return Dating()
    named = [grain for grain in ("month", "week") if grain in column.lower()]
    if stored.monthly or (stored.day and not named):
        return Dating(column, "month" if stored.monthly else "day")
    dates = Query(f"select {quoted(column)} as day from {stored.sql_name}")
    ((are_months, are_weeks, are_several),) = Query.from_file(__file__, "first_days", dates=dates).run(db).fetchall()
    fits = {"month": are_months, "week": are_weeks}
    return Dating(column, next((grain for grain in (*named, *(fits if are_several else ())) if fits[grain]), "day"))
