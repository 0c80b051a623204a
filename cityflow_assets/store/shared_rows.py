"""How the DuckDB file keeps a raw and a validated table once: both are views over one table in `cityflow_storage`.

Raw and validated rows are written in separate transactions, and the second may be refused or never come. So new raw
rows are listed as unjudged. Until then the raw view shows them, and the validated view the rows before them.
"""

from collections.abc import Collection
from dataclasses import replace
from secrets import randbits
from typing import Literal

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Column, StoredOnce, Table
from cityflow_assets.store.schema import as_declared, create_view, migrate, stored_columns, stored_views
from cityflow_assets.store.strategies import delete_batch

STORAGE = "cityflow_storage"
LOAD_ID = Column("load_id", "BIGINT", "The same for the rows that one transaction wrote.", compression="rle")
IS_REJECTED = Column("is_rejected", "BOOLEAN", "The verdict of the rules.", compression="rle")


class SharedRows:
    def __init__(self, db: Connection, declared: StoredOnce) -> None:
        self.db, self.declared = db, declared
        raw = declared.raw
        self.slot = f"{quoted(str(raw.day))}, {quoted(str(raw.part))}"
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
        rows = Query(f"select {as_declared(self.rows, self.store_columns(on_demand))} from {self.rows.sql_name}")
        raw, validated = self.declared.raw, self.declared.validated
        create_view(self.db, replace(raw, view=self._raw_rows(rows)))
        create_view(self.db, replace(validated, view=self._validated_rows(rows)))

    def store_columns(self, on_demand: Collection[str]) -> Collection[str]:
        """Creates or migrates the tables in `cityflow_storage`. Returns the names of the rows' columns."""
        stored = {*stored_columns(self.db).get(self.rows.name, ()), *on_demand}
        columns = tuple(each for each in self.rows.columns if not each.on_demand or each.name in stored)
        migrate(self.db, [replace(self.rows, columns=columns), self.unjudged])
        return [each.name for each in columns]

    def write_raw(self, batch: Batch, incoming: Query, on_demand: Collection[str]) -> int:
        """Returns the number of rows."""
        stored = stored_columns(self.db)[self.rows.name]
        if set(on_demand) - stored.keys():
            self.declare(on_demand)
            stored = stored_columns(self.db)[self.rows.name]
        self._drop_loads(batch, "=")
        load_id = randbits(62) + 1
        slots = "select * from unnest($days::date[]) as days, unnest($parts) as parts, (select $load_id)"
        Query(slots, days=list(batch.days), parts=list(batch.parts), load_id=load_id).run(
            self.db, inside=f"insert into {self.unjudged.sql_name} ({{}})"
        )
        values = [quoted(name) for name in self.declared.raw.column_names if name in stored]
        # A row that will be rejected may have a value that the validated table's type cannot hold.
        added = (each for each in self.declared.added_columns if each.name in stored)
        values += [f"try_cast({quoted(each.name)} as {each.type}) as {quoted(each.name)}" for each in added]
        return Query(
            f"select {', '.join(values)}, $load_id as load_id, false as is_rejected from extended_rows",
            extended_rows=self.declared.extended.given(**{self.declared.raw.alias: incoming}, **batch.values),
            load_id=load_id,
        ).insert(self.db, self.rows.sql_name)

    def drop_replaced(self, batch: Batch) -> None:
        """The first half of judging a batch. The rules then read the raw rows without a join."""
        self._drop_loads(batch, "!=")

    def mark_rejected(self, batch: Batch) -> None:
        """Only the rows whose verdict changes are written."""
        rejected = Query(f"select {self._key} from rejections", rejections=batch.rows(self.declared.rejected))
        update = f"update {self.rows.sql_name} set is_rejected = not is_rejected where {batch.covers(self.rows)} and"
        rejected.run(self.db, inside=f"{update} is_rejected and ({self._key}) not in ({{}})")
        rejected.run(self.db, inside=f"{update} not is_rejected and ({self._key}) in ({{}})")

    def _drop_loads(self, batch: Batch, comparison: Literal["=", "!="]) -> None:
        """In the batch's unjudged slots, delete the rows of the unjudged load, or else those of the others."""
        db, unjudged = self.db, batch.rows(self.unjudged)
        # With the id as a constant, DuckDB passes over the other loads' rows without reading them.
        for (load_id,) in unjudged.run(db, inside="select distinct load_id from ({})").fetchall():
            slots = Query(f"select {self.slot} from slots where load_id = $load_id", slots=unjudged, load_id=load_id)
            where = f"{batch.covers(self.rows)} and load_id {comparison} $load_id and ({self.slot}) in ({{}})"
            slots.run(db, inside=f"delete from {self.rows.sql_name} where {where}")
        delete_batch(db, self.unjudged, batch)

    def _raw_rows(self, rows: Query) -> Query:
        same_slot = " and ".join(f"unjudged.{name} = stored_rows.{name}" for name in self.slot.split(", "))
        return Query(
            f"select * from stored_rows anti join {self.unjudged.sql_name} as unjudged"
            f" on {same_slot} and unjudged.load_id != stored_rows.load_id",
            stored_rows=rows,
        )

    def _validated_rows(self, rows: Query) -> Query:
        kept = Query(
            f"select * from stored_rows anti join {self.unjudged.sql_name} using (load_id, {self.slot})"
            " where is_rejected = false",
            stored_rows=rows,
        )
        return self.declared.cleaned.given(extended_rows=kept)
