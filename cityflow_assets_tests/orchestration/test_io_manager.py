from dataclasses import replace
from datetime import date
from decimal import Decimal

import dagster as dg
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Column
from cityflow_assets.orchestration.assets import table_asset
from cityflow_assets.stores import open_store
from cityflow_assets_tests.engine_runs import write_steps
from cityflow_assets_tests.store.sales import COPY, SALES, evaluations, failure, load, run, sales, stored
from cityflow_assets_tests.support import query, value

GOOD = [("2024-01-31", "a", 1), ("2024-01-31", "b", 2), ("2024-02-01", "a", 4)]
RANGE = ("2024-01-31", "2024-02-01")


def as_query(rows):
    return Query("select * from given", given=rows)


@pytest.mark.parametrize("form", [pa.table, pa.Table.to_pandas, as_query])
def test_each_form_of_rows_is_stored_in_a_real_table(form):
    assert load(form(sales(*GOOD)), *RANGE).success
    assert stored() == GOOD


@pytest.mark.parametrize("form", [Query, pd.DataFrame, pa.Table])
def test_a_downstream_asset_gets_its_days_in_the_form_that_it_asks_for(form):
    received = []

    def copy(rows):
        received.append(rows)
        return rows

    copy.__annotations__["rows"] = form
    downstream = table_asset(COPY, group="shop", inputs={"rows": SALES})(copy)
    assert load(sales(("2024-01-30", "z", 9)), "2024-01-30").success
    assert load(sales(*GOOD), *RANGE, downstream=[downstream]).success
    assert isinstance(received[0], form)
    assert stored("reports.copy") == GOOD


def test_a_later_run_builds_nothing_from_an_asset_that_has_failed():
    whole = table_asset(replace(COPY, day=None), group="shop", inputs={"rows": SALES})(lambda rows: rows)

    def builds_copy():
        return run([table_asset(SALES, group="shop")(lambda: None), whole], None, selection="reports/copy").success

    assert load(sales(GOOD[2]), "2024-02-01").success
    assert not load(sales(*GOOD).slice(0, 0), "2024-02-02").success
    assert builds_copy()
    assert not load(sales(("2024-01-31", "a", -1)), "2024-01-31").success
    assert not builds_copy()
    assert load(sales(*GOOD), *RANGE).success
    assert builds_copy() and stored("reports.copy") == GOOD


def test_money_reaches_a_dataframe_exactly(backend):
    priced = replace(SALES, columns=(*SALES.columns, Column("price", "DECIMAL(18,4)", "Price.")))
    prices = []

    def copy(rows: pd.DataFrame):
        prices.extend(rows.price)
        return rows.drop(columns="price")

    rows = Query("select *, 12345678901234.0001 as price from given", given=sales(GOOD[0]))
    assert load(
        rows, "2024-01-31", table=priced, downstream=[table_asset(COPY, group="shop", inputs={"rows": priced})(copy)]
    ).success
    assert prices == [Decimal("12345678901234.0001")]


def test_columns_match_by_name_not_position():
    assert load(sales(*GOOD).select(["units", "shop", "day"]), *RANGE).success
    assert stored() == GOOD


def test_a_rerun_replaces_only_its_own_days(backend):
    load(sales(*GOOD), *RANGE)
    assert load(sales(("2024-01-31", "c", 7)), "2024-01-31").success
    assert stored() == [("2024-01-31", "c", 7), GOOD[2]]


def test_rows_that_cannot_be_stored_leave_the_old_ones(backend):
    load(sales(*GOOD), *RANGE)
    for rows, cause in [
        (sales(GOOD[0]).append_column("colour", [["red"]]), "colour"),
        (sales(("2024-01-31", "a", 5), ("2024-01-30", "a", 5)), "outside"),
        (sales(("2024-01-31", "a", 5), ("2024-03-30", "a", 5)), "outside"),
        (sales(("2024-01-31", "a", 5), (None, "a", 5)), "outside"),
        (Query("select date '2024-01-31' as day, 'a' as shop, 'many' as units"), "Conversion Error"),
        (Query("select error('broken') as day"), "Invalid Input Error"),
        ([1, 2], "list"),
    ]:
        assert cause in failure(load(rows, "2024-01-31"))
        assert stored() == GOOD


@pytest.mark.parametrize(
    ("check", "bad_rows", "sample"),
    [
        ("keys_not_null", [("2024-01-31", None, 77)], "77"),
        ("keys_unique", [("2024-01-31", "twin", 1), ("2024-01-31", "twin", 2)], "twin"),
        ("counts_not_negative", [("2024-01-31", "a", -55)], "-55"),
        ("has_rows", [], "2024-01-31"),
    ],
)
def test_a_blocking_failure_names_the_day_keeps_the_old_rows_and_stops_downstream(check, bad_rows, sample):
    copy = table_asset(COPY, group="shop", inputs={"rows": SALES})(lambda rows: rows)
    before = [("2024-01-30", "a", 1), *GOOD[:2]]
    load(sales(*before), "2024-01-30", "2024-01-31", downstream=[copy])

    result = load(sales(("2024-01-30", "a", 100), *bad_rows), "2024-01-30", "2024-01-31", downstream=[copy])

    evaluation = evaluations(result)["raw/sales", check]
    assert not result.success
    assert (evaluation.passed, evaluation.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert evaluation.metadata["failed_days"].value == "2024-01-31"
    assert sample in evaluation.metadata["sample_rows"].value
    assert not result.get_asset_materialization_events()
    assert stored() == stored("reports.copy") == before
    verdicts = "select day::varchar, passed from meta.check_results where run_id = ? and check_name = ? order by 1"
    assert query(verdicts, result.run_id, check) == [("2024-01-30", True), ("2024-01-31", False)]


def test_a_failed_month_does_not_hold_up_the_others(backend):
    result = load(sales(("2024-01-31", "a", -1), GOOD[2]), *RANGE)
    assert not result.success
    assert stored() == [GOOD[2]]
    assert [event.partition for event in result.get_asset_materialization_events()] == ["2024-02-01"]


def test_stored_rows_give_way_to_nothing_only_when_allowed():
    load(sales(*GOOD), *RANGE)
    result = load(sales(GOOD[2]), *RANGE, allow_empty=True)
    assert result.success
    assert evaluations(result)["raw/sales", "has_rows"].severity == dg.AssetCheckSeverity.WARN
    assert stored() == [GOOD[2]]


def test_each_day_of_a_range_has_its_own_row_count_and_the_last_a_preview():
    events = load(sales(*GOOD), *RANGE).get_asset_materialization_events()
    metadata = {event.partition: event.materialization.metadata for event in events}
    assert {day: each["dagster/partition_row_count"].value for day, each in metadata.items()} == {
        RANGE[0]: 2,
        RANGE[1]: 1,
    }
    assert metadata["2024-01-31"]["units"].value == 3
    assert "2024-02-01" in metadata["2024-02-01"]["preview"].value


def test_checks_alone_judge_the_stored_rows():
    load(sales(("2024-01-31", "a", -1)), "2024-01-31", table=replace(SALES, checks=()))
    asset = table_asset(SALES, group="shop")(lambda: pytest.fail("nothing is to be built"))
    result = run([asset], "2024-01-31", selection=dg.AssetSelection.all_asset_checks())
    assert not result.success
    assert [name for (_, name), each in evaluations(result).items() if not each.passed] == ["counts_not_negative"]


def test_a_new_column_is_added_in_place(backend):
    load(sales(*GOOD), *RANGE)
    wider = replace(SALES, columns=(*SALES.columns, Column("note", "VARCHAR", "Note.")))
    assert load(sales(GOOD[2]).append_column("note", [["new"]]), "2024-02-01", table=wider).success
    assert stored() == GOOD
    assert query("select note from raw.sales order by day, shop") == [(None,), (None,), ("new",)]


class InterruptedArray(np.ndarray):
    @property
    def dtype(self):
        raise KeyboardInterrupt


class InterruptedStream:
    def __arrow_c_stream__(self, requested_schema=None):
        raise KeyboardInterrupt


@pytest.mark.parametrize("rows", [np.arange(3).view(InterruptedArray), InterruptedStream()], ids=["numpy", "arrow"])
def test_ctrl_c_while_duckdb_calls_python_is_not_blamed_on_the_data(backend, rows):
    store = open_store(load_settings())
    store.declare([SALES])
    step = Step({SALES: Query("from given", given=rows)})
    with pytest.raises(KeyboardInterrupt):
        write_steps(store, [step], [date(2024, 1, 1)])
    assert query("from meta.check_results") == []


def test_text_stays_text(backend):
    shop = "x'); drop table raw.sales; -- $first_day {}"
    assert load(sales(("2024-01-31", shop, 1)), "2024-01-31").success
    assert value("select shop from raw.sales") == shop
