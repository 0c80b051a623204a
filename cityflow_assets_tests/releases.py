"""Earlier releases, taken from the project's history."""

import io
import os
import subprocess
import sys
import tarfile

import pytest

from cityflow_assets_tests.support import PROJECT

FORMAT_1, FORMAT_2, FORMAT_3 = "e1b9594", "4dfce99", "51aa625"


def release(commit, parent):
    """Returns a function that runs its `cityflow` command, or a script, on the test's data folder."""
    archive = subprocess.run(["git", "archive", commit, "cityflow_assets"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip("this is not a clone with the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as packed:
        packed.extractall(parent / commit, filter="data")

    def run(*arguments, script=None):
        command = [sys.executable, *(["-c", script] if script else ["-m", "cityflow_assets"]), *map(str, arguments)]
        return subprocess.run(command, cwd=parent / commit, env=os.environ, capture_output=True, text=True)

    return run
