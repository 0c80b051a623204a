"""Tell live runs from those whose process died, so that none shows as started for ever.

The process that executes a run holds a file lock, which the operating system frees when it dies.
A run's lock file that can be locked is therefore proof of death, also across containers and restores.
"""

import os
import time
from pathlib import Path

import psutil
from dagster import DagsterEventType, DagsterInstance, DefaultRunLauncher, EventLogEntry, RunRecord, RunsFilter
from dagster import DagsterRunStatus as Status
from dagster._core.events import JobFailureData, RunFailureReason
from filelock import BaseFileLock, FileLock, Timeout

# Queued runs have no process yet, and wait for as long as it takes.
NEEDS_A_PROCESS = [Status.NOT_STARTED, Status.STARTING, Status.STARTED, Status.CANCELING]
UNFINISHED = [Status.QUEUED, *NEEDS_A_PROCESS]
ORPHAN_MESSAGE = "The process of this run ended before the run did: it was killed, or the machine went down."
ENDINGS = (DagsterEventType.RUN_SUCCESS, DagsterEventType.RUN_FAILURE, DagsterEventType.RUN_CANCELED)


def hold_run(instance: DagsterInstance, run_id: str) -> None:
    """Mark this process as the one that executes a run, until that ends. A second call does nothing."""
    # A step's own process, under the multiprocess executor, does not speak for the whole run.
    if _starter_pid(instance, run_id) not in (None, os.getpid()):
        return
    with _guard(instance):
        if not (lock := _try_lock(_lock_path(instance, run_id))):
            return

    def release_at_the_end(event: EventLogEntry) -> None:
        if event.dagster_event_type in ENDINGS:
            with _guard(instance):
                _discard(lock)

    instance.add_event_listener(run_id, release_at_the_end)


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

    if not (
        isinstance(instance.run_storage, SqliteRunStorage) and isinstance(instance.run_launcher, DefaultRunLauncher)
    ):
        return False
    if pid := _starter_pid(instance, record.dagster_run.run_id):
        return not psutil.pid_exists(pid)
    if no_daemon and record.dagster_run.status == Status.STARTING:
        return True
    return time.time() - record.update_timestamp.timestamp() > instance.run_monitoring_start_timeout_seconds


def _starter_pid(instance: DagsterInstance, run_id: str) -> int | None:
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
