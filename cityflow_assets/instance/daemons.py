"""Has the run queue and backfills move on when a run or a backfill comes or goes. Dagster goes by the clock alone."""

from collections.abc import Callable, Iterator
from importlib.resources import files
from threading import Event
from typing import Any

import dagster as dg
from dagster._core.storage.runs import SqliteRunStorage
from dagster._daemon import controller
from dagster._daemon.daemon import BackfillDaemon, SpanMarker
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon

POLL_SECONDS = 0.1
MOST_POLLS = 50
"""A turn is also due for other reasons, such as a backfill's progress or a free slot in a pool."""
UNFINISHED = files(__package__).joinpath("sql/unfinished.sql").read_text("utf-8")

CoreLoop = Callable[[Any, Any, Event], Iterator[Any]]
_stock_loops: dict[Any, CoreLoop] = {each: each.core_loop for each in (BackfillDaemon, QueuedRunCoordinatorDaemon)}


def wake_on_changes() -> None:
    # The fixed 30 seconds between two looks at a backfill are longer than most loads.
    controller.DEFAULT_DAEMON_INTERVAL_SECONDS = 0
    for daemon in _stock_loops:
        daemon.core_loop = _core_loop


def _core_loop(daemon: Any, workspace: Any, shutdown: Event) -> Iterator[Any]:
    for step in _stock_loops[type(daemon)](daemon, workspace, shutdown):
        if step == SpanMarker.START_SPAN:
            before = _unfinished(workspace.instance)
        yield step
        if step == SpanMarker.END_SPAN:
            for _ in range(MOST_POLLS):
                if shutdown.wait(POLL_SECONDS) or _unfinished(workspace.instance) != before:
                    break


def _unfinished(instance: dg.DagsterInstance) -> set[Any]:
    if not isinstance(instance.run_storage, SqliteRunStorage):
        return set()  # A database server is not to be asked ten times a second.
    with instance.run_storage.connect() as runs:
        return set(runs.exec_driver_sql(UNFINISHED))
