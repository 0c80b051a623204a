"""Compares a new delivery's rows with those of earlier ones, by value. It measures, and decides nothing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from cityflow_assets.deliveries.limits import Change
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.row_values import RowValues
from cityflow_assets.model.query import Connection, Query, records
from cityflow_assets.model.tables import Column, Table
from cityflow_assets.warehouse.engine import connect, release_memory
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.ledger import add_up, as_query

sql = partial(Query.from_file, __file__)
ROWS_PER_BUCKET = 32
SAMPLE_ROWS = 1_000
MANY_ROWS = 1_000_000


class Overlap(NamedTuple):
    """One earlier delivery compared with the new one. The numbers count the earlier one's rows, except `offered`."""

    number: int
    row_count: int
    shared: int
    """Readable rows on the days, and in the scopes (such as stores), that both deliveries cover."""
    offered: int
    """The new delivery's readable rows on those days and in those scopes."""
    first_shared_day: date
    repeated: int
    repeated_without_id: int
    gone: int
    """Rows, readable or not and on any day, that the new delivery does not repeat."""
    twins: int
    """Rows that equal a new row which has already been paired with another earlier row."""
    changed: int
    """Rows for whose id the new delivery has other values."""
    changed_here_only: int
    """The changed rows whose id no other earlier delivery has."""
    mended: int
    """Unreadable rows for whose id the new delivery has other values."""
    moved: int
    beyond_span: int
    """Rows in the new delivery's scopes and date range, on a day that it skips or has only for other scopes."""
    has_unchanged_day: bool
    its_last_row_is_gone: bool
    only_its_end_is_gone: bool
    is_rescoped: bool
    """Every row of a scope that the new delivery lacks is in it under another scope, as after a store is renamed."""
    on_other_days: int
    """Rows on days that the new delivery does not cover, and that are not known to have moved."""
    turning_up: int
    """The rows `on_other_days` whose id (without one, whose values) the new delivery has on another day."""
    before_its_start: int
    """Rows that the new delivery lacks on its first day, if they are that day's earliest rows. Otherwise 0."""


class Removal(NamedTuple):
    """Which rows of an earlier delivery are replaced, besides the repeated and the moved ones, which always are."""

    delivery: int
    takes_changed: bool = True
    from_day: date | None = None
    """Every row from this day to the new delivery's last day is replaced, within the new delivery's scopes."""
    takes_rescoped: bool = False
    is_whole: bool = False


REMOVALS = Table(
    "meta.removals",
    "A Removal in each row. It is never stored.",
    tuple(map(Column, Removal._fields, ("INTEGER", "BOOLEAN", "DATE", "BOOLEAN", "BOOLEAN"), Removal._fields)),
)


@dataclass(frozen=True)
class Effect:
    replaces: Mapping[int, int]
    """The number of replaced rows, by earlier delivery."""
    sums: Mapping[str, Any]
    """The count and totals of the replaced rows."""
    taken: int
    """Replaced rows that are not repeated."""
    change: Change
    tied_days: Sequence[date]


class Comparison:
    """`earlier` starts with the delivery most likely to be corrected, since equal rows are paired in that order."""

    def __init__(
        self, db: Connection, values: RowValues, new: Filed, earlier: Sequence[Filed], *, uses_ids: bool, whole: bool
    ) -> None:
        self._db, self._totals, self._rows_by_day = db, values.totals, new.rows
        self._lines_may_repeat = bool(values.spec.transform or values.spec.source)
        self.uses_ids = uses_ids
        self._values: dict[str, Any] = {
            "new": new.delivery.number,
            "likeliest_first": [each.delivery.number for each in earlier],
            "first_day": min(new.stamps),
            "last_day": max(new.stamps),
            "uses_ids": self.uses_ids,
            "ends_no_later": any(max(new.stamps) <= max(each.rows) for each in earlier),
            "buckets_a_day": max(new.rows.values()) // ROWS_PER_BUCKET + 1,
            "first_shared_day": max(min(new.stamps), min(min(each.rows) for each in earlier)),
            "last_shared_day": min(max(new.stamps), max(max(each.rows) for each in earlier)),
        }
        rows, self.uses_times = values.compared([new, *earlier], with_ids=self.uses_ids, whole=whole)
        if new.row_count > MANY_ROWS:
            release_memory()
        self._values |= {"hashed": rows, "compared": sql("compared"), "disputed": sql("disputed")}
        self._create("on_shared_days", Query("from hashed where day between $first_shared_day and $last_shared_day"))
        for name in ("differing_buckets", "matches", "unmatched", "cells"):
            self._create(name, sql(name))
        db.execute(f"create temp view fresh as from unmatched where delivery = {new.delivery.number:d}")
        self._create("gone", sql("gone"))
        self.fresh: int = self._value(Query("select count(*) from fresh"))
        """The number of new rows that repeat no earlier row."""
        has_moves = self._value(Query("select count(*) from gone where is_on_other_day and id is not null"))
        self._values["ids_last"] = bool(has_moves and self._value(sql("ids_last")))

    @cached_property
    def overlaps(self) -> list[Overlap]:
        return [Overlap(**row) for row in self._records(sql("overlaps"))]

    def sums(self, numbers: Sequence[int]) -> dict[str, Any]:
        """The count and totals of these deliveries' readable rows."""
        sums = "select sum(columns('^total_')) from cells where list_contains($numbers::integer[], delivery)"
        return self._with_total_names(self._records(Query(sums, numbers=list(numbers)))[0])

    def is_coincidence(self, overlap: Overlap) -> bool:
        """Whether the rows may match by chance. Only the first shared days are tested, up to about SAMPLE_ROWS."""
        days = sorted(day for day in self._rows_by_day if day >= overlap.first_shared_day)
        so_far = accumulate(map(self._rows_by_day.__getitem__, days))
        last = next((day for day, rows in zip(days, so_far, strict=True) if rows >= SAMPLE_ROWS), days[-1])
        loses_rows = overlap.repeated < overlap.shared
        query = sql("is_coincidence", earlier=overlap.number, loses_rows=loses_rows, last_sampled_day=last)
        return bool(self._value(query))

    def effect(self, removals: Sequence[Removal]) -> Effect:
        judged = self._with_is_taken(removals)
        by_verdict = (
            "select delivery, is_taken, count(*) as row_count, sum(columns('^total_')) from judged group by all"
        )
        groups = self._records(Query(by_verdict, judged=judged))
        kept = {each["delivery"]: each["row_count"] for each in groups if not each["is_taken"]}
        row_counts = {each.number: each.row_count for each in self.overlaps}
        replaces = {each.delivery: row_counts[each.delivery] - kept.get(each.delivery, 0) for each in removals}
        kept_sums, taken_sums = (
            add_up(self._with_total_names(each) for each in groups if each["is_taken"] == verdict)
            for verdict in (False, True)
        )
        sums = {name: total - kept_sums.get(name, 0) for name, total in self.sums(list(replaces)).items()}
        change, tied_days = Change(sums["row_count"], 0), []
        if taken := sum(each["row_count"] for each in groups if each["is_taken"]):
            (found,) = self._records(sql("change", judged=judged))
            in_their_place = self._with_total_names(found)
            totals = {
                name: (float(sums[name]), float(sums[name] - taken_sums[name]) + in_their_place[name])
                for name in self._totals
            }
            change = Change(sums["row_count"], found["lost"], totals, spoils_rows=bool(found["bad_rows"]))
            days = Query("select day from judged where is_taken union select day from fresh order by 1", judged=judged)
            tied_days = [row["day"] for row in self._records(days)] if self.fresh else []
        return Effect({number: count for number, count in replaces.items() if count}, sums, taken, change, tied_days)

    def list_lines(self, removals: Sequence[Removal], numbers: Sequence[int], target: Path) -> None:
        """Write the replaced lines of these deliveries to a Parquet file."""
        lines = self._bound(sql("replaced_lines", judged=self._with_is_taken(removals), partly_replaced=list(numbers)))
        copy(self._db, Query("select distinct * from lines", lines=lines) if self._lines_may_repeat else lines, target)

    def _with_is_taken(self, removals: Sequence[Removal]) -> Query:
        return sql("taken", removals=as_query(REMOVALS, [each._asdict() for each in removals]))

    def _with_total_names(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return with_total_names(row, self._totals)

    def _bound(self, query: Query) -> Query:
        return query.given(**self._values)

    def _create(self, name: str, query: Query) -> None:
        self._bound(query).run(self._db, inside=f"create temp table {name} as ({{}})")

    def _records(self, query: Query) -> list[Mapping[str, Any]]:
        return records(self._bound(query).run(self._db))

    def _value(self, query: Query) -> Any:
        return self._bound(query).run(self._db).fetchall()[0][0]


def with_total_names(row: Mapping[str, Any], totals: Sequence[str]) -> dict[str, Any]:
    named = {name: row[f"total_{index}"] or 0 for index, name in enumerate(totals)}
    return {"row_count": row["total_rows"] or 0, **named}


@contextmanager
def workspace(values: RowValues) -> Iterator[Connection]:
    """A temporary database that spills to disk at the memory limit. Each cursor has its own temporary tables."""
    settings = values.holdings.settings
    settings.cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".spill-", dir=settings.cache) as folder, connect(settings) as db:
        yield db.execute("set temp_directory = ?", [folder]).execute("set global preserve_insertion_order = false")
