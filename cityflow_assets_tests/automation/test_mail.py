import ssl
import subprocess
import sys

import dagster as dg
import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from cityflow_assets.automation import alerts, dispatch
from cityflow_assets.automation.mail import send
from cityflow_assets.automation.memory import recall
from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.engine.writer import Writer
from cityflow_assets_tests.automation.conftest import smtp_server
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow, pytest.mark.pipelines("trips")]
PASSWORD = "correct-horse"
HOLDER = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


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


def test_a_recipient_that_is_refused_beside_one_that_is_accepted_is_logged(inbox, monkeypatch, caplog):
    monkeypatch.setenv("CITYFLOW_MAIL__TO", "ops@example.org,nobody@example.org")
    send(load_settings().mail, "subject", "body")
    assert len(inbox) == 1 and "refused nobody@example.org with code 550" in caplog.text


def test_a_mail_that_the_server_is_slow_to_confirm_counts_as_sent(inbox, monkeypatch, caplog):
    monkeypatch.setattr("cityflow_assets.automation.mail.ANSWER_SECONDS", 0.3)
    inbox.scanning_seconds = 60
    send(load_settings().mail, "subject", "body")
    assert len(inbox) == 1 and "not sent again" in caplog.text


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
    monkeypatch.setattr("cityflow_assets.deliveries.landing.download.FIRST_BACKOFF_SECONDS", 0)
    assert not materialize("raw/trips", "2024-01-01", "2024-01-02", tags=tags).success
    daemon.sense("mail")
    assert len(inbox.about("started for 2024-01-01 to 2024-01-02")) == 1
    mails = inbox.about("selected will be retried for 2024-01-01 to") + inbox.about("raw/trips failed for 2024-01-01")
    assert ["Cause: The server answered 403" in each for each in mails] == [True] * (retries + 1)


def fail_runs(daemon, count):
    for _ in range(count):
        daemon.instance.report_run_failed(daemon.instance.add_run(dg.DagsterRun(job_name="trips")))


@pytest.mark.pipelines("retail")
def test_an_unreadable_file_is_mailed_once_however_many_runs_it_fails(daemon, inbox):
    folder = load_settings().landing("retail")
    folder.mkdir(parents=True)
    (folder / "junk.csv").write_text("what,is\nthis,file\n")
    assert "junk.csv" in daemon.sense("retail_landing").skip_message
    assert inbox == []  # Switching the mail sensor off stops all mail.
    daemon.sense("mail")
    for day in ("2024-01-01", "2024-01-02"):
        (folder / f"{day}.csv").write_text(f"order_id,store,amount,date\n{day},North,5.00,{day}\n")
        daemon.catch_up("retail")
        daemon.sense("mail")
    (mail,) = inbox
    assert "retail cannot be loaded" in mail["Subject"]
    assert "junk.csv" in mail.get_content()
    assert recall(load_settings(), "retail").setbacks == 0  # Or it would lengthen the pause after other failures.


@pytest.mark.pipelines("retail")
def test_an_unreadable_file_is_not_blamed_on_the_asset_that_happens_to_run_last(daemon, inbox):
    folder = load_settings().landing("retail")
    folder.mkdir(parents=True)
    (folder / "junk.csv").write_text("what,is\nthis,file\n")
    (folder / "a.csv").write_text("store,amount,date\nNorth,5.00,2024-01-01\n")
    cityflow("run", "retail", exit_code=1, dagster=True)
    daemon.sense("mail")
    (mail,) = inbox
    assert "retail failed" in mail["Subject"] and "junk.csv" in mail.get_content()


def test_a_failure_that_the_sensor_keeps_coming_back_to_is_mailed_once_a_day(daemon, inbox, monkeypatch, wait):
    def write(self, step, days):
        raise RuntimeError("A fault in code.")

    monkeypatch.setattr(Writer, "write", write)
    land_trips(daily_trips())
    assert daemon.catch_up() == [False, False]
    daemon.sense("mail")
    assert len(inbox) == 1
    wait(alerts.DAY_SECONDS + 1)
    assert daemon.catch_up()
    daemon.sense("mail")
    assert len(inbox) == 2


@pytest.mark.pipelines("trips", "retail")
def test_a_held_warehouse_is_mailed_once_it_has_outlasted_the_limit(daemon, inbox, home, wait):
    land_trips(daily_trips())
    daemon.catch_up()
    land_trips(daily_trips("2024-02"), "2024-02")
    command = [sys.executable, "-c", HOLDER, home / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for mails in (0, 1, 1):
            for name in ("trips_landing", "retail_landing", "mail"):
                daemon.sense(name)
            assert len(inbox) == mails
            wait(601)
    assert f"PID {holder.pid}" in inbox.about("trips, retail cannot be loaded")[0]
    assert daemon.catch_up() == [True]


def test_a_tick_that_breaks_is_mailed_and_tried_again(daemon, inbox, monkeypatch):
    monkeypatch.setenv("CITYFLOW_LOCK_TIMEOUT_SECONDS", "0")
    land_trips(daily_trips())
    with monkeypatch.context() as broken:
        broken.setattr(dispatch, "Backlog", None)
        daemon.sense("trips_landing")
    daemon.sense("mail")
    assert "TypeError" in inbox.about("trips cannot be loaded")[0]
    assert daemon.catch_up() == [True]


def test_a_mistake_in_the_settings_is_mailed(daemon, inbox, home):
    sensor = defs().resolve_sensor_def("mail")
    (home / "cityflow.toml").write_text("max_trip_mile = 3")
    sensor.evaluate_tick(dg.build_sensor_context(instance=daemon.instance))
    assert "max_trip_mile" in inbox.about("cannot be loaded")[0]


def test_a_slow_server_gets_the_mails_over_several_ticks(daemon, inbox, monkeypatch):
    monkeypatch.setattr(alerts, "SENDING_SECONDS", -1)
    fail_runs(daemon, 2)
    for mails in (1, 2, 2):
        daemon.sense("mail")
        assert len(inbox) == mails


def test_a_refusal_is_not_repeated_at_every_tick_and_a_rejected_mail_holds_up_no_other(daemon, inbox, wait):
    inbox.answers = ["451 Not now", "552 Too large"]
    fail_runs(daemon, 2)
    for _ in range(2):
        assert "Not now" in daemon.sense("mail").skip_message
    wait(301)
    daemon.sense("mail")
    daemon.sense("mail")
    assert len(inbox) == 1


def test_what_failed_days_before_the_daemon_was_started_is_not_mailed(daemon, inbox, wait):
    daemon.sense("mail")
    fail_runs(daemon, 1)
    wait(2 * alerts.DAY_SECONDS)
    daemon.sense("mail")
    assert inbox == []


def test_a_held_delivery_is_mailed_with_its_figures_and_fails_its_check_until_it_is_settled(daemon, inbox):
    def check_passed():
        daemon.sense("match_warehouse")
        key = dg.AssetCheckKey(dg.AssetKey(["raw", "trips"]), "no_delivery_held")
        return daemon.instance.get_latest_asset_check_evaluation_record(key).evaluation.passed

    land_trips(daily_trips())
    assert daemon.catch_up() == [True] and check_passed()
    file = land_trips(daily_trips(fare=1000.0))
    assert daemon.catch_up() == [] and not check_passed()
    daemon.sense("mail")
    (mail,) = inbox.about("trips has a delivery that is held")
    assert "fare_amount 6,000.00" in mail and "--as correction" in mail
    file.unlink()
    assert daemon.catch_up() == [] and check_passed()
