"""The journal only grows, and those of earlier releases lead to the same rows."""

import shutil
from itertools import pairwise

import pytest

from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets_tests.deliveries.desk import WITH_IDS, deliver, intake, standing, total, write
from cityflow_assets_tests.graph import folder
from cityflow_assets_tests.releases import release
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, value

# It runs in an earlier release, with the modules that that had.
DELIVER = """
import sys
from pathlib import Path
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.steps import Handover

settings = load_settings()
for file, _, choice in (each.partition("=") for each in sys.argv[1:]):
    pipelines(settings)["retail"].receive(open_store(settings), Handover([Path(file)], choice=choice or None))
"""


def test_each_decision_is_appended(give, home):
    texts = []
    for decide in (
        lambda: give("a.csv: 5,1,n,10 5,2,n,20"),
        lambda: give("b.csv: 5,1,n,-5"),
        lambda: deliver(choice="update"),
        lambda: deliver(undo=2),
        lambda: give("a.csv: 5,1,n,10 5,2,n,21"),
    ):
        decide()
        texts.append((home / "landing" / "retail" / JOURNAL).read_text())
    assert all(later.startswith(earlier) and later != earlier for earlier, later in pairwise(texts))


@pytest.mark.slow
@pytest.mark.parametrize("commit", ["4dfce99", "51aa625"], ids=["format 2", "format 3"])
def test_an_earlier_journal_leads_to_the_same_rows_holds_and_undos(commit, tmp_path):
    def file(name, lines):
        return str(write(tmp_path / name, WITH_IDS, [f"2024-01-0{line}" for line in lines.split()]))

    first, fix = file("a.csv", "4,9,n,64 5,1,n,1 5,2,n,20 5,3,n,40"), file("b.csv", "5,1,n,2 5,2,n,20 5,3,n,40")
    wrong, refund, held = file("c.csv", "6,4,n,999"), file("d.csv", "4,9,n,-4"), file("e.csv", "5,3,n,-8")
    old = release(commit, tmp_path)
    arguments = first, refund, fix, wrong, f"{wrong}=mistake", f"{refund}=addition", held
    assert old(*arguments, script=DELIVER).returncode == 0
    assert [each.name for each in intake().journal if each.counts] == ["a.csv", "b.csv", "d.csv"] and total() == 122
    (hold,) = intake().survey().held
    assert "e.csv is held" in hold and "Days at stake: 2024-01-05" in hold
    assert deliver(wrong) == deliver(undo=3) == deliver(held, choice="addition") == "" and total() == 113
    assert "a newer CityFlow wrote it" in old(first, script=DELIVER).stderr


@pytest.mark.slow
def test_a_folder_of_format_3_has_nothing_to_rebuild_and_its_pruned_days_stay_closed(tmp_path, unpublished):
    folder.source("m", "  key: [k]\n")
    for day in ("01-31", "02-01"):
        folder.land("m", f"2024-{day},a,1", file=f"{day}.csv")
    folder.write("lookups/names.csv", "k,name\na,Ann\n")
    land_trips(daily_trips())
    old = release("51aa625", tmp_path)
    assert old("run").returncode == old("prune", "m", "--before", "2024-02-01", "--yes").returncode == 0
    loads = "select max(loaded_at) from meta.loads where table_name in ('raw.m', 'raw.trips', 'lookups.names')"
    before = value(loads)
    cityflow("run")
    assert value(loads) == before and standing("day(day)", "m") == {(1,): 1}
    folder.land("m", "2024-01-31,b,2", file="late.csv")
    assert "which are pruned" in deliver(pipeline="m")


def test_pruned_days_stay_closed_when_the_journal_is_lost(give, home, unpublished):
    give("a.csv: 31,1,n,100")
    give("b.csv: 02-01,2,n,5")
    cityflow("run", "retail")
    cityflow("prune", "retail", "--before", "2024-02-01", "--yes")
    shutil.rmtree(home / "landing")
    cityflow("run", "retail", "--full-refresh")
    assert value("select sum(amount) from reports.store_daily") == 105
    assert "which are pruned" in give("c.csv: 31,3,n,1")
