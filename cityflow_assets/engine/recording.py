"""Puts what a transaction has written, how its checks went and what it changed into the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from itertools import product
from typing import Any

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.checks import Verdict
from cityflow_assets.core.days import month_of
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
    now,
    record_loads,
    totals_of,
)
from cityflow_assets.core.query import Connection
from cityflow_assets.core.source import Event
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.audit import Finding, Measures
from cityflow_assets.engine.causes import why_stale
from cityflow_assets.engine.changes import Change, sums_of
from cityflow_assets.store.base import Store

DELIVERY = "delivery"


def record_load(
    store: Store,
    build: Build,
    due: Mapping[Slot, Inputs],
    measured: Mapping[Table, Mapping[Slot, Measures]],
    pipeline: str,
    run_id: str,
) -> Ledger:
    """Records the slots and their change. Returns the loads as they are now."""
    step, loads, loaded_at = build.step, {}, now()
    for table, (slot, inputs) in product(step.assets, due.items()):
        measures, file = measured[table].get(Slot(table.row_day(slot.day), slot.part), {}), _source_file(build, slot)
        figures = measures.get("row_count", 0), totals_of(table, measures)
        loads[table, slot] = Entry(inputs, *figures, run_id, loaded_at, file, checks=step.rules)
    if any_stored := any(_entries(build.ledger, table, due) for table in step.assets):
        store.reclaim_space()
    record_loads(build.db, loads, any_stored=any_stored)
    after = build.ledger.with_loads(loads)
    _insert_history(build.db, pipeline, ({"run_id": run_id} | row for row in _changes(build, due, after)))
    return after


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
    known: dict[date | None, dict[str, Inputs]] = {slot.day: {} for slot in slots}
    for slot, inputs in slots.items():
        known[slot.day] |= {slot.part: inputs} if inputs else {}
    is_refused, checked_at = error or any(each.blocks for each in findings), now()

    def row(table: Table, check: str, day: date | None, verdict: Verdict, *, blocking: bool) -> dict[str, Any]:
        judged = {"table_name": table.name, "check_name": check, "day": day, "parts": list(known[day]) or None}
        found = {"passed": verdict.passed, "blocking": blocking and not verdict.excused}
        return judged | found | {"figures": as_json(verdict.figures), "run_id": run_id, "checked_at": checked_at}

    rows, whole = [], Verdict(not error, {"cause": str(error)} if error else {})
    for day, parts in known.items():
        tried = list(map(step.attempt_at, parts.values())) if is_refused and parts else None
        rows.append(row(step.main, failed_check, day, whole, blocking=True) | {"tried": tried})
    for each in findings:
        rows += (row(each.table, each.check.name, *own, blocking=each.check.blocking) for own in each.verdicts.items())
    as_query(CHECK_RESULTS, rows).insert(db, CHECK_RESULTS.sql_name)


def record_removal(db: Connection, pipeline: str, cause: str, going: Mapping[Table, Mapping[Slot, Entry]]) -> None:
    """For rows that are about to be pruned or dropped."""
    rows = [{"cause": cause} | _change(table, entries, entries, {}) for table, entries in going.items() if entries]
    _insert_history(db, pipeline, rows)


def _changes(build: Build, due: Mapping[Slot, Inputs], after: Ledger) -> Iterator[dict[str, Any]]:
    """A row of the history for each table, month and cause. A table that was built whole has no figures by month."""
    step, groups = build.step, defaultdict[tuple[tuple[Event, ...], str, date | None], list[Slot]](list)
    was_whole = build.ledger.entry(step.main, Slot(None))
    for slot, inputs in due.items():
        events = tuple(build.origin(slot).events)
        cause = DELIVERY if events else why_stale(step, slot, build.ledger, inputs)
        groups[events, cause, month_of(slot.day) if slot.day and not was_whole else None].append(slot)
    for (events, cause, _), slots in groups.items():
        why: dict[str, Any] = {"cause": cause, "file": None if step.daily else _source_file(build, slots[0])}
        if events:
            why |= events[-1]._asdict() | {"together_with": [each.id for each in events[:-1]] or None}
        for table in step.assets:
            yield why | _change(table, slots, _entries(build.ledger, table, slots), _entries(after, table, slots))


def _insert_history(db: Connection, pipeline: str, rows: Iterable[dict[str, Any]]) -> None:
    common = {"changed_at": now(), "pipeline": pipeline}
    as_query(HISTORY, [row | common for row in rows]).insert(db, HISTORY.sql_name)


def _source_file(build: Build, slot: Slot) -> str | None:
    """The one file that a slot's rows come from. A table that has its feed's parts has its files too."""
    step = build.step
    if step.source:
        return build.origin(slot).file
    feeds = filter(step.shares_parts_with, step.day_feeds[:1])
    return next((entry.source_file for feed in feeds if (entry := build.ledger.entry(feed, slot))), None)


def _entries(ledger: Ledger, table: Table, slots: Iterable[Slot]) -> dict[Slot, Entry]:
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
