"""Each lake table's columns and layout, and the DuckDB tables and views over its files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from cityflow_assets.days import next_month
from cityflow_assets.lake.log import ALL, DataFile
from cityflow_assets.model.query import Connection, literal_path, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.sources.objects import Objects

CATALOG = "meta.catalog"
"""The file that holds every `Shape`, and the format version."""
DATASETS = "lake_files"
"""The schema of the Arrow datasets behind the tables, which keeps them out of `show tables`."""
READ_AHEAD_BYTES = 16 * 2**20
KEPT_AS_TEXT = re.compile(r"\b(ENUM|U?HUGEINT|BIGNUM|BIT|UUID|INTERVAL|TIME WITH TIME ZONE|UNION)\b")
"""Types that are stored as text, since they would lose information in Parquet or Arrow."""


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

    @property
    def sql_name(self) -> str:
        return ".".join(map(quoted, self.name.split(".", 1)))

    @property
    def month_sql(self) -> str:
        return f"coalesce(strftime({quoted(self.day)}, '%Y-%m'), '{ALL}')" if self.day else f"'{ALL}'"

    @property
    def part_sql(self) -> str:
        return f"coalesce({quoted(self.part)}::varchar, '{ALL}')" if self.part else f"'{ALL}'"

    @property
    def stored_sql(self) -> str:
        """The columns as they go into a file. DuckDB writes an ENUM as text by itself, and faster."""
        return ", ".join(
            f"{quoted(name)}{'::varchar' if KEPT_AS_TEXT.search(type) and not is_enum(type) else ''} as {quoted(name)}"
            for name, type in self.columns.items()
        )

    def create_schema(self, db: Connection) -> None:
        db.execute(f"create schema if not exists {quoted(self.name.partition('.')[0])}")

    def create_table(self, db: Connection, files: Sequence[Path]) -> None:
        columns = ", ".join(f"{quoted(name)} {type}" for name, type in self.columns.items())
        self.create_schema(db)
        db.execute(f"create table {self.sql_name} ({columns})")
        if files:
            db.execute(f"insert into {self.sql_name} {self._select(files)}")

    def create_view(self, db: Connection, objects: Objects, lazy: list[DataFile], local: Sequence[Path] = ()) -> None:
        """DuckDB reads the `local` files itself, which is quickest. The `lazy` ones are an Arrow dataset, which
        needs no extension for S3 and opens only the months that a query asks for."""
        selects = [self._select(local)] if local else []
        if lazy:
            dataset = self.name.replace(".", " ")
            db.execute(f"create schema if not exists {DATASETS}; use {DATASETS}")
            db.from_arrow(self._dataset(db, objects, lazy)).create_view(dataset)
            db.execute("use main")
            selects.append(f"select {self._typed()} from {DATASETS}.{quoted(dataset)}")
        self.create_schema(db)
        db.execute(f"create or replace view {self.sql_name} as {' union all '.join(selects) or self._no_rows()}")

    def _typed(self) -> str:
        return ", ".join(f"{quoted(name)}::{type} as {quoted(name)}" for name, type in self.columns.items())

    def _no_rows(self, *, as_stored: bool = False) -> str:
        types = {
            name: "VARCHAR" if as_stored and KEPT_AS_TEXT.search(type) else type for name, type in self.columns.items()
        }
        return f"select {', '.join(f'null::{type} as {quoted(name)}' for name, type in types.items())} where false"

    def _select(self, files: Sequence[Path]) -> str:
        # The paths are literals, since a view cannot have parameters.
        paths = ", ".join("'" + literal_path(file).replace("'", "''") + "'" for file in files)
        rows = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
        return f"select {self._typed()} from ({self._no_rows(as_stored=True)} union all by name from {rows})"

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
            parquet.make_fragment(f"{objects.root}/{file.name}", filesystem, bounds(file), file_size=file.size)
            for file in files
        ]
        schema = db.sql(self._no_rows(as_stored=True)).to_arrow_table().schema
        return ds.FileSystemDataset(fragments, schema, parquet, filesystem)


def split_columns(table: Table) -> tuple[str | None, str | None]:
    """A shape's `day` and `part`. A table that a load may change in any month is kept in one file."""
    if not (table.day and table.strategy in ("time_interval", "append")):
        return None, None
    # Only an ENUM part splits the files. Another part may be a landed file's name, of which there are thousands.
    return table.day, table.part if table.part and is_enum(table.column(table.part).type) else None


def shape_in(db: Connection, name: str, day: str | None = None, part: str | None = None) -> Shape:
    """The shape of a table of this connection."""
    described = db.execute(f"describe {Shape(name, {}).sql_name}").fetchall()
    return Shape(name, {column: type for column, type, *_ in described}, day, part)


def views_in(db: Connection) -> dict[str, Shape]:
    views = db.execute("select schema_name || '.' || view_name, sql from duckdb_views() where not internal").fetchall()
    return {name: Shape(name, {}, view=sql) for name, sql in views}


def is_enum(type: str) -> bool:
    return type.upper().startswith("ENUM") and type.endswith(")")
