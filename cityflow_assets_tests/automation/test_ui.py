"""What the UI shows, asked of the real webserver and daemon. The tests share both, and each has its own months."""

import os
import shutil
from datetime import date

import pytest

from cityflow_assets.days import day_range, describe_days, month_days
from cityflow_assets.settings import load_settings
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, graphql, land_trips, running_ui, trip, value, wait_for

pytestmark = pytest.mark.slow
REPOSITORY = {"repositoryName": "__repository__", "repositoryLocationName": "cityflow_assets.definitions"}
DAILY = ("raw/trips", "validated/trips", "reports/zone_daily", "reports/route_monthly")
ENDED = ("SUCCESS", "FAILURE", "CANCELED")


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

    def backfill_again(self, backfill):
        text = """mutation($p: ReexecutionParams!) {
          answer: reexecutePartitionBackfill(reexecutionParams: $p) { ... on LaunchBackfillSuccess { backfillId } } }"""
        return self.ask(text, p={"parentRunId": backfill, "strategy": "FROM_FAILURE"})["backfillId"]

    def state(self, backfill):
        text = """query($id: String!) {
          answer: partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status runs { id } } } }"""
        return self.ask(text, id=backfill)

    def backfill_ending(self, backfill):
        return wait_for(lambda: (status := self.state(backfill)["status"]) != "REQUESTED" and status, 400)

    def node(self, asset, fields):
        text = (
            "query($key: AssetKeyInput!) { answer: assetNodeOrError(assetKey: $key) { ... on AssetNode { FIELDS } } }"
        )
        return self.ask(text.replace("FIELDS", fields), key=path(asset))

    def colours(self, asset, days):
        """Which of these days are materialized, failed or in progress, in words."""
        fields = "assetPartitionStatuses { ... on TimePartitionStatuses { ranges { status startKey endKey } } }"
        found = {}
        for each in self.node(asset, fields)["assetPartitionStatuses"]["ranges"]:
            span = day_range(date.fromisoformat(each["startKey"]), date.fromisoformat(each["endKey"]))
            found.setdefault(each["status"], set()).update(set(span) & set(days))
        return {status: describe_days(each) for status, each in found.items() if each}

    def checks(self, asset):
        """Each check's status and what it says."""
        fields = """assetChecksOrError { ... on AssetChecks {
          checks { name latest: executionForLatestMaterialization { status evaluation { description } } } } }"""
        latest = {each["name"]: each["latest"] for each in self.node(asset, fields)["assetChecksOrError"]["checks"]}
        return {
            name: (each["status"], (each["evaluation"] or {}).get("description") or "") if each else ("NONE", "")
            for name, each in latest.items()
        }

    def switch_on(self, sensor):
        text = "mutation($s: SensorSelector!) { answer: startSensor(sensorSelector: $s) { ... on Sensor { id } } }"
        return self.ask(text, s=REPOSITORY | {"sensorName": sensor})["id"]

    def switch_off(self, sensor_id):
        self.ask("mutation($id: String!) { answer: stopSensor(id: $id) { __typename } }", id=sensor_id)

    def last_tick(self, sensor):
        text = """query($s: SensorSelector!) { answer: sensorOrError(sensorSelector: $s) {
          ... on Sensor { sensorState { ticks(limit: 1) { skipReason } } } } }"""
        ticks = self.ask(text, s=REPOSITORY | {"sensorName": sensor})["sensorState"]["ticks"]
        return (ticks and ticks[0]["skipReason"]) or ""


def path(asset):
    return {"path": asset.split("/")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ui")
    with serve(folder / "tlc") as tlc, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("CITYFLOW_", "DAGSTER_"))]:
            patch.delenv(name)
        automation = {"WATCH_LANDING": 0, "DAILY": 0, "INTERVAL_SECONDS": 2, "SETTLE_SECONDS": 0}
        variables = {"HOME": folder / "home", "TLC_URL": tlc.url, "RETRIES": 0}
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


def test_a_jobs_backfill_is_one_run_and_can_be_resumed_from_failure(ui):
    days, one_month_red = three_months(2014)
    backfill = ui.backfill(days)
    assert ui.backfill_ending(backfill) == "COMPLETED_FAILED"
    assert len(ui.state(backfill)["runs"]) == 1
    assert ui.colours("reports/zone_daily", days) == one_month_red
    land_month("2014-02")
    assert ui.backfill_ending(ui.backfill_again(backfill)) == "COMPLETED_SUCCESS"
    assert is_green(ui, days) and reported(days) == 90


def test_a_backfill_of_assets_takes_the_good_months_to_the_reports(ui):
    days, one_month_red = three_months(2015)
    assert ui.backfill_ending(ui.backfill(days, ["raw/zones", *DAILY])) == "COMPLETED_FAILED"
    assert ui.colours("raw/trips", days) == one_month_red
    assert ui.colours("reports/zone_daily", days)["MATERIALIZED"] == one_month_red["MATERIALIZED"]
    assert reported(days) == 62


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
    assert ui.ending(ui.launch(days=[date(2018, 1, 2)])) == "FAILURE"
    assert ui.ending(ui.launch(days=[date(2018, 1, 3)])) == "SUCCESS"
    status, description = ui.checks("raw/trips")["has_rows"]
    assert status == "FAILED" and "2018-01-02" in description

    for asset in ("raw/trips", "reports/zone_daily"):
        before = {name: status for name, (status, _) in ui.checks(asset).items()}
        selection = [{"assetKey": path(asset), "name": name} for name in before]
        ui.ending(run := ui.launch("__ASSET_JOB", assetSelection=[], assetCheckSelection=selection))
        assert {name: status for name, (status, _) in ui.checks(asset).items()} == before
        assert before["keys_not_null"] == "SUCCEEDED"
        assert value("select count(*) from meta.check_results where run_id = ? and day = '2018-01-03'", run) > 0


@pytest.mark.parametrize(("month", "was_stored"), [("2019-01", False), ("2019-02", True)])
def test_a_truncated_month_fails_a_check(ui, month, was_stored):
    days = land_month(month)
    if was_stored:
        cityflow("run", "trips", "--from", days[0], "--to", days[-1])
    file = load_settings().landing("trips") / f"yellow_tripdata_{month}.parquet"
    file.write_bytes(file.read_bytes()[:-100])
    assert ui.ending(ui.launch(days=days)) == "FAILURE"
    status, description = ui.checks("raw/trips")["is_loaded"]
    assert status == "FAILED" and f"{file.name} is truncated" in description
    file.unlink()
    wait_for(lambda: file.name not in ui.checks("raw/trips")["is_loaded"][1])


def test_the_sensor_adds_no_days_to_those_that_a_download_was_for(ui):
    days = (
        land_month("2021-01", ui.tlc.folder / "trip-data")[-4:] + land_month("2021-02", ui.tlc.folder / "trip-data")[:4]
    )
    assert ui.ending(ui.launch(days=days)) == "SUCCESS"
    sensor = ui.switch_on("trips_landing")
    try:
        wait_for(
            lambda: any(words in ui.last_tick("trips_landing") for words in ("is loaded", "did not complete")), 400
        )
    finally:
        ui.switch_off(sensor)
    assert reported([date(2021, 1, 1), date(2021, 2, 28)]) == 8


def test_nothing_is_claimed_for_a_pipeline_without_files(ui):
    days = day_range(date(2022, 1, 1), date(2022, 1, 3))
    assert ui.ending(ui.launch("tolls", days)) == "SUCCESS"
    assert ui.colours("raw/toll_passages", days) == {}
    assert "FAILED" not in [status for status, _ in ui.checks("raw/toll_passages").values()]
    assert "warning" not in cityflow("status").partition("\ntolls\n")[2]


def test_the_ui_comes_to_agree_with_the_warehouse_after_a_wipe_and_after_a_move(ui, tmp_path):
    days = land_month("2023-01")
    assert ui.ending(ui.launch(days=days)) == "SUCCESS"
    wipe = "mutation($a: [PartitionsByAssetSelector!]!) { answer: wipeAssets(assetPartitionRanges: $a) { __typename } }"
    assert ui.ask(wipe, a=[{"assetKey": path("reports/zone_daily")}]) == {"__typename": "AssetWipeSuccess"}
    wait_for(lambda: is_green(ui, days) and ui.checks("reports/zone_daily")["has_rows"][0] == "SUCCEEDED")

    warehouse = load_settings().warehouse
    shutil.move(warehouse, tmp_path / "away")
    wait_for(lambda: not any(ui.colours(asset, days) for asset in DAILY))
    shutil.move(tmp_path / "away", warehouse)
    wait_for(lambda: is_green(ui, days))
