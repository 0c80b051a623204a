"""Each report against the same question put straight to the trips."""

from datetime import date
from decimal import Decimal

import pytest
from dagster import AssetKey

from cityflow_assets.definitions import defs
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, land_trips, query, snapshot, trip

MEASURES = "trip_count, total_fare, avg_fare, total_tip, total_amount"
SUMS = "count(*), sum(fare_amount), avg(fare_amount), sum(tip_amount), sum(total_amount)"
MONTH = "date_trunc('month', trip_date)::date"
TRIPS = "validated.trips"
QUESTIONS = {
    "monthly_totals": (f"month, taxi_type, {MEASURES}", f"select {MONTH}, taxi_type, {SUMS} from {TRIPS} group by all"),
    "weekly_totals": (
        f"week, taxi_type, {MEASURES}",
        f"select trip_date - (isodow(trip_date) - 1)::int, taxi_type, {SUMS} from {TRIPS} group by all",
    ),
    "zone_monthly": (
        f"month, taxi_type, pickup_location_id, zone, {MEASURES}",
        f"select {MONTH}, taxi_type, location_id, zone, {SUMS} from {TRIPS}"
        " join raw.zones on location_id = pickup_location_id group by all",
    ),
    "hourly_demand": (
        "taxi_type, borough, weekday, pickup_hour, trip_count, avg_trips",
        "select taxi_type, borough, isodow(pickup_datetime), hour(pickup_datetime), count(*), count(*) / min(n) from"
        f" (select *, count(distinct trip_date) over (partition by taxi_type, isodow(trip_date)) n from {TRIPS})"
        " join raw.zones on location_id = pickup_location_id group by all",
    ),
    "busiest_routes": (
        "month, taxi_type, pickup_location_id, dropoff_location_id, trip_count",
        f"from (select {MONTH} m, taxi_type, pickup_location_id a, dropoff_location_id b, count(*) n from {TRIPS}"
        " where 264 not in (a, b) group by all)"
        " qualify rank() over (partition by m, taxi_type order by n desc, a, b) <= 100",
    ),
    "airport_daily": (
        f"trip_date, taxi_type, airport, direction, {MEASURES}",
        f"select trip_date, taxi_type, airport, direction, {SUMS} from {TRIPS},"
        " (values (1, 'Newark'), (132, 'JFK'), (138, 'LaGuardia')) a(id, airport),"
        " (values ('from'), ('to')) d(direction)"
        " where id = if(direction = 'from', pickup_location_id, dropoff_location_id) group by all",
    ),
    "tip_rates": (
        "month, taxi_type, trip_count, avg_tip, tip_rate",
        f"select {MONTH}, taxi_type, count(*), avg(tip_amount), sum(tip_amount) / sum(fare_amount) from {TRIPS}"
        " where payment_type_name = 'credit_card' group by all",
    ),
    "quality_daily": (
        "trip_date, taxi_type, reason, rejected_count, read_count, reject_rate",
        "select trip_date, taxi_type, reason, count(*), min(n), count(*) / min(n) from validated.rejected_trips"
        " join (select trip_date, taxi_type, count(*) n from raw.trips group by all) using (trip_date, taxi_type)"
        " group by all",
    ),
    "market_share": (
        "month, taxi_type, company, trip_count, avg_fare, trip_share, trip_share_of_type, revenue_share",
        "select m, taxi_type, c, n, fare, n / sum(n) over (partition by m),"
        " n / sum(n) over (partition by m, taxi_type),"
        f" paid / sum(paid) over (partition by m) from (select {MONTH} m, taxi_type, count(*) n, avg(fare_amount) fare,"
        f" coalesce(company, taxi_type::varchar) c, sum(total_amount) paid from {TRIPS} group by all)",
    ),
}


@pytest.mark.parametrize("report", QUESTIONS)
def test_a_report_reconciles_with_the_trips(fleet, report):
    columns, question = QUESTIONS[report]
    expected = [
        tuple(pytest.approx(cell, abs=1e-4) if isinstance(cell, float) else cell for cell in row)
        for row in query(f"from ({question}) order by all")
    ]
    found = query(f"select {columns} from reports.{report} order by all")
    assert len(found) == len(expected) > 1
    for row, wanted in zip(found, expected, strict=True):
        exact = (isinstance(cell, Decimal) for cell in wanted)
        cells = (float(c) if isinstance(c, Decimal) and not keep else c for c, keep in zip(row, exact, strict=True))
        assert tuple(cells) == wanted


def test_a_partly_loaded_week_or_month_says_so(fleet):
    for report in ("monthly_totals", "zone_monthly", "busiest_routes", "tip_rates", "market_share"):
        coverage = query(f"select distinct month, days_loaded, is_complete from reports.{report} order by all")
        assert coverage == [(date(2024, 1, 1), 31, True), (date(2024, 2, 1), 6, False)]
    weeks = "select taxi_type, week, days_loaded from reports.weekly_totals where not is_complete order by all"
    assert query(weeks) == [
        ("fhv", date(2024, 1, 29), 3),
        ("green", date(2024, 1, 29), 3),
        ("yellow", date(2024, 2, 5), 2),
    ]


@pytest.mark.slow
def test_monthly_reports_follow_days_loaded_one_by_one():
    rows = [trip("2024-01-01 08:00"), trip("2024-01-02 08:00"), trip("2024-01-02 09:00", DOLocationID=132)]
    land_trips(rows)
    for day in ("2024-01-02", "2024-01-01"):
        load("trips", first=day, last=day)
    routes = "select route_rank, route, trip_count from reports.busiest_routes order by all"
    assert query(routes) == [(1, "Zone 10 to Zone 20", 2), (2, "Zone 10 to Zone 132", 1)]
    by_day = snapshot("reports")
    cityflow("run", "trips", "--full-refresh")
    assert snapshot("reports") == by_day


def test_a_view_hangs_from_the_assets_that_it_reads():
    graph = defs().resolve_asset_graph()
    for view, parents in {
        "hourly_demand": {"borough_hourly"},
        "market_share": {"company_monthly", "monthly_totals"},
        "busiest_routes": {"route_monthly", "monthly_totals"},
    }.items():
        assert {key.path[1] for key in graph.get(AssetKey(["reports", view])).parent_keys} == parents
