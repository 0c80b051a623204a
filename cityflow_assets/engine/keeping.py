"""Writes the tables that keep earlier rows: those with the strategy append, merge or delete+insert.

Such a table cannot be built afresh, so a second one remembers the origin of each of its distinct rows: whether the
latest build returned it, and which deliveries were new to the build that first did.
"""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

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


class Since(NamedTuple):
    """What has happened since a day, or the whole table, was last built."""

    day: date | None
    arrived: list[str]
    taken_back: list[str]
    is_unchanged: bool
    is_edited: bool
    is_pruned: bool
    has_one_cause: bool
    """An undo or an edit is all that happened, so it accounts for every row that is no longer returned."""
    is_undone: bool
    """A delivery that the last build has read no longer stands."""


SINCE_TYPES = ("DATE", "VARCHAR[]", "VARCHAR[]", *["BOOLEAN"] * 5)
SINCE = Table(
    "temp.since", "", tuple(Column(f"cityflow_{n}", t, "") for n, t in zip(Since._fields, SINCE_TYPES, strict=True))
)


def origins_name(table_name: str) -> str:
    return f"{STORAGE}.origins_of_{table_name.replace('.', '_')}"


def keep_rows(store: Store, build: Build, table: Table, incoming: Query, due: Mapping[Slot, Inputs]) -> None:
    db, batch = build.db, build.batch
    # A row is the same row with another stamp, such as `now() as loaded_at`.
    own = [each for each in table.columns if not (each.type.startswith("TIMESTAMP") and _is_made_up(table, each))]
    origins = Table(origins_name(table.name), "", (*(own or table.columns), *ORIGIN), strategy="append")
    store.reshape(db, [origins])
    store.make_writable(db, table)
    key = table.key if table.strategy == "merge" else [str(table.incremental_key)]
    places = {
        "rows": table.sql_name,
        "origins": origins.sql_name,
        "columns": ", ".join(quoted(each.name) for each in own or table.columns),
        "key": ", ".join(map(quoted, key)),
        "day": quoted(table.day) if table.day and batch.days else "null::date",
        "in_batch": batch.covers(table),
    }
    changes = records(Query.from_file(__file__, "deliveries_loaded", sources=list(build.step.sources)).run(db))
    days = {slot.day: _since(build, table, slot, inputs, changes) for slot, inputs in due.items()}
    since = as_query(SINCE, [dict(zip(SINCE.column_names, each, strict=True)) for each in days.values()])

    def run(name: str) -> Any:
        """Returns the first value that the file's last statement gives."""
        for statement in Query.from_file(__file__, name).sql.split(";\n"):
            found = Query(statement.format(**places), **batch.values).run(db).fetchall()
        return found[0][0] if found else None

    since.run(db, inside="create or replace temp table since as ({})")
    db.execute(f"create or replace temp table staged_rows as from {table.sql_name} limit 0")
    incoming.insert(db, "staged_rows")
    if outside := Query(f"from staged_rows where ({places['in_batch']}) is not true", **batch.values).count(db):
        raise BadData(f"{outside} rows for {table.name} lie outside the days being written, so none was stored.")
    if doubtful := run("rows_in_doubt") if any(each.is_edited for each in days.values()) else 0:
        raise BadData(
            f"{table.name} has {doubtful:,} rows that its edited SELECT does not return. Either the edit "
            "replaces them, or they are to be kept. Put the earlier SQL back and run with --full-refresh before you "
            f"edit it, or start anew with `cityflow drop {table.name}`."
        )
    if unknown := run("rows_of_unknown_origin") if any(each.is_undone for each in days.values()) else 0:
        raise BadData(
            f"{table.name} has {unknown:,} rows that an earlier release stored, and that its SELECT does not return. "
            "Either the delivery that was taken back brought them, or they are to be kept. Undo that undo, which "
            f"notes where they come from, and then undo again; or start anew with `cityflow drop {table.name}`."
        )
    for name in ("take_back", "append_rows" if table.strategy == "append" else "replace_keys", "note_origins"):
        run(name)


def _is_made_up(table: Table, column: Column) -> bool:
    """Whether it is known to come from no column of an input."""
    return column.name in table.origins and not table.origins[column.name]


def _since(build: Build, table: Table, slot: Slot, inputs: Inputs, changes: Sequence[Mapping[str, Any]]) -> Since:
    step = build.step
    # It may have been built by day, and now be built whole, or the other way round.
    earlier = list(build.ledger.entries(step.main, slot.day).values())
    built_at = max((each.loaded_at for each in earlier), default=datetime.min)
    day = None if step.reads_other_days else slot.day
    news = [
        each
        for each in changes
        if each["changed_at"] > built_at
        and not (day and each["first_day"] and not each["first_day"] <= day <= each["last_day"])
    ]
    arrived = sorted({name for each in news if not each["is_taken_back"] for name in each["names"]})
    taken_back = sorted({each["names"][0] for each in news if each["is_taken_back"]})
    has_new_code = step.is_editable and any(each.inputs.code != inputs.code for each in earlier)
    # Under the other strategies, a row with the same key takes the old one's place anyway.
    is_edited, is_pruned = has_new_code and table.strategy == "append", build.ledger.last_prune > built_at
    is_only_edited = is_edited and all(each.inputs.upstream == inputs.upstream for each in earlier)
    is_only_undone = bool(taken_back) and not (arrived or is_edited)
    # A model's file may have moved.
    is_unchanged = bool(earlier) and all(each.inputs[1:] == inputs[1:] for each in earlier)
    has_one_cause = (is_only_edited or is_only_undone) and not is_pruned
    is_undone = not set(taken_back) <= set(arrived)
    return Since(slot.day, arrived, taken_back, is_unchanged, is_edited, is_pruned, has_one_cause, is_undone)
