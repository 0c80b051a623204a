"""Models that read the tables of Python assets."""

import dagster as dg
import pyarrow as pa
import pytest

from cityflow_assets import Column, Table, checks, cityflow_defs, find_table, table_asset
from cityflow_assets.core.settings import load_settings
from cityflow_assets.store.frames import WHOLE_TABLE, write_frame
from cityflow_assets.stores import open_store
from cityflow_assets_tests.graph.folder import build, land, mistakes, model, shipped, source, stale_tables
from cityflow_assets_tests.support import cityflow, materialize, query

pytestmark = pytest.mark.usefixtures("unpublished")


@pytest.fixture(autouse=True)
def one_row():
    shipped()
    source("m")
    land("m", "2024-01-01,a,5")


def write_targets(**columns):
    key, store = ["sales", "CRM", "targets"], open_store(load_settings())
    write_frame(store, "crm.targets", pa.table(columns), WHOLE_TABLE, "run", asset_key=key, allow_empty=False)


def test_a_model_waits_for_a_python_asset_and_is_stale_when_its_rows_or_columns_change():
    model("gap", "select day, t.* exclude (k), v from validated.m join crm.targets as t using (k)", day="day")
    assert "gap.sql, line 4: There is no table crm.targets. If a Python asset writes it" in build(fails=True)
    write_targets(k=["a", "b"], target=[7, 8])
    build()
    write_targets(k=["b", "a"], target=[8, 7])
    assert not stale_tables()
    write_targets(k=["a", "b"], target=[8, 7])
    assert stale_tables() == {"reports.gap"} and "crm.targets" in cityflow("run", "--dry-run")
    write_targets(k=["a"], target=[9], Note=["new"])
    build()
    assert query("select target, note from reports.gap") == [(9, "new")]
    assert "crm.targets is written by a Python asset" in (traced := cityflow("trace", "reports.gap"))
    assert "stale" not in traced
    node = cityflow_defs().resolve_asset_graph().get(dg.AssetKey(["reports", "gap"]))
    assert dg.AssetKey(["sales", "CRM", "targets"]) in node.parent_keys


def test_the_table_of_a_model_whose_file_is_gone_is_no_input():
    old = model("old", "from validated.m")
    model("new", "from reports.old")
    build()
    old.unlink()
    assert "There is no table reports.old" in mistakes()


@pytest.mark.slow
def test_one_run_builds_a_new_python_asset_and_its_readers_and_a_failed_table_asset_stops_a_model():
    values, columns = [1], (Column("v", "BIGINT", ""),)
    build()
    model("first", "from crm.targets")
    model("last", "select v + 1 as v from reports.doubled")

    @dg.asset(key=["crm", "targets"], io_manager_key="warehouse")
    def targets():
        return pa.table({"v": values})

    doubled_table = Table("reports.doubled", "", columns, checks=(checks.non_negative("v"),))

    @table_asset(doubled_table, group="mine", inputs={"rows": find_table("reports.first")})
    def doubled(rows: pa.Table):
        return pa.table({"v": [2 * each for each in rows["v"].to_pylist()]})

    def run(selection):
        definitions = dg.Definitions.merge(cityflow_defs(), dg.Definitions([targets, doubled]))
        return materialize(selection, definitions=definitions).success

    assert run("crm/targets*") and query("from reports.last") == [(3,)]
    values[0] = 2
    assert run("*reports/doubled") and stale_tables() == {"reports.last"}
    values[0] = -1
    assert not run("*reports/doubled")
    assert "reports.last is not built, since reports.doubled has failed" in build(fails=True)


def test_a_published_view_is_out_of_date_only_when_a_python_asset_stores_other_rows(home, published):
    model("shown", "from crm.targets", view=True)
    for target in (7, 8):
        write_targets(target=[target])
        cityflow("run")
        write_targets(target=[target])
        cityflow("status", "--check")
        assert (home / "published/shown.csv").read_text().split() == ["target", str(target)]


@pytest.mark.parametrize("header", [{}, {"day": "day"}, {"view": True}])
def test_a_model_does_not_take_the_place_of_a_python_assets_table(home, published, header):
    store, rows = open_store(load_settings()), pa.table({"note": ["only here"]})
    write_frame(store, "reports.own", rows, WHOLE_TABLE, "run", asset_key=["reports", "own"], allow_empty=False)
    model("own", "select day, v from validated.m", **header)
    model("other", "from validated.m")
    model("reader", "from reports.own")
    assert "a Python asset has written reports.own" in cityflow("run", exit_code=1)
    assert query("from reports.own") == [("only here",)]
    assert [file.name for file in home.glob("published/*.csv")] == ["other.csv"]
    cityflow("drop", "reports.own", "--yes")
    cityflow("run")
    assert query("select v from reports.reader") == [(5,)]
