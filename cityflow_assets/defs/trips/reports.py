"""The reports on trips. Each is declared by its file in `sql/`, which is written like a user's model.

Here is only what a header cannot say.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cityflow_assets.core.steps import Select
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips.tables import PAYMENT_TYPES, REJECTED_TRIPS, VALIDATED_TRIPS, ZONES
from cityflow_assets.graph.catalog import Catalog
from cityflow_assets.graph.report_steps import ReportSteps
from cityflow_assets.graph.reports import read_model

INPUTS = (VALIDATED_TRIPS, REJECTED_TRIPS, ZONES, PAYMENT_TYPES)
MONTHLY: dict[str, Any] = {"day": "month", "monthly": True, "strategy": "time_interval"}

_selects: dict[Table, "Select | None"] = {}


def selects(*tables: Table) -> dict[Table, "Select | None"]:
    """Each report with the SELECT of its file."""
    return {table: _selects[table] for table in tables}


def _read(name: str, **attributes: Any) -> Table:
    """It may read the `INPUTS`, and the reports that were read before it."""
    report = read_model(Path(__file__).parent / "sql" / f"{name}.sql", origin="")
    table, select = ReportSteps(Catalog(), is_shipped=True).table_and_select(report, [*INPUTS, *_selects])
    table = replace(table, part=None if table.view else "taxi_type", **attributes)
    _selects[table] = select
    return table


ZONE_DAILY = _read("zone_daily")
PAYMENT_DAILY = _read("payment_daily")

# These feed the views and the report page.
BOROUGH_HOURLY = _read("borough_hourly", intermediate=True)
AIRPORT_DROPOFFS = _read("airport_dropoffs", intermediate=True)
REJECTIONS_DAILY = _read("rejections_daily", intermediate=True)
ROUTE_MONTHLY = _read("route_monthly", intermediate=True, **MONTHLY)
COMPANY_MONTHLY = _read("company_monthly", intermediate=True, **MONTHLY)

# These read only the reports above and each other, never the trips.
VIEWS = (
    _read("monthly_totals"),
    _read("weekly_totals"),
    _read("zone_monthly", month_by="month"),
    _read("hourly_demand"),
    _read("busiest_routes", month_by="month"),
    _read("airport_daily", month_by="trip_date"),
    _read("tip_rates"),
    _read("quality_daily", month_by="trip_date"),
    _read("market_share", month_by="month"),
)
