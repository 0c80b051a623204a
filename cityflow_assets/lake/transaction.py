"""A change to the lake: made in ordinary tables of a private DuckDB, then saved as files and committed at once."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import by_month, month_days
from cityflow_assets.core.ledger import META_TABLES
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.lake.catalog import Shape, shape_in, split_columns, views_in
from cityflow_assets.lake.log import Scope
from cityflow_assets.lake.snapshot import LEDGER, Snapshot
from cityflow_assets.lake.types import is_enum
from cityflow_assets.store.export import column_types
from cityflow_assets.store.schema import changes_rows, migrate, remove


class Transaction:
    def __init__(self, snapshot: Snapshot, db: Connection) -> None:
        self.snapshot, self.db = snapshot, db
        self._shapes = dict(snapshot.shapes)
        self._ledger_before = self._ledger_months()
        self.opened: dict[Table, Scope] = {}
        self._written: dict[Table, dict[tuple[str, str], Path]] = {}
        """The tables whose rows went straight to files, and the file of each month and part."""
        self._views: dict[str, Shape | None] = {}
        """Those that may be made anew, as they were before."""

    def open(self, table: Table, scope: Scope, *, with_rows: bool = True) -> None:
        """Replace the view by a writable table. At the commit, its rows replace the files in `scope`."""
        self.opened[table] = scope
        if shape := self._shapes.get(table.name):
            self.db.execute(f"drop view if exists {table.sql_name}")
            if not shape.view:
                files = scope.of(self.snapshot.files) if with_rows else []
                shape.create_table(self.db, self.snapshot.local(files))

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
                paths = dict(zip(used, self.snapshot.local(used), strict=True))
                parts = dict.fromkeys(file.part for file in used)
                local = [declared.select([paths[file] for file in used if file.part == each], each) for each in parts]
                lazy = declared.select_lazily(self.db, self.snapshot.log.objects, rest, scope(table).months or ())
                declared.create_view(self.db, [*local, *lazy])
        queries = [select for select in step.selects.values() if isinstance(select, Query)]
        for index, table in enumerate(step.tables):
            if table.view or table in self.opened:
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

    def can_write_files(self, table: Table) -> bool:
        """Whether a staged table is one of the largest, and keeps none of the rows of its one month."""
        scope = self.opened[table]
        is_one_month = table.stored_once and scope.parts and len(scope.months or ()) == 1
        return bool(is_one_month) and not self.db.execute(f"from {table.sql_name} limit 1").fetchall()

    def write_files(self, build: Build, table: Table, incoming: Query) -> int:
        """Write the rows straight to Parquet, and show the files as the table. Returns the number of rows."""
        shape, (month,), parts = self._shapes[table.name], self.opened[table].months or (), build.batch.parts
        given = set(column_types(self.db, incoming))
        if build.step.source:
            given -= {each.name for each in table.columns if each.on_demand} - build.columns_on_demand
        filled = shape._replace(columns={name: type for name, type in shape.columns.items() if name in given})
        typed = Query(f"select {filled.typed_sql} from incoming_rows", incoming_rows=incoming)
        files, total = self._written.setdefault(table, {}), 0
        column, type = quoted(str(shape.part)), shape.columns[str(shape.part)]
        is_part = [f"{column} = $part_{index}::{type}" for index in range(len(parts) - 1)]
        # The last file takes all the rows that are left, so that the writer notices those of no part of the batch.
        for part, condition in zip(parts, [*is_part, f"({' or '.join(is_part) or 'false'}) is not true"], strict=True):
            rows = f"select {filled.stored_sql} from typed_rows where {condition}"
            file, count = self.snapshot.write_file(self.db, Query(rows, typed_rows=typed, **build.batch.values))
            if count:
                files[month, part], total = file, total + count
        self.db.execute(f"drop table {table.sql_name}")
        shape.create_view(self.db, [shape.select([file]) for file in files.values()])
        return total

    def migrate(self, tables: Sequence[Table], *, writable: bool) -> None:
        """A new column changes only the catalog. A new type, or a new way to split the files, rewrites the table."""
        for table in (each for each in tables if each.name not in LEDGER):
            shape = self._shapes.get(table.name)
            if shape and bool(shape.view) != bool(table.view):
                remove(self.db, table, "view")
                self.drop([table.name])
            if not table.view:
                is_rewritten = writable or (shape and self._changes_files(shape, table))
                self.open(table, Scope(table.name, None if is_rewritten else ()))
        migrate(self.db, (*META_TABLES, *(table for table in tables if not table.view)))
        views = views_in(self.db)
        self._views |= {table.name: views.get(table.name) for table in tables if table.view}

    def drop(self, names: Sequence[str]) -> None:
        self._shapes = {name: shape for name, shape in self._shapes.items() if name not in names}

    def commit(self) -> None:
        views = views_in(self.db) if self._views else {}
        self._shapes |= {name: views[name] for name, before in self._views.items() if views.get(name) != before}
        for table in (*META_TABLES, *self.opened):
            self._shapes[table.name] = shape_in(self.db, table.name, *split_columns(table))
        changed = self._ledger_months() ^ self._ledger_before
        scopes = [scope for table, scope in self.opened.items() if table not in self._written]
        scopes += [Scope(name, {month for each, month, _ in changed if each == name}) for name in LEDGER]
        added = [file for each in scopes for file in self.snapshot.save(self.db, self._shapes[each.table_name], each)]
        for table, files in self._written.items():
            scopes.append(self.opened[table])
            added += [self.snapshot.log.upload(file, table.name, *place) for place, file in files.items()]
        self.snapshot.commit(self._shapes, scopes, added)

    def _changes_files(self, shape: Shape, table: Table) -> bool:
        # The files hold an ENUM as text.
        texts = {each.name for each in table.columns if each.type == "VARCHAR"}
        stored = {name: type for name, type in shape.columns.items() if not (name in texts and is_enum(type))}
        return (shape.day, shape.part) != split_columns(table) or changes_rows(self.db, table, stored)

    def _ledger_months(self) -> set[tuple[str, str, int]]:
        """A digest of each month of the ledger. Only the months whose digest changes are uploaded."""
        return {
            (name, month, digest)
            for name in self._shapes.keys() & LEDGER
            for month, digest in self.db.execute(
                f"select {self._shapes[name].month_sql}, sum(hash(entry)) from {name} as entry group by 1"
            ).fetchall()
        }
