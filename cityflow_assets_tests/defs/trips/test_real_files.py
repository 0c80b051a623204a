"""TLC's own files against figures worked out independently. These run when CITYFLOW_REAL_DATA is set."""

import csv
import json
import random
from decimal import Decimal

import pytest

from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, materialize, query, snapshot, value

pytestmark = pytest.mark.usefixtures("unpublished")


@pytest.fixture
def expected(real_data):
    with (real_data.parent / "expected" / "trips.csv").open() as file:
        return {row.pop("file"): {name: Decimal(each) for name, each in row.items()} for row in csv.DictReader(file)}


def figures(name):
    taxi_type, _, month = name.split(".")[0].split("_")
    own = f"taxi_type = '{taxi_type}' and strftime(trip_date, '%Y-%m') = '{month}'"
    stray, raw = (
        value("select count(*) from raw.stray_trips where source_file = ?", name),
        value(f"select count(*) from raw.trips where {own}"),
    )
    (sums,) = query(
        f"select count(*), sum(fare_amount), sum(total_amount), sum(duration_seconds) from validated.trips where {own}"
    )
    return (
        {"file_rows": stray + raw, "stray": stray, "raw": raw}
        | dict(query(f"select reason, count(*) from validated.rejected_trips where {own} group by 1"))
        | dict(zip(("validated", "fare_amount", "total_amount", "duration_seconds"), sums, strict=True))
    )


def test_every_expected_figure_in_one_warehouse_loaded_in_any_order(real_data, expected):
    files = [next(real_data.glob(f"tlc*/{name}")) for name in expected]
    random.Random(1).shuffle(files)
    for start in range(3):
        load("trips", *files[start::3])
    for name, answers in expected.items():
        assert dict.fromkeys(answers, 0) | figures(name) == answers, name
    assert "nothing to do" in cityflow("run", "trips")


def test_days_in_any_order_equal_one_range_and_a_rerun_changes_nothing(real_data, tmp_path, monkeypatch):
    files = [real_data / "tlc" / "green_tripdata_2025-03.parquet", real_data / "tlc" / "taxi_zone_lookup.csv"]
    cityflow("run", "trips", *files)
    as_range = snapshot()
    assert materialize("group:trips", "2025-03-01", "2025-03-31").success
    assert snapshot() == as_range
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "by day"))
    for first, last in [(9, 9), (31, 31), (10, 30), (1, 1), (2, 8)]:  # The clocks change on the 9th.
        load("trips", *files, first=f"2025-03-{first:02}", last=f"2025-03-{last:02}")
    assert snapshot() == as_range


def test_files_with_coordinates_are_placed_in_zones(real_data):
    months = ("yellow_tripdata_2009-01", "yellow_tripdata_2010-01", "green_tripdata_2014-01", "yellow_tripdata_2015-01")
    files = [real_data / "tlc-samples" / f"{month}.csv" for month in months]
    assert "column" not in cityflow("run", "trips", *files, real_data / "tlc" / "taxi_zones.zip")
    lines = sum(bool(line.strip()) for file in files for line in file.read_text().splitlines()[1:])
    assert value("select count(*) from validated.trips where payment_type_name <> 'unknown'") == lines
    assert value("select bool_and((pickup_location_id is null) = (pickup_longitude = 0)) from raw.trips")
    first = "select pickup_location_id, total_amount from validated.trips where source_row = 1 order by trip_date"
    assert query(first)[0] == (148, Decimal("9.40"))


@pytest.mark.parametrize("taxi_type", ["fhv", "fhvhv"])
def test_no_for_hire_row_vanishes(real_data, taxi_type):
    file = real_data / "tlc-samples" / f"{taxi_type}_tripdata_2020-04.csv"
    assert "unknown column" not in cityflow("run", "trips", file)
    assert value("select sum(trip_count) from reports.zone_daily") == len(file.read_text().splitlines()) - 1


def test_only_new_years_day_2021_and_the_blizzard_are_unusual(real_data):
    files = sorted(real_data.glob("tlc/green_tripdata_*.parquet"))
    for batch in (files[1::2], files[::2]):
        load("trips", *batch)
    warnings = json.loads(cityflow("status", "--json"))["trips"]["warnings"]
    assert [each["days"] for each in warnings if each["check"] == "usual_row_count"] == [["2021-01-01", "2022-01-29"]]
