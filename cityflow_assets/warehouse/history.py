"""Records in `meta.history` what a transaction changed, and why. The figures are those that its audit has measured."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Connection
from cityflow_assets.model.roles import is_average
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.ledger import (
    HISTORY,
    Entry,
    Inputs,
    Ledger,
    add_up,
    as_json,
    as_query,
    now,
    summed_columns,
)

if TYPE_CHECKING:
    from cityflow_assets.warehouse.steps import Build

DELIVERY, FIRST_BUILD, NEW_INPUTS = "delivery", "first build", "inputs changed"
PRUNED = "pruned"
SOURCE_CHANGED = "file or its reading changed"


class Event(NamedTuple):
    """The arrival of a delivery, or a later decision on it."""

    id: int
    decided_at: datetime
    delivery: int
    file: str
    read_as: str
    undoes: int | None = None
    replaces: tuple[int, ...] = ()
    read_with: str | None = None
    """A digest of the settings and code that read the file, where they can move its rows to other days."""


def source_file(build: Build, slot: Slot) -> str | None:
    """The one file that a slot's rows come from. A table that has its feed's parts has its files too."""
    step = build.step
    if step.source:
        return step.source.file_of(build, slot)
    feeds = filter(step.shares_parts_with, step.day_feeds[:1])
    return next((entry.source_file for feed in feeds if (entry := build.ledger.entry(feed, slot))), None)


def record_history(
    build: Build,
    due: Mapping[Slot, Inputs],
    measured: Mapping[Table, Mapping[Slot, Mapping[str, Any]]],
    pipeline: str,
    run_id: str,
) -> None:
    common = dict.fromkeys(HISTORY.column_names) | {"changed_at": now(), "pipeline": pipeline, "run_id": run_id}
    rows = [
        common | why | _change(table, slots, _replaced(build.ledger, table, slots), measured[table])
        for why, slots in _by_cause(build, due)
        for table in build.step.assets
    ]
    as_query(HISTORY, rows).insert(build.db, HISTORY.sql_name)


def record_pruning(db: Connection, pipeline: str, tables: Iterable[Table], ledger: Ledger) -> None:
    """`ledger` has the days that are about to go."""
    common = dict.fromkeys(HISTORY.column_names) | {"changed_at": now(), "pipeline": pipeline, "cause": PRUNED}
    rows = []
    for table in tables:
        going = {slot: each for slot, each in ledger.entries(table).items() if each.row_count and not each.pruned_at}
        if going:
            rows.append(common | _change(table, list(going), going.values(), {}))
    as_query(HISTORY, rows).insert(db, HISTORY.sql_name)


def _by_cause(build: Build, due: Mapping[Slot, Inputs]) -> Iterator[tuple[dict[str, Any], list[Slot]]]:
    step = build.step
    groups: dict[tuple[tuple[Event, ...], str], list[Slot]] = defaultdict(list)
    for slot, inputs in due.items():
        stored = build.ledger.entry(step.main, slot)
        events = tuple(step.source.events(build, slot, inputs.source)) if step.source else ()
        groups[events, DELIVERY if events else _cause(stored, inputs)].append(slot)
    for (events, cause), slots in groups.items():
        if events:
            *others, last = events
            told = {name: value for name, value in last._asdict().items() if name in HISTORY.column_names}
            yield told | {"cause": cause, "together_with": [each.id for each in others] or None}, slots
        else:
            yield {"cause": cause, "file": source_file(build, slots[0]) if not step.daily else None}, slots


def _cause(stored: Entry | None, new: Inputs) -> str:
    if stored is None:
        return FIRST_BUILD
    old = stored.inputs
    before, after = (json.loads(each.settings or "{}") for each in (old, new))
    causes = [
        *[SOURCE_CHANGED] * (old.source != new.source),
        *(f"{name} changed from {was} to {after[name]}" for name, was in before.items() if after.get(name, was) != was),
        *["SQL or code changed"] * (old.code != new.code),
    ]
    return ", ".join(causes) or (NEW_INPUTS if old != new else "built again")


def _replaced(ledger: Ledger, table: Table, slots: Sequence[Slot]) -> list[Entry]:
    # A model may have been built by day, and now be built whole, or the other way round.
    entries = {
        own: entry
        for slot in slots
        for own, entry in ledger.entries(table, slot.day, [slot.part] if slot.day else None).items()
    }
    return [entry for entry in entries.values() if not entry.pruned_at]


def _change(
    table: Table, slots: Sequence[Slot], replaced: Collection[Entry], measured: Mapping[Slot, Mapping[str, Any]]
) -> dict[str, Any]:
    before = add_up(entry.sums for entry in replaced)
    after = add_up(measured.get(each, {}) for each in {slot._replace(day=table.row_day(slot.day)) for slot in slots})
    # A column that was not summed before has no earlier value to compare with.
    known = {key: each.name for key, each in summed_columns(table).items() if each.name in before or not replaced}
    changes = {name: _difference(after.get(key, 0), before.get(name, 0)) for key, name in known.items()}
    # A source's other sums would only crowd out its totals.
    others = [name for name in changes if table.schema not in ("raw", "validated") and not is_average(table, name)]
    shown = {name: change for name, change in changes.items() if name in table.totals or (change and name in others)}
    days = [slot.day for slot in slots if slot.day]
    return {
        "table_name": table.name,
        "first_day": min(days, default=None),
        "last_day": max(days, default=None),
        "row_change": after.get("row_count", 0) - sum(entry.row_count for entry in replaced),
        "total_changes": as_json(shown),
    }


def _difference(after: Any, before: Any) -> Any:
    """A model's column may have been a DECIMAL and now be a DOUBLE, or the other way round."""
    return float(after) - float(before) if float in (type(after), type(before)) else after - before
