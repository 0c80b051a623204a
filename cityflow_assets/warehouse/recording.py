"""Puts what a transaction has written, and how its checks went, into the ledger."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from cityflow_assets.errors import CityFlowError
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Connection
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.audit import Finding, Measures
from cityflow_assets.warehouse.history import source_file
from cityflow_assets.warehouse.ledger import (
    CHECK_RESULTS,
    READABLE,
    Inputs,
    as_json,
    as_query,
    load_row,
    now,
    record_loads,
)
from cityflow_assets.warehouse.steps import Build, Step


def record_slots(
    build: Build, due: Mapping[Slot, Inputs], measured: Mapping[Table, Mapping[Slot, Measures]], run_id: str
) -> bool:
    """Returns whether any of them was stored before."""
    rows = [
        load_row(
            table,
            slot,
            inputs,
            measured[table].get(slot._replace(day=table.row_day(slot.day)), {}),
            run_id,
            source_file(build, slot),
        )
        for table in build.step.assets
        for slot, inputs in due.items()
    ]
    any_stored = any(build.ledger.entries(table, slot.day, [slot.part]) for table in build.step.assets for slot in due)
    record_loads(build.db, rows, any_stored=any_stored)
    return any_stored


def record_checks(
    db: Connection,
    run_id: str,
    step: Step,
    slots: Iterable[Slot],
    findings: Sequence[Finding],
    error: CityFlowError | None = None,
    failed_check: str = READABLE,
    *,
    all_parts: bool = False,
) -> None:
    days: dict[date | None, list[str]] = {}
    for slot in slots:
        days.setdefault(slot.day, []).append(slot.part)
    parts = {} if all_parts else days
    cause = {"cause": str(error)} if error else {}
    verdicts: list[tuple[Any, ...]] = [
        (step.main.name, failed_check, day, parts.get(day), error is None, True, as_json(cause)) for day in days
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
        )
        for each in findings
        for day, verdict in each.verdicts.items()
    ]
    checked_at = now()
    rows = [dict(zip(CHECK_RESULTS.column_names, (*row, run_id, checked_at), strict=True)) for row in verdicts]
    as_query(CHECK_RESULTS, rows).insert(db, CHECK_RESULTS.sql_name)
