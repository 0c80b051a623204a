"""Real servers and two workers on loopback. `make test-cluster` installs what this needs and runs it."""

import os
import re
from datetime import date
from functools import partial
from pathlib import Path
from uuid import uuid4

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.demo.trips import write_month
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets_tests import support
from cityflow_assets_tests.lake import outside
from cityflow_assets_tests.support import (
    cityflow,
    daily_trips,
    finish,
    graphql,
    land_trips,
    query,
    snapshot,
    spawn,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("TEST_CLUSTER"), reason="`make test-cluster` runs these"),
]
WORKERS = ("worker-1", "worker-2")
wait_for = partial(support.wait_for, pause=0.5)  # Each question costs the webserver some work.


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    return tmp_path_factory.mktemp("lakes")


@pytest.fixture(scope="module")
def servers(lakes):
    from deploy.cluster import running_cluster

    settings = {"CITYFLOW_AUTOMATION__SETTLE_SECONDS": "0", "CITYFLOW_LAKE__URL": str(lakes / "lake")}
    settings |= {"CITYFLOW_PIPELINES": "trips", "CITYFLOW_AUTOMATION__INTERVAL_SECONDS": "10"}
    with running_cluster(settings) as cluster:
        cluster.start_s3()
        yield cluster


@pytest.fixture
def cluster(servers, lakes, request):
    """Two workers, and an empty lake. Sensors see only the one named `lake`. The S3 server is slow, so few use it."""
    name = getattr(request, "param", uuid4().hex)
    url = name if name.startswith("s3://") else str(lakes / name)
    # The workers outlast a test, so they take the url from a file, which each run reads anew.
    servers.settings.pop("CITYFLOW_LAKE__URL", None)
    for name in WORKERS:
        Path(servers.environment(name)["CITYFLOW_HOME"], "cityflow.toml").write_text(f'lake.url = "{url}"')
        if name not in servers.processes:
            servers.start_worker(name)
    servers.settings["CITYFLOW_LAKE__URL"] = url
    yield servers
    for name in WORKERS:
        print(servers.log(name))


@pytest.fixture(autouse=True)
def only_trips(home, monkeypatch):
    monkeypatch.setenv("CITYFLOW_PIPELINES", "trips")


def backfill(cluster, *arguments):
    command = ["lake", "backfill", "trips", *arguments, "--dagster-url", cluster.url]
    return spawn("cityflow", *command, env=cluster.environment("coordinator"))


def on_one_machine(files):
    cityflow("run", "trips", *files)
    return snapshot()


def look_at_lake(cluster, monkeypatch):
    for name, value in cluster.settings.items():
        monkeypatch.setenv(name, value)


def synthetic(folder, months, rows, year=2024):
    return [write_zone_lookup(folder), *(write_month(folder, "green", date(year, each, 1), rows) for each in months)]


@pytest.mark.parametrize("cluster", ["s3://cityflow/lake"], indirect=True)
def test_two_workers_share_a_backfill_and_build_what_one_machine_does(cluster, home, tmp_path, monkeypatch):
    if real := os.environ.get("CITYFLOW_REAL_DATA"):
        folder = Path(real, "tlc").resolve()
        files = [folder / "taxi_zone_lookup.csv", *sorted(folder.glob("green_tripdata_*"))[:2]]
    else:
        files = synthetic(tmp_path, (1, 2), 2000)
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
    assert len(outside.rows("validated.trips", "source_row")) == len(expected["validated.trips"])
    assert "after 0 runs" in finish(backfill(cluster))


def land(cluster, files, monkeypatch):
    look_at_lake(cluster, monkeypatch)
    for file in files:
        open_landing(load_settings(), "trips").put(file, file.name)


def repository(cluster):
    (found,) = graphql(
        cluster.url, "{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }"
    )["repositoriesOrError"]["nodes"]
    return {"repositoryName": found["name"], "repositoryLocationName": found["location"]["name"]}


def mutate(cluster, name, argument, type, value):
    text = f"mutation($value: {type}!) {{ {name}({argument}: $value) {{ __typename }} }}"
    return graphql(cluster.url, text, value=value)[name]["__typename"]


def runs_with(cluster, tag, value):
    """In the order of their creation, each with the days of its range."""
    text = """query($filter: RunsFilter) {
        runsOrError(filter: $filter) { ... on Runs { results { id status tags { key value } } } }
    }"""
    runs = graphql(cluster.url, text, filter={"tags": [{"key": tag, "value": value}]})["runsOrError"]["results"]
    return [
        run | {"days": sorted(each["value"] for each in run["tags"] if "partition_range" in each["key"])}
        for run in reversed(runs)
    ]


def ended(cluster, tag, value):
    runs = runs_with(cluster, tag, value)
    return all(run["status"] in ("SUCCESS", "FAILURE", "CANCELED") for run in runs) and runs


def materialize_all(cluster, first, last):
    """As on a job's page. Returns the tag of its runs."""
    tags = {"test": uuid4().hex} | {
        f"dagster/asset_partition_range_{end}": day for end, day in (("start", first), ("end", last))
    }
    parameters = {
        "selector": repository(cluster) | {"jobName": "trips"},
        "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
    }
    assert mutate(cluster, "launchRun", "executionParams", "ExecutionParams", parameters) == "LaunchRunSuccess"
    return "test", tags["test"]


def assert_shared(cluster, runs, ranges):
    assert [(run["status"], run["days"]) for run in runs] == [("SUCCESS", days) for days in ranges]
    assert all(any(run["id"] in cluster.log(worker) for run in runs) for worker in WORKERS)


MONTHS = [["2024-01-01", "2024-01-31"], ["2024-02-01", "2024-02-29"]]


def test_terminate_cancels_a_started_run_and_one_that_waits_for_a_worker(cluster, tmp_path, monkeypatch):
    def terminate(run):
        assert mutate(cluster, "terminateRun", "runId", "String", run["id"]) == "TerminateRunSuccess"

    land(cluster, [*synthetic(tmp_path, (1, 2), 300_000), *synthetic(tmp_path, [3], 500)[1:]], monkeypatch)
    tag = materialize_all(cluster, "2024-01-01", "2024-03-31")
    first, second, last = runs_with(cluster, *tag)
    assert [first["days"], second["days"]] == MONTHS
    support.wait_for(
        lambda: any(re.search(f"{first['id']} - .*Building raw.trips", cluster.log(each)) for each in WORKERS)
    )

    assert runs_with(cluster, *tag)[-1]["status"] == "QUEUED"
    terminate(last)
    terminate(first)

    assert [run["status"] for run in wait_for(lambda: ended(cluster, *tag))] == ["CANCELED", "SUCCESS", "CANCELED"]
    assert query("select distinct month(trip_date) from reports.payment_daily") == [(2,)]
    again = materialize_all(cluster, "2024-01-01", "2024-01-01")
    assert [run["status"] for run in wait_for(lambda: ended(cluster, *again))] == ["SUCCESS"]
    assert len(runs_with(cluster, *tag)) == 3  # None was retried.


@pytest.mark.parametrize("cluster", ["lake"], indirect=True)
def test_a_sensors_range_is_a_run_for_each_month_and_a_broken_one_waits_alone(cluster, tmp_path, monkeypatch):
    def last_tick():
        text = """query($value: SensorSelector!) {
            sensorOrError(sensorSelector: $value) { ... on Sensor { sensorState { ticks(limit: 2) { skipReason } } } }
        }"""
        return str(graphql(cluster.url, text, value=sensor))

    files = synthetic(tmp_path, (1, 2), 2000)
    expected = on_one_machine(files)
    land(cluster, [*files, land_trips(daily_trips("2024-03", fare=None), "2024-03", "green", tmp_path)], monkeypatch)
    sensor = repository(cluster) | {"sensorName": "trips_landing"}

    mutate(cluster, "startSensor", "sensorSelector", "SensorSelector", sensor)

    wait_for(lambda: "The load of 2024-03-01 to 2024-03-31 did not complete" in last_tick(), 200)
    runs = runs_with(cluster, "dagster/sensor_name", "trips_landing")
    *whole, broken = (run for run in runs if run["days"] > ["2024"])
    assert_shared(cluster, whole, MONTHS)
    assert (broken["status"], broken["days"]) == ("FAILURE", ["2024-03-01", "2024-03-31"])
    assert query("from reports.zone_daily order by all") == expected["reports.zone_daily"]
    mutate(cluster, "resetSensor", "sensorSelector", "SensorSelector", sensor)


def test_a_killed_workers_month_is_retried_on_the_other_and_a_broken_one_fails_alone(cluster, tmp_path, monkeypatch):
    files = synthetic(tmp_path, (5, 6), 50_000)
    expected = on_one_machine(files)
    broken = write_month(tmp_path, "green", date(2024, 7, 1), 500)
    broken.write_bytes(broken.read_bytes()[:2000])

    earlier = {each: len(cluster.log(each)) for each in WORKERS}

    def building():
        for each in WORKERS:
            if match := re.search(r"([0-9a-f-]{36}) - .*Building validated\.trips", cluster.log(each)[earlier[each] :]):
                return each, match
        return None

    running = backfill(cluster, broken, *files)
    victim, found = support.wait_for(building)
    cluster.kill(victim)
    assert f"Error: {broken.name} is truncated" in finish(running, exit_code=1)

    runs = graphql(cluster.url, "{ runsOrError { ... on Runs { results { id parentRunId status } } } }")
    runs = runs["runsOrError"]["results"]
    assert [run["status"] for run in runs if run["id"] == found[1]] == ["FAILURE"]
    assert [run["status"] for run in runs if run["parentRunId"] == found[1]] == ["SUCCESS"]
    look_at_lake(cluster, monkeypatch)
    assert snapshot() == expected
