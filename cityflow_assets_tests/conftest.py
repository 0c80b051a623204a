import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REAL_DATA = os.environ.get("CITYFLOW_REAL_DATA")
SLOW_FIXTURES = {"real_data", "s3"}
# Each process that a test starts would otherwise compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_on_a_lake = hasattr(item, "callspec") and item.callspec.params.get("backend") == "lake"
        if is_on_a_lake or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a data folder of its own, and no way out to the network."""
    for name in list(os.environ):
        if name.startswith(("CITYFLOW_", "DAGSTER_", "AWS_")) and name != "CITYFLOW_REAL_DATA":
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    monkeypatch.setenv("CITYFLOW_HOME", str(folder))
    monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    monkeypatch.setenv("CITYFLOW_TLC_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DAGSTER_DG_UPDATE_CHECK_ENABLED", "0")
    return folder


@pytest.fixture(scope="session")
def prepared_homes():
    return {}


@pytest.fixture
def start_from(home, prepared_homes, tmp_path_factory):
    """Gives the data folder as a function leaves it. Each function runs once, and later tests get a copy."""

    def start(prepare):
        assert "CITYFLOW_LAKE__URL" not in os.environ, "a lake lies outside the data folder"
        key = prepare, os.environ.get("CITYFLOW_LAKE__PUBLISH")
        if key in prepared_homes:
            shutil.copytree(prepared_homes[key], home)
        else:
            prepare()
            prepared_homes[key] = shutil.copytree(home, tmp_path_factory.mktemp("prepared") / "home")
        return home

    return start


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder with the package as users install it, away from the checkout."""
    target, project = tmp_path_factory.mktemp("site"), Path(__file__).parent.parent
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", target, project], check=True)
    return target


@pytest.fixture
def any_correction(monkeypatch):
    """For tests of what lies behind the limits of a correction."""
    for pipeline in ("TRIPS", "RETAIL"):
        monkeypatch.setenv(f"CITYFLOW_{pipeline}__MAX_LOST_SHARE", "1")
        monkeypatch.setenv(f"CITYFLOW_{pipeline}__MAX_TOTAL_FACTOR", "inf")


@pytest.fixture
def unpublished(home, monkeypatch):
    """Runs do not publish, which is half of what a small load costs."""
    monkeypatch.setenv("CITYFLOW_LAKE__PUBLISH", "false")


@pytest.fixture
def published(unpublished, monkeypatch):
    """For a test that needs the published files, in a module that is `unpublished`."""
    monkeypatch.delenv("CITYFLOW_LAKE__PUBLISH")


@pytest.fixture
def real_data():
    if not REAL_DATA:
        pytest.skip("CITYFLOW_REAL_DATA does not name a folder of real files")
    return Path(REAL_DATA).resolve()


@pytest.fixture(params=["file", "lake"])
def backend(request, home, monkeypatch):
    """Runs a test on each store. For what the stores do in ways of their own: any other test needs only the file."""
    if request.param == "lake":
        pytest.importorskip("deltalake", reason="the lake extra is not installed")
        monkeypatch.setenv("CITYFLOW_LAKE__URL", str(home.parent / "lake"))
    return request.param
