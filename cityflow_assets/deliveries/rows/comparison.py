"""Compares a new delivery's rows with those of earlier ones, by value. It measures, and decides nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import accumulate
from typing import Any

from cityflow_assets.core.ledger import add_up, as_query
from cityflow_assets.core.query import Connection, Query, records
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.events import Replaced
from cityflow_assets.deliveries.limits import Change, is_start_of
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.reading import Counts, Measured, Overlap, Removal
from cityflow_assets.deliveries.rows.row_values import RowValues, sql
from cityflow_assets.store.connections import release_memory
from cityflow_assets.store.export import copy

ROWS_PER_BUCKET = 32
SAMPLE_ROWS = 1_000
MANY_ROWS = 1_000_000
REMOVALS = Table(
    "meta.removals",
    "A Removal in each row. It is never stored.",
    tuple(map(Column, Removal._fields, ("INTEGER", "BOOLEAN", "DATE", "BOOLEAN", "BOOLEAN"), Removal._fields)),
)


@dataclass(frozen=True)
class Effect:
    removals: Sequence[Removal]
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
        self._db, self._rows, self._new, self._uses_ids = db, values, new, uses_ids
        self._earlier = {each.delivery.number: each for each in earlier}
        self._values: dict[str, Any] = {
            "new": new.delivery.number,
            "likeliest_first": list(self._earlier),
            "first_day": min(new.stamps),
            "last_day": max(new.stamps),
            "uses_ids": uses_ids,
            "key_has_one_row": uses_ids and not values.spec.key_spans_rows,
            "ends_no_later": any(max(new.stamps) <= max(each.rows) for each in earlier),
            "buckets_a_day": max(new.rows.values()) // ROWS_PER_BUCKET + 1,
            "first_shared_day": max(min(new.stamps), min(min(each.rows) for each in earlier)),
            "last_shared_day": min(max(new.stamps), max(max(each.rows) for each in earlier)),
        }
        rows, self._uses_times = values.compared([new, *earlier], with_ids=uses_ids, whole=whole)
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

    def measure(self, namesakes: Collection[int]) -> Measured:
        overlaps = [self._overlap(each, is_namesake=each.number in namesakes) for each in self._counts]
        brought_back = self._rows.brought_back(self._db, self._new, Query("from fresh")) if self.fresh else 0
        days = self._new.stamps
        return Measured(overlaps, min(days), max(days), self.fresh, brought_back, self._uses_ids)

    @cached_property
    def _counts(self) -> list[Counts]:
        return [Counts(**row) for row in self._records(sql("overlaps"))]

    def _overlap(self, counts: Counts, *, is_namesake: bool) -> Overlap:
        new, earlier, profile = self._new, self._earlier[counts.number], self._rows.profile
        has_evidence = self._uses_ids or self._uses_times or counts.has_unchanged_day
        is_unproven = not has_evidence and 2 * counts.repeated > counts.shared
        return Overlap(
            **vars(counts),
            name=earlier.delivery.name,
            days=frozenset(earlier.stamps),
            first_day=min(earlier.rows),
            last_day=max(earlier.rows),
            is_namesake=is_namesake,
            has_same_cover=earlier.rows.keys() == new.rows.keys() and profile(earlier).scopes == profile(new).scopes,
            has_same_shape=self._rows.have_same_shape(new, earlier),
            is_cut=counts.its_last_row_is_gone and self._is_truncated_copy(counts),
            may_match_by_chance=is_unproven and self._is_coincidence(counts, is_namesake=is_namesake),
        )

    def _is_truncated_copy(self, counts: Counts) -> bool:
        if counts.only_its_end_is_gone and counts.repeated and not self.fresh:
            return True
        earlier, new = (
            self._rows.holdings.journal.file(each.delivery) for each in (self._earlier[counts.number], self._new)
        )
        return earlier.is_at_hand and new.is_at_hand and is_start_of(earlier.path, new.path)

    def _is_coincidence(self, counts: Counts, *, is_namesake: bool) -> bool:
        """It tests the first shared days, up to about SAMPLE_ROWS. A namesake may be sorted anew as it is corrected."""
        days = sorted(day for day in self._new.rows if day >= counts.first_shared_day)
        so_far = accumulate(map(self._new.rows.__getitem__, days))
        last = next((day for day, rows in zip(days, so_far, strict=True) if rows >= SAMPLE_ROWS), days[-1])
        loses_rows = counts.repeated < counts.shared and not is_namesake
        return bool(
            self._value(sql("is_coincidence", earlier=counts.number, loses_rows=loses_rows, last_sampled_day=last))
        )

    def effect(self, removals: Sequence[Removal]) -> Effect:
        judged = self._with_is_taken(removals)
        by_verdict = (
            "select delivery, is_taken, count(*) as row_count, sum(columns('^total_')) from judged group by all"
        )
        groups = self._records(Query(by_verdict, judged=judged))
        kept = {each["delivery"]: each["row_count"] for each in groups if not each["is_taken"]}
        row_counts = {each.number: each.row_count for each in self._counts}
        replaces = {each.delivery: row_counts[each.delivery] - kept.get(each.delivery, 0) for each in removals}
        kept_sums, taken_sums = (
            add_up(self._rows.with_total_names(each) for each in groups if each["is_taken"] == verdict)
            for verdict in (False, True)
        )
        of_all = "select sum(columns('^total_')) from cells where list_contains($numbers::integer[], delivery)"
        all_sums = self._rows.with_total_names(self._records(Query(of_all, numbers=list(replaces)))[0])
        sums = {name: total - kept_sums.get(name, 0) for name, total in all_sums.items()}
        change, tied_days = Change(sums["row_count"], 0), []
        if taken := sum(each["row_count"] for each in groups if each["is_taken"]):
            (found,) = self._records(sql("change", judged=judged))
            in_their_place = self._rows.with_total_names(found)
            totals = {
                name: (float(sums[name]), float(sums[name] - taken_sums[name]) + in_their_place[name])
                for name in self._rows.totals
            }
            change = Change(sums["row_count"], found["lost"], totals, spoils_rows=bool(found["bad_rows"]))
            days = Query("select day from judged where is_taken union select day from fresh order by 1", judged=judged)
            tied_days = [row["day"] for row in self._records(days)] if self.fresh else []
        replaces = {number: count for number, count in replaces.items() if count}
        return Effect(removals, replaces, sums, taken, change, tied_days)

    def listed(self, effect: Effect) -> Replaced:
        """Writes the lists of the rows that it replaces."""
        judged, spec, journal = self._with_is_taken(effect.removals), self._rows.spec, self._rows.holdings.journal
        lines, values = list[str](), list[str]()
        if partly := [number for number, count in effect.replaces.items() if count < self._earlier[number].row_count]:
            rows = self._bound(sql("replaced_lines", judged=judged, partly_replaced=partly))
            may_repeat = spec.transform or spec.source
            copy(
                self._db,
                Query("select distinct * from lines", lines=rows) if may_repeat else rows,
                path := journal.new_list(),
            )
            lines.append(path.name)
        if effect.taken:
            rows = self._bound(Query("select fingerprint from judged where is_taken", judged=judged))
            copy(self._db, rows, path := journal.new_list())
            values.append(path.name)
        tied = tuple(effect.tied_days)
        return Replaced(effect.replaces, tuple(lines), tuple(values), tied * (len(tied) > 1))

    def _with_is_taken(self, removals: Sequence[Removal]) -> Query:
        return sql("taken", removals=as_query(REMOVALS, [each._asdict() for each in removals]))

    def _bound(self, query: Query) -> Query:
        return query.given(**self._values)

    def _create(self, name: str, query: Query) -> None:
        self._bound(query).run(self._db, inside=f"create temp table {name} as ({{}})")

    def _records(self, query: Query) -> list[Mapping[str, Any]]:
        return records(self._bound(query).run(self._db))

    def _value(self, query: Query) -> Any:
        return self._bound(query).run(self._db).fetchall()[0][0]


def has_all_rows(values: RowValues, filed: Filed, *, of: Filed) -> bool:
    with values.workspace() as db:
        return not Comparison(db, values, of, [filed], uses_ids=False, whole=True).fresh
