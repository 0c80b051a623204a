from cityflow_assets_tests.pages import run_commands, write_files
from cityflow_assets_tests.support import cityflow, land_trips, query, trip


def test_the_page_on_models_does_what_it_says(home, monkeypatch):
    write_files("models.md", home)
    monkeypatch.chdir(home)
    assert run_commands("models.md") == 3
    assert query("select max(amount) from reports.weekly_sales where store = 'north'") == [(95,)]


def test_the_page_on_lookups_does_what_it_says(home):
    write_files("lookups.md", home)
    land_trips([trip("2024-01-01 08:00"), trip("2024-01-02 08:00"), trip("2024-01-02 09:00")])
    cityflow("run")
    assert query("select trip_date::text, trips from reports.wet_days") == [("2024-01-02", 2)]
