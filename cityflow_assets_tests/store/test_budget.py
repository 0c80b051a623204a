import subprocess
import sys
from datetime import date

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.demo.trips import write_month
from cityflow_assets.store import connections as engine
from cityflow_assets.store.connections import Budget, budget_of
from cityflow_assets_tests.support import BIN, query

GB = 10**9


@pytest.mark.parametrize(
    ("cores", "gigabytes", "settings", "threads", "megabytes", "months"),
    [
        (1, 8, {}, 1, 500, 2),
        (2, 8, {}, 2, 500, 2),
        (16, 32, {}, 16, 4000, 8),
        (16, 2, {}, 8, 1000, 2),
        (16, 32, {"memory_limit": "500MB"}, 4, 500, 2),
        (16, 32, {"threads": 4}, 4, 1000, 2),
        (2, 0.1, {}, 1, 100, 2),
    ],
)
def test_the_budget_follows_the_machine(monkeypatch, cores, gigabytes, settings, threads, megabytes, months):
    monkeypatch.setattr(engine, "_machine", lambda: Budget(cores, int(gigabytes * GB)))
    found = budget_of(load_settings(**settings))
    assert (*found, found.months_at_once) == (threads, megabytes * 10**6, months)


# Through a small process, since a child's peak starts at its parent's size.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
def test_sixteen_threads_give_the_same_rows_within_their_budget(tmp_path, monkeypatch):
    files = [write_month(tmp_path / "files", "yellow", date(2024, month, 1), 150_000) for month in range(1, 10)]
    tables, digests = ("raw.trips", "validated.trips", "validated.rejected_trips", "reports.payment_daily"), []
    for threads in (1, 16):
        monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / str(threads)))
        monkeypatch.setenv("CITYFLOW_THREADS", str(threads))
        command = [sys.executable, "-c", PEAK_MEMORY, BIN / "cityflow", "run", "trips", *files]
        peak = int(subprocess.check_output(command).split()[-1]) * (1 if sys.platform == "darwin" else 1024)
        # Python, Dagster and Arrow are outside DuckDB's limit.
        assert peak < budget_of(load_settings()).memory + 0.5 * GB
        digests.append([query(f"select count(*), sum(hash(each)) from {table} as each") for table in tables])
    assert digests[0] == digests[1]
