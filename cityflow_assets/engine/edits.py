"""An edit of a daily table cannot rebuild its sealed days, so it must leave their figures as they are."""

from collections.abc import Collection, Mapping
from datetime import date

from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.source import Readable
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.store.schema import holds_values, stored_columns

CONSENT = 'To build it from the rows that are left, add "{}" to the setting allow_partial'


def objection_to_edit(
    store: Readable, ledger: Ledger, step: Step, sealed: Collection[date], *, is_all_sealed: bool
) -> str:
    """A table gets its new columns along with new rows. So with no day to build, consent would not help."""
    kept = {slot.day for slot, each in ledger.entries(step.main).items() if each.row_count} & {*sealed, None}
    if not is_all_sealed and (not kept or step.main.name in store.settings.allow_partial):
        return ""
    advice = "No other day is left, so put the earlier SQL back" if is_all_sealed else CONSENT.format(step.main.name)
    with store.read() as db:
        for table in step.tables:
            # Any other table keeps the columns that it had.
            is_reshaped = is_all_sealed or (table.inferred and not table.keeps_rows)
            if loss := _loss(db, table, kept, stored_columns(db).get(table.name, {}) if is_reshaped else {}):
                return f"{table.name} has figures of pruned days, and {loss}. {advice}"
    return ""


def _loss(db: Connection, table: Table, days: Collection[date | None], stored: Mapping[str, str]) -> str:
    if None in days:
        return "would lose them as a daily table"
    if table.view:
        return "would lose them as a view"
    if stored and table.day not in stored:
        return "would lose them with another day column"
    types = {each.name: each.type for each in table.columns}
    rows = Query(f"from {table.sql_name} where list_contains($days::date[], {quoted(str(table.day))})", days=list(days))
    for name, kind in stored.items():
        if name not in types or not holds_values(db, types[name], name, kind, rows):
            return f"would lose those in its column {name}"
    new = [name for name in types if stored and name not in stored]
    return f"would have none in its new column {new[0]}" if new else ""
