import pytest

from cityflow_assets_tests.s3_server import s3  # noqa: F401
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, trip


@pytest.fixture
def folder_lake(tmp_path, monkeypatch):
    pytest.importorskip("deltalake", reason="the lake extra is not installed")
    folder = tmp_path / "Ann's lake [1]"
    monkeypatch.setenv("CITYFLOW_LAKE__URL", str(folder))
    return folder


@pytest.fixture
def s3_lake(s3, monkeypatch):  # noqa: F811
    pytest.importorskip("deltalake", reason="the lake extra is not installed")
    monkeypatch.setenv("CITYFLOW_LAKE__URL", f"s3://{s3.bucket}/lake")
    monkeypatch.setenv("CITYFLOW_LAKE__ENDPOINT", s3.endpoint)
    monkeypatch.setenv("CITYFLOW_LAKE__ACCESS_KEY_ID", s3.access_key)
    monkeypatch.setenv("CITYFLOW_LAKE__SECRET_ACCESS_KEY", s3.secret_key)
    return s3


@pytest.fixture(params=["folder_lake", "s3_lake"])
def any_lake(request):
    return request.getfixturevalue(request.param)


def load_trips():
    land_trips([*daily_trips(), trip("2024-01-02 09:00", trip_distance=900.0)])
    land_trips(daily_trips(days=(1, 2), per_day=3), taxi_type="green")
    land_trips(daily_trips("2024-02"), "2024-02")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CITYFLOW_LAKE__URL", "lake")
        cityflow("run", "trips")


@pytest.fixture
def trips_lake(start_from, home, monkeypatch):
    """A lake within the data folder, with January of yellow and green and February of yellow, all published."""
    pytest.importorskip("deltalake", reason="the lake extra is not installed")
    with monkeypatch.context() as patch:  # One copy serves the tests that publish and those that do not.
        patch.delenv("CITYFLOW_LAKE__PUBLISH", raising=False)
        start_from(load_trips)
    monkeypatch.setenv("CITYFLOW_LAKE__URL", "lake")
    return home / "lake"
