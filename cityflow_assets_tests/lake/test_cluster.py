"""Real servers and two workers on loopback. `make test-cluster` installs what this needs and runs it."""

import os
import re
from datetime import date
from pathlib import Path

import pytest

from cityflow_assets.demo.trips import write_month
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets_tests.support import cityflow, finish, graphql, query, snapshot, spawn, wait_for

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_CLUSTER"), reason="`make test-cluster` runs these")
WORKERS = ("worker-1", "worker-2")


@pytest.fixture(scope="module")
def servers():
    from deploy.cluster import running_cluster

    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(servers, request):
    """Two new workers, and an empty lake."""
    servers.settings["CITYFLOW_LAKE__URL"] = f"s3://cityflow/{request.node.originalname}"
    for name in WORKERS:
        servers.start_worker(name)
    yield servers
    for name in WORKERS:
        print(servers.log(name))
        servers.kill(name)


def backfill(cluster, *arguments):
    command = ["lake", "backfill", "trips", *arguments, "--dagster-url", cluster.url]
    return spawn("cityflow", *command, env=cluster.environment("coordinator"))


def on_one_machine(files):
    cityflow("run", "trips", *files)
    return snapshot()


def look_at_lake(cluster, monkeypatch):
    for name, value in cluster.settings.items():
        monkeypatch.setenv(name, value)


def synthetic(folder, months, rows):
    return [write_zone_lookup(folder), *(write_month(folder, "green", date(2024, each, 1), rows) for each in months)]


def test_two_workers_share_a_backfill_and_build_what_one_machine_does(cluster, home, tmp_path, monkeypatch):
    if real := os.environ.get("CITYFLOW_REAL_DATA"):
        files = sorted(Path(real, "tlc").resolve().iterdir())
    else:
        files = synthetic(tmp_path, (1, 2, 3, 4), 2000)
    expected = on_one_machine(files)

    finish(backfill(cluster, *files))

    look_at_lake(cluster, monkeypatch)
    assert expected["validated.trips"]
    assert snapshot() == expected
    runs = [run for (run,) in query("select distinct run_id from meta.loads where table_name = 'validated.trips'")]
    assert len(runs) == sum("tripdata" in str(file) for file in files)
    assert all(any(run in cluster.log(worker) for run in runs) for worker in WORKERS)
    published = cluster.folder / "coordinator" / "published" / "zone_daily.csv"
    assert published.read_bytes() == (home / "published" / "zone_daily.csv").read_bytes()
    assert "after 0 runs" in finish(backfill(cluster))


def test_the_month_of_a_killed_worker_is_retried_on_the_other(cluster, tmp_path, monkeypatch):
    files = synthetic(tmp_path, (5, 6), 50_000)
    expected = on_one_machine(files)

    running = backfill(cluster, *files)
    building = r"([0-9a-f-]{36}) - .*Building validated\.trips"
    victim, found = wait_for(
        lambda: next(((each, match) for each in WORKERS if (match := re.search(building, cluster.log(each)))), None)
    )
    cluster.kill(victim)
    finish(running)

    runs = graphql(cluster.url, "{ runsOrError { ... on Runs { results { id parentRunId status } } } }")
    runs = runs["runsOrError"]["results"]
    assert [run["status"] for run in runs if run["id"] == found[1]] == ["FAILURE"]
    assert [run["status"] for run in runs if run["parentRunId"] == found[1]] == ["SUCCESS"]
    look_at_lake(cluster, monkeypatch)
    assert snapshot() == expected


def test_a_broken_month_fails_the_backfill_by_name_and_holds_up_no_other(cluster, tmp_path, monkeypatch):
    files = synthetic(tmp_path, (7, 8), 500)
    files[1].write_bytes(files[1].read_bytes()[:2000])

    output = finish(backfill(cluster, *files), exit_code=1)

    assert f"Error: {files[1].name} is truncated" in output
    look_at_lake(cluster, monkeypatch)
    assert query("select distinct month(trip_date) from reports.zone_daily") == [(8,)]
