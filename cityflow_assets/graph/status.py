"""Where each pipeline stands: coverage, gaps, stale days, failed checks and held deliveries."""

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from itertools import groupby
from typing import Any

from cityflow_assets.days import day_range
from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.model.query import Query
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.publish import outdated_files
from cityflow_assets.warehouse.ledger import FailedCheck, Ledger
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.source import Unsettled
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.store import Store

MOST_NAMES = 8


def pipeline_statuses(store: Store, graph: Graph) -> dict[str, dict[str, Any]]:
    ledger, gone = store.ledger(graph.tables.values()), _removed_models_and_lookups(store, graph)
    stale: set[Step] = set()
    missing = [Pipeline(each.pipeline, "", ()) for each in graph.broken if each.pipeline not in graph.pipelines]
    statuses = {each.name: _status(each, store, ledger, stale) for each in (*graph.pipelines.values(), *missing)}
    outdated = outdated_files(store, graph.pipelines.values())
    # What is up to date with a stale table is stale too.
    stale = graph.downstream(stale, lambda pipeline: not pipeline.source or statuses[pipeline.name]["is_in_use"])
    for name, status in statuses.items():
        broken = [each for each in graph.broken if each.pipeline == name]
        own = [
            table.name
            for step, pipeline in graph.steps.items()
            if step in stale and pipeline.name == name
            for table in step.tables
        ]
        status["stale_tables"] = [*own, *(table for each in broken for table in each.tables)]
        status["stale_files"] = outdated.get(name, [])
        status["errors"] += dict.fromkeys(str(each.mistake) for each in broken)
    for table in gone:
        name = "lookups" if table.schema == "lookups" else "models"
        statuses.setdefault(
            name, _status(Pipeline(name, "", ()), store, ledger, stale) | {"stale_tables": [], "stale_files": []}
        )
        statuses[name]["stale_tables"].append(table.name)
        statuses[name]["errors"].append(
            f"{table.name} has no file any more, so its stored rows are not kept up to date."
        )
    return statuses


def in_use(pipelines: Collection[Pipeline], store: Store) -> set[Pipeline]:
    """A source is not in use until it has a file or stored days."""
    sources = [each for each in pipelines if each.source]
    ledger = store.ledger(each.intake.main for each in sources) if sources else Ledger()
    idle = {
        each
        for each in sources
        if not (
            ledger.entries(each.intake.main)
            or Planner(each, store, ledger).days()
            or each.unsettled(store, ledger).errors
        )
    }
    return set(pipelines) - idle


def _removed_models_and_lookups(store: Store, graph: Graph) -> list[Table]:
    if not store.exists():
        return []
    with store.read() as db:
        names = [name for (name,) in Query.from_file(__file__, "models_and_lookups").run(db).fetchall()]
    known = {*graph.tables, *(name for each in graph.broken for name in each.tables)}
    return [Table(name, "", ()) for name in names if name not in known]


def describe_files(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(map(repr, names[:MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def _status(pipeline: Pipeline, store: Store, ledger: Ledger, stale_steps: set[Step]) -> dict[str, Any]:
    """Adds the pipeline's stale steps to `stale_steps`."""
    settings, days = store.settings, list[date]()
    with_rows = sorted(ledger.days(pipeline.intake.main)) if pipeline.source else []
    span = day_range(with_rows[0], with_rows[-1]) if with_rows else []
    gaps = [day for day in span if not ledger.entries(pipeline.intake.main, day)]
    stale: dict[Step, set[date | None]] = {}
    unsettled = Unsettled()
    unread: list[str] = []
    pruned_remarks: list[str] = []
    failures = [each for each in ledger.failures if each.blocking]
    try:
        planner = Planner(pipeline, store, ledger)
        stale = planner.stale(days) if (days := planner.days()) or not pipeline.source else {}
        stale_steps.update(stale)
        failures = [each for step in pipeline.steps for each in planner.failed_checks(step) if each.blocking]
        unsettled = pipeline.unsettled(store, ledger)
        unread = pipeline.unread_files(settings)
        pruned_remarks = [each for step in pipeline.steps for each in planner.pruned_remarks(step)]
    except Exception as error:
        # Whatever a file does to its reader, the other pipelines and the stored days are still shown.
        is_plain = isinstance(error, CityFlowError | OSError)
        unsettled = Unsettled(errors=[str(error) if is_plain else f"{type(error).__name__}: {error}"])
    return {
        "is_in_use": bool(days or with_rows or not pipeline.source),
        "days_loaded": len(with_rows),
        "first_day": span[0] if span else None,
        "last_day": span[-1] if span else None,
        "gaps": gaps,
        "pruned_days": sorted(ledger.pruned(pipeline.intake.main)) if pipeline.source else [],
        "pruned_remarks": pruned_remarks,
        "stale_days": sorted({day for days in stale.values() for day in days if day}),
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
