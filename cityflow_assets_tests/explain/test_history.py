from datetime import date

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import deliver
from cityflow_assets_tests.explain.commands import history, orders, run
from cityflow_assets_tests.graph.folder import model, write
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query

pytestmark = pytest.mark.usefixtures("unpublished")


def brief(lines, *names):
    return [tuple(each[name] for name in names) for each in lines]


def test_each_delivery_has_its_reading_and_its_own_change():
    run("retail", orders("a.csv", "05,1,north,100", "05,2,north,5"), orders("b.csv", "05,1,south,7"))
    run("retail", orders("fixed.csv", "05,1,north,100", "05,2,north,5", "05,3,north,20"))
    deliver(orders("refund.csv", "05,1,north,-100"))
    run("retail", undo=3)
    assert brief(history(), "id", "file", "read_as", "replaces", "undoes", "row_change", "total_changes") == [
        (1, "a.csv", "addition", [], None, 2, {"amount": "105.0000"}),
        (2, "b.csv", "addition", [], None, 1, {"amount": "7.0000"}),
        (3, "fixed.csv", "correction", [1], None, 1, {"amount": "20.0000"}),
        (4, "refund.csv", "held", [], None, None, {}),
        (5, "fixed.csv", "mistake", [], 3, -1, {"amount": "-20.0000"}),
    ]
    printed = cityflow("history", "retail")
    assert all(text in printed for text in ("correction of 1", "undo of 3", "amount -20.00"))
    stored = "select id, file, read_as, row_change from meta.history where cause = 'delivery' order by id"
    assert query(stored) == [each for each in brief(history(), "id", "file", "read_as", "row_change") if each[0] != 4]


def test_files_of_one_name_and_day_that_are_loaded_at_once_share_their_figures():
    for store in ("north", "south"):
        deliver(orders("orders.csv", f"05,1,{store},100"))
    assert brief(history(), "row_change", "note") == [(None, "1 row in the file; no change recorded")] * 2
    run("retail")
    assert brief(history(), "row_change", "note") == [(None, "see 2"), (2, "together with 1")]


def test_a_setting_that_moves_rows_is_no_change_by_their_delivery(home, monkeypatch):
    write("landing/retail/a.csv", "date,order_id,store,amount\n02/01/2024,1,north,100\n")
    for order in ("day-first", "month-first"):
        monkeypatch.setenv("CITYFLOW_RETAIL__DATE_ORDER", order)
        run("retail")
    delivery, *rebuilds = (each for each in history() if each["first_day"] and each["row_change"] is not None)
    assert (delivery["row_change"], delivery["last_day"]) == (1, "2024-01-02")
    assert brief(rebuilds, "cause", "row_change") == [("file or its reading changed", 0)]


def test_a_rebuild_names_its_cause():
    write("lookups/rates.csv", "name,rate\na,2\n")
    for factor, rate in ((1, 2), (3, 2), (3, 5)):
        write("lookups/rates.csv", f"name,rate\na,{rate}\n")
        model("rated", f"select name, rate * {factor} as fare from lookups.rates", totals=["fare"])
        run()
    assert brief(history(), "table", "cause", "file", "total_changes") == [
        ("lookups.rates", "delivery", "rates.csv", {}),
        ("reports.rated", "first build", None, {"fare": 2}),
        ("reports.rated", "SQL or code changed", None, {"fare": 4}),
        ("lookups.rates", "delivery", "rates.csv", {}),
        ("reports.rated", "inputs changed", None, {"fare": 9}),
    ]
    assert len(history("lookups")) == 2
    assert "There is no pipeline" in cityflow("history", "lokups", exit_code=1)


@pytest.mark.slow
def test_trips_have_their_versions_and_settings_and_can_be_tied_to_their_file(home, monkeypatch):
    for fare in (10.0, 11.0):
        run("trips", land_trips(daily_trips(fare=fare), folder=home.parent))
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "400")
    run("trips")
    first, second, *rebuilds = history("trips")
    assert brief([first, second], "read_as", "row_change") == [("addition", 6), ("correction", 0)]
    assert second["total_changes"] == {"fare_amount": "6.00", "total_amount": "6.00"}
    assert {each["cause"] for each in rebuilds} == {"max_trip_miles changed from 500.0 to 400.0"}
    assert "reports.zone_daily" in {each["table"] for each in history("trips", "--all")}
    assert query(
        "select source_file, source_row from validated.trips join meta.loads"
        " on table_name = 'validated.trips' and day = trip_date and part = taxi_type where day = ? order by all",
        date(2024, 1, 2),
    ) == [("yellow_tripdata_2024-01.parquet", row) for row in (3, 4)]


def test_a_warehouse_of_an_earlier_release_shows_what_is_known():
    model("all_orders", "select count(*) as orders from validated.orders")
    run("retail", orders("a.csv", "05,1,north,100"))
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("drop table meta.history; alter table meta.loads drop column source_file")
    known = brief(history(), "id", "table", "row_change")
    assert known == [(1, None, None), (None, "raw.orders", None), (None, "reports.all_orders", None)]
    run("retail", undo=1)
    assert (2, -1) in brief(history("retail"), "id", "row_change")


def test_an_empty_folder_has_no_history(home):
    assert "Nothing has been delivered" in cityflow("history")
    assert not (home / "warehouse.duckdb").exists()
