"""The workbook of all reports."""

from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.log import log
from cityflow_assets.model.query import Query
from cityflow_assets.publish.facts import Period
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.pieces import in_order
from cityflow_assets.warehouse.export import column_types
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.workbook import write_workbook


def write_report_sheets(store: Store, pipelines: Collection[Pipeline], period: Period, path: Path) -> None:
    """Writes nothing if no report has been built."""
    with store.read() as db:
        marks, sheets, whole = Marks.of_loads(db), dict[str, Query](), []
        try:
            for table in (each for pipeline in pipelines for each in pipeline.tables):
                if table.is_published and table in marks:
                    rows = in_order(table)
                    if day := _day_column(table.day, column_types(db, rows)):
                        rows = _widened(period, day).rows(rows, day)
                    elif any(period):
                        whole.append(table.short_name)
                    sheets[table.short_name] = rows
            if sheets:
                write_workbook(db, sheets, path, "CityFlow reports" + " (synthetic data)" * store.settings.synthetic)
        except duckdb.Error as error:
            raise CityFlowError(f"The workbook cannot be written: {str(error).splitlines()[0]}") from error
    if whole:
        log.warning("These reports have no day column, so they cover all days: %s.", ", ".join(whole))


def _day_column(declared: str | None, types: Mapping[str, str]) -> str | None:
    first, kind = next(iter(types.items()))
    return declared if declared in types else first if kind in ("DATE", "TIMESTAMP") else None


def _widened(period: Period, column: str) -> Period:
    """A row of a week or month is dated by its first day, which may lie before the period."""
    if not period.first:
        return period
    back = {"month": period.first.day - 1, "week": period.first.weekday()}.get(column, 0)
    return period._replace(first=date.fromordinal(period.first.toordinal() - back))
