"""What a build did to a table's rows and sums. The history, a run's summary and a dry run all display it.

The audit has left the figures in the ledger, so no table is scanned for them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import reduce
from math import isclose, isnan
from typing import NamedTuple, TypeAlias

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.ledger import Entry, Ledger
from cityflow_assets.core.roles import sums_in
from cityflow_assets.core.tables import Table

Number: TypeAlias = int | float | Decimal


class Sums(NamedTuple):
    rows: int
    figures: Mapping[str, Number]


class Total(NamedTuple):
    """None where there is no such column, or no row."""

    column: str
    before: Number | None
    after: Number | None

    @property
    def change(self) -> Number:
        return rounded(_plus(self.after or 0, -(self.before or 0))) or 0

    @property
    def has_moved(self) -> bool:
        before, after = self.before or 0, self.after or 0
        if isinstance(before, float) or isinstance(after, float):
            return not (isclose(before, after) or (isnan(before) and isnan(after)))
        return before != after


@dataclass(frozen=True)
class Change:
    table: Table
    days: Collection[date] | None
    """The values of the day column in the rows that were rebuilt, and are counted. None for the whole table."""
    rows_before: int
    rows_after: int
    totals: Sequence[Total]
    """The main one first."""

    @classmethod
    def between(
        cls, table: Table, days: Collection[date] | None, old: Mapping[Slot, Sums], new: Mapping[Slot, Sums]
    ) -> "Change":
        before, after = _added_up(old.values()), _added_up(new.values())
        names = dict.fromkeys([*table.totals[-1:], *(table.ranking or ())[1:], *after.figures, *before.figures])
        # An earlier release has recorded the sums of more columns.
        unsummed = set(table.column_names) - {each.name for each in sums_in(table)}
        totals = [
            Total(name, rounded(before.figures.get(name)), rounded(after.figures.get(name)))
            for name in names
            if name not in unsummed and (name in before.figures or name in after.figures)
        ]
        return cls(table, days, before.rows, after.rows, totals)

    @property
    def shown(self) -> Sequence[Total]:
        """The main total, and those that have moved."""
        known = (each for each in self.totals if each.before is not None or self.table.inferred)
        moved = [each for each in known if each.has_moved and self.rows_before]
        return list(dict.fromkeys([*self.totals[:1], *moved]))

    @property
    def lacks_old_sums(self) -> bool:
        """A column is new, or an earlier release did not record its sums."""
        return bool(self.rows_before) and any(each.before is None for each in self.totals)

    @property
    def has_moved(self) -> bool:
        return self.rows_before != self.rows_after or any(each.has_moved for each in self.totals)


def change_of(table: Table, before: Ledger, after: Ledger) -> Change | None:
    """None if it has not been built in between. A table that is not replaced by day counts whole."""
    old, new = before.entries(table), after.entries(table)
    if not (rebuilt := {table.row_day(slot.day) for slot, _ in old.items() ^ new.items()}):
        return None
    days = set(filter(None, rebuilt)) if None not in rebuilt and not (table.view or table.keeps_rows) else None
    old_sums, new_sums = (
        {slot: sums for slot, sums in sums_of(table, side).items() if days is None or slot.day in days}
        for side in (old, new)
    )
    return Change.between(table, days, old_sums, new_sums)


def sums_of(table: Table, entries: Mapping[Slot, Entry]) -> dict[Slot, Sums]:
    """By the day in the rows. Each day of a monthly table has the figures of its month, as of its own load."""
    in_order = sorted(entries.items(), key=lambda each: each[1].loaded_at)
    return {
        slot._replace(day=table.row_day(slot.day) or slot.day): Sums(entry.row_count, entry.sums)
        for slot, entry in in_order
        if not entry.pruned_at
    }


def rounded(number: Number | None) -> Number | None:
    """Sums of floating-point numbers differ in their last digits from one scan to the next."""
    return float(f"{number:.10g}") if isinstance(number, float) else number


def _plus(one: Number, other: Number) -> Number:
    """A column may have been floating-point before, and exact now."""
    if isinstance(one, float) or isinstance(other, float):
        return float(one) + float(other)
    return one + other


def _added_up(sums: Iterable[Sums]) -> Sums:
    """Of the figures that all have. The sums of no rows are whole numbers, whatever the columns' types."""
    filled = [each for each in sums if each.rows]
    names = [name for each in filled[:1] for name in each.figures if all(name in other.figures for other in filled)]
    figures = {name: reduce(_plus, (each.figures[name] for each in filled)) for name in names}
    return Sums(sum(each.rows for each in filled), figures)
