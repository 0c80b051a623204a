import pytest

from cityflow_assets_tests.pages import run_commands, write_files
from cityflow_assets_tests.support import cityflow

pytestmark = pytest.mark.slow
PAGE = "your-own-source.md"


def test_the_page_does_what_it_says(home, monkeypatch):
    write_files(PAGE, home)
    monkeypatch.chdir(home)
    assert run_commands(PAGE) == 4
    assert "2024-03-01,A,1500" in (home / "published/building_daily.csv").read_text()
    assert "meters" in cityflow("status")
