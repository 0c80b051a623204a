"""Compares a table's rows in a draft with the stored ones, by value."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

from cityflow_assets.core.batch import Batch, Slot
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.roles import PLACES, figures_of, is_number, sums_in
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.engine.changes import Change, Sums, Total, rounded

MOST_MOVERS = 10
ROWS_AT_ONCE = 1_000_000
"""Their hashes are held in NumPy, whose memory is outside the memory_limit setting."""
BUCKETS = 2**18
ROWS = "rows"
"""Stands for a column where it is the number of a key's rows that moves."""
SIDE = "compared_side"
FLOATS = ("FLOAT", "DOUBLE")


class Mover(NamedTuple):
    key: Mapping[str, Any]
    label: str
    total: Total


@dataclass(frozen=True)
class TableChange:
    totals: Change
    added: int
    removed: int
    changed: int
    movers: Sequence[Mover]
    new_columns: Sequence[str]
    lost_columns: Sequence[str]

    @property
    def is_change(self) -> bool:
        return any((self.added, self.removed, self.changed, self.new_columns, self.lost_columns))


def compare_rows(db: Connection, totals: Change, real_name: str) -> TableChange:
    table = totals.table
    new = as_stored(db, table, table.sql_name)
    old = as_stored(db, table, real_name) if totals.rows_before else None
    sides = _Sides(db, totals, new, old, real_name)
    counts = sides.row_changes() if old and totals.rows_after else (totals.rows_after, totals.rows_before, 0)
    new_columns = [name for name in new.column_names if old and name not in old.column_names]
    # Any other table keeps the columns that are no longer declared, and may lack those that no load has had values for.
    lost_columns = [name for name in (old or new).column_names if name not in new.column_names and table.inferred]
    new_columns = [name for name in new_columns if name in table.column_names and not table.column(name).on_demand]
    movers = sides.movers(has_other_keys=any(counts[:2])) if any(counts) else []
    return TableChange(totals, *counts, movers, new_columns, lost_columns)


def scanned_change(db: Connection, table: Table, days: Collection[date] | None, real_name: str | None) -> Change:
    """For a table whose figures are not in the ledger. Without a `real_name`, it is new."""
    days = set(filter(None, map(table.row_day, days))) if days and table.day and not table.keeps_rows else None

    def sums(sql_name: str) -> dict[Slot, Sums]:
        stored = as_stored(db, table, sql_name)
        names, day = [each.name for each in sums_in(stored)], quoted(stored.day) if stored.day else "null::date"
        figures = "".join(f", coalesce(sum({quoted(name)}), 0)" for name in names)
        within = f"list_contains($days, {day})" if days and stored.day else "true"
        scan = Query(
            f"select {day}, count(*){figures} from {sql_name} where {within} group by 1", days=list(days or ())
        )
        return {
            Slot(day): Sums(count, dict(zip(names, own, strict=True))) for day, count, *own in scan.run(db).fetchall()
        }

    return Change.between(table, days, sums(real_name) if real_name else {}, sums(table.sql_name))


def as_stored(db: Connection, table: Table, sql_name: str) -> Table:
    """The table with the columns that it has, which need not be those that are declared now."""
    types = {name: kind for name, kind, *_ in db.execute(f"describe {sql_name}").fetchall()}
    return replace(
        Table(table.name, "", tuple(Column(name, kind, "") for name, kind in types.items())),
        key=table.key if types.keys() >= set(table.key) else (),
        day=table.day if types.get(str(table.day)) == "DATE" else None,
        totals=tuple(name for name in table.totals if name in types),
        ranking=table.ranking if types.keys() >= set(table.ranking or ()) else None,
        sums=table.sums,
    )


@dataclass(frozen=True)
class _Sides:
    db: Connection
    totals: Change
    new: Table
    old: Table | None
    real_name: str

    def row_changes(self) -> tuple[int, int, int]:
        counts = []
        for days in self._few_days_at_a_time():
            hashed = self._hashed(days)
            if days or self.totals.rows_before + self.totals.rows_after <= ROWS_AT_ONCE:
                hashed = _suspects(self.db, hashed)
            counts += Query.from_file(__file__, "row_changes", hashed_rows=hashed).run(self.db).fetchall()
        added, removed, changed = map(sum, zip(*counts, strict=True))
        return added, removed, changed

    def movers(self, *, has_other_keys: bool) -> list[Mover]:
        """By the first figure that moves at all: that of the ranking, a total, any other, or the number of rows."""
        table, figures = self.totals.table, self._figures
        # A raw or validated row is its own key, and may be private. Its day is neither.
        is_by_day = table.schema in ("raw", "validated") or table.is_private
        key = [name for name in ([table.day] if is_by_day else self._identity) if name in self._shared]
        label = table.ranking[0] if table.ranking and table.ranking[0] in self._shared and not is_by_day else None
        wanted = [*(table.ranking or ())[1:], *reversed(table.totals), *figures]
        summed = {each.name for each in sums_in(table)}.intersection(figures)
        in_order = [name for name in dict.fromkeys(wanted) if name in summed]
        counted = [ROWS] * has_other_keys
        candidates = [*counted, *in_order] if is_by_day else [*in_order, *counted]
        for name in [*candidates, *(each for each in figures if each not in in_order)] if key else ():
            if found := list(self._movers(list(map(str, key)), label, name)):
                return found
        return []

    def _movers(self, key: Sequence[str], label: str | None, figure: str) -> Iterator[Mover]:
        is_column = figure in self._figures
        keyed = Query(
            f"select {SIDE} as side, row({', '.join(map(quoted, key))}) as row_key,"
            f" {quoted(label) if label else 'null'} as label, {quoted(figure) if is_column else 1} as figure"
            " from both_sides",
            both_sides=self._both(sorted(self.totals.days or ())),
        )
        is_exact = not is_column or not self._types(figure) & set(FLOATS)
        movers = Query.from_file(__file__, "movers", keyed_rows=keyed, is_exact=is_exact, most=MOST_MOVERS)
        for values, name, before, after in movers.run(self.db).fetchall():
            named = ({label: name} if label else {}) | dict(zip(key, values, strict=True))
            words = (
                value for column, value in named.items() if not (label and column != label and column.endswith("_id"))
            )
            text = ", ".join("(empty)" if value is None else str(value) for value in words)
            yield Mover(named, text, Total(figure, rounded(before), rounded(after)))

    @cached_property
    def _shared(self) -> list[str]:
        """The columns that are compared. A row is the same row in another file or on another line."""
        is_from_file = self.totals.table.schema in ("raw", "validated")
        names = (name for name in self.new.column_names if name in (self.old or self.new).column_names)
        return [name for name in names if not (is_from_file and name in PLACES)]

    @cached_property
    def _figures(self) -> list[str]:
        old = {each.name for each in figures_of(self.old or self.new)}
        return [each.name for each in figures_of(self.new) if each.name in old]

    @cached_property
    def _identity(self) -> list[str]:
        """The key or, without one, all but the figures."""
        table = self.totals.table
        if table.key and set(table.key) <= set(self._shared):
            return list(table.key)
        return [name for name in self._shared if name not in self._figures and name != "is_complete"]

    def _types(self, name: str) -> set[str]:
        return {each.column(name).type for each in (self.old or self.new, self.new)}

    def _hashed(self, days: Sequence[date]) -> Query:
        """The columns that are mostly absent have a hash of their own, which is then worked out only once."""
        seldom = {each.name for each in self.totals.table.columns if each.on_demand}

        def hash_of(names: Sequence[str]) -> str:
            usual, rare = (
                [self._comparable(name) for name in names if (name in seldom) == each] for each in (False, True)
            )
            return _hash([_hash(rare), *usual])

        values = [name for name in self._shared if name not in self._identity]
        hashes = f"{hash_of(self._identity)} as identity, {hash_of(values)} as content"
        return Query(f"select {SIDE} as side, {hashes} from both_sides", both_sides=self._both(days))

    def _comparable(self, name: str) -> str:
        """A report's sums of floating-point numbers differ in their last digits from one build to the next."""
        is_sum = self.totals.table.schema == "reports" and self._types(name) & set(FLOATS)
        return f"printf('%.10g', {quoted(name)})" if is_sum else quoted(name)

    def _both(self, days: Sequence[date]) -> Query:
        """The old rows with a side of -1, and the new with 1. A column whose kind has changed is compared as text."""
        sides = [self.new, *filter(None, [self.old])]
        values = ", ".join(
            quoted(name)
            if len(self._types(name)) == 1 or all(is_number(each.column(name)) for each in sides)
            else f"{quoted(name)}::varchar as {quoted(name)}"
            for name in self._shared
        )
        selects = []
        for side, stored, name in zip((1, -1), sides, (self.totals.table.sql_name, self.real_name), strict=False):
            day = quoted(str(stored.day))
            within = f"{day} between $first_day and $last_day and list_contains($skipped_days, {day}) is not true"
            selects.append(
                f"select {side} as {SIDE}, {values} from {name} where {within if days and stored.day else 'true'}"
            )
        return Query(" union all ".join(selects), **Batch(tuple(days)).values)

    def _few_days_at_a_time(self) -> Iterator[list[date]]:
        days, rows = list[date](), 0
        for day in sorted(self.totals.days or ()):
            if days and rows + self.totals.rows_by_day.get(day, 0) > ROWS_AT_ONCE:
                yield days
                days, rows = [], 0
            days.append(day)
            rows += self.totals.rows_by_day.get(day, 0)
        yield days


def _hash(values: Sequence[str]) -> str:
    return f"hash({', '.join(values) or 0})"


def _suspects(db: Connection, hashed: Query) -> Query:
    """The rows of the buckets whose checksums differ. They are few, and matching all rows takes five times as long."""
    import numpy as np
    import pyarrow as pa

    rows = hashed.run(db, inside="select *, hash(identity, content) as checksum from ({})").fetchnumpy()
    buckets, sums = (rows["identity"] % BUCKETS).astype(np.intp), np.zeros(BUCKETS, np.int64)
    np.add.at(sums, buckets, rows["checksum"].view(np.int64) * rows["side"])
    differs = (sums != 0)[buckets]
    return Query(
        "select * from suspect_rows", suspect_rows=pa.table({name: each[differs] for name, each in rows.items()})
    )
