"""The trips pipeline from Dagster's stock parts: pandas and the dagster-duckdb-pandas IO manager."""

from collections.abc import Callable, Iterator

import dagster as dg
import pandas as pd
from dagster_duckdb_pandas import DuckDBPandasIOManager

DAILY = dg.DailyPartitionsDefinition(start_date="2024-01-01", end_date="2025-01-01")
NAMES = {
    "VendorID": "vendor_id",
    "tpep_pickup_datetime": "pickup_datetime",
    "tpep_dropoff_datetime": "dropoff_datetime",
    "RatecodeID": "rate_code_id",
    "PULocationID": "pickup_location_id",
    "DOLocationID": "dropoff_location_id",
    "Airport_fee": "airport_fee",
}
KEY = ["pickup_datetime", "dropoff_datetime", "pickup_location_id", "dropoff_location_id", "fare_amount"]
DETAILS = ["passenger_count", "trip_distance", "payment_type", "tip_amount", "total_amount"]
FARES = {
    "trip_count": ("fare_amount", "size"),
    "total_fare": ("fare_amount", "sum"),
    "avg_fare": ("fare_amount", "mean"),
}


def daily_asset(table: str, source: str | None = None, columns: list[str] | None = None) -> Callable:
    """An asset that reads only the columns it needs."""
    key, metadata = table.split("."), {"columns": ["trip_date", *(columns or [])]}
    return dg.asset(
        key=key,
        ins={"trips": dg.AssetIn(source.split("."), metadata=metadata)} if source else None,
        partitions_def=DAILY,
        backfill_policy=dg.BackfillPolicy.single_run(),
        metadata={"partition_expr": "trip_date"},
        check_specs=[dg.AssetCheckSpec("not_null", asset=key, blocking=True)],
    )


def checked(frame: pd.DataFrame, column: str) -> Iterator:
    """Check the frame while it is in memory, which spares reading the table back."""
    yield dg.Output(frame)
    yield dg.AssetCheckResult(passed=bool(frame[["trip_date", column]].notna().all(axis=None)))


@daily_asset("raw.trips")
def raw_trips(context: dg.AssetExecutionContext) -> Iterator:
    start, end = (time.replace(tzinfo=None) for time in context.partition_time_window)
    trips = pd.read_parquet(
        f"landing/trips/yellow_tripdata_{start:%Y-%m}.parquet",
        filters=[("tpep_pickup_datetime", ">=", start), ("tpep_pickup_datetime", "<", end)],
        read_dictionary=["store_and_fwd_flag"],
    )
    trips.rename(columns=NAMES, inplace=True)
    trips["trip_date"] = trips.pickup_datetime.dt.normalize()
    yield from checked(trips, "pickup_datetime")


@daily_asset("validated.trips", "raw.trips", KEY + DETAILS)
def validated_trips(trips: pd.DataFrame) -> Iterator:
    trips["duration_seconds"] = (trips.dropoff_datetime - trips.pickup_datetime).dt.total_seconds()
    plausible = trips.duration_seconds.between(0, 86_400) & trips.trip_distance.between(0, 500)
    yield from checked(trips[plausible & (trips.total_amount >= 0)].drop_duplicates(KEY), "pickup_location_id")


@daily_asset(
    "reports.zone_daily",
    "validated.trips",
    ["pickup_location_id", "fare_amount", "tip_amount", "total_amount"],
)
def zone_daily(trips: pd.DataFrame) -> Iterator:
    zones = pd.read_csv("landing/trips/taxi_zone_lookup.csv", index_col="LocationID", keep_default_na=False)
    totals = trips.groupby(["trip_date", "pickup_location_id"], as_index=False).agg(
        **FARES, total_tip=("tip_amount", "sum"), total_amount=("total_amount", "sum")
    )
    names = zones[["Borough", "Zone"]].rename(columns=str.lower)
    yield from checked(totals.join(names, on="pickup_location_id"), "pickup_location_id")


@daily_asset("reports.payment_daily", "validated.trips", ["payment_type", "fare_amount"])
def payment_daily(trips: pd.DataFrame) -> Iterator:
    yield from checked(trips.groupby(["trip_date", "payment_type"], as_index=False).agg(**FARES), "payment_type")


defs = dg.Definitions(
    assets=[raw_trips, validated_trips, zone_daily, payment_daily],
    resources={"io_manager": DuckDBPandasIOManager(database="warehouse.duckdb")},
    executor=dg.in_process_executor,
)
