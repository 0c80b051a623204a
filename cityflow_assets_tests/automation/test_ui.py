"""What the UI shows, asked of the real webserver and daemon. The tests share both, and each has its own months."""

import os
from datetime import date
from functools import partial

import pytest

from cityflow_assets.core.days import day_range, describe_days, month_days, today
from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests import support
from cityflow_assets_tests.automation import shown
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import (
    browser_page,
    cityflow,
    daily_trips,
    graphql,
    land_trips,
    materialize,
    running_ui,
    trip,
    value,
)

pytestmark = [pytest.mark.slow, pytest.mark.daemon, pytest.mark.usefixtures("unpublished")]
REPOSITORY = {"repositoryName": "__repository__", "repositoryLocationName": "cityflow_assets.definitions"}
DAILY = ("raw/trips", "validated/trips", "reports/zone_daily", "reports/route_monthly")
ENDED = ("SUCCESS", "FAILURE", "CANCELED")
wait_for = partial(support.wait_for, pause=0.5)  # Each question costs the webserver some work.


class Ui:
    def __init__(self, url, tlc):
        self.url, self.tlc = url, tlc

    def ask(self, text, **variables):
        return graphql(self.url, text, **variables)["answer"]

    def launch(self, job="trips", days=(), **selection):
        ends = {"start": days[0], "end": days[-1]} if days else {}
        tags = [{"key": f"dagster/asset_partition_range_{end}", "value": str(day)} for end, day in ends.items()]
        text = """mutation($p: ExecutionParams!) {
          answer: launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"""
        parameters = {"selector": REPOSITORY | {"jobName": job} | selection, "executionMetadata": {"tags": tags}}
        return self.ask(text, p=parameters)["run"]["id"]

    def reexecute(self, run, strategy):
        text = """mutation($p: ReexecutionParams!) {
          answer: launchRunReexecution(reexecutionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"""
        return self.ask(text, p={"parentRunId": run, "strategy": strategy, "useParentRunTags": True})["run"]["id"]

    def terminate(self, run):
        self.ask("mutation($id: String!) { answer: terminateRun(runId: $id) { __typename } }", id=run)

    def ending(self, run):
        text = "query($id: ID!) { answer: runOrError(runId: $id) { ... on Run { status } } }"
        return wait_for(lambda: (status := self.ask(text, id=run)["status"]) in ENDED and status)

    def backfill(self, days, assets=()):
        """Of the assets, or else of the job."""
        job = {"selector": {"partitionSetName": "trips_partition_set", "repositorySelector": REPOSITORY}}
        target = {"assetSelection": list(map(path, assets))} if assets else job
        text = """mutation($p: LaunchBackfillParams!) {
          answer: launchPartitionBackfill(backfillParams: $p) { ... on LaunchBackfillSuccess { backfillId } } }"""
        return self.ask(text, p=target | {"partitionNames": list(map(str, days))})["backfillId"]

    def backfills(self):
        text = "{ answer: partitionBackfillsOrError { ... on PartitionBackfills { results { id } } } }"
        return {each["id"] for each in self.ask(text)["results"]}

    def backfill_in_a_browser(self, days):
        """From the job's page."""
        before = self.backfills()
        with browser_page() as page:
            page.set_default_timeout(90_000)
            page.goto(f"{self.url}/locations/cityflow_assets.definitions/jobs/trips")
            page.get_by_role("button", name="Materialize all").click()
            page.get_by_text("Show all partitions").click()
            partitions = page.get_by_role("dialog").get_by_role("textbox").first
            partitions.fill(f"[{days[0]}...{days[-1]}]")
            partitions.press("Enter")
            page.get_by_role("button", name="Launch backfill").click()
            return wait_for(lambda: self.backfills() - before).pop()

    def assets(self):
        """Those of trips, and whether each is daily."""
        text = """query($group: AssetGroupSelector) {
          answer: assetNodes(group: $group) { assetKey { path } isPartitioned } }"""
        nodes = self.ask(text, group=REPOSITORY | {"groupName": "trips"})
        return {"/".join(each["assetKey"]["path"]): each["isPartitioned"] for each in nodes}

    def backfill_again(self, backfill):
        text = """mutation($p: ReexecutionParams!) {
          answer: reexecutePartitionBackfill(reexecutionParams: $p) { ... on LaunchBackfillSuccess { backfillId } } }"""
        return self.ask(text, p={"parentRunId": backfill, "strategy": "FROM_FAILURE"})["backfillId"]

    def state(self, backfill):
        text = """query($id: String!) {
          answer: partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill {
            status runs { id } counts: partitionStatusCounts { runStatus count } } } }"""
        return self.ask(text, id=backfill)

    def backfill_ending(self, backfill):
        return wait_for(lambda: (status := self.state(backfill)["status"]) != "REQUESTED" and status, 400)

    def shown(self, asset):
        return shown.assets(self.ask, asset)[asset]

    def colours(self, asset, days):
        return self.shown(asset).colours(days)

    def checks(self, asset):
        """Each check's status and what it says."""
        return {
            name: (each["status"], (each["evaluation"] or {}).get("description") or "") if each else ("NONE", "")
            for name, each in self.shown(asset).checks.items()
        }


def path(asset):
    return {"path": asset.split("/")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    with serve(folder / "tlc") as tlc, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("CITYFLOW_", "DAGSTER_"))]:
            patch.delenv(name)
        automation = {"WATCH_LANDING": 0, "DAILY": 0, "INTERVAL_SECONDS": 2}
        variables = {"HOME": folder / "home", "TLC_URL": tlc.url, "RETRIES": 0, "LAKE__PUBLISH": 0}
        for name, text in (variables | {f"AUTOMATION__{name}": each for name, each in automation.items()}).items():
            patch.setenv(f"CITYFLOW_{name}", str(text))
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
        (lookup := load_settings().landing("trips") / "taxi_zone_lookup.csv").parent.mkdir(parents=True)
        lookup.write_text("LocationID,Borough,Zone\n10,Queens,Made-up\n")
        with running_ui() as url:
            yield Ui(url, tlc), folder / "home"


@pytest.fixture
def ui(server, home, monkeypatch):
    monkeypatch.setenv("CITYFLOW_HOME", str(server[1]))
    return server[0]


def land_month(month, folder=None):
    """A trip on each day. Returns the days."""
    days = month_days(date.fromisoformat(f"{month}-01"))
    land_trips(daily_trips(month, [day.day for day in days], per_day=1), month, folder=folder)
    return days


def three_months(year):
    """The middle one is broken."""
    days = [day for month in ("01", "02", "03") for day in land_month(f"{year}-{month}")]
    land_trips([trip()], f"{year}-02").write_bytes(b"not Parquet")
    good = f"{year}-01-01 to {year}-01-31, {year}-03-01 to {year}-03-31"
    return days, {"MATERIALIZED": good, "FAILED": f"{year}-02-01 to {year}-02-28"}


def reported(days):
    return value("select sum(trip_count) from reports.zone_daily where trip_date between ? and ?", days[0], days[-1])


def is_green(ui, days, assets=DAILY):
    return all(ui.colours(asset, days) == {"MATERIALIZED": describe_days(days)} for asset in assets)


def test_a_broken_month_alone_is_red_until_it_is_mended_and_the_run_is_resumed(ui):
    days, one_month_red = three_months(2013)
    run = ui.launch(days=days)
    for strategy in ("FROM_FAILURE", "FROM_ASSET_FAILURE", None):
        assert ui.ending(run) == "FAILURE"
        assert [ui.colours(asset, days) for asset in DAILY] == [one_month_red] * len(DAILY)
        assert reported(days) == 62
        run = ui.reexecute(run, strategy) if strategy else run
    land_month("2013-02")
    assert ui.ending(ui.reexecute(run, "FROM_ASSET_FAILURE")) == "SUCCESS"
    assert is_green(ui, days) and reported(days) == 90


def test_backfills_take_the_good_months_to_the_reports_and_can_be_resumed(ui):
    """They go side by side, since Dagster looks at backfills only every 30 seconds."""
    job_days, job_colours = three_months(2014)
    some_days, some_colours = three_months(2015)
    all_days, assets = land_month("2016-01") + land_month("2016-02"), ui.assets()
    of_some, of_all = ui.backfill(some_days, ["raw/zones", *DAILY]), ui.backfill(all_days, assets)
    of_job = ui.backfill(job_days)

    assert ui.backfill_ending(of_job) == "COMPLETED_FAILED"
    assert {each["runStatus"]: each["count"] for each in ui.state(of_job)["counts"]} == {"SUCCESS": 62, "FAILURE": 28}
    assert ui.colours("reports/zone_daily", job_days) == job_colours
    land_month("2014-02")
    assert ui.backfill_ending(ui.backfill_again(of_job)) == "COMPLETED_SUCCESS"
    assert is_green(ui, job_days) and reported(job_days) == 90

    assert ui.backfill_ending(of_some) == "COMPLETED_FAILED"
    assert ui.colours("raw/trips", some_days) == some_colours
    assert ui.colours("reports/zone_daily", some_days)["MATERIALIZED"] == some_colours["MATERIALIZED"]
    assert reported(some_days) == 62

    assert ui.backfill_ending(of_all) == "COMPLETED_SUCCESS"
    # Dagster makes a run each of the lookups, the days that need none, the reports, and the views.
    assert len(ui.state(of_all)["runs"]) == 4
    assert is_green(ui, all_days, filter(assets.get, assets)) and reported(all_days) == 60


def test_a_jobs_page_launches_a_backfill(ui):
    days = land_month("2020-01")[:3]
    backfill = ui.backfill_in_a_browser(days)
    wait_for(lambda: is_green(ui, days))
    (run,) = ui.state(backfill)["runs"]
    assert ui.ending(run["id"]) == "SUCCESS" and reported(days) == 3


def test_a_run_that_is_terminated_in_a_stalled_download_ends_and_its_stored_month_is_green(ui):
    january, february = land_month("2017-01"), land_month("2017-02", ui.tlc.folder / "trip-data")
    ui.tlc.script("stall")
    run = ui.launch(days=[*january, *february])
    wait_for(lambda: is_green(ui, january) and not ui.tlc.pending)
    ui.terminate(run)
    assert ui.ending(run) == "CANCELED"
    # Had the run waited for the download to time out, it would have asked again.
    assert sum("2017-02" in name for _, name in ui.tlc.requests) == 1
    ui.tlc.resume.set()
    assert is_green(ui, january) and ui.colours("raw/trips", february) == {}
    assert reported(february) is None
    assert ui.ending(ui.reexecute(run, "FROM_ASSET_FAILURE")) == "SUCCESS"
    assert is_green(ui, february)


def test_a_check_keeps_failing_for_its_day_and_can_be_run_on_the_stored_days(ui):
    land_trips(daily_trips("2018-01", days=(1, 3, 4)), "2018-01")
    assert not materialize("group:trips", "2018-01-02").success
    assert materialize("group:trips", "2018-01-03").success
    status, description = ui.checks("raw/trips")["has_rows"]
    assert status == "FAILED" and "2018-01-02" in description

    for asset in ("raw/trips", "reports/zone_daily"):
        before = {name: status for name, (status, _) in ui.checks(asset).items()}
        selection = [{"assetKey": path(asset), "name": name} for name in before]
        ui.ending(run := ui.launch("__ASSET_JOB", assetSelection=[], assetCheckSelection=selection))
        assert {name: status for name, (status, _) in ui.checks(asset).items()} == before
        assert before["keys_not_null"] == "SUCCEEDED"
        assert value("select count(*) from meta.check_results where run_id = ? and day = '2018-01-03'", run) > 0


def test_a_truncated_month_fails_a_check_whether_it_was_stored_or_not(ui):
    new, stored = land_month("2019-01"), land_month("2019-02")
    cityflow("run", "trips", "--from", stored[0], "--to", stored[-1], dagster=True)
    files = list(load_settings().landing("trips").glob("yellow_tripdata_2019-*"))
    for file in files:
        file.write_bytes(file.read_bytes()[:-100])
    assert ui.ending(ui.launch(days=[*new, *stored])) == "FAILURE"
    status, description = ui.checks("raw/trips")["is_loaded"]
    assert status == "FAILED" and [f"{file.name} is truncated" in description for file in files] == [True, True]
    for file in files:
        file.unlink()
    wait_for(lambda: "tripdata_2019" not in ui.checks("raw/trips")["is_loaded"][1])


def test_nothing_is_claimed_for_a_pipeline_without_files(ui):
    days = day_range(date(2022, 1, 1), date(2022, 1, 3))
    assert ui.ending(ui.launch("tolls", days)) == "SUCCESS"
    assert ui.colours("raw/toll_passages", days) == {}
    assert "FAILED" not in [status for status, _ in ui.checks("raw/toll_passages").values()]
    assert "warning" not in cityflow("status").partition("\ntolls\n")[2]


def test_the_latest_day_is_not_out_yet_and_turns_nothing_red(ui):
    assert ui.ending(ui.launch("__ASSET_JOB", [today()])) == "SUCCESS"
    wait_for(lambda: "is not out yet" in ui.checks("raw/trips")["is_loaded"][1])
    assets = shown.assets(ui.ask)
    assert not any(each.colours([today()]) for each in assets.values())
    assert [name for name, each in assets.items() if "is not out yet" in str(each.checks)] == ["raw/trips"]


def test_the_daemon_brings_the_ui_back_in_line_after_a_wipe(ui):
    days = land_month("2023-01")
    assert materialize("group:trips", days[0], days[-1]).success
    wipe = "mutation($a: [PartitionsByAssetSelector!]!) { answer: wipeAssets(assetPartitionRanges: $a) { __typename } }"
    assert ui.ask(wipe, a=[{"assetKey": path("reports/zone_daily")}]) == {"__typename": "AssetWipeSuccess"}
    wait_for(lambda: is_green(ui, days) and ui.checks("reports/zone_daily")["has_rows"][0] == "SUCCEEDED")
