"""The instance's databases. An SQLite file is created whole or not at all, and kept open between statements."""

import signal
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.sql import get_alembic_config
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from filelock import FileLock


class KnownSchema:
    """Spares an event log or a run storage from inspecting its own tables again for every event and query.

    Only what exists is remembered, since a migration may add the rest.
    """

    def has_table(self, table_name: str) -> bool:
        return self._exists(table_name, lambda stock: stock.has_table(table_name))

    def _has_asset_key_col_on_connection(self, conn: Any, column_name: str) -> bool:
        name = f"asset_keys.{column_name}"
        return self._exists(name, lambda stock: stock._has_asset_key_col_on_connection(conn, column_name))

    def has_run_stats_index_cols(self) -> bool:
        return self._exists("runs.start_time", lambda stock: stock.has_run_stats_index_cols())

    def _exists(self, name: str, inspect: Callable[[Any], bool]) -> bool:
        if name not in self._known and inspect(super()):
            self._known.add(name)
        return name in self._known

    @cached_property
    def _known(self) -> set[str]:
        return set()


def open_database(
    path: Path, schema: sa.MetaData, data_migrations: Iterable[str] = (), like: sa.Engine | None = None
) -> sa.Engine:
    """Open a database. If it is missing, create it with `data_migrations` marked as done.

    It gets the schema revision of `like`, if given, since Alembic loads every migration script to find the newest.
    """
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("create.lock")):
            if not path.exists():
                _create(path, schema, data_migrations, _revision(like))

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=SQLITE_BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        # With a write-ahead log, a power cut can then cost the last commits but cannot damage the file.
        connection.execute("pragma synchronous = normal")
        return connection

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, pool_size=2, max_overflow=-1)


@contextmanager
def interrupts_deferred() -> Iterator[None]:
    """An interrupt within a transaction can leave its file locked, so that the run's end cannot be recorded."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if current_thread() is main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in received:
            signal.raise_signal(each)


@cache
def _revision(database: sa.Engine | None) -> str | None:
    if database:
        with database.connect() as connection:
            return MigrationContext.configure(connection).get_current_revision()
    return ScriptDirectory.from_config(get_alembic_config(sqlite_run_storage.__file__)).get_current_head()


def _create(path: Path, schema: sa.MetaData, data_migrations: Iterable[str], revision: str | None) -> None:
    draft = path.with_name("create.draft")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    # Built in memory, so that the disk is flushed for one copy and not for each table and index.
    with closing(sqlite3.connect(":memory:")) as memory, closing(sqlite3.connect(draft)) as file:
        with sa.create_engine("sqlite://", creator=lambda: memory, poolclass=sa.StaticPool).begin() as setup:
            schema.create_all(setup, checkfirst=False)
            versions = sa.Table(
                "alembic_version",
                sa.MetaData(),
                sa.Column("version_num", sa.String(32)),
                sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
            )
            versions.create(setup)
            setup.execute(versions.insert(), {"version_num": revision})
            for name in data_migrations:
                done = {"name": name, "migration_completed": datetime.now(UTC)}
                setup.execute(schema.tables["secondary_indexes"].insert(), done)
        file.execute("pragma journal_mode = off")
        memory.backup(file)
        file.execute("pragma journal_mode = wal")
    draft.replace(path)
