"""Dagster's SQLite event log, with the same files and tables at a fraction of the cost per event.

The stock class builds an engine, inspects the schema and flushes the disk several times for each
event. This one keeps its connections and writes a batch of events in one transaction per file.
"""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dagster import DagsterEventType, EventLogEntry
from dagster._core.event_api import EventHandlerFn, EventLogCursor
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS, EVENT_TYPE_TO_PIPELINE_RUN_STATUS
from dagster._core.storage.event_log.migration import ASSET_DATA_MIGRATIONS, EVENT_LOG_DATA_MIGRATIONS
from dagster._core.storage.event_log.schema import SqlEventLogStorageMetadata, SqlEventLogStorageTable
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME, SqliteEventLogStorage
from dagster._serdes import pack_value

from cityflow_assets.instance.database import KnownSchema, interrupts_deferred, open_database

MAX_OPEN_RUNS = 4
TAIL_INTERVAL_SECONDS = 0.25
# Every event goes into its run's own file. These kinds also go into the index that all runs share.
INDEXED_EVENTS = {*ASSET_EVENTS, *ASSET_CHECK_EVENTS, *EVENT_TYPE_TO_PIPELINE_RUN_STATUS}
MADE, PLANNED = DagsterEventType.ASSET_MATERIALIZATION, DagsterEventType.ASSET_MATERIALIZATION_PLANNED


class BatchingEventLog(KnownSchema, SqliteEventLogStorage):
    # A run then plans an asset's range of days in one event.
    supports_partition_subset_in_asset_materialization_planned_events = True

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
        for run_id, own in groupby(events, attrgetter("run_id")):
            with self.run_connection(run_id) as run, self.index_connection() as index:
                stored = [self._insert(run, index, list(alike)) for _, alike in groupby(own, run_kind_and_asset)]
            for event, event_id in chain.from_iterable(stored):
                self.store_asset_check_event(event, event_id)

    def _insert(self, run: sa.Connection, index: sa.Connection, alike: list[EventLogEntry]) -> list[Any]:
        """Returns the events of checks with their ids, since Dagster notes them over a connection of its own."""
        kind = alike[0].dagster_event_type
        rows = self._materialization_rows(alike) if kind == MADE else list(map(self._event_to_row, alike))
        run.execute(SqlEventLogStorageTable.insert(), rows)
        if kind not in INDEXED_EVENTS:
            return []
        if kind == PLANNED:
            rows = [row | {"partition": day} for event, row in zip(alike, rows, strict=True) for day in _planned(event)]
        index.execute(SqlEventLogStorageTable.insert(), rows)
        # The transaction holds the write lock, so its rows have consecutive ids.
        last_id = index.exec_driver_sql("select last_insert_rowid()").scalar_one()
        ids = range(last_id - len(rows) + 1, last_id + 1)
        if kind in ASSET_EVENTS:
            self._store_asset_event_tags(index, alike, ids)
            # An asset's own row only describes its latest event.
            self._store_asset_event(index, alike[-1], last_id)
        return list(zip(alike, ids, strict=True)) if kind in ASSET_CHECK_EVENTS else []

    def _materialization_rows(self, alike: list[EventLogEntry]) -> list[dict[str, Any]]:
        """Dagster's serializer is most of what a day costs, so the first day serves as a form for the others."""
        rows = [self._event_to_row(alike[0])]
        form = json.loads(rows[0]["event"])
        for entry in alike[1:]:
            event = entry.get_dagster_event()
            made: Any = event.step_materialization_data.materialization
            metadata = [
                {"__class__": "EventMetadataEntry", "label": label, "entry_data": pack_value(each), "description": None}
                for label, each in made.metadata.items()
            ]
            form.update(timestamp=entry.timestamp, user_message=entry.user_message)
            form["dagster_event"]["message"] = event.message
            form["dagster_event"]["event_specific_data"]["materialization"].update(
                partition=made.partition, description=made.description, tags=made.tags, metadata_entries=metadata
            )
            own = {"event": json.dumps(form, sort_keys=True), "timestamp": self._event_insert_timestamp(entry)}
            rows.append(rows[0] | own | {"partition": made.partition})
        return rows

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


def _planned(entry: EventLogEntry) -> Iterable[str | None]:
    event = entry.get_dagster_event()
    return event.partitions_subset.get_partition_keys() if event.partitions_subset else [event.partition]
