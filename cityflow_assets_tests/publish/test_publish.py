import csv
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish import publication, report_files
from cityflow_assets.publish import publish as publishing
from cityflow_assets.publish.sheets import ABOUT
from cityflow_assets.store.connections import connect
from cityflow_assets.store.export import write_csv
from cityflow_assets.stores import open_store
from cityflow_assets_tests.publish.pages import carried, notices, sheets
from cityflow_assets_tests.publish.things import declare_things, load_things
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, query

pytestmark = pytest.mark.slow
REPORTS = [table for table in TRIPS.tables if table.is_published]


def publish(pipeline=TRIPS, store=None):
    graph = Graph({pipeline.name: pipeline}, dict.fromkeys(pipeline.steps, pipeline), {})
    publishing.publish(store or open_store(load_settings()), graph)


def stamps(home):
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in (home / "published").iterdir()}


def published(sql):
    settings = load_settings()
    with connect(settings, settings.published / "reports.duckdb", read_only=True) as db:
        return db.execute(sql).fetchall()


def test_a_dagster_run_publishes_every_report(home):
    land_trips(daily_trips())
    assert materialize("group:trips", "2024-01-01", "2024-01-03").success
    names = {f"{table.short_name}.csv" for table in REPORTS}
    assert set(stamps(home)) == names | {"reports.duckdb", "report.html", ".manifest.json"}
    for table in REPORTS:
        rows = query(f"from {table.name} order by all")
        assert published(f"from {table.name} order by all") == rows
        header, *lines = csv.reader((home / "published" / f"{table.short_name}.csv").read_text().splitlines())
        assert (header, len(lines)) == (table.column_names, len(rows))
    assert published("select tags['storage_version'] from duckdb_databases() where not internal") == [("v1.4.0+",)]


def test_only_what_changed_is_written(fleet):
    before = stamps(fleet)
    publish()
    assert stamps(fleet) == before
    cityflow("run", "--select", "payment_daily", "--from", "2024-01-05", "--to", "2024-01-05", "--full-refresh")
    changed = {name for name, stamp in stamps(fleet).items() if before[name] != stamp}
    assert {"payment_daily.csv", "weekly_totals.csv", "reports.duckdb", "report.html"} <= changed
    assert "zone_daily.csv" not in changed
    assert published("from zone_daily order by all") == query("from reports.zone_daily order by all")


@pytest.mark.parametrize("names", [["zone_daily.csv", "report.html", "reports.duckdb"], [".manifest.json"]])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")], ids=["gone", "cut"])
def test_a_harmed_file_comes_back_on_a_run_with_nothing_to_do(fleet, names, harm):
    folder = fleet / "published"
    before = (folder / "zone_daily.csv").read_bytes(), carried()
    for name in names:
        harm(folder / name)
    cityflow("run", "trips", "--to", "2024-02-06")
    assert ((folder / "zone_daily.csv").read_bytes(), carried()) == before
    assert published("select sum(trip_count) from zone_daily") == query("select count(*) from validated.trips")


def test_a_program_that_holds_the_copy_open_blocks_nothing(fleet):
    holder = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1]); db.execute('delete from zone_daily'); print(); input()"
    )
    arguments = [sys.executable, "-uc", holder, fleet / "published" / "reports.duckdb"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            cityflow("run", "trips", "--to", "2024-02-07")
        finally:
            process.kill()
    assert published("select sum(trip_count) from zone_daily") == query("select count(*) from validated.trips")


def test_a_failure_leaves_the_old_files_and_the_session_usable(fleet, monkeypatch):
    (fleet / "published" / "tip_rates.csv").unlink()
    before, store = stamps(fleet), open_store(load_settings())
    with store.session():
        with monkeypatch.context() as patch, pytest.raises(CityFlowError):
            patch.setattr(report_files, "write_csv", lambda db, *_: db.execute("select error('no')"))
            publish(store=store)
        assert stamps(fleet) == before
        publish(store=store)
    assert "tip_rates.csv" in stamps(fleet)


def test_an_export_takes_the_place_of_a_csv_and_follows_its_sql(fleet, monkeypatch):
    for number in (1, 2):
        write = partial(lambda rows, db, path: write_csv(db, rows, path), Query(f"select {number} as n"))
        pipeline = replace(TRIPS, exports={"zone_daily.csv": write})
        publish(pipeline)
        assert (fleet / "published" / "zone_daily.csv").read_text() == f"n\n{number}\n"


def test_publishing_reads_no_trips(fleet):
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("delete from cityflow_storage.trips; delete from validated.rejected_trips")
    before = carried()
    (fleet / "published" / "report.html").unlink()
    shutil.rmtree(fleet / "cache" / "page")
    publish()
    assert carried() == before


def test_publishing_month_by_month_gives_what_publishing_whole_does(home, monkeypatch, any_correction):
    def files():
        texts = {each.name: each.read_bytes() for each in (home / "published").glob("*.csv")}
        return texts, [published(f"from {each.name}") for each in REPORTS], carried()

    with monkeypatch.context() as patch:
        patch.setattr(report_files, "LARGE_ROWS", 1)
        for changes in (
            {"2023-02": 7.0, "2023-05": 9.0},
            {"2024-01": 9.0, "2024-06": 8.0},
            {"2024-03": 7.5, "2024-06": 1234.0},
        ):
            for month, fare in changes.items():
                land_trips(daily_trips(month, fare=fare), month)
            load("trips")
            publish()
    by_month = files()
    for folder in ("published", "cache/page"):
        shutil.rmtree(home / folder)
    publish()
    assert files() == by_month


def test_a_view_that_fails_on_later_rows_holds_up_no_other_pipeline(fleet):
    declare_things(fleet, size="item::int", totals=())
    load_things(fleet, "2024-01-01,7,1")
    output = load_things(fleet, "2024-01-01,7,1", "2024-01-02,seven,1", exit_code=1)
    assert "reports.sizes cannot be built" in output and "Stack Trace" not in output
    cityflow("run", "trips", "--to", "2024-02-07")
    assert published("select sum(trip_count) from zone_daily") == query("select count(*) from validated.trips")
    assert published("select size from sizes") == [(7,)]
    assert "sizes.csv" in stamps(fleet)
    assert any(each.startswith("Failed Things") and "reports.sizes cannot be built" in each for each in notices())
    assert "The sheet sizes is left out" in cityflow("report", "--output", fleet.parent / "all.xlsx")
    found = sheets(fleet.parent / "all.xlsx")
    assert "zone_daily" in found and "sizes" not in found and "seven" not in str(found[ABOUT])
    assert "reports.sizes cannot be built" in dict(found[ABOUT])["Failed"] and "sizes" in dict(found[ABOUT])["Left out"]


def test_a_report_that_is_gone_is_no_longer_published(fleet):
    (fleet / "published" / "mine.csv").write_text("kept")
    files, tables = set(stamps(fleet)), published("show tables")
    declaration = declare_things(fleet)
    load_things(fleet, "2024-01-01,a,1")
    assert "sizes.csv" in stamps(fleet)
    declaration.unlink()
    publish()
    assert (set(stamps(fleet)), published("show tables")) == (files, tables)


def test_the_page_follows_an_upgrade_of_its_code(fleet, tmp_path, monkeypatch):
    code = shutil.copytree(publication.CODE, tmp_path / "code")
    monkeypatch.setattr(publication, "CODE", code)
    for name in ("sections.py", "sql/quality.sql", "web/scripts/map.js"):
        before = stamps(fleet)
        (code / name).write_text("")
        publish()
        assert stamps(fleet)["report.html"] != before["report.html"]
