"""For each table and month, a text that changes with every load of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from cityflow_assets.days import month_days
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.ledger import digest

UNDATED = ""
"""In place of a month, which is written as `2024-01`."""


class Marks:
    def __init__(self, rows: Iterable[Sequence[Any]]) -> None:
        self._texts: dict[str, dict[str, str]] = defaultdict(dict)
        self._row_counts: dict[str, dict[str, int]] = defaultdict(dict)
        for table_name, month, text, row_count in rows:
            self._texts[table_name][month], self._row_counts[table_name][month] = text, row_count

    @classmethod
    def of_loads(cls, db: Connection) -> "Marks":
        return cls(Query.from_file(__file__, "load_marks").run(db).fetchall())

    def __bool__(self) -> bool:
        return any(self._texts.values())

    def __contains__(self, table: Table) -> bool:
        return bool(self._texts[table.name])

    def whole(self, *tables: Table) -> str:
        return digest(*(f"{month} {text}" for table in tables for month, text in self._texts[table.name].items()))

    def by_month(self, *tables: Table) -> dict[str, str]:
        months = sorted({month for table in tables for month in self._texts[table.name]})
        return {month: " ".join(self._texts[table.name].get(month, "") for table in tables) for month in months}

    def row_counts(self, table: Table) -> dict[str, int]:
        return self._row_counts[table.name]


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def last_day(month: str) -> date:
    return month_days(first_day(month))[-1]
