"""A lake that has gone missing is not made anew."""

import re
import shutil
from pathlib import Path

import pytest
from pyarrow.fs import FileType

from cityflow_assets.core.errors import Transient
from cityflow_assets_tests.lake.kept import JANUARY, KEPT, add, units, worker, write
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips

pytestmark = pytest.mark.slow


def remove(lake):
    if isinstance(lake, Path):
        shutil.rmtree(lake)
    else:
        lake.filesystem().delete_dir(f"{lake.bucket}/lake")


def start_anew(message):
    Path(re.search(r"on purpose, delete (.+\.json);", str(message))[1]).unlink()


def test_a_missing_lake_is_made_anew_only_on_purpose(any_lake):
    worker().declare([KEPT])
    write(JANUARY, 1)
    remove(any_lake)
    for use in (units, worker().exists, lambda: worker().ledger([KEPT]), lambda: worker().declare([KEPT])):
        with pytest.raises(Transient, match="has gone missing") as refusal:
            use()
    start_anew(refusal.value)
    worker().declare([KEPT])
    assert units() == []


def test_a_lake_that_goes_missing_in_a_transaction_gets_no_file(any_lake):
    store = worker()
    store.declare([KEPT])
    with pytest.raises(Transient, match="has gone missing"), store.transaction([KEPT], [JANUARY]) as db:
        add(db, JANUARY, 1)
        remove(any_lake)
    assert store.log.objects.filesystem.get_file_info(store.log.objects.root).type == FileType.NotFound


def test_a_lake_that_comes_back_is_used_again(folder_lake, tmp_path):
    store = worker()
    store.declare([KEPT])
    write(JANUARY, 1, store)
    folder_lake.rename(tmp_path / "away")
    folder_lake.mkdir()  # As a mount point is left.
    with pytest.raises(Transient, match="has gone missing"):
        write(JANUARY, 2, store)
    folder_lake.rmdir()
    (tmp_path / "away").rename(folder_lake)
    write(JANUARY, 3, store)
    assert units() == [1, 3]


def test_a_missing_link_to_the_lake_is_no_new_url(folder_lake, tmp_path):
    (tmp_path / "disk").mkdir()
    folder_lake.symlink_to(tmp_path / "disk")
    worker().declare([KEPT])
    folder_lake.unlink()
    with pytest.raises(Transient, match="has gone missing"):
        worker().declare([KEPT])


def test_a_lake_that_another_machine_made_anew_is_used_only_on_purpose(folder_lake, tmp_path, monkeypatch):
    running = worker()
    running.declare([KEPT])
    remove(folder_lake)
    with monkeypatch.context() as other_machine:
        other_machine.setenv("CITYFLOW_HOME", str(tmp_path / "other"))
        worker().declare([KEPT])
        write(JANUARY, 2)
    for store in (running, worker()):
        with pytest.raises(Transient, match="is not the one that this data folder has used") as refusal:
            store.exists()
    start_anew(refusal.value)
    write(JANUARY, 3, running)
    assert units() == [2, 3]


def test_a_new_url_starts_a_new_lake_and_the_old_one_is_still_known(folder_lake, monkeypatch):
    worker().declare([KEPT])
    remove(folder_lake)
    monkeypatch.setenv("CITYFLOW_LAKE__URL", "second")
    worker().declare([KEPT])
    assert units() == []
    monkeypatch.setenv("CITYFLOW_LAKE__URL", f"{folder_lake}/")
    with pytest.raises(Transient, match="has gone missing"):
        units()


def test_a_run_stops_and_the_published_reports_stay(trips_lake, home, tmp_path, monkeypatch):
    monkeypatch.setenv("CITYFLOW_LAKE__SHARED_LANDING", "true")
    published = {file: file.read_bytes() for file in (home / "published").iterdir()}
    remove(trips_lake)
    february = land_trips(daily_trips("2024-02"), "2024-02", folder=tmp_path)
    for command in (["run", "trips", february], ["status"], ["report"], ["lake", "vacuum"]):
        assert "has gone missing" in cityflow(*command, exit_code=1)
    assert {file: file.read_bytes() for file in (home / "published").iterdir()} == published
    assert not trips_lake.exists()
