"""What can still be built once `cityflow prune` has dropped rows. The ledger keeps their loads, and marks them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from cityflow_assets.days import describe_days, month_days
from cityflow_assets.errors import BadData
from cityflow_assets.log import log
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.ledger import Inputs, Ledger, load_row, now
from cityflow_assets.warehouse.schema import holds_values, stored_columns

if TYPE_CHECKING:
    from cityflow_assets.warehouse.steps import Build, Pipeline, Step

CONSENT = "To build it from the rows that are left, run with --allow-empty once."


def is_closed(step: Step, ledger: Ledger, slot: Slot) -> bool:
    """Whether the rows of the slot's own day are pruned in what it reads. It then stays as it is."""
    if not (slot.day and ledger.has_pruned):
        return False
    days = month_days(slot.day) if any(table.monthly for table in step.tables) else [slot.day]
    return any(
        entry.pruned_at
        for table in step.direct_deps
        if table not in step.whole
        for day in days
        for entry in ledger.entries(table, day, [slot.part] if step.shares_parts_with(table) else None).values()
    )


def reads_day(step: Step, table: Table, slot: Slot, day: date) -> bool:
    """Whether a slot reads this day of one of its dependencies, other than as its own day."""
    if slot.day is None or table in step.whole:
        return True
    return 0 < (slot.day - day).days <= step.lookback


def guard_figures(build: Build, due: Iterable[Slot]) -> None:
    """A table that reads more than its own days is built without the pruned ones only once its user has agreed."""
    step, ledger = build.step, build.ledger
    if not ledger.has_pruned or step.source or (step.daily and not step.reads_other_days):
        return
    for table in step.direct_deps:
        pruned, lacking = ledger.pruned(table), set[date]()
        for slot in due:
            read = {day: time for day, time in pruned.items() if reads_day(step, table, slot, day)}
            lacking.update(read)
            if read and not build.allow_empty and _predates(step, ledger, slot, max(read.values())):
                raise BadData(
                    f"{step.main.name} keeps its figures, and is not built again: it would lose those of "
                    f"{describe_days(read)}, for which {table.name} is pruned. {CONSENT}"
                )
        if lacking:
            log.warning("%s lacks %s, for which %s is pruned.", step.main.name, describe_days(lacking), table.name)


def guard_shapes(db: Connection, pipeline: Pipeline, ledger: Ledger, views: Collection[str]) -> None:
    """A table that is declared in another shape changes before it is built, and its closed days are never built."""
    columns = stored_columns(db)
    for step in pipeline.steps:
        pruned = {day: time for table in step.direct_deps for day, time in ledger.pruned(table).items()}
        for table in (each for each in step.tables if pruned and each.name not in views):
            loads = ledger.entries(step.main if table.companion else table).items()
            old = [
                slot.day
                for slot, entry in loads
                if (slot.day in pruned and not entry.pruned_at)
                or (not slot.day and entry.loaded_at < max(pruned.values()))
            ]
            if old and (loss := _loss(db, step, table, columns.get(table.name, {}), was_daily=old[0] is not None)):
                raise BadData(f"{table.name} has figures of pruned days, and would lose {loss}. {CONSENT}")


def _loss(db: Connection, step: Step, table: Table, stored: Mapping[str, str], *, was_daily: bool) -> str:
    if table.view:
        return "them as a view"
    if step.daily and not was_daily:
        return "them as a daily table"
    types = {each.name: each.type for each in table.columns}
    rows = Query(f"from {table.sql_name}")
    for name, kind in stored.items() if table.inferred and step.daily else ():
        if name not in types or not holds_values(db, types[name], name, kind, rows):
            return f"those in its column {name}"
    return ""


def unbuilt_closed_days(pipeline: Pipeline, ledger: Ledger) -> list[dict[str, Any]]:
    """Loads that mark the days as pruned in a daily report that came after the prune, so that its readers know."""
    marked: dict[Table, set[date]] = {}
    for step in (each for each in pipeline.steps if each.daily and not each.source and not each.main.part):
        feeds = [table for table in step.day_feeds if table in step.direct_deps]
        pruned = {day for table in feeds for day in (*ledger.pruned(table), *marked.get(table, ()))}
        marked |= {table: {day for day in pruned if not ledger.has_day(table, day)} for table in step.assets}
    return [
        load_row(table, Slot(day), Inputs("", "", "", ""), {}, "") | {"pruned_at": now()}
        for table, days in marked.items()
        for day in days
    ]


def closed_remarks(step: Step, ledger: Ledger, outdated: Iterable[Slot]) -> Iterator[str]:
    """For closed slots that would otherwise be stale."""
    stored, missing = set[date](), set[date]()
    for slot in outdated:
        assert slot.day
        (stored if (entry := ledger.entry(step.main, slot)) and entry.run_id else missing).add(slot.day)
    if stored:
        yield f"{step.main.name} stays as it was built for {describe_days(stored)}, which are pruned."
    if missing:
        yield f"{step.main.name} has no rows for {describe_days(missing)}, which are pruned."


def _predates(step: Step, ledger: Ledger, slot: Slot, pruned_at: datetime) -> bool:
    """Whether the slot, or else its table, was last built while the rows were there."""
    if entry := ledger.entry(step.main, slot):
        return entry.loaded_at < pruned_at
    are_older = [each.loaded_at < pruned_at for each in ledger.entries(step.main).values()]
    return any(are_older) and (slot.day is None or all(are_older))
