"""The store of lake mode. Nothing is locked: of two runs that write one month, the later to commit starts again."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from pathlib import Path

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake.catalog import Shape, shape_in, split_columns, views_in
from cityflow_assets.lake.known import KnownLake
from cityflow_assets.lake.log import Log, Scope
from cityflow_assets.lake.saving import save, save_catalog
from cityflow_assets.lake.snapshot import Snapshot
from cityflow_assets.lake.table_logs import TableLogs
from cityflow_assets.lake.transaction import Transaction
from cityflow_assets.lake.upgrade import upgrade
from cityflow_assets.lake.vacuum import vacuum
from cityflow_assets.log import log
from cityflow_assets.model.batch import Batch
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.objects import open_objects
from cityflow_assets.warehouse.engine import connect
from cityflow_assets.warehouse.ledger import META_TABLES, Ledger
from cityflow_assets.warehouse.shared_rows import STORAGE
from cityflow_assets.warehouse.steps import Build, Step
from cityflow_assets.warehouse.store import Store, retry_on_conflict
from cityflow_assets.warehouse.work_folder import work_folder

UNREADABLE_FILE = re.compile(r"[\w ]+ Error: (.*(IOError: |\b[0-9a-f]{32}\.parquet).*)")
"""How DuckDB reports that Arrow cannot reach the lake, or that one of the lake's files is gone or damaged."""


class LakeStore(Store):
    # Each transaction has a DuckDB of its own, and two would take twice the memory limit.
    months_at_once = 1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.log = Log(open_objects(settings), KnownLake(settings))
        self._cache = settings.cache / ".lake"
        self._table_logs = TableLogs(self.log, self._cache / "ledger")
        self._transactions: dict[Connection, Transaction] = {}
        self._idle: list[tuple[Snapshot, Path, ExitStack]] | None = None
        """During a session, the snapshots that nobody is using, each with its folder and what closes it."""

    def exists(self) -> bool:
        return bool(self.log.files())

    def last_change(self) -> object:
        return self.log.files()

    def declare(self, tables: Sequence[Table]) -> None:
        def attempt() -> None:
            with self.transaction((), ()) as db:
                self._transactions[db].declare(tables)

        retry_on_conflict(attempt)
        self._table_logs.catch_up()

    def catch_up(self) -> None:
        retry_on_conflict(self._upgrade)
        with self._readable_errors():
            self._table_logs.catch_up()

    def stage(self, db: Connection, step: Step, batch: Batch) -> None:
        self._transactions[db].stage(step, batch)

    def reshape(self, db: Connection, tables: Sequence[Table]) -> None:
        self._transactions[db].reshape(tables)

    def drop(self, db: Connection, names: Sequence[str]) -> None:
        self._transactions[db].drop(names)

    def write_rows(self, build: Build, table: Table, incoming: Query) -> int | None:
        if (transaction := self._transactions[build.db]).can_write_files(table):
            return transaction.write_files(build, table, incoming)
        return super().write_rows(build, table, incoming)

    @contextmanager
    def session(self) -> Iterator[None]:
        if self._idle is not None:
            yield
            return
        idle = self._idle = []
        try:
            yield
        finally:
            self._idle = None
            for *_, resources in idle:
                resources.close()

    read_session = session

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._snapshot() as (snapshot, _):
            if not snapshot.files:
                command = "lake import" if self.settings.warehouse.exists() else "run"
                raise CityFlowError(f"There is no lake at {self.log.objects.url} yet; `cityflow {command}` makes one.")
            snapshot.show_tables()
            with closing(snapshot.db.cursor()) as db:
                yield db

    def ledger(self, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        with self._snapshot() as (snapshot, _):
            return Ledger.read(snapshot.db, tables, first, last) if snapshot.files else Ledger()

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        with self._writing() as (snapshot, folder), closing(snapshot.db.cursor()) as db:
            snapshot.show_tables()
            db.begin()  # Never committed, so that the snapshot can be used again.
            # `declare` passes over a view that cannot be made yet.
            db.execute("set current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
            transaction = self._transactions[db] = Transaction(snapshot, db, folder)
            try:
                for table in tables:
                    if not (table.view or table in META_TABLES):
                        transaction.open(table, transaction.scope(table, days))
                yield db
                self.log.files()  # Raises if the lake has gone missing, before an upload would recreate its folder.
                transaction.commit()
            finally:
                del self._transactions[db]

    def vacuum(self, keep_hours: int) -> int:
        """Delete the files that were superseded, or left by a killed run, longer ago than this."""
        retry_on_conflict(self._upgrade)
        with self._readable_errors():
            return vacuum(self.log, self._table_logs, keep_hours) if self.exists() else 0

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
        hidden = {
            "meta.format",
            *(name for (name,) in stored if shared and name.startswith(f"{STORAGE}.") and "origins_of" not in name),
        }
        names = sorted({name for (name,) in stored} - hidden | shared)
        tables = [shape_in(warehouse, name, *splits.get(name, ())) for name in names]
        with self._writing() as (snapshot, folder):
            self.require_empty()
            shapes: list[Shape] = [*tables, *(each for each in views_in(warehouse).values() if each.name not in shared)]
            added = [file for shape in tables for file in save(warehouse, self.log, shape, Scope(shape.name), folder)]
            added.append(save_catalog(warehouse, self.log, shapes, folder))
            scopes = [Scope(name) for name in {*names, *(file.table_name for file in (*added, *snapshot.files))}]
            self.log.commit(snapshot.files, scopes, added)
        with self.read() as db:
            return sorted(views_in(warehouse).keys() - shared - views_in(db).keys())

    def _upgrade(self) -> None:
        if self.log.latest().is_earlier_format:
            with self._snapshot() as (snapshot, folder):
                if snapshot.is_earlier_format:
                    upgrade(snapshot, folder)
                self._table_logs.catch_up()

    @contextmanager
    def _writing(self) -> Iterator[tuple[Snapshot, Path]]:
        retry_on_conflict(self._upgrade)
        with self._snapshot() as (snapshot, folder):
            yield snapshot, folder
            try:
                self._table_logs.catch_up()
            except CityFlowError as error:
                # The rows are committed. If their step failed now, its retry could append them again.
                log.warning("Other engines do not see the latest rows until the next run. %s", error)

    @contextmanager
    def _snapshot(self) -> Iterator[tuple[Snapshot, Path]]:
        """The latest commit, and a folder for files that are needed only meanwhile."""
        idle = self._idle
        with self._readable_errors(), ExitStack() as resources:
            snapshot, folder = self._idle_snapshot(resources) or self._new_snapshot(resources)
            (folder / "files").mkdir()
            yield snapshot, folder / "files"
            shutil.rmtree(folder / "files")
            if idle is not None and idle is self._idle:
                idle.append((snapshot, folder, resources.pop_all()))

    def _idle_snapshot(self, resources: ExitStack) -> tuple[Snapshot, Path] | None:
        try:
            snapshot, folder, its_own = (self._idle or []).pop()
        except IndexError:
            return None
        resources.enter_context(its_own)
        if snapshot.advance():
            return snapshot, folder
        resources.close()
        return None

    def _new_snapshot(self, resources: ExitStack) -> tuple[Snapshot, Path]:
        folder = resources.enter_context(work_folder(self._cache / "work"))
        db = resources.enter_context(connect(self.settings))
        db.execute("set temp_directory = ?", [str(folder / "spill")])
        return Snapshot(db, self.log, self._cache / "ledger"), folder

    @contextmanager
    def _readable_errors(self) -> Iterator[None]:
        try:
            with self._plain_errors():
                yield
        except duckdb.Error as error:
            if unreadable := UNREADABLE_FILE.match(str(error)):
                raise self.log.objects.unusable(unreadable[1]) from None
            raise
