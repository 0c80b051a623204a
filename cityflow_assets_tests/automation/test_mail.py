import ssl

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from cityflow_assets.automation.mail import send
from cityflow_assets.errors import CityFlowError, Transient
from cityflow_assets.settings import load_settings
from cityflow_assets_tests.automation.conftest import smtp_server
from cityflow_assets_tests.support import daily_trips, land_trips, materialize

PASSWORD = "correct-horse"


@pytest.fixture
def login(monkeypatch):
    """The options of a server that wants a login, and the logins that it saw."""
    monkeypatch.setenv("CITYFLOW_MAIL__USER", "ops")
    monkeypatch.setenv("CITYFLOW_MAIL__PASSWORD", PASSWORD)
    seen = []

    def authenticate(server, session, envelope, mechanism, credentials):
        seen.append(credentials.password.decode())
        return AuthResult(success=True)

    return {"authenticator": authenticate, "auth_require_tls": False}, seen


@pytest.mark.parametrize(("security", "option"), [("", "tls_context"), ("tls", "ssl_context")])
def test_the_password_goes_only_to_a_server_with_a_trusted_certificate(security, option, login, monkeypatch, tmp_path):
    (options, seen), authority, context = login, trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("CITYFLOW_MAIL__SECURITY", security)
    with smtp_server(monkeypatch, **options, **{option: context}) as inbox:
        with pytest.raises(Transient, match="certificate"):
            send(load_settings().mail, "subject", "body")
        assert seen == []
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        send(load_settings().mail, "subject", "body")
    assert (seen, len(inbox)) == ([PASSWORD], 1)
    assert PASSWORD not in repr(load_settings()) + load_settings().model_dump_json()


def test_the_password_is_not_sent_to_a_server_without_tls(login, monkeypatch):
    with smtp_server(monkeypatch, **login[0]), pytest.raises(Transient, match="STARTTLS"):
        send(load_settings().mail, "subject", "body")
    assert login[1] == []


@pytest.mark.parametrize("line_break", ["\r\n", "\n", "\u2028", "=?utf-8?q?=0D=0A?="])
def test_text_cannot_add_a_header(inbox, line_break):
    send(load_settings().mail, f"café{line_break}Bcc: other@example.org", "Zürich\n.\nBcc: other@example.org")
    (mail,) = inbox
    assert "Bcc" not in mail
    assert "other@example.org" in mail["Subject"]
    assert mail.get_content().splitlines() == ["Zürich", ".", "Bcc: other@example.org"]


@pytest.mark.parametrize("settings", ['host = "h"', 'host = "h"\nto = ["a@b.org\\nBcc: c@d.org"]', 'on = ["never"]'])
def test_incomplete_settings_are_refused(home, settings):
    home.mkdir()
    (home / "cityflow.toml").write_text(f"[mail]\n{settings}")
    with pytest.raises(CityFlowError, match="setting mail"):
        load_settings()


def test_a_failure_is_mailed_once_even_if_the_server_was_down(daemon, monkeypatch):
    with smtp_server(monkeypatch):
        pass
    land_trips(daily_trips(days=(1, 3)))
    assert materialize("raw/trips", "2024-01-01").success
    assert not materialize("raw/trips", "2024-01-02").success
    assert "Mail cannot be sent" in daemon.sense("mail").skip_message
    with smtp_server(monkeypatch, load_settings().mail.port) as inbox:
        daemon.sense("mail")
        daemon.sense("mail")
    (mail,) = inbox
    assert mail["Subject"] == "[CityFlow] raw/trips failed for 2024-01-02"
    assert "has_rows of raw.trips failed" in mail.get_content()


@pytest.mark.parametrize(("tags", "retries"), [({}, 0), ({"dagster/backfill": "b"}, 1)])
def test_only_unattended_runs_are_retried_and_each_occasion_is_mailed(daemon, inbox, tlc, monkeypatch, tags, retries):
    monkeypatch.setenv("CITYFLOW_MAIL__ON", "start,retry,failure")
    monkeypatch.setenv("CITYFLOW_RETRY_DELAY_SECONDS", "0")
    monkeypatch.setattr("cityflow_assets.sources.download.FIRST_BACKOFF_SECONDS", 0)
    assert not materialize("raw/trips", "2024-01-01", "2024-01-02", tags=tags).success
    daemon.sense("mail")
    assert len(inbox.about("started for 2024-01-01 to 2024-01-02")) == 1
    mails = inbox.about("raw/trips will be retried for 2024-01-01 to") + inbox.about("raw/trips failed for 2024-01-01")
    assert ["Cause: The server answered 403" in each for each in mails] == [True] * (retries + 1)
