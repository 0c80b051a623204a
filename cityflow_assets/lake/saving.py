"""Writes rows as Parquet files, and moves them into the lake."""

import json
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from uuid import uuid4

from cityflow_assets.days import next_month
from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake.catalog import Shape
from cityflow_assets.lake.log import ALL, CATALOG, MONTH, DataFile, Log, Scope
from cityflow_assets.lake.snapshot import LEDGER
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.schema import FORMAT_VERSION

# Parquet's second version would be smaller and quicker, but not every engine reads its encodings.
OPTIONS = "format parquet, write_bloom_filter false, dictionary_size_limit 8000"


def save(db: Connection, log: Log, shape: Shape, scope: Scope, folder: Path) -> Iterator[DataFile]:
    """Upload a table's rows in a scope, a file for each month and part."""
    cut_by = ", ".join(quoted(column) for column in (shape.day, shape.part) if column) or "1"
    slices = db.execute(
        f"select distinct {shape.month_sql}, {shape.part_sql} from (select distinct {cut_by} from {shape.sql_name})"
    ).fetchall()
    for month, part in slices:
        if not scope.holds(month, part):
            assert shape.name in LEDGER, f"{shape.name} has rows outside the transaction's month."
            continue
        conditions, values = ["true"], {}
        if len(slices) > 1:
            conditions.append(f"{shape.part_sql} = $part")
            values["part"] = part
            if shape.day and month == ALL:
                conditions.append(f"{quoted(shape.day)} is null")
            elif shape.day:
                conditions.append(f"{quoted(shape.day)} >= $month and {quoted(shape.day)} < $next_month")
                first = date.fromisoformat(f"{month}-01")
                values |= {"month": first, "next_month": next_month(first)}
        rows = Query(f"select {shape.stored_sql} from {shape.sql_name} where {' and '.join(conditions)}", **values)
        yield upload(db, log, rows, folder, shape.name, month, part)


def save_catalog(db: Connection, log: Log, shapes: Sequence[Shape], folder: Path) -> DataFile:
    spellings = {shape.name.lower(): shape.name for shape in shapes}
    for shape in shapes:
        if (other := spellings[shape.name.lower()]) != shape.name:
            raise CityFlowError(f"The lake has {shape.name}, so {other} must be spelled in that way too.")
        if shape.day and MONTH in map(str.lower, shape.columns):
            raise CityFlowError(f"A lake adds the column {MONTH} to {shape.name} itself; give yours another name.")
    row = Query("select $version as version, $shapes as shapes", version=FORMAT_VERSION, shapes=json.dumps(shapes))
    return upload(db, log, row, folder, CATALOG, ALL, ALL)


def upload(db: Connection, log: Log, rows: Query, folder: Path, table_name: str, month: str, part: str) -> DataFile:
    return log.upload(write_file(db, rows, folder)[0], table_name, month, part)


def write_file(db: Connection, rows: Query, folder: Path) -> tuple[Path, int]:
    """Returns the file, and the number of its rows."""
    file = folder / f"{uuid4().hex}.parquet"
    copy(db, rows, file, OPTIONS)
    return file, db.fetchall()[0][0]
