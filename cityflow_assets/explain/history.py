"""`cityflow history`: the changes in `meta.history`, and what the journals know of deliveries that made none."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import HISTORY, add_up, totals_in
from cityflow_assets.core.query import Query, records
from cityflow_assets.core.source import Event
from cityflow_assets.deliveries.events import COUNTED
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.engine.causes import FIRST_BUILD, NEW_INPUTS, SOURCE_CHANGED
from cityflow_assets.graph.catalog import no_rows
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store
from cityflow_assets.store.schema import stored_columns

Change = Mapping[str, Any]
"""A row of `meta.history`."""
NOT_RECORDED = "no change recorded"


@dataclass(frozen=True)
class Line:
    """An event of a journal if it has an id, and otherwise a table's rebuild in one run."""

    at: datetime
    pipeline: str
    table: str | None = None
    id: int | None = None
    delivery: int | None = None
    file: str | None = None
    read_as: str | None = None
    undoes: int | None = None
    replaces: Sequence[int] = ()
    cause: str | None = None
    first_day: date | None = None
    last_day: date | None = None
    row_change: int | None = None
    """None if it is not known."""
    total_changes: Mapping[str, Any] = field(default_factory=dict)
    note: str = ""


def timeline(graph: Graph, store: Store, name: str | None, *, everything: bool) -> list[Line]:
    """Oldest first. Unless `everything`, without the builds of a source's tables that only follow from another line."""
    owners = {table.name: pipeline.name for step, pipeline in graph.steps.items() for table in step.tables}
    sources = [each.name for each in graph.pipelines.values() if each.source]
    journals = [each.name for each in graph.pipelines.values() if each.deliveries]
    groups: dict[tuple[Any, ...], list[Change]] = defaultdict(list)
    for change in _with_later_readings_as_rebuilds(_changes(store)):
        pipeline = change["pipeline"] or owners.get(change["table_name"], "")
        # A journal that was lost and made anew gives its ids again, at other times.
        event = (change["id"], change["decided_at"]) if change["id"] else None
        groups[pipeline, event or (change["run_id"], change["table_name"], change["cause"])].append(change)
    if name and name not in {
        *graph.pipelines,
        *graph.mistakes_by_pipeline,
        *(each for each, _ in groups),
    }:
        raise CityFlowError(f"There is no pipeline {name!r}; choose from {', '.join(graph.pipelines)}.")
    lines = [line for each in journals if name in (None, each) for line in _journal_lines(store, each, groups)]
    intakes = {graph.pipelines[each].intake.main.name for each in sources}
    for (pipeline, _), changes in groups.items():
        line = _summed(pipeline, changes)
        follows = line.cause in (FIRST_BUILD, NEW_INPUTS) or (not (line.cause or line.table in intakes))
        if name in (None, pipeline) and (everything or not (follows and pipeline in sources)):
            lines.append(line)
    return sorted(lines, key=lambda each: each.at)


def _changes(store: Store) -> list[Change]:
    if not store.exists():
        return []
    with store.read() as db:
        history = Query(f"from {HISTORY.sql_name}" if HISTORY.name in stored_columns(db) else no_rows(HISTORY))
        return records(Query.from_file(__file__, "changes", history=history).run(db))


def _with_later_readings_as_rebuilds(changes: Sequence[Change]) -> Iterator[Change]:
    """When a setting moves a stored file's rows to other days, that is no part of what its delivery changed."""
    first_readings: dict[tuple[Any, ...], str] = {}
    for each in changes:
        if first_readings.setdefault((each["table_name"], each["decided_at"]), each["read_with"]) == each["read_with"]:
            yield each
        else:
            of_event = dict.fromkeys(("id", "decided_at", "file", "read_as", "together_with"))
            yield {**each, **of_event, "cause": SOURCE_CHANGED}


def _journal_lines(store: Store, pipeline: str, groups: dict[tuple[Any, ...], list[Change]]) -> Iterator[Line]:
    """Takes the changes that the journal's events have made out of `groups`."""
    own = (change for (name, _), changes in groups.items() if name == pipeline for change in changes)
    shared_with = {other: change["id"] for change in own for other in change["together_with"] or ()}
    for delivery in Journal(open_landing(store.settings, pipeline)):
        for event in delivery.events:
            if changes := groups.pop((pipeline, (event.id, event.decided_at)), None):
                line = _summed(pipeline, changes)
            else:
                line = Line(event.decided_at, pipeline, first_day=delivery.first_day, last_day=delivery.last_day)
                line = replace(line, note="" if event.id in shared_with else _why_no_change(delivery, event))
            if event.id in shared_with:
                line = replace(line, note="; ".join(filter(None, [line.note, f"see {shared_with[event.id]}"])))
            told = {name: getattr(event, name) for name in ("id", "delivery", "file", "read_as", "undoes", "replaces")}
            yield replace(line, **told)


def _why_no_change(delivery: Delivery, event: Event) -> str:
    if event.read_as == "held":
        return delivery.verdict.remark
    if event.read_as == "repeat":
        return f"the same rows as {', '.join(map(str, delivery.verdict.overlaps)) or 'were stored'}"
    if event.read_as not in COUNTED:
        return NOT_RECORDED if event.id != delivery.number else "never loaded"
    return f"{counted(delivery.row_count, 'row')} in the file; " * bool(delivery.first_day) + NOT_RECORDED


def _summed(pipeline: str, changes: Sequence[Change]) -> Line:
    first = changes[0]
    days = [day for each in changes for day in (each["first_day"], each["last_day"]) if day]
    others = sorted({other for each in changes for other in each["together_with"] or ()})
    line = Line(
        first["decided_at"] or first["changed_at"],
        pipeline,
        first["table_name"],
        file=first["file"],
        read_as=first["read_as"],
        cause=first["cause"],
        first_day=min(days, default=None),
        last_day=max(days, default=None),
        note=f"together with {', '.join(map(str, others))}" if others else "",
    )
    if not first["cause"]:
        return replace(line, note=NOT_RECORDED)
    totals = add_up(totals_in(each["total_changes"]) for each in changes)
    return replace(line, row_change=sum(each["row_change"] for each in changes), total_changes=totals)
