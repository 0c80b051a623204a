"""An ordinary `@dg.asset`, which declares no table."""

from datetime import date
from decimal import Decimal

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest

from cityflow_assets import DAILY, cityflow_defs
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets_tests.store.sales import failure
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
BY_DAY = {"partitions_def": DAILY, "metadata": {"partition_expr": "day"}}


def write(rows, first=None, last=None, key=("shop", "sales"), config=None, downstream=(), **options):
    policy = {"backfill_policy": dg.BackfillPolicy.single_run()}
    asset = dg.asset(key=list(key), io_manager_key="warehouse", **policy, **options)(lambda: rows)
    definitions = dg.Definitions([asset, *downstream], resources=RESOURCES)
    return materialize("*", first, last, definitions=definitions, **config or {})


def sales(**units):
    """By day of January 2024, as in `sales(d1=5)`."""
    return pd.DataFrame({"day": [date(2024, 1, int(day[1:])) for day in units], "units": list(units.values())})


def stored():
    return query("select day(day::date), units from shop.sales order by all")


@pytest.mark.parametrize(
    ("key", "metadata", "table"),
    [(("sales",), {}, "public.sales"), (("a", "b", "order"), {}, 'b."order"'), (("a", "c"), {"schema": "s"}, "s.c")],
)
def test_the_key_names_the_table_and_a_rerun_replaces_it_whole(backend, key, metadata, table):
    assert write(sales(d1=1, d2=2), key=key, metadata=metadata).success
    assert write(pa.table({"other": ["x"]}), key=key, metadata=metadata).success
    assert query(f"from {table}") == [("x",)]


@pytest.mark.parametrize("spell", [lambda day: day, pd.Timestamp, str, lambda day: pd.Timestamp(f"{day} 23:30-05:00")])
def test_a_daily_asset_replaces_only_its_own_days(spell):
    def spelled(rows):
        return rows.assign(day=rows.day.map(spell))

    assert write(spelled(sales(d1=1, d2=2, d3=3)), "2024-01-01", "2024-01-03", **BY_DAY).success
    assert write(spelled(sales(d2=20)), "2024-01-02", **BY_DAY).success
    assert stored() == [(1, 1), (2, 20), (3, 3)]


def test_later_days_may_bring_new_columns_and_wider_types(backend):
    write(sales(d1=1).assign(price=None, kind=pd.Categorical(["a"])), "2024-01-01", **BY_DAY)
    assert write(sales(d2=2.5).assign(price=7, kind=pd.Categorical(["b"]), note="n"), "2024-01-02", **BY_DAY).success
    assert query("select units, price, kind, note from shop.sales order by day") == [
        (1, None, "a", None),
        (2.5, 7, "b", "n"),
    ]


def test_a_write_that_fails_leaves_the_old_rows(backend):
    write(sales(d1=1, d2=2), "2024-01-01", "2024-01-02", **BY_DAY)
    for rows, cause in [
        (sales(d1=9, d2=9), "outside the partitions"),
        (sales(d1=9).assign(day=None), "outside the partitions"),
        (sales(d1=9).assign(day="soon"), "day is stored as DATE"),
        (sales(d1=9)[:0], "would be replaced by none"),
        (pd.DataFrame([]), "would be replaced by none"),
        (sales(d1="N/A"), "units is stored as BIGINT, and now comes as VARCHAR"),
        (sales(d1=1).assign(day=pd.Timestamp("2024-01-01 12:00Z")), "now comes as TIMESTAMP WITH TIME ZONE"),
        ([1], "not list"),
    ]:
        assert cause in failure(write(rows, "2024-01-01", **BY_DAY))
        assert stored() == [(1, 1), (2, 2)]


def test_a_range_may_not_empty_one_of_its_days():
    write(sales(d1=1, d2=2), "2024-01-01", "2024-01-02", **BY_DAY)
    assert "in 2024-01-02 would be replaced" in failure(write(sales(d1=9), "2024-01-01", "2024-01-03", **BY_DAY))
    assert stored() == [(1, 1), (2, 2)]


def test_days_without_records_and_another_letter_case_lose_nothing(backend):
    for day, rows in enumerate([pd.DataFrame([]), sales(d2=2), pd.DataFrame([]), sales(d4=4)], 1):
        assert write(rows, f"2024-01-0{day}", key=("Shop" if day < 3 else "SHOP", "Sales"), **BY_DAY).success
    assert stored() == [(2, 2), (4, 4)]


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (1.0, 2**53 + 1, "BIGINT"),
        (Decimal("1.50"), float("nan"), "DECIMAL(3,2)"),
        (Decimal("1.5"), 20, "DECIMAL(20,1)"),
    ],
)
def test_a_later_days_type_changes_no_value(backend, first, second, kind):
    write(sales(d1=first), "2024-01-01", **BY_DAY)
    assert write(sales(d2=second), "2024-01-02", **BY_DAY).success
    expected = [(first, kind), (None if pd.isna(second) else second, kind)]
    assert query("select units, typeof(units) from shop.sales order by day") == expected


def test_every_value_counts_for_a_type_and_a_named_index_is_a_column():
    amounts = [Decimal("19.99") if index == 7 else Decimal("12.5") for index in range(3000)]
    write(pd.DataFrame({"shop": range(3000), "amount": amounts}).set_index("shop"))
    assert query("select amount from shop.sales where shop = 7") == [(Decimal("19.99"),)]


def test_an_input_by_month_has_every_month_of_the_range():
    @dg.asset(key="counts", ins={"rows": dg.AssetIn(["reports", "company_monthly"])}, partitions_def=DAILY,
              backfill_policy=dg.BackfillPolicy.single_run())  # fmt: skip
    def counts(rows) -> None:
        assert rows.month.nunique() == 2

    for month in ("2024-01", "2024-02"):
        land_trips(daily_trips(month), month)
    cityflow("run", "trips")
    definitions = dg.Definitions.merge(cityflow_defs(), dg.Definitions([counts]))
    assert materialize("counts", "2024-01-02", "2024-02-03", definitions=definitions).success


def test_stored_rows_give_way_to_nothing_when_allowed(backend):
    write(sales(d1=1))
    assert write(sales(d1=1)[:0], config={"allow_empty": True}).success
    assert stored() == []


def test_mistakes_in_the_declaration_are_named():
    cityflow_defs()
    assert "partition_expr" in failure(write(sales(d1=1), "2024-01-01", partitions_def=DAILY))
    for key in [("mine", "RAW", "trips"), ("meta", "loads"), ("raw", "stray_trips"), ("validated", "store_sales")]:
        assert "CityFlow's own" in failure(write(sales(d1=1), key=key))


def test_other_partitions_are_replaced_and_read_one_by_one(backend):
    shops = dg.MultiPartitionsDefinition({"day": DAILY, "shop": dg.StaticPartitionsDefinition(["a", "o'b"])})
    options = {"partitions_def": shops, "io_manager_key": "warehouse"}
    seen = []

    @dg.asset(key=["shop", "sales"], metadata={"partition_expr": {"day": "day", "shop": "shop"}}, **options)
    def source(context):
        return pd.DataFrame([context.partition_key.keys_by_dimension | {"units": len(seen)}])

    @dg.asset(ins={"rows": dg.AssetIn(source.key, metadata={"columns": ["units"]})}, partitions_def=shops)
    def reader(rows: pa.Table) -> None:
        seen.append(rows.to_pylist())

    for key in ("2024-01-01|a", "2024-01-01|o'b", "2024-01-01|a"):
        dg.materialize([source, reader], partition_key=shops.get_partition_key_from_str(key), resources=RESOURCES)
    assert seen == [[{"units": units}] for units in range(3)]
    assert stored() == [(1, 1), (1, 2)]


def test_it_runs_after_cityflows_assets_and_gets_their_days():
    @dg.asset(
        key=["shop", "sales"],
        ins={"zones": dg.AssetIn(["reports", "zone_daily"])},
        io_manager_key="warehouse",
        backfill_policy=dg.BackfillPolicy.single_run(),
        **BY_DAY,
    )
    def trips_by_day(zones):
        return zones.rename(columns={"trip_date": "day", "trip_count": "units"})[["day", "units"]]

    land_trips(daily_trips())
    cityflow("run", "trips", "--from", "2024-01-01", "--to", "2024-01-01")
    definitions = dg.Definitions.merge(cityflow_defs(), dg.Definitions([trips_by_day]))
    assert materialize("*shop/sales", "2024-01-02", "2024-01-03", definitions=definitions).success
    assert stored() == [(2, 2), (3, 2)]
