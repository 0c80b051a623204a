"""Makes each table an ordinary Delta table: its own log lists the files of the latest commit, for other engines.

These logs follow the record of commits, and CityFlow never reads rows through them. A marker says how far each has
come, so whoever writes next finishes what a killed process left undone.
"""

import json
import re
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from deltalake import DeltaTable, Schema, TableFeatures
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.ledger import digest
from cityflow_assets.lake.catalog import Shape, read_catalog
from cityflow_assets.lake.delta import (
    COMMIT_ATTEMPTS,
    NEXT_VERSION_ONLY,
    DeltaLog,
    commit_actions,
    listed_files,
    now_ms,
    removed_within,
)
from cityflow_assets.lake.log import COMMITS, MONTH, OWN_PATH, TABLES, Commit, DataFile, Log, Scope, table_folder
from cityflow_assets.lake.types import delta_struct, file_type, statistics
from cityflow_assets.store.objects import REQUESTS_AT_ONCE, Objects

MARKER = f"{COMMITS}/listed"
"""Has a line for each table: its folder, and a digest of the columns and files that its log has reached."""
MARKER_LINE = re.compile(rf"^({TABLES}/[\w-][\w.-]*) (\w+)$", re.MULTILINE)
DESCRIPTION = "Kept by CityFlow, which undoes what others write to it."
EARLIER_LOG = f"{TABLES}/_delta_log"
REFUSAL = ["CityFlow format version 3 or later: upgrade CityFlow, or read a table's own folder"]
CLOSING_ACTIONS = (
    {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": REFUSAL, "writerFeatures": REFUSAL}},
    {
        "metaData": {
            "id": "00000000-0000-0000-0000-000000000000",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(delta_struct({"unused": "string"})),
            "partitionColumns": [],
            "configuration": {},
        }
    },
)


class TableLogs:
    def __init__(self, log: Log, cache: Path) -> None:
        self._log, self._objects, self._cache = log, log.objects, cache
        self._logs: dict[str, DeltaLog] = {}
        self._lock = threading.Lock()

    def catch_up(self, *, check_all: bool = False) -> None:
        with self._lock:
            listed = dict(MARKER_LINE.findall(self._objects.read(MARKER).decode(errors="replace")))
            commit = self._log.latest()
            shapes = {table_folder(name): shape for name, shape in self._shapes(commit).items()}
            wanted = {folder: _state(shape, commit) for folder, shape in shapes.items()}
            if not wanted or (listed == wanted and not check_all):
                return
            if check_all or not listed:
                shut_out_earlier_releases(self._objects)
            changed = {each for each in (*listed, *wanted) if check_all or listed.get(each) != wanted.get(each)}
            tables = {each: shapes[each].name for each in changed & shapes.keys() if not shapes[each].view}
            # The log of a table that was dropped, or is now a view, would go on showing the old rows.
            for folder in changed - tables.keys():
                self._objects.delete_folder(f"{folder}/_delta_log")
            self._update(sorted(tables.values()))
            self._objects.write(MARKER, "\n".join(map(" ".join, wanted.items())).encode())

    def vacuum(self, keep_hours: int) -> int:
        """Delete the lake's own files that no log has listed within so many hours. Returns their number."""
        self.catch_up(check_all=True)
        # The files are listed before the logs are read, so that one that is committed in between counts as in use.
        written = self._objects.times(TABLES) | self._objects.times(f"{COMMITS}/catalog")
        limit = time.time() - keep_hours * 3600
        old = {path for path, at in written.items() if OWN_PATH.fullmatch(path) and at <= limit}
        if not old or (in_use := self._log.in_use(keep_hours)) is None:
            return 0
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return sum(pool.map(self._objects.delete, old - in_use - self._in_use(keep_hours)))

    def _in_use(self, hours: int) -> set[str]:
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
        own = self._logs.setdefault(name, DeltaLog(self._objects, table_folder(name), DESCRIPTION))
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
                shapes = map(self._shapes(commit).get, names)
                done = pool.map(partial(self._attempt, commit), shapes, deltas)
                if not (names := [name for name, is_done in zip(names, done, strict=True) if not is_done]):
                    return
        raise self._objects.unusable(f"the log of {names[0]} keeps changing")

    def _attempt(self, commit: Commit, shape: Shape | None, delta: DeltaTable | None) -> bool:
        """Returns whether the log is now known to be up to date."""
        if not shape or shape.view:  # Another process has just made it so.
            return True
        version = delta and delta.version()
        with self._objects.reaching(DeltaError):
            try:
                return self._advance(shape, delta, Scope(shape.name).of(commit.files))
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
            self._logs[shape.name].create(_schema(columns), partitions, [*map(addition, wanted)], shape.name)
            return True
        stored = {each["name"]: each["type"] for each in json.loads(delta.schema().to_json())["fields"]}
        if not stored.items() <= columns.items():
            # Whatever changes a table in this way has also rewritten its files.
            _overwrite(delta, _schema(columns), [*map(addition, wanted)])
            return False
        if new := {name: type for name, type in columns.items() if name not in stored}:
            delta.alter.add_columns(_schema(new).fields, commit_properties=NEXT_VERSION_ONLY)
            return False
        listed = listed_files(delta, "path", "size_bytes", *(f"partition.{each}" for each in partitions))
        actions: list[AddAction | RemoveAction] = [
            RemoveAction(path, True, now_ms(), size, dict(zip(partitions, values, strict=True)))
            for path, size, *values in listed
            if path not in wanted
        ]
        actions += map(addition, wanted.keys() - {path for path, *_ in listed})
        if actions:
            commit_actions(delta, actions)
        return True

    def _addition(self, shape: Shape, partitions: list[str], files: Mapping[str, DataFile], path: str) -> AddAction:
        file = files[path]
        try:
            footer = pq.read_metadata(f"{self._objects.root}/{file.path}", filesystem=self._objects.filesystem)
            figures = statistics(footer, shape.columns)
        except (FileNotFoundError, ValueError):
            # A lost or damaged file is listed, so that readers fail on it, and stops no run that would replace it.
            figures = "{}"
        return AddAction(path, file.size, dict.fromkeys(partitions, file.month), now_ms(), True, figures)


def shut_out_earlier_releases(objects: Objects) -> None:
    """End the log in `tables/` with a feature that nothing supports, so that every Delta client refuses that folder.

    A new lake gets this too. An earlier release would start a lake of its own there, and vacuum the tables away.
    """
    closing = "\n".join(map(json.dumps, CLOSING_ACTIONS)).encode()
    versions = [int(found[1]) for name in objects.times(EARLIER_LOG) if (found := re.search(r"/(\d{20})\.json$", name))]
    last = max(versions, default=-1)
    if last < 0 or objects.read(f"{EARLIER_LOG}/{last:020}.json") != closing:
        objects.write(f"{EARLIER_LOG}/{last + 1:020}.json", closing)


def _state(shape: Shape, commit: Commit) -> str:
    return digest(json.dumps(shape), *(file.path for file in Scope(shape.name).of(commit.files)))


def _overwrite(delta: DeltaTable, schema: Schema, files: list[AddAction | RemoveAction]) -> None:
    """Keeps the table's id, and never lowers its protocol. If that has to be raised, this call does only that."""
    if '"timestamp_ntz"' in schema.to_json() and "timestampNtz" not in (delta.protocol().reader_features or ()):
        delta.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=NEXT_VERSION_ONLY)
    else:
        commit_actions(delta, files, schema)


def _schema(columns: dict[str, Any]) -> Schema:
    return Schema.from_json(json.dumps(delta_struct(columns)))
