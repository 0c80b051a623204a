"""A month of 20 million trips takes twice as long if DuckDB plans it differently because other trips are stored."""

import json
from datetime import datetime

import pytest

from cityflow_assets.core.query import Query
from cityflow_assets.defs.trips.rules import rejected_trips
from cityflow_assets.defs.trips.tables import REJECTED_TRIPS
from cityflow_assets_tests.defs.trips.test_for_hire import high_volume
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import daily_trips, land_trips

pytestmark = pytest.mark.slow


def operators(plan):
    return [each for node in plan for each in (node["name"], *operators(node["children"]))]


def test_a_month_beside_others_scans_none_of_them_and_stores_no_more_rows_in_between(backend, monkeypatch):
    insert, plans = Query.insert, []

    def explaining(rows, db, table):
        if table == REJECTED_TRIPS.sql_name:
            plans.append(operators(json.loads(rows.run(db, inside="explain (format json) {}").fetchall()[0][1])))
        return insert(rows, db, table)

    def load_high_volume(month):
        start = datetime.fromisoformat(f"{month}-01 08:00")
        land_trips([high_volume(pickup_datetime=start, dropoff_datetime=start.replace(hour=9))] * 2, month, "fhvhv")
        load("trips")
        return plans[-1]

    monkeypatch.setattr(Query, "insert", explaining)
    alone = load_high_volume("2024-01")
    load_high_volume("2024-03")
    land_trips(daily_trips("2024-02"), "2024-02")
    load("trips")
    beside_others = load_high_volume("2024-02")
    assert {each.count("CTE") for each in plans} == {rejected_trips.text.count("as materialized")}
    assert {each for each in beside_others if "SCAN" in each} <= set(alone)
