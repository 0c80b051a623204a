import os
import shutil
import sys
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import duckdb
import pytest
from pyarrow.fs import FileSelector

from cityflow_assets.cli.runner import Order, build
from cityflow_assets.core.errors import Transient
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Declared
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.demo import files
from cityflow_assets.demo.trips import write_month
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.engine.runs import Failure, Run
from cityflow_assets.store.base import Conflict
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import WITH_IDS, deliver, intake, total, write
from cityflow_assets_tests.explain.dry import counts, dry_run
from cityflow_assets_tests.lake.test_other_engines import assert_every_table_is_readable
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, free_port, land_trips, query, snapshot, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]


@pytest.fixture
def shared_landing(monkeypatch):
    monkeypatch.setenv("CITYFLOW_LAKE__SHARED_LANDING", "true")


def test_an_imported_warehouse_is_the_same_and_up_to_date_on_any_machine(folder_lake, tmp_path, monkeypatch):
    months = [write_month(tmp_path, kind, date(2024, 1, 1), 200) for kind in ("green", "fhvhv")]
    (orders := tmp_path / "orders.csv").write_text("order_id,order_date,store,amount\n1,2024-01-02,north,2.50\n")
    with monkeypatch.context() as alone:
        alone.delenv("CITYFLOW_LAKE__URL")
        cityflow("run", "trips", write_zone_lookup(tmp_path), *months)
        cityflow("run", "retail", orders)
        expected, loads = snapshot(), query("from meta.loads order by all")
    monkeypatch.setenv("CITYFLOW_LAKE__SHARED_LANDING", "true")

    cityflow("lake", "import")

    assert "already holds rows" in cityflow("lake", "import", exit_code=1)
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "elsewhere"))
    assert snapshot() == expected
    assert_every_table_is_readable()
    assert not [file for file in open_store(load_settings()).log.files() if file.table_name.startswith("storage.")]
    assert "nothing to do" in cityflow("run", "trips")
    assert "nothing to do" in cityflow("run", "retail")
    assert query("from meta.loads order by all") == loads


def test_an_import_keeps_a_users_own_tables_and_names_what_it_cannot(folder_lake, home, monkeypatch):
    def alter(sql):
        with duckdb.connect(home / "warehouse.duckdb") as db:
            db.execute(sql)

    with monkeypatch.context() as alone:
        alone.delenv("CITYFLOW_LAKE__URL")
        open_store(load_settings()).declare(())
    assert "`cityflow lake import` makes one" in cityflow("query", "select 1", exit_code=1)
    alter('create schema "a.b"')
    assert "without a dot" in cityflow("lake", "import", exit_code=1)
    alter('drop schema "a.b"; create table "50% é" as select 1 as a; create view plain as from "50% é"')
    alter("create macro twice(a) as 2 * a; create view doubled as select twice(a) from plain")

    output = cityflow("lake", "import")

    assert "main.doubled does not work" in output
    assert "plain" not in output
    assert open_store(load_settings()).vacuum(keep_hours=0) == 0
    assert query("show tables") == [("50% é",), ("plain",)]
    assert query("from plain") == [(1,)]


@pytest.mark.usefixtures("any_correction")
def test_a_changed_file_rewrites_only_its_own_month_and_taxi_type(trips_lake):
    def stored():
        return set(trips_lake.glob("tables/validated.trips/partition_*/*"))

    before = stored()
    land_trips(daily_trips(fare=20.0))
    cityflow("run", "--select", "validated.trips")
    assert (len(before), len(stored() - before)) == (3, 1)
    assert query("select sum(fare_amount) from validated.trips group by taxi_type order by 1") == [(60,), (180,)]


def test_a_dry_run_of_a_new_limit_finds_the_trips_that_it_lets_in(trips_lake, monkeypatch):
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_MILES", "1000")
    found = dry_run("trips", "--to", "2024-01-31")
    assert counts(found, "validated.trips") == (1, 0, 0)
    assert found["tables"]["reports.zone_daily"]["totals"]["trip_count"] == {"before": 12, "after": 13}


def test_a_download_lands_in_the_bucket_for_every_machine(s3_lake, shared_landing, home, tmp_path, monkeypatch):
    raw = ("run", "trips", "--select", "raw.trips")
    land_trips(daily_trips(), folder=tmp_path / "tlc" / "trip-data")
    with serve(tmp_path / "tlc") as server, monkeypatch.context() as online:
        online.setenv("CITYFLOW_TLC_URL", server.url)
        online.setenv("CITYFLOW_OFFLINE", "0")
        cityflow(*raw, "--from", "2024-01-01", "--to", "2024-01-02")
    shutil.rmtree(home)
    assert "built 1 of 3 days" in cityflow(*raw, "--from", "2024-01-01", "--to", "2024-01-03")
    assert value("select count(*) from raw.trips") == 6
    missing = cityflow(*raw, "--from", "2024-02-01", "--to", "2024-02-01", exit_code=1)
    assert f"s3://{s3_lake.bucket}/lake/landing/trips" in missing


def test_a_shared_journal_gives_another_machine_the_same_figures(s3_lake, shared_landing, home, tmp_path):
    for lines in (["05,1,north,1", "05,2,north,2", "06,3,north,4", "06,4,north,8"], ["06,3,north,4", "06,4,north,90"]):
        file = write(tmp_path / "a b.csv", WITH_IDS, [f"2024-01-{line}" for line in lines])
        assert bool(deliver(file)) == (len(lines) == 2)
    shutil.rmtree(home)
    assert deliver(choice="correction") == ""
    shutil.rmtree(home)
    assert total() == 97


def test_a_review_is_made_again_if_another_machine_has_changed_the_journal(any_lake, shared_landing, tmp_path):
    first, second = (write(tmp_path / f"{name}.csv", WITH_IDS, ["2024-01-05,1,north,1"]) for name in "ab")
    late = intake()
    late.take(second, "b.csv", Declared())
    assert deliver(first) == ""
    with pytest.raises(Conflict):
        late.commit()
    assert deliver(second) == "" and total() == 1


def test_an_upload_that_is_cut_short_lands_nothing(s3_lake, shared_landing, tmp_path, monkeypatch):
    def interrupted(source, target, size):
        target.write(source.read(2))
        raise KeyboardInterrupt

    (file := tmp_path / "rows.csv").write_text("1\n2\n")
    landing = open_landing(load_settings(), "shop")
    monkeypatch.setattr(shutil, "copyfileobj", interrupted)
    with pytest.raises(KeyboardInterrupt):
        landing.put(file, file.name)
    assert not [
        each
        for each in s3_lake.filesystem().get_file_info(FileSelector(s3_lake.bucket, recursive=True))
        if each.is_file
    ]


def test_a_copy_from_the_bucket_stays_unchanged_while_used_and_goes_when_unused(s3_lake, shared_landing, tmp_path):
    (file := tmp_path / "rows").write_text("rows")
    landing = open_landing(load_settings(), "shop")
    for name in ("a.csv", "b.csv"):
        landing.put(file, name)
    copy = landing.get("a.csv").path
    copied = copy.stat().st_mtime_ns
    assert landing.get("a.csv").path.stat().st_mtime_ns == copied
    os.utime(copy, (0, 0))
    assert landing.get("b.csv").path.exists()
    assert not copy.exists()


def test_a_backfill_is_lookups_then_a_run_per_stale_month_then_views():
    def plan():
        def execute(graph, store, pipeline, options, runs):
            rounds.append([run.days[:1] for run in runs])
            return execute_directly(graph, store, pipeline, options, runs)

        rounds = []
        assert not build(Order("trips"), execute, at_once=True)
        return rounds

    land_trips(daily_trips(days=(30, 31)))
    land_trips(daily_trips("2024-02"), "2024-02")
    assert plan() == [[[]], [[date(2024, 1, 30)], [date(2024, 2, 1)]], [[]]]
    assert plan() == []
    land_trips(daily_trips("2024-02", fare=11.0), "2024-02")
    assert [[date(2024, 2, 1)]] in plan()


def test_a_backfill_says_what_it_lacks(folder_lake, tmp_path, monkeypatch):
    command = ["lake", "backfill", "trips", "--dagster-url", f"http://127.0.0.1:{free_port()}"]
    assert "shared_landing" in cityflow(*command, exit_code=1)
    monkeypatch.setenv("CITYFLOW_LAKE__SHARED_LANDING", "true")
    assert "nothing to load" in cityflow(*command, exit_code=1)
    assert "Dagster does not answer" in cityflow(*command, land_trips(daily_trips(), folder=tmp_path), exit_code=1)


@pytest.mark.parametrize(
    ("failure", "spared"),
    [
        (Failure("Bad.", "raw/zones"), {"zone_daily"}),
        (Failure("Bad.", "raw/trips", [date(2024, 1, 1)]), set()),
        (Failure("The worker is gone.", may_pass=True), {"zone_daily", "payment_daily"}),
    ],
)
def test_a_backfill_leaves_out_only_what_depends_on_a_failure(failure, spared):
    def execute(graph, store, pipeline, options, runs):
        for run in runs:
            is_first_of_its_kind = all(bool(each.days) != bool(run.days) for each in tried)
            is_hit = is_first_of_its_kind and bool(run.days) == bool(failure.days)
            tried.append(run)
            if failure.asset or not is_hit:
                spared_run = Run(run.days, [] if is_hit and run.days else run.steps[is_hit:])
                list(execute_directly(graph, store, pipeline, options, [spared_run]))
            yield run, [failure] * is_hit

    tried = []
    land_trips(daily_trips())
    land_trips(daily_trips("2024-02"), "2024-02")
    assert build(Order("trips"), execute, at_once=True) == [failure.cause]
    (february,) = (run for run in tried if date(2024, 2, 1) in run.days)
    built = {step.main.short_name for step in february.steps}
    assert {"trips", "zone_daily", "payment_daily"} - built == spared


@pytest.mark.usefixtures("published")
def test_a_file_that_cannot_be_read_is_named_and_not_taken_for_a_broken_view_or_bad_data(trips_lake, home):
    def files_of(*tables):
        return [file for table in tables for file in trips_lake.glob(f"tables/{table}/partition_month=2024-01/*")]

    @contextmanager
    def damaged(damage, *tables):
        whole = {file: file.read_bytes() for file in files_of(*tables)}
        for file in whole:
            damage(file)
        yield
        for file, content in whole.items():
            file.write_bytes(content)

    for source in home.glob("landing/trips/*.parquet"):
        source.unlink()
    shutil.rmtree(home / "published")
    for damage in (Path.unlink, lambda file: file.write_text("x")):
        for table in ("reports.zone_daily", "meta.loads"):
            named = pytest.raises(Transient, match=f"cannot be used: .*{table}/partition_month=2024-01")
            with damaged(damage, table), named:
                query(f"from {table}")
        with damaged(damage, "raw.trips", "reports.zone_daily"):
            for command in (["report"], ["run", "trips", "--full-refresh"]):
                assert "cannot be used" in cityflow(*command, exit_code=1)
        assert not query("from meta.check_results where not passed and blocking")


def test_a_backfill_fails_for_days_without_the_chosen_type_unless_allowed(trips_lake, shared_landing, home):
    (home / "landing").rename(trips_lake / "landing")
    command = ["lake", "backfill", "trips", "--taxi-types", "green", "--from", "2024-01-01", "--to", "2024-01-03"]
    assert "no green rows on 2024-01-03" in cityflow(*command, exit_code=1)
    cityflow(*command, "--allow-empty")


def test_a_bucket_that_cannot_be_used_is_a_sentence_without_the_keys(s3_lake, tmp_path, monkeypatch):
    monkeypatch.setenv("CITYFLOW_LAKE__URL", "s3://no-such-bucket/lake")
    output = cityflow("run", "trips", land_trips(daily_trips(), folder=tmp_path), exit_code=1)
    for said in (output, cityflow("status", exit_code=1), cityflow("query", "select 1", exit_code=1)):
        assert said.strip() == "Error: The lake at s3://no-such-bucket/lake cannot be used: its bucket does not exist."
    assert s3_lake.secret_key not in output + repr(load_settings())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("lake", "lake extra"),
        *((url, "a folder or s3://") for url in ("gs://bucket", "s3://bucket/a//b", "s3://bucket/a/../b")),
    ],
)
def test_a_lake_that_cannot_work_is_refused_in_a_sentence(url, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.setenv("CITYFLOW_LAKE__URL", url)
    assert cause in cityflow("status", exit_code=1)


def test_every_pipeline_gives_the_same_tables_on_both_stores(folder_lake, tmp_path, monkeypatch):
    """Trips and orders have tests of their own on both."""
    first = date(2024, 1, 30)
    sources = {
        "tolls": files.write_tolls(tmp_path / "tolls", 30, first, 2),
        "events": files.write_events(tmp_path / "events", 30, first, 2),
        "bikes": files.write_rides(tmp_path / "bikes", 30, first, 2),
        "recipes": files.write_recipes(tmp_path / "recipes", 4, first, 2),
    }
    for pipeline, source in sources.items():
        cityflow("run", pipeline, source)
    in_the_lake = snapshot()
    assert_every_table_is_readable()
    monkeypatch.delenv("CITYFLOW_LAKE__URL")
    for pipeline in sources:
        cityflow("run", pipeline)
    assert in_the_lake["reports.user_events_daily"]
    assert snapshot() == in_the_lake
