"""Where each pipeline stands: coverage, gaps, stale days and failed checks."""

import json
from datetime import date
from itertools import groupby
from typing import Any

from cityflow_assets.days import day_range
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.errors import CityFlowError
from cityflow_assets.planning import Planner
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import open_store


def pipeline_statuses(settings: Settings) -> dict[str, dict[str, Any]]:
    declared = pipelines(settings)
    ledger = open_store(settings).ledger(table for pipeline in declared.values() for table in pipeline.tables)
    return {name: _status(pipeline, settings, ledger) for name, pipeline in declared.items()}


def _status(pipeline: Pipeline, settings: Settings, ledger: Ledger) -> dict[str, Any]:
    intake = pipeline.intake.main
    with_rows = sorted(ledger.days(intake))
    span = day_range(with_rows[0], with_rows[-1]) if with_rows else []
    gaps = [day for day in span if not ledger.entries(intake, day)]
    stale: list[date] = []
    errors: list[str] = []
    try:
        planner = Planner(pipeline, settings, ledger)
        stale = sorted({day for days in planner.stale(planner.days()).values() for day in days if day})
        errors += pipeline.source_errors(settings, ledger)
    except CityFlowError as error:
        errors.append(str(error))
    return {
        "days_loaded": len(with_rows),
        "first_day": span[0] if span else None,
        "last_day": span[-1] if span else None,
        "gaps": gaps,
        "stale_days": stale,
        "failed_checks": _failures(pipeline, ledger, blocking=True),
        "warnings": _failures(pipeline, ledger, blocking=False),
        "errors": errors,
    }


def _failures(pipeline: Pipeline, ledger: Ledger, *, blocking: bool) -> list[dict[str, Any]]:
    names = {table.name for table in pipeline.tables}
    failures = [each for each in ledger.failures if each.table_name in names and each.blocking == blocking]
    checks = [list(group) for _, group in groupby(failures, lambda each: (each.table_name, each.check_name))]
    return [
        {
            "table": days[0].table_name,
            "check": days[0].check_name,
            "days": [each.day for each in days if each.day],
            "figures": json.loads(days[0].figures),
        }
        for days in checks
    ]
