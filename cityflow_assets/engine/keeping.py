"""Writes the tables that keep earlier rows: those with the strategy append, merge or delete+insert.

Such a table cannot be built afresh, so a second one remembers the origin of each of its distinct rows: whether the
latest build returned it, and which delivery brought it. That is the one that was new to the build that first returned
it. If several were, it is the one whose file has the values that the row copies.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Inputs, as_query
from cityflow_assets.core.query import Query, quoted, records
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.store.base import Store
from cityflow_assets.store.shared_rows import STORAGE

ORIGIN = (
    Column("cityflow_is_current", "BOOLEAN", "Whether the latest build of its day returned the row."),
    Column("cityflow_brought_by", "VARCHAR[]", "The deliveries, each as its pipeline and id, one of which brought it."),
)
SINCE = Table(
    "temp.since",
    "What has happened since a day, or the whole table, was last built.",
    (
        Column("cityflow_day", "DATE", "Null for the whole table."),
        Column("cityflow_arrived", "VARCHAR[]", "The deliveries that have come to stand."),
        Column("cityflow_taken_back", "VARCHAR[]", "Those that no longer do."),
        Column("cityflow_is_unchanged", "BOOLEAN", "It is built from the same as before, and takes no rows."),
        Column("cityflow_is_edited", "BOOLEAN", "New SQL takes the place of the last build's rows."),
        Column("cityflow_has_one_cause", "BOOLEAN", "An undo or an edit is all that happened."),
    ),
)
DOUBTS = {
    "edit": "that its edited SELECT does not return. Either the edit replaces them, or they are to be kept. To have "
    "them replaced, put the earlier SQL back and run with --full-refresh before you edit it",
    "unnoted": "that an earlier release stored, and that its SELECT does not return. Either the delivery that was "
    "taken back brought them, or they are to be kept. To find out, undo that undo, and then undo again",
    "shared": "that its SELECT does not return, and that came in one build with the delivery that was taken back. "
    "Either that brought them, or another did. They go if you take back the others of that build too",
}


def origins_name(table_name: str) -> str:
    return f"{STORAGE}.origins_of_{table_name.replace('.', '_')}"


def keep_rows(store: Store, build: Build, table: Table, incoming: Query, due: Mapping[Slot, Inputs]) -> None:
    db, batch = build.db, build.batch
    # A row is the same row with another stamp, such as `now() as loaded_at`, which comes from no column of an input.
    stamps = [each for each in table.columns if each.type.startswith("TIMESTAMP") and each.name in table.origins]
    own = [each for each in table.columns if each not in stamps or table.origins[each.name]] or table.columns
    origins = Table(origins_name(table.name), "", (*own, *ORIGIN), strategy="append")
    store.reshape(db, [origins])
    store.make_writable(db, table)
    copies, copied_values = _copied_values(build, table)
    places = {
        "rows": table.sql_name,
        "origins": origins.sql_name,
        "columns": ", ".join(quoted(each.name) for each in own),
        "copies": copies,
        "key": ", ".join(map(quoted, table.key if table.strategy == "merge" else [str(table.incremental_key)])),
        "day": quoted(table.day) if table.day and batch.days else "null::date",
        "in_batch": batch.covers(table),
    }
    changes = Query.from_file(__file__, "deliveries_loaded", sources=list(build.step.sources))
    loaded = records(changes.run(db))
    since = [_since(build, table, slot, inputs, loaded) for slot, inputs in due.items()]

    def sql(name: str, **bindings: Any) -> Query:
        text = Query.from_file(__file__, name).sql.format(**places)
        return Query(text, since=as_query(SINCE, since), **batch.values, **bindings)

    db.execute(f"create or replace temp table staged_rows as from {table.sql_name} limit 0")
    incoming.insert(db, "staged_rows")
    if outside := Query(f"from staged_rows where ({places['in_batch']}) is not true", **batch.values).count(db):
        raise BadData(f"{outside} rows for {table.name} lie outside the days being written, so none was stored.")
    if table.strategy != "append":
        sql("replaced_rows").delete(db, table.sql_name)
    sql("append_rows" if table.strategy == "append" else "replacing_rows").insert(db, table.sql_name)
    if any(each["cityflow_is_edited"] or each["cityflow_taken_back"] for each in since):
        _take_out(build, table, sql("fates"))
    with_copy = sql("deliveries_with_copy", copied_values=copied_values, changes=changes)
    sql("origins", deliveries_with_copy=with_copy).run(db, inside="create or replace temp table new_origins as ({})")
    Query(places["in_batch"], **batch.values).run(db, inside=f"delete from {origins.sql_name} where {{}}")
    db.execute(f"insert into {origins.sql_name} by name (from new_origins); drop table new_origins")
    db.execute("drop table staged_rows")


def _take_out(build: Build, table: Table, fates: Query) -> None:
    counts = dict(fates.run(build.db, inside="select cityflow_fate, count(*) from ({}) group by 1").fetchall())
    for doubt in (each for each in DOUBTS if each in counts and table.name not in build.settings.keep_doubtful_rows):
        raise BadData(
            f"{table.name} has {counts[doubt]:,} rows {DOUBTS[doubt]}. To keep them, add it to the setting "
            f"keep_doubtful_rows. `cityflow drop {table.name}` starts it anew."
        )
    Query("select cityflow_row from fates where cityflow_fate = 'goes'", fates=fates).delete(build.db, table.sql_name)


def _copied_values(build: Build, table: Table) -> tuple[str, Query]:
    """The columns that it copies from the source that gives most, and their values there with each row's file."""
    by_source = defaultdict[Table, dict[Column, str]](dict)
    for column in table.columns:
        for source, name in _copied_from(table, column.name):
            by_source[source][column] = name
    if not by_source:
        nothing = "select 0 as cityflow_copy, '' as source_file, null::date as filed_on where false"
        return "null", Query(nothing, copied_table="")
    source = max(by_source, key=lambda each: (len(by_source[each]), each.name))
    values = ", ".join(f"try_cast({quoted(name)} as {column.type})" for column, name in by_source[source].items())
    select = f"select hash({values}) as cityflow_copy, source_file, {quoted(str(source.day))} as filed_on from filed"
    copies = ", ".join(quoted(each.name) for each in by_source[source])
    return copies, Query(select, filed=build.batch.rows(source), copied_table=source.name)


def _copied_from(table: Table, column: str) -> Iterator[tuple[Table, str]]:
    if table.day and not table.origins and "source_file" in table.column_names:
        yield table, column
    # Of a union's several origins, the one that has the value need not be the one that gave it.
    if column in table.copies and len(table.origins[column]) == 1:
        yield from _copied_from(*next(iter(table.origins[column])))


def _since(
    build: Build, table: Table, slot: Slot, inputs: Inputs, changes: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """A row of `SINCE`."""
    step = build.step
    # It may have been built by day, and now be built whole, or the other way round.
    earlier = list(build.ledger.entries(step.main, slot.day).values())
    built_at = max((each.loaded_at for each in earlier), default=datetime.min)
    arrived, taken_back = _came_and_went(changes, None if step.reads_other_days else slot.day, built_at)
    # Under the other strategies, a row with the same key takes the old one's place anyway.
    is_edited = step.is_editable and table.strategy == "append" and any(e.inputs.code != inputs.code for e in earlier)
    is_only_edited = is_edited and all(each.inputs.upstream == inputs.upstream for each in earlier)
    is_only_undone = bool(taken_back) and not (arrived or is_edited)
    # A model's file may have moved.
    is_unchanged = bool(earlier) and all(each.inputs[1:] == inputs[1:] for each in earlier)
    # A full refresh replaces rows again, but a new check must not: the SELECT may add to its own earlier figures.
    is_unchanged &= table.strategy == "append" or not all(map(step.has_judged, earlier))
    has_one_cause = (is_only_edited or is_only_undone) and build.ledger.last_prune <= built_at
    row = slot.day, arrived, taken_back, is_unchanged, is_edited, has_one_cause
    return dict(zip(SINCE.column_names, row, strict=True))


def _came_and_went(
    changes: Sequence[Mapping[str, Any]], day: date | None, built_at: datetime
) -> tuple[list[str], list[str]]:
    """One that has both come and gone since the last build is in neither list, since that build never read it."""
    stood, stands = dict[str, bool](), dict[str, bool]()
    for each in changes:
        if not (day and each["first_day"]) or each["first_day"] <= day <= each["last_day"]:
            own = {each["names"][0]: False} if each["is_taken_back"] else dict.fromkeys(each["names"], True)
            if each["changed_at"] <= built_at:
                stood |= own
            else:
                stood, stands = dict.fromkeys(own, each["is_taken_back"]) | stood, stands | own
    return [name for name in stands if stands[name]], [name for name in stands if stood[name] and not stands[name]]
