"""A read-only connection to the warehouse, with temporary tables for the rows that a trace has found so far."""

from collections.abc import Collection, Iterable
from datetime import date
from itertools import count

from cityflow_assets.core.days import stretches
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Table
from cityflow_assets.store.schema import as_declared, stored_columns

Days = Collection[date] | None
"""None stands for all."""


class Workspace:
    def __init__(self, db: Connection) -> None:
        self.db, self._stored, self._numbers = db, stored_columns(db), count()

    def rows(self, table: Table, days: Days = None) -> Query:
        """With the declared columns. One that is not stored yet is null."""
        if (stored := self._stored.get(table.name.lower())) is None:
            raise CityFlowError(f"{table.name} is not built yet; `cityflow run` builds it.")
        condition = on_days(quoted(table.day), days) if table.day and not table.monthly else "true"
        return Query(f"select {as_declared(table, stored)} from {table.sql_name} where {condition}")

    def keep(self, rows: Query) -> Query:
        name = f"traced_{next(self._numbers)}"
        rows.run(self.db, inside=f"create temp table {name} as ({{}})")
        return Query(f"select * from temp.{name}")

    def days(self, rows: Query, column: str) -> list[date]:
        distinct = f"select distinct {quoted(column)}::date from ({{}}) order by 1"
        return [day for (day,) in rows.run(self.db, inside=distinct).fetchall() if day]


def on_days(column: str, days: Days) -> str:
    """As literals, so that each table of one query can have days of its own."""
    if days is None:
        return "true"
    if not (runs := stretches(days)):
        return "false"
    within = f"{column} between date '{runs[0][0]}' and date '{runs[-1][-1]}'"
    listed = ", ".join(f"date '{day}'" for day in sorted(days))
    return f"{within} and {column} in ({listed})" if len(runs) > 1 else within


def stacked(parts: Iterable[Query]) -> Query:
    named = {f"stacked_{index}": each for index, each in enumerate(parts)}
    return Query(" union ".join(f"select * from {name}" for name in named), **named)
