"""The sensors build the same graph as `cityflow run`."""

import pytest

from cityflow_assets_tests.graph.folder import land, model, source, stale_tables, write
from cityflow_assets_tests.support import query

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished"), pytest.mark.pipelines()]
JOIN = "select day, sum(v * factor) as v from validated.meters join lookups.factors using (k) group by day"


def settle(daemon):
    """The models' sensor ticks first, as it may in the daemon."""
    return [ending for name in ("models", "lookups", "meters", "models") for ending in daemon.catch_up(name)]


def test_a_new_file_a_corrected_lookup_and_an_edit_each_reach_the_models(daemon):
    source("meters")
    land("meters", "2024-01-01,a,1")
    write("lookups/factors.csv", "k,factor\na,10\n")
    model("scaled", JOIN, day="day")
    model("total", "select sum(v) as v from reports.scaled")
    changes = {
        10: lambda: None,
        30: lambda: land("meters", "2024-02-01,a,2", file="february.csv"),
        300: lambda: write("lookups/factors.csv", "k,factor\na,100\n"),
        301: lambda: model("total", "select sum(v) + 1 as v from reports.scaled"),
    }
    for total, change in changes.items():
        change()
        assert set(settle(daemon)) == {True}
        assert (query("from reports.total"), stale_tables()) == ([(total,)], set())
    assert settle(daemon) == []


def test_a_broken_model_is_named_and_stops_no_other(daemon):
    source("meters")
    land("meters", "2024-01-01,a,1")
    model("sound", "select sum(v) as v from validated.meters")
    model("edited", "select 1 as v")
    daemon.catch_up("meters")
    daemon.catch_up("models")
    file = model("edited", "select v from validated.meters lft join validated.meters using (k) whre")
    land("meters", "2024-01-02,a,2", file="second.csv")
    assert daemon.catch_up("meters") + daemon.catch_up("models") == [True, True]
    assert (query("from reports.sound"), query("from reports.edited")) == ([(3,)], [(1,)])
    assert str(file) in daemon.sense("models_landing").skip_message
