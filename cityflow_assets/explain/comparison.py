"""Compares a table's rows in a draft with the stored ones, by value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from cityflow_assets.core.batch import Batch, Slot
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.roles import PLACES, figures_of, is_number, sums_in
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.changes import Change, Sums, Total, rounded
from cityflow_assets.publish.stored import as_stored
from cityflow_assets.store.export import FLOATS

MOST_MOVERS = 10
ROWS_AT_ONCE = 2_000_000
"""The hashes of more would spill to disk."""
ROWS = "rows"
"""Stands for a column where it is the number of a key's rows that moves."""
SIDE = "compared_side"


class Mover(NamedTuple):
    key: Mapping[str, Any]
    label: str
    total: Total


def scanned_change(db: Connection, table: Table, days: Collection[date] | None, real_name: str | None) -> Change:
    """For a table whose figures are not in the ledger. Without a `real_name`, it is new."""
    days = set(filter(None, map(table.row_day, days))) if days and table.day and not table.keeps_rows else None

    def sums(sql_name: str) -> dict[Slot, Sums]:
        stored = as_stored(db, table, sql_name)
        names = [each.name for each in sums_in(stored)]
        figures = "".join(f", coalesce(sum({quoted(name)}), 0)" for name in names)
        rows = _rows(stored, sql_name, sorted(days or ()))
        ((count, *own),) = rows.run(db, inside=f"select count(*){figures} from ({{}})").fetchall()
        return {Slot(None): Sums(count, dict(zip(names, own, strict=True)))}

    return Change.between(table, days, sums(real_name) if real_name else {}, sums(table.sql_name))


class Comparison:
    def __init__(self, db: Connection, change: Change, real_name: str, gained: int | None = None) -> None:
        """`gained` is the number of new rows, if it is known and no row can have changed."""
        self.change, self.table, self._db, self._days = change, change.table, db, sorted(change.days or ())
        table, self._names = change.table, (change.table.sql_name, real_name)
        self._sides = [as_stored(db, table, name) for name in self._names[: 1 + bool(change.rows_before)]]
        new, old = self._sides[0], self._sides[-1]
        # Unless its columns are inferred, a table keeps those that are no longer declared, and may lack those that no
        # load has had values for.
        usual = [each.name for each in table.columns if not each.on_demand]
        self.new_columns = [name for name in new.column_names if name in usual and name not in old.column_names]
        self.lost_columns = [name for name in old.column_names if table.inferred and name not in new.column_names]
        # A row is the same row in another file or on another line.
        ignored = PLACES if table.schema in ("raw", "validated") else ()
        self._shared = [name for name in new.column_names if name in old.column_names and name not in ignored]
        old_figures = {each.name for each in figures_of(old)}
        self._figures = [each.name for each in figures_of(new) if each.name in old_figures]
        labels = [name for name in self._shared if name not in (*self._figures, "is_complete")]
        self._identity = list(table.key) if table.key and set(table.key) <= set(self._shared) else labels
        counts = self._count(gained) if change.rows_before and change.rows_after else None
        self.added, self.removed, self.changed = counts or (change.rows_after, change.rows_before, 0)
        self.movers = self._first_movers() if self.added or self.removed or self.changed else []

    @property
    def is_change(self) -> bool:
        return any((self.added, self.removed, self.changed, self.new_columns, self.lost_columns))

    def _count(self, gained: int | None) -> tuple[int, ...]:
        """The rows that are added, removed and changed."""
        if gained is not None:
            return gained, self.change.rows_before + gained - self.change.rows_after, 0
        values = [name for name in self._shared if name not in self._identity]
        hashes = f"select {SIDE} as side, {self._hash(self._identity)} as identity, {self._hash(values)} as content"
        days, rows = self._days, self.change.rows_before + self.change.rows_after
        size, counts = max(1, len(days) * ROWS_AT_ONCE // max(1, rows)), []
        for start in range(0, len(days) or 1, size):
            hashed = Query(f"{hashes} from both_sides", both_sides=self._both(days[start : start + size]))
            counts += Query.from_file(__file__, "row_changes", hashed_rows=hashed).run(self._db).fetchall()
        return tuple(map(sum, zip(*counts, strict=True)))

    def _hash(self, names: Sequence[str]) -> str:
        """The columns that are mostly absent come first, since DuckDB hashes leading constants only once."""
        seldom = {each.name for each in self.table.columns if each.on_demand}
        values = (
            # A report's sums of floating-point numbers differ in their last digits from one build to the next.
            f"printf('%.10g', {quoted(name)})"
            if self.table.schema == "reports" and self._is_float(name)
            else quoted(name)
            for name in sorted(names, key=lambda name: name not in seldom)
        )
        return f"hash({', '.join(values) or 0})"

    def _first_movers(self) -> list[Mover]:
        """By the first figure that moves at all: that of the ranking, a total, any other, or the number of rows."""
        table, figures = self.table, self._figures
        # A raw or validated row is its own key, and may be private. Its day is neither.
        is_by_day = table.schema in ("raw", "validated") or table.is_private
        key = [name for name in ([str(table.day)] if is_by_day else self._identity) if name in self._shared]
        label = table.ranking[0] if table.ranking and table.ranking[0] in self._shared and not is_by_day else None
        summed = {each.name for each in sums_in(table)}.intersection(figures)
        sums = [name for name in (*(table.ranking or ())[1:], *reversed(table.totals), *figures) if name in summed]
        counted = [ROWS] * bool(self.added or self.removed)
        candidates = dict.fromkeys([*counted, *sums, *figures] if is_by_day else [*sums, *counted, *figures])
        return next(filter(None, (list(self._movers(key, label, name)) for name in candidates if key)), [])

    def _movers(self, key: Sequence[str], label: str | None, figure: str) -> Iterator[Mover]:
        is_column, columns = figure in self._figures, ", ".join(map(quoted, key))
        keyed = Query(
            f"select {SIDE} as side, row({columns}) as row_key, any_value({quoted(label) if label else 0}) as label,"
            f" sum({quoted(figure) if is_column else 1}) as figure from both_sides group by {SIDE}, {columns}",
            both_sides=self._both(self._days),
        )
        is_exact = not (is_column and self._is_float(figure))
        movers = Query.from_file(__file__, "movers", keyed_rows=keyed, is_exact=is_exact, most=MOST_MOVERS)
        for values, name, before, after in movers.run(self._db).fetchall():
            named = ({label: name} if label else {}) | dict(zip(key, values, strict=True))
            words = (
                value for column, value in named.items() if not (label and column != label and column.endswith("_id"))
            )
            text = ", ".join("(empty)" if value is None else str(value) for value in words)
            yield Mover(named, text, Total(figure, rounded(before), rounded(after)))

    def _is_float(self, name: str) -> bool:
        return any(each.column(name).type in FLOATS for each in self._sides)

    def _both(self, days: Sequence[date]) -> Query:
        """The new rows with a side of 1, and the old with -1. A column whose kind has changed is compared as text."""

        def value(name: str) -> str:
            columns = [each.column(name) for each in self._sides]
            is_alike = columns[0].type == columns[-1].type or all(map(is_number, columns))
            return quoted(name) if is_alike else f"{quoted(name)}::varchar as {quoted(name)}"

        sides = zip(("new_rows", "old_rows"), self._sides, self._names, strict=False)
        rows = {side: _rows(stored, name, days) for side, stored, name in sides}
        values = ", ".join(map(value, self._shared))
        selects = (f"select {sign} as {SIDE}, {values} from {side}" for sign, side in zip((1, -1), rows, strict=False))
        return Query(" union all ".join(selects), **rows)


def _rows(stored: Table, sql_name: str, days: Sequence[date]) -> Query:
    """Of these values of its day column, or without any, all."""
    batch = Batch(tuple(days))
    return Query(f"from {sql_name} where {batch.covers(replace(stored, monthly=False))}", **batch.values)
