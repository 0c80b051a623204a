"""The store of lake mode. Nothing is locked: of two runs that write one month, the later to commit starts again."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import META_TABLES, Ledger
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.lake.log import Log
from cityflow_assets.lake.migration import copy_warehouse, upgrade
from cityflow_assets.lake.snapshot import Snapshot
from cityflow_assets.lake.table_logs import TableLogs
from cityflow_assets.lake.transaction import Transaction
from cityflow_assets.store.base import Store, retry_on_conflict
from cityflow_assets.store.schema import stored_columns, stored_views

UNREADABLE_FILE = re.compile(r"[\w ]+ Error: (.*(IOError: |\b[0-9a-f]{32}\.parquet).*)")
"""How DuckDB reports that Arrow cannot reach the lake, or that one of the lake's files is gone or damaged."""


class LakeStore(Store):
    # Each transaction has a DuckDB of its own, and two would take twice the memory limit.
    months_at_once = 1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.log = Log(settings)
        self._cache = settings.cache / ".lake" / "ledger"
        self._table_logs = TableLogs(self.log, self._cache)
        self._transactions: dict[Connection, Transaction] = {}
        self._idle: list[Snapshot] | None = None
        """During a session, the snapshots that nobody is using."""

    def exists(self) -> bool:
        return bool(self.log.files())

    def last_change(self) -> object:
        return self.log.files()

    def declare(self, tables: Sequence[Table]) -> None:
        super().declare(tables)
        self._table_logs.catch_up()

    def catch_up(self) -> None:
        retry_on_conflict(self._upgrade)
        with self._readable_errors():
            self._table_logs.catch_up()

    def stage(self, db: Connection, step: Step, batch: Batch) -> None:
        self._transactions[db].stage(step, batch)

    def _migrate(self, db: Connection, tables: Sequence[Table], *, writable: bool) -> None:
        self._transactions[db].migrate(tables, writable=writable)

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
            for snapshot in idle:
                snapshot.close()

    read_session = session

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._snapshot() as snapshot:
            if not snapshot.files:
                command = "lake import" if self.settings.warehouse.exists() else "run"
                raise CityFlowError(f"There is no lake at {self.log.objects.url} yet; `cityflow {command}` makes one.")
            snapshot.show_tables()
            with closing(snapshot.db.cursor()) as db:
                yield db

    def ledger(self, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        with self._snapshot() as snapshot:
            return Ledger.read(snapshot.db, tables, first, last) if snapshot.files else Ledger()

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        with self._writing() as snapshot, closing(snapshot.db.cursor()) as db:
            snapshot.show_tables()
            db.begin()  # Never committed, so that the snapshot can be used again.
            transaction = self._transactions[db] = Transaction(snapshot, db)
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
            return self._table_logs.vacuum(keep_hours) if self.exists() else 0

    def require_empty(self) -> None:
        if any(not file.table_name.startswith("meta.") for file in self.log.files()):
            raise CityFlowError(f"The lake at {self.log.objects.url} already holds rows; choose an empty one.")

    def take_in(self, warehouse: Connection, declared: Sequence[Table]) -> list[str]:
        """Copy every table and view of a warehouse in one commit, into a lake where nothing is loaded yet.

        Returns the views that do not work there, such as those that call a macro.
        """
        with self._writing() as snapshot:
            self.require_empty()
            copy_warehouse(snapshot, warehouse, declared)
        with self.read() as db:
            return sorted(stored_views(warehouse).keys() - stored_columns(db).keys())

    def _upgrade(self) -> None:
        if self.log.latest().is_earlier_format:
            with self._snapshot() as snapshot:
                upgrade(snapshot)
                self._table_logs.catch_up()

    @contextmanager
    def _writing(self) -> Iterator[Snapshot]:
        retry_on_conflict(self._upgrade)
        with self._snapshot() as snapshot:
            yield snapshot
            try:
                self._table_logs.catch_up()
            except CityFlowError as error:
                # The rows are committed. If their step failed now, its retry could append them again.
                log.warning("Other engines do not see the latest rows until the next run. %s", error)

    @contextmanager
    def _snapshot(self) -> Iterator[Snapshot]:
        """Of the latest commit."""
        idle = self._idle
        try:
            snapshot = (idle or []).pop()
        except IndexError:
            snapshot = Snapshot(self.settings, self.log, self._cache)
        with self._readable_errors(), ExitStack() as unless_kept:
            unless_kept.callback(snapshot.close)
            snapshot.advance()
            yield snapshot
            if idle is not None and idle is self._idle:
                shutil.rmtree(snapshot.folder)
                unless_kept.pop_all()
                idle.append(snapshot)

    @contextmanager
    def _readable_errors(self) -> Iterator[None]:
        try:
            with self._plain_errors():
                yield
        except duckdb.Error as error:
            if unreadable := UNREADABLE_FILE.match(str(error)):
                raise self.log.objects.unusable(unreadable[1]) from None
            raise
