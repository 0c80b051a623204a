"""A file that CityFlow copies in is on disk once, and counts as a landed one would."""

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


def test_a_file_that_an_edit_makes_unreadable_fails_the_run_until_its_copy_is_deleted(home, tmp_path):
    folder.write("pipelines/jobs/defs.yaml", DEFS)
    cityflow("run", "jobs", file := write(tmp_path / "jobs.csv", "day,size", ["2024-01-05,large"]))
    folder.write("pipelines/jobs/defs.yaml", DEFS.replace("date: day,", "date: day, format: json,"))
    (copy,) = copies(home, file)
    assert f"delete {copy}" in cityflow("run", "jobs", exit_code=1)
    copy.unlink()
    cityflow("run", "jobs")
    assert value("select size from validated.jobs") == "large"
