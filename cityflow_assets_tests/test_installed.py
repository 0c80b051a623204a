"""The package as users install it. automation/test_daemon.py runs `cityflow ui` from it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cityflow_assets_tests.support import files_in

pytestmark = pytest.mark.slow
# Other tools carry DuckDB 1.4. `make test-slow` installs it beside the current one.
OLDER_DUCKDB = Path(sys.prefix, "duckdb-1.4")
DIGESTS = """
import duckdb, sys
with duckdb.connect(sys.argv[1], read_only=True) as db:
    names = db.sql("select table_schema || '.' || table_name from information_schema.tables order by 1").fetchall()
    for (name,) in names:
        print(name, db.sql(f"select count(*), count(columns(*)) from (from {name} limit 1000000)").fetchall())
"""


def test_a_wheel_runs_the_demo_from_another_folder_and_duckdb_1_4_reads_every_table(installed, tmp_path, home):
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(installed)}}
    where = "import cityflow_assets; print(cityflow_assets.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], text=True, **elsewhere).startswith(str(installed))
    before = files_in(installed)
    subprocess.run([installed / "bin" / "cityflow", "demo"], check=True, **elsewhere)
    assert (home / "demo" / "published" / "report.html").exists()
    assert files_in(installed) == before

    if not OLDER_DUCKDB.exists():
        pytest.skip("DuckDB 1.4 is not installed")
    for file in (home / "demo/warehouse.duckdb", home / "demo/published/reports.duckdb"):
        current, older = (
            subprocess.check_output([sys.executable, "-c", DIGESTS, file], env=os.environ | extra, text=True)
            for extra in ({}, {"PYTHONPATH": str(OLDER_DUCKDB)})
        )
        assert older == current and "zone_daily" in current
