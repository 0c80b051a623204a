"""Each table's rows and sums before and after a run, for the summary of a real run and of a dry run alike.

They come from the ledger, where the audit has left them. A table is scanned only if the ledger cannot tell.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import reduce
from math import isclose, isnan
from typing import NamedTuple, TypeAlias

import duckdb

from cityflow_assets.graph.graph import Graph
from cityflow_assets.model.batch import Batch, Slot
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.roles import figures_of, is_average
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.planner import Run
from cityflow_assets.warehouse.steps import Request, Step
from cityflow_assets.warehouse.store import Store

Number: TypeAlias = int | float | Decimal


class Sums(NamedTuple):
    rows: int
    figures: Mapping[str, Number]


ByDay: TypeAlias = Mapping[date | None, Sums]


class Total(NamedTuple):
    """None where there is no such column, or no row."""

    column: str
    before: Number | None
    after: Number | None

    @property
    def change(self) -> Number:
        return rounded(_plus(self.after or 0, -(self.before or 0)))

    @property
    def has_moved(self) -> bool:
        before, after = self.before or 0, self.after or 0
        if isinstance(before, float) or isinstance(after, float):
            return not (isclose(before, after) or (isnan(before) and isnan(after)))
        return before != after


@dataclass(frozen=True)
class TableTotals:
    table: Table
    days: Collection[date] | None
    """The values of the day column in the rows that were rebuilt, and are counted. None for the whole table."""
    rows_by_day: Mapping[date | None, int]
    """The rows before and after together, to size a comparison."""
    rows_before: int
    rows_after: int
    totals: Sequence[Total]
    """The main one first."""

    @property
    def shown(self) -> Sequence[Total]:
        """The main total, and those that have moved. An average is shown only if nothing else tells of a change."""
        moved = [each for each in self.totals if each.has_moved and self.rows_before]
        telling = [each for each in moved if not is_average(self.table, each.column)] or moved
        main = [each for each in self.totals[:1] if not is_average(self.table, each.column)]
        return list(dict.fromkeys([*main, *telling]))

    @property
    def has_moved(self) -> bool:
        return self.rows_before != self.rows_after or any(each.has_moved for each in self.totals)


class Totals:
    def __init__(self, store: Store, graph: Graph, *, every_table: bool = False) -> None:
        """Helpers, and the reports that only feed others, are left out unless `every_table` is wanted."""
        self._store, self._graph, self._every_table = store, graph, every_table
        self._ledgers: dict[Step, Ledger] = {}
        self._scans: dict[Table, ByDay] = {}

    def note(self, runs: Sequence[Run]) -> None:
        """Call this before runs start. A view changes along with its inputs, so all those downstream are noted too."""
        own = {step for run in runs for step in run.steps}
        views = (step for step in self._graph.downstream(own, lambda _: True) if any(each.view for each in step.tables))
        if not (steps := {*own, *views} - self._ledgers.keys()):
            return
        ledger = self._store.ledger({table for step in steps for table in (*step.deps, *step.tables)})
        self._ledgers |= dict.fromkeys(steps, ledger)
        unknown = [
            table
            for step in steps
            if step in own or ledger.entries(step.main)
            for table in self._tables(step)
            if not self._tells(ledger, step, table, {day for run in runs if step in run.steps for day in run.days})
        ]
        self._scans |= self._scan(dict.fromkeys(unknown))

    def compare(self, steps: Iterable[Step], ledger: Ledger) -> list[TableTotals]:
        """The tables of these steps that have been rebuilt since they were noted. `ledger` is the present one."""
        compared: dict[Table, tuple[Step, set[date] | None]] = {}
        for step in (each for each in steps if each in self._ledgers):
            rebuilt = _rebuilt_days(self._ledgers[step], ledger, step.main)
            has_new_inputs = any(_rebuilt_days(self._ledgers[step], ledger, table) for table in step.deps)
            codes = {entry.inputs.code for entry in ledger.entries(step.main).values()}
            for table in self._tables(step):
                # A daily view has its new SQL as soon as its pipeline is run, even if its checks then fail.
                has_new_sql = table.day and table in self._scans and codes != {step.code}
                if rebuilt or (table.view and (has_new_sql or (has_new_inputs and codes))):
                    compared[table] = step, _row_days(step, table, rebuilt)
        scans = self._scan(
            {
                table: days
                for table, (step, days) in compared.items()
                if not self._tells(ledger, step, table, days or ())
            }
        )
        return [
            _compared(
                table, days, _sums(self._scans, self._ledgers[step], table, days), _sums(scans, ledger, table, days)
            )
            for table, (step, days) in compared.items()
        ]

    def _tables(self, step: Step) -> list[Table]:
        return [table for table in step.tables if self._every_table or not (table.companion or table.intermediate)]

    def _tells(self, ledger: Ledger, step: Step, table: Table, days: Collection[date]) -> bool:
        """Whether the ledger has the table's present rows and sums, on these days or else on all."""
        if not ledger.entries(table) or ledger.entries(step.main).keys() - ledger.entries(table).keys():
            return False
        if table.companion or table.monthly or (step.daily and not _is_replaced_by_day(table)):
            return False
        if table.view:
            inputs = step.inputs(Request(step, self._store, self._store.settings, ledger, ()))
            if not step.is_fresh(ledger, Slot(None), inputs[Slot(None)]):
                return False
        names = {each.name for each in figures_of(table)}
        entries = (
            entry for slot, entry in ledger.entries(table).items() if not days or not slot.day or slot.day in days
        )
        return all(names <= entry.sums.keys() for entry in entries)

    def _scan(self, tables: Mapping[Table, Collection[date] | None]) -> dict[Table, ByDay]:
        if not (tables and self._store.exists()):
            return {}
        with self._store.read() as db:
            return {table: _scanned(db, table, days) for table, days in tables.items()}


def _scanned(db: Connection, table: Table, days: Collection[date] | None) -> ByDay:
    """A table that is not stored yet has no rows. Nor has a view that cannot be read; its own run says why."""
    try:
        stored = as_stored(db, table, table.sql_name)
        names = [each.name for each in figures_of(stored)]
        sums = "".join(f", coalesce(sum({quoted(name)}), 0)" for name in names)
        rows = Batch(tuple(sorted(days or ()))).rows(stored)
        day = quoted(stored.day) if stored.day else "null::date"
        found = Query(f"select {day}, count(*){sums} from scanned group by 1", scanned=rows).run(db).fetchall()
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        return {}
    return {day: Sums(count, dict(zip(names, figures, strict=True))) for day, count, *figures in found}


def as_stored(db: Connection, table: Table, sql_name: str) -> Table:
    """The table with the columns that it has, which need not be those that are declared now."""
    types = {name: kind for name, kind, *_ in db.execute(f"describe {sql_name}").fetchall()}
    return replace(
        Table(table.name, "", tuple(Column(name, kind, "") for name, kind in types.items())),
        key=table.key if types.keys() >= set(table.key) else (),
        day=table.day if types.get(str(table.day)) == "DATE" else None,
        totals=tuple(name for name in table.totals if name in types),
        sums=table.sums,
    )


def rounded(number: Number) -> Number:
    """Sums of floating-point numbers differ in their last digits from one scan to the next."""
    return float(f"{number:.10g}") if isinstance(number, float) else number


def _plus(one: Number, other: Number) -> Number:
    """A column may have been floating-point before, and exact now."""
    if isinstance(one, float) or isinstance(other, float):
        return float(one) + float(other)
    return one + other


def _is_replaced_by_day(table: Table) -> bool:
    return bool(table.day) and table.strategy == "time_interval" and not table.view


def _rebuilt_days(before: Ledger, after: Ledger, table: Table) -> set[date | None]:
    return {slot.day for slot, _ in before.entries(table).items() ^ after.entries(table).items()}


def _row_days(step: Step, table: Table, rebuilt: Collection[date | None]) -> set[date] | None:
    if not (step.daily and _is_replaced_by_day(table)) or None in rebuilt:
        return None
    return set(filter(None, map(table.row_day, rebuilt)))


def _sums(scans: Mapping[Table, ByDay], ledger: Ledger, table: Table, days: Collection[date] | None) -> ByDay:
    if table in scans:
        return scans[table]
    parts: dict[date | None, list[Sums]] = {}
    for slot, entry in ledger.entries(table).items():
        if (days is None or slot.day in days) and not entry.pruned_at:
            parts.setdefault(slot.day, []).append(Sums(entry.row_count, entry.sums))
    return {day: _added_up(sums) for day, sums in parts.items()}


def _added_up(sums: Iterable[Sums]) -> Sums:
    """Of the figures that all have. The sums of no rows are whole numbers, whatever the columns' types."""
    filled = [each for each in sums if each.rows]
    names = [name for each in filled[:1] for name in each.figures if all(name in other.figures for other in filled)]
    figures = {name: reduce(_plus, (each.figures[name] for each in filled)) for name in names}
    return Sums(sum(each.rows for each in filled), figures)


def _compared(table: Table, days: Collection[date] | None, old: ByDay, new: ByDay) -> TableTotals:
    old, new = ({day: sums for day, sums in side.items() if days is None or day in days} for side in (old, new))
    before, after = _added_up(old.values()), _added_up(new.values())
    main = [*table.totals[-1:], *(table.ranking or ())[1:]]
    names = dict.fromkeys([*main, *after.figures, *before.figures])
    figures = [{name: rounded(value) for name, value in side.figures.items()} for side in (before, after)]
    totals = [
        Total(name, *(side.get(name) for side in figures)) for name in names if any(name in side for side in figures)
    ]
    sizes = {day: sum(side[day].rows for side in (old, new) if day in side) for day in {*old, *new}}
    return TableTotals(table, days, sizes, before.rows, after.rows, totals)
