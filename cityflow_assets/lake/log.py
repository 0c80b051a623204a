"""The private record of commits, which says which files make up the tables.

Delta commits one table at a time, so here all of CityFlow's tables are partitions of a single Delta log. That is what
lets validated rows, rejected rows and the ledger appear together. Other engines read the logs of `table_logs.py`.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from deltalake import DeltaTable, Field, Schema
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.schema import PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.settings import Settings
from cityflow_assets.lake.delta import COMMIT_ATTEMPTS, DeltaLog, commit_actions, listed_files, now_ms, removed_within
from cityflow_assets.lake.known import KnownLake
from cityflow_assets.store.base import Conflict
from cityflow_assets.store.objects import open_objects

TABLES = "tables"
"""Has a folder for each table. Before format 3, it was also where this log was."""
COMMITS = "_commits"
CATALOG = "meta.catalog"
"""The file that holds every table's shape, and the format version."""
MONTH = "partition_month"
ALL = "all"
"""The month, or the part, of a file whose table is not split by month, or by part."""
OWN_PATH = re.compile(
    rf"({TABLES}/[\w.-]+/(partition_)?month=[\w-]+|{COMMITS}/catalog)/\.?[0-9a-f]{{32}}\.parquet(\.\w+\.draft)?"
)
"""The paths that `upload` writes, in any format, including the drafts that a killed upload leaves."""
PARTITIONS = ["table_name", "month", "part"]
# Delta requires one column that is not a partition. The files' own columns are in the catalog.
SCHEMA = Schema([Field(name, PrimitiveType("string")) for name in (*PARTITIONS, "unused")])
DESCRIPTION = f"CityFlow's record of commits. It holds no rows: read the tables in {TABLES}/."


class DataFile(NamedTuple):
    table_name: str
    month: str
    part: str
    path: str
    """Within the lake."""
    size: int


class Scope(NamedTuple):
    """The files of a table that a commit replaces: those of some months and parts, or with None, of all."""

    table_name: str
    months: Collection[str] | None = None
    parts: Collection[str] | None = None

    def holds(self, month: str, part: str) -> bool:
        return (self.months is None or month in self.months) and (self.parts is None or part in self.parts)

    def of(self, files: Iterable[DataFile]) -> list[DataFile]:
        return [file for file in files if file.table_name == self.table_name and self.holds(file.month, file.part)]


class Commit(NamedTuple):
    version: int = -1
    files: Sequence[DataFile] = ()
    is_earlier_format: bool = False


class Log:
    def __init__(self, settings: Settings) -> None:
        self.objects, self._known = open_objects(settings), KnownLake(settings)
        self._log, self._earlier_log = (DeltaLog(self.objects, each, DESCRIPTION) for each in (COMMITS, TABLES))
        self._delta: DeltaTable | None = None
        self._commit = Commit()
        self._lock = threading.RLock()

    def latest(self) -> Commit:
        with self._using():
            self._refresh()
            return self._commit

    def files(self) -> Sequence[DataFile]:
        return self.latest().files

    def upload(self, file: Path, table_name: str, month: str, part: str) -> DataFile:
        """Move a file into the lake, under a new name. No reader sees it before a commit names it."""
        folder = f"{COMMITS}/catalog" if table_name == CATALOG else f"{table_folder(table_name)}/{MONTH}={month}"
        stored = DataFile(table_name, month, part, f"{folder}/{uuid4().hex}.parquet", file.stat().st_size)
        self.objects.put(file, stored.path)
        file.unlink()
        return stored

    def commit(self, seen: Sequence[DataFile], scopes: Sequence[Scope], added: Sequence[DataFile]) -> None:
        """Replace the files in `scopes`, provided that they are still the ones that were `seen`.

        Files of a failed commit are left to `vacuum`: a commit whose answer got lost may have succeeded.
        """
        replaced = [file for scope in scopes for file in scope.of(seen)]
        now = now_ms()
        actions: list[AddAction | RemoveAction] = [
            *map(_addition, added),
            *(RemoveAction(file.path, True, now, file.size, _partition(file)) for file in replaced),
        ]
        with self._using():
            for _ in range(COMMIT_ATTEMPTS):
                latest = self.latest()
                if set(added) & set(latest.files):
                    return  # An earlier attempt did commit, although it was reported as failed.
                if replaced != [file for scope in scopes for file in scope.of(latest.files)]:
                    break
                if not self._delta or latest.is_earlier_format:
                    if self._create({*latest.files, *added} - set(replaced)):
                        return
                    continue
                # This fails when another commit took the version first, most often for another month.
                with suppress(CommitFailedError):
                    commit_actions(self._delta, actions)
                    return
        raise Conflict(f"Another run wrote the same month of the lake at {self.objects.url} first; run again.")

    def in_use(self, hours: int) -> set[str] | None:
        """The paths that have been current within so many hours. None if the log does not go back that far."""
        with self._using():
            files = self.files()
            assert self._delta
            metadata = self._delta.metadata()
            if metadata.name and now_ms() - metadata.created_time < hours * 3_600_000:
                return None
            return {file.path for file in files} | removed_within(self._delta, hours)

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock, self.objects.reaching(DeltaError):
            yield

    def _refresh(self) -> None:
        # The id is read first. If another process creates the lake in between, it must not look as if it were gone.
        expected = self._known.expected_id()
        delta, is_earlier = self._open()
        if not delta:
            # Delta takes a missing bucket for an empty one.
            self.objects.require_place()
        elif delta is self._delta and delta.version() == self._commit.version:
            return
        elif delta.metadata().partition_columns != PARTITIONS:
            uri = (self._earlier_log if is_earlier else self._log).uri
            raise CityFlowError(f"{uri} was not made by CityFlow; choose another url for the lake.")
        self._known.confirm(expected, _lake_id(delta) if delta else None, self.objects.url)
        self._delta, self._commit = delta, _read(delta, is_earlier) if delta else Commit()

    def _open(self) -> tuple[DeltaTable | None, bool]:
        if delta := self._log.latest():
            return delta, False
        try:
            earlier = self._earlier_log.latest()
        except DeltaError:
            # Another process may have just made the log, and closed the earlier one.
            if delta := self._log.latest():
                return delta, False
            raise
        return earlier, earlier is not None

    def _create(self, files: Collection[DataFile]) -> bool:
        """Returns False if another process was first. A lake of an earlier format keeps its id, as the log's name."""
        name = _lake_id(self._delta) if self._delta else None
        try:
            self._log.create(SCHEMA, PARTITIONS, list(map(_addition, files)), name)
        except DeltaError:
            if not self._log.latest():
                raise
            return False
        return True


def table_folder(table_name: str) -> str:
    # Delta would escape other characters, and does not list a folder that starts like a hidden one.
    plain = re.sub(r"[^A-Za-z0-9_.]", "_", table_name).lstrip("_.")
    return f"{TABLES}/{plain}" if plain == table_name else f"{TABLES}/{plain}-{digest(table_name)[:8]}"


def _lake_id(delta: DeltaTable) -> str:
    return delta.metadata().name or str(delta.metadata().id)


def _read(delta: DeltaTable, is_earlier: bool) -> Commit:
    listed = listed_files(delta, *(f"partition.{name}" for name in PARTITIONS), "path", "size_bytes")
    prefix = f"{TABLES}/" if is_earlier else ""
    files = (DataFile(name, month, part, prefix + path, size) for name, month, part, path, size in listed)
    return Commit(delta.version(), sorted(files), is_earlier)


def _addition(file: DataFile) -> AddAction:
    return AddAction(file.path, file.size, _partition(file), now_ms(), True, "{}")


def _partition(file: DataFile) -> dict[str, str | None]:
    return {name: getattr(file, name) for name in PARTITIONS}
