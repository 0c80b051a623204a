"""The default store: one DuckDB file, which CityFlow's processes take turns to open."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from datetime import date
from functools import partial
from pathlib import Path

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import CityFlowError, Transient, first_line
from cityflow_assets.core.files import remove_drafts, replacing
from cityflow_assets.core.ledger import META_TABLES
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import StoredOnce, Table
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import connect, copy_database, is_disk_full
from cityflow_assets.store.lease import Lease
from cityflow_assets.store.locks import is_wanted, locked
from cityflow_assets.store.schema import FORMAT, FORMAT_VERSION, check_format, migrate, stored_columns, stored_views
from cityflow_assets.store.shared_rows import SharedRows
from cityflow_assets.store.shared_rows_migration import replace_load_ids, take_over

LOCK = "warehouse"
RECLAIM_SECONDS = 15
_LEASES: ContextVar[dict[Path, Lease]] = ContextVar("leases")


class DuckDBFile(Store):
    shares_transactions = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._lease: Lease | None = None

    def exists(self) -> bool:
        return self.settings.warehouse.exists()

    def last_change(self) -> object:
        return [file.stat().st_mtime_ns for file in sorted(self.settings.home.glob(f"{self.settings.warehouse.name}*"))]

    def declare(self, tables: Sequence[Table]) -> None:
        for each in {table.stored_once for table in tables if table.stored_once}:
            self._share_rows(each)
        super().declare(tables)

    def _migrate(self, db: Connection, tables: Sequence[Table], *, writable: bool) -> None:
        pairs = {table.stored_once for table in tables if table.stored_once}
        shared = [each for each in pairs if not _are_tables(db, each)]
        migrate(db, (*META_TABLES, *(table for table in tables if table.stored_once not in shared)))
        _raise_format(db)
        for each in shared:
            SharedRows(db, each).declare()

    def commits_alone(self, step: Step) -> bool:
        """If a transaction updates one row that it has added, DuckDB writes all of them a second time, to its log."""
        return bool(step.source and step.main.stored_once)

    @contextmanager
    def writing(self, steps: Sequence[Step]) -> Iterator[None]:
        """A run that is stopped leaves the view slow, and right."""
        # If each month changed the view itself, it would conflict with the others.
        for step in filter(self.commits_alone, steps):
            with self.transaction((), ()) as db:
                if shared := _shared_rows(db, step.main):
                    shared.expect_rows()
        yield
        for each in {step.main.stored_once for step in steps if step.main.stored_once}:
            with self._use(read_only=False) as db:
                if (shared := SharedRows(db, each)).is_presuming:
                    shared.stop_presuming()

    def write_rows(self, build: Build, table: Table, incoming: Query) -> int | None:
        if not (shared := _shared_rows(build.db, table)):
            return super().write_rows(build, table, incoming)
        if build.step.source:
            shared.expect_rows(build.columns_on_demand)  # Another process may have had the file since `writing`.
            return shared.write_raw(build.batch, incoming)
        shared.judge(build.batch)
        return None

    def delete_rows(self, db: Connection, table: Table, batch: Batch) -> None:
        super().delete_rows(db, shared.rows if (shared := _shared_rows(db, table)) else table, batch)

    def give_space_back(self) -> str:
        path = self.settings.warehouse
        before = path.stat().st_size
        self._compact()
        return f"{path.name} went from {before / 1e6:,.1f} MB to {path.stat().st_size / 1e6:,.1f} MB."

    def _compact(self) -> None:
        """Write the file anew, since DuckDB does not give the space of deleted rows back."""
        if self._lease:
            self._lease.release()
        path = self.settings.warehouse.resolve()  # It may be a link to another disk.
        with self._plain_errors(), locked(self.settings.home, LOCK):
            remove_drafts(path.parent)
            with replacing(path) as draft, closing(self._connect(read_only=False)) as db:
                copy_database(db, draft)
                shutil.copymode(path, draft)

    def _share_rows(self, declared: StoredOnce) -> None:
        with self._use(read_only=False) as db:
            shared, are_tables = SharedRows(db, declared), _are_tables(db, declared)
            if not (are_tables or "load_id" in stored_columns(db).get(shared.rows.name, ())):
                return
            _raise_format(db)  # Earlier releases would misread the views, or drop them as leftovers.
            if not are_tables:
                replace_load_ids(shared)
                return
            if not take_over(shared):
                return
        self._compact()

    def reclaim_space(self) -> None:
        # Only closing the file frees replaced rows' space. That pauses other months' writes, so it is not done at once.
        if self._lease:
            self._lease.end_within(RECLAIM_SECONDS)

    @contextmanager
    def session(self) -> Iterator[None]:
        with self.read_session():
            assert self._lease
            self._lease.allow_writes()
            yield

    @contextmanager
    def read_session(self) -> Iterator[None]:
        """A run that Dagster carries out for a command has a store of its own, which shares the command's lease."""
        before, leases, path = self._lease, _LEASES.get({}), self.settings.warehouse
        self._lease = leases.get(path) or Lease(self._open, partial(is_wanted, self.settings.home, LOCK))
        _LEASES.set(leases | {path: self._lease})
        try:
            yield
        finally:
            _LEASES.set(leases)
            if path not in leases:
                self._lease.release()
            self._lease = before

    @contextmanager
    def read(self) -> Iterator[Connection]:
        if not self.exists():
            raise CityFlowError(f"There is no warehouse in {self.settings.home} yet; `cityflow run` makes one.")
        with self._use(read_only=True) as db:
            yield db

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        # Closing without a commit rolls back.
        with self._use(read_only=False) as db:
            db.begin()
            yield db
            db.commit()

    @contextmanager
    def _use(self, *, read_only: bool) -> Iterator[Connection]:
        if self._lease and not read_only:
            self._lease.allow_writes()
        with self._plain_errors(), self._lease.use() if self._lease else self._open(read_only=read_only) as db:
            yield db

    @contextmanager
    def _open(self, read_only: bool) -> Iterator[Connection]:
        with locked(self.settings.home, LOCK):
            if not self.exists():
                self._create()
            with closing(self._connect(read_only)) as db:
                check_format(self._format_version(db), self.settings.warehouse)
                yield db

    def _create(self) -> None:
        """Written under another name and then renamed, so that a kill cannot leave a file that does not open."""
        remove_drafts(self.settings.home)
        with replacing(self.settings.warehouse) as draft, connect(self.settings, draft) as db:
            db.begin()
            migrate(db, (FORMAT, *META_TABLES))
            db.execute("insert into meta.format values (?)", [FORMAT_VERSION])
            db.commit()
            db.execute("checkpoint")

    def _connect(self, read_only: bool) -> Connection:
        """CityFlow's lock is held here, so if the file is locked, an outside program has it open. Wait for that."""
        path, patience = self.settings.warehouse, self.settings.lock_timeout_seconds
        deadline, announced = time.monotonic() + patience, False
        while True:
            try:
                return connect(self.settings, path, read_only=read_only)
            except duckdb.IOException as error:
                if is_disk_full(error):
                    raise
                if not re.search("Could not set lock|already open", str(error)):
                    raise CityFlowError(f"{path} cannot be opened: {first_line(error)}") from error
                holder = re.search(r"(\S+ )?\(PID \d+\)", str(error))
                held = f"{path} is held open by {holder[0] if holder else 'another program'}"
                if time.monotonic() >= deadline:
                    raise Transient(f"{held}; close it there, and let it read published/reports.duckdb.") from error
                if not announced:
                    log.warning("%s. Waiting up to %g s for it to let go.", held, patience)
                    announced = True
                time.sleep(0.2)

    def _format_version(self, db: Connection) -> int:
        try:
            return db.execute("select max(version) from meta.format").fetchall()[0][0]
        except duckdb.CatalogException:
            raise CityFlowError(f"{self.settings.warehouse} was not made by CityFlow; move it away.") from None


def _raise_format(db: Connection) -> None:
    db.execute("update meta.format set version = $1 where version < $1", [FORMAT_VERSION])


def _are_tables(db: Connection, declared: StoredOnce) -> bool:
    """As before format 3."""
    return bool((stored_columns(db).keys() - stored_views(db).keys()) & {declared.raw.name, declared.validated.name})


def _shared_rows(db: Connection, table: Table) -> SharedRows | None:
    shared = table.stored_once and SharedRows(db, table.stored_once)
    return shared if shared and shared.is_in_use else None
