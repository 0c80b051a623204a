"""When the daemon of `cityflow ui` looks at backfills."""

from threading import Event

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.test_utils import create_run_for_test

from cityflow_assets.instance.services import BackfillPause

AN_HOUR = 3600


class Shutdown(Event):
    """Comes at the third poll of a wait, and no poll takes time."""

    polls = 0

    def wait(self, timeout=None):
        self.polls += 1
        return self.is_set()

    def is_set(self):
        return self.polls >= 3


def test_the_pause_ends_once_for_each_change_that_leaves_a_backfill_waiting_for_the_daemon(tmp_path):
    def looks():
        shutdown.polls = count = 0
        while not pause.wait(AN_HOUR):
            count += 1
        return count

    with dg.instance_for_test(temp_dir=str(tmp_path)) as instance:
        pause = BackfillPause(instance, shutdown := Shutdown())
        assert looks() == 0
        backfill = PartitionBackfill("year", BulkActionStatus.REQUESTED, False, {}, 0.0)
        instance.add_backfill(backfill)
        assert (looks(), looks()) == (1, 0)
        for _ in range(2):
            run = create_run_for_test(instance, tags={"dagster/backfill": "year"})
            assert looks() == 0
            instance.report_run_failed(run)
            assert (looks(), looks()) == (1, 0)
        create_run_for_test(instance, tags={"dagster/backfill": "year"})
        instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))
        assert (looks(), looks()) == (1, 0)
        instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELED))
        assert looks() == 0
