"""What `assets.py` states about the reports, against what their SQL does."""

from pathlib import Path

import pytest

from cityflow_assets.defs.trips import assets
from cityflow_assets.graph.reports import read_model

REPORT_STEPS = [step for step in assets.TRIPS.steps if step.main.schema == "reports"]


@pytest.mark.parametrize("step", REPORT_STEPS, ids=lambda step: step.main.name)
def test_the_stated_dependencies_are_the_tables_that_the_sql_reads(step):
    files = (Path(assets.__file__).parent / "sql" / f"{table.short_name}.sql" for table in step.tables)
    read = {name for file in files for name in read_model(file, "").sql.names}
    assert {table.name for table in step.deps} == read - {table.name for table in step.tables}
