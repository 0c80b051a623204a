"""What the page says of failed, held and stale loads, and of where its rows came from."""

import json
import shutil
from datetime import date

import pytest

from cityflow_assets.core.secrecy import WHERE_TO_LOOK, without_values
from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.trips import write_month
from cityflow_assets.publish.notices import NO_FILE, NOT_LOADED
from cityflow_assets.publish.sheets import ABOUT
from cityflow_assets_tests.deliveries.desk import deliver
from cityflow_assets_tests.publish.pages import carried, notices, published_page, sheets
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import cityflow, clean_away, daily_trips, land_trips, materialize, trip

pytestmark = pytest.mark.slow
JANUARY = "yellow_tripdata_2024-01.parquet"


def load_two_months():
    land_trips(daily_trips(per_day=10))
    land_trips(daily_trips("2024-02"), "2024-02")
    cityflow("run", "trips")


@pytest.fixture
def january(start_from):
    file = start_from(load_two_months) / "landing" / "trips" / JANUARY
    assert not notices()
    return file


def only_notice():
    """It must not depend on what was remembered from earlier pages."""
    (notice,), marks = notices(), carried()["troubles"]
    shutil.rmtree(load_settings().cache / "page")
    cityflow("report")
    assert (notices(), carried()["troubles"]) == ([notice], marks)
    assert str(load_settings().home) not in published_page().read_text()
    return notice


@pytest.mark.parametrize("as_file", [True, False])
def test_a_truncated_reload_is_named_until_it_is_mended(january, tmp_path, as_file):
    whole, file = january.read_bytes(), tmp_path / JANUARY if as_file else january
    file.write_bytes(whole[:-50])
    before = published_page().read_bytes()
    cityflow("run", "trips", *[file] * as_file, "--dry-run", exit_code=1)
    assert published_page().read_bytes() == before
    cityflow("report")
    assert any(each.startswith("Failed") for each in notices()) != as_file
    cityflow("run", "trips", *[file] * as_file, exit_code=1)
    notice = only_notice()
    assert notice.startswith("Failed Trips, yellow, 2024-01-01 to 2024-01-31.") and JANUARY in notice
    assert carried()["troubles"][0]["spans"] == [["2024-01-01", "2024-01-31"]]
    land_trips(daily_trips("2024-03"), "2024-03")
    cityflow("run", "trips", exit_code=None)
    assert notices() == [notice]
    file.write_bytes(whole)
    cityflow("run", "trips", *[file] * as_file)
    assert not notices()


def test_a_held_file_is_named_until_it_is_settled(january):
    land_trips(daily_trips(per_day=2))
    cityflow("report")
    assert any(JANUARY in each and each.startswith("Held") for each in notices())
    assert not materialize("group:trips", "2024-01-01", "2024-01-03").success
    notice = only_notice()
    assert notice.startswith("Held Trips, yellow") and JANUARY in notice and "24 of the 30 rows" in notice
    cityflow("run", "trips", "--as", "correction")
    assert not notices()


def test_the_page_has_a_notice_exactly_while_status_finds_trouble(january, home):
    def told():
        cityflow("report")
        status = cityflow("status", "--check", exit_code=int(bool(notices())))
        assert all(each.partition(". ")[2] in status for each in notices())
        assert "Left out" not in published_page().read_text()
        return notices()

    march = land_trips(daily_trips("2024-03"), "2024-03")
    assert told() == [f"Stale Trips, yellow, 2024-03-01 to 2024-03-03. {march.name}: {NOT_LOADED}"]
    cityflow("run", "trips", "--to", "2024-03-02")
    assert told() == [f"Stale Trips, yellow, 2024-03-03. {march.name}: {NOT_LOADED}"]
    cityflow("run")
    for name, text in {"lookups/rates.csv": "kind,rate\na,1\n", "models/top.sql": "from lookups.rates"}.items():
        (home / name).parent.mkdir()
        (home / name).write_text(text)
    assert any("reports.top is not up to date: first build" in each for each in told())
    cityflow("run")
    assert not told()
    (home / "models" / "top.sql").unlink()
    assert told() == [f"Stale Models. {NO_FILE.format('reports.top')}"]


def test_status_says_why_a_download_failed_until_it_works(tmp_path, monkeypatch):
    command = ("run", "trips", "--from", "2024-01-01", "--to", "2024-01-03")
    with serve(tmp_path / "tlc") as tlc:
        monkeypatch.setenv("CITYFLOW_TLC_URL", tlc.url)
        monkeypatch.delenv("CITYFLOW_OFFLINE")
        (tlc.folder / "misc").mkdir(parents=True)
        tlc.script(404, 400)
        cityflow(*command, exit_code=1)
        assert "2024-01-01 to 2024-01-03. The server answered 400" in cityflow("status", "--check", exit_code=1)
        land_trips(daily_trips(), folder=tlc.folder / "trip-data")
        cityflow(*command)
        cityflow("status", "--check")


def test_status_names_stale_unpartitioned_tables_and_published_files(january, home):
    (home / "published" / "tip_rates.csv").unlink()
    assert "published files out of date: tip_rates.csv" in cityflow("status", "--check", exit_code=1)
    january.with_name("taxi_zone_lookup.csv").write_text("LocationID,Borough,Zone\n10,Queens,Made-up\n")
    stale = set(json.loads(cityflow("status", "--json"))["trips"]["stale_tables"])
    assert stale >= {"raw.zones", "reports.zone_daily"} and "validated.trips" not in stale


def test_a_failed_check_is_named_with_its_file_also_after_a_run_of_another_type(january):
    land_trips([trip("2024-03-01 08:00", minutes=-5)], "2024-03")
    cityflow("run", "trips", exit_code=1)
    notice = only_notice()
    assert notice.startswith("Failed Trips, yellow, 2024-03-01. yellow_tripdata_2024-03.parquet: The check has_rows")
    assert "Trips to <b>2024-02-03</b>" in published_page().read_text()
    land_trips(daily_trips(), taxi_type="green")
    cityflow("run", "trips", "--taxi-types", "green", "--to", "2024-01-31")
    assert notices() == [notice]


def test_stale_days_are_named_with_their_cause(january, monkeypatch):
    land_trips(daily_trips(per_day=10, fare=11.0))
    cityflow("run", "--select", "raw.trips", "--from", "2024-01-01", "--to", "2024-01-02")
    assert [each.partition(". ")[0::2] for each in notices()] == [
        (
            "Stale Trips, yellow, 2024-01-03",
            f"{JANUARY}: raw.trips is not up to date: file or its reading changed ({JANUARY}).",
        ),
        (
            "Stale Trips, yellow, 2024-01-01 to 2024-01-02",
            f"{JANUARY}: validated.trips is not up to date: inputs changed (raw.trips).",
        ),
    ]
    cityflow("run", "trips")
    assert not notices()
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", "5")
    cityflow("report")
    assert "2024-02-01 to 2024-02-03" in (notice := only_notice()) and "max_trip_hours changed from 24" in notice


def test_a_first_file_that_is_refused_a_warning_and_a_mistake_in_a_model_are_told(january, home, tmp_path):
    (orders := tmp_path / "orders.csv").write_text("colour,size\nred,1\n")
    cityflow("run", "retail", orders, exit_code=1)
    assert only_notice().startswith("Failed Retail. orders.csv")
    orders.write_text("order_date,store,amount\n2024-01-01,a,1\n" + "2024-01-01,a,x\n" * 30)
    cityflow("run", "retail", orders)
    assert not notices()
    assert "orders.csv: The check reject_rate" in published_page().read_text()
    (home / "models").mkdir()
    (home / "models" / "mine.sql").write_text("select nothing from validated.trips")
    cityflow("report")
    assert only_notice().startswith("Failed Models. models/mine.sql")


def test_a_mistake_in_a_project_is_told_without_the_projects_path(january, tmp_path, monkeypatch):
    (models := tmp_path / "project" / "theirs" / "defs" / "models").mkdir(parents=True)
    (tmp_path / "project" / "dg.toml").write_text('directory_type = "project"\n[project]\nroot_module = "theirs"\n')
    (models / "defs.yaml").write_text("type: cityflow_assets.components.Models")
    (models / "mine.sql").write_text("select nothing from validated.trips")
    monkeypatch.chdir(tmp_path / "project")
    cityflow("report")
    assert only_notice().startswith("Failed Models. theirs/defs/models/mine.sql")


def test_a_refused_file_stays_named_until_its_own_name_comes_or_it_is_dismissed(january, tmp_path):
    march, april = (tmp_path / f"yellow_tripdata_2024-0{month}.parquet" for month in (3, 4))
    for file in (march, april):
        file.write_bytes(january.read_bytes()[:-50])
    cityflow("run", "trips", march, april, exit_code=1)
    other = land_trips(daily_trips(), taxi_type="green")
    cityflow("run", "trips", other.rename(tmp_path / other.name))
    first, second = notices()
    assert first.startswith(f"Failed Trips, yellow, 2024-03-01 to 2024-03-31. {march.name}")
    assert "`cityflow run trips FILE --as mistake`" in first
    assert march.name in cityflow("status", "--check", exit_code=1)
    march.unlink()
    assert march.name in cityflow("run", "trips", "--as", "mistake")
    assert notices() == [second]
    cityflow("run", "trips", april, "--as", "mistake")
    assert not notices()
    cityflow("status", "--check")


def test_the_only_pipeline_is_named_with_its_refusal_and_its_mistake_but_without_values(home, tmp_path):
    (north := tmp_path / "north.csv").write_text("2024-01-01,Jane Doe,jane@example.com,5\n2024-01-02,Al,a@b.test,6\n")
    (south := tmp_path / "south.csv").write_text("order_date,store,amount\n2024-01-01,a,1\n")
    assert "Jane Doe" in cityflow("run", "retail", north, exit_code=1)
    cityflow("run", "retail", south)
    assert only_notice().startswith("Failed Retail. north.csv") and "jane" not in published_page().read_text().lower()
    (home / "cityflow.toml").write_text('[retail.rules]\nbig = "amout > 5"\n')
    cityflow("run", "retail", exit_code=1)
    cityflow("report", "--output", copy := tmp_path / "copy.html")
    for file in (published_page(), copy):
        assert any("cityflow.toml" in each for each in notices(file))
        assert "next successful run: retail" in file.read_text()
    assert (home / "published" / "store_totals.csv").exists()


@pytest.mark.parametrize(
    ("cause", "told"),
    [
        ("Joe's.csv has 'Jane', \"O'Neil\" and 'a\\'b\"' on top.", "Joe's.csv has _, _ and _ on top."),
        ("a.csv cannot be read: string 'O'Neil' is no INT", "a.csv cannot be read: string _"),
        ("a.csv cannot be read: string 'the Does' house' is no INT", "a.csv cannot be read: string _"),
        ("a.csv cannot be read: string 'Jane\nDoe' is no INT", "a.csv cannot be read: string _"),
        ("m cannot be built: Conversion Error: value 5551234 is too large", "m cannot be built: Conversion Error."),
    ],
)
def test_a_cause_loses_its_values(cause, told):
    assert without_values(cause) == f"{told} {WHERE_TO_LOOK}".replace("_", "\N{HORIZONTAL ELLIPSIS}")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("store,amount,\na,712,58\na,-3,20\n", ["712", "58"]),
        ("Store,Amount,Price\na,17,31.00\n", ["17", "527"]),
        ("date,store,amount\n03/04/2021,a,1\n", ["2021"]),
    ],
)
def test_the_two_readings_of_a_value_are_told_to_the_user_but_not_on_the_page(text, values, tmp_path):
    (file := tmp_path / "north.csv").write_text(text)
    cause = deliver(file)
    assert all(value in cause and value not in without_values(cause) for value in values)


def test_the_synthetic_banner_follows_the_stored_rows(home, any_correction):
    def is_marked():
        text = published_page().read_text()
        has_banner = 'class="synthetic"' in text
        assert has_banner != ("Limousine" in text)
        cityflow("report", "--from", "2024-01-31", "--output", book := home.parent / "reports.xlsx")
        assert ("Synthetic data" in dict(sheets(book)[ABOUT])) == has_banner
        return has_banner

    file = write_month(home / "landing" / "trips", "yellow", date(2024, 1, 1), 200)
    cityflow("run", "trips")
    clean_away(file)
    for folder in ("cache", "published"):
        shutil.rmtree(home / folder)
    cityflow("report")
    assert is_marked()
    land_trips(daily_trips(days=range(1, 32)))
    cityflow("run", "--select", "raw.trips")
    assert is_marked()
    cityflow("run", "trips")
    assert not is_marked()


def test_pruning_changes_neither_the_figures_nor_the_banner(home, tmp_path):
    write_month(home / "landing" / "trips", "yellow", date(2024, 1, 1), 200)
    (orders := tmp_path / "orders.csv").write_text("order_date,store,amount\n2024-01-01,a,1\n2024-01-01,a,x\n")
    cityflow("run", "retail", orders)
    cityflow("run", "trips")
    before = carried()
    for pipeline in ("trips", "retail"):
        cityflow("prune", pipeline, "--before", "2024-02-01", "--yes")
    shutil.rmtree(home / "cache")
    published_page().unlink()
    cityflow("report")
    before["sections"][0]["facts"]["strays"]["blocks"] = {}
    assert str(carried()) == str(before).replace("amount is not a number", "the rows are no longer stored")
    assert 'class="synthetic"' in published_page().read_text() and not notices()
