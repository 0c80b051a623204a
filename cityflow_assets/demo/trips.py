"""Synthetic months of trips in the shape of TLC's files, faults included."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cityflow_assets.core.days import NEW_YORK
from cityflow_assets.core.files import replacing
from cityflow_assets.demo.zones import AIRPORTS, AREAS, JFK, LA_GUARDIA, OUTSIDE, UNKNOWN

MIN_ROWS = 100  # Room for a good trip on every day and one fault of each kind.
ROW_GROUP_ROWS = 2**20
HOUR, DAY = 3600, 86400

# Relative demand from midnight to 23:00, and from Monday to Sunday.
HOURLY = [27, 18, 13, 8, 6, 6, 14, 28, 40, 44, 47, 51, 55, 57, 62, 64, 64, 70, 72, 62, 54, 54, 48, 37]
DAILY = [85, 97, 103, 112, 106, 110, 89]


@dataclass(frozen=True)
class Fleet:
    demand: list[float]  # Relative, for each of AREAS.
    flex_share: float = 0
    reversal_rate: float = 0
    absurd_distance_rate: float = 0


FLEETS = {
    "yellow": Fleet([0.3, 1, 1.5, 89, 0.01, 0.1, 4.9, 3], 0.047, 0.012, 1e-5),
    "green": Fleet([2, 14, 25, 58, 0.05, 0.05, 0.4, 0.5], 0.06, 0.003, 8e-4),
    "fhvhv": Fleet([12, 26, 17, 39, 1.5, 0.5, 2, 2], 0, 1e-4, 1e-6),
    "fhv": Fleet([15, 30, 28, 17, 7, 0.5, 1.5, 1]),
}

Columns = dict[str, np.ndarray | pa.Array]


def write_month(folder: Path, taxi_type: str, month: date, rows: int, seed: int = 0) -> Path:
    """Write exactly `rows` synthetic trips under TLC's file name. Equal arguments give an equal file."""
    if rows < MIN_ROWS:
        raise ValueError(f"A synthetic month needs at least {MIN_ROWS} rows, not {rows}.")
    path = folder / f"{taxi_type}_tripdata_{month:%Y-%m}.parquet"
    row_groups = _row_groups(taxi_type, month.replace(day=1), rows, seed)
    group = next(row_groups)
    with replacing(path, durable=False) as draft, pq.ParquetWriter(draft, group.schema, compression="zstd") as writer:
        writer.write_table(group)
        for group in row_groups:
            writer.write_table(group)
    return path


def _row_groups(taxi_type: str, month: date, rows: int, seed: int) -> Iterator[pa.Table]:
    rng = np.random.default_rng([seed, month.toordinal(), *taxi_type.encode()])
    edges = np.linspace(0, rows, math.ceil(rows / ROW_GROUP_ROWS) + 1).astype(int)
    for start, size in zip(edges, np.diff(edges), strict=False):
        trips = _Trips(rng, FLEETS[taxi_type], month, size, start / rows, (start + size) / rows)
        layout = {"fhvhv": _fhvhv_columns, "fhv": _fhv_columns}.get(taxi_type)
        columns = layout(trips) if layout else _taxi_columns(trips, taxi_type)
        yield pa.table(columns, metadata={"cityflow.synthetic": "true"})


class _Trips:
    """What every layout has in common, for the rows between two fractions of the file.

    A faulty row is an altered copy of the good trip before it, so faults never empty a day.
    """

    def __init__(
        self, rng: np.random.Generator, fleet: Fleet, month: date, size: int, start: float, end: float
    ) -> None:
        self.rng, self.month, self.size = rng, month, size
        rates = {"stray": 6e-6, "backwards": 2e-5, "endless": 5e-6, "duplicate": 1e-5}
        rates |= {"far": fleet.absurd_distance_rate, "reversed": fleet.reversal_rate}
        counts = {fault: math.ceil(rate * size) for fault, rate in rates.items()}
        self.good = size - sum(counts.values()) - counts["reversed"]
        originals = rng.choice(self.good, sum(counts.values()), replace=False)
        faults = np.repeat(list(counts), list(counts.values()))
        copies = np.ones(self.good, int)
        copies[originals] += np.where(faults == "reversed", 2, 1)
        self.original = np.repeat(np.arange(self.good), copies)
        at = {fault: (copies.cumsum() - copies)[originals[faults == fault]] + 1 for fault in counts}

        # As in TLC's files, metered trips run through the month hour by hour, then flex fares do.
        position = start + (end - start) * (self.original + 0.5) / self.good
        metered_share = 1 - fleet.flex_share
        self.flex = position > metered_share
        progress = position / metered_share
        progress[self.flex] = (position[self.flex] - metered_share) / fleet.flex_share
        clock, demand = _hours(month)
        pickup = np.searchsorted(demand, progress) * HOUR + self.uniform(0, HOUR).astype(int)

        zones, shares = _zone_shares(fleet)
        self.origin, self.destination = self.pick(zones, shares), self.pick(zones, shares)
        self.airport = np.isin(self.origin, [*AIRPORTS]) | np.isin(self.destination, [*AIRPORTS])
        miles = np.where(self.airport, self.around(13, 0.3), self.around(1.6, 0.75)).clip(max=90)
        self.seconds = (miles**0.75 * self.around(480, 0.3)).astype(int) + 30
        self.fare = 3 + 0.7 * np.round(miles * 5 + self.seconds / 150)
        self.miles = miles.round(2) * self.chance(0.98)

        self.seconds[at["backwards"]] = -rng.integers(1, 60, counts["backwards"])
        self.seconds[at["endless"]] += DAY + HOUR
        self.miles[at["far"]] = rng.uniform(1_000, 300_000, counts["far"]).round(2)
        self.seconds[np.r_[at["reversed"], at["reversed"] + 1]] += 1  # A trip of its own, not a duplicate.
        self.sign = np.ones(size)
        self.sign[at["reversed"]] = -1
        dropoff = (pickup + self.seconds).clip(min=0)
        self.pickup, self.dropoff = (clock[t // HOUR] + t % HOUR * 10**6 for t in (pickup, dropoff))
        shift = rng.choice([-32, 32, -5500], counts["stray"]).astype("timedelta64[D]")
        self.pickup[at["stray"]] += shift
        self.dropoff[at["stray"]] += shift

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, self.good)[self.original]

    def around(self, median: float, spread: float) -> np.ndarray:
        return self.rng.lognormal(math.log(median), spread, self.good)[self.original]

    def chance(self, probability: float) -> np.ndarray:
        return self.uniform(0, 1) < probability

    def pick(self, values: list, weights: list[float]) -> np.ndarray:
        bounds = np.cumsum(weights)
        return np.array(values)[np.searchsorted(bounds, self.uniform(0, bounds[-1]))]

    def text(self, weights: dict[str, float], missing: np.ndarray | None = None) -> pa.Array:
        indexes = pa.array(self.pick(list(range(len(weights))), list(weights.values())), mask=missing)
        return pa.array(list(weights), pa.large_string()).take(indexes)

    def money(self, dollars: np.ndarray | float) -> np.ndarray:
        return (dollars * self.sign).round(2) + 0.0  # Adding zero turns -0.0 into 0.0.


def _hours(month: date) -> tuple[np.ndarray, np.ndarray]:
    """The wall-clock time of each real hour since the month began, and the share of trips made by its end."""
    start = datetime(month.year, month.month, 1, tzinfo=NEW_YORK).timestamp()
    hours = [datetime.fromtimestamp(start + n * HOUR, NEW_YORK).replace(tzinfo=None) for n in range(34 * 24)]
    # The hours before 05:00 take the previous day's weight, so that Saturday night is busy after midnight too.
    weights = [HOURLY[t.hour] * DAILY[(t - timedelta(hours=5)).weekday()] for t in hours]
    demand = np.cumsum([weight for weight, t in zip(weights, hours, strict=True) if t.month == month.month])
    return np.array(hours, "datetime64[us]"), demand / demand[-1]


def _zone_shares(fleet: Fleet) -> tuple[list[int], list[float]]:
    shares = {UNKNOWN: 0.35, OUTSIDE: 0.1}
    for (_, zones, _), demand in zip(AREAS, fleet.demand, strict=True):
        # Busiest a third of the way up each area, with neighbours that differ.
        along = np.linspace(0, 1, len(zones))
        weights = np.exp(-6 * abs(along - 0.33)) * (1 + np.array(zones) * 7 % 5)
        shares |= dict(zip(zones, demand * weights / weights.sum(), strict=True))
    return list(shares), list(shares.values())


def _taxi_columns(trips: _Trips, taxi_type: str) -> Columns:
    yellow, flex = taxi_type == "yellow", trips.flex
    payment = trips.pick([1, 2, 3, 4], [82, 16, 0.6, 1.4]) * ~flex
    flat_rate = ((trips.origin == JFK) | (trips.destination == JFK)) & trips.chance(0.55)
    charges = {
        "fare_amount": np.where(flex, trips.fare * trips.uniform(0.8, 1.3), np.where(flat_rate, 70, trips.fare)),
        "extra": trips.pick([0, 1, 2.5, 3.5, 5], [42, 19, 24, 9, 6]) * ~flex,
        "mta_tax": 0.5,
        "tolls_amount": 6.94 * (trips.airport & trips.chance(0.5)),
        "improvement_surcharge": 1,
        "congestion_surcharge": (2.5 * trips.chance(0.92) if yellow else 2.75 * trips.chance(0.3)) * ~flex,
    }
    if yellow:
        name = "Airport_fee" if trips.month >= date(2023, 2, 1) else "airport_fee"
        charges[name] = 1.75 * (np.isin(trips.origin, [JFK, LA_GUARDIA]) & ~flex)
    if trips.month.year >= 2025:
        charges["cbd_congestion_fee"] = 0.75 * trips.chance(0.7 if yellow else 0.1)
    tip_rate = trips.pick([0, 0.1, 0.15, 0.2, 0.25, 0.3], [5, 12, 14, 55, 10, 4])
    charges["tip_amount"] = sum(charges.values()) * tip_rate * (payment == 1)
    amounts = {name: trips.money(dollars) for name, dollars in charges.items()}
    amounts["total_amount"] = np.round(sum(amounts.values()), 2)
    # Some paid flex fares carry a negative fare and a positive total.
    amounts["fare_amount"][flex & trips.chance(0.014)] *= -1

    prefix = "tpep" if yellow else "lpep"
    columns: Columns = {
        "VendorID": trips.pick([1, 2], [1, 3]).astype("int32"),
        f"{prefix}_pickup_datetime": trips.pickup,
        f"{prefix}_dropoff_datetime": trips.dropoff,
        "passenger_count": pa.array(trips.pick([*range(7)], [1, 77, 14, 3.3, 2, 1.2, 0.8]), mask=flex),
        "trip_distance": trips.miles,
        "RatecodeID": pa.array(1 + flat_rate, mask=flex),
        "store_and_fwd_flag": trips.text({"N": 99.6, "Y": 0.4}, flex),
        "PULocationID": trips.origin.astype("int32"),
        "DOLocationID": trips.destination.astype("int32"),
        "payment_type": pa.array(payment, mask=None if yellow else flex),
    }
    for name, dollars in amounts.items():
        metered_only = name.lower() in ("congestion_surcharge", "airport_fee")
        columns[name] = pa.array(dollars, mask=flex if metered_only else None)
    if not yellow:
        columns["ehail_fee"] = pa.nulls(trips.size, pa.float64())
        columns["trip_type"] = pa.array(trips.pick([1, 2], [96, 4]), mask=flex)
    return columns


def _fhvhv_columns(trips: _Trips) -> Columns:
    fare = trips.fare * trips.around(1.2, 0.2)
    wait = trips.around(240, 0.5).astype("timedelta64[s]")
    base = trips.text({"B90001": 73, "B90002": 27})
    flags = ["shared_request", "shared_match", "access_a_ride", "wav_request", "wav_match"]
    return {
        "hvfhs_license_num": trips.text({"HV0003": 73, "HV0005": 27}),
        "dispatching_base_num": base,
        "originating_base_num": base,
        "request_datetime": trips.pickup - wait,
        "on_scene_datetime": pa.array(trips.pickup - wait // 4, mask=trips.chance(0.27)),
        "pickup_datetime": trips.pickup,
        "dropoff_datetime": trips.dropoff,
        "PULocationID": trips.origin.astype("int32"),
        "DOLocationID": trips.destination.astype("int32"),
        "trip_miles": trips.miles,
        "trip_time": abs(trips.seconds),
        "base_passenger_fare": trips.money(fare),
        "tolls": trips.money(6.94 * (trips.airport & trips.chance(0.5))),
        "bcf": trips.money(fare * 0.0275),
        "sales_tax": trips.money(fare * 0.08875),
        "congestion_surcharge": trips.money(2.75 * trips.chance(0.4)),
        "airport_fee": trips.money(2.5 * trips.airport),
        "tips": trips.money(np.round(fare * 0.2) * trips.chance(0.2)),
        "driver_pay": trips.money(fare * 0.72),
        **{f"{flag}_flag": trips.text({"N": 98, "Y": 2}) for flag in flags},
        **({"cbd_congestion_fee": trips.money(1.5 * trips.chance(0.35))} if trips.month.year >= 2025 else {}),
    }


def _fhv_columns(trips: _Trips) -> Columns:
    base = trips.text({f"B9{rank:04}": 1 / rank for rank in range(1, 400)})
    return {
        "dispatching_base_num": base,
        "pickup_datetime": trips.pickup,
        "dropOff_datetime": trips.dropoff,
        "PUlocationID": pa.array(trips.origin.astype(float), mask=trips.chance(0.78)),
        "DOlocationID": pa.array(trips.destination.astype(float), mask=trips.chance(0.16)),
        "SR_Flag": pa.nulls(trips.size),
        "Affiliated_base_number": base,
    }
