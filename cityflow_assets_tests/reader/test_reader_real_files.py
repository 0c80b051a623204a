"""Public files as they were really saved. These run when CITYFLOW_REAL_DATA names their folder."""

import os
from datetime import datetime
from pathlib import Path

import duckdb
import pytest

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.layout import Field, Layout
from cityflow_assets.reader.stage import stage

REAL_DATA = os.environ.get("CITYFLOW_REAL_DATA", "")
pytestmark = pytest.mark.skipif(not REAL_DATA, reason="CITYFLOW_REAL_DATA is not set")

RIDES = Layout([Field("started_at", "TIMESTAMP", ("starttime",)), Field("end_station_id", "VARCHAR")])


def summarise(folder, name, layout, figures):
    stage(Path(REAL_DATA, name), layout, folder / "staged.parquet")
    table = duckdb.read_parquet(str(folder / "staged.parquet"))
    problems, *result = table.aggregate(f"count(problem), {figures}").fetchall()[0]
    assert problems == 0
    return result


@pytest.mark.parametrize(
    ("name", "amount", "days"),
    [
        ("supermarket_sales - Sheet1.csv", "322966.7490", 89),
        ("Sample - Superstore.csv", "2297200.8603", 1237),
        ("Aracaju.xlsx", "3076.2100", 3),
    ],
)
def test_retail(tmp_path, name, amount, days):
    fields = [
        Field("total", "DECIMAL(18,4)", ("sales", "vendas")),
        Field("date", "DATE", ("order date", "data")),
    ]
    figures = "sum(total)::varchar, count(distinct date)"
    assert summarise(tmp_path, f"retail/{name}", Layout(fields), figures) == [amount, days]


def test_bikes(tmp_path):
    figures = "count(started_at), count(*) - count(end_station_id)"
    assert summarise(tmp_path, "bikes/JC-202004-citibike-tripdata.csv", RIDES, figures) == [9268, 0]
    assert summarise(tmp_path, "bikes/JC-202102-citibike-tripdata.csv", RIDES, figures) == [4881, 68]
    with pytest.raises(BadData, match="dates are lost"):
        summarise(tmp_path, "bikes/JC-202001-dates-lost.csv", RIDES, figures)


@pytest.mark.parametrize(("member", "width"), [("*.csv", 6), ("*.tsv", 7), ("payment-data.txt", 0)])
def test_tolls(tmp_path, member, width):
    fields = [Field("row_id", "INTEGER", span=(0, 6)), Field("passed_at", "TIMESTAMP", span=(7, 31))]
    fields += [Field(f"column_{position}", "VARCHAR") for position in range(2, width)]
    layout = Layout(fields, header=False, member=member)
    figures = "count(distinct row_id), arg_min(passed_at, row_id)"
    assert summarise(tmp_path, "tolls/tolldata.tgz", layout, figures) == [
        10_000,
        datetime(2021, 8, 19, 21, 54, 38),
    ]


@pytest.mark.parametrize(("name", "rows"), [("green_tripdata_2016-07", 98), ("yellow_tripdata_2016-07", 99)])
def test_old_trip_files(tmp_path, name, rows):
    layout = Layout([Field("pu_location_id", "SMALLINT"), Field("total_amount", "DECIMAL(12,2)")])
    assert summarise(tmp_path, f"tlc-samples/{name}.csv", layout, "count(total_amount)") == [rows]
