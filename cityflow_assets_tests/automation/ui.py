"""What a user does in the UI, through Dagster's GraphQL API: that of a real webserver, or one in this process."""

import logging
from contextlib import ExitStack
from datetime import date

import yaml
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._daemon.backfill import execute_backfill_iteration
from dagster_graphql.test.utils import execute_dagster_graphql

from cityflow_assets.core.days import month_days
from cityflow_assets.core.run_tags import range_tags
from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests.automation import shown
from cityflow_assets_tests.support import daily_trips, graphql, land_trips, wait_for

MODULE = "cityflow_assets.definitions"
REPOSITORY = {"repositoryName": "__repository__", "repositoryLocationName": MODULE}
ENDED = ("SUCCESS", "FAILURE", "CANCELED")


class Ui:
    def __init__(self, url):
        self.url = url

    def ask(self, text, **variables):
        return graphql(self.url, text, **variables)["answer"]

    def launch(self, job="trips", days=(), config=None, **selection):
        text = """mutation($p: ExecutionParams!) {
          answer: launchRun(executionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"""
        parameters = {
            "selector": REPOSITORY | {"jobName": job} | selection,
            "executionMetadata": {"tags": [{"key": key, "value": day} for key, day in range_tags(days).items()]},
            "runConfigData": {"resources": {"warehouse": {"config": config or {}}}},
        }
        return self.ask(text, p=parameters)["run"]["id"]

    def reexecute(self, run, strategy):
        text = """mutation($p: ReexecutionParams!) {
          answer: launchRunReexecution(reexecutionParams: $p) { ... on LaunchRunSuccess { run { id } } } }"""
        return self.ask(text, p={"parentRunId": run, "strategy": strategy, "useParentRunTags": True})["run"]["id"]

    def terminate(self, run):
        self.ask("mutation($id: String!) { answer: terminateRun(runId: $id) { __typename } }", id=run)

    def ending(self, run):
        text = "query($id: ID!) { answer: runOrError(runId: $id) { ... on Run { status } } }"
        return wait_for(lambda: (status := self.ask(text, id=run)["status"]) in ENDED and status, pause=0.5)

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
          answer: partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill {
            status runs { id } counts: partitionStatusCounts { runStatus count } } } }"""
        return self.ask(text, id=backfill)

    def assets(self, *names):
        return shown.assets(self.ask, *names)

    def colours(self, asset, days):
        return self.assets(asset)[asset].colours(days)

    def checks(self, asset):
        """Each check's status and what it says."""
        return {
            name: (each["status"], (each["evaluation"] or {}).get("description") or "") if each else ("NONE", "")
            for name, each in self.assets(asset)[asset].checks.items()
        }


class InProcessUi(Ui, ExitStack):
    """It loads the definitions at its first question, and again at a `reload`."""

    def __init__(self, instance):
        ExitStack.__init__(self)
        self.instance, self._workspace = instance, None

    def reload(self):
        origin = InProcessCodeLocationOrigin(LoadableTargetOrigin(module_name=MODULE), location_name=MODULE)
        target = InProcessTestWorkspaceLoadTarget(origin)
        self._workspace = self.enter_context(WorkspaceProcessContext(self.instance, target))
        return self._workspace

    def ask(self, text, **variables):
        request = (self._workspace or self.reload()).create_request_context()
        return execute_dagster_graphql(request, text, variables).data["answer"]

    def backfill_ending(self, backfill):
        """Does the daemon's part, without its pauses of 30 seconds."""
        for _ in range(10):
            assert not any(execute_backfill_iteration(self._workspace, logging.getLogger(__name__)))
            if (status := self.state(backfill)["status"]) != "REQUESTED":
                return status
        raise AssertionError("the backfill never ends")


def launch_in_process(instance_class="cityflow_assets.instance.local.LocalInstance"):
    """Gives the data folder an instance that executes a run as it is launched. None is Dagster's stock class."""
    classes = {
        "instance_class": instance_class,
        "run_coordinator": "dagster._core.run_coordinator.DefaultRunCoordinator",
        "run_launcher": "dagster._core.launcher.sync_in_memory_run_launcher.SyncInMemoryRunLauncher",
        "compute_logs": "dagster._core.storage.noop_compute_log_manager.NoOpComputeLogManager",
    }
    config = {
        key: dict(zip(("module", "class"), name.rsplit(".", 1), strict=True)) for key, name in classes.items() if name
    }
    (folder := load_settings().dagster_home).mkdir(parents=True)
    (folder / "dagster.yaml").write_text(yaml.safe_dump(config | {"telemetry": {"enabled": False}}))


def path(asset):
    return {"path": asset.split("/")}


def land_month(month, folder=None):
    """A trip on each day. Returns the days."""
    days = month_days(date.fromisoformat(f"{month}-01"))
    land_trips(daily_trips(month, [day.day for day in days], per_day=1), month, folder=folder)
    return days


def land_zones():
    (lookup := load_settings().landing("trips") / "taxi_zone_lookup.csv").parent.mkdir(parents=True, exist_ok=True)
    lookup.write_text("LocationID,Borough,Zone\n10,Queens,Made-up\n")
