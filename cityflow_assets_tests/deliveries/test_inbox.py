"""An inbox is read, and never written."""

import shutil

import pytest

from cityflow_assets.automation.dispatch import file_states
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.deliveries.landing import folder as landing
from cityflow_assets.store.objects import Bucket
from cityflow_assets_tests.deliveries.desk import WITH_IDS, deliver, intake, total, write
from cityflow_assets_tests.graph import folder
from cityflow_assets_tests.s3_server import s3  # noqa: F401
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, value


@pytest.fixture
def share(tmp_path, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__INBOX", str(tmp_path / "share"))
    write(tmp_path / "share" / "2024" / "old.csv", WITH_IDS, ["2024-01-05,1,north,100"])
    return tmp_path / "share"


def state(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.mark.slow
def test_it_is_loaded_watched_and_left_alone_by_a_choice_and_a_prune(share, unpublished):
    refund = write(share / "refund.csv", WITH_IDS, ["2024-01-05,1,north,-30"])
    write(share / "new.csv", WITH_IDS, ["2024-02-05,2,north,5"])
    before = state(share)
    assert f"{refund} --as addition" in cityflow("run", "retail", exit_code=1)
    cityflow("run", "retail", refund, "--as", "addition")
    cityflow("prune", "retail", "--before", "2024-02-01", "--yes")
    assert "nothing to do" in cityflow("run", "retail")
    assert value("select amount from reports.store_totals") == 75 and state(share) == before
    assert "inbox/new.csv" in file_states(load_settings(), pipelines(load_settings())["retail"])


def test_one_that_is_gone_is_an_error_and_keeps_its_rows_and_holds(share):
    write(share / "refund.csv", WITH_IDS, ["2024-01-05,1,north,-30"])
    deliver()
    shutil.rmtree(share)
    assert f"{share} cannot be read" in deliver() and total() == 100 and len(intake().survey().held) == 1


def test_one_within_the_landing_folder_is_refused(home, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__INBOX", "landing/retail/share")
    with pytest.raises(CityFlowError, match="must lie outside"):
        deliver()


def test_a_source_can_declare_one(tmp_path):
    folder.source("m", f"  inbox: {tmp_path / 'share'}\n")
    write(tmp_path / "share" / "a.csv", "day,k,v", ["2024-01-05,a,1"])
    assert not deliver(pipeline="m") and [each.name for each in intake("m").journal] == ["inbox/a.csv"]


@pytest.mark.slow
def test_pruned_trips_are_not_loaded_from_it_again(tmp_path, monkeypatch, unpublished):
    monkeypatch.setenv("CITYFLOW_TRIPS__INBOX", str(tmp_path / "share"))
    files = [land_trips(daily_trips(month), month, folder=tmp_path / "share") for month in ("2024-01", "2024-02")]
    cityflow("run", "trips")
    cityflow("prune", "trips", "--before", "2024-02-01", "--yes")
    cityflow("run", "trips")
    assert value("select min(month(trip_date)) from raw.trips") == 2 and all(each.exists() for each in files)
    cityflow("run", "trips", shutil.copy(files[0], tmp_path), "--as", "correction")
    assert value("select min(month(trip_date)) from raw.trips") == 1


def test_a_bucket_is_listed_in_pages_and_only_new_files_are_read(s3, monkeypatch):  # noqa: F811
    def upload(name, line):
        with bucket.open_output_stream(f"{s3.bucket}/in/{name}") as file:
            file.write(f"{WITH_IDS}\n{line}\n".encode())

    def listed():
        from pyarrow.fs import FileSelector

        return {each.path: each.mtime for each in bucket.get_file_info(FileSelector(s3.bucket, recursive=True))}

    access = {"ENDPOINT": s3.endpoint, "ACCESS_KEY_ID": s3.access_key, "SECRET_ACCESS_KEY": s3.secret_key}
    for name, setting in access.items():
        monkeypatch.setenv(f"CITYFLOW_INBOXES__{name}", setting)
    monkeypatch.setenv("CITYFLOW_RETAIL__INBOX", f"s3://{s3.bucket}/in")
    monkeypatch.setattr(landing, "CLOCK_TICK_SECONDS", -1)
    assert deliver() == ""
    bucket, read, local = s3.filesystem(), [], Bucket.local
    monkeypatch.setattr(Bucket, "local", lambda self, name, to: read.append(name) or local(self, name, to))
    from moto.s3.models import s3_backends

    for number in range(1001):  # A page has 1,000. These come first, and are unfinished.
        next(iter(s3_backends.values()))["aws"].put_object(s3.bucket, f"in/{number}.part", b"")
    upload("a.csv", "2024-01-05,1,north,100")
    assert deliver() == "" and total() == 100
    upload("b/c.csv", "2024-01-06,2,north,5")
    read.clear()
    before = listed()
    assert deliver() == "" and total() == 105 and set(read) == {"in/b/c.csv"} and listed() == before
    monkeypatch.setenv("CITYFLOW_RETAIL__INBOX", "s3://no-such-bucket/in")
    assert "The inbox at s3://no-such-bucket cannot be used" in deliver() and total() == 105
