"""Synthetic trips of several types, for the tests of the reports."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.trips import write_month
from cityflow_assets.demo.zones import write_zone_lookup, write_zone_shapes
from cityflow_assets_tests.support import cityflow


def land_fleet(home):
    """January 2024 of yellow, green and fhv, and a few February days of yellow, with zones."""
    folder = home / "landing" / "trips"
    write_month(folder, "yellow", date(2024, 1, 1), 6000)
    write_month(folder, "yellow", date(2024, 2, 1), 3000)
    write_month(folder, "green", date(2024, 1, 1), 3000)
    pickups = [datetime(2024, 1, 1) + timedelta(hours=hours) for hours in range(0, 31 * 24, 2)]
    fhv = {
        "dispatching_base_num": ["B00001", "B00001", "<b>BASE</b>"] * (len(pickups) // 3),
        "pickup_datetime": pickups,
        "PUlocationID": [None, 132] * (len(pickups) // 2),
    }
    pq.write_table(pa.table(fhv), folder / "fhv_tripdata_2024-01.parquet")
    write_zone_lookup(folder)
    write_zone_shapes(folder)


def load_fleet():
    land_fleet(load_settings().home)
    cityflow("run", "trips", "--to", "2024-02-06")
