"""The run queue and backfills take a turn as soon as there is something to do, and otherwise seldom."""

from itertools import count
from unittest.mock import Mock

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.test_utils import create_run_for_test
from dagster._daemon import controller
from dagster._daemon.daemon import SpanMarker

from cityflow_assets.instance import daemons


def start_run(instance):
    create_run_for_test(instance, status=dg.DagsterRunStatus.STARTED)


def end_run(instance):
    instance.report_run_failed(instance.get_runs()[0])


def request_backfill(instance):
    instance.add_backfill(PartitionBackfill("asked", BulkActionStatus.REQUESTED, False, {}, 0.0))


def heartbeat(instance):
    instance.run_storage.set_cursor_values({"other": "news"})


@pytest.mark.parametrize("kind", ["BACKFILL", "QUEUED_RUN_COORDINATOR"])
@pytest.mark.parametrize(
    ("change", "expected_polls"), [(start_run, 3), (end_run, 3), (request_backfill, 3), (heartbeat, daemons.MOST_POLLS)]
)
def test_a_daemon_waits_until_a_run_or_a_backfill_comes_or_goes(instance, kind, change, expected_polls):
    start_run(instance)
    instance.get_backfill_settings()
    polls = count(1)

    def wait(seconds):
        assert seconds in (0, daemons.POLL_SECONDS)
        if seconds and next(polls) == 3:
            change(instance)

    with controller.create_daemon_of_type(kind, instance) as daemon:
        daemon.interval_seconds = 0
        steps = daemon.core_loop(Mock(instance=instance), Mock(wait=wait))
        for _ in range(2):
            while (step := next(steps)) != SpanMarker.START_SPAN:
                assert step in (None, SpanMarker.END_SPAN)
    assert next(polls) - 1 == expected_polls
