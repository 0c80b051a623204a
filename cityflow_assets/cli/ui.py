"""`cityflow ui`."""

import os
import socket
import sys

import click

from cityflow_assets.errors import CityFlowError

LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(port: int) -> None:
    """Start the Dagster UI and daemon on loopback, on this data folder."""
    from cityflow_assets.defs.registry import pipelines
    from cityflow_assets.instance import prepare
    from cityflow_assets.settings import load_settings

    settings = load_settings()
    pipelines(settings)  # A mistake in a user's pipeline is told here, in a sentence.
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        raise CityFlowError(f"Port {port} is in use; choose another with --port.") from None
    prepare(settings.dagster_home)
    click.echo(f"The Dagster UI for {settings.home} is starting at http://{LOOPBACK}:{port} (Ctrl-C stops it).")
    sys.stdout.flush()
    environment = os.environ | {
        "CITYFLOW_HOME": str(settings.home),
        "DAGSTER_HOME": str(settings.dagster_home),
    }
    command = [
        "dev",
        "-m",
        "cityflow_assets.definitions",
        "--host",
        LOOPBACK,
        "--port",
        str(port),
        "--log-level",
        "warning",
    ]
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *command], environment)
