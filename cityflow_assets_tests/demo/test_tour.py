import os
import subprocess
from datetime import timedelta

import pytest

from cityflow_assets.cli import demo
from cityflow_assets.core.days import ONE_DAY, month_of, today
from cityflow_assets_tests.support import cityflow, value

pytestmark = pytest.mark.slow


def test_the_demo_runs_every_pipeline_apart_from_the_users_data_and_settings(home, tmp_path, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__COLUMNS__STORE", "Region")
    monkeypatch.setenv("CITYFLOW_RECIPES__LOCATION", str(tmp_path / "real"))
    monkeypatch.setenv("PATH", str(tmp_path))
    output = cityflow("demo")
    suggested = [line for line in output.partition("To look around:")[2].splitlines() if line.startswith("  ")]
    script = "\n".join(line for line in suggested if line != "  cityflow ui")
    assert "synthetic" in subprocess.check_output(["/bin/sh", "-ec", script], text=True)
    assert str(home / "demo/published/report.html") in output
    assert "synthetic" in (home / "demo/published/report.html").read_text().lower()
    assert [path.name for path in home.iterdir()] == ["demo"] and not (tmp_path / "real").exists()
    assert os.environ["CITYFLOW_HOME"] == str(home)
    monkeypatch.setattr(demo, "today", lambda: today() + timedelta(40))
    assert cityflow("demo").count("nothing to do") == 6

    monkeypatch.setenv("CITYFLOW_HOME", str(home / "demo"))
    assert value("select max(trip_date) from raw.trips") == month_of(today()) - ONE_DAY
    assert value("select max(order_date) from raw.orders") == month_of(today()) - ONE_DAY
    rejected = [f"validated.rejected_{name}" for name in ("trips", "orders", "toll_passages", "events", "bike_trips")]
    for table in (*rejected, "reports.taxi_vs_bike", "validated.recipe_chunks"):
        assert value(f"select count(*) from {table}"), table


def test_a_folder_of_the_users_is_left_alone(home):
    (home / "demo").mkdir(parents=True)
    (home / "demo/notes.txt").touch()
    assert "other than the demo" in cityflow("demo", exit_code=1)
