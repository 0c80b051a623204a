"""The lake as of one commit, in a DuckDB connection of its own."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from cityflow_assets.lake.catalog import CATALOG, Shape
from cityflow_assets.lake.log import DataFile, Log, Scope
from cityflow_assets.model.query import Connection, parquet_rows
from cityflow_assets.sources.objects import REQUESTS_AT_ONCE, remove_unused
from cityflow_assets.warehouse.ledger import META_TABLES
from cityflow_assets.warehouse.schema import check_format

LEDGER = tuple(table.name for table in META_TABLES)


class Snapshot:
    """Loads the catalog and the ledger when it is made. Their files are small, and are kept in `cache`."""

    def __init__(self, db: Connection, log: Log, cache: Path) -> None:
        self.db, self.log, self.files = db, log, log.files()
        self.shapes: dict[str, Shape] = {}
        for path in self.local(Scope(CATALOG).of(self.files), cache):
            ((version, shapes),) = parquet_rows(path).run(db, inside="select version, shapes from ({})").fetchall()
            check_format(version, log.objects.url)
            self.shapes = {name: Shape(name, *rest) for name, *rest in json.loads(shapes)}
        for name in self.shapes.keys() & LEDGER:
            self.shapes[name].create_table(db, self.local(Scope(name).of(self.files), cache))
        remove_unused(cache)

    def show_tables(self) -> None:
        shapes = [shape for shape in self.shapes.values() if shape.name not in LEDGER]
        for shape in shapes:
            if not shape.view:
                shape.create_view(self.db, self.log.objects, Scope(shape.name).of(self.files))
        # A view may read another view, so retry until no more can be made. One that needs a lost column is skipped.
        waiting = [shape for shape in shapes if shape.view]
        while len(left := [shape for shape in waiting if not self._make_view(shape)]) < len(waiting):
            waiting = left

    def local(self, files: Iterable[DataFile], folder: Path) -> list[Path]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(lambda file: self.log.objects.local(file.name, folder), files))

    def _make_view(self, shape: Shape) -> bool:
        shape.create_schema(self.db)
        try:
            self.db.execute(str(shape.view))
        except (duckdb.CatalogException, duckdb.BinderException):
            return False
        return True
