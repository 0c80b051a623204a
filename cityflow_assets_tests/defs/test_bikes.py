import json
import shutil
import zipfile

import pytest

from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.bikes.source import sql
from cityflow_assets.demo.zones import JFK, LA_GUARDIA, write_zone_lookup, write_zone_shapes
from cityflow_assets.store.connections import connect
from cityflow_assets_tests.publish.pages import opened, rows, show
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, land_trips, query, trip, value

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
PLACES = {"5329.10": (40.645, -73.79), "007": (40.776, -73.875), "JC1": (40.72, -74.1), "": ("", "")}
NEWER = "ride_id,started_at,ended_at,start_station_id,start_lat,start_lng,end_station_id,end_lat,end_lng"


def rides(path, *journeys):
    lines = [
        ",".join(map(str, (number, start, end, origin, *PLACES[origin], destination, *PLACES[destination])))
        for number, (start, end, origin, destination) in enumerate(journeys)
    ]
    path.write_text("\n".join([NEWER, *lines]))
    return path


def zones():
    return query("select pickup_location_id, dropoff_location_id from validated.bike_trips order by pickup_datetime")


def test_rides_take_the_shape_of_trips_once_the_shapes_arrive(tmp_path, home):
    file = rides(
        tmp_path / "rides.csv",
        ("2024-03-10 01:55", "2024-03-10 03:05", "5329.10", "007"),
        ("2024-03-10 08:00", "2024-03-10 08:10", "JC1", ""),
        ("2024-03-10 09:00", "2024-03-10 08:10", "JC1", "JC1"),
        ("2024-03-10 10:00", "2024-03-12 08:10", "JC1", "JC1"),
        ("2024-03-10 11:00", "", "JC1", "JC1"),
    )
    assert "taxi_zones.zip" in cityflow("run", "bikes", file)
    assert zones() == [(264, 264)] * 2
    write_zone_shapes(home / "landing/trips")
    cityflow("run", "bikes")
    assert zones() == [(JFK, LA_GUARDIA), (265, 264)]
    assert value("select zone from reports.bike_daily order by pickup_location_id limit 1") == f"Zone {JFK}"
    cityflow("run", "trips", write_zone_lookup(tmp_path), land_trips([trip()]))
    assert value("select zone from reports.bike_daily order by pickup_location_id limit 1") == "JFK Airport"
    assert query("select start_station_id, end_station_id, duration_seconds from validated.bike_trips order by 1") == [
        ("5329.10", "007", 600),
        ("JC1", None, 600),
    ]
    assert value("select list(reason order by source_line) from validated.rejected_bike_trips") == [
        "negative_duration",
        "excessive_duration",
        "dropoff_datetime is empty",
    ]


def test_the_shapes_are_downloaded_and_a_ride_in_two_files_counts_once(tmp_path, monkeypatch):
    ride = {"tripduration": 600, "bikeid": 1, "starttime": "2024-01-01 08:00:00", "stoptime": "2024-01-01 08:10:00"}
    for end, station in {"start": "5329.10", "end": "007"}.items():
        ride |= dict(zip((f"{end}_station_latitude", f"{end}_station_longitude"), PLACES[station], strict=True))
    (tmp_path / "a.json").write_text(json.dumps([ride]))
    (tmp_path / "b.csv").write_text(f"{','.join(ride).replace('_', ' ')}\n{','.join(map(str, ride.values()))}\n")
    write_zone_shapes(tmp_path / "misc")
    with serve(tmp_path) as server:
        monkeypatch.setenv("CITYFLOW_OFFLINE", "0")
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        load("bikes", tmp_path / "a.json", tmp_path / "b.csv")
    assert zones() == [(JFK, LA_GUARDIA)]


def test_taxi_vs_bike_has_only_what_both_serve_between_different_zones(tmp_path, home):
    write_zone_shapes(home / "landing/trips")
    file = rides(
        tmp_path / "rides.csv",
        ("2024-01-01 10:59", "2024-01-01 11:19", "5329.10", "007"),
        ("2024-01-01 11:00", "2024-01-01 11:05", "5329.10", "007"),
        ("2024-01-01 23:00", "2024-01-01 23:05", "5329.10", "007"),
        ("2024-01-01 08:00", "2024-01-01 08:05", "007", "007"),
    )
    load("bikes", file)
    assert query("from reports.taxi_vs_bike") == []
    journeys = [("08:00", 10, JFK), ("09:00", 20, JFK), ("15:59", 10, JFK), ("08:00", 10, LA_GUARDIA)]
    land_trips(
        [
            trip(f"2024-01-01 {at}", minutes, PULocationID=zone, DOLocationID=LA_GUARDIA)
            for at, minutes, zone in journeys
        ]
    )
    load("trips")
    load("bikes")
    assert query("select * exclude (route) from reports.taxi_vs_bike order by time_band") == [
        (JFK, LA_GUARDIA, "Monday", "11-16", 1, 1, 600, 300, "bike"),
        (JFK, LA_GUARDIA, "Monday", "8-11", 2, 1, 900, 1200, "taxi"),
    ]
    assert query("select route, trip_count from reports.bike_route_daily order by all") == [
        (f"Zone {JFK} to Zone {LA_GUARDIA}", 3),
        (f"Zone {LA_GUARDIA} to Zone {LA_GUARDIA}", 1),
    ]


def test_real_files(real_data, home, published):
    (home / "landing/trips").mkdir(parents=True)
    shutil.copy(real_data / "tlc/taxi_zones.zip", home / "landing/trips")
    assert "dates are lost" in cityflow("run", "bikes", real_data / "bikes", exit_code=1)
    figures = "count(*), count(*) - count(end_station_id), count(*) filter (pickup_location_id = 265)"
    assert query(f"select {figures} from raw.bike_trips group by source_file order by source_file") == [
        (100, 0, 0),
        (9268, 0, 9268),
        (4881, 68, 4881),
    ]
    midtown = "select distinct pickup_location_id from raw.bike_trips where start_station_id = '456'"
    assert value(midtown) == 161
    with opened() as page:
        show(page, "2018-01-01", "2018-12-31")
        counts = "select count(*) from validated.bike_trips where year(trip_date) = 2018 group by {} order by 1 desc"
        for label, columns in {
            "zone": "pickup_location_id",
            "route": "pickup_location_id, dropoff_location_id",
        }.items():
            assert [(int(count),) for _, count in rows(page, f"Trip count by {label}")] == query(counts.format(columns))


def test_a_station_spelled_null_is_none(tmp_path, home):
    write_zone_shapes(home / "landing/trips")
    ride = "1,2024-01-01 08:00,2024-01-01 08:30,NULL,40.645,-73.79,NULL,40.776,-73.875"
    (tmp_path / "rides.csv").write_text(f"{NEWER}\n{ride}\n")
    load("bikes", tmp_path / "rides.csv")
    assert zones() == [(JFK, LA_GUARDIA)]


def test_a_station_is_at_its_median_in_less_memory_than_its_positions_take():
    # One fix in four is far off, and one in seven is missing.
    fixes = Query("""
        select
            (ride % 3)::varchar as start_station_id,
            if(ride % 4 = 0, -70, -74 + ride % 3 / 10 + ride % 101 / 1e6) as start_longitude,
            if(ride % 7 = 0, 0, 40.7) as start_latitude,
            start_station_id as end_station_id, start_longitude as end_longitude, start_latitude as end_latitude
        from range(4_000_000) as rides(ride)
    """)
    with connect(load_settings(memory_limit="100MB")) as db:
        stations = sorted(sql("stations", cleaned_rides=fixes).run(db).fetchall())
    assert stations == [(str(n), pytest.approx(-74 + n / 10 + 67e-6, abs=1e-5), 40.7) for n in range(3)]


def test_a_month_that_an_archive_holds_twice_counts_once_without_a_warning(tmp_path, home):
    write_zone_shapes(home / "landing/trips")
    journeys = [(f"2024-01-01 {hour:02}:00", f"2024-01-01 {hour:02}:30", "5329.10", "007") for hour in range(20)]
    month = rides(tmp_path / "month.csv", *journeys).read_text()
    with zipfile.ZipFile(tmp_path / "2024-citibike-tripdata.zip", "w") as archive:
        archive.writestr("1_January/202401.csv", month)
        archive.writestr("202401.csv", f"{month}\n{month.splitlines()[-1]}")
    load("bikes", tmp_path / "2024-citibike-tripdata.zip")
    assert zones() == [(JFK, LA_GUARDIA)] * 20
    reasons = "select reason, count(*) from validated.rejected_bike_trips group by 1 order by 1"
    assert query(reasons) == [("duplicate", 1), ("superseded", 20)]
    assert json.loads(cityflow("status", "--json"))["bikes"]["warnings"] == []
