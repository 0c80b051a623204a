"""The event log and the run storage of a cluster."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from dagster import DagsterEventType, EventLogEntry
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage
from dagster_postgres.utils import get_token_provider_from_config, pg_url_from_config

from cityflow_assets.instance.database import KnownSchema
from cityflow_assets.instance.event_log import run_kind_and_asset


class _Configured:
    @classmethod
    def from_config_value(cls: Any, inst_data: Any, config_value: Mapping[str, Any]) -> Any:
        """The stock method makes the stock class, whichever class it is called on."""
        creates = config_value.get("should_autocreate_tables", True)
        return cls(pg_url_from_config(config_value), creates, inst_data, get_token_provider_from_config(config_value))


class PostgresRuns(_Configured, KnownSchema, PostgresRunStorage):
    pass


class BatchingPostgresLog(_Configured, KnownSchema, PostgresEventLogStorage):
    """The stock class takes two transactions for each planned asset and day, which is a second for a month's run."""

    def store_event_batch(self, events: Sequence[EventLogEntry]) -> None:
        for (_, kind, _), group in groupby(events, run_kind_and_asset):
            alike = list(group)
            if kind != DagsterEventType.ASSET_MATERIALIZATION_PLANNED:
                super().store_event_batch(alike)
                continue
            with self.index_transaction() as index:
                insert = SqlEventLogStorageTable.insert().returning(SqlEventLogStorageTable.c.id)
                ids = index.execute(insert, [self._event_to_row(event) for event in alike]).scalars().all()
                # An asset's own row only describes its latest event.
                self._store_asset_event(index, alike[-1], max(ids))
