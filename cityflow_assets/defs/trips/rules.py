"""The step that splits raw trips into rejected and validated ones. The rules are in `rejected_trips.sql`."""

from functools import partial

from cityflow_assets.defs.trips.tables import PAYMENT_NAMES, PAYMENT_TYPE, RAW_TRIPS, REJECTED_TRIPS, VALIDATED_TRIPS
from cityflow_assets.warehouse.query import Query
from cityflow_assets.warehouse.steps import Build, Step

sql = partial(Query.beside, __file__)
timed_trips = sql("timed_trips")
group_hashes = sql("group_hashes", timed_trips=timed_trips)
rejected_trips = sql("rejected_trips", timed_trips=timed_trips)
payment_names = Query(f"select {list(PAYMENT_NAMES)}::{PAYMENT_TYPE}[] as payment_names")


def rejected(build: Build) -> Query:
    """Only rows whose hash repeats can share a group. NumPy sorts hashes five times as fast as DuckDB."""
    hashes = build.bind(group_hashes).run(build.db).fetchnumpy()["group_hash"]
    hashes.sort()
    return rejected_trips.given(repeated_hashes=hashes[1:][hashes[1:] == hashes[:-1]])


VALIDATION = Step(
    {
        REJECTED_TRIPS: rejected,
        VALIDATED_TRIPS: sql("validated_trips", timed_trips=timed_trips, payment_names=payment_names),
    },
    (RAW_TRIPS,),
    settings=("max_trip_hours", "max_trip_miles", "max_reject_rate"),
    version=group_hashes.sql + rejected_trips.sql,
)
