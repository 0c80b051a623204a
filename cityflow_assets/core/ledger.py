"""The warehouse's memory: what each stored day was built from, and how its checks went."""

from __future__ import annotations

import hashlib
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache, lru_cache
from itertools import accumulate, product
from typing import Any, NamedTuple, TypeAlias

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.roles import sums_in
from cityflow_assets.core.tables import Column, Table

_TABLE_NAME = Column("table_name", "VARCHAR", "The table, as `schema.table`.")
_DAY = Column("day", "DATE", "The partition; null for an unpartitioned table.")
_RUN_ID = Column("run_id", "VARCHAR", "The Dagster run.")

LOADS = Table(
    "meta.loads",
    "What each stored day was built from. It is written in the same transaction as the rows.",
    (
        _TABLE_NAME,
        _DAY,
        Column("part", "VARCHAR", "The part of the day, such as a taxi type; empty if days are not split."),
        Column("source", "VARCHAR", "Digest of the source's content."),
        Column("settings", "VARCHAR", "The settings that affect the rows, as JSON."),
        Column("code", "VARCHAR", "Digest of the SQL and the table declarations."),
        Column("upstream", "VARCHAR", "Digest of the upstream loads that were read."),
        Column("row_count", "BIGINT", "Rows stored."),
        Column("totals", "VARCHAR", "Sums of the table's money and count columns, as JSON."),
        _RUN_ID,
        Column("loaded_at", "TIMESTAMP", "When the load committed, in UTC."),
        Column("source_file", "VARCHAR", "The file that the rows come from, if it is just one, as for trips."),
        Column("pruned_at", "TIMESTAMP", "When `cityflow prune` dropped the rows, in UTC; null while they are stored."),
        Column("checks", "VARCHAR", "Digest of the checks that the rows have passed; null in earlier releases' loads."),
    ),
    day="day",
)
CHECK_RESULTS = Table(
    "meta.check_results",
    "One row per check, day and run, kept also when the load was refused.",
    (
        _TABLE_NAME,
        Column(
            "check_name",
            "VARCHAR",
            "The check. `readable` says whether the rows could be built, and `downloaded` why a download failed.",
        ),
        _DAY,
        Column("parts", "VARCHAR[]", "The parts of the day that were being loaded; null if it never came to that."),
        Column("passed", "BOOLEAN", "The verdict."),
        Column("blocking", "BOOLEAN", "Whether a failure refuses the load; otherwise it only warns."),
        Column("figures", "VARCHAR", "What was measured, as JSON."),
        _RUN_ID,
        Column("checked_at", "TIMESTAMP", "When it was judged, in UTC."),
        Column("tried", "VARCHAR[]", "On the `readable` row of a refused load, the fingerprint of each of the parts."),
    ),
    day="day",
)
HISTORY = Table(
    "meta.history",
    "Every change to a table: a row per build, month and cause, written together with the rows.",
    (
        Column("changed_at", "TIMESTAMP", "When the rows were written, in UTC."),
        Column("pipeline", "VARCHAR", "The table's pipeline."),
        _TABLE_NAME,
        Column("first_day", "DATE", "The first day that was written; null for an unpartitioned table."),
        Column("last_day", "DATE", "The last one."),
        Column("cause", "VARCHAR", "`delivery`, or why the table was built."),
        Column("id", "INTEGER", "Of the delivery, or of the later decision on it. `cityflow undo` takes it."),
        Column("delivery", "INTEGER", "The delivery's own id."),
        Column("file", "VARCHAR", "The name of the delivery, or of a lookup's file."),
        Column("read_as", "VARCHAR", "addition, correction or update; mistake if it is taken back."),
        Column("read_with", "VARCHAR", "Digest of the settings and code that read the file; null for trips."),
        Column("undoes", "INTEGER", "For an undo, the id that it reverses."),
        Column("decided_at", "TIMESTAMP", "When the file arrived or the decision was made, in UTC."),
        Column("together_with", "INTEGER[]", "Other ids that changed the same rows at once, and share the figures."),
        Column("row_change", "BIGINT", "The rows after, less the rows before."),
        Column(
            "total_changes",
            "VARCHAR",
            "The same for the table's totals, and a report's other sums that changed, as JSON.",
        ),
        _RUN_ID,
    ),
    day="first_day",
)
META_TABLES = (LOADS, CHECK_RESULTS, HISTORY)
READABLE, DOWNLOADED = "readable", "downloaded"
"""The checks that every step has. Their figures give a `cause`."""
WRITTEN_IN_PYTHON = "python"
"""The `source` of the loads of a `table_asset`. Those of any other Python asset have no `code`."""
UNDECLARED = "sum of "
"""Among a load's totals, it comes before the name of a column that is not declared as a total."""


class Inputs(NamedTuple):
    """Everything that a slot's rows depend on. When it differs from the stored one, the slot is stale."""

    source: str
    settings: str
    code: str
    upstream: str


class Entry(NamedTuple):
    inputs: Inputs
    row_count: int
    totals: str
    run_id: str
    loaded_at: datetime
    source_file: str | None = None
    pruned_at: datetime | None = None
    checks: str | None = None

    @property
    def figures(self) -> dict[str, Any]:
        """The row count and the declared totals."""
        declared = {name: value for name, value in totals_in(self.totals).items() if not name.startswith(UNDECLARED)}
        return {"row_count": self.row_count, **declared}

    @property
    def sums(self) -> dict[str, Any]:
        """Of all money and count columns. Earlier releases recorded only the declared totals."""
        return {name.removeprefix(UNDECLARED): value for name, value in totals_in(self.totals).items()}


Loads: TypeAlias = Mapping[tuple[Table, Slot], Entry]


class FailedCheck(NamedTuple):
    table_name: str
    check_name: str
    day: date | None
    part: str | None
    blocking: bool
    figures: str
    passed: bool = False
    """True for a slot that was only refused along with others."""
    tried: str | None = None
    checked_at: datetime = datetime.min

    @property
    def is_refusal(self) -> bool:
        return self.blocking and self.check_name != DOWNLOADED

    @property
    def cause(self) -> str:
        return json.loads(self.figures).get("cause", "") if self.check_name in (READABLE, DOWNLOADED) else ""


class Ledger:
    """A snapshot of the loads, and of the checks that failed when they were last judged."""

    def __init__(self, failures: Iterable[FailedCheck] = ()) -> None:
        self._entries: dict[str, dict[date | None, dict[Slot, Entry]]] = defaultdict(dict)
        self.last_prune = datetime.min
        self._histories: dict[str, tuple[list[date], list[str]]] = {}
        self._failures = list(failures)
        refusals = (each for each in self._failures if each.is_refusal and not each.passed)
        self._refused = {(each.table_name, each.day, each.part) for each in refusals}

    @classmethod
    def read(cls, db: Connection, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        scope = {"table_names": [table.name for table in tables], "first_day": first, "last_day": last}
        # Mostly nothing has failed, and DuckDB takes longer to plan the search than to answer both other queries.
        has_failed = Query.from_file(__file__, "any_failed_check", **scope).run(db).fetchall()
        failures = Query.from_file(__file__, "failed_checks", **scope).run(db).fetchall() if has_failed else ()
        # Years have a hundred thousand loads, whose tables share their slots, and whose days of a month their inputs.
        ledger, slot_of, inputs_of = cls(map(FailedCheck._make, failures)), cache(Slot), cache(Inputs)
        for row in Query.from_file(__file__, "loads", **scope).run(db).fetchall():
            slot, entry = slot_of(*row[1:3]), Entry(inputs_of(*row[3:7]), *row[7:])
            ledger._entries[row[0]].setdefault(slot.day, {})[slot] = entry
            if entry.pruned_at:
                ledger.last_prune = max(ledger.last_prune, entry.pruned_at)
        return ledger

    @property
    def has_pruned(self) -> bool:
        return self.last_prune > datetime.min

    def copy(self) -> Ledger:
        """Of the loads, to `expect` others in."""
        copy = Ledger()
        copy._entries.update({name: dict(days) for name, days in self._entries.items()})
        return copy

    def expect(self, tables: Iterable[Table], built: Mapping[Slot, Inputs]) -> None:
        """Take these slots as built. The figures of those that change are not known yet."""
        for table, (slot, inputs) in product(tables, built.items()):
            old = self.entry(table, slot)
            if not old or old.inputs != inputs or old.pruned_at:
                self._put(table.name, slot, Entry(inputs, -1, "{}", "", datetime.max))

    def with_loads(self, loads: Loads) -> Ledger:
        """The loads, as `record_loads` leaves them."""
        after = self.copy()
        for (table, slot), entry in loads.items():
            after._put(table.name, slot, entry)
        return after

    def _put(self, table_name: str, slot: Slot, entry: Entry) -> None:
        days = self._entries[table_name]
        # A model may have been built by day, and now be built whole, or the other way round.
        if (None in days) != (slot.day is None):
            days.clear()
        days[slot.day] = days.get(slot.day, {}) | {slot: entry}

    def entry(self, table: Table, slot: Slot) -> Entry | None:
        return self._entries[table.name].get(slot.day, {}).get(slot)

    def entries(self, table: Table, day: date | None = None, parts: Collection[str] | None = None) -> dict[Slot, Entry]:
        """The table's loads that bear on a day: that day's and any unpartitioned one, or, without a day, all."""
        stored = self._entries[table.name]
        days = stored.values() if day is None else (stored.get(day, {}), stored.get(None, {}))
        return {slot: entry for each in days for slot, entry in each.items() if parts is None or slot.part in parts}

    def has(self, table: Table) -> bool:
        """Whether it was ever built."""
        return bool(self._entries[table.name])

    def is_of_python_asset(self, table: Table) -> bool:
        """Of one without a declared table, whose rows nothing else can build again."""
        entry = self.entry(table, Slot(None))
        return bool(entry and entry.run_id and not entry.inputs.code)

    def stored_days(self, table: Table) -> set[date]:
        """With rows or without."""
        return set(filter(None, self._entries[table.name]))

    def has_day(self, table: Table, day: date) -> bool:
        """Whether the day is stored, with rows or without."""
        return day in self._entries[table.name]

    def row_count(self, table: Table, day: date | None = None, parts: Collection[str] | None = None) -> int:
        return sum(entry.row_count for entry in self.entries(table, day, parts).values())

    def days(self, table: Table, parts: Collection[str] | None = None) -> set[date]:
        """The days on which the table holds rows."""
        return {slot.day for slot, entry in self.entries(table, None, parts).items() if slot.day and entry.row_count}

    def pruned(self, table: Table) -> dict[date, datetime]:
        """The days of which rows have been pruned, and when."""
        entries = self.entries(table) if self.has_pruned else {}
        return {slot.day: entry.pruned_at for slot, entry in entries.items() if slot.day and entry.pruned_at}

    def refused(self, tables: Iterable[Table], slot: Slot) -> bool:
        """Whether the last attempt at this slot failed, for any of the tables."""
        return bool(self._refused) and any(
            (table.name, slot.day, part) in self._refused for table in tables for part in (slot.part, None)
        )

    def failed_attempts(self, tables: Iterable[Table]) -> list[list[FailedCheck]]:
        """The checks that failed when they were last judged, by the transaction that judged them."""
        names, attempts = {table.name for table in tables}, defaultdict[datetime, list[FailedCheck]](list)
        for each in self._failures:
            if each.table_name in names:
                attempts[each.checked_at].append(each)
        return list(attempts.values())

    def history(self, table: Table, last: date = date.max) -> str:
        """Changes whenever one of the table's days up to `last` is built from something else."""
        if table.name not in self._histories:
            stored = self._entries[table.name]
            days = sorted(filter(None, stored))
            marks = (f"{day} {fingerprint(tuple(each.inputs for each in stored[day].values()))}" for day in days)
            self._histories[table.name] = days, list(accumulate(marks, digest, initial=""))
        days, digests = self._histories[table.name]
        return digests[bisect_right(days, last)]

    def digest(self, tables: Iterable[Table]) -> str:
        """Changes whenever one of the tables is built from something else."""
        entries = ((table.name, *each) for table in tables for each in self.entries(table).items())
        return digest(*sorted(f"{name} {slot} {entry.inputs}" for name, slot, entry in entries))


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


@lru_cache(maxsize=4096)
def fingerprint(inputs: tuple[Inputs, ...]) -> str:
    """Names a set of loads by what they were built from, so an identical rebuild leaves downstream fresh."""
    return digest(*(text for each in sorted(inputs) for text in each)) if inputs else ""


def add_up(figures: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for each in figures:
        for name, value in each.items():
            sums[name] = sums.get(name, 0) + value
    return sums


def totals_in(text: str) -> dict[str, Any]:
    """JSON has a DECIMAL as text."""
    return {name: Decimal(value) if isinstance(value, str) else value for name, value in json.loads(text).items()}


def days_lacking_rows(db: Connection, table: Table, first: date = date.min, last: date = date.max) -> list[date]:
    """The days for which the ledger counts more rows than the table has, because they have been deleted."""
    day = quoted(str(table.day))
    counts = f"select {day} as day, count(*) as row_count from {table.sql_name}"
    counted = Query(f"{counts} where {day} between $first_day and $last_day group by 1")
    scope = {"table_name": table.name, "first_day": first, "last_day": last}
    return [
        day for (day,) in Query.from_file(__file__, "days_lacking_rows", counted=counted, **scope).run(db).fetchall()
    ]


as_json = json.JSONEncoder(default=str, ensure_ascii=False).encode


def as_query(table: Table, rows: Sequence[Mapping[str, Any]]) -> Query:
    """A few Python rows, sent as one JSON value: far quicker than a statement for each. What is left out is null."""
    types = {column.name: column.type for column in table.columns}
    whole = [{name: row.get(name) for name in types} for row in rows]
    return Query.from_file(__file__, "from_json", rows=as_json(whole), shape=as_json([types]))


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


@lru_cache(maxsize=256)
def summed_columns(table: Table) -> dict[str, Column]:
    """By their names among a load's totals."""
    undeclared = {UNDECLARED + each.name: each for each in sums_in(table) if each.name not in table.totals}
    return {name: table.column(name) for name in table.totals} | undeclared


def totals_of(table: Table, measures: Mapping[str, Any]) -> str:
    return as_json({name: measures.get(name, 0) for name in summed_columns(table)})


def record_loads(db: Connection, loads: Loads, *, any_stored: bool = True) -> None:
    rows = [(table.name, *slot, *entry.inputs, *entry[1:]) for (table, slot), entry in loads.items()]
    new = as_query(LOADS, [dict(zip(LOADS.column_names, row, strict=True)) for row in rows])
    if any_stored:
        Query.from_file(__file__, "superseded_loads", new_loads=new).delete(db, LOADS.sql_name)
    new.insert(db, LOADS.sql_name)
