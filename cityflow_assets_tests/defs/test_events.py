import json
import shutil
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from cityflow_assets.core.days import NEW_YORK, today
from cityflow_assets.defs.events import source
from cityflow_assets_tests import servers
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, query, value

pytestmark = pytest.mark.usefixtures("unpublished")


def answer(day, *users):
    return json.dumps([{"user": user, "date": str(day)} for user in users]).encode()


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    asked = []
    respond = servers._Handler.do_GET
    monkeypatch.setattr(servers._Handler, "do_GET", lambda handler: (asked.append(handler.path), respond(handler)))
    with servers.serve(tmp_path) as server:
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        monkeypatch.setenv("CITYFLOW_EVENTS__URL", f"{server.url}/events?token=hush")
        server.asked = asked
        yield server


def test_arrays_and_lines_are_counted_by_new_york_day(tmp_path, home, published):
    (tmp_path / "a.json").write_bytes(answer("2024-01-01", "007", "007", 7))
    (tmp_path / "b.jsonl").write_text('{"user": 8, "timestamp": "2024-01-02T03:00:00Z"}\n{"timestamp": 1704153600}\n')
    assert "user_id is empty: 1" in cityflow("run", "events", tmp_path / "a.json", tmp_path / "b.jsonl")
    csv = (home / "published/user_events_daily.csv").read_text()
    assert csv == "event_date,user_id,event_count\n2024-01-01,007,2\n2024-01-01,7,1\n2024-01-01,8,1\n"


def test_the_endpoint_is_asked_once_for_each_day_that_no_file_covers(endpoint, tmp_path, home):
    (tmp_path / "a.json").write_bytes(answer("2024-01-01", *"aaaaaa"))
    endpoint.script(answer("2024-01-02", "b", "b"), b"", b"")
    span = ("--from", "2024-01-01", "--to", "2024-01-03")
    cityflow("run", "events", tmp_path / "a.json", *span)
    assert query("select user_id, event_count from reports.user_events_daily order by 1") == [("a", 6), ("b", 2)]
    assert "nothing to do" in cityflow("run", "events", *span)
    shutil.rmtree(home / "landing")
    cityflow("run", "events", *span)
    assert value("select count(*) from validated.events") == 8
    assert endpoint.asked == [
        "/events?token=hush&start_date=2024-01-01&end_date=2024-01-04",
        "/events?token=hush&start_date=2024-01-02&end_date=2024-01-05",
        "/events?token=hush&start_date=2024-01-03&end_date=2024-01-04",
    ]


def test_a_day_asked_for_before_its_end_is_asked_for_again(endpoint, monkeypatch):
    day = today()
    endpoint.script(answer(day, "a"), answer(day, "a", "b"))
    cityflow("run", "events", "--from", day)
    monkeypatch.setattr(source, "today", lambda: day + timedelta(1))
    cityflow("run", "events")
    assert value("select count(*) from validated.events") == 2
    assert "nothing to do" in cityflow("run", "events")


@pytest.mark.parametrize(("reply", "cause"), [(b"<html>", "not valid JSON"), (401, "answered 401")])
def test_a_bad_answer_is_not_landed_and_the_token_is_not_shown(endpoint, home, reply, cause):
    endpoint.script(reply)
    output = cityflow("run", "events", "--from", "2024-01-01", exit_code=1)
    assert cause in output and "hush" not in output
    assert not list(home.glob("landing/events/**/*.json"))


def test_offline_forbids_asking(endpoint, monkeypatch):
    monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    assert "CITYFLOW_OFFLINE" in cityflow("run", "events", "--from", "2024-01-01", exit_code=1)
    assert not endpoint.asked


HOURS = [datetime(2024, 1, 1, tzinfo=NEW_YORK) + timedelta(hours=hour, minutes=5) for hour in range(-48, 120)]


def hourly(times, utc="Z"):
    return json.dumps([{"user": "a", "timestamp": f"{each.astimezone(UTC):%FT%T}{utc}"} for each in times]).encode()


def serve_hourly_events(monkeypatch, zone=NEW_YORK, includes_end=False, body=hourly):
    def respond(handler):
        (start,), (end,) = map(parse_qs(urlsplit(handler.path).query).get, ("start_date", "end_date"))
        days = ((each, str(each.astimezone(zone).date())) for each in HOURS)
        handler.send_body(
            body([each for each, day in days if start <= day < end or (includes_end and day == end)]), None
        )

    monkeypatch.setattr(servers._Handler, "do_GET", respond)


def counts():
    return query("select day(event_date), event_count from reports.user_events_daily order by 1")


@pytest.mark.parametrize("zone", [NEW_YORK, UTC])
@pytest.mark.parametrize("includes_end", [False, True])
def test_each_day_has_its_own_events_however_the_server_cuts_them(endpoint, monkeypatch, zone, includes_end):
    serve_hourly_events(monkeypatch, zone, includes_end)
    load("events", first="2024-01-01", last="2024-01-02")
    assert counts() == [(1, 24), (2, 24)]


@pytest.mark.parametrize(("setting", "zone", "utc"), [("Asia/Tokyo", UTC, "Z"), ("", NEW_YORK, "+00:00")])
def test_so_has_a_day_that_begins_before_the_servers(endpoint, monkeypatch, setting, zone, utc):
    monkeypatch.setenv("CITYFLOW_EVENTS__TIME_ZONE", setting)
    serve_hourly_events(monkeypatch, zone, body=lambda times: hourly(times, utc))
    load("events", first="2024-01-02", last="2024-01-02")
    assert counts() == [(2, 24)]


def test_events_without_dates_are_asked_for_by_their_day_alone(endpoint, monkeypatch):
    serve_hourly_events(monkeypatch, body=lambda times: json.dumps([{"user": "a"} for _ in times]).encode())
    load("events", first="2024-01-01", last="2024-01-02")
    assert counts() == [(1, 24), (2, 24)]


@pytest.mark.parametrize("landed", [HOURS[75:76], [*HOURS[48:72], HOURS[75], HOURS[99]]])
def test_a_day_of_lone_events_is_asked_for(endpoint, monkeypatch, tmp_path, landed):
    serve_hourly_events(monkeypatch)
    (tmp_path / "strays.json").write_bytes(hourly(landed))
    load("events", tmp_path / "strays.json", first="2024-01-01", last="2024-01-03")
    assert counts() == [(1, 24), (2, 24), (3, 24)]


def test_a_stray_event_in_a_file_does_not_stand_for_its_day(endpoint, monkeypatch, tmp_path):
    serve_hourly_events(monkeypatch)
    (tmp_path / "first.json").write_bytes(hourly(HOURS[48:73]))
    with monkeypatch.context() as offline:
        offline.setenv("CITYFLOW_OFFLINE", "1")
        cityflow("run", "events", tmp_path / "first.json")
    assert counts() == [(1, 24), (2, 1)]
    cityflow("run", "events")
    assert counts() == [(1, 24), (2, 24)] and "nothing to do" in cityflow("run", "events")
