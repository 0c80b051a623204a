"""How the DuckDB file keeps a raw and a validated table once: both are views over one table in `storage`.

Raw and validated rows are written in separate transactions, and the second may be refused or never come. So new raw
rows are listed as unjudged. Until then the raw view shows them, and the validated view the rows before them.
"""

from collections.abc import Collection
from dataclasses import replace
from secrets import randbits
from typing import Literal

from cityflow_assets.days import by_month
from cityflow_assets.model.batch import Batch
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.stored_once import StoredOnce
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.warehouse.schema import create_view, migrate, stored_columns, stored_views
from cityflow_assets.warehouse.strategies import delete_batch

STORAGE = "storage"
LOAD_ID = Column("load_id", "BIGINT", "The same for the rows that one transaction wrote.", compression="rle")
IS_REJECTED = Column("is_rejected", "BOOLEAN", "The verdict of the rules.", compression="rle")


class SharedRows:
    def __init__(self, db: Connection, declared: StoredOnce) -> None:
        self.db, self.declared = db, declared
        raw = declared.raw
        self._slot = f"{quoted(str(raw.day))}, {quoted(str(raw.part))}"
        self._key = ", ".join(map(quoted, raw.key))
        self.rows = replace(
            raw,
            name=f"{STORAGE}.{raw.short_name}",
            columns=(*raw.columns, *declared.added_columns, LOAD_ID, IS_REJECTED),
        )
        slots = (raw.column(str(raw.day)), raw.column(str(raw.part)), LOAD_ID)
        self.unjudged = Table(f"{STORAGE}.unjudged_{raw.short_name}", "", slots, day=raw.day, part=raw.part)

    @property
    def is_in_use(self) -> bool:
        """Otherwise the two are ordinary tables, or do not exist yet."""
        return self.declared.raw.name in stored_views(self.db)

    def declare(self, on_demand: Collection[str] = ()) -> None:
        """A column that is `on_demand` is stored once it is named here. Until then the views show it as null."""
        stored = self._store_columns(on_demand)
        raw, validated = self.declared.raw, self.declared.validated
        create_view(self.db, replace(raw, view=self._raw_rows(self._with_all_columns(stored))))
        create_view(self.db, replace(validated, view=self._validated_rows(self._with_all_columns(stored))))

    def write_raw(self, batch: Batch, incoming: Query, on_demand: Collection[str]) -> int:
        """Returns the number of rows."""
        stored = stored_columns(self.db)[self.rows.name]
        if set(on_demand) - stored.keys():
            self.declare(on_demand)
            stored = stored_columns(self.db)[self.rows.name]
        return self._add_unjudged(batch, incoming, stored)

    def drop_replaced(self, batch: Batch) -> None:
        """The first half of judging a batch. The rules then read the raw rows without a join."""
        self._drop_loads(batch, "!=")

    def mark_rejected(self, batch: Batch) -> None:
        """Only the rows whose verdict changes are written."""
        rejected = Query(f"select {self._key} from rejections", rejections=batch.rows(self.declared.rejected))
        update = f"update {self.rows.sql_name} set is_rejected = not is_rejected where {batch.covers(self.rows)} and"
        rejected.run(self.db, inside=f"{update} is_rejected and ({self._key}) not in ({{}})")
        rejected.run(self.db, inside=f"{update} not is_rejected and ({self._key}) in ({{}})")

    def take_over(self) -> bool:
        """Copy the rows of the two ordinary tables, a month in each transaction, and put the views in their place.

        The tables stay as they are until the last commit, and a killed attempt starts afresh. Returns False, and
        changes nothing, if they have columns that are not declared.
        """
        db, tables = self.db, (self.declared.raw, self.declared.validated)
        stored = stored_columns(db)
        if any(stored.get(table.name, {}).keys() - set(table.column_names) for table in tables):
            return False
        db.execute(f"drop table if exists {self.rows.sql_name}; drop table if exists {self.unjudged.sql_name}")
        migrate(db, [self.declared.rejected, *(table for table in tables if table.name not in stored)])
        stored = stored_columns(db)
        raw, validated = (_with_nulls(table, stored[table.name]) for table in tables)
        columns = self._store_columns([name for table in tables for name in self._filled(table, stored[table.name])])
        both = Query(f"select {self._slot} from old_raw union select {self._slot} from old_validated")
        slots = both.given(old_raw=raw, old_validated=validated).run(db).fetchall()
        for part in sorted({part for _, part in slots}):
            for days in by_month(day for day, each in slots if each == part):
                db.begin()
                self._copy(Batch(tuple(days), (part,), self.rows.part), raw, validated, columns)
                db.commit()
        db.begin()
        for table in tables:
            db.execute(f"drop table {table.sql_name}")
        self.declare()
        db.commit()
        return True

    def _copy(self, batch: Batch, raw: Query, validated: Query, columns: Collection[str]) -> None:
        """Validated rows that do not follow from their day's raw rows are kept as the rows before an unjudged load."""
        db, declared, day = self.db, self.declared, quoted(str(self.rows.day))
        raw, validated = (
            Query(f"select * from old_rows where {batch.covers(self.rows)}", old_rows=rows, **batch.values)
            for rows in (raw, validated)
        )
        self._add_unjudged(batch, raw, columns)
        inputs = {declared.raw.alias: raw, declared.rejected.alias: batch.rows(declared.rejected)}
        daily = f"select {day} as day, count(*), sum(hash({declared.validated.column_list})) from daily_rows group by 1"
        expected = Query(
            "from typed_rows", typed_rows=_typed(declared.validated, declared.validated_rows.given(**inputs))
        )
        digests = [set(Query(daily, daily_rows=rows).run(db).fetchall()) for rows in (validated, expected)]
        differing = {day for day, *_ in digests[0] ^ digests[1]}
        if agreeing := tuple(day for day in batch.days if day not in differing):
            self._list_as_judged(replace(batch, days=agreeing))
            self.mark_rejected(replace(batch, days=agreeing))
        kept = ", ".join(quoted(name) for name in declared.validated.column_names if name in columns)
        Query(
            f"select {kept}, 0 as load_id, false as is_rejected from old_validated"
            f" where list_contains($differing::date[], {day})",
            old_validated=validated,
            differing=list(differing),
        ).insert(db, self.rows.sql_name)

    def _filled(self, table: Table, stored: Collection[str]) -> list[str]:
        names = [each.name for each in table.columns if each.on_demand and each.name in stored]
        has_value = f"select 1 from {table.sql_name} where {{}} is not null limit 1"
        return [name for name in names if self.db.execute(has_value.format(quoted(name))).fetchall()]

    def _add_unjudged(self, batch: Batch, incoming: Query, columns: Collection[str]) -> int:
        db, load_id = self.db, randbits(62) + 1
        self._drop_loads(batch, "=")
        slots = "select * from unnest($days::date[]) as days, unnest($parts) as parts, (select $load_id)"
        Query(slots, days=list(batch.days), parts=list(batch.parts), load_id=load_id).run(
            db, inside=f"insert into {self.unjudged.sql_name} ({{}})"
        )
        values = [quoted(name) for name in self.declared.raw.column_names if name in columns]
        # A row that will be rejected may have a value that the validated table's type cannot hold.
        added = (each for each in self.declared.added_columns if each.name in columns)
        values += [f"try_cast({quoted(each.name)} as {each.type}) as {quoted(each.name)}" for each in added]
        return Query(
            f"select {', '.join(values)}, $load_id as load_id, false as is_rejected from extended_rows",
            extended_rows=self.declared.extended.given(**{self.declared.raw.alias: incoming}, **batch.values),
            load_id=load_id,
        ).insert(db, self.rows.sql_name)

    def _drop_loads(self, batch: Batch, comparison: Literal["=", "!="]) -> None:
        """In the batch's unjudged slots, delete the rows of the unjudged load, or else those of the others."""
        db, unjudged = self.db, batch.rows(self.unjudged)
        # With the id as a constant, DuckDB passes over the other loads' rows without reading them.
        for (load_id,) in unjudged.run(db, inside="select distinct load_id from ({})").fetchall():
            slots = Query(f"select {self._slot} from slots where load_id = $load_id", slots=unjudged, load_id=load_id)
            where = f"{batch.covers(self.rows)} and load_id {comparison} $load_id and ({self._slot}) in ({{}})"
            slots.run(db, inside=f"delete from {self.rows.sql_name} where {where}")
        self._list_as_judged(batch)

    def _list_as_judged(self, batch: Batch) -> None:
        delete_batch(self.db, self.unjudged, batch)

    def _store_columns(self, on_demand: Collection[str]) -> Collection[str]:
        """Returns the names of all that are stored."""
        stored = {*stored_columns(self.db).get(self.rows.name, ()), *on_demand}
        columns = tuple(each for each in self.rows.columns if not each.on_demand or each.name in stored)
        migrate(self.db, [replace(self.rows, columns=columns), self.unjudged])
        return [each.name for each in columns]

    def _with_all_columns(self, stored: Collection[str]) -> Query:
        return _with_nulls(self.rows, stored)

    def _raw_rows(self, rows: Query) -> Query:
        same_slot = " and ".join(f"unjudged.{name} = stored_rows.{name}" for name in self._slot.split(", "))
        return Query(
            f"select * from stored_rows anti join {self.unjudged.sql_name} as unjudged"
            f" on {same_slot} and unjudged.load_id != stored_rows.load_id",
            stored_rows=rows,
        )

    def _validated_rows(self, rows: Query) -> Query:
        kept = Query(
            f"select * from stored_rows anti join {self.unjudged.sql_name} using (load_id, {self._slot})"
            " where not is_rejected",
            stored_rows=rows,
        )
        return self.declared.cleaned.given(extended_rows=kept)


def _with_nulls(table: Table, stored: Collection[str]) -> Query:
    """A table's rows with every declared column, in its declared type."""
    values = (
        f"{quoted(each.name) if each.name in stored else 'null'}::{each.type} as {quoted(each.name)}"
        for each in table.columns
    )
    return Query(f"select {', '.join(values)} from {table.sql_name}")


def _typed(table: Table, rows: Query) -> Query:
    values = (f"try_cast({quoted(each.name)} as {each.type}) as {quoted(each.name)}" for each in table.columns)
    return Query(f"select {', '.join(values)} from untyped_rows", untyped_rows=rows)
