"""How a SELECT's rows take the place of stored ones. All of this runs inside the writer's transaction."""

from collections.abc import Sequence
from datetime import date

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.query import Connection, Query, Rows, is_frame, quoted
from cityflow_assets.core.steps import Build, Select
from cityflow_assets.core.tables import Table
from cityflow_assets.store.schema import create_table


def replace_rows(build: Build, table: Table, incoming: Query) -> int | None:
    """Returns the number of rows that the batch must now hold, where the strategy settles that."""
    db, batch, name = build.db, build.batch, table.sql_name
    if table.strategy == "time_interval":
        delete_batch(db, table, batch)
        return incoming.insert(db, name)
    if table.strategy == "create+replace" and table.inferred:
        create_table(db, table, replace=True)
        return incoming.insert(db, name)

    # Unless its columns are inferred, the SELECT may read the very table that it replaces, so it runs first.
    incoming.run(db, inside="create or replace temp table staged_rows as ({})")
    if table.strategy == "table":
        db.execute(f"delete from {name}")
    else:
        create_table(db, table, replace=True)
    Query("select * from staged_rows").insert(db, name)
    db.execute("drop table staged_rows")
    return None


def delete_batch(db: Connection, table: Table, batch: Batch) -> None:
    Query(batch.covers(table), **batch.values).run(db, inside=f"delete from {table.sql_name} where {{}}")


def incoming_rows(build: Build, table: Table, select: Select) -> Query:
    rows = _as_query(select(build) if callable(select) else select, table)
    return Query(
        f"select * from incoming where {build.batch.not_skipped(table)}",
        incoming=build.bind(rows, whole_month=table.monthly),
    )


def for_days(rows: Rows, table: Table, days: Sequence[date]) -> Select:
    """Rows given for a whole range at once, cut into the months that the writer takes."""
    if not (days and table.day):
        return rows
    day = quoted(table.day)
    span = {"range_start": days[0], "range_end": days[-1]}

    def month_of_rows(build: Build) -> Query:
        # Rows outside the whole range stay in, so that the writer refuses them.
        return Query(
            f"select * from given where {day}::date between $first_day and $last_day"
            f" or ({day}::date between $range_start and $range_end) is not true",
            given=build.bind(_as_query(rows, table)),
            **span,
        )

    return month_of_rows


def _as_query(rows: Rows, table: Table) -> Query:
    if isinstance(rows, Query):
        return rows
    if is_frame(rows):
        return Query("select * from frame_rows", frame_rows=rows)
    raise BadData(f"{table.name} needs a Query, a DataFrame or an Arrow table, not {type(rows).__name__}.")
