"""Where each pipeline stands: coverage, gaps, stale days, failed checks and held deliveries."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from cityflow_assets.days import day_range
from cityflow_assets.errors import CityFlowError
from cityflow_assets.warehouse.ledger import FailedCheck, Ledger
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.steps import Pipeline, Step, Unsettled
from cityflow_assets.warehouse.store import Store

MOST_NAMES = 8


def pipeline_statuses(store: Store, pipelines: Collection[Pipeline]) -> dict[str, dict[str, Any]]:
    ledger = store.ledger(table for pipeline in pipelines for table in pipeline.tables)
    return {pipeline.name: _status(pipeline, store, ledger) for pipeline in pipelines}


def describe_files(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(map(repr, names[:MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def _status(pipeline: Pipeline, store: Store, ledger: Ledger) -> dict[str, Any]:
    intake, settings = pipeline.intake.main, store.settings
    with_rows = sorted(ledger.days(intake))
    span = day_range(with_rows[0], with_rows[-1]) if with_rows else []
    gaps = [day for day in span if not ledger.entries(intake, day)]
    stale: dict[Step, set[date | None]] = {}
    unsettled = Unsettled()
    unread: list[str] = []
    failures = [each for each in ledger.failures if each.blocking]
    try:
        planner = Planner(pipeline, store, ledger)
        stale = planner.stale(days) if (days := planner.days()) else {}
        failures = [each for step in pipeline.steps for each in planner.failed_checks(step) if each.blocking]
        unsettled = pipeline.unsettled(store, ledger)
        unread = pipeline.unread_files(settings)
    except Exception as error:
        # Whatever a file does to its reader, the other pipelines and the stored days are still shown.
        is_plain = isinstance(error, CityFlowError | OSError)
        unsettled = Unsettled(errors=[str(error) if is_plain else f"{type(error).__name__}: {error}"])
    return {
        "days_loaded": len(with_rows),
        "first_day": span[0] if span else None,
        "last_day": span[-1] if span else None,
        "gaps": gaps,
        "stale_days": sorted({day for days in stale.values() for day in days if day}),
        "stale_tables": [table.name for step in stale if not step.daily for table in step.tables if not table.view],
        "failed_checks": _by_check(pipeline, failures),
        "warnings": _by_check(pipeline, (each for each in ledger.failures if not each.blocking)),
        "held": unsettled.held,
        "doubtful_files": unsettled.remarks,
        "errors": [each for each in unsettled.errors if each not in unsettled.held],
        "unread_files": unread,
    }


def _by_check(pipeline: Pipeline, failures: Iterable[FailedCheck]) -> list[dict[str, Any]]:
    names = {table.name for table in pipeline.tables}
    expects = {
        (table.name, check.name): check.description
        for step in pipeline.steps
        for table in step.tables
        for check in step.checks_of(table)
    }
    own = (each for each in failures if each.table_name in names)
    checks = {key: list(group) for key, group in groupby(own, lambda each: (each.table_name, each.check_name))}
    return [
        {
            "table": table,
            "check": check,
            "expects": expects.get((table, check), "The rows can be built."),
            "days": sorted({each.day for each in days if each.day}),
            "figures": json.loads(days[0].figures),
        }
        for (table, check), days in checks.items()
    ]
