"""`cityflow run` looks at large new files while it imports Dagster."""

from datetime import date

import pytest

from cityflow_assets.demo.trips import write_month
from cityflow_assets_tests.support import cityflow, finish, spawn, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
ROWS = 30_000


def land(home, month):
    return write_month(home / "landing" / "trips", "yellow", date(2024, month, 1), ROWS)


def surveys(home):
    return len(list((home / "cache" / "trips").glob("*.survey.json")))


def test_only_the_requested_months_are_looked_at_and_nothing_to_do_needs_no_dagster(home, monkeypatch):
    for month in (1, 2, 3):
        land(home, month)
    february = ("run", "trips", "--from", "2024-02-10", "--to", "2024-02-11")
    cityflow(*february)
    assert surveys(home) == 1
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in finish(spawn("cityflow", *february)).splitlines()}
    assert "duckdb" in imported
    assert "dagster" not in imported


def test_a_large_broken_file_is_named_and_holds_up_no_other(home):
    broken, _ = land(home, 1), land(home, 2)
    broken.write_bytes(broken.read_bytes()[:-1000])
    output = finish(spawn("cityflow", "run", "trips"), exit_code=1)
    assert f"{broken.name} is truncated" in output
    assert "Traceback" not in output
    assert value("select (select count(*) from raw.trips) + (select count(*) from raw.stray_trips)") == ROWS


def test_help_imports_no_library_but_click(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in finish(spawn("cityflow", "--help")).splitlines()}
    assert "click" in imported and not imported & {"duckdb", "pydantic"}
