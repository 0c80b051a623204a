"""Puts what a transaction has written, how its checks went and what it changed into the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import (
    CHECK_RESULTS,
    HISTORY,
    READABLE,
    Entry,
    Inputs,
    Ledger,
    as_json,
    as_query,
    load_row,
    now,
    record_loads,
)
from cityflow_assets.core.query import Connection
from cityflow_assets.core.source import Event
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.audit import Finding, Measures
from cityflow_assets.engine.causes import why_stale
from cityflow_assets.engine.changes import Change, sums_of

DELIVERY = "delivery"


def record_slots(
    build: Build, due: Mapping[Slot, Inputs], measured: Mapping[Table, Mapping[Slot, Measures]], run_id: str
) -> Ledger:
    """Returns the loads as they are now."""
    rows = [
        load_row(
            table,
            slot,
            inputs,
            measured[table].get(slot._replace(day=table.row_day(slot.day)), {}),
            run_id,
            _source_file(build, slot),
            build.step.rules,
        )
        for table in build.step.assets
        for slot, inputs in due.items()
    ]
    record_loads(build.db, rows, any_stored=replaces_loads(build, due))
    return build.ledger.with_loads(rows)


def replaces_loads(build: Build, due: Iterable[Slot]) -> bool:
    return any(build.ledger.entries(table, slot.day, [slot.part]) for slot in due for table in build.step.assets)


def record_checks(
    db: Connection,
    run_id: str,
    step: Step,
    slots: Mapping[Slot, Inputs | None],
    findings: Sequence[Finding],
    error: CityFlowError | None = None,
    failed_check: str = READABLE,
) -> None:
    """A slot has no inputs if the attempt ended before they were known. It then stands for all parts of its day."""
    parts: dict[date | None, list[str]] = {}
    tried: dict[date | None, list[str]] = {}
    is_refused = error or any(each.blocks for each in findings)
    for slot, inputs in slots.items():
        if inputs:
            parts.setdefault(slot.day, []).append(slot.part)
        if inputs and is_refused:
            tried.setdefault(slot.day, []).append(step.attempt_at(inputs))
    cause = as_json({"cause": str(error)} if error else {})
    verdicts: list[tuple[Any, ...]] = [
        (step.main.name, failed_check, day, parts.get(day), error is None, True, cause, tried.get(day))
        for day in dict.fromkeys(slot.day for slot in slots)
    ]
    verdicts += [
        (
            each.table.name,
            each.check.name,
            day,
            parts.get(day),
            verdict.passed,
            each.check.blocking and not verdict.excused,
            as_json(verdict.figures),
            None,
        )
        for each in findings
        for day, verdict in each.verdicts.items()
    ]
    at = now()
    rows = [dict(zip(CHECK_RESULTS.column_names, (*row[:-1], run_id, at, row[-1]), strict=True)) for row in verdicts]
    as_query(CHECK_RESULTS, rows).insert(db, CHECK_RESULTS.sql_name)


def record_history(build: Build, due: Mapping[Slot, Inputs], after: Ledger, pipeline: str, run_id: str) -> None:
    """A row for each table and cause."""
    step, groups = build.step, defaultdict[tuple[tuple[Event, ...], str], list[Slot]](list)
    for slot, inputs in due.items():
        events = tuple(build.origin(slot).events)
        groups[events, DELIVERY if events else why_stale(step, slot, build.ledger, inputs)].append(slot)
    rows = []
    for (events, cause), slots in groups.items():
        why: dict[str, Any] = {
            "cause": cause,
            "file": None if step.daily else _source_file(build, slots[0]),
            "run_id": run_id,
        }
        if events:
            why |= events[-1]._asdict() | {"together_with": [each.id for each in events[:-1]] or None}
        for table in step.assets:
            old, new = (_entries(ledger, table, slots) for ledger in (build.ledger, after))
            rows.append(why | _change(table, slots, old, new))
    _insert_history(build.db, pipeline, rows)


def record_removal(db: Connection, pipeline: str, cause: str, going: Mapping[Table, Mapping[Slot, Entry]]) -> None:
    """For rows that are about to be pruned or dropped."""
    rows = [{"cause": cause} | _change(table, entries, entries, {}) for table, entries in going.items() if entries]
    _insert_history(db, pipeline, rows)


def _insert_history(db: Connection, pipeline: str, rows: Iterable[Mapping[str, Any]]) -> None:
    common = {"changed_at": now(), "pipeline": pipeline}
    whole = [{name: common.get(name, row.get(name)) for name in HISTORY.column_names} for row in rows]
    as_query(HISTORY, whole).insert(db, HISTORY.sql_name)


def _source_file(build: Build, slot: Slot) -> str | None:
    """The one file that a slot's rows come from. A table that has its feed's parts has its files too."""
    step = build.step
    if step.source:
        return build.origin(slot).file
    feeds = filter(step.shares_parts_with, step.day_feeds[:1])
    return next((entry.source_file for feed in feeds if (entry := build.ledger.entry(feed, slot))), None)


def _entries(ledger: Ledger, table: Table, slots: Sequence[Slot]) -> dict[Slot, Entry]:
    # A model may have been built by day, and now be built whole, or the other way round.
    return {
        own: entry
        for slot in slots
        for own, entry in ledger.entries(table, slot.day, [slot.part] if slot.day else None).items()
    }


def _change(
    table: Table, slots: Iterable[Slot], old: Mapping[Slot, Entry], new: Mapping[Slot, Entry]
) -> dict[str, Any]:
    change = Change.between(table, None, sums_of(table, old), sums_of(table, new))
    # A column that only one side has summed has no value to compare with.
    known = {
        each.column: each.change
        for each in change.totals
        if (each.before is not None or not change.rows_before) and (each.after is not None or not change.rows_after)
    }
    # A source's other sums would only crowd out its totals.
    others = [name for name in known if table.schema not in ("raw", "validated")]
    shown = {name: known.get(name, 0) for name in table.totals if name in known or not change.totals}
    days = [slot.day for slot in slots if slot.day]
    return {
        "table_name": table.name,
        "first_day": min(days, default=None),
        "last_day": max(days, default=None),
        "row_change": change.rows_after - change.rows_before,
        "total_changes": as_json(shown | {name: known[name] for name in others if known[name]}),
    }
