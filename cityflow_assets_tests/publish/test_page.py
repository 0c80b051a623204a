"""The page, in a browser that has no network."""

import shutil
from contextlib import contextmanager

import pytest

from cityflow_assets.settings import load_settings
from cityflow_assets_tests.publish.things import declare_things, load_things
from cityflow_assets_tests.support import browser_page, cityflow, daily_trips, land_trips, query, value

CHARTS = """() => Object.fromEntries([...document.querySelectorAll('.chart')].map((element) => {
    const copy = new OffscreenCanvas(element.clientWidth, element.clientHeight).getContext('2d');
    for (const layer of element.querySelectorAll('canvas')) copy.drawImage(layer, 0, 0);
    const pixels = new Uint32Array(copy.getImageData(0, 0, element.clientWidth, element.clientHeight).data.buffer);
    const option = echarts.getInstanceByDom(element).getOption();
    return [element.ariaLabel, {
        inked: pixels.filter(Boolean).length / pixels.length,
        values: option.series.flatMap((series) => series.data).map((each) => each?.name ? each.value : each),
        labels: option.yAxis?.[0]?.data,
        texts: echarts.getInstanceByDom(element).getZr().storage.getDisplayList().map((each) => each.style.text),
    }];
}))"""


@contextmanager
def opened(home, **options):
    """Fails if the page logs anything or asks for another file."""
    with browser_page(offline=True, **options) as page:
        url, complaints = (home / "published" / "report.html").as_uri(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == url or complaints.append(request.url))
        page.goto(url)
        page.wait_for_function(
            "() => [...document.querySelectorAll('.chart')].every((each) => each.querySelector('canvas'))"
        )
        yield page
        assert not complaints


def figures(page):
    cards = page.locator("dl:visible > div").all()
    return {card.locator("dt").inner_text(): card.locator("dd").first.inner_text() for card in cards}


def assert_shows_the_warehouse(page, where="true"):
    ((trips, revenue, fare),) = query(
        f"select count(*), sum(total_amount), avg(fare_amount) from validated.trips where {where}"
    )
    rejected = value(f"select count(*) from validated.rejected_trips where {where}")
    wanted = {"Trips": f"{trips:,}", "Revenue": f"${revenue:,}", "Average fare": f"${fare:.2f}"}
    assert figures(page).items() >= (wanted | {"Rows rejected": f"{rejected:,}"}).items()
    charts = page.evaluate(CHARTS)
    assert len(charts) >= 9
    assert not {title: chart["inked"] for title, chart in charts.items() if chart["inked"] < 0.03}
    on_map = value(f"select count(*) from validated.trips where pickup_location_id < 264 and {where}")
    for title, total in {
        "Trips by day": trips,
        "Revenue by day": float(revenue),
        "Payment mix": trips,
        "Pickups by zone": on_map,
        "What was rejected, and why": rejected,
    }.items():
        assert sum(filter(None, charts[title]["values"])) == pytest.approx(total, abs=0.005, rel=0), title
    hour = f"from validated.trips where isodow(trip_date) = 3 and {where}"
    average = f"select count(*) filter (hour(pickup_datetime) = 18) / count(distinct trip_date) as trips {hour}"
    evening = value(f"select sum(trips) from ({average} group by taxi_type)")
    assert [18, 2, pytest.approx(evening, abs=0.006)] in charts["Demand by hour and weekday"]["values"]


def tooltip(page, title, x, y):
    chart = page.get_by_role("img", name=title)
    box = chart.bounding_box()
    chart.hover(position={"x": box["width"] * x, "y": box["height"] * y})
    return chart.locator("div:has(> b)").inner_text()


def test_charts_and_figures_follow_the_filter(fleet):
    with opened(fleet) as page:
        assert "Synthetic data" in page.inner_text("body")
        assert_shows_the_warehouse(page)
        assert "yellow: " in tooltip(page, "Trips by day", 0.5, 0.5)
        assert "Trips per hour: " in tooltip(page, "Demand by hour", 0.51, 0.45)
        page.get_by_text("yellow", exact=True).click()
        assert_shows_the_warehouse(page, "taxi_type = 'yellow'")
        page.get_by_text("fhv", exact=True).click()
        assert figures(page)["Average fare"] == "not recorded"
        assert tooltip(page, "Largest companies", 0.5, 0.65).startswith("<B>BASE</B>")
        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def test_types_that_cover_different_days(fleet):
    cityflow("run", "trips")
    with opened(fleet) as page:
        assert_shows_the_warehouse(page)
        assert "some lack a type" in page.inner_text("dl:visible")
        page.get_by_text("green", exact=True).click()
        assert "29 more without" in page.inner_text("dl:visible")
        routes = query("select trip_count from reports.busiest_routes where taxi_type = 'green' order by route_rank")
        assert page.evaluate(CHARTS)["Busiest routes"]["values"] == [count for (count,) in routes[:12]]
        page.get_by_text("fhv", exact=True).click()
        charts = page.evaluate(CHARTS)
        assert "Zone unknown or off the map: 186 (50.0%)" in charts["Pickups by zone"]["texts"]
        assert "372 (100.0%)" in charts["Payment mix"]["texts"]


def test_the_real_green_months(real_data):
    settings = load_settings()
    shutil.copytree(real_data / "tlc", settings.landing("trips"), copy_function=shutil.copyfile)
    cityflow("run", "trips")
    with opened(settings.home) as page:
        assert "ynthetic" not in page.inner_text("body")
        assert_shows_the_warehouse(page)


def test_report_limits_the_page_to_some_days(fleet):
    assert cityflow("report", "--from", "2024-01-10", "--to", "2024-02-02") == f"{fleet}/published/report.html\n"
    with opened(fleet) as page:
        assert_shows_the_warehouse(page, "trip_date between '2024-01-10' and '2024-02-02'")
    cityflow("report", "--from", "2025-01-01")
    assert "no reports for these days" in (fleet / "published" / "report.html").read_text()


def test_report_opens_the_page_or_says_what_is_wrong(fleet, monkeypatch):
    shown = []
    monkeypatch.setattr("webbrowser.open", lambda url: shown.append(url) or True)
    cityflow("report", "--open")
    assert shown == [(fleet / "published" / "report.html").as_uri()]
    assert "is after" in cityflow("report", "--from", "2024-02-01", "--to", "2024-01-01", exit_code=1)
    (fleet / "warehouse.duckdb").unlink()
    assert "Nothing is loaded" in cityflow("report", exit_code=1)
    monkeypatch.setenv("CITYFLOW_HOME", str(fleet / "empty"))
    assert "Nothing is loaded" in cityflow("report", exit_code=1)


def test_gaps_stay_gaps_and_bars_stand_in_for_unreadable_shapes(home, monkeypatch):
    land_trips(daily_trips(days=(1, 4))).with_name("taxi_zones.zip").write_text("not a zip")
    assert "The report has no map" in cityflow("run", "trips")
    with opened(home) as page:
        charts = page.evaluate(CHARTS)
        assert charts["Trips by day"]["values"] == [2, None, None, 2]
        assert charts["Busiest pickup zones"]["labels"] == ["Zone 10"]
        assert "Pickups by zone" not in charts
        assert "ynthetic" not in page.inner_text("body")
    monkeypatch.setenv("CITYFLOW_SYNTHETIC", "1")
    cityflow("report")
    assert "Synthetic data" in (home / "published" / "report.html").read_text()


def test_another_pipeline_gets_a_section_in_which_text_stays_text(home, tmp_path):
    script = "</script><script>console.log(1)</script>"
    orders = tmp_path / "orders.csv"
    orders.write_text(
        f"order_id,order_date,store,amount\n1,2024-01-01,=1+1,-5.25\n2,2024-01-02,{script},2000.015\n3,2024-01-02,a,x\n"
    )
    cityflow("run", "retail", orders)
    assert "\n'=1+1,-5.25" in (home / "published" / "store_totals.csv").read_text()
    with opened(home) as page:
        assert figures(page).items() >= {"Amount": "1,994.77", "Rows rejected": "1"}.items()
        stores = page.evaluate(CHARTS)["Amount by store"]
        assert (stores["labels"], stores["values"]) == ([script, "=1+1"], [2000.015, -5.25])
        assert "2,000.02" in stores["texts"]
        assert tooltip(page, "Amount by store", 0.7, 0.2).startswith(script)


def test_a_number_that_is_not_finite_is_left_out_of_the_charts(home):
    declare_things(home, size="1 / size")
    load_things(home, "2024-01-01,a,2", "2024-01-02,b,0")
    with opened(home) as page:
        charts = page.evaluate(CHARTS)
        assert (charts["Size by day"]["values"], charts["Size by item"]["values"]) == ([0.5, None], [0.5])
