"""`cityflow ui` as a whole: Dagster's real daemon, web server and run processes."""

import os
import signal
from contextlib import contextmanager, suppress

import dagster as dg
import duckdb
import psutil
import pytest
import requests

from cityflow_assets.automation.memory import remembered
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.settings import load_settings
from cityflow_assets.instance import open_instance
from cityflow_assets_tests import support
from cityflow_assets_tests.automation.ui import MODULE, Ui, land_month, land_zones
from cityflow_assets_tests.support import browser_page, cityflow, daily_trips, files_in, finish, land_trips, spawn

pytestmark = [pytest.mark.slow, pytest.mark.daemon, pytest.mark.pipelines("trips")]
Status = dg.DagsterRunStatus


@pytest.fixture
def instance(monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__INTERVAL_SECONDS", "1")
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "1")
    monkeypatch.setenv("CITYFLOW_AUTOMATION__DAILY", "0")  # Or it would join in, at 06:00.
    land_zones()
    with open_instance(load_settings().dagster_home) as opened:
        yield opened


def wait_for(condition):
    return support.wait_for(condition, 240, pause=0.5)


def living(processes):
    with suppress(psutil.NoSuchProcess):
        return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    return living(processes)


@contextmanager
def ui_until_stopped_in_a_run(instance, tlc, stop, program="cityflow", **options):
    """After the block a run stalls in a download, and the command gets the signal. No process may outlive it."""

    def has_assets():
        assert command.poll() is None, command.stdout.read()
        with suppress(requests.RequestException):
            return ui.ask("{ answer: assetNodes { id } }")

    port = support.free_port()
    command, ui = (
        spawn(program, "ui", "--port", port, cwd=load_settings().home, **options),
        Ui(f"http://127.0.0.1:{port}"),
    )
    family = [psutil.Process(command.pid)]
    try:
        wait_for(has_assets)
        yield ui
        days = land_month("2012-01", tlc.folder / "trip-data")
        tlc.resume.clear()
        tlc.script("stall")
        ui.launch(days=days[:1])
        wait_for(lambda: not tlc.pending)
        family += family[0].children(recursive=True)
        assert "already running" in cityflow("ui", "--port", port, exit_code=1)
        command.send_signal(stop)
        if stop == signal.SIGKILL:
            wait_for(lambda: not living(family))
        assert len(finish(command, -stop if stop == signal.SIGKILL else 0).splitlines()) == 1
        assert living(family) == []
    finally:
        for each in [*family, *(family[0].children(recursive=True) if command.poll() is None else ())]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    with pytest.raises(requests.ConnectionError):
        requests.get(ui.url, timeout=10)
    tlc.resume.set()
    cityflow("run", "trips", "--from", days[0], "--to", days[0], dagster=True)
    assert all(run.is_finished for run in instance.get_runs())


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
    package, variables = files_in(installed), os.environ | {"PYTHONPATH": str(installed)}
    with ui_until_stopped_in_a_run(instance, tlc, signal.SIGINT, installed / "bin" / "cityflow", env=variables):
        wait_for(lambda: published_trips(home) == 4 + 62)
        (mail,) = wait_for(lambda: inbox.about("raw/trips failed for 2024-02-01 to 2024-02-29"))
        assert "yellow_tripdata_2024-02.parquet" in mail
        # A file that changes before the sensor has seen its run end counts as a first mishap, and the kill as a second.
        wait_for(has_learnt_of_a_failure)

        land_trips(daily_trips("2024-02"), "2024-02")
        wait_for(lambda: not instance.get_runs(dg.RunsFilter(statuses=[Status.STARTED])))
        support.wait_for(lambda: process_of_started_run(instance)).kill()
        wait_for(lambda: published_trips(home) == 4 + 62 + 6)
        (mail,) = wait_for(lambda: inbox.about("trips failed for 2024-02-01 to 2024-02-03"))
        assert "raw/trips" in mail
        assert "killed" in mail
        assert len(inbox) == instance.get_runs_count(dg.RunsFilter(statuses=[Status.FAILURE])) == 2
    assert files_in(installed) == package


def backfill_in_a_browser(ui, days):
    with browser_page() as page:
        page.set_default_timeout(90_000)
        page.goto(f"{ui.url}/locations/{MODULE}/jobs/trips")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Show all partitions").click()
        partitions = page.get_by_role("dialog").get_by_role("textbox").first
        partitions.fill(f"[{days[0]}...{days[-1]}]")
        partitions.press("Enter")
        with page.expect_response(lambda each: "LaunchPartitionBackfill" in each.url):
            page.get_by_role("button", name="Launch backfill").click()


@pytest.mark.usefixtures("unpublished")
def test_a_backfill_from_a_jobs_page_is_terminated_in_a_stalled_download_and_resumed(instance, tlc, monkeypatch):
    def is_green(days):
        shown = ui.assets("raw/trips", "validated/trips", "reports/zone_daily", "reports/route_monthly")
        return all(each.colours(days) == {"MATERIALIZED": describe_days(days)} for each in shown.values())

    monkeypatch.setenv("CITYFLOW_AUTOMATION__WATCH_LANDING", "0")
    monkeypatch.setenv("CITYFLOW_AUTOMATION__INTERVAL_SECONDS", "600")
    january, february = land_month("2017-01")[-2:], land_month("2017-02", tlc.folder / "trip-data")[:2]
    tlc.script("stall")
    with ui_until_stopped_in_a_run(instance, tlc, signal.SIGKILL) as ui:
        backfill_in_a_browser(ui, [*january, *february])
        wait_for(lambda: not tlc.pending and is_green(january))
        (run,) = instance.get_run_ids(dg.RunsFilter(job_name="trips"))
        ui.terminate(run)
        assert ui.ending(run) == "CANCELED"
        # Had the run waited for the download to time out, it would have asked again.
        assert sum("2017-02" in name for _, name in tlc.requests) == 1
        tlc.resume.set()
        assert is_green(january) and ui.colours("raw/trips", february) == {}
        assert support.value("select sum(trip_count) from reports.zone_daily") == 2
        assert ui.ending(ui.reexecute(run, "FROM_ASSET_FAILURE")) == "SUCCESS"
        assert is_green(february)


def test_a_backfill_of_assets_takes_all_its_rounds_and_the_command_ends_with_its_webserver(instance, monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__WATCH_LANDING", "0")
    days, assets = land_month("2017-01")[:2], ("raw/zones", "raw/trips", "validated/trips", "validated/rejected_trips")
    with support.running_ui() as url:
        backfill = (ui := Ui(url)).backfill(days, assets)
        wait_for(lambda: ui.state(backfill)["status"] != "REQUESTED")
        assert ui.state(backfill)["status"] == "COMPLETED_SUCCESS"
        assert support.value("select count(*) from validated.trips") == 2
        family = living(psutil.Process().children(recursive=True))
        (webserver,) = (each for each in family if "dagster_webserver" in each.cmdline())
        webserver.kill()
        wait_for(lambda: not living(family))
    assert "Dagster stopped by itself" in (load_settings().home / "ui.log").read_text()
