"""The package as users install it, away from the checkout."""

import os
import subprocess
import sys

import pytest

from cityflow_assets_tests.support import PROJECT, graphql, running_ui

pytestmark = pytest.mark.slow


def files_in(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


@pytest.fixture
def installed(tmp_path):
    target = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", target, PROJECT], check=True)
    return target


def test_a_wheel_runs_the_demo_and_the_ui_from_another_folder(installed, tmp_path, home):
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = "import cityflow_assets; print(cityflow_assets.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True, **elsewhere).startswith(str(installed))
    before = files_in(installed)

    subprocess.run([installed / "bin" / "cityflow", "demo"], check=True, **elsewhere)
    with running_ui(installed / "bin" / "cityflow", **elsewhere) as url:
        groups = {node["groupName"] for node in graphql(url, "{ assetNodes { groupName } }")["assetNodes"]}

    assert groups == {"trips", "retail", "tolls", "events", "bikes", "recipes"}
    assert (home / "demo" / "published" / "report.html").exists()
    assert files_in(installed) == before
