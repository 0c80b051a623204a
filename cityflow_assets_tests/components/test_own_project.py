"""CityFlow in a dg project: that of docs/own-project.md."""

import json
import os
import subprocess
import sys

import pytest

from cityflow_assets.core.settings import DEMO_SETTINGS, load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets_tests import pages
from cityflow_assets_tests.support import cityflow, finish, graphql, query, running_ui, spawn, wait_for

PAGE = "own-project.md"
PYPROJECT = """\
[project]
name = "shop"
version = "0.1.0"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "shop"
"""
DEFINITIONS = """\
from pathlib import Path

import dagster as dg

from cityflow_assets import cityflow_defs


@dg.definitions
def defs():
    own = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
    return {}
"""


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, with the data folder in its usual place."""
    root = tmp_path / "shop"
    write(root / "pyproject.toml", PYPROJECT)
    write(root / "src/shop/definitions.py", DEFINITIONS.format("own"))
    for package in ("shop", "shop/defs"):
        write(root / "src" / package / "__init__.py", "")
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", str(root / "src"), prepend=os.pathsep)  # As installing the project would.
    monkeypatch.delenv("CITYFLOW_HOME")
    return root


@pytest.mark.slow
@pytest.mark.daemon
def test_from_a_wheel_a_landed_file_reaches_the_published_report_through_the_sensors(project, installed, monkeypatch):
    def wait_for_gap(gap):
        wait_for(lambda: report.exists() and f"north,{gap}.00" in report.read_text(), pause=0.5)

    pages.write_files(PAGE, project)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [installed, project / "src"])))
    where = [sys.executable, "-c", "import cityflow_assets; print(cityflow_assets.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(installed))
    for name, value in {"INTERVAL_SECONDS": "1", "SETTLE_SECONDS": "1", "DAILY": "0"}.items():
        monkeypatch.setenv(f"CITYFLOW_AUTOMATION__{name}", value)
    model, report = project / "src/shop/defs/models/gap.sql", project / "data/published/gap.csv"
    # Its checks are not known either until the Python asset has run.
    model.write_text("/* ---\nkey: [store]\n--- */\n" + model.read_text())
    with running_ui(installed / "bin/cityflow") as url:
        nodes = graphql(url, "{ assetNodes { assetKey { path } groupName dependencyKeys { path } } }")["assetNodes"]
        assert {each["groupName"] for each in nodes} == {"sales", "models", "default", "mine"}
        (gap,) = (each for each in nodes if each["assetKey"]["path"] == ["reports", "gap"])
        assert sorted(each["path"] for each in gap["dependencyKeys"]) == [["crm", "targets"], ["validated", "sales"]]
        finish(spawn("dg", "launch", "--assets", "crm/targets"))
        (project / "january.csv").rename(project / "data/landing/sales/january.csv")
        wait_for_gap(50)
        targets = project / "src/shop/defs/targets.py"
        targets.write_text(targets.read_text().replace("150", "1150"))
        finish(spawn("dg", "launch", "--assets", "crm/targets"))
        wait_for_gap(1050)
    status = json.loads(
        finish(subprocess.Popen([installed / "bin/cityflow", "status", "--json", "--check"], stdout=-1))
    )
    assert list(status) == ["sales", "models"] and status["sales"]["days_loaded"] == 1


@pytest.mark.slow
def test_the_page_does_what_it_says(project):
    assert pages.follow(PAGE, project) == 6
    assert "north,50.00" in (project / "data/published/gap.csv").read_text()


@pytest.mark.slow
def test_cityflow_defs_can_stand_beside_the_components_and_a_mistake_stops_only_its_own_assets(project):
    pages.write_files(PAGE, project)
    (project / "cityflow.toml").unlink()
    merged = "dg.Definitions.merge(own, cityflow_defs(pipelines=['tolls']))"
    write(project / "src/shop/definitions.py", DEFINITIONS.format(merged))
    assert "once the Python asset that it reads has run" in finish(spawn("cityflow", "check"))
    write(project / "src/shop/defs/models/typo.sql", "from crm.tragets")
    write(project / "src/shop/defs/bad/defs.yaml", "type: cityflow_assets.FileSource\nattributes:\n  nmae: bad")
    told = finish(spawn("dagster", "definitions", "validate", "-m", "shop.definitions"), exit_code=1)
    assert "typo.sql, line 1" in told and "defs.yaml, line 3" in told and "gap.sql" not in told
    listed = finish(spawn("dagster", "asset", "list", "-m", "shop.definitions")).split()
    assert {"raw/bad", "reports/gap", "crm/targets", "reports/toll_traffic_daily"} <= set(listed)
    assert "raw/trips" not in listed


def test_the_command_finds_every_kind_of_component_from_any_folder_of_the_project(project, monkeypatch):
    pages.write_files(PAGE, project)
    defs = project / "src/shop/defs"
    for folder, kind in {"deep/tables": "Lookups", "macros": "Macros", "models/inside": "Lookups"}.items():
        write(defs / folder / "defs.yaml", f"type: cityflow_assets.components.{kind}")
    write(defs / "models/inside/unseen.csv", "a\n1\n")
    write(defs / "deep/tables/targets.csv", "store,target\nnorth,150\n")
    write(defs / "macros/all.sql", "create macro twice(x) as 2 * x")
    write(
        defs / "models/gap.sql", "select twice(target) - amount from validated.sales join lookups.targets using (store)"
    )
    write(project / "cityflow.toml", "pipelines = []\n[sales.rules]\nsmall = 'amount < 0'\nlarge = 'amount > 1'")
    write(project / "state/cityflow.toml", "[sales.rules]\nlarge = 'amount > 500'")
    write(project / ".env", "CITYFLOW_HOME=state")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.chdir(defs)
    cityflow("run", "sales", project / "january.csv")
    assert query("from reports.gap") == [(200,)] and (project / "state/published/gap.csv").exists()
    assert load_settings().sources["sales"].rules == {"small": "amount < 0", "large": "amount > 500"}
    write(defs / "deep/tables/targets.csv", "store,target\nnorth,160\n")
    assert "lookups.targets" in cityflow("status", "--check", exit_code=1)
    assert "reports.gap" in cityflow("run", "--dry-run")
    cityflow("new", "more", project / "january.csv")
    assert (defs / "more/defs.yaml").exists()
    assert list(load_graph(load_settings()).pipelines) == ["more", "sales", "lookups", "models"]


def test_the_demos_folder_is_no_part_of_the_project(project, monkeypatch):
    write(project / "cityflow.toml", "pipelines = []\n[lake]\nurl = 'real'")
    write(project / "data/demo/cityflow.toml", DEMO_SETTINGS)
    assert load_settings().lake.url == "real"
    monkeypatch.setenv("CITYFLOW_HOME", "data/demo")
    assert not load_settings().lake.url and "trips" in load_settings().pipelines
