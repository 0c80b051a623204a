"""TLC's early files, on made-up rows."""

import csv
import gzip
import json
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Query, records
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.names import ZONE_SHAPES
from cityflow_assets.defs.trips.sources import TripFiles, zone_file
from cityflow_assets.defs.trips.tables import RAW_TRIPS
from cityflow_assets.defs.trips.trip_file import TripFile
from cityflow_assets.defs.zones import placing
from cityflow_assets.demo import zones
from cityflow_assets.demo.zones import JFK, LA_GUARDIA, NEWARK, OUTSIDE, UNKNOWN, write_zone_shapes
from cityflow_assets.store.connections import scratch
from cityflow_assets.stores import open_store
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, value

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
AT = {JFK: (-73.79, 40.645), LA_GUARDIA: (-73.875, 40.776), OUTSIDE: (-70.0, 39.0), None: (0.0, 0.0)}
HEADERS = {
    2009: "vendor_name,Trip_Pickup_DateTime,Trip_Dropoff_DateTime,Trip_Distance,Start_Lon,Start_Lat,Rate_Code,"
    "store_and_forward,End_Lon,End_Lat,Payment_Type,Fare_Amt,surcharge,Tip_Amt,Tolls_Amt,Total_Amt",
    2010: "vendor_id,pickup_datetime,dropoff_datetime,trip_distance,pickup_longitude,pickup_latitude,rate_code,"
    "store_and_fwd_flag,dropoff_longitude,dropoff_latitude,payment_type,fare_amount,surcharge,tip_amount,"
    "tolls_amount,total_amount",
    2015: "VendorID,tpep_pickup_datetime,tpep_dropoff_datetime,trip_distance,pickup_longitude,pickup_latitude,"
    "RateCodeID,store_and_fwd_flag,dropoff_longitude,dropoff_latitude,payment_type,fare_amount,extra,tip_amount,"
    "tolls_amount,total_amount",
}


def early_trip(day="2009-01-05", origin=JFK, destination=LA_GUARDIA, vendor="VTS", paid="CASH", flag=None, tip=1.0):
    times = (f"{day} 08:00:00", f"{day} 08:20:00")
    return [vendor, *times, 9.5, *AT[origin], "1", flag, *AT[destination], paid, 0.1 + 8.7, 0.5, tip, 2.0, 12.3]


def land(rows, name="yellow_tripdata_2009-01.csv", headers=HEADERS[2009]):
    path = load_settings().landing("trips") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        table = pa.table(dict(zip(headers.split(","), map(list, zip(*rows, strict=True)), strict=True)))
        pq.write_table(table, path, row_group_size=100)
    else:
        with (gzip.open if name.endswith(".gz") else open)(path, "wt", newline="") as file:
            csv.writer(file).writerows([headers.split(","), [], *rows])


def the_file():
    files = TripFiles().reviewed(load_settings(), Ledger()).judge.files()
    (file,) = (TripFile(file, *subject) for subject, file in files.items() if isinstance(subject, tuple))
    return file


def read(*columns):
    rows = the_file().rows_with_zones(zone_file(load_settings(), ZONE_SHAPES))
    with scratch() as db:
        return Query(f"select {', '.join(columns)} from read order by source_row", read=rows).run(db).fetchall()


@pytest.fixture
def shapes(home):
    return write_zone_shapes(home / "landing/trips")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
@pytest.mark.parametrize("year", HEADERS)
def test_each_layout_and_format_gives_the_same_row(shapes, year, suffix):
    codes = {"vendor": 2, "paid": 2, "flag": "Y"} if year == 2015 else {"flag": 1.0}
    land([early_trip(f"{year}-01-05", **codes)], f"yellow_tripdata_{year}-01.{suffix}", HEADERS[year])
    assert the_file().warnings() == []
    assert the_file().survey["staged"] == (suffix != "parquet")
    assert read("pickup_datetime", "vendor_id", "payment_type", "rate_code_id", "store_and_fwd_flag") == [
        (datetime(year, 1, 5, 8), 2, 2, 1, "Y")
    ]
    assert read("fare_amount", "extra", "tip_amount", "tolls_amount", "total_amount") == [
        tuple(map(Decimal, ("8.8", "0.5", "1", "2", "12.3")))
    ]
    assert read("pickup_location_id", "dropoff_location_id", "pickup_longitude", "dropoff_latitude") == [
        (JFK, LA_GUARDIA, AT[JFK][0], AT[LA_GUARDIA][1])
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_words_become_todays_codes(shapes, suffix):
    words = {1: ["CRD", "Cre", "CREDIT"], 2: ["CSH", "Cas", "Cash"], 3: ["No Charge", "NOC", "No "], 4: ["Dispute"]}
    paid = [(word, code) for code, spellings in (words | {5: ["UNK"], None: ["NA ", ""]}).items() for word in spellings]
    vendors = [("CMT", 1), ("vts", 2), ("DDS", 3), ("other", None)]
    rows = [*(early_trip(paid=word, flag="0") for word, _ in paid), *(early_trip(vendor=word) for word, _ in vendors)]
    land(rows, f"yellow_tripdata_2009-01.{suffix}")
    assert read("payment_type", "store_and_fwd_flag")[: len(paid)] == [(code, "N") for _, code in paid]
    assert read("vendor_id")[len(paid) :] == [(code,) for _, code in vendors]
    assert set(read("unreadable_value")) == {(None,)}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_amount_that_fits_no_type_is_shown(shapes, suffix):
    land([early_trip(), early_trip(tip=2e7)], f"yellow_tripdata_2009-01.{suffix}")
    assert read("tip_amount", "unreadable_value") == [(1, None), (None, "tip_amount: 20000000.0")]


def test_times_in_another_spelling_go_through_the_reader(shapes):
    land([early_trip("01/25/2009")], "yellow_tripdata_2009-01.parquet")
    assert read("pickup_datetime", "pickup_location_id") == [(datetime(2009, 1, 25, 8), JFK)]


def test_every_row_gets_its_own_zones_across_blocks_batches_and_row_groups(shapes, monkeypatch):
    monkeypatch.setattr(placing, "BATCH_ROWS", 75)
    ends = [([*AT][row % 7 % 4], [*AT][row % 11 % 4]) for row in range(1001)]
    land([early_trip(origin=origin, destination=to) for origin, to in ends], "yellow_tripdata_2009-01.parquet")
    assert read("pickup_location_id", "dropoff_location_id") == ends


def test_a_missing_coordinate_column_is_named(shapes):
    land([early_trip()], headers=HEADERS[2009].replace("End_Lat", "other"))
    with pytest.raises(BadData, match="no column for dropoff_latitude"):
        read("*")


def test_coordinates_are_stored_beside_months_without_them(shapes):
    def stored():
        with open_store(load_settings()).read() as db:
            return [row["pickup_longitude"] for row in records(Batch().rows(RAW_TRIPS).run(db))]

    land_trips(daily_trips(days=[1], per_day=1))
    cityflow("run", "trips")
    assert stored() == [None]

    land([early_trip(), early_trip(origin=None, destination=OUTSIDE), early_trip("2008-12-31")])
    green = HEADERS[2015].replace("tpep", "lpep")
    land([early_trip(origin=LA_GUARDIA, destination=JFK, paid=1)], "green_tripdata_2009-01.csv", green)
    land_trips(daily_trips("2024-02", days=[1], per_day=1), "2024-02")
    assert "2024-01-01" not in cityflow("run", "trips")
    ends = "pickup_location_id, dropoff_location_id"
    assert query(f"select {ends}, payment_type_name from validated.trips where year(trip_date) = 2009 order by 1") == [
        (JFK, LA_GUARDIA, "cash"),
        (LA_GUARDIA, JFK, "credit_card"),
        (UNKNOWN, OUTSIDE, "cash"),
    ]
    assert query(f"select {ends}, pickup_longitude from raw.stray_trips") == [(JFK, LA_GUARDIA, AT[JFK][0])]
    assert sorted(stored(), key=str) == [AT[JFK][0], AT[LA_GUARDIA][0], 0, None, None]


def test_without_the_shapes_a_month_stops_until_they_can_be_downloaded(tmp_path, monkeypatch):
    land([early_trip()])
    error = cityflow("run", "trips", exit_code=1)
    assert "yellow_tripdata_2009-01.csv has coordinates" in error
    assert ZONE_SHAPES in error
    assert value("select count(*) from raw.trips") == 0
    write_zone_shapes(tmp_path / "misc")
    with serve(tmp_path) as server:
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        cityflow("run", "trips")
    assert value("select pickup_location_id from validated.trips") == JFK
    assert "nothing to do" in cityflow("run", "trips")


def test_new_shapes_make_only_months_with_coordinates_stale(shapes, monkeypatch):
    land([early_trip()])
    land_trips(daily_trips("2009-02", days=[1]), "2009-02")
    load("trips")
    swapped = {JFK: NEWARK, NEWARK: JFK}
    areas = [(borough, [swapped.get(zone, zone) for zone in ids], corners) for borough, ids, corners in zones.AREAS]
    monkeypatch.setattr(zones, "AREAS", areas)
    write_zone_shapes(shapes.parent)
    assert json.loads(cityflow("status", "--json"))["trips"]["stale_days"] == ["2009-01-05"]
    load("trips")
    assert value("select pickup_location_id from validated.trips where trip_date = '2009-01-05'") == NEWARK
