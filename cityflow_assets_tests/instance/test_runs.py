import time
from pathlib import Path

import dagster as dg
import pytest
from dagster import DagsterRunStatus as Status
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from cityflow_assets.instance import open_instance
from cityflow_assets.instance.runs import ORPHAN_MESSAGE, fail_orphaned_runs, hold_run
from cityflow_assets_tests.instance import paused_run
from cityflow_assets_tests.instance.conftest import STOCK_CONFIG
from cityflow_assets_tests.instance.paused_run import RUN_ID

pytestmark = pytest.mark.slow
# Capturing output would put the paused program's words behind a `tail`.
QUIET_STOCK_CONFIG = f"""{STOCK_CONFIG}
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
"""


@pytest.fixture
def stock(tmp_path):
    """With a stock instance, nothing but the calls to `hold_run` marks a run as held."""
    (tmp_path / "dagster.yaml").write_text(QUIET_STOCK_CONFIG)
    with open_instance(tmp_path) as opened:
        yield opened


def pause(python, instance, moment):
    process = python("-m", paused_run.__name__, instance.root_directory, moment)
    assert process.stdout.readline() == "paused\n"
    return process


def run_locks(instance):
    return [path for path in Path(instance.root_directory).glob("run_locks/*") if path.stem != "guard"]


def add_run(instance, status):
    location = RegisteredCodeLocationOrigin("location")
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(location, "repository"), "job")
    return instance.add_run(dg.DagsterRun(job_name="job", status=status, remote_job_origin=origin)).run_id


@pytest.mark.parametrize(
    ("kind", "moment"),
    [
        ("instance", "before the hold"),
        ("stock", "before the hold"),
        ("stock", "after the hold"),
    ],
)
def test_a_run_is_failed_once_killed_and_not_before(request, python, kind, moment):
    instance = request.getfixturevalue(kind)
    process = pause(python, instance, moment)
    held = run_locks(instance)
    hold_run(instance, RUN_ID)  # As a step does under the multiprocess executor. It cannot take the run over.
    assert run_locks(instance) == held
    assert fail_orphaned_runs(instance) == []
    assert fail_orphaned_runs(instance) == []

    process.kill()
    process.wait()
    assert fail_orphaned_runs(instance) == [RUN_ID]
    assert instance.get_run_by_id(RUN_ID).status == Status.FAILURE
    assert instance.all_logs(RUN_ID)[-1].message == ORPHAN_MESSAGE
    assert fail_orphaned_runs(instance) == []
    assert run_locks(instance) == []


@pytest.mark.parametrize("kind", ["instance", "stock"])
def test_constant_sweeping_never_fails_a_healthy_run(request, python, kind):
    instance = request.getfixturevalue(kind)
    process = python("-m", paused_run.__name__, instance.root_directory, "never")
    while process.poll() is None:
        assert fail_orphaned_runs(instance) == []
        time.sleep(0.001 if instance.has_run(RUN_ID) else 0.05)
    assert instance.get_run_by_id(RUN_ID).status == Status.SUCCESS
    assert run_locks(instance) == []


def test_a_hold_may_be_taken_twice_and_lasts_until_the_run_is_finished(instance):
    run = instance.add_run(dg.DagsterRun(job_name="job", run_id=RUN_ID, status=Status.STARTED))
    hold_run(instance, RUN_ID)
    hold_run(instance, RUN_ID)
    assert fail_orphaned_runs(instance, no_daemon=True) == []
    assert len(run_locks(instance)) == 1
    instance.report_run_canceled(run)
    assert run_locks(instance) == []


def test_a_run_that_never_got_a_process_fails_after_the_start_timeout(instance, monkeypatch):
    waiting = {add_run(instance, status) for status in (Status.NOT_STARTED, Status.STARTING)}
    add_run(instance, Status.SUCCESS)
    add_run(instance, Status.QUEUED)
    assert fail_orphaned_runs(instance) == []

    later = time.time() + instance.run_monitoring_start_timeout_seconds + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert set(fail_orphaned_runs(instance)) == waiting


def test_a_run_that_the_last_daemon_was_launching_is_not_waited_for(instance):
    starting, *_ = (add_run(instance, status) for status in (Status.STARTING, Status.NOT_STARTED, Status.QUEUED))
    assert fail_orphaned_runs(instance, no_daemon=True) == [starting]


def test_runs_that_may_be_on_another_machine_are_left_alone(monkeypatch):
    with dg.DagsterInstance.ephemeral() as shared:  # like Postgres, its runs are not in a local file
        add_run(shared, Status.STARTED)
        later = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: later)
        assert fail_orphaned_runs(shared) == []
