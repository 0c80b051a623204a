"""A batch is what a step writes in one transaction: some days, mostly of one month, for some parts."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from cityflow_assets.core.days import clock_changes, day_range, month_of, next_month
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.tables import Table

WHOLE = ""
"""The only part of a table whose days are not split."""
MOST_DAYS_BACK = 100_000


class Slot(NamedTuple):
    """The smallest thing that is loaded and tracked. Without a day, it is an unpartitioned table."""

    day: date | None
    part: str = WHOLE


@dataclass(frozen=True)
class Batch:
    days: tuple[date, ...] = ()
    """In order. Empty for an unpartitioned step, which reads and writes whole tables."""
    parts: tuple[str, ...] = (WHOLE,)
    split_by: str | None = None
    """The column that `parts` are values of."""

    @cached_property
    def skipped_days(self) -> list[date]:
        """Days between the first and the last that are to be left as they are."""
        return sorted(set(day_range(self.days[0], self.days[-1])) - set(self.days)) if self.days else []

    @cached_property
    def values(self) -> dict[str, Any]:
        """What every SELECT may refer to."""
        if not self.days:
            return {}
        first = self.days[0]
        forward, back = clock_changes(first.year)
        return {
            "first_day": first,
            "last_day": self.days[-1],
            "month": month_of(first),
            "next_month": next_month(first),
            "skipped_days": self.skipped_days,
            "clocks_forward": forward,
            "clocks_back": back,
            "parts": list(self.parts),
            **{f"part_{index}": part for index, part in enumerate(self.parts)},
        }

    def covers(self, table: Table, *, whole_month: bool = False) -> str:
        """The SQL condition for a table's rows that belong to this batch."""
        conditions = []
        if table.day and self.days:
            day = quoted(table.day)
            if table.monthly:
                conditions.append(f"{day} between $month and $last_day")
            elif whole_month:
                conditions.append(f"{day} >= $month and {day} < $next_month")
            else:
                conditions += [f"{day} between $first_day and $last_day", self.not_skipped(table)]
        if self.splits(table):
            # Cast to the column's own type, or DuckDB would turn each row's value into text to compare.
            column = table.column(str(table.part))
            parts = ", ".join(f"$part_{index}::{column.type}" for index in range(len(self.parts)))
            conditions.append(f"{quoted(column.name)} in ({parts})")
        return " and ".join(conditions) or "true"

    def not_skipped(self, table: Table) -> str:
        if table.day and self.skipped_days and not table.monthly:
            return f"list_contains($skipped_days, {quoted(table.day)}) is not true"
        return "true"

    def splits(self, table: Table) -> bool:
        return table.part is not None and table.part == self.split_by

    def rows(self, table: Table, *, whole_month: bool = False, lookback: float = 0) -> Query:
        """A table's stored rows in this batch and `lookback` days before."""
        condition = self.covers(table, whole_month=whole_month)
        if lookback and table.day and self.days:
            start = f"$first_day - {int(min(lookback, MOST_DAYS_BACK))}"
            condition = f"{quoted(table.day)} between {start} and $last_day"
        return Query(f"select {table.column_list} from {table.sql_name} where {condition}", **self.values)
