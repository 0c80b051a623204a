"""The lake as of one commit, in a DuckDB connection of its own, and the making of the next commit."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from uuid import uuid4

import duckdb

from cityflow_assets.core.days import next_month
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import META_TABLES
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.lake.catalog import Shape, read_catalog
from cityflow_assets.lake.log import ALL, CATALOG, MONTH, Commit, DataFile, Log, Scope
from cityflow_assets.store.connections import connect
from cityflow_assets.store.export import copy
from cityflow_assets.store.objects import REQUESTS_AT_ONCE, remove_unused
from cityflow_assets.store.schema import FORMAT_VERSION
from cityflow_assets.store.work_folder import work_folder

LEDGER = tuple(table.name for table in META_TABLES)
# Parquet's second version would be smaller and quicker, but not every engine reads its encodings.
PARQUET = "format parquet, write_bloom_filter false, dictionary_size_limit 8000"


class Snapshot:
    """Holds the catalog and the ledger. Their files are small, and are kept in `cache`."""

    def __init__(self, settings: Settings, log: Log, cache: Path) -> None:
        self.log, self._settings, self._cache = log, settings, cache
        self._resources = ExitStack()
        self._basis: object = None
        self.files: Sequence[DataFile] = ()

    def advance(self) -> None:
        """Move on to the latest commit. That is quick as long as the catalog and the keys stay the same."""
        commit = self.log.latest()
        if (basis := (Scope(CATALOG).of(commit.files), self.log.objects.delta_options)) != self._basis:
            self._start_anew(commit)
        changed = set(commit.files) ^ set(self.files)
        for name in LEDGER:
            if months := {file.month for file in Scope(name).of(changed)}:
                shape = self.shapes[name]
                self.db.execute(f"delete from {name} where list_contains(?, {shape.month_sql})", [list(months)])
                shape.insert(self.db, self.local(Scope(name, months).of(commit.files), self._cache))
        self._basis, self.files = basis, commit.files
        self.folder.mkdir(exist_ok=True)

    def _start_anew(self, commit: Commit) -> None:
        self.close()
        work = self._resources.enter_context(work_folder(self._cache.with_name("work")))
        self.db: Connection = self._resources.enter_context(connect(self._settings))
        self.db.execute("set temp_directory = ?", [str(work / "spill")])
        self.folder: Path = work / "files"
        """For files that are needed only until the next `advance`."""
        self.files = ()
        self.shapes: dict[str, Shape] = read_catalog(self.log.objects, commit, self._cache)
        self._shown: dict[str, list[DataFile]] = {}
        self._unmade_views = [shape for shape in self.shapes.values() if shape.view]
        for name in self.shapes.keys() & LEDGER:
            self.shapes[name].create_table(self.db, ())
        remove_unused(self._cache)

    def close(self) -> None:
        self._resources.close()

    def show_tables(self) -> None:
        for name, shape in self.shapes.items():
            if not (shape.view or name in LEDGER) and (files := Scope(name).of(self.files)) != self._shown.get(name):
                shape.create_view(self.db, shape.select_lazily(self.db, self.log.objects, files))
                self._shown[name] = files
        # A view may read another view, so retry until no more can be made. One that needs a lost column is skipped.
        while (left := [shape for shape in self._unmade_views if not self._make_view(shape)]) != self._unmade_views:
            self._unmade_views = left

    def _make_view(self, shape: Shape) -> bool:
        shape.create_schema(self.db)
        try:
            self.db.execute(str(shape.view))
        except (duckdb.CatalogException, duckdb.BinderException):
            return False
        return True

    def local(self, files: Iterable[DataFile], folder: Path | None = None) -> list[Path]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(lambda file: self.log.objects.local(file.path, folder or self.folder), files))

    def write_file(self, db: Connection, rows: Query) -> tuple[Path, int]:
        """Returns the file, and the number of its rows."""
        file = self.folder / f"{uuid4().hex}.parquet"
        copy(db, rows, file, PARQUET)
        return file, db.fetchall()[0][0]

    def upload(self, db: Connection, rows: Query, table_name: str, month: str, part: str) -> DataFile:
        return self.log.upload(self.write_file(db, rows)[0], table_name, month, part)

    def save(self, db: Connection, shape: Shape, scope: Scope) -> Iterator[DataFile]:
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
            yield self.upload(db, rows, shape.name, month, part)

    def commit(self, shapes: Mapping[str, Shape], scopes: Sequence[Scope], added: Sequence[DataFile]) -> None:
        """Make `shapes` the catalog, and put the added files in the place of those in `scopes`."""
        if (catalog := json.dumps([*shapes.values()])) != json.dumps([*self.shapes.values()]):
            _check_names([*shapes.values()])
            row = Query("select $version as version, $shapes as shapes", version=FORMAT_VERSION, shapes=catalog)
            added = [*added, self.upload(self.db, row, CATALOG, ALL, ALL)]
            without_files = (name for name in self.shapes if name not in shapes or shapes[name].view)
            scopes = [*scopes, Scope(CATALOG), *map(Scope, without_files)]
        if added or any(scope.of(self.files) for scope in scopes):
            self.log.commit(self.files, scopes, added)


def _check_names(shapes: Sequence[Shape]) -> None:
    spellings = {shape.name.lower(): shape.name for shape in shapes}
    for shape in shapes:
        if (other := spellings[shape.name.lower()]) != shape.name:
            raise CityFlowError(f"The lake has {shape.name}, so {other} must be spelled in that way too.")
        if shape.day and MONTH in map(str.lower, shape.columns):
            raise CityFlowError(f"A lake adds the column {MONTH} to {shape.name} itself; give yours another name.")
