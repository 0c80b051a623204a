"""For each table and month, a text that changes with every load of it."""

from collections import defaultdict
from datetime import date

from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.tables import Table

UNDATED = ""
"""In place of a month, which is written as `2024-01`."""


class Marks:
    """DuckDB sums them up, which takes far less time than going through the plan's ledger."""

    def __init__(self, db: Connection) -> None:
        self._texts: dict[str, dict[str, str]] = defaultdict(dict)
        self._row_counts: dict[str, dict[str, int]] = defaultdict(dict)
        self._loaded_at: dict[str, str] = defaultdict(str)
        for name, month, text, row_count, loaded_at in Query.from_file(__file__, "load_marks").run(db).fetchall():
            self._texts[name][month], self._row_counts[name][month] = text, row_count
            self._loaded_at[name] = max(self._loaded_at[name], loaded_at)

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

    def loaded_at(self, *tables: Table) -> str:
        """The minute of their latest load, in UTC."""
        return max((self._loaded_at[table.name] for table in tables), default="")


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")
