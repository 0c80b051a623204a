from datetime import datetime
from decimal import Decimal

import pytest

from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import daily_trips, land_trips, query, snapshot, value

EIGHT, NINE = datetime(2024, 1, 1, 8), datetime(2024, 1, 1, 9)


def high_volume(**changes):
    return {
        "hvfhs_license_num": "HV0003", "dispatching_base_num": "B03404", "pickup_datetime": EIGHT,
        "dropoff_datetime": NINE, "PULocationID": 10, "DOLocationID": 20, "trip_miles": 3.5,
        "base_passenger_fare": 20.0, "tolls": 1.0, "bcf": 0.5, "sales_tax": 2.0, "congestion_surcharge": 2.75,
        "airport_fee": None, "tips": 4.0, "driver_pay": 15.0, "cbd_congestion_fee": 1.5,
    } | changes  # fmt: skip


def dispatched(**changes):
    return {
        "dispatching_base_num": "b00001 ", "pickup_datetime": EIGHT, "dropOff_datetime": None,
        "PUlocationID": None, "DOlocationID": None, "SR_Flag": None,
    } | changes  # fmt: skip


def test_fhvhv_totals_are_what_the_passenger_paid_and_only_identical_rows_are_duplicates():
    rows = [high_volume(), high_volume(driver_pay=16.0), high_volume(), high_volume(hvfhs_license_num="HV0005")]
    land_trips(rows, taxi_type="fhvhv")
    load("trips")
    assert query("select source_row, reason from validated.rejected_trips") == [(3, "duplicate")]
    assert query("select company, fare_amount, total_amount from validated.trips order by source_row") == [
        (company, 20, Decimal("31.75")) for company in ("Uber", "Uber", "Lyft")
    ]


def test_fhv_rows_are_kept_without_money_or_dropoff_and_skew_no_average():
    placeholder = datetime(1989, 1, 1)
    rows = [dispatched(), dispatched(), dispatched(dropOff_datetime=placeholder), dispatched(dropOff_datetime=NINE)]
    land_trips(rows, taxi_type="fhv")
    land_trips(daily_trips(days=[1]))
    load("trips")
    kept = "select company, duration_seconds from validated.trips where taxi_type = 'fhv' order by source_row"
    assert query(kept) == [
        ("B00001", None), ("B00001", None), ("B00001", None), ("B00001", 3600),
    ]  # fmt: skip
    assert query("select taxi_type, pickup_location_id, trip_count, avg_fare from reports.zone_daily order by 1") == [
        ("fhv", 264, 4, None),
        ("yellow", 10, 2, 10),
    ]


@pytest.mark.slow
def test_for_hire_months_join_stored_cab_months_without_touching_them():
    for month in ("2024-01", "2024-02"):
        land_trips(daily_trips(month, days=range(1, 32 if month == "2024-01" else 30)), month)
    load("trips")
    cabs = snapshot("reports")["reports.zone_daily"]
    land_trips([high_volume()], taxi_type="fhvhv")
    land_trips([dispatched(pickup_datetime=datetime(2024, 2, 1))], "2024-02", "fhv")
    load("trips")
    assert query("from reports.zone_daily where taxi_type = 'yellow' order by all") == cabs
    assert value("select sum(driver_pay) from raw.trips") == 15
    assert value("select count(company) from validated.trips") == 2


def test_an_fhvhv_refund_cancels_one_charge_and_leaves_the_other_trip():
    refund = high_volume(base_passenger_fare=-20.0, tolls=-1.0, tips=0.0)
    land_trips([high_volume(), high_volume(driver_pay=16.0), refund], taxi_type="fhvhv")
    load("trips")
    assert query("select source_row, reason from validated.rejected_trips order by 1") == [
        (1, "reversed"),
        (3, "reversal"),
    ]
    assert value("select source_row from validated.trips") == 2
