"""Months and pipelines whose files are not there."""

import pytest

from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.store.sales import failure
from cityflow_assets_tests.support import cityflow, daily_trips, free_port, land_trips, materialize, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]


@pytest.mark.parametrize("server_answers", [True, False])
def test_a_month_that_cannot_be_downloaded_stops_no_landed_one(server_answers, monkeypatch, tmp_path):
    monkeypatch.setattr("cityflow_assets.deliveries.landing.download.FIRST_BACKOFF_SECONDS", 0)
    for month in ("2024-03", "2024-04"):
        land_trips(daily_trips(month), month)
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url if server_answers else f"http://127.0.0.1:{free_port()}")
        monkeypatch.delenv("CITYFLOW_OFFLINE")
        cityflow("run", "trips", "--from", "2024-01-01", "--to", "2024-04-02", "--taxi-types", "yellow", exit_code=1)
    assert value("select count(*) from raw.trips where month(trip_date) = 4") == 4


def test_a_command_for_a_pipeline_without_files_fails_unless_it_is_one_of_several(monkeypatch):
    monkeypatch.setenv("CITYFLOW_PIPELINES", "trips,tolls")
    assert "nothing to load" in failure(materialize("group:tolls", "2024-01-01"))
    land_trips(daily_trips())
    assert materialize("group:tolls or group:trips", "2024-01-01").success
