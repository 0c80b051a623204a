"""The workbook of all reports."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.log import log
from cityflow_assets.model.query import Query
from cityflow_assets.model.tables import Table
from cityflow_assets.publish import page
from cityflow_assets.publish.dating import dating_of
from cityflow_assets.publish.facts import Period
from cityflow_assets.publish.layout import Material
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.pieces import in_order
from cityflow_assets.publish.publish import LOCK, publishable
from cityflow_assets.publish.standing import Standing, plan_of, standings
from cityflow_assets.warehouse.export import column_types
from cityflow_assets.warehouse.locks import locked
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.workbook import write_workbook

ABOUT = "About this workbook"

Line = tuple[str, str]


def write_report_sheets(store: Store, graph: Graph, period: Period, path: Path) -> None:
    """Writes nothing if nothing was ever loaded."""
    settings, code = store.settings, page.code_version()
    with locked(settings.home, LOCK), store.read() as db:
        if not (marks := Marks.of_loads(db)):
            return
        material = Material(db, settings, period, marks, {}, page.sections_memo(settings, code, is_for_reference=True))
        plan = plan_of(graph, settings, db)
        pipelines = publishable(graph, plan)
        banner = page.synthetic_banner(material, pipelines, "in this workbook")
        about = [("Synthetic data", banner)] * bool(banner)
        about += _standing_lines(standings(db, settings, graph, plan), period)
        title = "CityFlow reports" + " (synthetic data)" * bool(banner)
        tables = [table for each in pipelines for table in each.tables if table.is_published and table in marks]
        for table in (each for each in graph.tables.values() if each.is_published and each in marks):
            if table not in tables:
                log.warning("The sheet %s is left out, since it has not passed its checks.", table.short_name)
                about.append(("Left out", f"{table.short_name}, since it has not passed its checks."))
        try:
            _write(material, tables, about, path, title)
        except duckdb.Error as error:
            raise CityFlowError(f"The workbook cannot be written: {str(error).splitlines()[0]}") from error


def _write(material: Material, tables: Sequence[Table], about: Sequence[Line], path: Path, title: str) -> None:
    db, period, sheets, whole = material.db, material.period, dict[str, Query](), []
    for table in tables:
        rows = in_order(table)
        if any(period):
            if dating := dating_of(db, table, column_types(db, rows)):
                rows = period.rows(rows, *dating)
                about = [*about, *[(f"Kept by {dating.grain}", table.short_name)] * (dating.grain != "day")]
            else:
                whole.append(table.short_name)
        sheets[table.short_name] = rows
    subjects, texts = zip(*about, *(("Covers all days", name) for name in whole), strict=True)
    # A file's name need not be valid text.
    valid = [each.encode(errors="replace").decode() for each in texts]
    lines = Query("select unnest($subjects) as subject, unnest($texts) as text", subjects=list(subjects), texts=valid)
    write_workbook(db, {ABOUT: lines, **sheets}, path, title)
    if whole:
        log.warning("These reports have no day column, so they cover all days: %s.", ", ".join(whole))


def _standing_lines(states: Mapping[str, Standing], period: Period) -> Iterator[Line]:
    yield "Made", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    notices = [(name, each) for name, standing in states.items() for each in standing.notices]
    if all(each.kind == "warning" for _, each in notices):
        yield "Loads", "No load has failed, is held or is stale."
    for name, each in sorted(notices, key=lambda pair: pair[1].kind == "warning"):
        files = f"{each.files}: " * each.needs_files
        yield each.kind.capitalize(), f"{each.heading(name)}. {files}{each.cause} {each.remedy}".strip()
    yield from (("Latest day", f"{name}: {each.last_day}") for name, each in states.items() if each.last_day)
    if any(period):
        yield "Limited to", f"{period.first or 'the first day'} to {period.last or 'the last day'}"
