"""Writes the tables that keep earlier rows: those with the strategy append, merge or delete+insert.

Such a table cannot be built afresh, so a second one remembers the origin of each of its distinct rows: whether the
latest build returned it, and which delivery brought it, if just one was new to that build.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Inputs
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.steps import Build
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.store.base import Store
from cityflow_assets.store.shared_rows import STORAGE

ORIGIN = (
    Column("cityflow_is_current", "BOOLEAN", "Whether the latest build of its day returned the row."),
    Column("cityflow_brought_by", "VARCHAR", "The pipeline and the id of a delivery."),
)


def origins_name(table_name: str) -> str:
    return f"{STORAGE}.origins_of_{table_name.replace('.', '_')}"


def keep_rows(store: Store, build: Build, table: Table, incoming: Query, due: Mapping[Slot, Inputs]) -> None:
    step, db, batch = build.step, build.db, build.batch
    origins = Table(origins_name(table.name), "", (*table.columns, *ORIGIN), strategy="append")
    store.reshape(db, [origins])
    store.make_writable(db, table)
    key = table.key if table.strategy == "merge" else (table.incremental_key or table.column_names[0],)

    def run(name: str, **values: object) -> list[tuple[object, ...]]:
        """The statements have a place for the two tables, their columns, and the condition for the batch."""
        statement = Query.from_file(__file__, name).sql.format(
            rows=table.sql_name,
            origins=origins.sql_name,
            columns=table.column_list,
            key=", ".join(map(quoted, key)),
            in_batch=batch.covers(table),
        )
        found = []
        for each in statement.split(";"):
            found = Query(each, **batch.values, **values).run(db).fetchall()
        return found

    db.execute(f"create or replace temp table staged_rows as from {table.sql_name} limit 0")
    incoming.insert(db, "staged_rows")
    if outside := Query(f"from staged_rows where ({batch.covers(table)}) is not true", **batch.values).count(db):
        raise BadData(f"{outside} rows for {table.name} lie outside the days being written, so none was stored.")
    earlier = list(build.ledger.entries(step.main).items())
    earlier = [(slot, each) for slot, each in earlier if not (slot.day and batch.days) or slot.day in batch.days]
    since = min((each.loaded_at for _, each in earlier), default=datetime.min)
    days = () if step.reads_other_days else batch.days
    news = Query.from_file(__file__, "new_deliveries", sources=list(step.sources), since=since, days=list(days))
    arrived, taken_back = news.run(db).fetchall()[0]
    # Built again from the same inputs, a SELECT that reads the clock would add its rows again.
    same = [slot for slot, each in earlier if slot in due and each.inputs[1:] == due[slot][1:]]
    is_edit = (
        step.is_editable and table.strategy == "append" and any(each.inputs.code != step.code for _, each in earlier)
    )
    if same and (changed := sorted(slot.day for slot in due.keys() - same if slot.day)):
        batch = replace(batch, days=tuple(changed))
        Query(f"delete from staged_rows where not ({batch.covers(table)})", **batch.values).run(db)
    if len(same) < len(due):
        run("take_back", taken_back=taken_back, drops_current=bool(taken_back) or is_edit)
        run("append_rows" if table.strategy == "append" else "replace_keys")
    if any(slot not in due or each.inputs != due[slot] for slot, each in earlier) or len(same) < len(due):
        run("note_origins", delivery=arrived[0] if len(arrived) == 1 else None)
    db.execute("drop table staged_rows")
