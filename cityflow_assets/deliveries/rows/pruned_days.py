"""Judges a delivery that reaches into pruned days. Their figures can no longer change, so it must not ask them to."""

from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection, Query, parquet_rows, quoted
from cityflow_assets.core.source import Declared
from cityflow_assets.deliveries.events import COUNTED, Question, Verdict
from cityflow_assets.deliveries.journal import FOLDER
from cityflow_assets.deliveries.landing.folder import Landing
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.holdings import Holdings
from cityflow_assets.deliveries.rows.keys import key_digests
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.store.connections import scratch
from cityflow_assets.store.export import copy

PRUNED_KEYS = f"{FOLDER}/pruned-keys"


def day_digests(db: Connection, spec: SourceSpec, raw_rows: Query) -> dict[date, tuple[str, ...]]:
    values = ", ".join(quoted(column.name) for column in spec.columns)
    hashed = f"select {quoted(spec.day)} as day, source_file, hash({values}) as row_hash from raw_rows"
    digests = Query.from_file(__file__, "day_digests", hashed_rows=Query(hashed, raw_rows=raw_rows))
    return {day: tuple(sorted(set(each))) for day, each in digests.run(db).fetchall()}


def keep_keys(db: Connection, spec: SourceSpec, raw_rows: Query, landing: Landing) -> None:
    """Of rows that are about to be pruned, so that one that comes again with another date is noticed."""
    with TemporaryDirectory(prefix="cityflow-") as folder:
        copy(db, key_digests(spec, raw_rows), file := Path(folder, f"{uuid4().hex}.parquet"))
        landing.put(file, f"{PRUNED_KEYS}/{file.name}")


def with_pruned_days_in_mind(
    holdings: Holdings, new: Filed, verdict: Verdict, declared: Declared, *, only_adds: bool
) -> Verdict:
    closed, name = holdings.journal.pruned_days, new.delivery.name
    if not (closed and verdict.reading in COUNTED):
        return verdict
    others = sum(rows for day, rows in new.rows.items() if day not in closed)
    left = set(verdict.replaced.tied_days).difference(new.stamps)
    if days := _days_with_added_rows(holdings, new, is_addition=declared.reading == "addition"):
        rows = counted(sum(new.rows[day] for day in days), "row")
        cause = f"it has {rows} on {describe_days(days)}, which are pruned and take no more rows"
        loadable = f"its {counted(others, 'other row')}"
    elif days := closed.keys() & (left if only_adds else left | _days_left_by_keys(holdings, new)):
        cause = f"it would take rows from {describe_days(days)}, which are pruned"
        loadable = f"its {counted(others, 'row')} of other days, while those on {describe_days(days)} still count too"
    else:
        return verdict
    if not any(declared):
        question = Question(describe_days(days), "none of its rows", {verdict.reading: loadable} if others else {})
        return Verdict("held", verdict.extent, verdict.overlaps, remark=cause, question=question)
    if not others:
        raise BadData(f"{name} cannot be loaded: {cause}.")
    log.warning("%s changes only the days that are not pruned, although %s.", name, cause)
    return verdict


def _days_with_added_rows(holdings: Holdings, new: Filed, *, is_addition: bool) -> set[date]:
    """The pruned days on which it does more than repeat the rows that they had."""
    closed = holdings.journal.pruned_days
    if not (reached := new.stamps.keys() & closed) or is_addition:
        return reached
    with scratch() as db:
        own = day_digests(db, holdings.source.spec, holdings.rows([new], reached, whole=True))
    return {day for day in reached if not set(own[day]) <= set(closed[day])}


def _days_left_by_keys(holdings: Holdings, filed: Filed) -> set[date]:
    spec, lists = holdings.source.spec, holdings.journal.landing.listing(PRUNED_KEYS)[0]
    if not (spec.key_spans_days and lists and filed.stamps):
        return set()
    new = key_digests(spec, holdings.rows([filed], whole=True))
    leaving = Query.from_file(
        __file__, "leaving_keys", new_keys=new, pruned_keys=parquet_rows(*(each.path for each in lists))
    )
    closed = holdings.journal.pruned_days
    with scratch() as db:
        any_leave = leaving.run(db, inside="create temp table leaving as ({})").fetchall()[0][0]
        if any_leave and (stored := [each for each in holdings.filed.values() if each.stamps.keys() - closed]):
            # The user has already chosen to have these on both days.
            doubled = "select key_digest from stored_keys where not list_contains($closed, day)"
            keys = Query(doubled, stored_keys=key_digests(spec, holdings.rows(stored)), closed=list(closed))
            keys.run(db, inside="delete from leaving where key_digest in ({})")
        return {day for (day,) in db.execute("select distinct day from leaving").fetchall()}
