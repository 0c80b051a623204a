"""What a run says of the files that it has read."""

import pytest

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.deliveries.rows.parsing import layout_of
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets_tests.publish.pages import carried
from cityflow_assets_tests.reader.shipped import written
from cityflow_assets_tests.reader.test_reader_exports import SHOPIFY
from cityflow_assets_tests.support import cityflow, query


def test_rejects_are_counted_by_cause_and_apart_from_lines_that_do_not_count(tmp_path, home):
    bad = [f"#{n},paid,,USD,1,about {n},2024-06-01 09:00:00 -0700,1,1,,{n}" for n in range(10, 30)]
    old = "#3,paid,,USD,1,1,1999-01-01 09:00:00 -0700,1,1,,3"
    output = cityflow("run", "retail", written(tmp_path / "a.csv", *SHOPIFY, *bad, old))
    assert "24 rows read, 2 kept, 21 rejected, 1 not counted." in output
    assert "amount is not a number: 20 (first at a.csv line 5), such as 'about 10', 'about 11', 'about 12'" in output
    assert "the date is not a day from 2009-01-01 through today: 1 (a.csv line 25): 1999-01-01" in output
    assert "not counted: a further line of its order: 1 (a.csv line 3)" in output
    assert query("select store, amount from reports.store_totals order by 1") == [("Market", 5), ("web", 30)]
    page = str(carried())
    assert "'amount is not a number', 0, 0, 20, 0" in page and "its order', 0, 0, 0, 1" in page
    assert "about 10" not in page + (home / "published/report.html").read_text()


def test_a_folder_that_cannot_be_published_to_is_named_and_the_next_run_publishes(tmp_path, home):
    home.mkdir()
    (home / "published").touch()
    output = cityflow("run", "retail", written(tmp_path / "a.csv", *SHOPIFY), exit_code=1)
    assert f"cannot be published to {home / 'published'}" in output and "Traceback" not in output
    (home / "published").unlink()
    cityflow("run", "retail")
    assert "web,30.00" in (home / "published/store_totals.csv").read_text()


def test_a_source_of_ones_own_has_a_section(home):
    (home / "pipelines/meters").mkdir(parents=True)
    (home / "pipelines/meters/defs.yaml").touch()
    written(home / "cityflow.toml", "[meters]", 'time_zone = "Asia/Tokyo"', "[meters.columns]", 'meter = "Zähler"')
    spec = SourceSpec(name="meters", columns=[{"name": "meter"}], time_zone="Europe/Oslo", decimal_mark=",")
    layout = layout_of(spec, load_settings())
    assert (layout.time_zone, layout.decimal_mark, layout.fields[0].header) == ("Asia/Tokyo", ",", "Zähler")


@pytest.mark.parametrize("zone", ["Pacific", "../x", "America"])
def test_a_time_zone_must_exist(home, zone):
    home.mkdir()
    written(home / "cityflow.toml", "[events]", f'time_zone = "{zone}"')
    with pytest.raises(CityFlowError, match=r"events\.time_zone is not valid"):
        load_settings()
