"""Runs Dagster for `cityflow ui`, so that none of its processes outlives the command, however that ends."""

import glob
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from cityflow_assets.core.errors import CityFlowError

if TYPE_CHECKING:
    from cityflow_assets.core.settings import Settings

GRACE_SECONDS = 5


def serve(settings: "Settings", host: str, port: int) -> None:
    """Returns when told to stop, once every process of Dagster's has ended."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # A closed terminal stops it too, except under nohup.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    target = ["cityflow_assets.definitions", str(Path.cwd())]
    if (project := settings.project) and (project.components or project.calls_cityflow_defs):
        target = [project.module, str(project.import_root)]
    command = [sys.executable, "-m", __name__, *target, "--host", host, "--port", str(port)]
    variables = os.environ | {"CITYFLOW_HOME": str(settings.home), "DAGSTER_HOME": str(settings.dagster_home)}
    if glob.escape(home := str(settings.dagster_home)) != home:
        # Dagster's own tools cannot find dagster.yaml under such a path, and would send telemetry.
        variables["DAGSTER_DISABLE_TELEMETRY"] = "1"
    log = settings.dagster_home / "ui.log"
    with suppress(FileNotFoundError):  # Keep the last log, so that a restart does not erase why it stopped.
        log.replace(log.with_suffix(".previous.log"))
    with log.open("w") as output:
        dagster = psutil.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=output, stderr=output)
    # Descendants are collected every second, since one whose parent has ended can no longer be found as a child.
    family = {dagster}
    try:
        while dagster.poll() is None:
            family = {each for each in family if each.is_running()} | _descendants()
            time.sleep(1)
    except KeyboardInterrupt:
        return
    finally:
        _end(family | _descendants())
    raise CityFlowError(f"Dagster stopped by itself; {log} says why.")


def _run_dagster(module: str, import_root: str, *address: str) -> None:
    """The process that `serve` starts. It is the daemon, and starts the code server and the webserver."""
    # Stdin closes even if the parent is killed. Two daemons must never run at once.
    _end_after(partial(os.read, sys.stdin.fileno(), 1))
    from cityflow_assets.instance import open_instance
    from cityflow_assets.instance.runs import fail_orphaned_runs
    from cityflow_assets.instance.services import code_server, run_daemon, webserver_command

    with open_instance(home := Path(os.environ["DAGSTER_HOME"])) as instance:
        fail_orphaned_runs(instance, no_daemon=True)
        with code_server(instance, module, import_root, home) as workspace:
            _end_after(subprocess.Popen([*webserver_command(instance, workspace), *address]).wait)
            run_daemon(instance, workspace)


def _end_after(wait: Callable[[], object]) -> None:
    """Kills this process and its descendants when `wait` returns."""

    def watch() -> None:
        wait()
        for process in (*_descendants(), psutil.Process()):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    threading.Thread(target=watch, daemon=True).start()


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _end(processes: Collection[psutil.Process]) -> None:
    """Dagster alone would leave runs and their code server behind. A second Ctrl-C kills them at once."""
    for end in (psutil.Process.terminate, psutil.Process.kill):
        with suppress(KeyboardInterrupt):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            processes = psutil.wait_procs(processes, GRACE_SECONDS)[1]


if __name__ == "__main__":
    _run_dagster(*sys.argv[1:])
