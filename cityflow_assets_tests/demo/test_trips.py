import csv
import os
import zipfile
from datetime import date
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
import shapefile

from cityflow_assets.demo import trips
from cityflow_assets.demo.trips import MIN_ROWS, write_month
from cityflow_assets.demo.zones import write_zone_lookup, write_zone_shapes

JANUARY = date(2024, 1, 1)
TIMES = {
    "yellow": ("tpep_pickup_datetime", "tpep_dropoff_datetime"),
    "green": ("lpep_pickup_datetime", "lpep_dropoff_datetime"),
    "fhvhv": ("pickup_datetime", "dropoff_datetime"),
    "fhv": ("pickup_datetime", "dropOff_datetime"),
}


def ask(path, sql):
    pickup, dropoff = TIMES[path.name.split("_")[0]]
    source = f"select *, {pickup} as pickup, {dropoff} as dropoff from read_parquet($1, file_row_number = true)"
    return duckdb.connect().execute(f"with trips as ({source}) {sql}", [str(path)]).fetchone()


@pytest.mark.parametrize("taxi_type", TIMES)
@pytest.mark.parametrize(("month", "days"), [(date(2024, 2, 1), 29), (date(2025, 3, 1), 31), (date(2025, 11, 1), 30)])
def test_the_smallest_month_has_every_day_and_every_fault_of_time(tmp_path, taxi_type, month, days):
    path = write_month(tmp_path, taxi_type, month, MIN_ROWS, seed=days)

    assert [file.name for file in tmp_path.iterdir()] == [f"{taxi_type}_tripdata_{month:%Y-%m}.parquet"]
    assert pq.read_metadata(path).metadata[b"cityflow.synthetic"] == b"true"
    assert ask(
        path,
        f"""select count(*), count(distinct pickup::date) filter (date_trunc('month', pickup) = '{month}'),
            count_if(date_trunc('month', pickup) <> '{month}'), count_if(dropoff < pickup),
            count_if(dropoff - pickup > interval 24 hours) from trips""",
    ) == (MIN_ROWS, days, 1, 1, 1)


@pytest.mark.parametrize("taxi_type", ["yellow", "green"])
def test_a_small_month_has_an_absurd_distance_a_duplicate_and_paired_reversals(tmp_path, taxi_type):
    path = write_month(tmp_path, taxi_type, JANUARY, 500)

    far, duplicates, reversals, pairs = ask(
        path,
        """select (select count_if(trip_distance > 500) from trips), count_if(copies = 2 and total > 0),
            sum(negative), count_if(copies = 2 and total = 0)
        from (select count(*) as copies, sum(total_amount) as total, count_if(total_amount < 0) as negative
            from trips where trip_distance <= 500
            group by pickup, dropoff, PULocationID, DOLocationID, abs(fare_amount))""",
    )
    assert (far, duplicates) == (1, 1)
    assert reversals == pairs > 0


def test_a_month_of_several_row_groups_looks_like_taxi_traffic(tmp_path, monkeypatch):
    monkeypatch.setattr(trips, "ROW_GROUP_ROWS", 20_000)
    path = write_month(tmp_path, "yellow", JANUARY, 40_001)

    assert (pq.read_metadata(path).num_rows, pq.read_metadata(path).num_row_groups) == (40_001, 3)
    for claim in [
        "count_if(hour(pickup) = 18) > 5 * count_if(hour(pickup) = 4)",
        "count_if(dayname(pickup) = 'Thursday') > 1.1 * count_if(dayname(pickup) = 'Sunday')",
        "avg((PULocationID = 132)::int) between 0.04 and 0.06",
        "corr(abs(fare_amount), trip_distance) filter (trip_distance between 0.1 and 500) > 0.9",
        "list(distinct payment_type) filter (tip_amount > 0) = [1]",
        "avg((total_amount < 0)::int) between 0.01 and 0.014",
        "bool_and((payment_type = 0) = (passenger_count is null))",
        "min(file_row_number) filter (payment_type = 0) > max(file_row_number) filter (payment_type > 0)",
        "corr(file_row_number, epoch(pickup)) filter (payment_type > 0 and month(pickup) = 1 and "
        "year(pickup) = 2024) between 0.99 and 0.99999",
    ]:
        assert ask(path, f"select {claim} from trips") == (True,), claim


def test_the_seed_decides_the_file(tmp_path):
    first, again, other = (write_month(tmp_path, "green", JANUARY, 200, seed).read_bytes() for seed in (1, 1, 2))
    assert first == again != other


def test_too_few_rows_are_refused(tmp_path):
    with pytest.raises(ValueError, match="at least 100 rows"):
        write_month(tmp_path, "yellow", JANUARY, 99)


@pytest.mark.slow
@pytest.mark.skipif("CITYFLOW_REAL_DATA" not in os.environ, reason="needs the real files")
def test_columns_are_those_of_real_files(tmp_path):
    real = Path(os.environ["CITYFLOW_REAL_DATA"])
    green = pq.read_schema(write_month(tmp_path, "green", JANUARY, 100))
    assert set(green) == set(pq.read_schema(real / "tlc/green_tripdata_2024-01.parquet"))
    for name in ["yellow_tripdata_2025-01.parquet", "fhvhv_tripdata_2020-04.csv", "fhv_tripdata_2020-04.csv"]:
        taxi_type, _, month = Path(name).stem.split("_")
        made = pq.read_schema(write_month(tmp_path, taxi_type, date.fromisoformat(f"{month}-01"), 100))
        assert set(made.names) == set(duckdb.sql(f"from '{real / 'tlc-samples' / name}'").columns)


def test_the_lookup_and_the_shapes_describe_the_same_zones(tmp_path):
    lookup = list(csv.DictReader(write_zone_lookup(tmp_path).read_text().splitlines()))
    archive = write_zone_shapes(tmp_path)

    assert [int(row["LocationID"]) for row in lookup] == list(range(1, 266))
    real_names = [row["LocationID"] for row in lookup if "Synthetic" not in row["Zone"]]
    assert real_names == ["1", "132", "138", "264", "265"]
    with shapefile.Reader(archive) as shapes:
        assert [(str(r.LocationID), r.borough, r.zone) for r in shapes.records()] == [
            (row["LocationID"], row["Borough"], row["Zone"]) for row in lookup[:263]
        ]
        assert all(shapefile.is_cw(shape.points) for shape in shapes.shapes())
        assert list(shapes.bbox) == pytest.approx([913_000, 120_000, 1_067_000, 273_000], abs=10_000)
    assert b"Foot_US" in zipfile.Path(archive, "taxi_zones.prj").read_bytes()
