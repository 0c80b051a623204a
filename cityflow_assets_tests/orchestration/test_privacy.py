"""Users' raw and validated rows stay out of Dagster's history."""

from dataclasses import replace

import pytest

from cityflow_assets.core.checks import NoRowsFrom, non_negative
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.orchestration.assets import table_asset
from cityflow_assets_tests.graph.folder import land, model, source, write
from cityflow_assets_tests.store.sales import evaluations, failure, load
from cityflow_assets_tests.support import cityflow, materialize

DAY, SECRET = "2024-01-31", "Confidential"
TYPES = {"day": "DATE", "buyer": "VARCHAR", "units": "INTEGER", "source_file": "VARCHAR", "source_line": "BIGINT"}
ORDERS = Table(
    "raw.orders",
    "Orders.",
    tuple(Column(name, type, "") for name, type in TYPES.items()),
    key=("buyer",),
    day="day",
    checks=(non_negative("units"),),
    ranking=("buyer", "units"),
)


def orders(*units, table=ORDERS):
    """One buyer's orders, from line 71 on."""
    rows = Query(
        "select $first_day as day, $buyer as buyer, unnest($units) as units,"
        " 'orders' as source_file, 70 + generate_subscripts($units, 1) as source_line",
        buyer=SECRET,
        units=list(units),
    )
    return Query(f"select {', '.join(table.column_names)} from given", given=rows)


def history():
    """Every byte that Dagster has stored."""
    return b"".join(file.read_bytes() for file in load_settings().dagster_home.rglob("*") if file.is_file())


def shown(result):
    (event,) = result.get_asset_materialization_events()
    return event.materialization.metadata


@pytest.mark.parametrize("name", ["raw.orders", "validated.orders"])
def test_a_preview_shows_file_and_line_only(name):
    metadata = shown(load(orders(1), DAY, table=replace(ORDERS, name=name)))
    assert metadata["preview"].value.splitlines()[2:] == ["| orders | 71 |"]
    assert "chart" not in metadata
    assert SECRET.encode() not in history()


@pytest.mark.parametrize("changes", [{"public": True}, {"name": "reports.orders"}])
def test_public_rows_and_reports_are_shown(changes):
    assert "chart" in shown(load(orders(1), DAY, table=replace(ORDERS, **changes)))
    assert SECRET.encode() in history()


def test_trips_are_public():
    assert not [table.name for table in TRIPS.tables if table.is_private]


def test_failing_rows_are_shown_by_file_and_line():
    result = load(orders(1, -1), DAY, table=ORDERS)
    for check, lines in {"counts_not_negative": [72], "keys_unique": [71, 72]}.items():
        sample = evaluations(result)["raw/orders", check].metadata["sample_rows"].value
        assert sorted(sample.splitlines()[2:]) == [f"| orders | {line} |" for line in lines]
    assert '{"source_file": "orders", "source_line": 72}' in failure(result)
    assert SECRET.encode() not in history()


def test_a_table_without_a_file_column_shows_no_rows():
    table = replace(ORDERS, columns=ORDERS.columns[:3])
    assert "cityflow query" in shown(load(orders(1, table=table), DAY, table=table))["preview"].value
    assert "failing_rows 1" in failure(load(orders(1, -1, table=table), DAY, table=table))
    assert SECRET.encode() not in history()


@pytest.mark.parametrize("read", ["raw_orders", 'RAW."orders"'])
def test_a_reports_check_does_not_show_the_rows_behind_the_report(read):
    check = NoRowsFrom("no_orders", "No orders.", Query(f"select * from {read}"))
    report = Table("reports.days", "Days.", ORDERS.columns[:1], day="day", checks=(check,))
    days = table_asset(report, group="shop", inputs={"rows": ORDERS})(lambda rows: Query("select day from raw_orders"))
    assert '"source_line": 71' in failure(load(orders(1), DAY, table=ORDERS, downstream=[days]))
    assert SECRET.encode() not in history()


def test_no_row_of_a_file_source_reaches_the_history_nor_does_a_rejected_rows_reason(monkeypatch):
    monkeypatch.setenv("CITYFLOW_PIPELINES", "retail")
    folder = load_settings().landing("retail")
    folder.mkdir(parents=True)
    lines = ["order_id,date,store,amount", f"{SECRET}1,{DAY},north,1.00", f"{SECRET}2,{DAY},north,{SECRET}"]
    lines += [f"{number},{DAY},north,2.00" for number in range(3)]
    (folder / "orders.csv").write_text("\n".join(lines) + "\n")
    result = materialize("group:retail", DAY)
    (warning,) = (each for each in result.get_asset_check_evaluations() if not each.passed)
    assert (result.success, warning.check_name) == (True, "reject_rate")
    assert "orders.csv |  | 3 |" in warning.metadata["sample_rows"].value
    assert SECRET.encode() not in history()


@pytest.mark.slow
def test_the_value_in_an_error_is_shown_on_the_terminal_alone(monkeypatch):
    monkeypatch.setenv("CITYFLOW_PIPELINES", "retail")
    model("cast", "select k::int as k from validated.a")
    source("a", "  reports: [{name: own, python: 'own:fail', columns: [{name: k}]}]\n")
    write("pipelines/a/own.py", "def fail(build):\n    raise KeyError(build.db.sql('select k from raw.a').fetchall())")
    source("b", "  transform: own:fail\n")
    write("pipelines/b/own.py", "def fail(rows):\n    raise StopIteration('first\\n' + rows.k.iloc[0])")
    for number, name in enumerate("ab"):
        land(name, f"{DAY},{SECRET}{number},1")
    (landed := load_settings().landing("retail")).mkdir()
    (landed / "orders.csv").write_text(f"date,store,amount\n03/04/2021,{SECRET},1\n")
    said = cityflow("run", exit_code=1, dagster=True)
    assert all(each in said for each in (f"string '{SECRET}0'", f"KeyError: [('{SECRET}0'", f"{SECRET}1", "03/04/2021"))
    for config in ({}, {"dry_run": True}):
        assert not materialize("group:a or group:b or group:retail or group:models", DAY, **config).success
    assert SECRET.encode() not in history() and b"03/04/2021" not in history()
