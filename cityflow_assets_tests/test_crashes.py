import pickle
import random
import resource
import shutil
import signal
import time
from datetime import date

import dagster as dg
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.trips import write_month
from cityflow_assets.instance import open_instance
from cityflow_assets_tests.support import cityflow, finish, query, spawn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
TABLES = ("raw.trips", "validated.trips", "validated.rejected_trips", "reports.zone_daily", "reports.payment_daily")


def day_sums():
    sums = "select trip_date, count(*), sum(total_amount) from {} group by 1"
    return {(table, day): figures for table in TABLES for day, *figures in query(sums.format(table))}


def store_a_month_and_replace_its_file():
    home, versions = load_settings().home, []
    for seed in (2, 1):
        file = write_month(home / f"version {seed}", "yellow", date(2024, 1, 1), 150_000, seed)
        cityflow("run", "trips", file)
        versions.append(day_sums())
    shutil.copy(home / "version 2" / file.name, home / "landing" / "trips")
    (home / "figures").write_bytes(pickle.dumps(versions[::-1]))


@pytest.fixture
def reload(start_from):
    """A stored month whose file has just been replaced, and each day's figures before and after."""
    return pickle.loads((start_from(store_a_month_and_replace_its_file) / "figures").read_bytes())


def assert_whole_then_mended(old, new, home):
    found = day_sums()
    assert found.keys() == old.keys()
    assert all(figures in (old[key], new[key]) for key, figures in found.items())
    together = [found[table, date(2024, 1, 9)] == new[table, date(2024, 1, 9)] for table in TABLES[1:3]]
    assert together[0] == together[1]
    cityflow("run", "trips", dagster=True)
    assert day_sums() == new
    with open_instance(home / "dagster") as instance:
        assert not instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))


def stopped_while(table, signal_number, seed):
    run = spawn("cityflow", "run", "trips")
    next(line for line in run.stdout if f"Building {table}" in line)
    time.sleep(random.Random(seed).uniform(0, 0.1))
    run.send_signal(signal_number)
    return run


@pytest.mark.parametrize(("seed", "table"), [(0, "raw.trips"), (1, "validated.trips"), (2, "reports.zone_daily")])
def test_after_a_kill_every_day_is_whole_and_the_next_run_needs_no_clean_up(seed, table, reload, home):
    finish(stopped_while(table, signal.SIGKILL, seed), -signal.SIGKILL)
    assert_whole_then_mended(*reload, home)


@pytest.mark.parametrize("table", ["raw.trips", "validated.trips"])
def test_ctrl_c_ends_the_run_with_a_sentence(table, reload, home):
    output = finish(stopped_while(table, signal.SIGINT, 0), 130)
    assert "Interrupted" in output
    assert "Traceback" not in output
    assert_whole_then_mended(*reload, home)


def test_a_full_disk_is_named_and_loses_nothing(reload, home):
    limit = 6_000_000  # Too small for the warehouse, and enough for Dagster's own files.
    run = spawn(
        "cityflow", "run", "trips", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    output = finish(run, 1)
    assert "is full" in output
    assert "Traceback" not in output
    assert_whole_then_mended(*reload, home)
