"""Judges a delivery that reaches into pruned days. Their figures can no longer change, so it must not ask them to."""

from dataclasses import replace
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from cityflow_assets.days import describe_days
from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.deliveries.limits import NOW, counted, held
from cityflow_assets.deliveries.retention import PRUNED_KEYS
from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.holdings import Holdings
from cityflow_assets.file_sources.row_values import key_digests
from cityflow_assets.file_sources.spec import SourceSpec
from cityflow_assets.log import log
from cityflow_assets.model.query import Connection, Query, parquet_rows, quoted
from cityflow_assets.sources.landing import Landing
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.source import Choice


def day_digests(db: Connection, spec: SourceSpec, raw_rows: Query) -> dict[date, set[str]]:
    values = ", ".join(quoted(column.name) for column in spec.columns)
    hashed = f"select {quoted(spec.day)} as day, source_file, hash({values}) as row_hash from raw_rows"
    digests = Query.from_file(__file__, "day_digests", hashed_rows=Query(hashed, raw_rows=raw_rows))
    return {day: set(each) for day, each in digests.run(db).fetchall()}


def keep_keys(db: Connection, spec: SourceSpec, raw_rows: Query, landing: Landing) -> None:
    """Of rows that are about to be pruned, so that one that comes again with another date is noticed."""
    with TemporaryDirectory(prefix="cityflow-") as folder:
        copy(db, key_digests(spec, raw_rows), file := Path(folder, f"{uuid4().hex}.parquet"))
        landing.put(file, f"{PRUNED_KEYS}/{file.name}")


def pruned_twin(holdings: Holdings, delivery: Delivery) -> Delivery | None:
    """A pruned delivery with the same name and bytes, so that a file that is sent again is no surprise."""
    pruned = (each for each in holdings.journal.namesakes(delivery.name) if holdings.closed.covers(each))
    return next(
        (each for each in pruned if each.counts and (each.name, each.digest) == (delivery.name, delivery.digest)), None
    )


def with_pruned_days_in_mind(holdings: Holdings, filed: Filed, verdict: Delivery, choice: Choice | None) -> Delivery:
    if not verdict.counts:
        return verdict
    others = sum(rows for day, rows in filed.rows.items() if day not in holdings.closed.days)
    if cause := _added_rows(holdings, filed, choice):
        loadable = f"its {counted(others, 'other row')}"
    elif days := describe_days(_days_that_lose_rows(holdings, filed, verdict)):
        cause = f"it would take rows from {days}, which are pruned"
        loadable = f"its {counted(others, 'row')} of other days, while those on {days} still count too"
    else:
        return verdict
    if not choice:
        unrelated = replace(verdict, replaces={}, replaced_lines=(), tied_days=(), moved_rows=0)
        return held(unrelated, cause, {NOW: "none of its rows"} | ({verdict.reading: loadable} if others else {}))
    if not others:
        raise BadData(f"{verdict.name} cannot be loaded: {cause}.")
    log.warning("%s changes only the days that are not pruned, although %s.", verdict.name, cause)
    return verdict


def _added_rows(holdings: Holdings, filed: Filed, choice: Choice | None) -> str:
    """Empty if it has no rows on pruned days, or only repeats those that they had."""
    closed = holdings.closed.days
    if reached := sorted(filed.stamps.keys() & closed):
        with scratch() as db:
            own = day_digests(db, holdings.source.spec, holdings.rows([(filed, day) for day in reached], whole=True))
        if changed := [day for day in reached if choice == "addition" or not own[day] <= closed[day]]:
            rows = counted(sum(filed.rows[day] for day in changed), "row")
            return f"it has {rows} on {describe_days(changed)}, which are pruned and take no more rows"
    return ""


def _days_that_lose_rows(holdings: Holdings, filed: Filed, verdict: Delivery) -> set[date]:
    days = set(verdict.tied_days).difference(filed.stamps)
    only_adds = (verdict.reading, verdict.decided_by) == ("addition", "setting")
    if holdings.source.spec.key_spans_days and not only_adds:
        days |= _days_left_by_keys(holdings, filed)
    return days.intersection(holdings.closed.days)


def _days_left_by_keys(holdings: Holdings, filed: Filed) -> set[date]:
    spec, lists = holdings.source.spec, holdings.journal.landing.listing(PRUNED_KEYS)[0]
    if not (lists and filed.stamps):
        return set()
    new = key_digests(spec, holdings.rows([(filed, day) for day in filed.stamps], whole=True))
    leaving = Query.from_file(
        __file__, "leaving_keys", new_keys=new, pruned_keys=parquet_rows(*(each.path for each in lists))
    )
    open_days = holdings.by_day.keys() - holdings.closed.days.keys()
    with scratch() as db:
        any_leave = leaving.run(db, inside="create temp table leaving as ({})").fetchall()[0][0]
        if any_leave and (stored := [(each, day) for day in open_days for each in holdings.by_day[day].values()]):
            # The user has already chosen to have these on both days.
            doubled = "delete from leaving where key_digest in (select key_digest from ({}))"
            key_digests(spec, holdings.rows(stored)).run(db, inside=doubled)
        return {day for (day,) in db.execute("select distinct day from leaving").fetchall()}
