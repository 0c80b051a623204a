"""A change to the lake: made in ordinary tables of a private DuckDB, then saved as files and committed at once."""

import json
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from uuid import uuid4

from cityflow_assets.days import by_month, month_days, next_month
from cityflow_assets.lake.catalog import CATALOG, Shape, is_enum, shape_in, split_columns, views_in
from cityflow_assets.lake.log import ALL, DataFile, Log, Scope
from cityflow_assets.lake.snapshot import LEDGER, Snapshot
from cityflow_assets.model.batch import Batch
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.ledger import META_TABLES
from cityflow_assets.warehouse.schema import FORMAT_VERSION, declare_views, forget_loads, has_columns, migrate
from cityflow_assets.warehouse.steps import Step


class Transaction:
    def __init__(self, snapshot: Snapshot, folder: Path) -> None:
        self.snapshot, self.db, self._folder = snapshot, snapshot.db, folder
        self._shapes = dict(snapshot.shapes)
        self._ledger_before = self._ledger_months()
        self.opened: dict[Table, Scope] = {}

    def open(self, table: Table, scope: Scope, *, with_rows: bool = True) -> None:
        """Replace the view by a writable table. At the commit, its rows replace the files in `scope`."""
        self.opened[table] = scope
        if shape := self._shapes.get(table.name):
            self.db.execute(f"drop view if exists {table.sql_name}")
            if not shape.view:
                files = scope.of(self.snapshot.files) if with_rows else []
                shape.create_table(self.db, self.snapshot.local(files, self._folder))

    def scope(self, table: Table, days: Sequence[date], parts: Sequence[str] | None = None) -> Scope:
        shape = self._shapes.get(table.name)
        if not (shape and shape.day and days):
            return Scope(table.name)
        return Scope(table.name, {f"{day:%Y-%m}" for day in days}, parts if shape.part else None)

    def stage(self, step: Step, batch: Batch) -> None:
        """Fetch only the files that a step reads and writes for a batch."""

        def scope(table: Table) -> Scope:
            return self.scope(table, batch.days, batch.parts if batch.splits(table) else None)

        files = self.snapshot.files
        for table in step.deps:
            if not (shape := self._shapes[table.name]).view:
                used = scope(table).of(files)
                rest = [file for file in Scope(table.name).of(files) if file not in used]
                declared = shape._replace(columns={each.name: each.type for each in table.columns} | shape.columns)
                declared.create_view(self.db, self.snapshot.log.objects, rest, self.snapshot.local(used, self._folder))
        queries = [select for select in step.selects.values() if isinstance(select, Query)]
        for index, table in enumerate(step.tables):
            if table.view:
                continue
            # By its full name, a SELECT or a check can read the other months of the table that it writes.
            is_read = step.has_key_across_days(table) or any(query.mentions(table.name) for query in queries)
            own = Scope(table.name) if is_read else scope(table)
            all_replaced = (
                own.months is not None
                and table.strategy == "time_interval"
                and (table.monthly or all(len(days) == len(month_days(days[0])) for days in by_month(batch.days)))
                and (own.parts is not None or not batch.splits(table))
            )
            earlier = list(step.selects.values())[:index]
            read_first = any(isinstance(select, Query) and select.mentions(table.alias) for select in earlier)
            self.open(table, own, with_rows=read_first or not all_replaced)

    def declare(self, tables: Sequence[Table]) -> None:
        """A new column changes only the catalog. A new type, or a new way to split the files, rewrites the table."""
        stored = [table for table in dict.fromkeys(tables) if not table.view and table.name not in LEDGER]
        for table in tables:
            if (shape := self._shapes.get(table.name)) and bool(shape.view) != bool(table.view):
                forget_loads(self.db, table)
        for table in stored:
            shape = self._shapes.get(table.name)
            rewrite = shape and ((shape.day, shape.part) != split_columns(table) or self._changes_type(shape, table))
            self.open(table, Scope(table.name, None if rewrite else ()))
        migrate(self.db, (*META_TABLES, *stored))
        self.note_views(declare_views(self.db, tables))

    def note_views(self, tables: Sequence[Table]) -> None:
        views = views_in(self.db)
        self._shapes |= {table.name: views[table.name] for table in tables}

    def commit(self) -> None:
        log, scopes = self.snapshot.log, list(self.opened.values())
        for table in (*META_TABLES, *self.opened):
            self._shapes[table.name] = shape_in(self.db, table.name, *split_columns(table))
        changed = self._ledger_months() ^ self._ledger_before
        scopes += [Scope(name, {month for each, month, _ in changed if each == name}) for name in LEDGER]
        added = [
            file for each in scopes for file in save(self.db, log, self._shapes[each.table_name], each, self._folder)
        ]
        if self._shapes != self.snapshot.shapes:
            scopes.append(Scope(CATALOG))
            added.append(save_catalog(self.db, log, list(self._shapes.values()), self._folder))
        if added or any(scope.of(self.snapshot.files) for scope in scopes):
            log.commit(self.snapshot.files, scopes, added)

    def _changes_type(self, shape: Shape, table: Table) -> bool:
        if table.inferred and table.strategy == "time_interval":
            return not has_columns(table, shape.columns)
        stored = [each for each in table.columns if each.name in shape.columns]
        # The files hold an ENUM as text.
        kept = [each for each in stored if not (each.type == "VARCHAR" and is_enum(shape.columns[each.name]))]
        differs = any(self.db.dtype(column.type) != self.db.dtype(shape.columns[column.name]) for column in kept)
        return differs and table.strategy != "create+replace"

    def _ledger_months(self) -> set[tuple[str, str, int]]:
        """A digest of each month of the ledger. Only the months whose digest changes are uploaded."""
        return {
            (name, month, digest)
            for name in self._shapes.keys() & LEDGER
            for month, digest in self.db.execute(
                f"select {self._shapes[name].month_sql}, sum(hash(entry)) from {name} as entry group by 1"
            ).fetchall()
        }


def save(db: Connection, log: Log, shape: Shape, scope: Scope, folder: Path) -> Iterator[DataFile]:
    """Upload a table's rows in a scope, a file for each month and part."""
    cut_by = ", ".join(quoted(column) for column in (shape.day, shape.part) if column) or "1"
    slices = db.execute(
        f"select distinct {shape.month_sql}, {shape.part_sql} from (select distinct {cut_by} from {shape.sql_name})"
    ).fetchall()
    for month, part in slices:
        if not scope.holds(month, part):
            assert shape.name in LEDGER, f"{shape.name} has rows outside the transaction's month."
            continue
        conditions, values = ["true"], {}
        if len(slices) > 1:
            conditions.append(f"{shape.part_sql} = $part")
            values["part"] = part
            if shape.day and month == ALL:
                conditions.append(f"{quoted(shape.day)} is null")
            elif shape.day:
                conditions.append(f"{quoted(shape.day)} >= $month and {quoted(shape.day)} < $next_month")
                first = date.fromisoformat(f"{month}-01")
                values |= {"month": first, "next_month": next_month(first)}
        rows = Query(f"select {shape.stored_sql} from {shape.sql_name} where {' and '.join(conditions)}", **values)
        yield _upload(db, log, rows, folder, shape.name, month, part)


def save_catalog(db: Connection, log: Log, shapes: Sequence[Shape], folder: Path) -> DataFile:
    row = Query("select $version as version, $shapes as shapes", version=FORMAT_VERSION, shapes=json.dumps(shapes))
    return _upload(db, log, row, folder, CATALOG, ALL, ALL)


def _upload(db: Connection, log: Log, rows: Query, folder: Path, *partition: str) -> DataFile:
    file = folder / f"{uuid4().hex}.parquet"
    copy(db, rows, file)
    stored = log.upload(file, *partition)
    file.unlink()
    return stored
