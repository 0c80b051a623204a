import pytest

from cityflow_assets_tests.pages import run_commands, write_files
from cityflow_assets_tests.support import PROJECT, cityflow


@pytest.mark.slow
def test_the_walk_through_a_bad_load_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files("history.md", tmp_path)
    assert run_commands("history.md") == 6
    page, listed = (PROJECT / "docs" / "history.md").read_text(), cityflow("history", "retail").splitlines()
    assert all(line.partition("retail")[2] in page for line in listed[2:4])
