"""Spares a cluster's storages from inspecting their own tables again for every event and query."""

from collections.abc import Callable
from functools import cached_property
from typing import Any


class KnownSchema:
    """A mixin for an event log or a run storage. Only what exists is remembered, since a migration may add the rest."""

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
