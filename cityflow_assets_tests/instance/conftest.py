import subprocess
import sys
from pathlib import Path

import pytest

from cityflow_assets.instance import open_instance

STOCK_CONFIG = "telemetry:\n  enabled: false\n"
ROOT = Path(__file__).parents[2]


def open_stock(folder):
    folder.mkdir(exist_ok=True)
    (folder / "dagster.yaml").write_text(STOCK_CONFIG)
    return open_instance(folder)


@pytest.fixture
def instance(tmp_path):
    with open_instance(tmp_path / "dagster") as opened:
        yield opened


@pytest.fixture
def python():
    """Starts Python programs, and ends those that are left."""
    started = []

    def start(*arguments):
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=ROOT, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
