"""The store of lake mode. Nothing is locked: of two runs that write one month, the later to commit starts again."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from uuid import uuid4

import duckdb
from filelock import FileLock, Timeout

from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake.catalog import Shape, shape_in, split_columns, views_in
from cityflow_assets.lake.known import KnownLake
from cityflow_assets.lake.log import Log, Scope
from cityflow_assets.lake.snapshot import Snapshot
from cityflow_assets.lake.transaction import Transaction, save, save_catalog
from cityflow_assets.model.batch import Batch
from cityflow_assets.model.query import Connection
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.objects import open_objects
from cityflow_assets.warehouse.engine import connect
from cityflow_assets.warehouse.ledger import META_TABLES, Ledger
from cityflow_assets.warehouse.shared_rows import STORAGE
from cityflow_assets.warehouse.steps import Step
from cityflow_assets.warehouse.store import Store, retry_on_conflict

UNREADABLE_FILE = re.compile(r"[\w ]+ Error: (.*(IOError: |\b[0-9a-f]{32}\.parquet).*)")
"""How DuckDB reports that Arrow cannot reach the lake, or that one of the lake's files is gone or damaged."""


class LakeStore(Store):
    # Each transaction has a DuckDB of its own, and two would take twice the memory limit.
    months_at_once = 1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.log = Log(open_objects(settings), KnownLake(settings))
        self._cache = settings.cache / ".lake"
        self._transactions: dict[Connection, Transaction] = {}

    def exists(self) -> bool:
        return bool(self.log.files())

    def last_change(self) -> object:
        return self.log.files()

    def declare(self, tables: Sequence[Table]) -> None:
        def attempt() -> None:
            with self.transaction((), ()) as db:
                self._transactions[db].declare(tables)

        retry_on_conflict(attempt)

    def stage(self, db: Connection, step: Step, batch: Batch) -> None:
        self._transactions[db].stage(step, batch)

    def write_view(self, db: Connection, table: Table) -> None:
        super().write_view(db, table)
        self._transactions[db].note_views([table])

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._snapshot() as (snapshot, _):
            if not snapshot.files:
                command = "lake import" if self.settings.warehouse.exists() else "run"
                raise CityFlowError(f"There is no lake at {self.log.objects.url} yet; `cityflow {command}` makes one.")
            snapshot.show_tables()
            yield snapshot.db

    def ledger(self, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        with self._snapshot() as (snapshot, _):
            return Ledger.read(snapshot.db, tables, first, last) if snapshot.files else Ledger()

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        with self._snapshot() as (snapshot, folder):
            snapshot.show_tables()
            transaction = self._transactions[snapshot.db] = Transaction(snapshot, folder)
            try:
                for table in tables:
                    if not (table.view or table in META_TABLES):
                        transaction.open(table, transaction.scope(table, days))
                yield snapshot.db
                self.log.files()  # Raises if the lake has gone missing, before an upload would recreate its folder.
                transaction.commit()
            finally:
                del self._transactions[snapshot.db]

    def require_empty(self) -> None:
        if any(not file.table_name.startswith("meta.") for file in self.log.files()):
            raise CityFlowError(f"The lake at {self.log.objects.url} already holds rows; choose an empty one.")

    def take_in(self, warehouse: Connection, declared: Sequence[Table]) -> list[str]:
        """Copy every table and view of a warehouse in one commit, into a lake where nothing is loaded yet.

        Returns the views that do not work there, such as those that call a macro.
        """
        if dotted := warehouse.execute("select schema_name from duckdb_schemas() where '.' in schema_name").fetchall():
            raise CityFlowError(f"A lake cannot hold the schema {dotted[0][0]}: give it a name without a dot.")
        splits = {table.name: split_columns(table) for table in (*META_TABLES, *declared)}
        stored = warehouse.execute("select schema_name || '.' || table_name from duckdb_tables()").fetchall()
        # What the file stores once, behind views, are tables in a lake.
        shared = {table.name for table in declared if table.stored_once} & views_in(warehouse).keys()
        hidden = {"meta.format", *(name for (name,) in stored if shared and name.startswith(f"{STORAGE}."))}
        names = sorted({name for (name,) in stored} - hidden | shared)
        tables = [shape_in(warehouse, name, *splits.get(name, ())) for name in names]
        with self._snapshot() as (snapshot, folder):
            self.require_empty()
            shapes: list[Shape] = [*tables, *(each for each in views_in(warehouse).values() if each.name not in shared)]
            added = [file for shape in tables for file in save(warehouse, self.log, shape, Scope(shape.name), folder)]
            added.append(save_catalog(warehouse, self.log, shapes, folder))
            scopes = [Scope(name) for name in {file.table_name for file in (*added, *snapshot.files)}]
            self.log.commit(snapshot.files, scopes, added)
        with self.read() as db:
            return sorted(views_in(warehouse).keys() - shared - views_in(db).keys())

    @contextmanager
    def _snapshot(self) -> Iterator[tuple[Snapshot, Path]]:
        try:
            with self._plain_errors(), _work_folder(self._cache / "work") as folder, connect(self.settings) as db:
                db.execute("set temp_directory = ?", [str(folder / "spill")])
                yield Snapshot(db, self.log, self._cache / "ledger"), folder
        except duckdb.Error as error:
            if unreadable := UNREADABLE_FILE.match(str(error)):
                raise self.log.objects.unusable(unreadable[1]) from None
            raise


@contextmanager
def _work_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder. Also removes the folders of killed processes, which it knows by their free locks."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob("*/"):
        with suppress(Timeout), FileLock(other.with_suffix(".lock"), blocking=False):
            _remove(other)
    folder = parent / uuid4().hex
    with FileLock(folder.with_suffix(".lock"), thread_local=False):
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
