"""Finds the rows that give way whatever file they are in: to a declared range, a greater version or a moved key."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from cityflow_assets.core.query import Connection, Query
from cityflow_assets.deliveries.events import Replaced
from cityflow_assets.deliveries.limits import Change
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.row_values import RowValues, sql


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
    if not (earlier := _may_share_ids(values, new, earlier)):
        return Displaced()
    spans_days, hashed = values.spec.key_spans_days, values.versioned([new, *earlier])
    with _contest(values, new, sql("outdated_rows", hashed=hashed, spans_days=spans_days)) as db:
        found = _displaced(values, db, new, earlier)
    return found if spans_days else found._replace(replaced=replace(found.replaced, tied_days=()))


def moved(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> Displaced:
    """Rows on the day that the new delivery has for their id are left to the comparison."""
    if not (earlier := _may_share_ids(values, new, earlier)):
        return Displaced()
    with _contest(values, new, sql("moving_rows", hashed=values.keyed([new, *earlier]))) as db:
        if not (found := _displaced(values, db, new, earlier)).replaced.rows:
            return found
        taken, fresh = Query("from contest where is_taken"), Query("from contest where is_new")
        return Displaced(
            replace(found.replaced, moved_rows=sum(found.replaced.rows.values()) * values.spec.key_spans_days),
            found.involved,
            values.change(db, values.sums(db, taken), taken, fresh),
            values.brought_back(db, new, fresh),
        )


def is_redated(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> bool:
    """Whether most of its rows are stored, with their ids and values, on other days."""
    own, *others = values.summarize([new, *earlier])
    if not (own.may_be_redated(others) and (earlier := _may_share_ids(values, new, earlier))):
        return False
    with values.workspace() as db:
        found = sql("redated_rows", hashed=values.keyed([new, *earlier]), new=new.number).run(db)
        return 2 * found.fetchall()[0][0] > new.row_count


def _may_share_ids(values: RowValues, new: Filed, earlier: Sequence[Filed]) -> list[Filed]:
    if not (new.stamps and earlier):
        return []
    own, *others = values.summarize([new, *earlier])
    return [each for each, other in zip(earlier, others, strict=True) if own.may_share_ids(other)]


@contextmanager
def _contest(values: RowValues, new: Filed, rows: Query) -> Iterator[Connection]:
    """With the table `contest`: the rows that are taken, and those that they give way to."""
    with values.workspace() as db:
        rows.given(new=new.number).run(db, inside="create temp table contest as ({})")
        yield db


def _displaced(values: RowValues, db: Connection, new: Filed, earlier: Sequence[Filed]) -> Displaced:
    groups = db.execute("select delivery, day, count_if(is_taken) from contest group by all order by all").fetchall()
    by_number, rows, days = {each.number: each for each in earlier}, Counter[int](), set[date]()
    for number, day, count in groups:
        rows[number] += count
        days.add(day)
        if (left := by_number.get(number)) and count == left.rows[day]:
            # If that delivery is not built yet, this day will not change, and cannot link its ties to these.
            days.update(left.delivery.verdict.replaced.tied_days)
    if not +rows:
        return Displaced()
    lines = values.listed(db, Query("select distinct delivery, member, line from contest where is_taken"))
    gone = "select fingerprint from contest where is_taken except select fingerprint from contest where not is_taken"
    replaced = Replaced(dict(+rows), lines, values.listed(db, Query(gone)), tuple(sorted(days)) * (len(days) > 1))
    return Displaced(replaced, [number for number in rows if number != new.number])
