import random
import socket
import subprocess
import sys
import traceback

import pytest

from cityflow_assets.core.errors import BadData, CityFlowError, NotPublished, Unreachable
from cityflow_assets.deliveries.landing import download as downloads
from cityflow_assets.deliveries.landing.download import download, exists, has_changed
from cityflow_assets_tests.servers import serve

BODY = b"PAR1" + random.Random(0).randbytes(3 * 2**20)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_BACKOFF_SECONDS", 0)
    (tmp_path / "month.parquet").write_bytes(BODY)
    with serve(tmp_path) as server:
        yield server


@pytest.fixture
def url(server):
    return f"{server.url}/month.parquet"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "landing" / "month.parquet"


def verify(path):
    if not path.read_bytes().startswith(b"PAR1"):
        raise BadData(f"{path.name} is not a Parquet file.")


def fetch(url, target, progress=lambda done, total: None):
    download(url, target, verify, progress)


def assert_landed(target):
    assert list(target.parent.iterdir()) == [target]
    assert target.read_bytes() == BODY


def assert_nothing_landed(target):
    assert list(target.parent.iterdir()) == []


@pytest.mark.parametrize(("script", "total"), [((), len(BODY)), (("unsized",), None)])
def test_a_file_lands_with_progress_and_is_hidden_until_whole(server, url, target, script, total):
    server.script(*script)
    seen = []
    fetch(url, target, lambda *sizes: seen.append((*sizes, target.exists())))

    assert_landed(target)
    assert seen == [(done, total, False) for done in (0, 2**20, 2 * 2**20, 3 * 2**20, len(BODY))]


@pytest.mark.parametrize("fault", [403, 429, 500, 503, "drop", "cut", "stall"])
def test_a_passing_fault_is_retried(server, url, target, monkeypatch, fault):
    if fault == "stall":
        monkeypatch.setattr(downloads, "READ_TIMEOUT_SECONDS", 0.5)
    server.script(fault)
    fetch(url, target)

    assert_landed(target)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "kind", "message", "attempts"),
    [
        (403, NotPublished, "403 .* may not be published yet, or the server is throttling", 2),
        (404, NotPublished, "404 .* may not be published yet", 2),
        (401, CityFlowError, "answered 401", 1),
        (206, CityFlowError, "answered 206", 1),
        (503, Unreachable, "after 5 attempts: the server answered 503", 5),
        ("drop", Unreachable, "the connection failed", 5),
        ("cut", Unreachable, "cut short", 5),
        (b"<html>Sign in</html>", BadData, "discarded: month.parquet is not a Parquet file", 1),
    ],
)
def test_a_lasting_fault_is_named_without_secrets(server, url, target, fault, kind, message, attempts):
    server.script(*[fault] * 9)
    private_url = url.replace("//", "//reader:hunter2@") + "?token=hunter2"
    with pytest.raises(CityFlowError, match=message) as raised:
        fetch(private_url, target)

    assert (raised.type, len(server.requests)) == (kind, attempts)
    assert url in str(raised.value)
    assert_no_secret(raised.value)
    assert_nothing_landed(target)


def assert_no_secret(error):
    """Also in causes that Python would hide, since other reporters may show them."""
    while error:
        assert "hunter2" not in "".join(traceback.format_exception_only(error))
        error = error.__context__


def test_a_port_that_nobody_listens_on_is_transient(target, monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(downloads, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as deaf, pytest.raises(Unreachable, match="after 5 attempts") as raised:
        deaf.bind(("127.0.0.1", 0))
        fetch(f"http://127.0.0.1:{deaf.getsockname()[1]}/month.parquet?token=hunter2", target)
    assert_no_secret(raised.value)


@pytest.mark.parametrize("address", ["month.parquet?token=hunter2", "http://", "http://[hunter2/month"])
def test_a_malformed_address_is_a_mistake(target, address):
    with pytest.raises(CityFlowError, match="not a valid") as raised:
        fetch(address, target)
    assert_no_secret(raised.value)


@pytest.mark.parametrize("script", [(), ("unsized",)])
def test_a_file_over_the_limit_is_refused(server, url, target, monkeypatch, script):
    monkeypatch.setattr(downloads, "MAX_BYTES", len(BODY) - 1)
    server.script(*script)
    with pytest.raises(BadData, match="larger than the limit of 3,145,731 bytes"):
        fetch(url, target)
    assert_nothing_landed(target)


def test_a_folder_that_cannot_be_written_is_named(url, target):
    target.parent.write_text("a file in the folder's place")
    with pytest.raises(CityFlowError, match="Cannot save"):
        fetch(url, target)


def test_a_killed_download_leaves_no_trace(server, url, target):
    server.script("stall")
    program = (
        "import pathlib, sys; from cityflow_assets.deliveries.landing.download import download;"
        "download(sys.argv[1], pathlib.Path(sys.argv[2]), print, lambda done, total: done and print(done))"
    )
    with subprocess.Popen([sys.executable, "-uc", program, url, target], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
        finally:
            process.kill()
    assert not target.exists()
    assert list(target.parent.glob(".*.part"))

    fetch(url, target)
    assert_landed(target)


def test_exists_tells_unpublished_from_unreachable(server, url):
    assert exists(url)
    assert not exists(f"{server.url}/later.parquet")
    server.script(*[503] * 5)
    with pytest.raises(Unreachable, match="503"):
        exists(url)
    assert {method for method, _ in server.requests} == {"HEAD"}


def test_a_change_shows_in_the_etag_or_the_size(server, url, target):
    size, etag = download(url, target, verify, lambda done, total: None)
    assert [has_changed(url, known) for known in [(size, etag), (size, ""), (size, "other"), (1, "")]] == [
        False,
        False,
        True,
        True,
    ]
