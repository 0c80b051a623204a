"""Brings a lake of format 1 or 2 to this one, from its own files alone.

Those formats had one Delta log, in `tables/`. The lake is untouched until the one commit that makes the new record,
so a killed upgrade starts afresh.
"""

import json
import re
from pathlib import Path

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake.catalog import Shape
from cityflow_assets.lake.log import CATALOG, MONTH, TABLES, DataFile, Scope, table_folder
from cityflow_assets.lake.saving import save_catalog, upload
from cityflow_assets.lake.snapshot import Snapshot
from cityflow_assets.lake.types import delta_struct
from cityflow_assets.log import log
from cityflow_assets.model.query import Query
from cityflow_assets.sources.objects import Objects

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


def upgrade(snapshot: Snapshot, folder: Path) -> None:
    """Files stay where they are. Only a table with a type that Delta lacks, or an unusual name, is written anew."""
    log.info("Upgrading the lake at %s to a Delta table for each table.", snapshot.log.objects.url)
    shapes, scopes, added = [], [Scope(CATALOG)], list[DataFile]()
    for old in snapshot.shapes.values():
        shapes.append(new := old._replace(is_earlier_format=False))
        if old.day and MONTH in map(str.lower, old.columns):
            raise _refusal(old, f"a lake now adds the column {MONTH} itself")
        files = Scope(old.name).of(snapshot.files)
        is_elsewhere = any(not file.path.startswith(f"{table_folder(old.name)}/") for file in files)
        if old.view or is_elsewhere or _changes_types(snapshot, old, new):
            scopes.append(Scope(old.name))
            added += [_rewrite(snapshot, old, new, file, folder) for file in files if not old.view]
    added.append(save_catalog(snapshot.db, snapshot.log, shapes, folder))
    snapshot.log.commit(snapshot.files, scopes, added)


def shut_out_earlier_releases(objects: Objects) -> None:
    """End the log in `tables/` with a feature that nothing supports, so that every Delta client refuses that folder.

    A new lake gets this too. An earlier release would start a lake of its own there, and vacuum the tables away.
    """
    closing = "\n".join(map(json.dumps, CLOSING_ACTIONS)).encode()
    versions = [int(found[1]) for name in objects.times(EARLIER_LOG) if (found := re.search(r"/(\d{20})\.json$", name))]
    last = max(versions, default=-1)
    if last < 0 or objects.read(f"{EARLIER_LOG}/{last:020}.json") != closing:
        objects.write(f"{EARLIER_LOG}/{last + 1:020}.json", closing)


def _changes_types(snapshot: Snapshot, old: Shape, new: Shape) -> bool:
    pairs = zip(old.file_types.values(), new.file_types.values(), strict=True)
    return any(str(snapshot.db.dtype(before)) != str(snapshot.db.dtype(after)) for before, after in pairs)


def _rewrite(snapshot: Snapshot, old: Shape, new: Shape, file: DataFile, folder: Path) -> DataFile:
    """One file at a time, streamed, so that neither memory nor local disk depends on the table's size."""
    (source,) = snapshot.local([file], folder)
    rows = Query(f"select {new.stored_sql} from ({old.select([source])})")
    try:
        stored = upload(snapshot.db, snapshot.log, rows, folder, file.table_name, file.month, file.part)
    except duckdb.ConversionException:
        raise _refusal(old, "Delta holds no number of over 38 digits") from None
    (folder / source.name).unlink(missing_ok=True)
    return stored


def _refusal(shape: Shape, cause: str) -> CityFlowError:
    return CityFlowError(f"The lake is not upgraded: {cause}. Change {shape.name} with the earlier release first.")
