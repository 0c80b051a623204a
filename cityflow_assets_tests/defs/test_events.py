import json
import shutil
from datetime import timedelta

import pytest

from cityflow_assets.days import today
from cityflow_assets.defs.events import source
from cityflow_assets_tests import servers
from cityflow_assets_tests.support import cityflow, query, value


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


def test_arrays_and_lines_are_counted_by_new_york_day(tmp_path, home):
    (tmp_path / "a.json").write_bytes(answer("2024-01-01", "007", "007", 7))
    (tmp_path / "b.jsonl").write_text('{"user": 7, "timestamp": "2024-01-02T03:00:00Z"}\n{"timestamp": 1704153600}\n')
    assert "user_id is empty: 1" in cityflow("run", "events", tmp_path / "a.json", tmp_path / "b.jsonl")
    csv = (home / "published/user_events_daily.csv").read_text()
    assert csv == "event_date,user_id,event_count\n2024-01-01,007,2\n2024-01-01,7,2\n"


def test_the_endpoint_is_asked_once_for_each_day_that_no_file_covers(endpoint, tmp_path, home):
    (tmp_path / "a.json").write_bytes(answer("2024-01-01", "a"))
    endpoint.script(answer("2024-01-02", "b", "b"), b"")
    span = ("--from", "2024-01-01", "--to", "2024-01-03")
    cityflow("run", "events", tmp_path / "a.json", *span)
    assert query("select user_id, event_count from reports.user_events_daily order by 1") == [("a", 1), ("b", 2)]
    shutil.rmtree(home / "landing")
    assert "nothing to do" in cityflow("run", "events", *span)
    assert endpoint.asked == [
        "/events?token=hush&start_date=2024-01-02&end_date=2024-01-03",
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
