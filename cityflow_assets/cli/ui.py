"""`cityflow ui`."""

import os
import signal
import socket
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cityflow_assets.errors import CityFlowError

if TYPE_CHECKING:
    import psutil

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 5


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(port: int) -> None:
    """Start the Dagster UI and daemon on loopback, on this data folder."""
    from filelock import FileLock, Timeout

    from cityflow_assets.defs.registry import pipelines
    from cityflow_assets.instance import prepare
    from cityflow_assets.settings import load_settings

    settings = load_settings()
    for name in pipelines(settings):  # A mistake in a user's pipeline is told here, in a sentence.
        settings.landing(name).mkdir(parents=True, exist_ok=True)
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        raise CityFlowError(f"Port {port} is in use; choose another with --port.") from None
    prepare(settings.dagster_home)
    log = settings.dagster_home / "ui.log"
    try:
        with FileLock(settings.dagster_home / "ui.lock", timeout=0):
            click.echo(f"The Dagster UI for {settings.home} is starting at http://{LOOPBACK}:{port} (Ctrl-C stops it).")
            _serve(port, log, {"CITYFLOW_HOME": str(settings.home), "DAGSTER_HOME": str(settings.dagster_home)})
    except Timeout:
        raise CityFlowError(f"`cityflow ui` is already running on {settings.home}.") from None


def _serve(port: int, log: Path, variables: dict[str, str]) -> None:
    """Returns when told to stop, once every process of Dagster's has ended."""
    import psutil

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    command = [sys.executable, "-m", "dagster", "dev", "-m", "cityflow_assets.definitions", "--log-level", "warning"]
    command += ["--host", LOOPBACK, "--port", str(port)]
    with log.open("w") as output:
        dagster = psutil.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
    # Noted while they live, since a process whose parent has ended is nobody's child.
    family = {dagster}
    try:
        while dagster.poll() is None:
            family = {each for each in family if each.is_running()} | set(psutil.Process().children(recursive=True))
            time.sleep(1)
    except KeyboardInterrupt:
        return
    finally:
        _end(family | set(psutil.Process().children(recursive=True)))
    raise CityFlowError(f"Dagster stopped by itself; {log} says why.")


def _end(processes: Collection["psutil.Process"]) -> None:
    """Dagster alone would leave runs and their code server behind. A second Ctrl-C cuts the grace short."""
    import psutil

    for end in (psutil.Process.terminate, psutil.Process.kill):
        with suppress(KeyboardInterrupt):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
            processes = psutil.wait_procs(processes, GRACE_SECONDS)[1]
