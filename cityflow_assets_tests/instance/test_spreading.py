"""Which submitted runs are cut into months. lake/test_cluster.py has workers execute them."""

import dagster as dg
import pytest
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster_graphql.test.utils import execute_dagster_graphql

from cityflow_assets.core.run_tags import RANGE_END, RANGE_START
from cityflow_assets.instance.spreading import SpreadingInstance

LAUNCH = """mutation($run: ExecutionParams!) {
    launchRun(executionParams: $run) { ... on LaunchRunSuccess { run { id } } ... on PythonError { message stack } }
}"""
MODELS = {
    "daily": "select trip_date, count(*) as trips from validated.trips group by 1",
    "running": "select trip_date, sum(trips) over (order by trip_date) as trips from reports.daily",
}
MONTHS = [("2024-01-30", "2024-01-31"), ("2024-02-01", "2024-02-29"), ("2024-03-01", "2024-03-01")]


@pytest.mark.slow
def test_a_range_becomes_a_run_for_each_month_unless_a_month_reads_others(home, tmp_path, monkeypatch):
    def launch(job, *assets):
        selector = {"repositoryLocationName": "here", "repositoryName": "__repository__", "jobName": job}
        selector |= {"assetSelection": [{"path": each.split(".")} for each in assets]} if assets else {}
        tags = {RANGE_START: MONTHS[0][0], RANGE_END: MONTHS[-1][1], "launch": str((job, assets))}
        run = {"selector": selector, "executionMetadata": {"tags": [{"key": k, "value": v} for k, v in tags.items()]}}
        answer = execute_dagster_graphql(workspace.create_request_context(), LAUNCH, {"run": run}).data["launchRun"]
        runs = instance.get_runs(dg.RunsFilter(tags={"launch": tags["launch"]}), ascending=True)
        assert answer == {"run": {"id": runs[-1].run_id}}
        assert {each.status for each in runs} == {dg.DagsterRunStatus.QUEUED}
        return [(each.tags[RANGE_START], each.tags[RANGE_END]) for each in runs]

    monkeypatch.setenv("CITYFLOW_PIPELINES", "trips")
    (home / "models").mkdir(parents=True)
    for name, sql in MODELS.items():
        (home / "models" / f"{name}.sql").write_text(
            f"/* ---\nday: trip_date\n{'lookback: 1' * (name == 'running')}\n--- */\n{sql}"
        )
    own_class = {"module": SpreadingInstance.__module__, "class": SpreadingInstance.__name__}
    origin = InProcessCodeLocationOrigin(
        LoadableTargetOrigin(module_name="cityflow_assets.definitions"), location_name="here"
    )
    (tmp_path / "dagster.yaml").write_text(
        str({"instance_class": own_class, "telemetry": {"enabled": False}, "run_queue": {"max_concurrent_runs": 1}})
    )
    with (
        dg.DagsterInstance.from_config(str(tmp_path)) as instance,
        WorkspaceProcessContext(instance, InProcessTestWorkspaceLoadTarget(origin)) as workspace,
    ):
        assert launch("trips") == launch("trips", "raw.trips") == launch("models", "reports.daily") == MONTHS
        assert launch("models") == launch("trips", "raw.zones") == [("2024-01-30", "2024-03-01")]

        monkeypatch.setattr(type(instance.run_coordinator), "submit_run", lambda *_: 1 / 0)
        with pytest.raises((AssertionError, ZeroDivisionError)):
            launch("trips", "validated.trips")
        assert not instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.NOT_STARTED]))
