"""Each lake table's columns and layout, and the DuckDB tables and views over its files."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cityflow_assets.core.days import next_month
from cityflow_assets.core.query import Connection, literal, literal_path, parquet_rows, quoted, quoted_table
from cityflow_assets.core.tables import Table
from cityflow_assets.lake.log import ALL, CATALOG, Commit, DataFile, Scope
from cityflow_assets.lake.types import earlier_file_type, file_type, is_enum
from cityflow_assets.store.connections import scratch
from cityflow_assets.store.objects import Objects
from cityflow_assets.store.schema import check_format

DATASETS = "lake_files"
"""The schema of the Arrow datasets behind the tables, which keeps them out of `show tables`."""
READ_AHEAD_BYTES = 16 * 2**20


class Shape(NamedTuple):
    name: str
    columns: dict[str, str]
    """DuckDB's types. A file may lack the columns that were added after it was written."""
    day: str | None = None
    """The date column. Each of its months has files of its own."""
    part: str | None = None
    """A column, such as the taxi type, each of whose values has its own file within a month."""
    view: str | None = None
    """For a view, the statement that makes it."""
    is_earlier_format: bool = False

    @property
    def sql_name(self) -> str:
        return quoted_table(self.name)

    @property
    def month_sql(self) -> str:
        return f"coalesce(strftime({quoted(self.day)}, '%Y-%m'), '{ALL}')" if self.day else f"'{ALL}'"

    @property
    def part_sql(self) -> str:
        return f"coalesce({quoted(self.part)}::varchar, '{ALL}')" if self.part else f"'{ALL}'"

    @property
    def file_types(self) -> dict[str, str]:
        return {
            name: earlier_file_type(type) if self.is_earlier_format else file_type(type).sql
            for name, type in self.columns.items()
        }

    @property
    def typed_sql(self) -> str:
        return _cast(self.columns)

    @property
    def stored_sql(self) -> str:
        """The columns as they go into a file. DuckDB writes an ENUM as text by itself, and faster."""
        return _cast(self.file_types | {name: type for name, type in self.columns.items() if is_enum(type)})

    def create_schema(self, db: Connection) -> None:
        db.execute(f"create schema if not exists {quoted(self.name.partition('.')[0])}")

    def create_table(self, db: Connection, files: Sequence[Path]) -> None:
        columns = ", ".join(f"{quoted(name)} {type}" for name, type in self.columns.items())
        self.create_schema(db)
        db.execute(f"create table {self.sql_name} ({columns})")
        self.insert(db, files)

    def insert(self, db: Connection, files: Sequence[Path]) -> None:
        if files:
            db.execute(f"insert into {self.sql_name} {self.select(files)}")

    def create_view(self, db: Connection, selects: Sequence[str]) -> None:
        self.create_schema(db)
        db.execute(f"create or replace view {self.sql_name} as {' union all '.join(selects) or _no_rows(self.columns)}")

    def select_lazily(
        self, db: Connection, objects: Objects, files: Sequence[DataFile], beside: Collection[str] = ()
    ) -> list[str]:
        """Through Arrow, which needs no extension for S3 and opens only the months that a query asks for.

        Each SELECT says how its files differ from those of the months `beside`, so that DuckDB drops it from a query
        on just those. It would otherwise plan that query's joins without knowing how many rows there are.
        """
        groups: dict[tuple[str, str], list[DataFile]] = {}
        for file in files:
            groups.setdefault(self._difference(file, beside), []).append(file)
        selects = []
        for index, ((part, condition), alike) in enumerate(groups.items()):
            dataset = f"{self.name.replace('.', ' ')} {index}"
            db.execute(f"create schema if not exists {DATASETS}; use {DATASETS}")
            db.from_arrow(self._dataset(db, objects, alike)).create_view(dataset)
            db.execute("use main")
            selects.append(f"select {self._typed_as(part)} from {DATASETS}.{quoted(dataset)} where {condition}")
        return selects

    def _difference(self, file: DataFile, months: Collection[str]) -> tuple[str, str]:
        """A part that all its rows have, and a condition that they meet."""
        if file.month == ALL or not (self.day and months):
            return ALL, "true"
        if file.month < min(months):
            return ALL, f"{quoted(self.day)} < date '{min(months)}-01'"
        if file.month > max(months):
            return ALL, f"{quoted(self.day)} >= date '{next_month(date.fromisoformat(f'{max(months)}-01'))}'"
        return file.part, "true"

    def select(self, files: Sequence[Path], part: str = ALL) -> str:
        """DuckDB reads these files itself, which is quickest."""
        # The paths are literals, since a view cannot have parameters.
        paths = ", ".join(literal(literal_path(file)) for file in files)
        rows = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
        return f"select {self._typed_as(part)} from ({_no_rows(self.file_types)} union all by name from {rows})"

    def _typed_as(self, part: str) -> str:
        """If the files' `part` is named, their column for it is not read, which saves a cast for each row."""
        return self.typed_sql if part == ALL else _cast(self.columns, {str(self.part): literal(part)})

    def _dataset(self, db: Connection, objects: Objects, files: Sequence[DataFile]) -> Any:
        import pyarrow.dataset as ds

        def bounds(file: DataFile) -> Any:
            if file.month == ALL:
                return ds.scalar(True)
            day, first = ds.field(self.day), date.fromisoformat(f"{file.month}-01")
            return (day >= first) & (day < next_month(first))

        # Reading ahead saves a request for each column, but holds a whole file in memory.
        options = ds.ParquetFragmentScanOptions(pre_buffer=max(file.size for file in files) <= READ_AHEAD_BYTES)
        parquet, filesystem = ds.ParquetFileFormat(default_fragment_scan_options=options), objects.filesystem
        fragments = [
            parquet.make_fragment(f"{objects.root}/{file.path}", filesystem, bounds(file), file_size=file.size)
            for file in files
        ]
        schema = db.sql(_no_rows(self.file_types)).to_arrow_table().schema
        return ds.FileSystemDataset(fragments, schema, parquet, filesystem)


def read_catalog(objects: Objects, commit: Commit, cache: Path) -> dict[str, Shape]:
    shapes = {}
    for file in Scope(CATALOG).of(commit.files):
        version, listed = _catalog_row(objects.local(file.path, cache))
        check_format(version, objects.url)
        for name, *rest in json.loads(listed):
            shapes[name] = Shape(name, *rest)._replace(is_earlier_format=commit.is_earlier_format)
    return shapes


@lru_cache(maxsize=8)
def _catalog_row(file: Path) -> tuple[int, str]:
    with scratch() as db:
        return parquet_rows(file).run(db, inside="select version, shapes from ({})").fetchall()[0]


def split_columns(table: Table) -> tuple[str | None, str | None]:
    """A shape's `day` and `part`. A table that a load may change in any month is kept in one file."""
    if not (table.day and table.strategy in ("time_interval", "append")):
        return None, None
    # Only an ENUM part splits the files. Another part may be a landed file's name, of which there are thousands.
    return table.day, table.part if table.part and is_enum(table.column(table.part).type) else None


def shape_in(db: Connection, name: str, day: str | None = None, part: str | None = None) -> Shape:
    """The shape of a table of this connection."""
    described = db.execute(f"describe {quoted_table(name)}").fetchall()
    return Shape(name, {column: type for column, type, *_ in described}, day, part)


def views_in(db: Connection) -> dict[str, Shape]:
    views = db.execute("select schema_name || '.' || view_name, sql from duckdb_views() where not internal").fetchall()
    return {name: Shape(name, {}, view=sql) for name, sql in views}


def _cast(types: dict[str, str], values: dict[str, str] | None = None) -> str:
    values = {name: quoted(name) for name in types} | (values or {})
    return ", ".join(f"{values[name]}::{type} as {quoted(name)}" for name, type in types.items())


def _no_rows(types: dict[str, str]) -> str:
    return f"select {', '.join(f'null::{type} as {quoted(name)}' for name, type in types.items())} where false"
