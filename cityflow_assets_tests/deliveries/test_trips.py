"""A new version of a month is a delivery like any other."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pandas as pd
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips import downloads
from cityflow_assets.defs.trips.versions import NO_MONTHS, TlcVersions
from cityflow_assets.deliveries.landing import download
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import deliver
from cityflow_assets_tests.deliveries.test_runs import command_in
from cityflow_assets_tests.explain.commands import run
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query, snapshot, trip, value

pytestmark = pytest.mark.usefixtures("unpublished")
NAME = "yellow_tripdata_2024-01"
ROWS = daily_trips(per_day=20)
JANUARY = ("--from", "2024-01-01", "--to", "2024-01-03")


def give(file, **options):
    return deliver(file, pipeline="trips", **options)


def fares():
    return value("select sum(fare_amount) from validated.trips")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (ROWS[::2], "take away 30 of the 60 rows"),
        (daily_trips(per_day=20, fare=1000.0), "fare_amount that it replaces in the earlier version from 600.00"),
        (ROWS + ROWS, "from 600.00 to 1,200.00"),
        (ROWS[:-1], "lacks the end"),
        ([row | {"tpep_dropoff_datetime": None} for row in ROWS[:6]] + ROWS[6:], "take away 6 of the 60 rows"),
    ],
)
def test_a_version_that_is_much_worse_is_held(rows, cause, tmp_path):
    give(land_trips(ROWS, folder=tmp_path))
    assert cause in give(land_trips(rows, folder=tmp_path))
    assert [each.number for each in TlcVersions(load_settings()).current().values()] == [1]
    assert give(tmp_path / f"{NAME}.parquet", choice="correction") == ""
    assert [each.number for each in TlcVersions(load_settings()).current().values()] == [2]


@pytest.mark.parametrize(
    "rows", [ROWS[5:], daily_trips(per_day=20, fare=11.0), daily_trips(days=range(1, 32), per_day=20)]
)
def test_a_small_correction_and_the_rest_of_the_month_need_no_question(rows, tmp_path):
    give(land_trips(ROWS, folder=tmp_path))
    assert give(land_trips(rows, folder=tmp_path)) == ""


def test_a_month_cannot_be_added_to(tmp_path):
    give(land_trips(ROWS, folder=tmp_path))
    assert "can only replace" in give(land_trips(ROWS[1:], folder=tmp_path), choice="addition")


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize(("rows", "named"), [("lpep", "yellow"), ("tpep", "green"), ("tpep", "fhv")])
def test_a_file_of_another_taxi_type_is_refused(rows, named, suffix, tmp_path):
    frame = pd.DataFrame(ROWS).rename(columns=lambda name: name.replace("tpep", rows))
    file = tmp_path / f"{named}_tripdata_2024-01{suffix}"
    frame.to_csv(file) if suffix == ".csv" else frame.to_parquet(file)
    assert f"is named as {named}, but has the column {rows}_pickup_datetime" in give(file)


def test_a_zone_lookup_that_is_cut_short_is_held(tmp_path):
    give(lookup := write_zone_lookup(tmp_path))
    lookup.write_bytes(b"".join(lookup.read_bytes().splitlines(keepends=True)[:-1]))
    assert "lacks the end" in give(lookup)


@pytest.mark.slow
def test_a_bad_file_written_over_the_good_one_displaces_nothing(home, tmp_path, monkeypatch):
    file = land_trips(ROWS)
    load("trips")
    good = snapshot()
    for number, damage in enumerate([lambda: file.write_text("broken"), lambda: land_trips(ROWS[::2])]):
        damage()
        assert NAME in cityflow("run", "trips", "--full-refresh", exit_code=1)
        copy = shutil.copytree(home / "landing", tmp_path / f"copy{number}" / "landing").parent
        assert snapshot() == good
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("CITYFLOW_HOME", str(copy))
            cityflow("run", "trips", exit_code=1)
            assert snapshot() == good


def test_a_month_whose_file_is_gone_is_defended_by_its_stored_figures(home, tmp_path):
    land_trips(ROWS)
    load("trips")
    shutil.rmtree(home / "landing")
    message = cityflow("run", "trips", land_trips(ROWS[:40], folder=tmp_path), exit_code=1)
    assert "Now: 60 rows, fare_amount 600.00" in message and fares() == 600
    cityflow(*command_in(message, "correction --allow-empty"))
    assert fares() == 400


def test_a_trip_that_moves_to_another_day_is_never_there_twice(tmp_path):
    load("trips", land_trips(ROWS, folder=tmp_path))
    load("trips", land_trips([*ROWS[1:], trip("2024-01-03 22:00")], folder=tmp_path), first="2024-01-03")
    assert query("select sum(trip_count) from reports.zone_daily group by trip_date order by 1") == [
        (19,),
        (20,),
        (21,),
    ]


@pytest.fixture
def tlc(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "FIRST_BACKOFF_SECONDS", 0)
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.delenv("CITYFLOW_OFFLINE")
        server.publish = lambda rows: land_trips(rows, folder=tmp_path / "tlc" / "trip-data")
        server.asked = lambda: [method for method, path in server.requests if NAME in path]
        server.publish(ROWS)
        yield server


@pytest.mark.slow
def test_a_month_that_tlc_has_replaced_is_fetched_when_its_range_is_run(tlc, monkeypatch):
    cityflow("run", "trips", *JANUARY)
    tlc.publish(daily_trips(per_day=20, fare=11.0))
    assert "nothing to do" in cityflow("run", "trips")
    with monkeypatch.context() as offline:
        offline.setenv("CITYFLOW_OFFLINE", "1")
        assert "nothing to do" in cityflow("run", "trips", *JANUARY)
    assert tlc.asked() == ["GET"]
    assert "TLC has replaced" in cityflow("run", "trips", *JANUARY)
    assert fares() == 660 and "nothing to do" in cityflow("run", "trips", *JANUARY)
    assert tlc.asked() == ["GET", "HEAD", "GET", "HEAD"]
    tlc.publish(daily_trips(per_day=20, fare=12.0))
    assert materialize("group:trips", "2024-01-01", "2024-01-03").success and fares() == 720


def test_a_worse_version_at_tlc_is_held_and_fetched_only_once(tlc):
    load("trips", first="2024-01-01", last="2024-01-03")
    tlc.publish(ROWS[::2])
    assert "is held" in cityflow("run", "trips", "--full-refresh", exit_code=1)
    assert "is held" in cityflow("run", "trips", *JANUARY)
    assert fares() == 600 and tlc.asked().count("GET") == 2


@pytest.mark.slow
def test_asking_tlc_is_never_fatal(tlc):
    load("trips", first="2024-01-01", last="2024-01-03")
    tlc.publish(ROWS[1:])
    for answers in ([500], ["drop"], [403], [None, b"<html>"]):
        tlc.script(*answers)
        assert "Warning" in cityflow("run", "trips", *JANUARY) and fares() == 600


@pytest.mark.slow
def test_a_month_that_the_user_has_corrected_is_not_asked_for(tlc, tmp_path):
    cityflow("run", "trips", *JANUARY)
    cityflow("run", "trips", land_trips(ROWS[1:], folder=tmp_path), *JANUARY)
    assert tlc.asked() == ["GET"] and fares() == 590


@pytest.mark.slow
def test_a_download_that_is_taken_back_is_not_fetched_again_until_tlc_replaces_it(tlc):
    load("trips", first="2024-01-01", last="2024-01-03")
    tlc.publish(daily_trips(per_day=20, fare=11.0))
    load("trips", first="2024-01-01", last="2024-01-03")
    for expected in (600, None):
        run("trips", undo=TlcVersions(load_settings()).current()[date(2024, 1, 1), "yellow"].number)
        told = load("trips", first="2024-01-01", last="2024-01-03", fails=not expected)
        assert fares() == expected and tlc.asked().count("GET") == 2
    assert "was taken back, so its month has no trips" in told
    tlc.publish(daily_trips(per_day=20, fare=12.0))
    load("trips", first="2024-01-01", last="2024-01-03")
    assert fares() == 720


@pytest.mark.slow
def test_a_file_that_is_taken_back_leaves_its_month_to_be_downloaded_when_asked_for(tlc, tmp_path):
    load("trips", land_trips(daily_trips(fare=99.0), folder=tmp_path))
    cityflow("undo", "trips")
    assert fares() is None and not tlc.asked()
    load("trips", first="2024-01-01", last="2024-01-03")
    assert fares() == 600


def test_two_downloads_at_once_fetch_the_file_once(tlc):
    tlc.script("stall")
    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(downloads.fetch, open_store(load_settings()), f"{NAME}.parquet", NO_MONTHS) for _ in "ab"]
        tlc.resume.wait(0.5)
        tlc.resume.set()
    assert not any(each.result() for each in both) and tlc.asked() == ["GET"]
