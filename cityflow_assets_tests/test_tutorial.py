import pytest

from cityflow_assets_tests.pages import follow


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch):
    monkeypatch.delenv("CITYFLOW_HOME")
    monkeypatch.chdir(tmp_path)
    assert follow("tutorial.md", tmp_path) == 15
    assert "South,45.50" in (tmp_path / "data/published/store_totals.csv").read_text()
