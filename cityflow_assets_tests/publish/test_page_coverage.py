"""Each figure, table and saved file says what it covers and what it lacks. In a browser."""

from datetime import date, timedelta

import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips import page as trips_page
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.publish.sheets import ABOUT
from cityflow_assets_tests.publish.pages import (
    about,
    card,
    gaps,
    opened,
    published_page,
    rows,
    section,
    sheets,
    show,
    tiles,
)
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, trip, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_browser")]
DASH = "\N{EN DASH}"
MODELS = {
    "takings": "select order_date, max(amount) as top from validated.orders group by 1",
    "ranked": "select store, 2024 as year, count(*) * 1000 as units, sum(amount) as amount, count(*) / 10000 as share"
    " from validated.orders group by all order by amount",
    "private": "/* ---\npublish: false\n--- */\nselect upper(store) as store from validated.orders",
    "long": "select range as item_id from range(1500), (select count(*) from validated.orders) order by 1 desc",
}


def load_shops():
    """North sells from 1 to 10 January but for the 4th and 5th, and South only on the first two days."""
    home = load_settings().home
    (home / "models").mkdir(parents=True)
    for name, sql in MODELS.items():
        (home / "models" / f"{name}.sql").write_text(sql)
    (home / "cityflow.toml").write_text("synthetic = true\n")
    lines = [f"2024-01-{day:02},North,1000.5" for day in (1, 2, 3, 6, 7, 8, 9, 10)]
    lines += ["2024-01-01,South,7", "2024-01-02,South,8"]
    (orders := home.parent / "orders.csv").write_text("\n".join(["order_date,store,amount", *lines]))
    cityflow("run", "retail", orders)


@pytest.fixture
def shops(start_from):
    return start_from(load_shops)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [('[retail.columns]\namount = "nope"', "has no column for nope"), ("[retail]\ncolumns = 3", "is not valid")],
)
def test_a_wrong_setting_is_told_until_it_is_mended(shops, setting, cause):
    (shops / "cityflow.toml").write_text(setting)
    for _ in range(2):
        assert cause in cityflow("run", "retail", exit_code=1)
    with opened(shops / "published" / "report.html") as page:
        (notice,) = page.locator("#standing li").all_inner_texts()
        assert notice.startswith("Failed") and cause in notice and "No load has failed" not in page.inner_text("body")
    (shops / "cityflow.toml").write_text("synthetic = true\n")
    cityflow("run", "retail")
    assert "No load has failed" in published_page().read_text() and cause not in published_page().read_text()


def test_a_store_has_its_own_days_also_in_a_saved_file(shops):
    with opened() as page:
        retail = section(page, "retail")
        assert tiles(retail)["Days with data"] == ["8 of 10", "2 missing."]
        retail.get_by_role("button", name="South").click()
        assert tiles(retail)["Days with data"] == ["2 of 10", "2 missing. 6 without rows for this store."]
        lacking = [f"Missing: 4 {DASH} 5 Jan 2024", f"No rows for South: 3 Jan 2024, 6 {DASH} 10 Jan 2024"]
        assert gaps(retail) == lacking
        told = about(retail, "Amount by day")
        assert all(each in told for each in ("2024-01-01 to 2024-01-10", "Store: South.", "Synthetic data.", *lacking))
        with page.expect_download() as download:
            card(retail, "Amount by day").get_by_role("button", name="CSV").click()
        name = "retail_amount_by_day_2024-01-01_to_2024-01-10_store_south_synthetic.csv"
        assert download.value.suggested_filename == name
        show(page, "2024-01-02", "2024-01-03", retail_store="South")
        assert "Uneven" not in " ".join(tiles(retail)["Amount"]) and "2024-01-02 to" in about(page, "Rows read")


def test_the_workbook_names_its_days_and_those_that_are_missing(shops):
    cityflow("report", "--from", "2024-01-03", "--to", "2024-01-11", "--output", file := shops.parent / "r.xlsx")
    found = sheets(file)
    told = dict(found[ABOUT])
    assert (told["Limited to"], told["Days"], told["Missing days"]) == (
        "2024-01-03 to 2024-01-11",
        "retail: 2024-01-03 to 2024-01-11, of which 6 have data",
        "retail: 2024-01-04 to 2024-01-05, 2024-01-11",
    )
    assert "Synthetic data" in told and set(found) - {ABOUT} <= set(told)
    assert [row[0] for row in found["ranked"]] == ["store", "South", "North"]


def test_a_model_shows_its_gaps_its_order_its_cut_and_formatted_numbers(shops):
    with opened() as page:
        models = section(page, "models")
        assert "NORTH" not in published_page().read_text() and not card(models, "Private").count()
        takings = card(models, "Takings")
        assert takings.locator("svg").get_attribute("viewBox") == "0 0 10 100"
        for _ in range(4):
            takings.get_by_role("application").press("ArrowRight")
        assert page.inner_text("#tip").splitlines() == ["4 Jan 2024", "No data"]
        assert all(f"No rows: 4 {DASH} 5 Jan 2024" in each for each in (takings.inner_text(), about(models, "Takings")))
        ranked = card(models, "Ranked")
        ranked.get_by_role("button", name="Table").click()
        assert ranked.locator("td").all_inner_texts() == [
            *("South", "2024", "2,000", "15.00", "0.0002"),
            *("North", "2024", "8,000", "8,004.00", "0.0008"),
        ]
        assert card(models, "Long").locator("td").all_inner_texts()[:2] == ["1499", "1498"]
        cut = "only the first 1,000 of its 1,500 rows"
        assert cut in card(models, "Long").locator(".caveat").inner_text() and cut in about(models, "Long")


def test_a_taxi_type_has_its_own_warnings():
    mondays = [date(2024, 1, 1) + timedelta(weeks=week) for week in range(5)]
    for taxi_type, usual, odd_day in (("yellow", 300, mondays[1]), ("green", 200, mondays[2])):
        counts = {day: 10 if day == odd_day else usual for day in mondays}
        pickups = [f"{day} {each // 60:02}:{each % 60:02}" for day, count in counts.items() for each in range(count)]
        write_zone_lookup(land_trips(list(map(trip, pickups)), taxi_type=taxi_type).parent)
    cityflow("run", "trips")
    with opened() as page:
        assert page.locator("li.warning").count() == 2
        for taxi_type, other, usual in (("yellow", "green", 300), ("green", "yellow", 200)):
            section(page).get_by_role("button", name=taxi_type, exact=True).click()
            (warning,) = page.locator("li.warning").all_inner_texts()
            assert f"usual {usual}" in warning and other not in warning
            assert "Not shown: 1 about other taxi types." in page.inner_text("#quality")


def test_every_trip_figure_follows_a_borough_or_says_that_it_does_not(fleet, monkeypatch):
    def unfiltered():
        frames = trips.locator("figure, [data-figure]").filter(has_text="Not filtered by pickup borough")
        return frames.locator("h3, dt").all_inner_texts()

    monkeypatch.setattr(trips_page, "MOST_BOROUGH_HOURS", 1)
    published_page().unlink()
    cityflow("report")
    own = "from validated.trips join raw.zones on location_id = pickup_location_id where borough = 'Queens'"
    with opened() as page:
        trips = section(page)
        card(trips, "Pickups by borough").get_by_role("button", name="Queens").click()
        assert "unless the days start in Feb 2024 or later" in card(trips, "Demand by hour").inner_text()
        show(page, "2024-02-01", "2024-02-06", trips_borough="Queens")
        others = ["Tip rate on cards", "Rows rejected", "Payment mix", "Airport trips", "Largest companies"]
        assert unfiltered() == others
        assert [title for title in ("Payment mix", "Trips by") if "Queens" in about(trips, title)] == ["Trips by"]
        own += " and trip_date >= '2024-02-01'"
        ((count, revenue),) = query(f"select count(*), sum(total_amount) {own}")
        assert (tiles(trips)["Trips"][0], tiles(trips)["Revenue"][0]) == (f"{count:,}", f"${revenue:,}")
        for title in ("Trips by day", "Pickups by zone", "Busiest pickup zones", "Demand by hour"):
            assert sum(float(row[-1]) for row in rows(trips, title)) == count, title
        routes = "from reports.busiest_routes join raw.zones on location_id = pickup_location_id"
        wanted = value(f"select sum(trip_count) {routes} where borough = 'Queens' and month = '2024-02-01'")
        assert sum(int(count) for _, count in rows(trips, "Busiest routes")) == wanted


def test_a_files_rows_are_its_strays_and_those_kept_and_rejected():
    strays = [trip("2023-12-31 23:50"), trip("2024-02-01 00:10"), trip(None)]
    file = land_trips([*daily_trips(), trip("2024-01-02 09:00", minutes=-5), *strays])
    cityflow("run", "trips")
    with opened() as page:
        for days in ((), ("2024-01-01", "2024-01-31")):
            show(page, *days)
            assert rows(page, "Rows read")[0][1:6] == [str(pq.read_metadata(file).num_rows), "3", "6", "1", "0"]
        assert page.locator("#quality .long td.number").all_inner_texts() == ["10"]
        show(page, "2024-01-01", "2024-01-02")
        assert rows(page, "Rows read")[0][1:5] == ["5", "0", "4", "1"]
        assert "Leaves out 3 strays" in card(page, "Rows read").inner_text()
