"""Makes each table an ordinary Delta table: its own log lists the files of the latest commit, for other engines.

These logs follow the record of commits, and CityFlow never reads rows through them. A marker says how far they have
all come, so whoever writes next finishes what a killed process left undone.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema, TableFeatures
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from cityflow_assets.errors import CityFlowError, Transient
from cityflow_assets.lake.catalog import Shape, read_catalog
from cityflow_assets.lake.delta import (
    COMMIT_ATTEMPTS,
    DeltaLog,
    listed_files,
    milliseconds_now,
    next_version_only,
    removed_within,
)
from cityflow_assets.lake.log import COMMITS, MONTH, Commit, DataFile, Log, Scope, table_folder
from cityflow_assets.lake.statistics import statistics
from cityflow_assets.lake.types import delta_struct, file_type
from cityflow_assets.lake.upgrade import shut_out_earlier_releases
from cityflow_assets.sources.objects import REQUESTS_AT_ONCE

MARKER = f"{COMMITS}/listed"
"""Holds a version of the record that every table's log has reached."""
DESCRIPTION = "Kept by CityFlow, which undoes what others write to it."


class TableLogs:
    def __init__(self, log: Log, cache: Path) -> None:
        self._log, self._objects, self._cache = log, log.objects, cache
        self._logs: dict[str, DeltaLog] = {}
        self._lock = threading.Lock()

    def catch_up(self, *, check_all: bool = False) -> None:
        with self._lock:
            marker = self._objects.read(MARKER)
            commit, names = self._log.changed_since(int(marker) if marker.isdigit() and not check_all else -1)
            if not commit.files or names == set():
                return
            if names is None:
                shut_out_earlier_releases(self._objects)
            shapes = [shape for name, shape in self._shapes(commit).items() if names is None or name in names]
            for view in (shape for shape in shapes if shape.view):
                # If it was a table, its log would go on showing the old rows.
                self._objects.delete_folder(f"{table_folder(view.name)}/_delta_log")
            self._update([shape.name for shape in shapes if not shape.view])
            self._objects.write(MARKER, str(commit.version).encode())

    def in_use(self, hours: int) -> set[str]:
        """The paths that a table's log has listed within so many hours."""
        paths = set()
        with self._lock:
            for name in self._shapes(self._log.latest()):
                if delta := self._open(name):
                    with self._objects.reaching(DeltaError):
                        own = {path for (path,) in listed_files(delta, "path")} | removed_within(delta, hours)
                    paths |= {f"{table_folder(name)}/{path}" for path in own}
        return paths

    def _shapes(self, commit: Commit) -> dict[str, Shape]:
        return read_catalog(self._objects, commit, self._cache)

    def _open(self, name: str) -> DeltaTable | None:
        own = self._logs.setdefault(name, DeltaLog(self._objects, table_folder(name)))
        try:
            with self._objects.reaching(DeltaError):
                delta = own.latest()
        except Transient as error:
            remedy = f"If {own.uri}/_delta_log is damaged, delete it and run `cityflow lake vacuum`."
            raise Transient(f"{error} {remedy}") from None
        if delta and delta.metadata().description != DESCRIPTION:
            raise CityFlowError(f"{own.uri} was not made by CityFlow; move it away.")
        return delta

    def _update(self, names: Sequence[str]) -> None:
        """The tables' logs are read before the record, so that of two processes, neither can put one back in time."""
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            for _ in range(COMMIT_ATTEMPTS):
                deltas = list(pool.map(self._open, names))
                commit = self._log.latest()
                shapes = map(self._shapes(commit).__getitem__, names)
                done = pool.map(partial(self._attempt, commit), shapes, deltas)
                if not (names := [name for name, is_done in zip(names, done, strict=True) if not is_done]):
                    return
        raise self._objects.unusable(f"the log of {names[0]} keeps changing")

    def _attempt(self, commit: Commit, shape: Shape, delta: DeltaTable | None) -> bool:
        """Returns whether the log is now known to be up to date."""
        version = delta and delta.version()
        with self._objects.reaching(DeltaError):
            try:
                return bool(shape.view) or self._advance(shape, delta, Scope(shape.name).of(commit.files))
            except DeltaError:
                now = self._open(shape.name)
                if (now and now.version()) == version:  # No other process's commit was in the way.
                    raise
                return False

    def _advance(self, shape: Shape, delta: DeltaTable | None, files: Sequence[DataFile]) -> bool:
        # Delta's client can change a table's partitions only by giving it another id, which other engines refuse.
        partitions = delta.metadata().partition_columns if delta else [MONTH] if shape.day else []
        columns = {name: file_type(type).delta for name, type in shape.columns.items()}
        columns |= dict.fromkeys(partitions, "string")
        wanted = {file.path.removeprefix(f"{table_folder(shape.name)}/"): file for file in files}
        addition = partial(self._addition, shape, partitions, wanted)
        if not delta:
            log = self._logs[shape.name]
            log.create(_schema(columns), partitions, [*map(addition, wanted)], name=shape.name, description=DESCRIPTION)
            return True
        stored = {each["name"]: each["type"] for each in json.loads(delta.schema().to_json())["fields"]}
        if not stored.items() <= columns.items():
            # Whatever changes a table in this way has also rewritten its files.
            _overwrite(delta, _schema(columns), [*map(addition, wanted)])
            return False
        if new := {name: type for name, type in columns.items() if name not in stored}:
            delta.alter.add_columns(_schema(new).fields, commit_properties=next_version_only())
            return False
        listed = listed_files(delta, "path", "size_bytes", *(f"partition.{each}" for each in partitions))
        actions: list[AddAction | RemoveAction] = [
            RemoveAction(path, True, milliseconds_now(), size, dict(zip(partitions, values, strict=True)))
            for path, size, *values in listed
            if path not in wanted
        ]
        actions += map(addition, wanted.keys() - {path for path, *_ in listed})
        if actions:
            delta.create_write_transaction(
                actions, "append", delta.schema(), partitions, commit_properties=next_version_only()
            )
        return True

    def _addition(self, shape: Shape, partitions: list[str], files: Mapping[str, DataFile], path: str) -> AddAction:
        file = files[path]
        try:
            footer = pq.read_metadata(f"{self._objects.root}/{file.path}", filesystem=self._objects.filesystem)
            figures = statistics(footer, shape.columns)
        except (FileNotFoundError, ValueError):
            # A lost or damaged file is listed, so that readers fail on it, and stops no run that would replace it.
            figures = "{}"
        return AddAction(path, file.size, dict.fromkeys(partitions, file.month), milliseconds_now(), True, figures)


def _overwrite(delta: DeltaTable, schema: Schema, files: list[AddAction | RemoveAction]) -> None:
    """Keeps the table's id, and never lowers its protocol. If that has to be raised, this call does only that."""
    if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in (delta.protocol().reader_features or ()):
        delta.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=next_version_only())
    else:
        partitions = delta.metadata().partition_columns
        delta.create_write_transaction(files, "overwrite", schema, partitions, commit_properties=next_version_only())


def _schema(columns: dict[str, Any]) -> Schema:
    return Schema.from_json(json.dumps(delta_struct(columns)))
