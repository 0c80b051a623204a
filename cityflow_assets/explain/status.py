"""Where each pipeline stands, as the plan has it: coverage, gaps, stale days, failed checks and held deliveries."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from cityflow_assets.core.days import day_range
from cityflow_assets.core.errors import in_words
from cityflow_assets.core.ledger import FailedCheck
from cityflow_assets.core.source import Survey
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.notices import NO_FILE, notices_of, tables_without_a_file
from cityflow_assets.publish.publication import Publication
from cityflow_assets.publish.publish import outdated_files
from cityflow_assets.store.base import Store

MOST_NAMES = 8
NOT_FRESH = (State.STALE, State.FAILED, State.BLOCKED)


def pipeline_statuses(store: Store, graph: Graph) -> dict[str, dict[str, Any]]:
    plan, statuses = whole_plan(graph, store), {}
    with store.read() if store.exists() else nullcontext() as db:
        notices, gone = notices_of(plan, graph, store.settings, db), tables_without_a_file(db, graph)
        is_published = store.settings.lake.publish
        outdated = dict(outdated_files(Publication(db, store.settings, graph, plan))) if db and is_published else {}
    for name in dict.fromkeys([*graph.pipelines, *(each.pipeline for each in notices)]):
        statuses[name] = status = _status(graph.pipelines.get(name) or Pipeline(name, "", ()), store, plan)
        removed = [table for table, pipeline in gone.items() if pipeline == name]
        status["stale_tables"] += removed
        status["stale_files"] = outdated.get(name, [])
        status["errors"] += [*graph.mistakes_by_pipeline.get(name, []), *map(NO_FILE.format, removed)]
        status["notices"] = [
            {"kind": each.kind, "subject": each.subject, "text": each.text} for each in notices if each.pipeline == name
        ]
    return statuses


def is_all_well(statuses: Mapping[str, Mapping[str, Any]]) -> bool:
    return not any(
        status["stale_files"] or any(each["kind"] != "warning" for each in status["notices"])
        for status in statuses.values()
    )


def describe_files(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES
    return ", ".join(map(repr, names[:MOST_NAMES])) + (f" and {more} more" if more > 0 else "")


def _status(pipeline: Pipeline, store: Store, plan: Plan) -> dict[str, Any]:
    ledger, steps = plan.ledger, {step: plan.steps[step] for step in pipeline.steps}
    with_rows = sorted(ledger.days(pipeline.intake.main)) if pipeline.source else []
    span = day_range(with_rows[0], with_rows[-1]) if with_rows else []
    failures = [each for own in steps.values() for each in own.failures]
    unsettled = plan.unsettled.get(pipeline, Survey())
    errors = [*unsettled.errors, *(in_words(error) for own in steps.values() for error in own.errors)]
    return {
        "is_in_use": bool(plan.days.get(pipeline) or with_rows or not pipeline.source),
        "days_loaded": len(with_rows),
        "first_day": span[0] if span else None,
        "last_day": span[-1] if span else None,
        "gaps": [day for day in span if not ledger.entries(pipeline.intake.main, day)],
        "pruned_days": sorted(ledger.pruned(pipeline.intake.main)) if pipeline.source else [],
        "pruned_remarks": list(plan.remarks(steps)),
        "stale_days": sorted({day for own in steps.values() for day in own.days(*NOT_FRESH) if day}),
        "stale_tables": [table.name for step, own in steps.items() if own.days(*NOT_FRESH) for table in step.tables],
        "sealed_tables": [table.name for step, own in steps.items() if own.days(State.SEALED) for table in step.tables],
        "blocked": [sentence for *_, sentence in plan.obstacles(steps)],
        "failed_checks": _by_check(pipeline, (each for each in failures if each.blocking)),
        "warnings": _by_check(pipeline, (each for each in failures if not each.blocking)),
        "held": unsettled.held,
        "doubtful_files": unsettled.remarks,
        "errors": [each for each in dict.fromkeys([*errors, *unsettled.refused]) if each not in unsettled.held],
        "unread_files": [] if errors and not plan.days.get(pipeline) else pipeline.listing(store.settings).unread,
    }


def _by_check(pipeline: Pipeline, failures: Iterable[FailedCheck]) -> list[dict[str, Any]]:
    expects = {
        (table.name, check.name): check.description
        for step in pipeline.steps
        for table in step.tables
        for check in step.checks_of(table)
    }
    checks: dict[tuple[str, str], list[FailedCheck]] = {}
    for each in sorted(failures, key=lambda each: (each.table_name, each.check_name, str(each.day))):
        checks.setdefault((each.table_name, each.check_name), []).append(each)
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
