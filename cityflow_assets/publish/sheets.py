"""The workbook of all reports."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.publish.page import Page
from cityflow_assets.publish.period import Period, dating_of, with_declared_day
from cityflow_assets.publish.publication import Publication
from cityflow_assets.publish.report_files import in_order
from cityflow_assets.store.export import column_types
from cityflow_assets.store.workbook import write_workbook

ABOUT = "About this workbook"


def write_report_sheets(publication: Publication, period: Period, path: Path) -> None:
    db, sheets, whole = publication.db, dict[str, Query](), list[str]()
    banner = Page(publication, period).synthetic_banner("in this workbook")
    about = [*[("Synthetic data", banner)] * bool(banner), *_standing_lines(publication, period)]
    for table in (each for each in publication.withheld if each.is_published):
        log.warning("The sheet %s is left out, since it has not passed its checks.", table.short_name)
        about.append(("Left out", f"{table.short_name}, since it has not passed its checks."))
    for table in (each for each in publication.reports(*publication.pipelines) if each in publication.marks):
        rows, dated = in_order(table), with_declared_day(table, publication.graph)
        if any(period) and (dating := dating_of(db, dated, column_types(db, rows))):
            rows = period.rows(rows, *dating)
            about += [(f"Kept by {dating.grain}", table.short_name)] * (dating.grain != "day")
        elif any(period):
            whole.append(table.short_name)
        sheets[table.short_name] = rows
    subjects, texts = zip(*about, *(("Covers all days", name) for name in whole), strict=True)
    # A file's name need not be valid text.
    valid = [each.encode(errors="replace").decode() for each in texts]
    lines = Query("select unnest($subjects) as subject, unnest($texts) as text", subjects=list(subjects), texts=valid)
    write_workbook(db, {ABOUT: lines, **sheets}, path, "CityFlow reports" + " (synthetic data)" * bool(banner))
    if whole:
        log.warning("These reports have no day column, so they cover all days: %s.", ", ".join(whole))


def _standing_lines(publication: Publication, period: Period) -> Iterator[tuple[str, str]]:
    yield "Made", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if all(each.kind == "warning" for each in publication.notices):
        yield "Loads", "No load has failed, is held or is stale."
    for each in sorted(publication.notices, key=lambda each: each.kind == "warning"):
        files = f"{each.files}: " * each.needs_files
        yield each.kind.capitalize(), f"{each.heading}. {files}{each.cause} {each.remedy}".strip()
    for pipeline in publication.pipelines:
        if last_day := publication.last_day(pipeline):
            yield "Latest day", f"{pipeline.name}: {last_day}"
    if any(period):
        yield "Limited to", f"{period.first or 'the first day'} to {period.last or 'the last day'}"
