"""The settings alone say where the S3 clients connect and what they send."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from werkzeug.serving import make_server

from cityflow_assets.sources.shell import without_shell_options

MARK = "from-the-shell"
EVERY_KIND_OF_REQUEST = """
from pathlib import Path
from cityflow_assets_tests.lake.test_store import *
store = worker()
store.declare([KEPT])
for each in range(20):  # As far as Delta's first checkpoint.
    store.log.commit([], [], [store.log.upload(Path(os.devnull), "other", "all", "all")])
write(JANUARY, 0)
write(JANUARY, 1, store)
assert store.log.vacuum(keep_hours=0) and units() == [0, 1]
"""


@contextmanager
def recording_s3():
    """Another address for the S3 server's buckets. Yields it, and the headers of each request that comes."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    s3, requests = DomainDispatcherApplication(create_backend_app), []

    def application(request, respond):
        requests.append({name: value for name, value in request.items() if name.startswith("HTTP_")})
        return s3(request, respond)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    try:
        yield f"http://127.0.0.1:{server.port}", requests
    finally:
        server.shutdown()


def test_nothing_from_the_shell_is_sent_and_the_endpoint_is_obeyed(s3_lake, tmp_path):
    with recording_s3() as (endpoint, requests), recording_s3() as (elsewhere, strays):
        addresses = "AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL AWS_ENDPOINT AWS_PROXY_URL ENDPOINT_URL PROXY_URL"
        texts = (
            "AWS_SESSION_TOKEN aws_session_token SESSION_TOKEN TOKEN AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY"
            " AWS_USER_AGENT USER_AGENT AWS_SDK_UA_APP_ID AWS_EXECUTION_ENV"
        )
        shell = dict.fromkeys(addresses.split(), elsewhere) | dict.fromkeys(texts.split(), MARK)
        shell |= {"AWS_REQUEST_PAYER": "true", "SKIP_SIGNATURE": "true", "AWS_SERVER_SIDE_ENCRYPTION": "AES256"}
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws" / "config").write_text(
            f"[default]\nendpoint_url = {elsewhere}\naws_session_token = {MARK}\n"
        )
        environment = os.environ | shell | {"CITYFLOW_LAKE__ENDPOINT": endpoint, "HOME": str(tmp_path)}
        subprocess.run([sys.executable, "-c", EVERY_KIND_OF_REQUEST], env=environment, check=True)
    assert not strays
    assert {each["HTTP_USER_AGENT"].split("/")[0] for each in requests} == {"object_store", "aws-sdk-cpp"}
    for headers in requests:
        assert f"Credential={s3_lake.access_key}/" in headers["HTTP_AUTHORIZATION"]
        assert MARK not in str(headers)
        assert not {"HTTP_X_AMZ_REQUEST_PAYER", "HTTP_X_AMZ_SERVER_SIDE_ENCRYPTION"} & headers.keys()


def test_other_code_keeps_the_variables(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", MARK)
    with without_shell_options():
        assert os.environ["AWS_SESSION_TOKEN"] == MARK
    child = [sys.executable, "-c", "import os; print(os.environ['AWS_SESSION_TOKEN'])"]
    assert subprocess.check_output(child, text=True).strip() == MARK
