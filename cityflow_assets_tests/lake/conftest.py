import pytest

from cityflow_assets_tests.s3_server import s3  # noqa: F401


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
