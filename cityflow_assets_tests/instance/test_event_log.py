import queue
import random
import signal
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import dagster as dg
import pytest
import sqlalchemy as sa

from cityflow_assets.instance import base, event_log, local, open_instance
from cityflow_assets_tests.instance.conftest import open_stock
from cityflow_assets_tests.instance.workload import DAYS, backfill

ASSETS = [dg.AssetKey(name) for name in ("lookup", "first", "second")]
CHECKS = [dg.AssetCheckKey(ASSETS[1], name) for name in ("good", "bad")]
WALL_CLOCK_COLUMNS = {"create_timestamp", "migration_completed"}


def contents(folder, pattern):
    """The schema, journal mode and rows of every database under `folder` that matches."""
    found = {}
    for path in Path(folder).glob(pattern):
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            schema = {
                (kind, name, "".join((sql or "").split()))
                for kind, name, sql in database.execute("select type, name, sql from sqlite_master")
            }
            rows = {
                table: [
                    {column: value for column, value in dict(row).items() if column not in WALL_CLOCK_COLUMNS}
                    for row in database.execute(f"select * from {table}")
                ]
                for kind, table, _ in schema
                if kind == "table"
            }
            found[path.name] = schema, database.execute("pragma journal_mode").fetchone()[0], rows
    return found


def answers(instance, run_ids):
    log = instance.event_log_storage
    materialized = dg.DagsterEventType.ASSET_MATERIALIZATION
    return [
        [instance.all_logs(run_id) for run_id in run_ids],
        [instance.get_run_step_stats(run_id) for run_id in run_ids],
        instance.get_latest_materialization_events(ASSETS),
        instance.fetch_observations(ASSETS[0], limit=9),
        instance.fetch_run_status_changes(dg.DagsterEventType.RUN_FAILURE, limit=9),
        [instance.fetch_materializations(key, limit=99) for key in ASSETS],
        [instance.get_materialized_partitions(key) for key in ASSETS],
        [log.get_latest_tags_by_partition(key, materialized, ["dagster/data_version"]) for key in ASSETS],
        [log.get_latest_asset_partition_materialization_attempts_without_materializations(k) for k in ASSETS],
        [
            [(check.status, check.event) for check in log.get_asset_check_execution_history(key, limit=99)]
            for key in CHECKS
        ],
    ]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A stock instance after a good run, a failed one and a run-less event, and their events in order."""
    with open_stock(tmp_path_factory.mktemp("stock")) as stock:
        run_ids = [
            backfill(stock, "2024-03-08", "2024-03-11").run_id,
            backfill(stock, "2024-03-11", "2024-03-13").run_id,
            "",
        ]
        stock.report_runless_asset_event(dg.AssetMaterialization("first", partition="2020-01-01"))
        yield stock, run_ids, [event for run_id in run_ids for event in stock.all_logs(run_id)]


@pytest.mark.parametrize("largest_batch", [1, 5, 1000])
def test_stores_what_the_stock_log_stores(recorded, instance, largest_batch):
    stock, run_ids, events = recorded
    sizes = random.Random(largest_batch)
    while events:
        size = sizes.randint(1, largest_batch)
        instance.event_log_storage.store_event_batch(events[:size])
        events = events[size:]

    expected = contents(stock.root_directory, "history/runs/*.db")
    index = expected["index.db"][2]
    assert all(index[table] for table in ("asset_keys", "asset_event_tags", "asset_check_executions"))
    assert contents(instance.root_directory, "history/runs/*.db") == expected
    assert answers(instance, run_ids) == answers(stock, run_ids)


def test_new_databases_are_those_that_dagster_creates(tmp_path, instance):
    with open_stock(tmp_path / "stock") as stock:
        expected = contents(stock.root_directory, "**/*.db")
    assert set(expected) == {"runs.db", "index.db", "schedules.db"}
    assert contents(instance.root_directory, "**/*.db") == expected


def test_history_survives_a_change_of_instance_class_both_ways(tmp_path):
    with open_stock(tmp_path) as stock:
        backfill(stock, "2024-01-01", "2024-01-01")
    (tmp_path / "dagster.yaml").unlink()
    with open_instance(tmp_path) as ours:
        assert isinstance(ours, local.LocalInstance)
        backfill(ours, "2024-01-02", "2024-01-02")
    with open_stock(tmp_path) as stock:
        assert stock.get_materialized_partitions(ASSETS[2]) == {"2024-01-01", "2024-01-02"}
        assert stock.get_runs_count() == 2


def test_a_longer_range_needs_no_more_transactions(instance):
    def commits(first_day, last_day):
        seen = []
        sa.event.listen(sa.Engine, "commit", count := lambda connection: seen.append(1))
        assert backfill(instance, first_day, last_day).success
        sa.event.remove(sa.Engine, "commit", count)
        return len(seen)

    assert commits("2023-01-01", "2023-01-02") >= commits("2023-02-01", "2023-05-31") > 0


def test_a_range_longer_than_a_batch_keeps_each_day_and_its_metadata(instance, monkeypatch):
    monkeypatch.setattr(base, "EVENT_BATCH_SIZE", 4)
    backfill(instance, "2024-01-01", "2024-01-09")
    records = instance.fetch_materializations(ASSETS[1], limit=99, ascending=True).records
    assert [(r.partition_key, r.asset_materialization.metadata["rows"].value) for r in records] == [
        (f"2024-01-0{day}", day) for day in range(1, 10)
    ]


def test_only_what_has_partitions_is_planned_by_day(instance):
    run_id = backfill(instance, "2024-03-12", "2024-03-14").run_id

    planned = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    assert [each.dagster_event.asset_key for each in planned] == sorted(ASSETS)  # One event for all the days.
    assert instance.get_latest_planned_materialization_info(ASSETS[0], "2024-03-12") is None
    history = instance.event_log_storage.get_asset_check_execution_history(CHECKS[0], limit=99)
    assert [check.status.value for check in history] == ["SUCCEEDED"]
    days = ["2024-03-12", "2024-03-13", "2024-03-14"]
    statuses = instance.get_status_by_partition(ASSETS[2], days, DAYS)
    assert {day: status.value for day, status in statuses.items()} == dict.fromkeys(days, "FAILED")


def test_a_watcher_gets_what_another_connection_writes(instance):
    def say(message):
        writer.report_engine_event(message, job_name="job", run_id="run")

    def hear(event, cursor):
        heard.put(event.message)

    heard = queue.Queue()
    with open_instance(Path(instance.root_directory)) as writer:
        say("before the cursor")
        cursor = instance.get_records_for_run("run").cursor
        say("before the watch")
        instance.watch_event_logs("run", cursor, hear)
        assert heard.get(timeout=30) == "before the watch"
        say("live")
        assert heard.get(timeout=30) == "live"
        instance.end_watch_event_logs("run", hear)
        say("too late")
        with pytest.raises(queue.Empty):
            heard.get(timeout=2 * event_log.TAIL_INTERVAL_SECONDS)


def test_reading_many_runs_keeps_few_files_open(instance):
    def open_logs():  # SQLite removes a write-ahead log when its last connection closes.
        return len(list(Path(instance.root_directory).glob("history/runs/*.db-wal")))

    for number in range(3 * event_log.MAX_OPEN_RUNS):
        instance.all_logs(f"run{number}")
    assert 0 < open_logs() <= event_log.MAX_OPEN_RUNS + 1
    instance.dispose()
    assert open_logs() == 0


def test_deleting_and_wiping_leave_a_working_log(instance):
    instance.delete_run(backfill(instance, "2024-01-01", "2024-01-01").run_id)
    assert instance.get_materialized_partitions(ASSETS[1]) == set()
    wiped = backfill(instance, "2024-01-02", "2024-01-02").run_id
    instance.wipe()
    assert instance.all_logs(wiped) == []
    backfill(instance, "2024-01-03", "2024-01-03")
    assert instance.get_materialized_partitions(ASSETS[1]) == {"2024-01-03"}


def test_ctrl_c_within_a_write_waits_for_its_commit(instance, request):
    # A process in the background ignores the signal.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )

    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    storage = instance.event_log_storage
    sa.event.listen(storage._run_engine("run"), "after_cursor_execute", interrupt, once=True)
    entry = {"error_info": None, "level": "debug", "user_message": "kept", "run_id": "run", "timestamp": 0.0}
    with pytest.raises(KeyboardInterrupt):
        storage.store_event(dg.EventLogEntry(**entry))
    assert [each.user_message for each in instance.all_logs("run")] == ["kept"]
