"""An edit of a daily table cannot rebuild its sealed days, so it must leave their figures as they are."""

from collections.abc import Collection
from datetime import date

from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.source import Readable
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.store.schema import holds_values, stored_columns

CONSENT = 'To build it from the rows that are left, add "{}" to the setting allow_partial'


def loss_by_edit(store: Readable, ledger: Ledger, step: Step, sealed: Collection[date | None]) -> str:
    """Why the edit needs consent, if it does."""
    with_rows = {slot.day for slot, each in ledger.entries(step.main).items() if each.row_count}
    if not (kept := with_rows & {*sealed, None}) or step.main.name in store.settings.allow_partial:
        return ""
    with store.read() as db:
        for table in step.tables:
            if loss := "would lose them as a daily table" if None in kept else _loss(db, table, kept):
                return f"{table.name} has figures of pruned days, and {loss}. {CONSENT.format(step.main.name)}"
    return ""


def _loss(db: Connection, table: Table, days: Collection[date | None]) -> str:
    if table.view:
        return "would lose them as a view"
    stored = stored_columns(db).get(table.name, {}) if table.inferred and not table.keeps_rows else {}
    if stored and table.day not in stored:
        return "would lose them with another day column"
    types = {each.name: each.type for each in table.columns}
    rows = Query(f"from {table.sql_name} where list_contains($days, {quoted(str(table.day))})", days=list(days))
    for name, kind in stored.items():
        if name not in types or not holds_values(db, types[name], name, kind, rows):
            return f"would lose those in its column {name}"
    new = [name for name in types if stored and name not in stored]
    return f"would have none in its new column {new[0]}" if new else ""
