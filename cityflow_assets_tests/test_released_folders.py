"""Data folders that earlier releases wrote, here by running those releases, open with the same figures."""

import json
import shlex
import shutil
from datetime import date

import pytest

from cityflow_assets.demo import files as synthetic
from cityflow_assets_tests.deliveries.desk import WITH_IDS, WITHOUT_IDS, write
from cityflow_assets_tests.explain.dry import counts, predict_and_run
from cityflow_assets_tests.releases import FORMAT_1, FORMAT_3, FORMAT_4, FORMAT_5, release
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, query, snapshot, trip, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
FIGURES = "select order_date, store, amount from reports.store_daily order by all"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return release(FORMAT_1, tmp_path_factory.mktemp("released"))


def doubtful():
    return {each.split()[0]: each for each in json.loads(cityflow("status", "--json"))["retail"]["doubtful_files"]}


@pytest.mark.parametrize("commit", [FORMAT_3, FORMAT_4, FORMAT_5])
def test_every_pipeline_keeps_its_rows_and_a_delivery_can_be_taken_back(commit, home, tmp_path):
    released, landing, first = release(commit, tmp_path), home / "landing", date(2024, 1, 1)
    land_trips([*daily_trips(), trip(fare=-10), trip(minutes=-1)])
    for pipeline, kind in {"tolls": "tolls", "events": "events", "bikes": "rides", "recipes": "recipes"}.items():
        getattr(synthetic, f"write_{kind}")(landing / pipeline, 6, first, 3)
    for name, line in {"a.csv": "2024-01-01,1,north,100", "b.csv": "2024-01-02,2,north,5"}.items():
        write(landing / "retail" / name, WITH_IDS, [line])
    (home / "models").mkdir()
    (home / "models" / "total.sql").write_text("select sum(amount) as amount from validated.orders")
    assert released("run").returncode == 0
    before = snapshot()
    said = cityflow("run")
    assert snapshot() == before
    assert commit == FORMAT_3 or "Building" not in said
    cityflow("status", "--check")
    cityflow("undo", "retail", 2)
    assert value("from reports.total") == 100


def test_orders_keep_their_figures_and_status_names_what_would_now_be_read_otherwise(
    released, backend, home, tmp_path, monkeypatch
):
    def export(name, header, *lines):
        return write(tmp_path / name, header, [f"2024-01-{line}" for line in lines])

    files = [
        export("a.csv", WITH_IDS, "01,1,overlap,1", "02,2,overlap,2"),
        export("b.csv", WITH_IDS, "02,2,overlap,2", "03,3,overlap,4"),
        export("sales.csv", WITH_IDS, "01,1,refund,100", "01,2,refund,50"),
        export("refunds.csv", WITH_IDS, "01,1,refund,-30"),
        export("first.csv", WITHOUT_IDS, "01,doubled,10"),
        export("second.csv", WITHOUT_IDS, "01,doubled,10", "02,doubled,20"),
        export("cleaned.csv", WITH_IDS, "01,1,cleaned,7", "02,2,cleaned,8"),
        export("later.csv", WITH_IDS, "02,2,cleaned,8", "03,3,cleaned,9"),
        export("orders.csv", WITH_IDS, "01,1,north,100"),
    ]
    assert released("run", "retail", *files).returncode == 0
    assert released("run", "retail", export("orders.csv", WITH_IDS, "01,7,south,5")).returncode == 0
    (home / "landing" / "retail" / "cleaned.csv").unlink()
    before = query(FIGURES)

    assert doubtful().keys() == {"refunds.csv", "second.csv", "orders.csv"}
    cityflow("run", "retail")
    assert query(FIGURES) == before and doubtful().keys() == {"refunds.csv", "second.csv", "orders.csv"}
    assert "upgrade CityFlow" in released("status").stderr

    for name, choice in {"refunds.csv": "addition", "second.csv": "correction", "orders.csv": "addition"}.items():
        cityflow(*shlex.split(doubtful()[name].partition("To choose: cityflow")[2])[:-1], choice)
    totals = {"overlap": 7, "refund": 120, "doubled": 30, "cleaned": 24, "north": 100, "south": 5}
    assert dict(query("select store, amount from reports.store_totals")) == totals and not doubtful()

    shutil.copytree(home / "landing", tmp_path / "copy" / "landing")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "copy"))
    monkeypatch.delenv("CITYFLOW_LAKE__URL", raising=False)
    cityflow("run", "retail")
    assert dict(query("select store, amount from reports.store_totals")) == totals | {"cleaned": 17}
    assert doubtful().keys() == {"cleaned.csv"}


def test_an_undated_file_keeps_its_day_and_a_partly_loaded_one_is_completed(released, home, tmp_path):
    undated = write(tmp_path / "undated.csv", "store,amount", ["north,1"])
    assert released("run", "retail", undated, "--from", "2024-01-01").returncode == 0
    partly = write(tmp_path / "partly.csv", WITHOUT_IDS, ["2024-01-02,north,2", "2024-01-03,north,4"])
    assert released("run", "retail", partly, "--to", "2024-01-02").returncode == 0
    cityflow("run", "retail")
    assert query("select day(order_date), amount from reports.store_daily order by 1") == [(1, 1), (2, 2), (3, 4)]


def test_trips_keep_their_rows_and_are_defended_by_them(released):
    cleaned, _ = land_trips(daily_trips("2023-12"), "2023-12"), land_trips(daily_trips(per_day=20))
    assert released("run", "trips").returncode == 0
    cleaned.unlink()
    land_trips(daily_trips())
    assert "is held" in cityflow("run", "trips", exit_code=1)
    assert value("select sum(trip_count) from reports.zone_daily") == 66


def test_status_names_green_trips_that_are_stored_as_yellow(released):
    green = land_trips(daily_trips(days=range(1, 32)), taxi_type="green")
    green.rename(green.with_name("yellow_tripdata_2024-01.parquet"))
    assert released("run", "trips").returncode == 0
    assert "yellow_tripdata_2024-01.parquet is stored, but would now be refused" in cityflow("status")


def test_a_dry_run_foresees_the_first_run_and_migrates_nothing(released, tmp_path, monkeypatch):
    land_trips([*daily_trips(), trip(minutes=100)])
    file = write(tmp_path / "orders.csv", WITH_IDS, ["2024-01-01,1,north,100"])
    assert released("run", "trips").returncode == released("run", "retail", file).returncode == 0
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", "1")
    # The real summary leaves out the earlier sums that this format did not record.
    assert counts(predict_and_run("trips", same_summary=False), "validated.trips") == (0, 1, 0)
    write(file, WITH_IDS, ["2024-01-01,1,north,110"])
    assert counts(predict_and_run("retail", file), "reports.store_totals") == (0, 0, 1)
