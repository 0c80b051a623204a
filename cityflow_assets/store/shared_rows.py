"""How the DuckDB file keeps a raw and a validated table once: both are views over one table in `cityflow_storage`.

Each view filters on one flag. Until new raw rows are judged, which may be refused or never come, the raw view shows
them and the validated view the rows before them.

New rows are presumed to be kept, so that judging need only write the rejected ones. Until then their days are in a
list, and the validated view hides them. That slows it down, so the list exists only during a run.
"""

from collections.abc import Collection
from dataclasses import replace

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import by_month
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Column, StoredOnce, Table
from cityflow_assets.store.schema import as_declared, create_view, migrate, stored_columns, stored_views

STORAGE = "cityflow_storage"
IS_REPLACED = Column("is_replaced", "BOOLEAN", "Newer raw rows have come, and are not judged yet.", compression="rle")
IS_REJECTED = Column("is_rejected", "BOOLEAN", "The verdict of the rules; null before there is one.", compression="rle")


class SharedRows:
    def __init__(self, db: Connection, declared: StoredOnce) -> None:
        self.db, self.declared, raw = db, declared, declared.raw
        columns = (*raw.columns, *declared.added_columns, IS_REPLACED, IS_REJECTED)
        self.rows = replace(raw, name=f"{STORAGE}.{raw.short_name}", columns=columns)
        slot = raw.column(str(raw.day)), raw.column(str(raw.part))
        self.presumed = Table(f"{STORAGE}.presumed_{raw.short_name}", "", slot)
        self._slot = self.presumed.column_list

    @property
    def is_in_use(self) -> bool:
        """Otherwise the two are ordinary tables, or do not exist yet."""
        return self.declared.raw.name in stored_views(self.db)

    @property
    def is_presuming(self) -> bool:
        return self.presumed.name in stored_columns(self.db)

    def declare(self, on_demand: Collection[str] = ()) -> None:
        """A column that is `on_demand` is stored once it is named here. Until then the views show it as null."""
        rows = f"select {as_declared(self.rows, self.store_columns(on_demand))} from {self.rows.sql_name}"
        raw, kept = (Query(f"{rows} where {flag.name} = false") for flag in (IS_REPLACED, IS_REJECTED))
        if self.is_presuming:
            kept = Query(self._sql("judged_rows"), kept_rows=kept)
        create_view(self.db, replace(self.declared.raw, view=raw))
        create_view(self.db, replace(self.declared.validated, view=self.declared.cleaned.given(extended_rows=kept)))

    def store_columns(self, on_demand: Collection[str]) -> Collection[str]:
        """Creates or migrates the table in `cityflow_storage`. Returns the names of its columns."""
        stored = {*stored_columns(self.db).get(self.rows.name, ()), *on_demand}
        columns = tuple(each for each in self.rows.columns if not each.on_demand or each.name in stored)
        migrate(self.db, [replace(self.rows, columns=columns)])
        return [each.name for each in columns]

    def expect_rows(self, on_demand: Collection[str] = ()) -> None:
        """Before `write_raw`."""
        stored = stored_columns(self.db)
        if self.presumed.name not in stored or set(on_demand) - stored[self.rows.name].keys():
            migrate(self.db, [self.presumed])
            self.declare(on_demand)

    def write_raw(self, batch: Batch, incoming: Query) -> int:
        """Returns the number of rows."""
        self._run("replace_raw_rows", batch)
        stored = stored_columns(self.db)[self.rows.name]
        values = [quoted(name) for name in self.declared.raw.column_names if name in stored]
        # A row that will be rejected may have a value that the validated table's type cannot hold.
        added = (each for each in self.declared.added_columns if each.name in stored)
        values += [f"try_cast({quoted(each.name)} as {each.type}) as {quoted(each.name)}" for each in added]
        return Query(
            f"select {', '.join(values)}, false as is_replaced, false as is_rejected from extended_rows",
            extended_rows=self.declared.extended.given(**{self.declared.raw.alias: incoming}, **batch.values),
        ).insert(self.db, self.rows.sql_name)

    def judge(self, batch: Batch) -> None:
        """By the rejected table's rows."""
        self._run("judge_rows", batch)
        if self.is_presuming:
            self._run("forget_presumed", batch)

    def stop_presuming(self) -> None:
        """Rows that are still not judged get a null verdict. It commits as it goes, a month at a time."""
        slots = self.db.execute(f"from {self.presumed.sql_name}").fetchall()
        for part in {part for _, part in slots}:
            for days in by_month(day for day, each in slots if each == part):
                self._run("withhold_rows", Batch(tuple(days), (part,), self.rows.part))
        self.db.begin()
        self.db.execute(f"drop table {self.presumed.sql_name}")
        self.declare()
        self.db.commit()

    def _run(self, name: str, batch: Batch) -> None:
        places = {"in_batch": batch.covers(self.rows), "rejected": batch.rows(self.declared.rejected).sql}
        for statement in self._sql(name, **places).split(";\n\n"):
            Query(statement, days=list(batch.days), **batch.values).run(self.db)

    def _sql(self, name: str, **places: str) -> str:
        tables = {"rows": self.rows.sql_name, "presumed": self.presumed.sql_name}
        key = ", ".join(map(quoted, self.rows.key))
        return Query.from_file(__file__, name).sql.format(key=key, slot=self._slot, **tables, **places)
