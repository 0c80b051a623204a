"""The workbook of all reports."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path

from cityflow_assets.core.days import day_range, describe_days
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.publish.page import Page
from cityflow_assets.publish.period import Period, dating_of, with_declared_day
from cityflow_assets.publish.publication import Publication
from cityflow_assets.store.export import column_types
from cityflow_assets.store.workbook import write_workbook

ABOUT = "About this workbook"
MOST_STRETCHES = 200


def write_report_sheets(publication: Publication, period: Period, path: Path) -> None:
    db, sheets, whole = publication.db, dict[str, Query](), list[str]()
    page, contents = Page(publication, period), list[tuple[str, str]]()
    banner = page.synthetic_banner("in this workbook")
    about = [*[("Synthetic data", banner)] * bool(banner), *_standing_lines(page)]
    for table in (each for each in publication.withheld if each.is_published):
        log.warning("The sheet %s is left out, since it has not passed its checks.", table.short_name)
        about.append(("Left out", f"{table.short_name}, since it has not passed its checks."))
    for table in (each for each in publication.reports(*publication.pipelines) if each in publication.marks):
        rows, dated = publication.rows(table), with_declared_day(table, publication.graph)
        if any(period) and (dating := dating_of(db, dated, column_types(db, rows))):
            rows = period.rows(rows, *dating)
            about += [(f"Kept by {dating.grain}", table.short_name)] * (dating.grain != "day")
        elif any(period):
            whole.append(table.short_name)
        sheets[table.short_name] = rows
        contents.append((table.short_name, table.description))
    subjects, texts = zip(*about, *(("Covers all days", name) for name in whole), *contents, strict=True)
    # A file's name need not be valid text.
    valid = [each.encode(errors="replace").decode() for each in texts]
    lines = Query("select unnest($subjects) as subject, unnest($texts) as text", subjects=list(subjects), texts=valid)
    write_workbook(db, {ABOUT: lines, **sheets}, path, "CityFlow reports" + " (synthetic data)" * bool(banner))
    if whole:
        log.warning("These reports have no day column, so they cover all days: %s.", ", ".join(whole))


def _standing_lines(page: Page) -> Iterator[tuple[str, str]]:
    publication, period = page.publication, page.period
    yield "Made", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if any(period):
        yield "Limited to", f"{period.first or 'the first day'} to {period.last or 'the last day'}"
    if all(each.kind == "warning" for each in page.notices):
        yield "Loads", "No load has failed, is held or is stale."
    for each in page.notices:
        yield each.kind.capitalize(), f"{each.heading}. {each.text}"
    for pipeline in (each for each in publication.pipelines if each.source):
        yield from _coverage_lines(pipeline, publication.plan.ledger, period)


def _coverage_lines(pipeline: Pipeline, ledger: Ledger, period: Period) -> Iterator[tuple[str, str]]:
    """Of its last daily table with rows, since after a failure raw rows can be newer than the reports."""
    daily = (each for each in reversed(pipeline.tables) if each.day and each is not pipeline.rejected)
    if not (table := next((each for each in daily if ledger.days(each) and not each.intermediate), None)):
        return
    loaded = ledger.days(table)
    first = period.first or min(*loaded, period.last or date.max)
    span = day_range(first, period.last or max(*loaded, first))
    yield "Days", f"{pipeline.name}: {span[0]} to {span[-1]}, of which {len(loaded.intersection(span))} have data"
    parts = sorted({slot.part for slot in ledger.entries(table)}) if pipeline.parts_setting else []
    lacking = {pipeline.name: set(span) - loaded} | {
        f"{pipeline.name}, {part}": loaded.intersection(span) - ledger.days(table, [part]) for part in parts
    }
    for name, days in lacking.items():
        if days:
            yield "Missing days", f"{name}: {describe_days(days, most=MOST_STRETCHES)}"
