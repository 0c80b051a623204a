from datetime import date, timedelta

import pytest

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.checks import UsualRows
from cityflow_assets.core.days import day_range, month_days
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Source
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.engine.audit import unusual_days
from cityflow_assets.stores import open_store
from cityflow_assets_tests.engine_runs import write_steps

COLUMNS = (Column("day", "DATE", "Day."), Column("shop", "VARCHAR", "Shop."))
MONDAYS = [date(2024, 1, 1) + timedelta(weeks=week) for week in range(12)]
ROWS = """
    select day, shop from (select unnest($all_days) as day, unnest($shops) as shop, unnest($counts) as n), range(n)
    where day between $first_day and $last_day
"""


class Shops(Source):
    def __init__(self, shops):
        self.shops = shops

    def contents(self, request):
        return {Slot(day, shop): "" for day in request.days for shop in self.shops}


def judged(by_part=False, **shops):
    """Without loading."""
    counts = ((day, shop, rows) for shop in shops for day, rows in shops[shop].items())
    return figures(UsualRows(by_part=by_part).unusual_days(counts), by_part)


def figures(parts, by_part):
    found = (each for verdicts in parts for each in verdicts.items())
    return {(day, verdict.figures["part"]) if by_part else day: verdict.figures for day, verdict in found}


def warnings(by_part=False, **shops):
    """Load each shop's number of rows by day. Returns the figures of the days that are warned of."""
    table = Table("raw.sales", "", COLUMNS, day="day", part="shop", checks=(UsualRows(by_part=by_part),))
    days, names, counts = zip(*((day, shop, n) for shop in shops for day, n in shops[shop].items()), strict=True)
    select = Query(ROWS, all_days=list(days), shops=list(names), counts=list(counts))
    store = open_store(load_settings())
    store.declare([table])
    outcomes = write_steps(store, [Step({table: select}, source=Shops(shops))], sorted(set(days)))
    assert all(outcome.stored for outcome in outcomes)
    return figures((part.failed for part in unusual_days(outcomes[0].step, store.ledger([table]))), by_part)


def mondays(*counts):
    return dict(zip(MONDAYS, counts, strict=False))


@pytest.mark.parametrize(("rows", "warned"), [(49, True), (50, False), (200, False), (201, True), (0, False)])
def test_a_day_with_under_half_or_over_twice_the_usual_rows_is_warned_of(rows, warned):
    expected = {MONDAYS[1]: {"row_count": rows, "usual": 100}} if warned else {}
    assert judged(north=mondays(100, rows, 100, 100)) == expected


def test_quiet_weekends_are_usual():
    assert not judged(north={day: 60 if day.weekday() > 4 else 600 for day in month_days(MONDAYS[0])})


@pytest.mark.parametrize("counts", [(100, 100, 5), (100, 100, 5, 0, 0), (4, 4, 1, 9, 4)])
def test_too_few_days_or_rows_give_no_warning(counts):
    assert not judged(north=mondays(*counts))


def test_a_day_is_compared_with_stored_days_up_to_four_weeks_away():
    warnings(north=mondays(*[100] * 5))
    assert not warnings(north={MONDAYS[7]: 5})
    assert list(warnings(north={MONDAYS[6]: 5, MONDAYS[7]: 0})) == [MONDAYS[6]]


@pytest.mark.slow
def test_the_order_of_arrival_makes_no_difference():
    days = mondays(100, 100, 5, 100, 400, 400, 400, 400, 400)
    *_, one_by_one = (warnings(north={day: rows}) for day, rows in days.items())
    assert one_by_one == warnings(north=days) and MONDAYS[2] in one_by_one


def test_a_corrected_day_is_judged_by_its_new_rows():
    assert warnings(north=mondays(5, 100, 100, 100))
    assert not warnings(north=mondays(100))


def test_today_is_unfinished(monkeypatch):
    monkeypatch.setattr("cityflow_assets.core.checks.today", lambda: MONDAYS[3])
    assert not judged(north=dict.fromkeys(day_range(MONDAYS[0], MONDAYS[3]), 100) | {MONDAYS[3]: 5})


def test_the_parts_of_a_day_count_together_also_those_that_are_stored():
    warnings(north=mondays(100, 100, 100, 100))
    assert not warnings(south=mondays(5))
    assert warnings(south=mondays(105)) == {MONDAYS[0]: {"row_count": 205, "usual": 100}}


def test_by_part_a_large_part_neither_hides_a_small_one_nor_is_odd_for_being_new():
    found = warnings(by_part=True, north=mondays(*[900] * 4), south=mondays(100, 5, 100, 100), west=mondays(5000))
    assert found == {(MONDAYS[1], "south"): {"part": "south", "row_count": 5, "usual": 100}}


def test_by_part_each_part_of_a_day_has_its_own_warning():
    low = mondays(100, 5, 100, 100)
    assert list(judged(by_part=True, north=low, south=low)) == [(MONDAYS[1], "north"), (MONDAYS[1], "south")]
