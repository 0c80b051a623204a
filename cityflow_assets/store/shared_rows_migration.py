"""Brings the trips of an earlier warehouse into today's `cityflow_storage`."""

from collections.abc import Collection
from dataclasses import replace

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import by_month
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.tables import StoredOnce, Table
from cityflow_assets.store.connections import alter_table
from cityflow_assets.store.schema import as_declared, migrate, stored_columns
from cityflow_assets.store.shared_rows import STORAGE, SharedRows


def unjudged_name(declared: StoredOnce) -> str:
    return f"{STORAGE}.unjudged_{declared.raw.short_name}"


def replace_load_ids(shared: SharedRows) -> None:
    """Formats 3 and 4 gave each row the id of its load, and listed the loads that were not judged yet.

    DuckDB cannot alter a table that the same transaction has updated. The views are right after each step.
    """
    db, rows, unjudged = shared.db, shared.rows, unjudged_name(shared.declared)
    if unjudged in stored_columns(db):
        log.info("Upgrading the warehouse, to speed up %s", shared.declared.validated.name)
        alter_table(
            db, rows.sql_name, "add column if not exists is_replaced boolean default false using compression rle"
        )
        shared.store_columns(())
        places = {"rows": rows.sql_name, "unjudged": unjudged, "day": rows.day, "part": rows.part}
        db.begin()
        db.execute(Query.from_file(__file__, "flag_unjudged_loads").sql.format(**places))
        db.execute(f"drop table {unjudged}")
        shared.declare()
        db.commit()
    alter_table(db, rows.sql_name, "drop column load_id")


def take_over(shared: SharedRows) -> bool:
    """Formats 1 and 2 had two tables. Copy their rows, a month in each transaction, and put the views in their place.

    The tables stay as they are until the last commit, and a killed attempt starts afresh. Returns False, and changes
    nothing, if they have columns that are not declared, which the views would lose.
    """
    db, declared = shared.db, shared.declared
    tables, stored = (declared.raw, declared.validated), stored_columns(db)
    if any(stored.get(table.name, {}).keys() - set(table.column_names) for table in tables):
        return False
    log.info("Upgrading the warehouse, to store the rows of %s and %s once", *(table.name for table in tables))
    for name in (shared.rows.sql_name, shared.presumed.sql_name, unjudged_name(declared)):
        db.execute(f"drop table if exists {name}")
    migrate(db, [declared.rejected, shared.presumed, *(table for table in tables if table.name not in stored)])
    stored = stored_columns(db)
    columns = shared.store_columns([name for table in tables for name in _filled(shared, table, stored[table.name])])
    raw, validated = (Query(f"select {as_declared(each, stored[each.name])} from {each.sql_name}") for each in tables)
    slot = f"{shared.rows.day}, {shared.rows.part}"
    both = f"select {slot} from old_raw union select {slot} from old_validated"
    slots = Query(both, old_raw=raw, old_validated=validated).run(db).fetchall()
    for part in sorted({part for _, part in slots}):
        for days in by_month(day for day, each in slots if each == part):
            batch = Batch(tuple(days), (part,), shared.rows.part)
            of_batch = Query(f"select * from old_rows where {batch.covers(shared.rows)}", **batch.values)
            db.begin()
            _copy(shared, batch, of_batch.given(old_rows=raw), of_batch.given(old_rows=validated), columns)
            db.commit()
    db.begin()
    for table in tables:
        db.execute(f"drop table {table.sql_name}")
    shared.declare()
    db.commit()
    shared.stop_presuming()
    return True


def _copy(shared: SharedRows, batch: Batch, raw: Query, validated: Query, columns: Collection[str]) -> None:
    """Validated rows that do not follow from their day's raw rows are kept as the rows before unjudged ones."""
    shared.write_raw(batch, raw)
    differing = _differing_days(shared, batch, raw, validated)
    if agreeing := tuple(day for day in batch.days if day not in differing):
        shared.judge(replace(batch, days=agreeing))
    kept = ", ".join(quoted(name) for name in shared.declared.validated.column_names if name in columns)
    Query(
        f"select {kept}, true as is_replaced, false as is_rejected from old_validated"
        f" where list_contains($differing::date[], {quoted(str(shared.rows.day))})",
        old_validated=validated,
        differing=list(differing),
    ).insert(shared.db, shared.rows.sql_name)


def _differing_days(shared: SharedRows, batch: Batch, raw: Query, validated: Query) -> set[object]:
    declared, table = shared.declared, shared.declared.validated
    inputs = {declared.raw.alias: raw, declared.rejected.alias: batch.rows(declared.rejected)}
    expected = Query(
        f"select {as_declared(table, table.column_names)} from expected",
        expected=declared.validated_rows.given(**inputs),
    )
    daily = f"select {quoted(str(table.day))}, count(*), sum(hash({table.column_list})) from daily_rows group by 1"
    found, wanted = (set(Query(daily, daily_rows=rows).run(shared.db).fetchall()) for rows in (validated, expected))
    return {day for day, *_ in found ^ wanted}


def _filled(shared: SharedRows, table: Table, stored: Collection[str]) -> list[str]:
    names = [each.name for each in table.columns if each.on_demand and each.name in stored]
    has_value = f"select 1 from {table.sql_name} where {{}} is not null limit 1"
    return [name for name in names if shared.db.execute(has_value.format(quoted(name))).fetchall()]
