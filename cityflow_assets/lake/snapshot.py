"""The lake as of one commit, in a DuckDB connection of its own."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from cityflow_assets.lake.catalog import Shape, read_catalog
from cityflow_assets.lake.log import CATALOG, DataFile, Log, Scope
from cityflow_assets.model.query import Connection
from cityflow_assets.sources.objects import REQUESTS_AT_ONCE, remove_unused
from cityflow_assets.warehouse.ledger import META_TABLES

LEDGER = tuple(table.name for table in META_TABLES)


class Snapshot:
    """Loads the catalog and the ledger when it is made. Their files are small, and are kept in `cache`."""

    def __init__(self, db: Connection, log: Log, cache: Path) -> None:
        commit = log.latest()
        self.db, self.log, self.files, self._cache = db, log, commit.files, cache
        self.is_earlier_format = commit.is_earlier_format
        self.shapes = read_catalog(log.objects, commit, cache)
        self._access = log.objects.delta_options
        self._shown: dict[str, list[DataFile]] | None = None
        for name in self.shapes.keys() & LEDGER:
            self.shapes[name].create_table(db, self.local(Scope(name).of(self.files), cache))
        remove_unused(cache)

    def advance(self) -> bool:
        """Move on to the latest commit, which is far quicker than a new snapshot. Returns False if that is needed."""
        files = self.log.files()
        changed = set(files) ^ set(self.files)
        if Scope(CATALOG).of(changed) or self._access != self.log.objects.delta_options:
            return False
        for name in LEDGER:
            if months := {file.month for file in Scope(name).of(changed)}:
                shape = self.shapes[name]
                self.db.execute(f"delete from {name} where list_contains(?, {shape.month_sql})", [list(months)])
                shape.insert(self.db, self.local(Scope(name, months).of(files), self._cache))
        self.files = files
        return True

    def show_tables(self) -> None:
        shapes = [shape for shape in self.shapes.values() if shape.name not in LEDGER]
        before = self._shown
        self._shown = {shape.name: Scope(shape.name).of(self.files) for shape in shapes if not shape.view}
        for name, files in self._shown.items():
            if before is None or files != before[name]:
                shape = self.shapes[name]
                shape.create_view(self.db, shape.select_lazily(self.db, self.log.objects, files))
        # A view may read another view, so retry until no more can be made. One that needs a lost column is skipped.
        waiting = [shape for shape in shapes if shape.view and before is None]
        while len(left := [shape for shape in waiting if not self._make_view(shape)]) < len(waiting):
            waiting = left

    def local(self, files: Iterable[DataFile], folder: Path) -> list[Path]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(lambda file: self.log.objects.local(file.path, folder), files))

    def _make_view(self, shape: Shape) -> bool:
        shape.create_schema(self.db)
        try:
            self.db.execute(str(shape.view))
        except (duckdb.CatalogException, duckdb.BinderException):
            return False
        return True
