"""An edit of a daily table cannot rebuild its sealed days, so it must leave their figures as they are."""

from collections.abc import Sequence
from datetime import date

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.plan import State, StepPlan
from cityflow_assets.engine.planning import CONSENT
from cityflow_assets.store.schema import holds_values, stored_columns


def require_no_loss(build: Build, plan: StepPlan) -> None:
    step, sealed = build.step, plan.days(State.SEALED)
    if not sealed or step.main.name in build.settings.allow_partial:
        return
    kept = [slot.day for slot, each in build.ledger.entries(step.main).items() if each.row_count]
    kept = [day for day in kept if day in sealed or not day]
    for table in step.tables if kept else ():
        if loss := "would lose them as a daily table" if None in kept else _loss(build, table, kept):
            raise BadData(f"{table.name} has figures of pruned days, and {loss}. {CONSENT.format(step.main.name)}.")


def _loss(build: Build, table: Table, days: Sequence[date | None]) -> str:
    if table.view:
        return "would lose them as a view"
    stored = stored_columns(build.db).get(table.name, {}) if table.inferred and not table.keeps_rows else {}
    if stored and table.day not in stored:
        return "would lose them with another day column"
    types = {each.name: each.type for each in table.columns}
    rows = Query(f"from {table.sql_name} where list_contains($days, {quoted(str(table.day))})", days=days)
    for name, kind in stored.items():
        if name not in types or not holds_values(build.db, types[name], name, kind, rows):
            return f"would lose those in its column {name}"
    new = [name for name in types if stored and name not in stored]
    return f"would have none in its new column {new[0]}" if new else ""
