from cityflow_assets_tests.pages import run_commands, write_files
from cityflow_assets_tests.support import query


def test_the_page_on_models_does_what_it_says(home, monkeypatch):
    write_files("models.md", home)
    monkeypatch.chdir(home)
    assert run_commands("models.md") == 3
    assert query("select max(amount) from reports.weekly_sales where store = 'north'") == [(114,)]
    assert not (home / "published/weekly_sales.csv").exists()
