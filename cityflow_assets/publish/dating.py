"""Which days a report's own rows are about, so that the page and the workbook limit them alike."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table

Grain = Literal["day", "week", "month"]
WIDE_GRAINS: tuple[Grain, ...] = ("month", "week")
DATE_TYPES = ("DATE", "TIMESTAMP")


class Dating(NamedTuple):
    column: str
    grain: Grain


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
