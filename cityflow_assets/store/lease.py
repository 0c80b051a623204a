"""Shares one open connection among a run's threads and steps, and closes it when another process waits for the file."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from math import inf

from cityflow_assets.core.query import Connection

IDLE_SECONDS = 0.5
"""An unused connection is closed after this long, such as during a download."""


class Lease:
    """Opening and closing the file for each month would take longer than loading a small one."""

    def __init__(
        self, opener: Callable[[bool], AbstractContextManager[Connection]], is_wanted: Callable[[], bool]
    ) -> None:
        self._opener, self._is_wanted = opener, is_wanted
        self._changed = threading.Condition()
        self._held = ExitStack()
        self._db: Connection | None = None
        self._ends_at, self._users, self._is_read_only = inf, 0, True
        self._idle_timer = threading.Timer(0, self.release)

    @contextmanager
    def use(self) -> Iterator[Connection]:
        with self._changed:
            self._idle_timer.cancel()
            while self._db and (time.monotonic() >= self._ends_at or self._is_wanted()):
                if self._users:
                    self._changed.wait()
                self.release()
            if self._db is None:
                self._db = self._held.enter_context(self._opener(self._is_read_only))
                self._ends_at = inf
            own = self._db.cursor()
            self._users += 1
        try:
            with closing(own):
                yield own
        except BaseException:
            # After some errors, such as a full disk, DuckDB refuses all work until it is opened again.
            self.end_within(0)
            raise
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()
                self._idle_timer.cancel()
                self._idle_timer = threading.Timer(IDLE_SECONDS, self.release)
                self._idle_timer.daemon = True
                self._idle_timer.start()

    def allow_writes(self) -> None:
        """Until then the file is opened for reading, which other programs may do at the same time."""
        with self._changed:
            if self._is_read_only:
                self._is_read_only = False
                self.end_within(0)

    def end_within(self, seconds: float) -> None:
        """Make the first use after that many seconds close and reopen the file."""
        with self._changed:
            self._ends_at = min(self._ends_at, time.monotonic() + seconds)

    def release(self) -> None:
        """Close the connection, unless it is in use."""
        with self._changed:
            if not self._users:
                self._db = None
                self._held.close()
