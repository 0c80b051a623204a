"""The workbook of all reports."""

from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path

from cityflow_assets.core.days import day_range, describe_days
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.publish.page import synthetic_banner
from cityflow_assets.publish.period import Dating, Period, dating_of
from cityflow_assets.publish.publication import Publication
from cityflow_assets.store.workbook import write_workbook

ABOUT = "About this workbook"
MOST_STRETCHES = 200


def write_report_sheets(publication: Publication, path: Path) -> None:
    db, period, banner = publication.db, publication.period, synthetic_banner(publication).format("in this workbook")
    sheets, whole, contents = dict[str, Query](), list[str](), list[tuple[str, str]]()
    about = [*[("Synthetic data", banner)] * bool(banner), *_standing_lines(publication)]
    for table in (each for each in publication.withheld if each.is_published):
        log.warning("The sheet %s is left out, since it has not passed its checks.", table.short_name)
        about.append(("Left out", f"{table.short_name}, since it has not passed its checks."))
    for table in (each for each in publication.reports(*publication.pipelines) if each in publication.marks):
        day, grain = dating_of(db, publication.stored(table)) if any(period) else Dating()
        about += [(f"Kept by {grain}", table.short_name)] * (grain in ("week", "month"))
        whole += [table.short_name] * (any(period) and not day)
        sheets[table.short_name] = period.rows(publication.rows(table), day, grain)
        contents.append((table.short_name, table.description))
    subjects, texts = zip(*about, *(("Covers all days", name) for name in whole), *contents, strict=True)
    # A file's name need not be valid text.
    valid = [each.encode(errors="replace").decode() for each in texts]
    lines = Query("select unnest($subjects) as subject, unnest($texts) as text", subjects=list(subjects), texts=valid)
    write_workbook(db, {ABOUT: lines, **sheets}, path, "CityFlow reports" + " (synthetic data)" * bool(banner))
    if whole:
        log.warning("These reports have no day column, so they cover all days: %s.", ", ".join(whole))


def _standing_lines(publication: Publication) -> Iterator[tuple[str, str]]:
    period = publication.period
    yield "Made", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if any(period):
        yield "Limited to", f"{period.first or 'the first day'} to {period.last or 'the last day'}"
    if all(each.kind == "warning" for each in publication.notices):
        yield "Loads", "No load has failed, is held or is stale."
    for each in publication.notices:
        yield each.kind.capitalize(), f"{each.heading}. {each.text}"
    for pipeline in publication.pipelines:
        if table := publication.last_loaded(pipeline):
            yield from _coverage_lines(pipeline, table, publication.plan.ledger, period)


def _coverage_lines(pipeline: Pipeline, table: Table, ledger: Ledger, period: Period) -> Iterator[tuple[str, str]]:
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
