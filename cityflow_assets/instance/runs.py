"""Tell live runs from those whose process died, so that none shows as started for ever.

The process that executes a run holds a file lock, which the operating system frees when it dies.
A run's lock file that can be locked is therefore proof of death, also across containers and restores.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from dagster import (
    DagsterEventType,
    DagsterInstance,
    DagsterRunStatus,
    DefaultRunLauncher,
    EventLogEntry,
    RunRecord,
    RunsFilter,
)
from dagster._core.events import JobFailureData, RunFailureReason
from filelock import BaseFileLock, FileLock, Timeout

# Queued runs have no process yet, and wait for as long as it takes.
NEEDS_A_PROCESS = [
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
    DagsterRunStatus.CANCELING,
]
ORPHAN_MESSAGE = "The process of this run ended before the run did: it was killed, or the machine went down."

# Keeps the locks from the garbage collector, which would release them.
_held: dict[Path, BaseFileLock] = {}


@contextmanager
def hold_run(instance: DagsterInstance, run_id: str) -> Iterator[None]:
    """Mark this process as the one that executes a run, which need not exist yet. Blocks may nest.

    The hold outlasts the block until the run is finished, because Dagster closes a run's resources
    before it records how the run ended.
    """
    path = _lock_path(instance, run_id)
    lock = None
    # A step's own process, under the multiprocess executor, does not speak for the whole run.
    if path not in _held and _starter_pid(instance, run_id) in (None, os.getpid()):
        with _guard(instance):
            lock = _try_lock(path)
    if lock is None:
        yield
        return

    def release_if_over() -> None:
        run = instance.get_run_by_id(run_id)
        if (run is None or run.is_finished) and _held.pop(path, None) is not None:
            with _guard(instance):
                _discard(lock)

    def on_event(event: EventLogEntry) -> None:
        if event.dagster_event and event.dagster_event.is_job_event:
            release_if_over()

    _held[path] = lock
    try:
        yield
    finally:
        instance.add_event_listener(run_id, on_event)
        release_if_over()


def fail_orphaned_runs(instance: DagsterInstance, *, no_daemon: bool = False) -> list[str]:
    """Mark as failed the unfinished runs whose process is gone, and return their ids.

    With `no_daemon`, nobody can be launching a run, so one that is starting is not waited for.
    """
    failed = []
    for record in instance.get_run_records(RunsFilter(statuses=NEEDS_A_PROCESS)):
        run_id = record.dagster_run.run_id
        path = _lock_path(instance, run_id)
        with _guard(instance):
            lock = None
            if path.exists():
                if not (lock := _try_lock(path)):
                    continue
            elif not _died_without_lock(instance, record, no_daemon):
                continue
            # Read again: the run may have moved on, or ended well, since it was listed.
            run = instance.get_run_by_id(run_id)
            if run and not run.is_finished and (lock or run.status == record.dagster_run.status):
                cause = JobFailureData(error=None, failure_reason=RunFailureReason.UNEXPECTED_TERMINATION)
                instance.report_run_failed(run, ORPHAN_MESSAGE, cause)
                failed.append(run_id)
            if lock:
                _discard(lock)
    return failed


def _died_without_lock(instance: DagsterInstance, record: RunRecord, no_daemon: bool) -> bool:
    """Judge a run that has taken no lock here: not yet, never, or on another machine."""
    # Imported late, so that loading the definitions does not load SQLAlchemy.
    from dagster._core.storage.runs import SqliteRunStorage

    all_runs_are_local = isinstance(instance.run_storage, SqliteRunStorage) and isinstance(
        instance.run_launcher, DefaultRunLauncher
    )
    if not all_runs_are_local:
        return False
    if pid := _starter_pid(instance, record.dagster_run.run_id):
        return not psutil.pid_exists(pid)
    if no_daemon and record.dagster_run.status == DagsterRunStatus.STARTING:
        return True
    return time.time() - record.update_timestamp.timestamp() > instance.run_monitoring_start_timeout_seconds


def _starter_pid(instance: DagsterInstance, run_id: str) -> int | None:
    if not instance.has_run(run_id):  # Reading its log would create an empty one.
        return None
    starts = instance.all_logs(run_id, of_type=DagsterEventType.RUN_START)
    return starts[-1].get_dagster_event().pid if starts else None


def _lock_path(instance: DagsterInstance, run_id: str) -> Path:
    return Path(instance.root_directory, "run_locks", f"{run_id}.lock")


def _guard(instance: DagsterInstance) -> BaseFileLock:
    """Held around every change to a lock file, so that nobody sees one created but not yet locked."""
    return FileLock(_lock_path(instance, "guard"))


def _try_lock(path: Path) -> BaseFileLock | None:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _discard(lock: BaseFileLock) -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
