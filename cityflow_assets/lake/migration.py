"""Brings tables into today's lake from a warehouse file, or from a lake of format 1 or 2.

Each is one commit, before which the lake is untouched, so a killed attempt starts afresh.
"""

from collections.abc import Sequence

import duckdb

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import META_TABLES
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.tables import Table
from cityflow_assets.lake.catalog import Shape, shape_in, split_columns, views_in
from cityflow_assets.lake.log import MONTH, DataFile, Scope, table_folder
from cityflow_assets.lake.snapshot import Snapshot
from cityflow_assets.store.schema import FORMAT
from cityflow_assets.store.shared_rows import SharedRows
from cityflow_assets.store.shared_rows_migration import unjudged_name


def copy_warehouse(snapshot: Snapshot, warehouse: Connection, declared: Sequence[Table]) -> None:
    if dotted := warehouse.execute("select schema_name from duckdb_schemas() where '.' in schema_name").fetchall():
        raise CityFlowError(f"A lake cannot hold the schema {dotted[0][0]}: give it a name without a dot.")
    splits = {table.name: split_columns(table) for table in (*META_TABLES, *declared)}
    stored = warehouse.execute("select schema_name || '.' || table_name from duckdb_tables()").fetchall()
    # What the file stores once, behind views, are tables in a lake.
    shared = {table.name: SharedRows(warehouse, table.stored_once) for table in declared if table.stored_once}
    behind_views = ((each.rows.name, each.presumed.name, unjudged_name(each.declared)) for each in shared.values())
    hidden = {FORMAT.name}.union(*behind_views)
    views = views_in(warehouse)
    names = sorted({name for (name,) in stored} - hidden | (shared.keys() & views.keys()))
    tables = {name: shape_in(warehouse, name, *splits.get(name, ())) for name in names}
    added = [file for name in names for file in snapshot.save(warehouse, tables[name], Scope(name))]
    snapshot.commit(views | tables, [*map(Scope, names)], added)


def upgrade(snapshot: Snapshot) -> None:
    """Files stay where they are. Only a table with a type that Delta lacks, or an unusual name, is written anew."""
    if not any(shape.is_earlier_format for shape in snapshot.shapes.values()):
        return  # Another process was first.
    log.info("Upgrading the lake at %s to a Delta table for each table.", snapshot.log.objects.url)
    shapes = {name: old._replace(is_earlier_format=False) for name, old in snapshot.shapes.items()}
    scopes, added = [], list[DataFile]()
    for name, old in snapshot.shapes.items():
        if old.day and MONTH in map(str.lower, old.columns):
            raise _refusal(old, f"a lake now adds the column {MONTH} itself")
        files = Scope(name).of(snapshot.files)
        is_elsewhere = any(not file.path.startswith(f"{table_folder(name)}/") for file in files)
        if not old.view and (is_elsewhere or _changes_types(snapshot, old, shapes[name])):
            scopes.append(Scope(name))
            added += [_rewrite(snapshot, old, shapes[name], file) for file in files]
    snapshot.commit(shapes, scopes, added)


def _changes_types(snapshot: Snapshot, old: Shape, new: Shape) -> bool:
    pairs = zip(old.file_types.values(), new.file_types.values(), strict=True)
    return any(str(snapshot.db.dtype(before)) != str(snapshot.db.dtype(after)) for before, after in pairs)


def _rewrite(snapshot: Snapshot, old: Shape, new: Shape, file: DataFile) -> DataFile:
    """One file at a time, streamed, so that neither memory nor local disk depends on the table's size."""
    (source,) = snapshot.local([file])
    rows = Query(f"select {new.stored_sql} from ({old.select([source])})")
    try:
        stored = snapshot.upload(snapshot.db, rows, file.table_name, file.month, file.part)
    except duckdb.ConversionException:
        raise _refusal(old, "Delta holds no number of over 38 digits") from None
    (snapshot.folder / source.name).unlink(missing_ok=True)
    return stored


def _refusal(shape: Shape, cause: str) -> CityFlowError:
    return CityFlowError(f"The lake is not upgraded: {cause}. Change {shape.name} with the earlier release first.")
