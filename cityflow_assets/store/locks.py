"""File locks between processes. The operating system frees these locks when their holder dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cityflow_assets.core.log import log

POLL_SECONDS = 0.01
QUIET_SECONDS = 5


@contextmanager
def locked(home: Path, name: str) -> Iterator[None]:
    """Hold the lock `name`, waiting as long as it takes.

    A process holds a second lock, the gate, while it waits. A backfill that releases the lock between two months
    needs the gate to take it again, so a waiting query goes first.
    """
    (home / ".locks").mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        with _acquired(_lock(home, f"{name}.gate"), name):
            held.enter_context(_acquired(_lock(home, f"{name}.lock"), name))
        yield


def is_wanted(home: Path, name: str) -> bool:
    """Whether someone waits for a lock that the caller holds."""
    try:
        with _lock(home, f"{name}.gate").acquire(blocking=False):
            return False
    except Timeout:
        return True


def _lock(home: Path, file_name: str) -> FileLock:
    # One thread may take a lock and another give it back.
    return FileLock(home / ".locks" / file_name, thread_local=False)


@contextmanager
def _acquired(lock: FileLock, name: str) -> Iterator[None]:
    try:
        lock.acquire(QUIET_SECONDS, POLL_SECONDS)
    except Timeout:
        log.info("Waiting for another CityFlow process to finish with the %s.", name)
        lock.acquire(poll_interval=POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()
