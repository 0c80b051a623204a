"""What a dry run says of each kind of change, and what it leaves alone."""

import json
import shutil
import signal

import dagster as dg
import pyarrow as pa
import pytest

from cityflow_assets import Query, cityflow_defs, find_table, table_asset
from cityflow_assets.core.roles import figures_of
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.explain import comparison as rows
from cityflow_assets.instance import open_instance
from cityflow_assets_tests.automation.shown import dry_run_report
from cityflow_assets_tests.explain.dry import causes, counts, dry_run, kept_files, predict_and_run, stored_rows
from cityflow_assets_tests.graph.folder import build, land, model, source, write
from cityflow_assets_tests.s3_server import s3  # noqa: F401
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, spawn, trip, wait_for

pytestmark = pytest.mark.usefixtures("unpublished")
DAY, NEXT_DAY = "2024-01-05", "2024-01-06"
BY_KEY = "select day, k, sum(v) as v_sum, count(*) as readings from validated.meters group by all"


def _load_meters():
    source("meters")
    land("meters", f"{DAY},a,1", f"{DAY},b,2", f"{NEXT_DAY},a,4")
    model("by_key", BY_KEY, day="day", key=["day", "k"])
    model("overall", "select k, sum(v_sum) as v_sum from reports.by_key group by k", view=True)
    build()


@pytest.fixture
def meters(start_from):
    start_from(_load_meters)


def logged_report(result):
    with open_instance(load_settings().dagster_home) as instance:
        return dry_run_report(instance, result.run_id)


def orders(folder, *lines, name="orders.csv", header="date,order_id,store,amount"):
    (folder / name).write_text("\n".join([header, *lines]))
    return folder / name


def test_a_data_folder_that_does_not_exist_gets_only_a_cache(backend, published, home, tmp_path):
    found = dry_run("retail", orders(tmp_path, f"{DAY},1,north,100"))
    assert found["tables"]["reports.store_totals"]["totals"]["amount"] == {"before": None, "after": "100.0000"}
    assert causes(found, "raw.orders") == ["first build (orders.csv)"]
    assert {each.name for each in home.iterdir()} <= {"cache", "known-lakes"}


def test_a_corrected_file_is_followed_into_views(meters, published, monkeypatch):
    cityflow("report")
    monkeypatch.setattr(rows, "ROWS_AT_ONCE", 1)
    land("meters", f"{DAY},c,7", f"{DAY},a,1", f"{NEXT_DAY},a,40")
    found = dry_run()
    assert causes(found, "raw.meters") == ["file or its reading changed (rows.csv)"]
    assert causes(found, "reports.by_key") == ["inputs changed (validated.meters)"]
    for table in ("raw.meters", "validated.meters", "reports.by_key", "reports.overall"):
        assert counts(found, table) == (1, 1, 1)
    assert found["tables"]["reports.overall"]["movers"] == [
        {"key": {"k": key}, "column": "v_sum", "before": before, "after": after}
        for key, before, after in [("a", 5, 41), ("c", 0, 7), ("b", 2, 0)]
    ]


def test_edited_sql_is_named_with_the_columns_that_it_changes(meters):
    edited = "select day, k, sum(v) * 1.5 as v_sum, max(v) as peak from validated.meters group by all"
    model("by_key", edited, day="day", key=["day", "k"])
    found = dry_run()
    assert causes(found, "reports.by_key") == ["SQL or code changed (models/by_key.sql)"]
    told = found["tables"]["reports.by_key"]
    assert (told["new_columns"], told["lost_columns"], told["changed"]) == (["peak"], ["readings"], 3)
    assert told["totals"]["v_sum"] == {"before": 7, "after": "10.5"}


def test_a_failing_check_is_named_and_stops_what_follows(meters):
    model("by_key", BY_KEY, day="day", key=["day"])
    found = dry_run()
    assert found["exit_status"] == 1 and "reports.by_key" not in found["tables"]
    (failed,) = found["failed_checks"]
    assert [failed[name] for name in ("table", "check", "days", "blocking")] == [
        "reports.by_key",
        "keys_unique",
        [DAY],
        True,
    ]


@pytest.mark.slow
def test_an_edited_view_stays_as_it_was_if_its_check_fails(meters):
    model("overall", "select 'all' as k, v_sum from reports.by_key", view=True, key=["k"])
    found = predict_and_run()
    assert found["errors"] and "reports.overall" not in found["tables"]


@pytest.mark.parametrize(
    "break_it",
    [
        lambda: model("wrong", "select nothing from validated.meters"),
        lambda: model("wrong", "select k::integer as n from validated.meters"),
        lambda: model("wrong", "select k::date as label from validated.meters", view=True),
        lambda: write("landing/meters/other.csv", "no,such\n1,2"),
        lambda: write("cityflow.toml", "unknown = 1"),
    ],
)
def test_what_would_fail_the_run_fails_the_dry_run(meters, break_it):
    break_it()
    assert dry_run()["errors"]


def test_a_held_file_is_shown_where_it_is_and_is_not_held_afterwards(home, tmp_path):
    write("landing/retail/orders.csv", f"date,store,amount\n{DAY},north,100")
    build("retail")
    landed = write("landing/retail/orders.csv", f"date,store,amount\n{DAY},north,900")
    (error,) = dry_run("retail")["errors"]
    assert "is held" in error and str(landed) in error
    assert counts(dry_run("retail", landed, "--as", "correction"), "reports.store_totals") == (0, 0, 1)


@pytest.mark.slow
def test_settings_are_named(monkeypatch):
    land_trips([*daily_trips(), trip(minutes=100, PULocationID=11)])
    write("landing/trips/taxi_zone_lookup.csv", "LocationID,Borough,Zone\n11,Queens,Far Away\n")
    write("landing/retail/orders.csv", "date,store,amount\n01/02/2024,north,100")
    monkeypatch.setenv("CITYFLOW_RETAIL__DATE_ORDER", "day-first")
    build()
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", "1")
    monkeypatch.setenv("CITYFLOW_RETAIL__DATE_ORDER", "month-first")
    said = cityflow("run", "--dry-run")
    assert "max_trip_hours changed from 24.0 to 1.0" in said and "or its reading changed (orders.csv)" in said
    assert "Far Away, 2024-01-01, yellow: -1 trip\n" in said
    assert "Checks that would warn\n  Check reject_rate" in said


def test_markdown_keeps_users_text_as_text(meters):
    land("meters", f"{DAY},a,1", f"{DAY},b,2", f"{NEXT_DAY},a,4", f"{NEXT_DAY},<b>|@x,9")
    said = cityflow("run", "--dry-run", "--markdown")
    assert "| reports.overall | 2 | 3 | 1 | 0 | 0 |" in said
    assert r"| reports.overall | \<b\>\|\@x: +9 v_sum |" in said


def test_the_forms_need_a_dry_run_and_exclude_each_other(home):
    cityflow("run", "--json", exit_code=2)
    cityflow("run", "--dry-run", "--json", "--markdown", exit_code=2)
    assert not home.exists()


def test_downloads_are_not_kept(tmp_path, monkeypatch):
    land_trips(daily_trips(), folder=tmp_path / "tlc" / "trip-data")
    write_zone_lookup(tmp_path / "tlc" / "misc")
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        found = dry_run("trips", "--from", "2024-01-01", "--to", "2024-01-02")
    assert causes(found, "raw.trips") == ["it has to be downloaded"]
    assert counts(found, "validated.trips") == (4, 0, 0)


def test_nor_is_what_a_source_fetches_or_a_report_saves(tmp_path):
    source("feed", "  source: mine:Feed\n")
    write(
        "pipelines/feed/mine.py",
        """
        from cityflow_assets import LandedRows

        class Feed(LandedRows):
            def fetch(self, request):
                folder = self.landing(request.settings).folder
                folder.mkdir(parents=True, exist_ok=True)
                (folder / "fetched.csv").write_text(f"day,k,v\\n{request.days[0]},a,1")
        """,
    )
    assert counts(dry_run("feed", "--from", DAY, "--to", DAY), "validated.feed") == (1, 0, 0)
    (file := tmp_path / f"{DAY}.json").write_text(json.dumps({"title": "Soup", "ingredients": "a", "steps": "b"}))
    assert counts(dry_run("recipes", file), "reports.recipe_files") == (1, 0, 0)


def test_a_bucket_keeps_its_lake_and_its_landing_files(s3, tmp_path, monkeypatch):  # noqa: F811
    from pyarrow.fs import FileSelector

    def objects():
        files = (
            each.path for each in s3.filesystem().get_file_info(FileSelector(s3.bucket, recursive=True)) if each.is_file
        )
        return {path: s3.filesystem().open_input_stream(path).read() for path in files}

    lake = {"URL": f"s3://{s3.bucket}/lake", "ENDPOINT": s3.endpoint, "SHARED_LANDING": "true"}
    for name, text in (lake | {"ACCESS_KEY_ID": s3.access_key, "SECRET_ACCESS_KEY": s3.secret_key}).items():
        monkeypatch.setenv(f"CITYFLOW_LAKE__{name}", text)
    cityflow("run", "retail", orders(tmp_path, f"{DAY},1,north,100", f"{DAY},2,north,5"), "--select", "raw.orders")
    before = objects()
    found = dry_run("retail", orders(tmp_path, f"{DAY},1,north,123", f"{DAY},2,north,5"))
    assert found["tables"]["validated.orders"]["totals"]["amount"] == {"before": "105.0000", "after": "128.0000"}
    assert objects() == before


@pytest.mark.slow
def test_the_next_run_removes_the_draft_of_a_killed_one(meters, home, tmp_path, monkeypatch):
    before = kept_files()
    with serve(tmp_path) as server:
        land_trips(daily_trips(), folder=tmp_path / "trip-data")
        server.script(403, "stall")
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        process = spawn("cityflow", "run", "trips", "--from", DAY, "--to", DAY, "--dry-run")
        wait_for(lambda: not server.pending)
        process.send_signal(signal.SIGKILL)
        process.communicate()
    assert kept_files() == before and list(home.glob("cache/.drafts/*/draft.duckdb"))
    build("meters")
    assert not list(home.glob("cache/.drafts/*"))


@pytest.mark.slow
def test_in_dagster_it_covers_the_selection_and_materializes_nothing(meters):
    land("meters", f"{DAY},a,1", f"{DAY},b,2", f"{NEXT_DAY},a,40")
    before = kept_files()
    result = materialize("raw/meters*", DAY, NEXT_DAY, dry_run=True, only_stale=True)
    assert result.success and not (result.get_asset_materialization_events() or result.get_asset_check_evaluations())
    assert {file: content for file, content in kept_files().items() if "dagster" not in file.parts} == before
    assert "| reports.overall | v_sum | 7 | 43 | 36 |" in logged_report(result)
    model("by_key", BY_KEY, day="day", key=["day"])
    assert not materialize("raw/meters*", DAY, NEXT_DAY, dry_run=True).success


@pytest.mark.slow
def test_in_dagster_assets_of_your_own_are_not_materialized_either(meters):
    peaks = Table("reports.peaks", "", (Column("day", "DATE", ""), Column("v", "BIGINT", "")), day="day")

    @table_asset(peaks, group="mine", inputs={"readings": find_table("validated.meters")})
    def peak(readings: Query):
        return Query("select day, max(v) as v from readings group by day", readings=readings)

    @dg.asset(io_manager_key="warehouse")
    def plain():
        return pa.table({"n": [1]})

    definitions, before = dg.Definitions.merge(cityflow_defs(), dg.Definitions(assets=[peak, plain])), stored_rows()
    for selection, succeeds in (("reports/peaks", True), ("plain", False)):
        result = materialize(selection, DAY if succeeds else None, definitions=definitions, dry_run=True)
        assert result.success == succeeds and not result.get_asset_materialization_events()
        assert not succeeds or "| reports.peaks | 0 | 1 | 1 | 0 | 0 |" in logged_report(result)
    assert stored_rows() == before


@pytest.mark.slow
def test_a_real_run_compares_the_columns_that_are_no_declared_totals(meters):
    model("by_key", BY_KEY.replace("count(*)", "count(*) * 100"), day="day", key=["day", "k"])
    assert ["readings", "3", "300"] in [line.split() for line in cityflow("run").splitlines()]


@pytest.mark.slow
def test_it_foresees_what_a_run_does_with_pruned_days():
    file = land_trips(daily_trips())
    original = shutil.copy(file, file.parents[3])
    land_trips(daily_trips("2024-02"), "2024-02")
    model("fares", "select sum(fare_amount) as fares from validated.trips")
    build()
    cityflow("prune", "trips", "--before", "2024-02-01", "--yes")
    model("fares", "select sum(fare_amount) as fares from validated.trips", view=True)
    assert "allow_partial" in predict_and_run()["errors"][0]
    model("fares", "select sum(fare_amount) as fares from validated.trips")
    assert counts(predict_and_run("trips", original), "validated.trips") == (6, 0, 0)


def test_figures_are_the_numbers_that_are_no_labels():
    types = {"store_id": "BIGINT", "month": "INTEGER", "shelf": "INTEGER", "source_row": "BIGINT", "name": "VARCHAR"}
    types |= {
        "sizes": "INTEGER[]",
        "fee": "DECIMAL(9,2)",
        "cost": "DOUBLE",
        "n": "BIGINT",
        "orders_last_month": "BIGINT",
    }
    table = Table("reports.t", "", tuple(Column(name, kind, "") for name, kind in types.items()), key=("shelf",))
    assert [each.name for each in figures_of(table)] == ["fee", "cost", "n", "orders_last_month"]
