"""The event log and the run storage of a cluster."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from dagster import DagsterEventType, EventLogEntry
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from dagster_postgres import PostgresEventLogStorage, PostgresRunStorage
from dagster_postgres.utils import get_token_provider_from_config, pg_url_from_config

from cityflow_assets.instance.known_schema import KnownSchema

PLANS = {DagsterEventType.ASSET_MATERIALIZATION_PLANNED, DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED}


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
        if not {event.dagster_event_type for event in events} <= PLANS:
            for _, alike in groupby(events, _kind_and_asset):
                super().store_event_batch(list(alike))
            return
        with self.index_transaction() as index:
            insert = SqlEventLogStorageTable.insert().returning(
                SqlEventLogStorageTable.c.id, sort_by_parameter_order=True
            )
            ids = index.execute(insert, [self._event_to_row(event) for event in events]).scalars().all()
            stored = list(zip(events, ids, strict=True))
            # An asset's own row only describes its latest event.
            for key, latest in {each[0].get_dagster_event().asset_key: each for each in stored}.items():
                if key:
                    self._store_asset_event(index, *latest)
        for event, event_id in stored:
            if event.dagster_event_type == DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED:
                self.store_asset_check_event(event, event_id)


def _kind_and_asset(event: EventLogEntry) -> tuple[Any, Any]:
    return event.dagster_event_type, event.get_dagster_event().asset_key
