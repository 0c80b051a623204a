"""Loads synthetic files as large as the largest public ones: `python -m benchmarks.large_files`.

A yellow month of 2009, with coordinates, is set against the same trips with zones. Then a yearly archive of Citi Bike
rides is loaded, which holds one of its months twice.
"""

import argparse
import shutil
import sys
import zipfile
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyproj
import shapely

from benchmarks import harness
from benchmarks.harness import Measurement
from benchmarks.orders import BARE, CITYFLOW, ONE_EMPTY_ASSET, cells, timed
from cityflow_assets.core.days import month_days
from cityflow_assets.core.query import Query, parquet_rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.defs.zones.zone_map import LON_LAT, STATE_PLANE_FEET
from cityflow_assets.defs.zones.zone_shapes import shapes_by_zone
from cityflow_assets.demo import trips, zones
from cityflow_assets.store.connections import connect

MONTH = date(2009, 1, 1)
SPOTS_PER_ZONE = 9
RIDES_BY_MONTH = dict(zip(range(1, 13), (5, 5, 6, 8, 10, 10, 11, 12, 11, 10, 7, 5), strict=True))
"""In percent of the year."""
REPEATED_MONTH = 4
# A GPS fix lies up to 15 metres from its spot, so nearly every point is distinct.
NOISE = "create macro noisy(degrees, seed) as round(degrees + (hash(seed) % 1000 / 1000 - 0.5) * 3e-4, 6)"
# In the layout of 2009. Trips in the zones 264 and 265 have no position.
EARLY_TRIPS = Query("""
    select
        ['CMT', 'VTS'][VendorID] as vendor_name,
        tpep_pickup_datetime::varchar as Trip_Pickup_DateTime,
        tpep_dropoff_datetime::varchar as Trip_Dropoff_DateTime,
        passenger_count as Passenger_Count,
        trip_distance as Trip_Distance,
        coalesce(noisy(origin.longitude, (seed, 1)), 0) as Start_Lon,
        coalesce(noisy(origin.latitude, (seed, 2)), 0) as Start_Lat,
        RatecodeID::double as Rate_Code,
        (store_and_fwd_flag = 'Y')::double as store_and_forward,
        coalesce(noisy(destination.longitude, (seed, 3)), 0) as End_Lon,
        coalesce(noisy(destination.latitude, (seed, 4)), 0) as End_Lat,
        coalesce(['Credit', 'CASH', 'No Charge', 'Dispute'][payment_type], 'Cash') as Payment_Type,
        fare_amount as Fare_Amt,
        extra as surcharge,
        mta_tax,
        tip_amount as Tip_Amt,
        tolls_amount as Tolls_Amt,
        total_amount as Total_Amt
    from (select *, hash(tpep_pickup_datetime, tpep_dropoff_datetime, trip_distance) as seed from zoned_trips)
    left join spots as origin on origin.spot = PULocationID * $per_zone + (seed % $per_zone)::integer
    left join spots as destination on destination.spot = DOLocationID * $per_zone + (seed // 99 % $per_zone)::integer
""")
# In the newer layout, in no order, with every spot as a station. One ride in 300 is not docked at its end.
RIDES = Query("""
    with drawn as (
        select
            hash($first, ride) as seed,
            $first + to_milliseconds((hash(seed) % ($days::bigint * 86400000))::bigint) as started_at
        from range($rides) as rides(ride)
    )
    select
        printf('%016X', seed) as ride_id,
        if(seed % 2 = 0, 'classic_bike', 'electric_bike') as rideable_type,
        started_at,
        started_at + to_seconds((60 + seed % 1500)::bigint) as ended_at,
        'Synthetic St & ' || origin.spot || ' Ave' as start_station_name,
        origin.spot || '.10' as start_station_id,
        if(seed % 300 > 0, 'Synthetic St & ' || destination.spot || ' Ave', null) as end_station_name,
        if(seed % 300 > 0, destination.spot || '.10', null) as end_station_id,
        noisy(origin.longitude, (seed, 1)) as start_lng,
        noisy(origin.latitude, (seed, 2)) as start_lat,
        noisy(destination.longitude, (seed, 3)) as end_lng,
        noisy(destination.latitude, (seed, 4)) as end_lat,
        if(seed % 5 = 0, 'casual', 'member') as member_casual
    from drawn
    join spots as origin on origin.spot = $per_zone + (hash(seed, 5) % (263 * $per_zone))::integer
    join spots as destination on destination.spot = $per_zone + (hash(seed, 6) % (263 * $per_zone))::integer
""")


def spots_in(shapes: Path) -> pa.Table:
    """Places where journeys begin and end. Borders run along streets, so a third of each zone's are on its border."""
    random, numbers, points = np.random.default_rng(0), [], []
    for zone, shape in shapes_by_zone(shapes).items():
        area = shapely.geometry.shape(shape)
        on_border = shapely.line_interpolate_point(area.boundary, random.random(SPOTS_PER_ZONE // 3), normalized=True)
        around = shapely.points(random.uniform(area.bounds[:2], area.bounds[2:], (1000, 2)))
        own = [*on_border, *around[shapely.contains(area, around)]][:SPOTS_PER_ZONE]
        numbers += range(zone * SPOTS_PER_ZONE, zone * SPOTS_PER_ZONE + len(own))
        points += own
    to_degrees = pyproj.Transformer.from_crs(STATE_PLANE_FEET, LON_LAT, always_xy=True).transform
    longitudes, latitudes = to_degrees(*shapely.get_coordinates(points).T)
    return pa.table({"spot": numbers, "longitude": longitudes, "latitude": latitudes})


def write(rows: Query, shapes: Path, target: Path, options: str) -> Path:
    target.parent.mkdir(exist_ok=True)
    with connect(Settings.model_construct(memory_limit=2 * 10**9)) as db:
        db.execute(f"set enable_progress_bar = false; {NOISE}")
        given = rows.given(spots=spots_in(shapes), per_zone=SPOTS_PER_ZONE, target=str(target))
        given.run(db, inside=f"copy ({{}}) to $target ({options})")
    return target


def write_early_month(folder: Path, zoned: Path, shapes: Path) -> Path:
    rows = EARLY_TRIPS.given(zoned_trips=parquet_rows(zoned))
    options = f"format parquet, compression zstd, row_group_size {trips.ROW_GROUP_ROWS}"
    return write(rows, shapes, folder / "early" / zoned.name, options)


def write_year_of_rides(folder: Path, rides: int, shapes: Path) -> Path:
    path = folder / "synthetic-2023-citibike-tripdata.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, share in RIDES_BY_MONTH.items():
            first = date(2023, number, 1)
            rows = RIDES.given(first=first, days=len(month_days(first)), rides=rides * share // 100)
            month = write(rows, shapes, folder / f"{first:%Y%m}-citibike-tripdata.csv", "header")
            archive.write(month, f"{number}_{first:%B}/{month.name}")
            if number == REPEATED_MONTH:
                archive.write(month, month.name)
            month.unlink()
    return path


def load(pipeline: str, file: Path, shapes: Path, table: str, runs: int) -> tuple[Measurement, int]:
    """What the load takes, and the rows that the table then has."""
    results = []
    for _ in range(runs):
        with harness.fresh_home() as home:
            shutil.copyfile(shapes, home / "landing" / "trips" / "taxi_zones.zip")
            (home / "landing" / pipeline).mkdir(exist_ok=True)
            (home / "landing" / pipeline / file.name).hardlink_to(file)
            results.append(harness.measure([[CITYFLOW, "run", pipeline]], home, {"CITYFLOW_HOME": str(home)}))
            with duckdb.connect(home / "warehouse.duckdb", read_only=True) as db:
                ((rows,),) = db.table(table).count("*").fetchall()
    return harness.typical(results), rows


def table_of(loads: Sequence[tuple[str, Measurement, int]]) -> str:
    rows = ([name, f"{count:,}", *cells(result)] for name, result, count in loads)
    return harness.markdown_table(["synthetic file", "validated rows", "time", "memory"], rows)


def coordinates_against_zones(folder: Path, rows: int, shapes: Path, runs: int) -> str:
    zoned = trips.write_month(folder, "yellow", MONTH, rows)
    files = (zoned, write_early_month(folder, zoned, shapes))
    today, early = (load("trips", file, shapes, "validated.trips", runs) for file in files)
    loads = [(f"{rows:,} trips with zones", *today), ("the same with coordinates", *early)]
    return f"{table_of(loads)}\n\nCoordinates take {early[0].seconds / today[0].seconds:.1f} times as long."


def year_of_rides(folder: Path, rides: int, shapes: Path, runs: int) -> str:
    archive = write_year_of_rides(folder, rides, shapes)
    result, count = load("bikes", archive, shapes, "validated.bike_trips", runs)
    shutil.unpack_archive(archive, folder / "rides")
    bare = timed([sys.executable, "-c", BARE, folder / "rides" / "**" / "*.csv"], runs)
    start_up = timed([sys.executable, "-c", ONE_EMPTY_ASSET], runs)
    return (
        f"{table_of([(f'a yearly archive of {rides:,} rides, with one month twice', result, count)])}\n\n"
        f"Less Dagster's start-up, that is {(result.seconds - start_up.seconds) / bare.seconds:.1f} times the "
        f"{bare.seconds:.1f} s that DuckDB's `read_csv` takes to put the unpacked files into a table."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=14_000_000)
    parser.add_argument("--rides", type=int, default=20_000_000)
    parser.add_argument("--shapes", type=Path, help="TLC's taxi_zones.zip, in place of the simpler synthetic one")
    parser.add_argument("--runs", type=int, default=1, help="the median time and the highest memory are shown")
    parser.add_argument("--only", choices=["trips", "bikes"])
    options = parser.parse_args()
    harness.compile_cityflow()
    print(harness.hardware())
    with harness.work_folder("large-") as folder:
        shapes = options.shapes or zones.write_zone_shapes(folder)
        if options.only != "bikes":
            print(f"\n{coordinates_against_zones(folder, options.trips, shapes, options.runs)}", flush=True)
        if options.only != "trips":
            print(f"\n{year_of_rides(folder, options.rides, shapes, options.runs)}")


if __name__ == "__main__":
    main()
