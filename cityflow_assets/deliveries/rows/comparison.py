"""Compares a new delivery's rows with those of earlier ones, by value. It measures, and decides nothing."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import accumulate
from typing import Any

from cityflow_assets.core.ledger import as_query
from cityflow_assets.core.query import Connection, Query, records
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.events import Replaced
from cityflow_assets.deliveries.limits import Change, is_start_of
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.reading import Counts, Measured, Overlap, Removal
from cityflow_assets.deliveries.rows.row_values import RowValues, sql
from cityflow_assets.store.connections import release_memory

ROWS_PER_BUCKET = 32
SAMPLE_ROWS = 1_000
MANY_ROWS = 1_000_000
FRESH = Query("from fresh")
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
    takes_rows: bool
    """Whether it replaces any row that it does not repeat."""
    change: Change
    tied_days: Sequence[date]


class Comparison:
    """Equal rows are paired in the order of `earlier`. Ids must count beside all of those, or beside none."""

    def __init__(
        self, db: Connection, values: RowValues, new: Filed, earlier: Sequence[Filed], namesakes: Collection[int]
    ) -> None:
        self._db, self._values, self._new, self._namesakes = db, values, new, namesakes
        self._earlier = {each.number: each for each in earlier}
        first, last, uses_ids = min(new.stamps), max(new.stamps), values.uses_ids(new, earlier[0])
        rows, uses_times = values.compared([new, *earlier], with_ids=uses_ids)
        self._has_evidence = uses_ids or uses_times
        self._bindings: dict[str, Any] = {
            "hashed": rows,
            "compared": sql("compared"),
            "disputed": sql("disputed"),
            "new": new.number,
            "likeliest_first": list(self._earlier),
            "first_day": first,
            "last_day": last,
            "uses_ids": uses_ids,
            "key_has_one_row": uses_ids and not values.spec.key_spans_rows,
            "ends_no_later": any(last <= max(each.rows) for each in earlier),
            "buckets_a_day": max(new.rows.values()) // ROWS_PER_BUCKET + 1,
            "first_shared_day": max(first, min(min(each.rows) for each in earlier)),
            "last_shared_day": min(last, max(max(each.rows) for each in earlier)),
        }
        if new.row_count > MANY_ROWS:
            release_memory()
        self._create("on_shared_days", Query("from hashed where day between $first_shared_day and $last_shared_day"))
        for name in ("differing_buckets", "matches", "unmatched", "cells"):
            self._create(name, sql(name))
        db.execute(f"create temp view fresh as from unmatched where delivery = {new.number:d}")
        self._create("gone", sql("gone"))
        self._fresh = FRESH.count(db)
        has_moves = Query("from gone where is_on_other_day and id is not null").count(db) > 0
        self._bindings["ids_last"] = has_moves and self._holds(sql("ids_last"))
        overlaps = [self._overlap(Counts(**row)) for row in records(self._bound(sql("overlaps")).run(db))]
        brought_back = values.brought_back(db, new, FRESH) if self._fresh else 0
        self.measured = Measured(overlaps, first, last, self._fresh, brought_back, uses_ids)

    def _overlap(self, counts: Counts) -> Overlap:
        new, earlier = self._new, self._earlier[counts.number]
        own, theirs = self._values.summarize([new, earlier])
        is_namesake = counts.number in self._namesakes
        is_unproven = not (self._has_evidence or counts.has_unchanged_day) and 2 * counts.repeated > counts.shared
        return Overlap(
            **vars(counts),
            name=earlier.delivery.name,
            days=frozenset(earlier.stamps),
            first_day=min(earlier.rows),
            last_day=max(earlier.rows),
            is_namesake=is_namesake,
            has_same_cover=earlier.rows.keys() == new.rows.keys() and set(own.scopes) == set(theirs.scopes),
            has_same_shape=self._values.have_same_shape(new, earlier),
            is_cut=counts.its_last_row_is_gone and self._is_truncated_copy(counts),
            may_match_by_chance=is_unproven and self._is_coincidence(counts, is_namesake=is_namesake),
        )

    def _is_truncated_copy(self, counts: Counts) -> bool:
        if counts.only_its_end_is_gone and counts.repeated and not self._fresh:
            return True
        earlier, new = (self._values.journal.file(each.delivery) for each in (self._earlier[counts.number], self._new))
        return earlier.is_at_hand and new.is_at_hand and is_start_of(earlier.path, new.path)

    def _is_coincidence(self, counts: Counts, *, is_namesake: bool) -> bool:
        """It tests the first shared days, up to about SAMPLE_ROWS. A namesake may be sorted anew as it is corrected."""
        days = sorted(day for day in self._new.rows if day >= counts.first_shared_day)
        so_far = accumulate(map(self._new.rows.__getitem__, days))
        last = next((day for day, rows in zip(days, so_far, strict=True) if rows >= SAMPLE_ROWS), days[-1])
        loses_rows = counts.repeated < counts.shared and not is_namesake
        return self._holds(sql("is_coincidence", earlier=counts.number, loses_rows=loses_rows, last_sampled_day=last))

    def effect(self, removals: Sequence[Removal]) -> Effect:
        db, values, judged = self._db, self._values, self._judged(removals)
        taken, kept = (Query(f"from judged where {each}", judged=judged) for each in ("is_taken", "not is_taken"))
        left = dict(kept.run(db, inside="select delivery, count(*) from ({}) group by delivery").fetchall())
        row_counts = {each.number: each.row_count for each in self.measured.overlaps}
        replaces = {each.delivery: row_counts[each.delivery] - left.get(each.delivery, 0) for each in removals}
        of_all = Query("from cells where list_contains($numbers::integer[], delivery)", numbers=list(replaces))
        kept_sums = values.sums(db, kept)
        sums = {name: total - kept_sums[name] for name, total in values.sums(db, of_all).items()}
        change, tied_days = Change(sums["row_count"], 0), []
        if takes_rows := taken.count(db) > 0:
            change = values.change(db, sums, taken, FRESH)
            days = Query("select day from taken union select day from fresh order by 1", taken=taken)
            tied_days = [day for (day,) in days.run(db).fetchall()] if self._fresh else []
        return Effect(removals, +Counter(replaces), sums, takes_rows, change, tied_days)

    def listed(self, effect: Effect) -> Replaced:
        """Writes the lists of the rows that it replaces."""
        judged, spec, listed = self._judged(effect.removals), self._values.spec, partial(self._values.listed, self._db)
        partly = [number for number, count in effect.replaces.items() if count < self._earlier[number].row_count]
        lines = self._bound(sql("replaced_lines", judged=judged, partly_replaced=partly))
        if spec.transform or spec.source:  # Either may make several rows of one line.
            lines = Query("select distinct * from lines", lines=lines)
        corrected = Query("select fingerprint from judged where is_taken", judged=judged)
        return Replaced(
            dict(effect.replaces),
            listed(lines) if partly else (),
            listed(corrected) if effect.takes_rows else (),
            tuple(effect.tied_days) * (len(effect.tied_days) > 1),
        )

    def _judged(self, removals: Sequence[Removal]) -> Query:
        return self._bound(sql("taken", removals=as_query(REMOVALS, [each._asdict() for each in removals])))

    def _bound(self, query: Query) -> Query:
        return query.given(**self._bindings)

    def _create(self, name: str, query: Query) -> None:
        self._bound(query).run(self._db, inside=f"create temp table {name} as ({{}})")

    def _holds(self, condition: Query) -> bool:
        return bool(self._bound(condition).run(self._db).fetchall()[0][0])
