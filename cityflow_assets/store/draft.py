"""A store that shows the real tables, and takes a dry run's writes into a scratch file.

The scratch file is attached to a read-only connection of the real store. In it, each table starts as a view of the real
one. When days are written, their rows go to a table in the schema `rewritten`, and the view shows those in place of the
real rows of the same days and parts. A table that is written in any other way is copied first. Validated trips that
only have new limits are not rewritten but patched, as in a real run.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import date
from itertools import pairwise
from pathlib import Path

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import day_range, stretches
from cityflow_assets.core.errors import Place
from cityflow_assets.core.ledger import META_TABLES
from cityflow_assets.core.query import Connection, Query, literal, quoted, quoted_table
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Request
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Table
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import connect
from cityflow_assets.store.schema import as_declared, changes_rows, migrate, remove, stored_columns, stored_views
from cityflow_assets.store.strategies import replace_rows
from cityflow_assets.store.work_folder import work_folder

SLOTS = "rewritten.slots"
ADOPTED = "rewritten.adopted"
"""The tables that are as declared. A table keeps them, so that a refused edit takes its entry with it."""
LEDGER = {table.name for table in META_TABLES}


def drafts_folder(settings: Settings) -> Path:
    return settings.cache / ".drafts"


@contextmanager
def open_draft(real: Store, tables: Collection[Table]) -> Iterator["Draft"]:
    """`tables` are all that are declared. The real store is read as of one commit until the block ends."""
    with ExitStack() as stack:
        exists = real.exists()
        folder = stack.enter_context(work_folder(drafts_folder(real.settings)))
        db = stack.enter_context(real.read() if exists else connect(real.settings))
        yield Draft(real.settings.with_draft(folder), db, tables, exists=exists)


class Draft(Store):
    # Each transaction replaces the views of its tables, which two cannot do at once.
    months_at_once = 1

    def __init__(self, settings: Settings, db: Connection, tables: Collection[Table], *, exists: bool) -> None:
        super().__init__(settings)
        assert settings.draft
        self._db, self._exists, self._commits = db, exists, 0
        self._tables = {table.name.lower(): table for table in tables}
        ((self._catalog,),) = db.execute("select current_database()").fetchall()
        self._real_columns, self._real_views = stored_columns(db), stored_views(db)
        db.execute("set temp_directory = ?", [str(settings.draft / "spill")])
        file = literal(str(settings.draft / "draft.duckdb"))
        db.execute(f"attach {file} as draft (read_write, recovery_mode no_wal_writes)")
        with self.transaction((), ()) as draft:
            self._mirror(draft)

    def exists(self) -> bool:
        return self._exists

    def last_change(self) -> object:
        return self._commits

    def real_name(self, table_name: str) -> str:
        """For SQL: the table as it is stored."""
        return f"{quoted(self._catalog)}.{quoted_table(table_name)}"

    def _migrate(self, db: Connection, tables: Sequence[Table], *, writable: bool) -> None:
        self._exists = True
        adopted = {name for (name,) in db.execute(f"from {ADOPTED}").fetchall()}
        db.execute(f"insert into {ADOPTED} select unnest(?::varchar[])", [[table.name for table in tables]])
        for table in tables:
            if table.name.lower() in self._real_columns and table.name not in adopted:
                self._adopt(db, table)
            if writable and not table.view:
                self.make_writable(db, table)
        views = stored_views(db)
        migrate(db, [table for table in tables if table.name.lower() not in views])

    def make_writable(self, db: Connection, table: Table) -> None:
        if table.name.lower() in stored_views(db):
            db.execute(f"create table rewritten.copy as from {table.sql_name}; drop view {table.sql_name}")
            db.execute(f"create table {table.sql_name} as from rewritten.copy; drop table rewritten.copy")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._plain_errors(), closing(self._db.cursor()) as db:
            yield db.execute("use draft")

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        with self.read() as db:
            db.begin()
            yield db
            db.commit()
        self._commits += 1

    def write_rows(self, build: Build, table: Table, incoming: Query) -> int | None:
        db = build.db
        if not (table.strategy == "time_interval" and table.day and build.batch.days):
            self.make_writable(db, table)
        if table.name.lower() not in stored_views(db):
            return replace_rows(build, table, incoming)
        own = self._own_table(build, table)
        if is_patch := table.stored_once and self._has_only_new_settings(build):
            incoming = self._patch(build, table)
        else:
            self._record_slots(db, table, build.batch)
        rows = [f"select {as_declared(table, own.column_names)} from {own.sql_name}", *self._other_rows(db, table)]
        db.execute(f"create or replace view {table.sql_name} as {' union all '.join(rows)}")
        count = replace_rows(build, own, Query(f"select {own.column_list} from all_columns", all_columns=incoming))
        return None if is_patch else count

    def patch_of(self, db: Connection, table: Table) -> tuple[str, str] | None:
        """If no day of the table is rewritten whole, the tables with the rows that it has gained and lost."""
        is_rewritten = db.execute(f"from {SLOTS} where table_name = ? limit 1", [table.name]).fetchall()
        is_patched = _removed(table) in stored_columns(db) and not is_rewritten
        return (f"rewritten.{table.alias}", _removed(table)) if is_patched else None

    def _has_only_new_settings(self, build: Build) -> bool:
        step, ledger, batch = build.step, build.ledger, build.batch
        request = Request(self, self.settings, ledger, batch.days, batch.parts)
        return not step.source and all(
            (old := ledger.entry(step.main, slot))
            and not old.pruned_at
            and old.inputs != new == old.inputs._replace(settings=new.settings)
            for slot, new in step.inputs(request).items()
        )

    def _patch(self, build: Build, table: Table) -> Query:
        """New limits change few verdicts. Notes the real rows that they reject, and returns those that they let in."""
        once = table.stored_once
        assert once
        db, rejected, key = build.db, once.rejected, ", ".join(map(quoted, table.key))
        before = Query(f"from {self.real_name(rejected.name)} where {build.batch.covers(rejected)}")
        real = f"from ({self._real_rows(table)}) where {build.batch.covers(table)}"
        db.execute(f"create table if not exists {_removed(table)} as {self._real_rows(table)} limit 0")
        build.bind(Query(f"from ({real}) semi join {rejected.alias} using ({key})")).insert(db, _removed(table))
        cleared = f"from raw_rows semi join (from before anti join {rejected.alias} using ({key})) using ({key})"
        raw = {once.raw.alias: Query(cleared, raw_rows=build.batch.rows(once.raw), before=before)}
        return build.bind(Query("from restored", restored=once.validated_rows.given(**raw)))

    def _own_table(self, build: Build, table: Table) -> Table:
        """For the rewritten rows. It is made to be written quickly: unpacked, and without columns of only nulls."""
        db, source, name = build.db, build.step.source, f"rewritten.{table.alias}"
        filled = {
            *stored_columns(db).get(name, ()),
            *(build.columns_on_demand if source else table.column_names),
        }
        columns = tuple(
            replace(each, compression=each.compression.replace("bitpacking", "uncompressed"))
            for each in table.columns
            if not each.on_demand or each.name in filled
        )
        own = replace(table, name=name, columns=columns, inferred=False)
        migrate(db, [own])
        return own

    def _mirror(self, db: Connection) -> None:
        db.execute(f"create schema rewritten; create table {SLOTS} (table_name varchar, day date, part varchar)")
        db.execute(f"create table {ADOPTED} (table_name varchar)")
        for schema in {name.partition(".")[0] for name in self._real_columns}:
            db.execute(f"create schema if not exists {quoted(schema)}")
        # A view that does not work in the real store is left out.
        names = [name for name in self._real_columns if name not in self._real_views or self._works(name)]
        for name in names:
            kind = "table" if name in LEDGER else "view"
            db.execute(f"create {kind} {quoted_table(name)} as from {self.real_name(name)}")
        migrate(db, META_TABLES)
        # A report that is a view has to show the draft's rows, also if its pipeline is not run.
        for name, definition in self._real_views.items():
            if name in self._tables and self._tables[name].view and name in names:
                db.execute(definition.replace("CREATE VIEW", "create or replace view", 1))

    def _works(self, view: str) -> bool:
        with suppress(duckdb.CatalogException, duckdb.BinderException):
            return bool(self._db.execute(f"describe from {self.real_name(view)}"))
        return False

    def _adopt(self, db: Connection, table: Table) -> None:
        """A view can show new columns, as null. For any other change, the table is copied and then migrated."""
        if self._changes_kind(table):
            remove(db, table, "view")
        elif table.view:
            return
        elif not table.stored_once and changes_rows(db, table, self._real_columns[table.name.lower()]):
            self.make_writable(db, table)
        else:
            db.execute(f"create or replace view {table.sql_name} as {self._real_rows(table)}")

    def _changes_kind(self, table: Table) -> bool:
        """From a table to a view, or back. A store may show a table as a view too, but not as one of other tables."""
        definition = self._real_views.get(table.name.lower())
        if table.view or not definition:
            return bool(table.view) != bool(definition)
        return not self._tables.keys().isdisjoint(Sql(definition.partition(" AS ")[2], Place(Path())).names)

    def _real_rows(self, table: Table) -> str:
        return f"select {as_declared(table, self._real_columns[table.name.lower()])} from {self.real_name(table.name)}"

    def _record_slots(self, db: Connection, table: Table, batch: Batch) -> None:
        """A null part stands for the whole day."""
        days = {table.row_day(day) for day in day_range(batch.days[0], batch.days[-1])} if table.monthly else batch.days
        parts = list(batch.parts) if batch.splits(table) else [None]
        Query.from_file(__file__, "slots", table_name=table.name, days=sorted(days), parts=parts).insert(db, SLOTS)

    def _other_rows(self, db: Connection, table: Table) -> Iterator[str]:
        """SELECTs with constant conditions, so that DuckDB skips the rewritten rows without reading them."""
        rewritten = Query.from_file(__file__, "rewritten_slots", table_name=table.name)
        ((days, parts_on_all_days),) = rewritten.run(db).fetchall()
        day, rows = quoted(str(table.day)), f"from ({self._real_rows(table)}) as real_rows"
        if table.stored_once and _removed(table) in stored_columns(db):
            # DuckDB would not apply a filter on the days to the other side of an anti join.
            key = ", ".join(map(quoted, table.key))
            marked = f"{rows} left join (select {key}, true as is_removed from {_removed(table)}) using ({key})"
            rows = f"from (select * exclude (is_removed) {marked} where is_removed is null) as real_rows"
        if not days:
            yield rows
            return
        gaps = (f" or ({day} > '{before[-1]}' and {day} < '{after[0]}')" for before, after in pairwise(stretches(days)))
        yield f"{rows} where {day} is null or {day} < '{days[0]}' or {day} > '{days[-1]}'{''.join(gaps)}"
        if table.part and None not in parts_on_all_days:
            part = quoted(table.part)
            others = " and ".join(["true", *(f"{part} != {literal(each)}" for each in parts_on_all_days)])
            own = f"from {SLOTS} as slots where table_name = {literal(table.name)} and slots.day = real_rows.{day}"
            yield (
                f"{rows} where {day} between '{days[0]}' and '{days[-1]}' and {others} and exists ({own})"
                f" and not exists ({own} and coalesce(slots.part = real_rows.{part}::varchar, true))"
            )


def _removed(table: Table) -> str:
    return f"rewritten.removed_{table.alias}"
