"""Splits raw trips into rejected and validated ones. The rules are in `rejected_trips.sql`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Build
from cityflow_assets.defs.trips.tables import RAW_TRIPS, STORED_ONCE
from cityflow_assets.deliveries.rows.validation import first_broken_rule

ROWS_PER_SORT = 4_000_000
"""NumPy's memory, 4 bytes a row, is outside the memory_limit setting."""

sql = partial(Query.from_file, __file__)
timed_trips = sql("timed_trips", cleaned_trips=STORED_ONCE.cleaned.given(extended_rows=STORED_ONCE.extended))
group_hashes = sql("group_hashes", timed_trips=timed_trips)
rejected_trips = sql("rejected_trips", timed_trips=timed_trips)
VERSION = group_hashes.text + rejected_trips.sql


def rejected(build: Build) -> Query:
    """Only rows whose hash repeats can share a group. NumPy sorts hashes five times as fast as DuckDB."""
    import numpy as np

    repeated = []
    for batch in _few_days_at_a_time(build):
        hashes = replace(build, batch=batch).bind(group_hashes).run(build.db).fetchnumpy()["group_hash"]
        hashes.sort()
        repeated.append(hashes[1:][hashes[1:] == hashes[:-1]])
    return rejected_trips.given(repeated_hashes=np.concatenate(repeated))


def _few_days_at_a_time(build: Build) -> list[Batch]:
    """A group lies within one day."""
    days, parts = build.batch.days, build.batch.parts
    rows = sum(build.ledger.row_count(RAW_TRIPS, day, parts) for day in days)
    size = max(1, len(days) * ROWS_PER_SORT // max(1, rows))
    return [replace(build.batch, days=days[start : start + size]) for start in range(0, len(days), size)]


def rejected_with_own_rules(rules: Mapping[str, str], build: Build) -> Query:
    judged = Query(
        f"select *, coalesce({first_broken_rule(rules)}) as reason from timed_trips", timed_trips=timed_trips
    )
    return sql("own_rules", shipped_rejections=rejected(build), judged_trips=judged)
