"""Dagster's services as `dagster dev` runs them, but with no wait for a backfill to start or end."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import yaml
from dagster import DagsterInstance, RunsFilter, serialize_value
from dagster._cli.proxy_server_manager import ProxyServerManager
from dagster._core.execution.backfill import BULK_ACTION_TERMINAL_STATUSES, BulkActionsFilter, BulkActionStatus
from dagster._core.workspace.context import IWorkspaceProcessContext
from dagster._core.workspace.load_target import ModuleTarget, WorkspaceFileTarget
from dagster._daemon.controller import create_daemons_from_instance, daemon_controller_from_instance
from dagster._daemon.daemon import BackfillDaemon, DaemonIterator, DagsterDaemon

from cityflow_assets.instance.runs import UNFINISHED

LOG_LEVEL = "warning"
POLL_SECONDS = 0.5
OPEN = [each for each in BulkActionStatus if each not in BULK_ACTION_TERMINAL_STATUSES]


@contextmanager
def code_server(instance: DagsterInstance, module: str, import_root: str, folder: Path) -> Iterator[str]:
    """Yields a workspace file in `folder`. The webserver and the daemon share its server, so a reload reaches both."""
    os.environ["DAGSTER_IS_DEV_CLI"] = "1"  # A project's own definitions may ask for it, as dagster-dbt does.
    target = ModuleTarget(module, None, import_root, None)
    with ProxyServerManager(instance, target, LOG_LEVEL) as servers:
        workspace = folder / "ui.workspace.yaml"
        workspace.write_text(yaml.safe_dump({"load_from": servers.get_code_server_specs()}), "utf-8")
        yield str(workspace)


def webserver_command(instance: DagsterInstance, workspace: str) -> list[str]:
    options = ["--workspace", workspace, "--instance-ref", serialize_value(instance.get_ref())]
    return [sys.executable, "-m", "dagster_webserver", "--dagster-log-level", LOG_LEVEL, *options]


def run_daemon(instance: DagsterInstance, workspace: str) -> None:
    """Until it is interrupted, or one of its threads dies."""
    target = WorkspaceFileTarget([workspace])
    with daemon_controller_from_instance(instance, target, gen_daemons=_daemons, log_level=LOG_LEVEL) as controller:
        controller.check_daemon_loop()


def _daemons(instance: DagsterInstance) -> Iterator[DagsterDaemon]:
    for each in create_daemons_from_instance(instance):
        yield _PromptBackfills(instance.get_backfill_settings()) if isinstance(each, BackfillDaemon) else each


class _PromptBackfills(BackfillDaemon):
    def core_loop(self, workspace_process_context: IWorkspaceProcessContext, shutdown_event: Event) -> DaemonIterator:
        pause = BackfillPause(workspace_process_context.instance, shutdown_event)
        return super().core_loop(workspace_process_context, pause)


class BackfillPause(Event):
    """Dagster waits 30 seconds between two looks. This ends the wait once a backfill is new, cancelled or idle."""

    def __init__(self, instance: DagsterInstance, shutdown: Event) -> None:
        super().__init__()
        self._instance, self._shutdown = instance, shutdown
        self._seen: set[object] = set()

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (timeout or 0)
        while time.monotonic() < end and not self._shutdown.wait(POLL_SECONDS):
            before, self._seen = self._seen, set(self._moments())
            if self._seen - before:
                break
        return self._shutdown.is_set()

    def _moments(self) -> Iterator[object]:
        """Each is worth one look. A backfill that is stuck has no new ones, and so is retried at Dagster's pace."""
        for backfill in self._instance.get_backfills(BulkActionsFilter(statuses=OPEN)):
            own, state = RunsFilter.for_backfill(backfill.backfill_id), (backfill.backfill_id, backfill.status)
            yield state
            if not self._instance.get_runs_count(RunsFilter(statuses=UNFINISHED, tags=own.tags)):
                yield state, self._instance.get_runs_count(own)
