"""`cityflow ui`."""

import socket

import click
from filelock import FileLock, Timeout

from cityflow_assets.automation.service import serve
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.log import log
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.instance import prepare

LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(port: int) -> None:
    """Start the Dagster UI and daemon on loopback, on this data folder."""
    settings = load_settings()
    graph = load_graph(settings)
    for mistake in graph.mistakes:
        log.warning("%s", mistake)
    for pipeline in graph.pipelines.values():
        if pipeline.source:
            settings.landing(pipeline.name).mkdir(parents=True, exist_ok=True)
    prepare(settings.dagster_home)
    try:
        with FileLock(settings.dagster_home / "ui.lock", timeout=0):
            _check_port(port)
            click.echo(f"The Dagster UI for {settings.home} is starting at http://{LOOPBACK}:{port} (Ctrl-C stops it).")
            serve(settings, LOOPBACK, port)
    except Timeout:
        raise CityFlowError(f"`cityflow ui` is already running on {settings.home}.") from None


def _check_port(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        raise CityFlowError(f"Port {port} is in use; choose another with --port.") from None
