"""The Delta Lake log that says which files make up the tables.

Delta commits one table at a time, so all of CityFlow's tables are partitions of a single Delta table.
That is what lets validated rows, rejected rows and the ledger appear together.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from deltalake import CommitProperties, DeltaTable, Field, Schema
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.schema import PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake.known import KnownLake
from cityflow_assets.sources.objects import REQUESTS_AT_ONCE, Objects
from cityflow_assets.warehouse.store import Conflict

FOLDER = "tables"
ALL = "all"
"""The month, or the part, of a file whose table is not split by month, or by part."""
OWN_PATH = re.compile(r"[\w.]+/month=[\w-]+/\.?[0-9a-f]{32}\.parquet(\.\w+\.draft)?")
"""The paths that `upload` writes, including the drafts that a killed upload leaves."""
COMMIT_ATTEMPTS = 100
PARTITIONS = ["table_name", "month", "part"]
# Delta requires one column that is not a partition. The files' own columns are in the catalog.
SCHEMA = Schema([Field(name, PrimitiveType("string")) for name in (*PARTITIONS, "unused")])
# Without retries of its own, a commit succeeds only on top of the very version that was compared.
NEXT_VERSION_ONLY = CommitProperties(max_commit_retries=0)


class DataFile(NamedTuple):
    table_name: str
    month: str
    part: str
    path: str
    size: int

    @property
    def name(self) -> str:
        return f"{FOLDER}/{self.path}"


class Scope(NamedTuple):
    """The files of a table that a commit replaces: those of some months and parts, or with None, of all."""

    table_name: str
    months: Collection[str] | None = None
    parts: Collection[str] | None = None

    def holds(self, month: str, part: str) -> bool:
        return (self.months is None or month in self.months) and (self.parts is None or part in self.parts)

    def of(self, files: Iterable[DataFile]) -> list[DataFile]:
        return [file for file in files if file.table_name == self.table_name and self.holds(file.month, file.part)]


class Log:
    def __init__(self, objects: Objects, known: KnownLake) -> None:
        self.objects, self._known = objects, known
        self._uri = f"{objects.url}/{FOLDER}"
        self._delta: DeltaTable | None = None
        self._last_commit: list[dict[str, Any]] = []
        self._lock = threading.RLock()

    def files(self) -> list[DataFile]:
        """The files of the latest commit."""
        with self._lock, self.objects.reaching(DeltaError):
            if not (delta := self._latest()):
                return []
            actions = delta.get_add_actions(flatten=True)
            if not actions.num_rows:
                return []
            columns = (*(f"partition.{name}" for name in PARTITIONS), "path", "size_bytes")
            return sorted(map(DataFile, *(actions.column(name).to_pylist() for name in columns)))

    def upload(self, file: Path, table_name: str, month: str, part: str) -> DataFile:
        """Store a file under a new name. No reader sees it before a commit names it."""
        # Delta would escape other characters, and does not list a folder that starts like a hidden one.
        folder = re.sub(r"[^A-Za-z0-9_.]", "_", table_name).lstrip("_.") or "table"
        path = f"{folder}/month={month}/{uuid4().hex}.parquet"
        stored = DataFile(table_name, month, part, path, file.stat().st_size)
        self.objects.put(file, stored.name)
        return stored

    def commit(self, seen: Sequence[DataFile], scopes: Sequence[Scope], added: Sequence[DataFile]) -> None:
        """Replace the files in `scopes`, provided that they are still the ones that were `seen`.

        Files of a failed commit are left to `vacuum`: a commit whose answer got lost may have succeeded.
        """
        replaced = [file for scope in scopes for file in scope.of(seen)]
        now = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [
            *(AddAction(file.path, file.size, _partition(file), now, True, "{}") for file in added),
            *(RemoveAction(file.path, True, now, file.size, _partition(file)) for file in replaced),
        ]
        with self._lock, self.objects.reaching(DeltaError):
            if not self._latest():
                self._create()
            for _ in range(COMMIT_ATTEMPTS):
                latest = self.files()
                if set(added) & set(latest):
                    return  # An earlier attempt did commit, although it was reported as failed.
                if replaced != [file for scope in scopes for file in scope.of(latest)]:
                    break
                assert self._delta
                # This fails when another commit took the version first, most often for another month.
                with suppress(CommitFailedError):
                    self._delta.create_write_transaction(
                        actions, "append", SCHEMA, PARTITIONS, commit_properties=NEXT_VERSION_ONLY
                    )
                    self._remember(self._delta)
                    return
        raise Conflict(f"Another run wrote the same month of the lake at {self.objects.url} first; run again.")

    def vacuum(self, keep_hours: int) -> int:
        """Delete the files that were superseded, or left by a killed run, longer ago than this."""
        with self._lock, self.objects.reaching(DeltaError):
            if not (delta := self._latest()):
                return 0
            # A dry run, since Delta would also delete other people's files in the folder.
            unused = delta.vacuum(keep_hours, dry_run=True, enforce_retention_duration=False, full=True)
        own = [f"{FOLDER}/{path}" for path in unused if OWN_PATH.fullmatch(path)]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return sum(pool.map(self.objects.delete, own))

    def _latest(self) -> DeltaTable | None:
        # `update_incremental` would not notice a deleted or replaced log, so the last commit is compared first.
        if self._delta and self._last_commit and list(self._delta.history(1)) == self._last_commit:
            version = self._delta.version()
            self._delta.update_incremental()
            if self._delta.version() != version:
                self._remember(self._delta)
        else:
            self._remember(self._open())
        return self._delta

    def _remember(self, delta: DeltaTable | None) -> None:
        self._delta, self._last_commit = delta, list(delta.history(1)) if delta else []

    def _open(self) -> DeltaTable | None:
        # The id is read first. If another process creates the lake in between, it must not look as if it were gone.
        expected, options = self._known.expected_id(), self.objects.delta_options
        with self.objects.making_client():
            found = DeltaTable.is_deltatable(self._uri, options)
            delta = DeltaTable(self._uri, storage_options=options) if found else None
        if not delta:
            # Delta takes a missing bucket for an empty one.
            self.objects.require_place()
        elif delta.metadata().partition_columns != PARTITIONS:
            raise CityFlowError(f"{self._uri} was not made by CityFlow; choose another url for the lake.")
        self._known.confirm(expected, str(delta.metadata().id) if delta else None, self.objects.url)
        return delta

    def _create(self) -> None:
        try:
            with self.objects.making_client():
                DeltaTable.create(
                    self._uri,
                    SCHEMA,
                    partition_by=PARTITIONS,
                    # Delta forgets a removal after this long, and then goes by the file's own age.
                    configuration={
                        "delta.checkpointInterval": "20",
                        "delta.deletedFileRetentionDuration": "interval 30 days",
                    },
                    storage_options=self.objects.delta_options,
                    commit_properties=NEXT_VERSION_ONLY,
                )
        except DeltaError:
            if not self._latest():
                raise


def _partition(file: DataFile) -> dict[str, str | None]:
    return {name: getattr(file, name) for name in PARTITIONS}
