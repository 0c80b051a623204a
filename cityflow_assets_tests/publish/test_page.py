"""The page's figures, in a browser, against SQL."""

import random
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips import page as trips_page
from cityflow_assets.demo.files import write_orders
from cityflow_assets.publish import sections
from cityflow_assets.stores import open_store
from cityflow_assets_tests.publish.pages import card, carried, gaps, opened, published_page, rows, section, show, tiles
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_browser")]
JFK = 132


def where(first=None, last=None, taxi_type=None, zone=None):
    conditions = {"trip_date >=": first, "trip_date <=": last, "taxi_type =": taxi_type, "pickup_location_id =": zone}
    return " and ".join(["true", *(f"{test} '{each}'" for test, each in conditions.items() if each)])


def sums(found, column=-1):
    return {row[0]: Decimal(row[column]) for row in found if row[column]}


def assert_shows_the_warehouse(page, *choices, **more):
    with open_store(load_settings()).read_session():
        compare_with_sql(page, *choices, **more)


def compare_with_sql(page, first=None, last=None, taxi_type=None, zone=None):
    trips, all_zones = section(page), where(first, last, taxi_type)
    kept, own = (
        f"from validated.trips where {all_zones}",
        f"from validated.trips where {where(first, last, taxi_type, zone)}",
    )
    if not value(f"select count(*) {kept}"):
        assert "No data in" in trips.inner_text() and not tiles(trips)
        return
    ((count, revenue, fares, fare_count),) = query(
        f"select count(*), sum(total_amount), sum(fare_amount), count(fare_amount) {own}"
    )
    fare = (fares / fare_count).quantize(Decimal("0.01"), ROUND_HALF_UP) if fare_count else None
    tips = value(f"select sum(tip_amount) / sum(fare_amount) {kept} and payment_type_name = 'credit_card'")
    reasons = dict(
        query(f"select replace(reason, '_', ' '), count(*) from validated.rejected_trips where {all_zones} group by 1")
    )
    absent, shown = "not recorded" if count else "none", tiles(trips)
    assert {title: lines[0].partition(" of ")[0] for title, lines in shown.items()} == {
        "Trips": f"{count:,}" if count else "none",
        "Revenue": absent if revenue is None else f"${revenue:,}",
        "Average fare": absent if fare is None else f"${fare:,}",
        "Tip rate on cards": "not recorded" if tips is None else f"{tips:.1%}",
        "Rows rejected": f"{sum(reasons.values()):,}",
        "Days with data": str(value(f"select count(distinct trip_date) {own}")),
    }
    assert ("Not filtered by pickup zone." in shown["Tip rate on cards"][-1]) == bool(zone)
    for title, number in {"Trips by": "count(*)", "Revenue by": "sum(total_amount)"}.items():
        grain = card(trips, title).get_attribute("aria-label").split()[-1]
        start = f"greatest(date_trunc('{grain}', trip_date), date '{first or '2009-01-01'}')::date::varchar"
        wanted = {day: total for day, total in query(f"select {start}, {number} {own} group by 1") if total is not None}
        assert sums(rows(trips, title), -1 if grain == "day" else -2) == wanted, title
    by_zone = [count for (count,) in query(f"select count(*) {kept} group by pickup_location_id order by 1 desc")]
    for title in ("Busiest pickup zones", "Pickups by zone"):
        assert [int(count) for _, count in rows(trips, title)] == by_zone
    payments = query(f"select replace(payment_type_name::varchar, '_', ' '), count(*) {kept} group by 1")
    assert sums(rows(trips, "Payment mix")) == dict(payments)
    assert sums(rows(trips, "Airport trips")).get("to JFK", 0) == value(
        f"select count(*) {kept} and dropoff_location_id = {JFK}"
    )
    average = f"select count(*) filter (hour(pickup_datetime) = 18) / count(distinct trip_date) as trips {kept}"
    evening = value(f"select sum(trips) from ({average} and isodow(trip_date) = 3 group by taxi_type)")
    found = [float(trips) for *slot, trips in rows(trips, "Demand by hour") if slot == ["Wed", "18"]]
    assert found == ([] if evening is None else [pytest.approx(evening, abs=0.006)])
    assert {cause: int(count) for _, cause, count, _ in rows(page, "Rejected rows by cause")} == reasons
    ((_, read, strays, *_),) = rows(page, "Rows read")
    assert int(read) - int(strays) == value(f"select count(*) from raw.trips where {all_zones}")


def random_range(chance, first, days):
    return sorted(first + timedelta(chance.randrange(days)) for _ in range(2))


def test_figures_under_any_range_and_filter_equal_sql(fleet):
    with opened() as page:
        assert_shows_the_warehouse(page)
        for first, last, taxi_type, zone, grain in [
            ("2023-12-28", "2024-01-17", None, 200, "week"),
            ("2024-01-24", "2024-02-11", "yellow", None, "month"),
            ("2024-01-09", "2024-01-10", "fhv", JFK, None),
            ("2024-02-02", "2024-02-05", "green", None, None),
        ]:
            show(page, first, last, trips_type=taxi_type, trips_zone=zone, by=grain)
            assert_shows_the_warehouse(page, first, last, taxi_type, zone)


def test_the_controls_drive_the_figures_and_the_address_keeps_the_view(fleet):
    with opened() as page:
        trips = section(page)
        page.get_by_label("Period", exact=True).select_option(label="Jan 2024")
        trips.get_by_role("button", name="yellow", exact=True).click()
        trips.locator(f"path[data-zone='{JFK}']").click()
        assert_shows_the_warehouse(page, "2024-01-01", "2024-01-31", "yellow", JFK)
        routes = f"from reports.busiest_routes where {where(None, None, 'yellow', JFK)} and month = '2024-01-01'"
        assert sums(rows(trips, "Busiest routes")) == dict(query(f"select route, trip_count {routes}")) != {}
        page.get_by_label("From").fill("2024-01-22")
        page.reload()
        page.wait_for_selector("main[aria-busy=false]")
        assert_shows_the_warehouse(page, "2024-01-22", "2024-01-31", "yellow", JFK)
        now, before = (
            value(f"select count(*) from validated.trips where {where(*days, 'yellow', JFK)}")
            for days in (("2024-01-22", "2024-01-31"), ("2024-01-12", "2024-01-21"))
        )
        assert tiles(trips)["Trips"][1].endswith(f"{now / before - 1:+.1%} vs 12 \N{EN DASH} 21 Jan 2024")
        assert "whole: Jan 2024" in card(trips, "Busiest routes").inner_text()
        trips.get_by_role("button", name="Pickup zone: JFK").click()
        page.get_by_label("Next period").click()
        assert_shows_the_warehouse(page, "2024-02-01", "2024-02-10", "yellow")
        assert "Uneven: 6 days against 10." in tiles(trips)["Trips"]
        page.go_back()
        assert_shows_the_warehouse(page, "2024-01-22", "2024-01-31", "yellow")
        show(page, "junk", "2024-02-31", trips_type="__proto__", by="constructor")
        assert "No data" in trips.inner_text()


def test_types_that_cover_different_days_or_have_no_money_say_so(fleet):
    with opened() as page:
        trips = section(page)
        assert "Leaves out fhv: not recorded." in tiles(trips)["Revenue"]
        assert "No green: 1 \N{EN DASH} 6 Feb 2024" in gaps(page)
        assert tiles(trips)["Trips"][1].startswith("31 Jan \N{EN DASH} 6 Feb 2024: ▼")
        assert trips.locator(".span").inner_text() == "1 Jan \N{EN DASH} 6 Feb 2024"
        show(page, "2023-12-30", "2024-02-02", trips_type="fhv")
        assert trips.locator(".span").inner_text() == "Jan 2024"
        assert (tiles(page)["Days with data"][0], gaps(page)) == (
            "31 of 35",
            ["Missing: 30 \N{EN DASH} 31 Dec 2023, 1 \N{EN DASH} 2 Feb 2024"],
        )
        assert "Zone unknown or off the map: 186 (50.0%)" in trips.inner_text()
        assert rows(trips, "Largest companies") == [["B00001", "248"], ["<B>BASE</B>", "124"]]
        assert (
            "Kept by month, so this covers Dec 2023 \N{EN DASH} Feb 2024."
            in card(trips, "Largest companies").inner_text()
        )


def test_zones_of_old_months_are_kept_by_month_and_say_so(fleet, monkeypatch):
    monkeypatch.setattr(trips_page, "MOST_DAILY_ZONE_ROWS", 1)
    published_page().unlink()
    cityflow("report")
    with opened() as page:
        show(page, "2024-02-02", "2024-02-04", trips_zone=JFK)
        assert_shows_the_warehouse(page, "2024-02-02", "2024-02-04", zone=JFK)
        show(page, "2024-01-20", "2024-02-04", trips_zone=JFK)
        count, *lines = tiles(section(page))["Trips"]
        assert int(count) == value(
            f"select count(*) from validated.trips where {where('2024-01-01', '2024-02-04', zone=JFK)}"
        )
        assert "Kept by month before Feb 2024, so this covers 1 Jan \N{EN DASH} 4 Feb 2024." in lines
        assert card(page, "Trips by month").is_visible()


def test_the_real_green_months_go_by_month_and_compare_with_a_year_before(real_data):
    months = [real_data / "tlc" / f"green_tripdata_{month}.parquet" for month in ("2020-04", "2023-01", "2024-01")]
    cityflow("run", "trips", *months, *real_data.glob("tlc/taxi_zone*"))
    with opened() as page:
        assert "ynthetic" not in page.inner_text("body") and "Limousine Commission" in page.inner_text("footer")
        assert_shows_the_warehouse(page)
        assert len(rows(page, "Trips by month")) == 3
        assert int(card(page, "Trips by month").locator("svg").get_attribute("viewBox").split()[2]) < 6
        show(page, "2024-01-01", "2024-01-31", against="year")
        now, before = (
            value(f"select sum(total_amount) from validated.trips where strftime(trip_date, '%Y-%m') = '{year}-01'")
            for year in (2024, 2023)
        )
        assert tiles(page)["Revenue"][1].endswith(f"{now / before - 1:+.1%} vs Jan 2023")


def test_a_limited_page_is_a_file_of_its_own(fleet, tmp_path):
    file, before = tmp_path / "january.html", published_page().read_bytes()
    assert cityflow("report", "--from", "2023-12-31", "--to", "2024-01-20", "--output", file) == f"{file}\n"
    assert cityflow("report", "--from", "2025-01-01") == f"{fleet}/published/report_2025-01-01_to_end.html\n"
    assert published_page().read_bytes() == before
    published_page().unlink()
    cityflow("report")
    with opened(file) as page:
        assert_shows_the_warehouse(page, "2023-12-31", "2024-01-20")
        assert (tiles(page)["Days with data"][0], gaps(page)) == ("20 of 21", ["Missing: 31 Dec 2023"])
        assert tiles(page)["Trips"][1] == "10 \N{EN DASH} 30 Dec 2023 is not in this copy"
        show(page, "2024-02-01", "2024-02-29")
        assert "Feb 2024 is not in this copy" in section(page).inner_text() and not tiles(page)
    with opened(fleet / "published" / "report_2025-01-01_to_end.html") as page:
        assert "No data" in section(page).inner_text()


def test_report_opens_the_page_or_says_what_is_wrong(fleet, monkeypatch):
    shown = []
    monkeypatch.setattr("webbrowser.open", lambda url: shown.append(url) or True)
    cityflow("report", "--open")
    assert shown == [published_page().as_uri()]
    assert "is after" in cityflow("report", "--from", "2024-02-01", "--to", "2024-01-01", exit_code=1)
    assert ".xlsx" in cityflow("report", "--output", fleet / "report.pdf", exit_code=1)
    assert "overwrites" in cityflow("report", "--to", "2024-01-02", "--output", published_page(), exit_code=1)
    (fleet / "warehouse.duckdb").unlink()
    assert "Nothing is loaded" in cityflow("report", exit_code=1)
    monkeypatch.setenv("CITYFLOW_HOME", str(fleet / "empty"))
    assert "Nothing is loaded" in cityflow("report", exit_code=1)


def test_gaps_and_a_failed_day_are_shown_and_bars_stand_in_for_unreadable_shapes(home):
    land_trips(daily_trips(days=(1, 4))).with_name("taxi_zones.zip").write_text("not a zip")
    assert "The report has no map" in cityflow("run", "trips")
    cityflow("run", "trips", "--from", "2024-01-06", "--to", "2024-01-06", exit_code=1)
    with opened() as page:
        assert rows(page, "Trips by day") == [["2024-01-01", "2"], ["2024-01-04", "2"]]
        assert (tiles(page)["Days with data"][0], gaps(page)) == (
            "2 of 6",
            ["Missing: 2 \N{EN DASH} 3 Jan 2024, 5 \N{EN DASH} 6 Jan 2024"],
        )
        chart = card(page, "Trips by day")
        assert chart.locator(".flag.failed").get_attribute("d").startswith("M5 0h1")
        chart.get_by_role("application").press("End")
        assert page.inner_text("#tip").splitlines() == ["Sat 6 Jan 2024", "No data", "A load failed"]
        assert rows(page, "Busiest pickup zones") == [["Zone 10", "4"]]
        assert not card(page, "Pickups by zone").count()
        assert "ynthetic" not in page.inner_text("body")


def test_a_store_filters_its_section(home, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "MOST_LABELS", 4)
    cityflow("run", "retail", write_orders(tmp_path, 400, date(2024, 1, 1), 50))
    *stores, smallest = [store for (store,) in query("select store from reports.store_totals order by amount desc")]
    chance = random.Random(18)
    with opened() as page:
        retail = section(page, "retail")
        assert "Only the 4 largest" in retail.inner_text()
        for store in (stores[0], stores[-1]):
            first, last = random_range(chance, date(2024, 1, 1), 50)
            show(page, first, last + timedelta(7))
            within = f"from reports.store_daily where order_date between '{first}' and '{last + timedelta(7)}'"
            by_store = query(f"select if(store = ?, '(all others)', store), sum(amount) {within} group by 1", smallest)
            assert sums(rows(retail, "Amount by store")) == dict(by_store)
            retail.get_by_role("button", name=store).click()
            by_day = dict(query(f"select order_date::varchar, amount {within} and store = ?", store))
            assert sums(rows(retail, "Amount by day")) == by_day
            assert tiles(retail)["Amount"][0] == f"{sum(by_day.values()):,.2f}"


def test_text_stays_text_in_the_page_and_its_csv(home, tmp_path):
    script, orders = "</script><script>console.log(1)</script>", tmp_path / "<img src=x>.csv"
    orders.write_text(
        f"order_id,order_date,store,amount\n1,2024-01-01,=1+1,-5.25\n2,2024-01-02,{script},2000.015\n3,2024-01-02,a,x\n"
    )
    cityflow("run", "retail", orders)
    assert "\n'=1+1,-5.25" in (home / "published" / "store_totals.csv").read_text()
    with opened() as page:
        assert tiles(page)["Amount"] == ["1,994.77", "No data in 20 \N{EN DASH} 26 Dec 2023 to compare with"]
        assert tiles(page)["Rows rejected"][0] == "1"
        assert rows(page, "Rejected rows by cause")[0][:3] == ["Retail", "amount is not a number", "1"]
        assert orders.name in page.inner_text("#quality")
        stores = card(page, "Amount by store")
        stores.get_by_role("button", name=script).click()
        assert tiles(page)["Amount"][0] == "2,000.02"
        stores.get_by_role("button", name="Table").click()
        for _ in range(2):
            stores.get_by_role("button", name="Amount", exact=True).click()
        assert stores.locator("td").all_inner_texts() == ["=1+1", "-5.25", script, "2,000.02"]
        with page.expect_download() as download:
            stores.get_by_role("button", name="CSV").click()
        assert download.value.suggested_filename == "retail_amount_by_store_2024-01-01_to_2024-01-02.csv"
        header, first, second = download.value.path().read_text("utf-8-sig").splitlines()
        assert (header, second) == ("Store,Amount,About", f"{script},2000.015,")
        assert first.startswith("'=1+1,-5.25,\"Retail: Amount by store, ")


MODELS = {
    "by_hour": "select hour(pickup_datetime) as hour, avg(fare_amount) as fare, count(*) as trips"
    " from validated.trips group by 1",
    "by_date": "select trip_date as month, max(fare_amount) as top from validated.trips group by 1",
    "by_month": "select date_trunc('month', trip_date)::date as month, count(*) as n from validated.trips group by 1",
    "by_week": "select date_trunc('week', trip_date)::date as week, count(*) as n from validated.trips group by 1",
    "weekly": "/* ---\nview: true\nday: week\ntotals: [rides]\n--- */\n"
    "select date_trunc('week', trip_date)::date as week, count(*) as rides from validated.trips group by 1",
    "odd": "select '<b>' as text, [1, 2] as list, 'nan'::double as number",
    "endless": "/* ---\nview: true\nday: day\ntotals: [size]\nranking: [item, size]\n--- */\n"
    "select distinct trip_date as day, day(trip_date)::varchar as item, 0.5 / (day(trip_date) - 2)::double as size"
    " from validated.trips",
    "summed": "/* ---\nday: day\ntotals: [month]\nranking: [label, month]\n--- */\n"
    "select trip_date as day, taxi_type as label, count(*) as month from validated.trips group by all",
}


def test_models_get_a_chart_or_a_table_and_say_what_they_do_not_follow(home):
    (home / "models").mkdir(parents=True)
    for name, sql in MODELS.items():
        (home / "models" / f"{name}.sql").write_text(sql)
    land_trips(daily_trips())
    cityflow("run")
    (cut := home.parent / "yellow_tripdata_2024-01.parquet").write_text("PAR1")
    cityflow("run", "trips", cut, exit_code=1)
    cityflow("report", "--from", "2024-01-02", "--output", copy := home.parent / "copy.html")
    listed = {each["title"]: each["rows"] for part in carried(copy)["sections"] for each in part["listings"]}
    assert listed["By month"] == listed["By week"] == [["2024-01-01", "6"]]
    with opened() as page:
        show(page, "2024-01-02", "2024-01-03")
        models = section(page, "models")
        by_hour = card(models, "By hour")
        assert "trips by hour" in by_hour.inner_text() and "covers all days" in by_hour.inner_text()
        by_hour.get_by_role("combobox").select_option("fare")
        by_hour.get_by_role("application").press("End")
        assert page.inner_text("#tip") == "1\nfare: 10.00"
        assert rows(models, "By date") == [["2024-01-03", "10.00"], ["2024-01-02", "10.00"]]
        assert card(models, "Odd").locator("td").all_inner_texts() == ["<b>", "[1, 2]", "nan"]
        assert (tiles(models)["Month"][0], rows(models, "Month by label")) == ("4", [["yellow", "4"]])
        assert (rows(models, "Size by day"), rows(models, "Size by item")) == ([["2024-01-03", "0.5"]], [["3", "0.5"]])
        assert "Uneven: 2 days against 1." in tiles(models)["Month"]
        for grain in ("month", "week"):
            assert rows(models, f"By {grain}") == [["2024-01-01", "6"]]
            assert f"Kept by {grain}" in card(models, f"By {grain}").inner_text()
        assert tiles(models)["Rides"][0] == "6" and "Kept by week" in tiles(models)["Rides"][-1]
        assert "A load failed in what it reads." in by_hour.inner_text()
        assert "A load failed" not in card(models, "Odd").inner_text()
        show(page, "2024-01-01", "2024-01-07", by="week")
        chart = card(models, "Month by week")
        assert chart.locator(".flag.failed").count() and "Pale: part of a week" in chart.inner_text()
