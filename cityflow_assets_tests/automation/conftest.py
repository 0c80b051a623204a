import asyncio
import email
import email.policy
import time
from contextlib import contextmanager

import dagster as dg
import pytest
from aiosmtpd.controller import Controller

from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.instance import open_instance
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import free_port


def pytest_configure(config):
    config.addinivalue_line("markers", "pipelines(*names): the only shipped pipelines that the test has")


class Inbox(list):
    answers = ()
    """What to say to the next mails, in place of taking them."""

    scanning_seconds = 0

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.answers:
            return self.answers.pop(0)
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        await asyncio.sleep(self.scanning_seconds)
        return "250 OK"

    def about(self, words):
        return [mail.get_content() for mail in self if words in mail["Subject"]]


@contextmanager
def smtp_server(monkeypatch, port=None, **options):
    """A real server, which the settings then name."""
    server = Controller(inbox := Inbox(), hostname="127.0.0.1", port=port or free_port(), **options)
    for name, text in {"HOST": "127.0.0.1", "PORT": str(server.port), "TO": "ops@example.org"}.items():
        monkeypatch.setenv(f"CITYFLOW_MAIL__{name}", text)
    server.start()
    try:
        yield inbox
    finally:
        server.stop()


@pytest.fixture
def inbox(monkeypatch):
    with smtp_server(monkeypatch) as received:
        yield received


@pytest.fixture
def tlc(tmp_path, monkeypatch):
    """A server in TLC's place, and leave to download from it."""
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.delenv("CITYFLOW_OFFLINE")
        yield server


class Daemon:
    """Ticks the real sensors and schedules, and executes their runs in this process."""

    def __init__(self, instance):
        self.instance, self.cursors, self._loaded = instance, {}, {}

    @property
    def defs(self):
        """Loaded anew only when they would differ."""
        settings = load_settings()
        if (key := (load_graph(settings), repr(settings))) not in self._loaded:
            self._loaded[key] = defs()
        return self._loaded[key]

    def sense(self, name):
        context = dg.build_sensor_context(instance=self.instance, cursor=self.cursors.get(name))
        tick = self.defs.resolve_sensor_def(name).evaluate_tick(context)
        self.cursors[name] = tick.cursor
        return tick

    def schedule(self, name, at):
        context = dg.build_schedule_context(instance=self.instance, scheduled_execution_time=at)
        return self.defs.resolve_schedule_def(name).evaluate_tick(context)

    def execute(self, pipeline, tick):
        return [
            self.defs.resolve_job_def(pipeline)
            .execute_in_process(
                run_config=request.run_config | {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
                instance=self.instance,
                raise_on_error=False,
                asset_selection=request.asset_selection,
                tags=request.tags | {"dagster/sensor_name": f"{pipeline}_landing"},
            )
            .success
            for request in tick.run_requests or ()
        ]

    def catch_up(self, pipeline="trips"):
        """Tick until there is nothing to do. Returns whether each run succeeded."""
        endings = []
        while more := self.execute(pipeline, self.sense(f"{pipeline}_landing")):
            endings += more
            assert len(endings) < 10, "the sensor never comes to rest"
        return endings


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""

    def move_on(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return move_on


@pytest.fixture(autouse=True)
def only_the_pipelines_in_use(request, home, monkeypatch):
    """Those of a test's `pipelines` mark. Each further one adds to every tick and every load of the definitions."""
    if mark := request.node.get_closest_marker("pipelines"):
        monkeypatch.setenv("CITYFLOW_PIPELINES", ",".join(mark.args))


@pytest.fixture
def daemon(monkeypatch):
    monkeypatch.setenv("CITYFLOW_AUTOMATION__SETTLE_SECONDS", "0")
    with open_instance(load_settings().dagster_home) as instance:
        yield Daemon(instance)
