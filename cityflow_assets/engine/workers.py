"""The threads that write months. A run that is stopped rolls their transactions back, and waits for no download."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from queue import SimpleQueue
from threading import Event, Semaphore, Thread, current_thread
from typing import Any, TypeVar

import duckdb

from cityflow_assets.core.query import Connection
from cityflow_assets.store.base import Store

GRACE_SECONDS = 1
"""For a thread outside a transaction. One that takes longer is waiting for a server or a lock, and is left behind."""
T = TypeVar("T")


class Workers:
    def __init__(self) -> None:
        self._stopped = Event()
        self._free_places = Semaphore()
        self._with_a_place: set[Thread] = set()
        self._threads: list[Thread] = []
        self._transactions: dict[Thread, Connection | None] = {}
        """None while it commits."""

    def run(self, tasks: Sequence[Callable[[], Iterator[T]]], at_once: int, ahead: int = 0) -> Iterator[T]:
        """Yields what the tasks yield, as they do. The caller only waits, so that a signal reaches it at once.

        `at_once` tasks can be past the start of their first transaction, while `ahead` more download.
        """
        self._free_places = Semaphore(at_once)
        waiting, results = iter(tasks), SimpleQueue[Any]()

        def work() -> None:
            try:
                for task in waiting:
                    try:
                        for result in task():
                            results.put(result)
                            self._require_running()
                    finally:
                        self._leave_place()
                results.put(None)
            except BaseException as error:
                results.put(error)

        self._threads = [Thread(target=work, daemon=True) for _ in tasks[: at_once + ahead]]
        try:
            for thread in self._threads:
                thread.start()
            for _ in self._threads:
                while (result := results.get()) is not None:
                    if isinstance(result, BaseException):
                        raise result
                    yield result
        except BaseException:
            self.stop()
            raise

    @contextmanager
    def transaction(self, store: Store, days: Sequence[date]) -> Iterator[Connection]:
        self._require_running()
        if current_thread() not in self._with_a_place:
            self._free_places.acquire()
            self._with_a_place.add(current_thread())
        try:
            with store.transaction((), days) as db:
                self._transactions[current_thread()] = db
                self._require_running()
                yield db
                self._transactions[current_thread()] = None
                self._require_running()
        finally:
            self._transactions.pop(current_thread(), None)

    def stop(self) -> None:
        self._stopped.set()
        while self._transactions:
            for thread, db in list(self._transactions.items()):
                if db:
                    with suppress(duckdb.Error):
                        db.interrupt()
                thread.join(0.05)
        while self._threads:
            if (thread := self._threads.pop()).is_alive():
                thread.join(GRACE_SECONDS)

    def _leave_place(self) -> None:
        if current_thread() in self._with_a_place:
            self._with_a_place.remove(current_thread())
            self._free_places.release()

    def _require_running(self) -> None:
        if self._stopped.is_set():
            raise KeyboardInterrupt
