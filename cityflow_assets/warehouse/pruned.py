"""What can still be built once `cityflow prune` has dropped rows. The ledger keeps their loads, and marks them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import date, datetime
from typing import TYPE_CHECKING

from cityflow_assets.days import describe_days, month_days
from cityflow_assets.errors import BadData
from cityflow_assets.log import log
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Connection
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.ledger import Ledger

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
            if read and not build.allow_empty and _predates(step, ledger, slot, min(read.values())):
                raise BadData(
                    f"{step.main.name} keeps its figures, and is not built again: it would lose those of "
                    f"{describe_days(read)}, for which {table.name} is pruned. {CONSENT}"
                )
        if lacking:
            log.warning("%s lacks %s, for which %s is pruned.", step.main.name, describe_days(lacking), table.name)


def guard_kinds(db: Connection, pipeline: Pipeline, views: Collection[str]) -> None:
    """A table that becomes a view, or is now built by day, loses its rows before it is built."""
    if not Ledger.any_pruned(db):
        return
    ledger = Ledger.read(db, pipeline.tables_needed)
    for step in pipeline.steps:
        times = [time for table in step.direct_deps for time in ledger.pruned(table).values()]
        for table in step.assets if times else ():
            old = [slot for slot, entry in ledger.entries(table).items() if entry.loaded_at < min(times)]
            if old and table.name not in views and (table.view or (step.daily and old[0].day is None)):
                kind = "a view" if table.view else "a daily table"
                raise BadData(f"{table.name} has figures of pruned days, and would lose them as {kind}. {CONSENT}")


def closed_remarks(step: Step, ledger: Ledger, outdated: Iterable[Slot]) -> Iterator[str]:
    """For closed slots that would otherwise be stale."""
    stored, missing = set[date](), set[date]()
    for slot in outdated:
        assert slot.day
        (stored if ledger.entry(step.main, slot) else missing).add(slot.day)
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
