"""With keys in the settings, nothing from the shell reaches the S3 clients. Without, AWS's usual chain applies.

Every address is on loopback, and the `home` fixture turns the instance metadata lookup off.
"""

import json
import os
import ssl
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme

from cityflow_assets.store.s3 import without_shell_options
from cityflow_assets_tests.defs.test_recipes import recipes  # noqa: F401
from cityflow_assets_tests.lake.kept import JANUARY, KEPT, units, worker, write
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.s3_server import s3_application, serving
from cityflow_assets_tests.support import cityflow

pytestmark = pytest.mark.slow
MARK = "from-the-shell"
EVERY_KIND_OF_REQUEST = """
from cityflow_assets.lake.delta import CONFIGURATION
from cityflow_assets_tests.lake.kept import *
CONFIGURATION["delta.checkpointInterval"] = "2"
store = worker()
store.declare([KEPT])
for each in range(3):  # As far as Delta's first checkpoint, in the record and in the table's log.
    write(JANUARY, each, store)
assert store.vacuum(keep_hours=0) and len(units()) == 3
for each in ("_commits", f"tables/{KEPT.name}"):
    assert store.log.objects.read(f"{each}/_delta_log/_last_checkpoint")
"""


@contextmanager
def recording_s3(tls=None):
    """Another address for the S3 server's buckets, and for roles. Yields it, and the headers of each request."""
    from moto.server import create_backend_app

    def application(request, respond):
        requests.append({name: value for name, value in request.items() if name.startswith("HTTP_")})
        is_for_role = "/sts/" in request.get("HTTP_AUTHORIZATION", "")
        return (create_backend_app("sts") if is_for_role else s3_application())(request, respond)

    requests = []
    with serving(application, tls) as endpoint:
        yield endpoint, requests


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
        del environment["AWS_CONFIG_FILE"]
        subprocess.run([sys.executable, "-c", EVERY_KIND_OF_REQUEST], env=environment, check=True)
    assert not strays
    assert {each["HTTP_USER_AGENT"].split("/")[0] for each in requests} == {"object_store", "aws-sdk-cpp"}
    for headers in requests:
        assert f"Credential={s3_lake.access_key}/" in headers["HTTP_AUTHORIZATION"]
        assert MARK not in str(headers)
        assert not {"HTTP_X_AMZ_REQUEST_PAYER", "HTTP_X_AMZ_SERVER_SIDE_ENCRYPTION"} & headers.keys()


@pytest.mark.parametrize("checksums", ["when_supported", "when_required"])
def test_a_proxy_and_the_checksum_setting_are_obeyed(checksums, s3_lake, monkeypatch):
    with recording_s3() as (endpoint, direct), recording_s3() as (proxy, requests):
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HTTP_PROXY", proxy)
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", checksums)
        monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", checksums)
        monkeypatch.setenv("CITYFLOW_LAKE__ENDPOINT", endpoint)
        worker().declare([KEPT])
    assert requests and not direct
    sent = {name for headers in requests for name in headers if "CHECKSUM" in name or "TRAILER" in name}
    assert bool(sent) == (checksums == "when_supported")


def test_a_server_with_a_certificate_of_ones_own_authority(s3_lake, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    with recording_s3(context) as (endpoint, _):
        monkeypatch.setenv("CITYFLOW_LAKE__ENDPOINT", endpoint)
        worker().declare([KEPT])
        write(JANUARY, 1)
        assert units() == [1]


def test_other_code_keeps_the_variables(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", MARK)
    with without_shell_options():
        assert os.environ["AWS_SESSION_TOKEN"] == MARK
    child = [sys.executable, "-c", "import os; print(os.environ['AWS_SESSION_TOKEN'])"]
    assert subprocess.check_output(child, text=True).strip() == MARK


@pytest.fixture
def without_keys(s3_lake, monkeypatch):
    """A lake and recipes in S3, with no keys in the settings. Yields the requests that come."""
    with recording_s3() as (endpoint, requests):
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "ENDPOINT"):
            monkeypatch.delenv(f"CITYFLOW_LAKE__{name}")
        monkeypatch.setenv("CITYFLOW_RECIPES__LOCATION", f"s3://{s3_lake.bucket}/chunks")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)  # For S3, and for the service that grants roles.
        assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
        yield requests


def configure(text):
    Path(os.environ["AWS_CONFIG_FILE"]).write_text(text)


def signers(requests):
    """The key, the region and the session token of the requests to S3."""
    scopes = [(each["HTTP_AUTHORIZATION"].split("Credential=")[1].split("/"), each) for each in requests]
    return {
        (key, region, each.get("HTTP_X_AMZ_SECURITY_TOKEN"))
        for (key, _, region, service, *_), each in scopes
        if service == "s3"
    }


def test_variables_with_a_session_token_serve_the_lake_and_recipes(without_keys, s3_lake, recipes, monkeypatch):  # noqa: F811
    shell = {"ACCESS_KEY_ID": "temporary", "SECRET_ACCESS_KEY": "secret", "SESSION_TOKEN": MARK, "REGION": "eu-west-1"}
    for name, value in shell.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    worker().declare([KEPT])
    monkeypatch.delenv("CITYFLOW_LAKE__URL")
    load("recipes", recipes)
    assert signers(without_keys) == {("temporary", "eu-west-1", MARK)}
    assert {each["HTTP_USER_AGENT"].split("/")[0] for each in without_keys} == {"object_store", "aws-sdk-cpp"}
    assert s3_lake.filesystem().get_file_info(f"{s3_lake.bucket}/chunks/2024-01-01.parquet").is_file


def test_recipes_with_keys_take_nothing_from_the_shell(s3, recipes, monkeypatch):  # noqa: F811
    with recording_s3() as (endpoint, requests), recording_s3() as (elsewhere, strays):
        own = {"LOCATION": f"s3://{s3.bucket}/a", "ENDPOINT": endpoint, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
        for name, value in own.items():
            monkeypatch.setenv(f"CITYFLOW_RECIPES__{name}", value)
        for name, value in {"SESSION_TOKEN": MARK, "REGION": "eu-west-1", "ENDPOINT_URL_S3": elsewhere}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        load("recipes", recipes)
    assert (signers(requests), strays) == ({("a", "us-east-1", None)}, [])


@pytest.mark.parametrize("profile", ["plain", "role"])
def test_a_profile_gives_keys_and_a_region_or_a_role_to_assume(profile, without_keys, monkeypatch):
    Path(os.environ["AWS_SHARED_CREDENTIALS_FILE"]).write_text(
        "[plain]\naws_access_key_id = from-file\naws_secret_access_key = secret\n"
    )
    configure(
        "[profile plain]\nregion = eu-west-2\n"
        "[profile role]\nregion = eu-west-2\nsource_profile = plain\nrole_arn = arn:aws:iam::123456789012:role/lake\n"
    )
    monkeypatch.setenv("AWS_PROFILE", profile)
    worker().declare([KEPT])
    write(JANUARY, 1)
    assert units() == [1]
    ((key, region, token),) = signers(without_keys)
    assert (key == "from-file", token is None, region) == (profile == "plain", profile == "plain", "eu-west-2")
    assert "AWS_SE" not in subprocess.check_output(["env"], text=True)


def test_temporary_keys_are_renewed_in_the_middle_of_a_run(without_keys, tmp_path):
    def grant(key, minutes):
        until = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": "secret", "SessionToken": key, "Expiration": until}
        (tmp_path / "keys.json").write_text(json.dumps({"Version": 1} | keys))

    configure(f"[default]\ncredential_process = cat {tmp_path / 'keys.json'}\n")
    grant("first", 5)
    store = worker()
    with store.session():
        store.declare([KEPT])
        write(JANUARY, 1, store)
        assert signers(without_keys) == {("first", "us-east-1", "first")}
        grant("second", 60)
        without_keys.clear()
        write(JANUARY, 2, store)
        assert units() == [1, 2]
    assert signers(without_keys) == {("second", "us-east-1", "second")}


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "There are no S3 credentials"),
        ({"AWS_PROFILE": "absent"}, "(absent) could not be found"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "absent", "AWS_ROLE_ARN": "arn:aws:iam::1:role/any"}, "no S3 credentials"),
        ({"CITYFLOW_LAKE__ACCESS_KEY_ID": "half"}, "go together"),
        ({"CITYFLOW_RECIPES__ENDPOINT": f"http://ann:{MARK}@127.0.0.1:9"}, "recipes.endpoint"),
    ],
)
def test_missing_credentials_are_a_sentence_and_no_request(variables, cause, without_keys, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    said = cityflow("status", exit_code=1)
    assert cause in said
    assert MARK not in said and not without_keys
