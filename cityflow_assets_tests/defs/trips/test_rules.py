import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from cityflow_assets.defs.trips import rules
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import land_trips, query, trip, value

NEW_YORK = ZoneInfo("America/New_York")


def judge(rows, month="2024-01"):
    """Each row's reason, in file order; None for a billed trip."""
    land_trips(rows, month)
    load("trips")
    reasons = "select reason from raw.trips left join validated.rejected_trips using (source_row) order by source_row"
    assert value("select count(*) from validated.trips") + value(
        "select count(*) from validated.rejected_trips"
    ) == len(rows)
    return [reason for (reason,) in query(reasons)]


def test_the_first_rule_that_a_row_breaks_is_its_reason():
    cases = [
        (None, {}),
        (None, {"minutes": 0}),
        (None, {"minutes": 24 * 60, "trip_distance": 500.0}),
        (None, {"trip_distance": 0.0, "passenger_count": None}),
        (None, {"trip_distance": float("nan"), "tip_amount": float("nan")}),
        (None, {"fare": -3.0, "total_amount": 4.0}),
        ("missing_value", {"minutes": None}),
        ("missing_value", {"fare": None, "minutes": -1}),
        ("missing_value", {"total_amount": float("nan")}),
        ("missing_value", {"fare": 1e300}),
        ("unreadable_value", {"tip_amount": float("inf")}),
        ("unreadable_value", {"passenger_count": 1e9}),
        ("negative_duration", {"minutes": -0.001}),
        ("negative_duration", {"minutes": -1, "trip_distance": 900.0}),
        ("excessive_duration", {"minutes": 24 * 60 + 1, "fare": -1.0}),
        ("excessive_duration", {"tpep_dropoff_datetime": datetime(9999, 12, 31)}),
        ("implausible_distance", {"trip_distance": -0.1}),
        ("implausible_distance", {"trip_distance": 1e300, "fare": -1.0}),
        ("reversal", {"fare": -5.0}),
    ]
    rows = [trip(f"2024-01-01 08:{minute:02}", **changes) for minute, (_, changes) in enumerate(cases)]
    assert judge(rows) == [reason for reason, _ in cases]
    assert value("select unreadable_value from raw.trips where source_row = 10") == "fare_amount: 1e+300"


def test_a_reversal_cancels_the_first_charge_and_later_twins_are_duplicates():
    rows = [trip(), trip(), trip(fare=-10.0), trip(), trip(PULocationID=11), trip(trip_distance=600.0)]
    assert judge(rows) == ["reversed", None, "reversal", "duplicate", None, "implausible_distance"]


def test_a_duplicate_has_the_distance_of_an_earlier_charge_and_in_whole_minutes_its_total():
    cases = [
        (None, "08:00:00", 10, {}),
        (None, "08:00:00", 10, {"trip_distance": 2.1}),
        (None, "08:00:00", 10, {"total_amount": 15.0}),
        ("duplicate", "08:00:00", 10, {"total_amount": 15.0, "VendorID": None}),
        ("duplicate", "08:00:00", 10, {"trip_distance": 2.1}),
        (None, "09:00:00", 10.5, {}),
        (None, "09:00:00", 10.5, {"trip_distance": 2.1}),
        ("duplicate", "09:00:00", 10.5, {"total_amount": 15.0}),
        (None, "10:00:30", 10.5, {"trip_distance": None}),
        ("duplicate", "10:00:30", 10.5, {"trip_distance": None, "total_amount": 15.0}),
    ]
    rows = [trip(f"2024-01-01 {time}", minutes, **changes) for _, time, minutes, changes in cases]
    assert judge(rows) == [reason for reason, *_ in cases]


def test_missing_or_unlisted_codes_become_unknown():
    codes = [None, 0, 6, 7, -1, 265, 266, 10**12]
    judge([trip(f"2024-01-01 0{hour}:00", payment_type=code, PULocationID=code) for hour, code in enumerate(codes)])
    assert query("select payment_type_name, pickup_location_id from validated.trips order by source_row") == [
        ("unknown", 264), ("flex_fare", 264), ("voided_trip", 6), ("unknown", 7),
        ("unknown", 264), ("unknown", 265), ("unknown", 264), ("unknown", 264),
    ]  # fmt: skip


def test_the_limits_are_settings(monkeypatch):
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", "0.5")
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "3")
    assert judge([trip(), trip(minutes=31), trip(trip_distance=3.5)]) == [
        None,
        "excessive_duration",
        "implausible_distance",
    ]


def real_seconds(start, end):
    """The rule, by the time zone database. A time in the skipped hour has only its standard reading."""

    def readings(time):
        early, late = (time.replace(tzinfo=NEW_YORK, fold=fold).astimezone(UTC) for fold in (0, 1))
        return {early} if early > late else {early, late}

    options = [int((to - since).total_seconds()) for since in readings(start) for to in readings(end)]
    return min((each for each in options if each >= 0), default=None)


@pytest.mark.parametrize("night", ["2024-03-10", "2024-11-03", "2011-03-13", "2025-11-02"])
def test_durations_across_a_clock_change_are_real_time(night, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    times = [datetime.fromisoformat(night) + timedelta(minutes=minutes) for minutes in range(0, 260, 20)]
    pairs = [(start, end) for start in times for end in times]
    judge([trip(str(start), tpep_dropoff_datetime=end) for start, end in pairs], night[:7])
    found = "select duration_seconds from raw.trips left join validated.trips using (source_row) order by source_row"
    assert [seconds for (seconds,) in query(found)] == [real_seconds(*pair) for pair in pairs]


def plain_grouping(rows):
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        times = row["tpep_pickup_datetime"], row["tpep_dropoff_datetime"]
        groups[*times, row["PULocationID"] or 264, abs(row["fare_amount"])].append(index)
    reasons = {}
    for members in groups.values():
        reversals = [index for index in members if rows[index]["total_amount"] < 0]
        charges = [index for index in members if index not in reversals]
        reasons |= dict.fromkeys(reversals, "reversal") | dict.fromkeys(charges[: len(reversals)], "reversed")
        seen = set()
        for index in charges[len(reversals) :]:
            row = rows[index]
            has_seconds = row["tpep_pickup_datetime"].second or row["tpep_dropoff_datetime"].second
            marks = row["trip_distance"], None if has_seconds else row["total_amount"]
            if marks in seen:
                reasons[index] = "duplicate"
            seen.add(marks)
    return [reasons.get(index) for index in range(len(rows))]


@pytest.mark.parametrize(("seed", "rows_per_sort"), [(0, 1), (1, 300), (2, 1000)])
def test_the_quick_search_for_groups_agrees_with_a_plain_one(seed, rows_per_sort, monkeypatch):
    monkeypatch.setattr(rules, "ROWS_PER_SORT", rows_per_sort)
    pick = random.Random(seed).choice
    rows = [
        trip(
            f"2024-01-0{pick('12')} 08:{pick(range(4)):02}",
            pick([5, 5.5]),
            pick([10.0, 10.0, -10.0, 7.5]),
            PULocationID=pick([1, 264, None]),
            trip_distance=pick([2.0, 2.0, 3.0, None]),
            total_amount=pick([9.0, 9.0, 0.0, -9.0]),
        )
        for _ in range(600)
    ]
    assert judge(rows) == plain_grouping(rows)
