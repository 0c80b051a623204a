"""One Delta Lake log in the lake, kept open from commit to commit."""

import time
from typing import Any

from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from cityflow_assets.store.objects import Objects

COMMIT_ATTEMPTS = 100
CONFIGURATION = {
    "delta.checkpointInterval": "20",
    # Delta forgets a removal after this long, which is the most that `keep_hours` can be.
    "delta.deletedFileRetentionDuration": "interval 30 days",
}
NEXT_VERSION_ONLY = CommitProperties(max_commit_retries=0)
"""Without retries of its own, a commit succeeds only on top of the very version that was read."""


class DeltaLog:
    def __init__(self, objects: Objects, folder: str, description: str) -> None:
        self.objects, self.uri, self.description = objects, f"{objects.url}/{folder}", description
        self._delta: DeltaTable | None = None
        self._options: dict[str, str] | None = None
        self._last_commit: list[dict[str, Any]] = []

    def latest(self) -> DeltaTable | None:
        options = self.objects.delta_options
        # `update_incremental` would not notice a deleted or replaced log, so the last commit is compared first.
        if self._delta and options == self._options and self._last_commit and self._newest() == self._last_commit:
            version = self._delta.version()
            self._delta.update_incremental()
            if self._delta.version() == version:
                return self._delta
        else:
            with self.objects.making_client():
                found = DeltaTable.is_deltatable(self.uri, options)
                self._delta = DeltaTable(self.uri, storage_options=options) if found else None
        self._options, self._last_commit = options, self._newest()
        return self._delta

    def create(self, schema: Schema, partitions: list[str], files: list[AddAction], name: str | None) -> None:
        options, about = self.objects.delta_options, (name, self.description, CONFIGURATION)
        with self.objects.making_client():
            create_table_with_add_actions(
                self.uri, schema, files, "error", partitions, *about, options, commit_properties=NEXT_VERSION_ONLY
            )

    def _newest(self) -> list[dict[str, Any]]:
        return list(self._delta.history(1)) if self._delta else []


def commit_actions(delta: DeltaTable, actions: list[AddAction | RemoveAction], schema: Schema | None = None) -> None:
    """With a `schema`, they take the place of all its files."""
    mode, partitions = "overwrite" if schema else "append", delta.metadata().partition_columns
    delta.create_write_transaction(
        actions, mode, schema or delta.schema(), partitions, commit_properties=NEXT_VERSION_ONLY
    )


def listed_files(delta: DeltaTable, *columns: str) -> list[tuple[Any, ...]]:
    actions = delta.get_add_actions(flatten=True)
    return list(zip(*(actions.column(name).to_pylist() for name in columns), strict=True)) if actions.num_rows else []


def removed_within(delta: DeltaTable, hours: int) -> set[str]:
    ever, earlier = (set(delta.vacuum(age, dry_run=True, enforce_retention_duration=False)) for age in (0, hours))
    return ever - earlier


def now_ms() -> int:
    return int(time.time() * 1000)
