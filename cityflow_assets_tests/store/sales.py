"""A tiny pipeline that has nothing to do with taxis, to test the warehouse by itself."""

from dataclasses import replace
from datetime import date

import dagster as dg
import pyarrow as pa

from cityflow_assets.core.checks import HasRows, non_negative
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.orchestration.assets import table_asset
from cityflow_assets.orchestration.io_manager import WarehouseIOManager
from cityflow_assets_tests.support import materialize, query

SALES = Table(
    "raw.sales",
    "Sales.",
    (Column("day", "DATE", "Day."), Column("shop", "VARCHAR", "Shop."), Column("units", "INTEGER", "Units.")),
    key=("day", "shop"),
    day="day",
    totals=("units",),
    checks=(HasRows(), non_negative("units")),
    public=True,
)
COPY = replace(SALES, name="reports.copy")


def sales(*rows):
    return pa.Table.from_pylist(
        [{"day": day and date.fromisoformat(day), "shop": shop, "units": units} for day, shop, units in rows]
    )


def run(assets, first, last=None, selection="*", **config):
    definitions = dg.Definitions(assets=assets, resources={"warehouse": WarehouseIOManager()})
    return materialize(selection, first, last, definitions=definitions, **config)


def load(rows, first, last=None, table=SALES, downstream=(), **config):
    return run([table_asset(table, group="shop")(lambda: rows), *downstream], first, last, **config)


def stored(table="raw.sales"):
    return query(f"select day::varchar, shop, units from {table} order by all")


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


def evaluations(result):
    return {(each.asset_key.to_user_string(), each.check_name): each for each in result.get_asset_check_evaluations()}
