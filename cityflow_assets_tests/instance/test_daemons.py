"""The run queue and backfills take a turn as soon as there is something to do, and otherwise seldom."""

from unittest.mock import Mock

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster._core.test_utils import create_run_for_test
from dagster._daemon import controller
from dagster._daemon.daemon import SpanMarker

from cityflow_assets.instance import daemons

ORIGIN = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("location"), "repository"), "job")


def queue_run(instance):
    create_run_for_test(instance, status=dg.DagsterRunStatus.QUEUED, remote_job_origin=ORIGIN)


def launch_run(instance):
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "job"), instance.get_runs()[0].run_id)


def end_run(instance):
    instance.report_run_failed(instance.get_runs()[0])


def request_backfill(instance):
    instance.add_backfill(PartitionBackfill("asked", BulkActionStatus.REQUESTED, False, {}, 0.0))


def cancel_backfill(instance):
    instance.update_backfill(instance.get_backfill("asked").with_status(BulkActionStatus.CANCELING))


def write_something_else(instance):
    instance.run_storage.set_cursor_values({"other": "news"})


@pytest.fixture(params=["BACKFILL", "QUEUED_RUN_COORDINATOR"])
def polls_until_next_turn(request, instance, monkeypatch):
    """Runs the daemon's loop, with turns that do nothing, and makes a change during the third poll."""
    instance.get_backfill_settings()
    monkeypatch.setattr("dagster._daemon.backfill.execute_backfill_iteration", lambda *_, **__: ())
    shutdown = Mock()

    def polls(change=write_something_else):
        shutdown.wait = Mock(side_effect=lambda _: shutdown.wait.call_count == 3 and change(instance))
        while next(steps) != SpanMarker.START_SPAN:
            pass
        return shutdown.wait.call_count

    with controller.create_daemon_of_type(request.param, instance) as daemon:
        daemon.interval_seconds, daemon.run_iteration = 0, lambda _: ()
        steps = daemon.core_loop(Mock(instance=instance), shutdown)
        assert next(steps) == SpanMarker.START_SPAN
        yield polls


def test_a_turn_comes_at_once_after_a_change_and_ever_more_seldom_without(polls_until_next_turn):
    for change in (request_backfill, queue_run, launch_run, end_run, cancel_backfill):
        assert polls_until_next_turn(change) == 3, change
        assert [polls_until_next_turn() for _ in range(5)] == [10, 20, 40, 50, 50]


def test_turns_go_by_the_clock_while_changes_cannot_be_seen(polls_until_next_turn, monkeypatch):
    monkeypatch.setattr(daemons, "UNFINISHED", "select * from missing_table")
    assert [polls_until_next_turn() for _ in range(3)] == [1, 10, 10]


def test_other_daemons_keep_their_pace(instance):
    instance.get_backfill_settings()
    with controller.create_daemon_of_type("ASSET", instance) as daemon:
        assert daemon._pre_sensor_interval_seconds == 30
