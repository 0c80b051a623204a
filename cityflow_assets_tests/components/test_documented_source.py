import shutil

import pytest

from cityflow_assets_tests.pages import run_commands, write_files
from cityflow_assets_tests.support import cityflow, finish, query, spawn

pytestmark = pytest.mark.slow
PAGE = "your-own-source.md"


def test_the_page_does_what_it_says(home, monkeypatch):
    write_files(PAGE, home)
    monkeypatch.chdir(home)
    assert run_commands(PAGE) == 4
    assert "2024-03-01,A,1500" in (home / "published/building_daily.csv").read_text()
    assert "meters" in cityflow("status")


def test_the_same_folder_is_a_component_in_another_dg_project(home, tmp_path):
    write_files(PAGE, tmp_path)
    project = tmp_path / "project"
    shutil.copytree(tmp_path / "pipelines", project / "theirs/defs")
    for package in ("theirs", "theirs/defs"):
        (project / package / "__init__.py").touch()
    (project / "dg.toml").write_text('directory_type = "project"\n[project]\nroot_module = "theirs"\n')
    (project / "theirs/definitions.py").write_text(
        "import dagster as dg, pathlib\n"
        "defs = dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__).parent)"
    )
    (home / "landing/meters").mkdir(parents=True)
    shutil.copy(tmp_path / "readings.csv", home / "landing/meters")
    selection = ("--select", "group:meters", "--partition-range", "2024-03-01...2024-03-02")
    finish(spawn("dagster", "asset", "materialize", "-m", "theirs.definitions", *selection, cwd=project))
    assert query("select building, watt_hours from reports.building_daily order by 1") == [("A", 1500), ("B", 700)]


def test_the_page_on_python_does_what_it_says(tmp_path, monkeypatch):
    write_files("python.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert run_commands("python.md") == 6
