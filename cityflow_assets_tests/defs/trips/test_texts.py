"""Text columns of trips, some of which are stored only once a file has them."""

import random
from dataclasses import replace

import dagster as dg
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.definitions import defs
from cityflow_assets.defs.trips.tables import RAW_TRIPS
from cityflow_assets.orchestration.assets import table_asset
from cityflow_assets_tests.defs.trips.test_for_hire import high_volume
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import land_trips, materialize, query, trip, value

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
TEXTS = "store_and_fwd_flag, request_source, unreadable_value"


def month_with(month, flags, sources=(None,), **columns):
    rows = [(flag, source) for flag in flags for source in sources]
    return [
        trip(f"{month}-01 08:{index:02}", store_and_fwd_flag=flag, request_source=source, **columns)
        for index, (flag, source) in enumerate(rows)
    ]


def test_a_column_that_comes_later_changes_neither_the_types_nor_the_stored_rows():
    land_trips([trip(store_and_fwd_flag="N")])
    load("trips")
    before, january = query("describe raw.trips"), query("from raw.trips")
    assert {type for name, type, *_ in before if name in TEXTS.split(", ")} == {"VARCHAR"}

    land_trips(month_with("2024-02", ["*"], ["app"]), "2024-02")
    load("trips")
    assert query("describe raw.trips") == before
    assert query("from raw.trips where trip_date < '2024-02-01'") == january
    assert query(f"select {TEXTS} from raw.trips where trip_date = '2024-02-01'") == [("*", "app", None)]


@pytest.mark.parametrize("seed", range(2))
def test_months_that_load_side_by_side_keep_every_text(seed):
    pick, expected = random.Random(seed), []
    for month in ("2024-01", "2024-02", "2024-03", "2024-04"):
        flags = pick.choice([["N", "Y"], [None, "N"], ["n", " ", ""], ["*", "N", "it's"]])
        rows = month_with(month, flags, pick.choice([[None], ["", None], ["app", None]]))
        if pick.random() < 0.5:
            rows = [{name: each for name, each in row.items() if name != "request_source"} for row in rows]
        land_trips(rows, month)
        expected += [(row["store_and_fwd_flag"], row.get("request_source"), None) for row in rows]
    load("trips")
    assert query(f"select {TEXTS} from raw.trips order by trip_date, source_row") == expected


def test_one_taxi_types_unusual_text_is_kept_beside_anothers_usual_text_and_in_strays():
    land_trips(month_with("2024-01", ["Y"]))
    land_trips([*month_with("2024-01", ["N"]), *month_with("2023-12", ["1"])], taxi_type="green")
    land_trips([high_volume(wav_match_flag="maybe", wav_request_flag="Y")], taxi_type="fhvhv")
    load("trips")
    assert query("select store_and_fwd_flag, wav_match_flag, wav_request_flag from raw.trips order by taxi_type") == [
        (None, "maybe", "Y"),
        ("N", None, None),
        ("Y", None, None),
    ]
    assert value("select store_and_fwd_flag from raw.stray_trips") == "1"


@pytest.mark.parametrize(("statistics", "tip"), [(True, 1e12), (True, -1e12), (True, float("inf")), (False, 1e12)])
def test_an_unreadable_value_is_found_in_any_row_group_and_beside_nan(statistics, tip):
    tips = [0.0, float("nan"), 40_000.0, 0.0, float("nan"), tip]
    rows = [trip(f"2024-01-01 0{hour}:00", tip_amount=each) for hour, each in enumerate(tips)]
    pq.write_table(pa.Table.from_pylist(rows), land_trips(rows), row_group_size=2, write_statistics=statistics)
    load("trips")
    assert query("select source_row, reason from validated.rejected_trips") == [(6, "unreadable_value")]


def test_an_asset_gets_plain_text():
    received = []

    @table_asset(replace(RAW_TRIPS, name="reports.copy", checks=()), group="own", inputs={"trips": RAW_TRIPS})
    def copy(trips: pd.DataFrame):
        received.extend(trips["store_and_fwd_flag"].fillna("none").str.lower())
        return trips[["trip_date", "taxi_type", "source_row"]]

    land_trips(month_with("2024-01", ["N", None]))
    load("trips")
    definitions = dg.Definitions.merge(defs(), dg.Definitions(assets=[copy]))
    assert materialize("reports/copy", "2024-01-01", definitions=definitions).success
    assert sorted(received) == ["n", "none"]
    assert value("select count(store_and_fwd_flag) from raw.trips") == 1 and len(query("from reports.copy")) == 2
