"""`cityflow ui` as a whole: Dagster's real daemon, web server and run processes."""

import os
import signal
from contextlib import suppress

import dagster as dg
import duckdb
import psutil
import pytest
import requests

from cityflow_assets.automation.memory import remembered
from cityflow_assets.core.settings import load_settings
from cityflow_assets.instance import open_instance
from cityflow_assets_tests.support import (
    cityflow,
    daily_trips,
    files_in,
    finish,
    free_port,
    graphql,
    land_trips,
    running_ui,
    spawn,
    wait_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.daemon]
Status = dg.DagsterRunStatus


@pytest.fixture
def instance(monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__INTERVAL_SECONDS", "1")
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "1")
    monkeypatch.setenv("CITYFLOW_AUTOMATION__DAILY", "0")  # Or it would join in, at 06:00.
    with open_instance(load_settings().dagster_home) as opened:
        yield opened


def published_trips(home):
    with suppress(duckdb.Error), duckdb.connect(home / "published" / "reports.duckdb", read_only=True) as db:
        return db.sql("select sum(trip_count) from zone_daily").fetchall()[0][0]


def has_learnt_of_a_failure():
    with remembered(load_settings(), "trips") as memory:
        return memory.attempt and not memory.launched


def process_of_started_run(instance):
    for run in instance.get_runs(dg.RunsFilter(statuses=[Status.STARTED])):
        return psutil.Process(instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)[0].dagster_event.pid)
    return None


def test_walk_away_and_find_the_warehouse_right(instance, inbox, tlc, home, installed, monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__POLL_TLC", "1")
    land_trips(daily_trips(days=(30, 31)))
    land_trips(daily_trips("2024-02"), "2024-02").write_bytes(b"not Parquet")
    land_trips(daily_trips("2024-03", days=range(1, 32)), "2024-03", folder=tlc.folder / "trip-data")
    package = files_in(installed)
    with running_ui(installed / "bin" / "cityflow", cwd=home, env=os.environ | {"PYTHONPATH": str(installed)}) as url:
        groups = {node["groupName"] for node in graphql(url, "{ assetNodes { groupName } }")["assetNodes"]}
        assert groups == {"trips", "retail", "tolls", "events", "bikes", "recipes"}
        wait_for(lambda: published_trips(home) == 4 + 62, 240, pause=1)
        (mail,) = wait_for(lambda: inbox.about("raw/trips failed for 2024-02-01 to 2024-02-29"))
        assert "yellow_tripdata_2024-02.parquet" in mail
        # A file that changes before the sensor has seen its run end counts as a first mishap, and the kill as a second.
        wait_for(has_learnt_of_a_failure)

        land_trips(daily_trips("2024-02"), "2024-02")
        wait_for(lambda: not instance.get_runs(dg.RunsFilter(statuses=[Status.STARTED])))
        wait_for(lambda: process_of_started_run(instance)).kill()
        wait_for(lambda: published_trips(home) == 4 + 62 + 6, pause=1)
        (mail,) = wait_for(lambda: inbox.about("trips failed for 2024-02-01 to 2024-02-03"))
        assert "raw/trips" in mail
        assert "killed" in mail
    assert len(inbox) == instance.get_runs_count(dg.RunsFilter(statuses=[Status.FAILURE])) == 2
    assert len((home / "ui.log").read_text().splitlines()) == 1
    assert files_in(installed) == package


def living(processes):
    with suppress(psutil.NoSuchProcess):
        return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    return living(processes)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_every_process_ends_with_the_command_even_in_a_run(instance, tlc, home, stop):
    (tlc.folder / "misc").mkdir(parents=True)
    (tlc.folder / "misc" / "taxi_zone_lookup.csv").write_text("LocationID,Borough,Zone\n")
    tlc.script("stall")
    land_trips(daily_trips())
    port = free_port()
    ui = spawn("cityflow", "ui", "--port", port, cwd=home)
    family = [psutil.Process(ui.pid)]
    try:
        wait_for(lambda: tlc.requests)
        family += family[0].children(recursive=True)
        assert "already running" in cityflow("ui", "--port", port, exit_code=1)
        ui.send_signal(stop)
        if stop == signal.SIGKILL:
            wait_for(lambda: not living(family))
        assert len(finish(ui, -stop if stop == signal.SIGKILL else 0).splitlines()) == 1
        assert living(family) == []
    finally:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{port}", timeout=10)
    tlc.resume.set()
    cityflow("run", "trips", dagster=True)
    assert all(run.is_finished for run in instance.get_runs())
