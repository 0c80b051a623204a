"""Dagster's SQLite event log, with the same files and rows at a fraction of the cost per event.

The stock class builds an engine, inspects the schema and flushes the disk several times for each
event. This one keeps its connections and writes a batch of events in one transaction per file.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dagster import EventLogEntry
from dagster._core.event_api import EventHandlerFn, EventLogCursor
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS, EVENT_TYPE_TO_PIPELINE_RUN_STATUS
from dagster._core.storage.event_log.migration import ASSET_DATA_MIGRATIONS, EVENT_LOG_DATA_MIGRATIONS
from dagster._core.storage.event_log.schema import SqlEventLogStorageMetadata, SqlEventLogStorageTable
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage

from cityflow_assets.instance.database import KnownSchema, interrupts_deferred, open_database

MAX_OPEN_RUNS = 4
TAIL_INTERVAL_SECONDS = 0.25
# Every event goes into its run's own file. These kinds also go into the index that all runs share.
INDEXED_EVENTS = {*ASSET_EVENTS, *ASSET_CHECK_EVENTS, *EVENT_TYPE_TO_PIPELINE_RUN_STATUS}


class BatchingEventLog(KnownSchema, SqliteEventLogStorage):
    def __init__(self, folder: Path) -> None:
        self._index = open_database(
            folder / f"{INDEX_SHARD_NAME}.db",
            SqlEventLogStorageMetadata,
            [*EVENT_LOG_DATA_MIGRATIONS, *ASSET_DATA_MIGRATIONS],
        )
        self._open_runs: dict[str, sa.Engine] = {}  # least recently used first
        self._tails: dict[tuple[str, EventHandlerFn], threading.Event] = {}
        super().__init__(str(folder))

    def store_event(self, event: EventLogEntry) -> None:
        self.store_event_batch([event])

    @interrupts_deferred()
    def store_event_batch(self, events: Sequence[EventLogEntry]) -> None:
        for (run_id, kind, _), group in groupby(events, run_kind_and_asset):
            alike = list(group)
            rows = [self._event_to_row(event) for event in alike]
            with self.run_connection(run_id) as run:
                run.execute(SqlEventLogStorageTable.insert(), rows)
                if kind not in INDEXED_EVENTS:
                    continue
                with self.index_connection() as index:
                    index.execute(SqlEventLogStorageTable.insert(), rows)
                    # The transaction holds the write lock, so its rows have consecutive ids.
                    last_id = index.exec_driver_sql("select last_insert_rowid()").scalar_one()
                    ids = range(last_id - len(rows) + 1, last_id + 1)
                    if kind in ASSET_EVENTS:
                        self._store_asset_event_tags(index, alike, ids)
                        # An asset's own row only describes its latest event.
                        self._store_asset_event(index, alike[-1], last_id)
            if kind in ASSET_CHECK_EVENTS:
                for event, event_id in zip(alike, ids, strict=True):
                    self.store_asset_check_event(event, event_id)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sa.Connection]:
        with self._db_lock:
            connection = (self._index if shard == INDEX_SHARD_NAME else self._run_engine(shard)).connect()
        with connection, connection.begin():
            yield connection

    def _run_engine(self, run_id: str) -> sa.Engine:
        engine = self._open_runs.pop(run_id, None)
        self._open_runs[run_id] = engine = engine or open_database(
            Path(self.path_for_shard(run_id)), SqlEventLogStorageMetadata, like=self._index
        )
        self._close_runs(keep=MAX_OPEN_RUNS)
        return engine

    def _close_runs(self, keep: int) -> None:
        while len(self._open_runs) > keep:
            self._open_runs.pop(next(iter(self._open_runs))).dispose()

    def has_table(self, table_name: str) -> bool:
        """The stock method makes a url of the file's path, and so misreads some folders' names."""
        return self._exists(table_name, lambda _: sa.inspect(self._index).has_table(table_name))

    def watch(self, run_id: str, cursor: str | None, callback: EventHandlerFn) -> None:
        """Poll for new events. The stock class waits for the file to change, as it does on closing."""
        ended = self._tails[run_id, callback] = threading.Event()

        def tail(cursor: str | None) -> None:
            while not ended.wait(TAIL_INTERVAL_SECONDS):
                news = self.get_records_for_run(run_id, cursor)
                cursor = news.cursor
                for record in news.records:
                    callback(record.event_log_entry, str(EventLogCursor.from_storage_id(record.storage_id)))

        threading.Thread(target=tail, args=[cursor], name=f"tail-{run_id}", daemon=True).start()

    def end_watch(self, run_id: str, handler: EventHandlerFn) -> None:
        if ended := self._tails.pop((run_id, handler), None):
            ended.set()

    def wipe(self) -> None:
        with self._db_lock:
            self._close_runs(keep=0)
        super().wipe()

    def dispose(self) -> None:
        for run_id, handler in list(self._tails):
            self.end_watch(run_id, handler)
        with self._db_lock:
            self._close_runs(keep=0)
        self._index.dispose()


def run_kind_and_asset(event: EventLogEntry) -> tuple[str, Any, Any]:
    return event.run_id, event.dagster_event_type, event.dagster_event and event.dagster_event.asset_key
