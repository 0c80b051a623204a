"""Compares a new version of a month, or of the zone lookup, with the one that it would replace."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import duckdb

from cityflow_assets.days import month_days, next_month
from cityflow_assets.defs.trips.tables import MONEY_TOTALS, RAW_TRIPS, ZONES
from cityflow_assets.defs.trips.trip_file import READER_VERSION, TripFile
from cityflow_assets.deliveries.limits import Change, describe_figures, is_start_of
from cityflow_assets.errors import BadData
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.query import Query, parquet_rows
from cityflow_assets.sources.landing import LandedFile
from cityflow_assets.sources.reader.layout import Field, Layout
from cityflow_assets.warehouse.engine import is_machine_trouble, scratch
from cityflow_assets.warehouse.ledger import Ledger, digest

ZONE_LAYOUT = Layout(
    tuple(Field(column.name, column.type, required=column.name != "service_zone") for column in ZONES.columns)
)
sql = partial(Query.from_file, __file__)


class Figures(NamedTuple):
    row_count: int = 0
    usable: int | None = 0
    """The number of usable rows; None for figures from the ledger, which does not record it."""
    fare_amount: float = 0
    total_amount: float = 0


ByDay = Mapping[date | None, Figures]


def month_figures(file: TripFile, *, reads_everything: bool) -> ByDay:
    """Raises BadData."""
    query = sql("file_figures", month=file.month, next_month=next_month(file.month), reads_everything=reads_everything)
    version = digest(READER_VERSION, query.sql, str(reads_everything))
    rows = file.landed.fact("figures", version, lambda: [row[:-1] for row in _read(file, query)])
    return {date.fromisoformat(day): Figures(*figures) for day, *figures in rows}


def stored_figures(ledger: Ledger, month: date, taxi_type: str) -> ByDay:
    entries = {day: ledger.entry(RAW_TRIPS, Slot(day, taxi_type)) for day in month_days(month)}
    return {
        day: Figures(entry.row_count, None, *(float(entry.figures[name]) for name in MONEY_TOTALS))
        for day, entry in entries.items()
        if entry and entry.row_count
    }


def zone_rows(file: LandedFile) -> Query:
    return sql("zones", lookup=parquet_rows(file.staged(ZONE_LAYOUT)[0]))


def zone_figures(file: LandedFile) -> ByDay:
    """Raises BadData."""
    try:
        with scratch() as db:
            counts = zone_rows(file).run(db, inside="select count(*), count(distinct location_id) from ({})")
            ((rows, ids),) = counts.fetchall()
    except duckdb.InvalidInputException as error:
        raise BadData(f"{file.name} cannot be read: {str(error).splitlines()[0].partition(': ')[2]}") from error
    if ids < rows:
        raise BadData(f"{file.name} has a zone without an id, or lists one twice.")
    return {None: Figures(rows, rows)}


def change_between(old: ByDay, new: ByDay, *, is_cut: bool) -> Change:
    """Compares only the days of the old version, so that added days do not count as a change."""
    before, after = total_of(old), total_of({day: new.get(day, Figures()) for day in old})
    lost = before.row_count - after.row_count
    if before.usable is not None and after.usable is not None:
        lost = max(lost, before.usable - after.usable)
    totals = {name: (getattr(before, name), getattr(after, name)) for name in MONEY_TOTALS if getattr(before, name)}
    return Change(before.row_count, max(lost, 0), totals or {"rows": (before.row_count, after.row_count)}, is_cut)


def is_start(earlier: TripFile, new: TripFile) -> bool:
    """Whether the new file's rows are the first of the earlier one's, however either was saved."""
    if is_start_of(earlier.landed.path, new.landed.path) and new.survey["rows"] <= earlier.survey["rows"]:
        return True
    query = sql("file_start", row_count=new.survey["rows"])
    return new.survey["rows"] < earlier.survey["rows"] and _read(earlier, query) == _read(new, query)


def total_of(figures: ByDay) -> Figures:
    columns = zip(Figures(), *figures.values(), strict=True)
    return Figures._make(None if None in column else sum(column) for column in columns)


def describe(figures: ByDay) -> str:
    total = total_of(figures)
    return describe_figures(
        total.row_count, {name: getattr(total, name) for name in MONEY_TOTALS if getattr(total, name)}
    )


def _read(file: TripFile, query: Query) -> list[Any]:
    try:
        with scratch() as db:
            return query.given(file_rows=file.rows()).run(db).fetchall()
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        raise BadData(f"{file.name} is corrupt: {str(error).splitlines()[0]}") from error
