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
from pathlib import Path

import duckdb

from cityflow_assets.core.batch import WHOLE, Batch
from cityflow_assets.core.days import day_range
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
Spans = dict[str, dict[str, object]]
"""For each table, the days and parts that were rewritten last."""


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
    shares_transactions = True

    def __init__(self, settings: Settings, db: Connection, tables: Collection[Table], *, exists: bool) -> None:
        super().__init__(settings)
        assert settings.draft
        self._db, self._exists, self._commits = db, exists, 0
        self._spans: Spans = {}
        self._new_spans: dict[Connection, Spans] = {}
        """Of each open transaction."""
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
            yield _note_spans(db.execute("use draft"), self._spans)

    @contextmanager
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> Iterator[Connection]:
        with self.read() as db:
            db.begin()
            self._new_spans[db] = spans = Spans()
            try:
                yield db
            finally:
                del self._new_spans[db]
            db.commit()
        self._spans = self._spans | spans
        self._commits += 1

    def write_rows(self, build: Build, table: Table, incoming: Query) -> int | None:
        db = build.db
        if not (_is_layered(table) and build.batch.days):
            self.make_writable(db, table)
        if table.name.lower() not in stored_views(db):
            return replace_rows(build, table, incoming)
        own = _own_table(table, build.columns_on_demand)
        if build.columns_on_demand:
            migrate(db, [own])
        if is_patch := _can_be_patched(table) and self._has_only_new_settings(build):
            incoming = self._patch(build, table)
        else:
            self._record_slots(db, table, build.batch)
        count = replace_rows(build, own, Query(f"select {own.column_list} from all_columns", all_columns=incoming))
        return None if is_patch else count

    def rows_let_in(self, db: Connection, table: Table) -> int | None:
        """If the table is only patched, how many rows it has gained."""
        if not (_can_be_patched(table) and table.name in stored_views(db)):
            return None
        is_rewritten = db.execute(f"from {SLOTS} where table_name = ? limit 1", [table.name]).fetchall()
        return None if is_rewritten else Query(f"from {_own_table(table).sql_name}").count(db)

    def _has_only_new_settings(self, build: Build) -> bool:
        step, ledger, batch = build.step, build.ledger, build.batch
        request = Request(self, self.settings, ledger, batch.days, batch.parts)
        return all(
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
        newly_rejected = Query(f"select {key} from {rejected.alias} anti join before using ({key})", before=before)
        build.bind(newly_rejected).insert(db, _removed(table))
        cleared = f"from raw_rows semi join (from before anti join {rejected.alias} using ({key})) using ({key})"
        raw = {once.raw.alias: Query(cleared, raw_rows=build.batch.rows(once.raw), before=before)}
        return build.bind(Query("from restored", restored=once.validated_rows.given(**raw)))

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
            rows = self._layered_rows(db, table) if _is_layered(table) else self._real_rows(table)
            db.execute(f"create or replace view {table.sql_name} as {rows}")

    def _changes_kind(self, table: Table) -> bool:
        """From a table to a view, or back. A store may show a table as a view too, but not as one of other tables."""
        definition = self._real_views.get(table.name.lower())
        if table.view or not definition:
            return bool(table.view) != bool(definition)
        return not self._tables.keys().isdisjoint(Sql(definition.partition(" AS ")[2], Place(Path())).names)

    def _real_rows(self, table: Table) -> str:
        return f"select {as_declared(table, self._real_columns[table.name.lower()])} from {self.real_name(table.name)}"

    def _record_slots(self, db: Connection, table: Table, batch: Batch) -> None:
        days = {table.row_day(day) for day in day_range(batch.days[0], batch.days[-1])} if table.monthly else batch.days
        parts = list(batch.parts) if batch.splits(table) else [WHOLE]
        Query.from_file(__file__, "slots", table_name=table.name, days=sorted(days), parts=parts).insert(db, SLOTS)
        if not (table.monthly or batch.skipped_days):
            self._new_spans[db][table.name] = {"first_day": batch.days[0], "last_day": batch.days[-1], "parts": parts}
            _note_spans(db, self._spans | self._new_spans[db])

    def _layered_rows(self, db: Connection, table: Table) -> str:
        """No write changes this SELECT, so several months can be written at once."""
        real, name, whole = self._real_rows(table), literal(table.name), literal(WHOLE)
        if _can_be_patched(table):
            key = ", ".join(map(quoted, table.key))
            db.execute(f"create table {_removed(table)} as select {key} from ({real}) limit 0")
            # DuckDB would not apply a filter on the days to the other side of an anti join.
            marked = f"from ({real}) left join (select {key}, true as is_removed from {_removed(table)}) using ({key})"
            real = f"select * exclude (is_removed) {marked} where is_removed is null"
        migrate(db, [own := _own_table(table)])
        layers = Query.from_file(__file__, "layered_rows").sql.format(
            own_rows=own.sql_name,
            real_rows=real,
            name=name,
            span=f"getvariable('rewritten_spans')[{name}]",
            day=quoted(str(table.day)),
            part=f"{quoted(table.part)}::varchar" if table.part else whole,
            whole=whole,
        )
        return f"select {as_declared(table, table.column_names)} from (\n{layers}\n)"


def _is_layered(table: Table) -> bool:
    return table.strategy == "time_interval" and bool(table.day)


def _can_be_patched(table: Table) -> bool:
    return bool(table.stored_once and table.name == table.stored_once.validated.name)


def _note_spans(db: Connection, spans: Spans) -> Connection:
    """For the layered views. A variable belongs to one connection."""
    return Query.from_file(__file__, "rewritten_spans", names=list(spans), spans=list(spans.values())).run(db)


def _own_table(table: Table, filled: Collection[str] = ()) -> Table:
    """For the rewritten rows. It is made to be written quickly: unpacked, and without raw columns of only nulls."""
    columns = tuple(
        replace(each, compression=each.compression.replace("bitpacking", "uncompressed"))
        for each in table.columns
        if not each.on_demand or each.name in filled or table.schema != "raw"
    )
    return replace(table, name=f"rewritten.{table.alias}", columns=columns, inferred=False)


def _removed(table: Table) -> str:
    return f"rewritten.removed_{table.alias}"
