"""The instance class that dagster.yaml names. Dagster tells it its folder, so the file holds no path."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dagster import DagsterEventType, EventLogEntry
from dagster._core.instance import InstanceRef
from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.runs import migration as runs
from dagster._core.storage.runs.schema import RunStorageSqlMetadata
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._core.storage.schedules import migration as schedules
from dagster._core.storage.schedules.schema import ScheduleStorageSqlMetadata
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData

from cityflow_assets.instance.base import BatchingInstance
from cityflow_assets.instance.database import open_database
from cityflow_assets.instance.event_log import BatchingEventLog
from cityflow_assets.instance.runs import hold_run

RUN_MIGRATIONS = [*runs.REQUIRED_DATA_MIGRATIONS, *runs.OPTIONAL_DATA_MIGRATIONS]
SCHEDULE_MIGRATIONS = [*schedules.REQUIRED_SCHEDULE_DATA_MIGRATIONS, *schedules.OPTIONAL_SCHEDULE_DATA_MIGRATIONS]


class LocalInstance(BatchingInstance):
    """A Dagster instance for one machine. It reads and writes the same files as the stock one."""

    @staticmethod
    def config_defaults(base_dir: str) -> Mapping[str, ConfigurableClassData | None]:
        config = json.dumps({"base_dir": base_dir}, ensure_ascii=False)
        storage = ConfigurableClassData(__name__, LocalStorage.__name__, config)
        return {**InstanceRef.config_defaults(base_dir), "storage": storage}

    def handle_new_event(self, event: EventLogEntry, *, batch_metadata: Any = None) -> None:
        # Whatever its job and executor, no run shows as started before it is held.
        if event.dagster_event_type == DagsterEventType.RUN_START:
            hold_run(self, event.run_id)
        super().handle_new_event(event, batch_metadata=batch_metadata)


class LocalStorage(DagsterSqliteStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        # The stock constructor is left out because it opens the stock storages.
        self.base_dir = base_dir
        self._inst_data = inst_data
        folder = Path(base_dir).absolute()
        self._event_log_storage = BatchingEventLog(folder / "history" / "runs")
        self._run_storage = _Runs(folder / "history" / "runs.db", RunStorageSqlMetadata, RUN_MIGRATIONS)
        self._schedule_storage = _Schedules(
            folder / "schedules" / "schedules.db", ScheduleStorageSqlMetadata, SCHEDULE_MIGRATIONS
        )

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Any) -> "LocalStorage":
        return cls(inst_data=inst_data, **config_value)


class _KeptOpen:
    """Gives a stock SQLite storage one engine for life, in place of a new one for each statement."""

    def __init__(self, path: Path, schema: sa.MetaData, data_migrations: list[str]) -> None:
        self._engine = open_database(path, schema, data_migrations)
        super().__init__(f"sqlite:///{path.as_posix()}")  # type: ignore[call-arg]

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def dispose(self) -> None:
        self._engine.dispose()


class _Runs(_KeptOpen, SqliteRunStorage):
    pass


class _Schedules(_KeptOpen, SqliteScheduleStorage):
    pass
