"""Dagster's own tools, as real processes."""

import re

import pytest

import cityflow_assets
from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.instance import prepare
from cityflow_assets.reference import pages
from cityflow_assets_tests.support import PROJECT, cityflow, daily_trips, finish, land_trips, materialize, spawn, value

DAGSTER = ("dagster", "asset", "materialize", "-m", "cityflow_assets.definitions", "--select", "*")
DG = ("dg", "launch", "--assets", "*")
ONE_DAY, RANGE = ("--partition", "2024-01-02"), ("--partition-range", "2024-01-01...2024-01-03")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "days", "trips"), [(DAGSTER, ONE_DAY, 2), (DG, RANGE, 6)])
def test_everything_materializes_for_a_user_who_has_only_trips(command, days, trips, home):
    land_trips(daily_trips())
    finish(spawn(*command, *days, cwd=PROJECT))
    assert value("select sum(trip_count) from reports.zone_daily") == trips
    assert (home / "published" / "zone_daily.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", [DAGSTER, DG])
def test_a_blocking_failure_exits_non_zero_and_publishes_nothing(command, home, monkeypatch):
    prepare(home / "dagster")
    monkeypatch.setenv("DAGSTER_HOME", str(home / "dagster"))
    land_trips(daily_trips(days=(1, 3)))
    assert "has_rows of raw.trips failed on 2024-01-02" in finish(spawn(*command, *RANGE, cwd=PROJECT), 1)
    assert not (home / "published" / "zone_daily.csv").exists()


@pytest.mark.slow
def test_the_workspace_validates():
    assert "passed validation" in finish(
        spawn("dagster", "definitions", "validate", "-w", "workspace.yaml", cwd=PROJECT)
    )


@pytest.mark.usefixtures("unpublished")
@pytest.mark.parametrize("selection", ["+reports/zone_daily", "raw/trips*", "*reports/payment_daily"])
def test_part_of_the_graph_can_be_selected(selection):
    land_trips(daily_trips())
    assert materialize("raw/trips", "2024-01-01").success
    assert materialize(selection, "2024-01-01").success
    assert value("select count(*) from validated.trips") == 2


def test_a_report_says_what_it_needs_first():
    land_trips(daily_trips())
    (event,) = materialize("reports/zone_daily", "2024-01-01").get_step_failure_events()
    assert "needs validated.trips for 2024-01-01" in event.step_failure_data.user_failure_data.description


def test_the_graph_of_trips():
    def names(keys):
        return " ".join(sorted(key.path[1] if key.path[0] == "reports" else key.to_user_string() for key in keys))

    nodes = [node for node in defs().resolve_asset_graph().asset_nodes if node.group_name == "trips"]
    by_zone, by_payment = "raw/zones validated/trips", "raw/payment_types validated/rejected_trips validated/trips"
    assert {names([node.key]): names(node.parent_keys) for node in nodes} == {
        **dict.fromkeys(["raw/zones", "raw/payment_types", "raw/trips"], ""),
        **dict.fromkeys(["validated/trips", "validated/rejected_trips"], "raw/trips"),
        **dict.fromkeys(["zone_daily", "borough_hourly", "airport_dropoffs", "route_monthly"], by_zone),
        **dict.fromkeys(["payment_daily", "company_monthly", "rejections_daily"], by_payment),
        "monthly_totals": "payment_daily",
        "weekly_totals": "payment_daily",
        "zone_monthly": "monthly_totals zone_daily",
        "hourly_demand": "borough_hourly",
        "busiest_routes": "monthly_totals route_monthly",
        "airport_daily": "airport_dropoffs zone_daily",
        "tip_rates": "monthly_totals payment_daily",
        "quality_daily": "payment_daily rejections_daily",
        "market_share": "company_monthly monthly_totals",
    }


def test_only_the_instance_package_names_what_is_private_to_dagster():
    package = PROJECT / "cityflow_assets"
    users = {file.parent for file in package.rglob("*.py") if re.search(r"\bdagster\w*\._", file.read_text("utf-8"))}
    assert users == {package / "instance"}


def test_every_public_name_can_be_imported():
    assert all(getattr(cityflow_assets, name) for name in cityflow_assets.__all__)


def test_every_asset_is_described_and_has_the_configured_owner(monkeypatch):
    monkeypatch.setenv("CITYFLOW_OWNER", "team:data")
    nodes = list(defs().resolve_asset_graph().asset_nodes)
    assert {node.group_name for node in nodes} == pipelines(load_settings()).keys()
    for node in nodes:
        assert node.description
        assert node.owners == ["team:data"]
        assert all(column.description for column in node.metadata["dagster/column_schema"].columns)


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=pages())
def test_the_generated_docs_are_current(name, text):
    assert (PROJECT / "docs" / name).read_text("utf-8") == text, "run `make docs`"


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (("run", "trams"), "", "no pipeline 'trams'"),
        (("run", "trips"), "", "nothing to load"),
        (("run", "trips", "--from", "2024-02-01", "--to", "2024-01-01"), "", "is after"),
        (("run", "trips", "--from", "2008-12-31"), "", "not among the partitions"),
        (("run", "trips", "--taxi-types", "purple"), "", "taxi_types"),
        (("query", "select 1"), "", "no warehouse"),
        (("status",), "max_trip_mile = 3", "no setting max_trip_mile"),
        (("status",), "[mail]\nhots = 'x'", "no setting mail.hots"),
        (("status",), "max_trip_miles = -3", "max_trip_miles is not valid"),
        (("status",), "not toml", "cityflow.toml"),
    ],
)
def test_a_mistake_gets_one_sentence(arguments, settings, words, home):
    home.mkdir()
    (home / "cityflow.toml").write_text(settings)
    (line,) = cityflow(*arguments, exit_code=1).splitlines()
    assert words in line


def test_a_variable_overrides_the_file(home, monkeypatch):
    home.mkdir()
    (home / "cityflow.toml").write_text("max_trip_miles = 7\nmax_trip_hours = 7")
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "9")
    assert (load_settings().max_trip_miles, load_settings().max_trip_hours) == (9, 7)
