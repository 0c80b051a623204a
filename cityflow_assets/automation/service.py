"""Runs `dagster dev` for `cityflow ui`, so that none of its processes outlives the command, however that ends."""

import glob
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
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
    target = ["-m", "cityflow_assets.definitions"]
    if (project := settings.project) and (project.components or project.calls_cityflow_defs):
        target = ["-m", project.module, "-d", str(project.import_root)]
    command = [sys.executable, "-m", __name__, "dev", *target, "--log-level", "warning"]
    command += ["--host", host, "--port", str(port)]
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


def _run_dagster() -> None:
    """The process that `serve` starts."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from cityflow_assets.instance import open_instance
    from cityflow_assets.instance.runs import fail_orphaned_runs

    with open_instance(Path(os.environ["DAGSTER_HOME"])) as instance:
        fail_orphaned_runs(instance, no_daemon=True)
    runpy.run_module("dagster", run_name="__main__")


def _end_with_parent() -> None:
    """Kill Dagster when stdin closes, as it does even if the parent is killed. Two daemons must never run at once."""
    os.read(sys.stdin.fileno(), 1)
    for process in (*_descendants(), psutil.Process()):
        with suppress(psutil.NoSuchProcess):
            process.kill()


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
    _run_dagster()
