"""Finds the rows that give way whatever file they are in: to a declared range, a greater version or a moved key."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from cityflow_assets.core.query import Connection, Query, records
from cityflow_assets.deliveries.events import Replaced
from cityflow_assets.deliveries.limits import Change
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.row_values import RowValues, sql
from cityflow_assets.store.export import copy

ENOUGH_MARKS = 8
"""With fewer in the range of another sketch, having none in common with it shows nothing."""


class Displaced(NamedTuple):
    replaced: Replaced = Replaced()
    involved: Sequence[int] = ()
    """The deliveries that lose rows, and those to which the new one's give way."""
    change: Change = Change(0, 0)
    brought_back: int = 0


def spoken_for(
    values: RowValues, new: Filed, earlier: Sequence[Filed], days: tuple[date, date], namesakes: Collection[int]
) -> Displaced:
    first, last = days
    if not (earlier := [each for each in earlier if any(first <= day <= last for day in each.stamps)]):
        return Displaced()
    bounds = {"first_day": first, "last_day": last, "has_scopes": bool(values.spec.scope)}
    rows = sql("spoken_for_rows", hashed=values.keyed([new, *earlier]), namesakes=list(namesakes), **bounds)
    with _contest(values, new, rows) as db:
        return _displaced(values, db, new, earlier)


def outdated(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> Displaced:
    if not ((earlier := _may_share_ids(values, new, earlier)) and (hashed := values.versioned([new, *earlier]))):
        return Displaced()
    with _contest(values, new, sql("outdated_rows", hashed=hashed, spans_days=values.spec.key_spans_days)) as db:
        found = _displaced(values, db, new, earlier)
    return found if values.spec.key_spans_days else found._replace(replaced=replace(found.replaced, tied_days=()))


def moved(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> Displaced:
    """Rows on the day that the new delivery has for their id are left to the comparison."""
    if not (earlier := _may_share_ids(values, new, earlier)):
        return Displaced()
    with _contest(values, new, sql("moving_rows", hashed=values.keyed([new, *earlier]))) as db:
        if not (found := _displaced(values, db, new, earlier)).replaced.rows:
            return found
        fresh = Query("from contest where is_new")
        (sums,) = records(db.execute("select sum(columns('^total_')) from contest where is_taken"))
        (counts,) = records(sql("change", judged=Query("from contest"), fresh=fresh).run(db))
        brought_back = values.brought_back(db, new, fresh)
    before, after = values.with_total_names(sums), values.with_total_names(counts)
    totals = {name: (float(before[name]), float(after[name])) for name in values.totals}
    change = Change(before["row_count"], counts["lost"], totals, spoils_rows=bool(counts["bad_rows"]))
    rows = sum(found.replaced.rows.values()) * values.spec.key_spans_days
    return Displaced(replace(found.replaced, moved_rows=rows), found.involved, change, brought_back)


def is_redated(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> bool:
    """Whether most of its rows are stored, with their ids and values, on other days. Sketches spare most searches."""
    if not (earlier and (own := values.sketch(new)).marks):
        return False
    near, reach, enough = list[Filed](), len(own.marks), min(ENOUGH_MARKS, len(own.marks))
    # An id drops out when it is found on its own day, or on several.
    in_question, stored_days = {mark for mark, day in own.day_of.items() if day}, dict[int, int]()
    for each in earlier:
        other = values.sketch(each)
        if own.greatest_id < other.least_id or other.greatest_id < own.least_id:
            continue
        near.append(each)
        other = other if other.reach(own) >= enough else values.large_sketch(each)
        reach = min(reach, other.reach(own))
        for mark in other.day_of.keys() & in_question:
            if (day := other.day_of[mark]) in (0, own.day_of[mark]) or stored_days.setdefault(mark, day) != day:
                in_question.remove(mark)
        if 8 * len(in_question) < len(own.marks):
            return False
    if reach >= enough and 4 * len(in_question & stored_days.keys()) < enough:
        return False
    with values.workspace() as db:
        found = sql("redated_rows", hashed=values.keyed([new, *near]), new=new.delivery.number).run(db)
        return 2 * found.fetchall()[0][0] > new.row_count


def _may_share_ids(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> list[Filed]:
    return [each for each in earlier if new.stamps and values.profile(new).may_share_ids(values.profile(each))]


@contextmanager
def _contest(values: RowValues, new: Filed, rows: Query) -> Iterator[Connection]:
    """With the table `contest`: the rows that are taken, and those that they give way to."""
    with values.workspace() as db:
        rows.given(new=new.delivery.number).run(db, inside="create temp table contest as ({})")
        yield db


def _displaced(values: RowValues, db: Connection, new: Filed, earlier: Sequence[Filed]) -> Displaced:
    groups = db.execute("select delivery, day, count_if(is_taken) from contest group by all order by all").fetchall()
    by_number, rows, days = {each.delivery.number: each for each in earlier}, Counter[int](), set[date]()
    for number, day, count in groups:
        rows[number] += count
        days.add(day)
        if (left := by_number.get(number)) and count == left.rows[day]:
            # If that delivery is not built yet, this day will not change, and cannot link its ties to these.
            days.update(left.delivery.verdict.replaced.tied_days)
    if not +rows:
        return Displaced()
    lines, corrected = values.holdings.journal.new_list(), values.holdings.journal.new_list()
    copy(db, Query("select distinct delivery, member, line from contest where is_taken"), lines)
    gone = "select fingerprint from contest where is_taken except select fingerprint from contest where not is_taken"
    copy(db, Query(gone), corrected)
    replaced = Replaced(dict(+rows), (lines.name,), (corrected.name,), tuple(sorted(days)) * (len(days) > 1))
    return Displaced(replaced, [number for number in rows if number != new.delivery.number])
