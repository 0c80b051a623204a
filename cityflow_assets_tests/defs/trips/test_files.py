import gzip
import shutil
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.deliveries.landing import download
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, clean_away, daily_trips, land_trips, query, snapshot, trip, value

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
ROWS = [*daily_trips(days=(1, 2, 13), fare=10.5), trip("2023-12-31 23:59"), trip(None), trip(fare=-10.0)]
NAME = "yellow_tripdata_2024-01"


def frame():
    return pd.DataFrame(ROWS)


def old_csv(path):
    header, *lines = frame().to_csv(index=False).splitlines()
    path.write_bytes((header + "\n\r\n" + "".join(f"{line},,\r\n" for line in lines)).encode())


SAVED_AS = {
    "upper case, reversed": (".parquet", lambda path: frame().rename(columns=str.upper).iloc[:, ::-1].to_parquet(path)),
    "doubles and nanoseconds": (
        ".parquet",
        lambda path: (
            frame()
            .astype({"PULocationID": float, "payment_type": float, "tpep_pickup_datetime": "M8[ns]"})
            .to_parquet(path)
        ),
    ),
    "with an index and a null column": (
        ".parquet",
        lambda path: frame().assign(Airport_fee=None).to_parquet(path, index=True),
    ),
    "all text": (".parquet", lambda path: frame().astype("string").to_parquet(path)),
    "csv": (".csv", lambda path: frame().to_csv(path)),
    "old csv": (".csv", old_csv),
    "csv.gz": (".csv.gz", lambda path: path.write_bytes(gzip.compress(frame().to_csv(index=False).encode()))),
    "european csv": (
        ".csv",
        lambda path: frame().to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False),
    ),
}


def load_rows():
    land_trips(ROWS)
    load("trips")


def load_three_days():
    land_trips(daily_trips())
    load("trips")


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_a_month_gives_the_same_tables(way, start_from, tmp_path, monkeypatch):
    start_from(load_rows)
    clean = snapshot("validated", "reports")
    suffix, save = SAVED_AS[way]
    save(tmp_path / f"{NAME}{suffix}")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "it's [another] home=1"))
    assert "unknown column" not in load("trips", tmp_path / f"{NAME}{suffix}")
    assert snapshot("validated", "reports") == clean
    assert query("select source_row from raw.stray_trips order by 1") == [(7,), (8,)]


@pytest.mark.usefixtures("published")
def test_a_whole_run_needs_no_plain_name_for_its_data_folder(start_from, tmp_path, monkeypatch):
    start_from(load_rows)
    clean = snapshot("validated", "reports")
    frame().to_csv(tmp_path / f"{NAME}.csv")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "it's [another] home=1"))
    cityflow("run", "trips", tmp_path / f"{NAME}.csv", dagster=True)
    assert snapshot("validated", "reports") == clean


@pytest.mark.parametrize(
    "extras", [("file_row_number", "filename", "source_row", "read_parquet"), ("File_Row_Number",)]
)
def test_columns_named_like_the_readers_own_are_only_unknown(extras):
    land_trips([row | dict.fromkeys(extras, 0) for row in ROWS])
    unknown = load("trips").partition("unknown columns, which are not loaded: ")[2].splitlines()[0]
    assert all(extra in unknown for extra in extras)
    assert query("select source_row from raw.stray_trips order by 1") == [(7,), (8,)]
    assert query("select source_row from raw.trips order by 1") == [(row,) for row in (1, 2, 3, 4, 5, 6, 9)]


def test_strays_are_stored_once_per_file_and_never_join_another_month():
    land_trips([*daily_trips("2023-12", days=[31])], "2023-12")
    land_trips(ROWS)
    for day in ("2024-01-01", "2024-01-02", "2023-12-31"):
        load("trips", first=day, last=day)
    assert query("select source_file, trip_date from raw.stray_trips order by source_row") == [
        (f"{NAME}.parquet", date(2023, 12, 31)),
        (f"{NAME}.parquet", None),
    ]
    assert value("select count(*) from raw.trips where trip_date = '2023-12-31'") == 2


def test_an_unknown_column_is_a_warning_that_names_it():
    land_trips([trip(moon_fee=1.0)])
    assert "moon_fee" in cityflow("run", "trips")
    assert value("select count(*) from validated.trips") == 1


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


def garbled(path):
    fare = pq.read_metadata(path).row_group(0).column(pq.read_schema(path).names.index("tip_amount"))
    with path.open("r+b") as file:
        file.seek(fare.dictionary_page_offset)
        file.write(b"\xff" * fare.total_compressed_size)


def changed(change):
    return lambda path: pq.write_table(change(pq.read_table(path)), path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_short, "truncated"),
        (garbled, "is corrupt"),
        (lambda path: path.write_text("<html>Forbidden</html>"), "not a Parquet file"),
        (changed(lambda table: table.drop_columns("fare_amount")), "no column for fare_amount"),
        (
            changed(
                lambda table: table.drop_columns("total_amount").append_column("total_amount", pa.nulls(len(table)))
            ),
            "no values in the required column total_amount",
        ),
        (
            changed(
                lambda table: table.rename_columns(
                    {"PULocationID": "pickup_longitude", "DOLocationID": "dropoff_longitude"}
                )
            ),
            "no column for pickup_latitude",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_cause_and_replaces_nothing(damage, cause, start_from):
    path = start_from(load_three_days) / "landing" / "trips" / f"{NAME}.parquet"
    good = snapshot()
    damage(path)
    error = load("trips", fails=True).splitlines()[-1]
    assert path.name in error
    assert cause in error
    assert snapshot() == good


def test_a_first_file_that_cannot_be_loaded_goes_when_it_is_deleted(home):
    land_trips(daily_trips("2023-12"), "2023-12")
    garbled(path := land_trips(daily_trips()))
    assert "cannot be built" in cityflow("run", "trips", exit_code=1)
    path.unlink()
    cityflow("run", "trips")
    assert "failed:" not in cityflow("status") and value("select count(*) from validated.trips") == 6


def test_a_file_that_takes_a_landed_name_supersedes_it_and_the_old_one_is_kept(home, tmp_path):
    old = land_trips(daily_trips()).read_bytes()
    load("trips", land_trips(daily_trips(fare=12), folder=tmp_path))
    assert value("select min(fare_amount) from validated.trips") == 12
    assert old in [path.read_bytes() for path in home.glob(f"landing/trips/.deliveries/*/{NAME}.parquet")]


def test_a_file_without_a_tlc_name_is_not_landed(home, tmp_path):
    file = land_trips(daily_trips(), folder=tmp_path).rename(tmp_path / "january.parquet")
    assert "must have TLC's name" in cityflow("run", "trips", file, exit_code=1)
    assert not (home / "landing").exists()


def test_a_landed_file_that_is_not_read_gets_a_warning():
    folder = land_trips(daily_trips()).parent
    frame().to_csv(folder / f"{NAME}.csv")
    frame().to_csv(folder / "january.csv")
    output = load("trips")
    assert f"it would give way to {NAME}.parquet" in output
    assert "january.csv" in output
    assert value("select count(*) from raw.trips") == 6


def test_without_the_lookup_zones_show_by_id_and_a_warning_says_where_it_goes(home):
    land_trips(daily_trips())
    assert str(home / "landing" / "trips" / "taxi_zone_lookup.csv") in load("trips")
    assert query("select distinct zone from reports.zone_daily") == [("Zone 10",)]


@pytest.fixture
def tlc(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "FIRST_BACKOFF_SECONDS", 0)
    land_trips(daily_trips(), folder=tmp_path / "tlc" / "trip-data")
    write_zone_lookup(tmp_path / "tlc" / "misc")
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        monkeypatch.delenv("CITYFLOW_OFFLINE")
        yield server


def test_what_is_not_landed_is_downloaded_once(tlc, home):
    output = cityflow("run", "trips", "--from", "2024-01-01", "--to", "2024-01-02")
    assert f"Downloading {NAME}.parquet" in output
    assert value("select count(*) from raw.zones") == 265
    requests = len(tlc.requests)
    cityflow("run", "trips", "--from", "2024-01-01", "--to", "2024-01-03")
    clean_away(home / "landing" / "trips" / f"{NAME}.parquet")
    cityflow("run", "trips", "--full-refresh")
    assert {method for method, _ in tlc.requests[requests:]} == {"HEAD"}
    assert value("select count(*) from validated.trips") == 6


def test_an_unpublished_month_is_never_an_empty_day(tlc):
    output = load("trips", first="2024-02-01", last="2024-02-01", fails=True)
    assert "may not be published yet" in output
    assert value("select count(*) from meta.loads where day is not null") == 0


def test_a_download_that_is_no_parquet_file_is_not_landed(tlc, home, tmp_path):
    cut_short(tmp_path / "tlc" / "trip-data" / f"{NAME}.parquet")
    assert "discarded" in load("trips", first="2024-01-01", fails=True)
    assert not (home / "landing" / "trips" / f"{NAME}.parquet").exists()


def test_offline_forbids_every_download(tlc, monkeypatch):
    monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    assert "CITYFLOW_OFFLINE" in cityflow("run", "trips", "--from", "2024-01-01", exit_code=1)
    assert not tlc.requests


def test_a_month_that_is_not_landed_takes_the_types_in_use_elsewhere(tlc):
    land_trips(daily_trips("2023-12"), "2023-12", "green")
    assert "green_tripdata_2024-01" in load("trips", first="2024-01-01", last="2024-01-01", fails=True)


def test_a_lookup_that_arrives_during_a_run_names_the_zones_of_older_months(tlc, monkeypatch):
    land_trips(daily_trips("2023-11"), "2023-11")
    monkeypatch.setenv("CITYFLOW_OFFLINE", "1")
    cityflow("run", "trips")
    monkeypatch.delenv("CITYFLOW_OFFLINE")
    land_trips(daily_trips())
    cityflow("run", "trips")
    assert value("select count(distinct zone) from reports.zone_daily") == 1


@pytest.mark.parametrize("offline", [False, True])
def test_new_days_of_a_month_get_its_stored_types_too(tlc, offline, monkeypatch):
    yellow = land_trips(daily_trips())
    land_trips(daily_trips(), taxi_type="green")
    load("trips", last="2024-01-01")
    clean_away(yellow)
    monkeypatch.setenv("CITYFLOW_OFFLINE", str(offline))
    assert ("get no yellow trips" in load("trips")) == offline
    assert value("select count(*) from raw.trips") == (8 if offline else 12)


def test_a_csv_cut_inside_a_row_replaces_nothing(home):
    path = land_trips(ROWS).with_suffix(".csv")
    path.with_suffix(".parquet").unlink()
    pd.DataFrame(daily_trips(days=[13], per_day=9)).to_csv(path, index=False)
    load("trips")
    path.write_bytes(path.read_bytes()[:-100])
    assert "truncated" in load("trips", fails=True)
    assert value("select count(*) from raw.trips") == 9


def test_a_file_of_another_month_is_named_even_beside_a_good_one():
    land_trips(daily_trips(), taxi_type="green")
    land_trips(daily_trips("2024-03"))
    assert f"{NAME}.parquet has no trip" in load("trips", fails=True)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("yellow_tripdata_2099-01.parquet", "outside the partitions"),
        ("green_tripdata_2024-01.parquet", "not chosen"),
        (f"{NAME}.csv", "would give way"),
    ],
)
def test_a_file_that_the_run_would_not_read_is_turned_away(name, words, tmp_path, start_from):
    shutil.copy(start_from(load_three_days) / "landing" / "trips" / f"{NAME}.parquet", tmp_path / name)
    assert words in cityflow("run", "trips", tmp_path / name, "--taxi-types", "yellow", exit_code=1)


def test_the_top_folders_file_comes_before_one_in_a_subfolder(home, tmp_path):
    land_trips(daily_trips(), folder=home / "landing" / "trips" / "zzz")
    load("trips", land_trips(daily_trips(fare=12), folder=tmp_path))
    assert value("select min(fare_amount) from validated.trips") == 12


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_resaved_lookup_gives_the_same_zones_as_tlcs_own(encoding):
    lookup = write_zone_lookup(land_trips(daily_trips()).parent)
    load("trips")
    zones = query("from raw.zones order by all")
    pd.read_csv(lookup, keep_default_na=False).to_csv(lookup, sep=";", encoding=encoding)
    load("trips")
    assert query("from raw.zones order by all") == zones
