"""Earlier releases, taken from the project's history."""

import io
import os
import subprocess
import sys
import tarfile
from functools import cache

import pytest

from cityflow_assets_tests.support import PROJECT

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5 = "e1b9594", "4dfce99", "51aa625", "a5ef85c", "0ae5340"


@cache
def _unpacked(commit, parent):
    archive = subprocess.run(["git", "archive", commit, "cityflow_assets"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip("this is not a clone with the project's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as packed:
        packed.extractall(parent / commit, filter="data")
    return parent / commit


def release(commit, folder):
    """Returns a function that runs its `cityflow` command, or a script, on the test's data folder.

    `folder` is one of pytest's. The release is unpacked beside it, once for all tests.
    """
    code = _unpacked(commit, folder.parent)

    def run(*arguments, script=None):
        command = [sys.executable, *(["-c", script] if script else ["-m", "cityflow_assets"]), *map(str, arguments)]
        return subprocess.run(command, cwd=code, env=os.environ, capture_output=True, text=True)

    return run
