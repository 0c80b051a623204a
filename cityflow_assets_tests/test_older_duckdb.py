"""Other tools carry DuckDB 1.4. `make test-slow` installs it beside the current one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cityflow_assets_tests.support import cityflow

OLDER_DUCKDB = Path(sys.prefix, "duckdb-1.4")
DIGESTS = """
import duckdb, sys
with duckdb.connect(sys.argv[1], read_only=True) as db:
    names = db.sql("select table_schema || '.' || table_name from information_schema.tables order by 1").fetchall()
    for (name,) in names:
        print(name, db.sql(f"select count(*), count(columns(*)) from (from {name} limit 1000000)").fetchall())
"""


@pytest.mark.slow
@pytest.mark.skipif(not OLDER_DUCKDB.exists(), reason="DuckDB 1.4 is not installed")
def test_duckdb_1_4_reads_every_table_and_view(home):
    cityflow("demo")
    for file in (home / "demo/warehouse.duckdb", home / "demo/published/reports.duckdb"):
        current, older = (
            subprocess.check_output([sys.executable, "-c", DIGESTS, file], env=os.environ | extra, text=True)
            for extra in ({}, {"PYTHONPATH": str(OLDER_DUCKDB)})
        )
        assert older == current and "zone_daily" in current
