"""A file that CityFlow copies in is on disk once, and counts as a landed one would."""

import shutil

import duckdb
import pytest

from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets_tests.deliveries.desk import WITH_IDS, deliver, intake, total, write
from cityflow_assets_tests.graph import folder
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, value

pytestmark = pytest.mark.usefixtures("unpublished")
DEFS = """\
type: cityflow_assets.components.FileSource
attributes: {name: jobs, date: day, columns: [{name: day, type: DATE}, {name: size}]}
"""


def copies(home, file):
    return [each for each in home.rglob("*") if each.is_file() and each.read_bytes() == file.read_bytes()]


def test_a_file_is_kept_once(home, tmp_path):
    orders = write(tmp_path / "out" / "orders.csv", WITH_IDS, ["2024-01-05,1,north,10"])
    given = land_trips(daily_trips("2024-01"), "2024-01", folder=tmp_path / "out")
    cityflow("run", "retail", orders)
    cityflow("run", "trips", given)
    assert [len(copies(home, each)) for each in (orders, given)] == [1, 1]


def test_a_file_replaces_a_landed_one_of_its_name(home, tmp_path):
    landed = write(home / "landing/retail/orders.csv", WITH_IDS, ["2024-01-05,1,north,10"])
    assert not deliver()
    assert not deliver(mended := write(tmp_path / "orders.csv", WITH_IDS, ["2024-01-05,1,north,11"]))
    assert (landed.read_text(), deliver(), total()) == (mended.read_text(), "", 11)


def test_a_file_that_is_given_again_does_not_undo_its_correction(tmp_path):
    rows = ["2024-01-05,1,north,10", "2024-01-05,2,north,10"]
    first = write(tmp_path / "a.csv", WITH_IDS, [*rows, "2024-01-05,3,north,10"])
    fixed = write(tmp_path / "b.csv", WITH_IDS, [*rows, "2024-01-05,3,north,11"])
    assert [deliver(each) for each in (first, fixed, first)] == ["", "", ""]
    assert (total(), len(list(intake().journal))) == (31, 2)


def test_a_lost_journal_finds_the_kept_copy(home, tmp_path):
    cityflow("run", "retail", write(tmp_path / "a.csv", WITH_IDS, ["2024-01-05,1,north,10"]))
    (home / "landing/retail" / JOURNAL).unlink()
    cityflow("run", "retail")
    (home / "warehouse.duckdb").unlink()
    cityflow("run", "retail")
    assert value("select sum(amount) from validated.orders") == 10


def test_a_file_that_an_edit_makes_unreadable_fails_the_run_until_it_is_deleted(home, tmp_path):
    folder.write("pipelines/jobs/defs.yaml", DEFS)
    cityflow("run", "jobs", write(tmp_path / "jobs.csv", "day,size", ["2024-01-05,large"]))
    folder.write("pipelines/jobs/defs.yaml", DEFS.replace("date: day,", "date: day, format: json,"))
    given = home / "landing/jobs/.given/jobs.csv.note"
    assert f"delete {given}." in cityflow("run", "jobs", exit_code=1)
    given.unlink()
    cityflow("run", "jobs")
    assert value("select size from validated.jobs") == "large"


def test_a_file_that_was_undone_stays_so_when_it_is_landed(home, tmp_path):
    file = write(tmp_path / "a.csv", WITH_IDS, ["2024-01-05,1,north,10"])
    assert not deliver(file) + deliver(undo=1)
    shutil.copy(file, home / "landing/retail")
    assert not deliver()
    assert [each.reading for each in intake().journal] == ["mistake"]


def test_a_deleted_landed_file_that_a_file_has_corrected_is_held_when_it_comes_back(home, tmp_path):
    rows = ["2024-01-05,1,north,10", "2024-01-05,2,north,10"]
    landed = write(home / "landing/retail/a.csv", WITH_IDS, [*rows, "2024-01-05,3,north,10"])
    assert not deliver()
    first = landed.rename(tmp_path / "a.csv")
    assert not deliver(write(tmp_path / "new" / "a.csv", WITH_IDS, [*rows, "2024-01-05,3,north,11"]))
    assert "a.csv is held" in deliver(first)
    assert total() == 31


def test_a_given_file_does_not_come_back_when_its_namesake_is_deleted(home, tmp_path):
    rows = ["2024-01-05,1,north,10", "2024-01-05,2,north,10"]
    assert not deliver(write(tmp_path / "a.csv", WITH_IDS, [*rows, "2024-01-05,3,north,10"]))
    landed = write(home / "landing/retail/a.csv", WITH_IDS, [*rows, "2024-01-05,3,north,11"])
    assert not deliver()
    landed.unlink()
    assert (deliver(), total(), len(list(intake().journal))) == ("", 31, 2)
    assert (deliver(undo=2), total()) == ("", 30)


def test_a_backup_that_is_copied_over_the_folder_changes_no_kept_copy(home, tmp_path):
    assert not deliver(write(tmp_path / "1" / "a.csv", WITH_IDS, ["2024-01-01,1,north,10"]))
    backup = shutil.copytree(home / "landing", tmp_path / "backup")
    assert not deliver(later := write(tmp_path / "2" / "a.csv", WITH_IDS, ["2024-01-02,2,north,500"]))
    shutil.copytree(backup, home / "landing", dirs_exist_ok=True)
    assert not deliver(later)
    shutil.rmtree(home / "cache")
    assert total() == 510


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_lost_journal_undoes_no_correction(is_overwritten, home, tmp_path):
    def export(name, days, amount):
        lines = [
            f"2024-01-0{day},{day}{id},north,{amount if id == day == 2 else 10}" for day in days for id in range(9)
        ]
        return write(tmp_path / str(amount) / name, WITH_IDS, lines)

    cityflow("run", "retail", export("a.csv", [1, 2, 3], 10))
    cityflow("run", "retail", export("a.csv" if is_overwritten else "b.csv", [2], 15))
    (home / "landing/retail" / JOURNAL).unlink()
    output = cityflow("run", "retail", exit_code=0 if is_overwritten else 1)
    assert is_overwritten or "a.csv is held, and changes nothing: it is older than b.csv" in output
    assert value("select sum(amount) from validated.orders") == 275


def test_a_lost_journal_asks_nothing_about_files_that_agree(home, tmp_path):
    for name, days in (("a.csv", (2, 3)), ("b.csv", (1, 2))):
        lines = [f"2024-01-0{day},{day}{id},north,10" for day in days for id in range(9)]
        cityflow("run", "retail", write(tmp_path / name, WITH_IDS, lines))
    (home / "landing/retail" / JOURNAL).unlink()
    cityflow("run", "retail")
    assert value("select sum(amount) from validated.orders") == 270


def test_given_months_are_rebuilt_without_journal_and_warehouse(home, tmp_path):
    cityflow("run", "trips", land_trips(daily_trips(), folder=tmp_path))
    stored = value("select count(*) from raw.trips")
    (home / "landing/trips" / JOURNAL).unlink()
    assert "nothing to do" in cityflow("run", "trips")
    (home / "warehouse.duckdb").unlink()
    (home / "landing/trips" / JOURNAL).unlink()
    shutil.rmtree(home / "cache")
    cityflow("run", "trips")
    assert value("select count(*) from raw.trips") == stored > 0


def test_a_month_that_was_given_as_parquet_outranks_a_csv_file_until_it_is_deleted(home, tmp_path):
    def loaded():
        return [each.name for each in intake("trips").journal if each.counts][-1]

    parquet = land_trips(daily_trips(), folder=tmp_path)
    assert not deliver(parquet, pipeline="trips")
    csv, given = parquet.with_suffix(".csv"), home / "landing/trips/.given" / f"{parquet.name}.note"
    duckdb.read_parquet(str(parquet)).write_csv(str(csv))
    assert f"would give way to {parquet.name}; delete {given} first" in deliver(csv, pipeline="trips")
    shutil.copy(csv, home / "landing/trips")
    duckdb.read_csv(str(csv)).write_parquet(str(parquet), compression="gzip")
    assert not deliver(parquet, pipeline="trips") + deliver(undo=2, pipeline="trips")
    assert loaded() == parquet.name
    (home / "landing/trips" / JOURNAL).unlink()
    assert loaded() == parquet.name
    given.unlink()
    assert loaded() == csv.name
