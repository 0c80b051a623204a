"""Has the run queue and backfills move on when a run or a backfill comes or goes. Dagster goes by the clock alone."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from threading import Event
from typing import Any

import dagster as dg
from dagster._core.storage.runs import SqliteRunStorage
from dagster._daemon.daemon import BackfillDaemon, SpanMarker
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon
from sqlalchemy.exc import DBAPIError

POLL_SECONDS = 0.1
FEWEST_POLLS, MOST_POLLS = 10, 50
"""Without a change, turns grow further apart. They serve a backfill that was busy, and a pool's free slot."""
UNFINISHED = files(__package__).joinpath("sql/unfinished.sql").read_text("utf-8")

CoreLoop = Callable[[Any, Any, Event], Iterator[Any]]
_stock_loops: dict[Any, CoreLoop] = {each: each.core_loop for each in (BackfillDaemon, QueuedRunCoordinatorDaemon)}


def wake_on_changes() -> None:
    for daemon in _stock_loops:
        daemon.core_loop = _core_loop


def _core_loop(daemon: Any, workspace: Any, shutdown: Event) -> Iterator[Any]:
    # The queue keeps its own pause, which is a setting. The backfills' fixed 30 seconds are longer than most loads.
    no_pause = Event()
    no_pause.set()
    seen, polls = None, FEWEST_POLLS
    for step in _stock_loops[type(daemon)](daemon, workspace, no_pause if type(daemon) is BackfillDaemon else shutdown):
        if step == SpanMarker.START_SPAN:
            earlier, seen = seen, _unfinished(workspace.instance)
            polls = FEWEST_POLLS if seen is None or seen != earlier else min(2 * polls, MOST_POLLS)
        yield step
        if step == SpanMarker.END_SPAN:
            for _ in range(polls):
                if shutdown.wait(POLL_SECONDS) or _unfinished(workspace.instance) != seen:
                    break


def _unfinished(instance: dg.DagsterInstance) -> set[Any] | None:
    """None for a database server, which is not to be asked so often, and for an error, which the turn reports."""
    if isinstance(instance.run_storage, SqliteRunStorage):
        with suppress(DBAPIError), instance.run_storage.connect() as runs:
            return set(runs.exec_driver_sql(UNFINISHED))
    return None
