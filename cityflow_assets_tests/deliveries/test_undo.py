import os
import shutil
import signal
from datetime import date
from itertools import islice
from random import Random

import pytest

from cityflow_assets.automation.tlc import _next_months
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.defs.registry import load_graph, pipelines
from cityflow_assets.deliveries.undoing import default_id, last_change
from cityflow_assets.demo.zones import write_zone_lookup
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import deliver, intake, standing, total
from cityflow_assets_tests.deliveries.shops import trade
from cityflow_assets_tests.deliveries.test_shops import SALE, arrives, move_to_a_shuffled_copy
from cityflow_assets_tests.explain.commands import history, orders, run
from cityflow_assets_tests.graph.folder import land, model, source, stale_tables
from cityflow_assets_tests.support import (
    cityflow,
    daily_trips,
    finish,
    land_trips,
    materialize,
    query,
    snapshot,
    spawn,
    value,
)

pytestmark = pytest.mark.usefixtures("unpublished")
SEEDS = int(os.environ.get("UNDO_SEEDS", "2"))
FIRST, CORRECTED = ("05,1,north,100", "05,2,north,5"), ("05,1,north,123", "05,2,north,5")


def last_id(pipeline="retail"):
    return max((each["id"] for each in history(pipeline) if each["id"]), default=0)


def stored_rows():
    """Without the tables that are empty, which a first load also creates."""
    return {name: rows for name, rows in snapshot().items() if rows and name != "raw.payment_types"}


def amount():
    return value("select sum(amount) from reports.store_totals")


def assert_nothing_is_due(pipeline):
    assert not stale_tables()
    assert not whole_plan(load_graph(load_settings()), open_store(load_settings())).due


def rebuilt_from_landing(home, monkeypatch):
    move_to_a_shuffled_copy(home, home.parent / "copy", 0, monkeypatch)
    for models in home.glob("models"):
        shutil.copytree(models, home.parent / "copy" / "models")
    run()
    return stored_rows()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_deliveries_can_be_undone_in_reverse_and_those_undos_too(seed, home, tmp_path):
    def undo(wanted):
        deliver(undo=wanted)
        return last_change(intake().journal).id

    loads = []
    for export, _ in (each for each in trade(seed, days=3) if each[0].is_routine):
        before, known = standing(SALE), last_change(intake().journal)
        file = arrives(export, home / "landing" / "retail" if seed % 2 else tmp_path / "exports")
        deliver(*[] if seed % 2 else [file])
        if (last := last_change(intake().journal)) != known:
            loads.append((last.id, before, standing(SALE)))
    assert len(loads) >= 6
    undos = []
    for number, before, after in reversed(loads):
        undos.append((undo(number), after))
        assert standing(SALE) == before
    for number, after in reversed(undos):
        undo(number)
        assert standing(SALE) == after


def order_files(seed, folder):
    return (arrives(export, folder) for export, _ in trade(seed, days=5) if export.is_routine)


def trip_files(seed, folder):
    random = Random(seed)
    subjects = random.sample([("2024-01", "yellow"), ("2024-01", "green"), ("2024-02", "green")], 3)
    for index, (month, taxi_type) in enumerate([subjects[0], *subjects]):
        days = range(1, 3 + index)  # A correction brings a day that its undo has to leave empty.
        yield land_trips(daily_trips(month, days, fare=random.randrange(1000, 1400) / 100), month, taxi_type, folder)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS - 1))
@pytest.mark.parametrize(
    ("pipeline", "table", "files"), [("retail", "orders", order_files), ("trips", "trips", trip_files)]
)
def test_a_load_and_its_undo_equal_never_having_loaded(pipeline, table, files, seed, home, monkeypatch):
    model("all_rows", f"select source_row % 3 as kind, count(*) as row_count from validated.{table} group by all")
    before, random = {}, Random(seed)
    for index, file in enumerate(islice(files(seed, home.parent / "files"), 3)):
        known = last_id(pipeline)
        run(pipeline, file)
        if (number := last_id(pipeline)) == known:
            continue
        after = stored_rows()
        run(pipeline, undo=number)
        assert stored_rows() == before != after
        if index == 0 or random.random() < 0.5:
            run(pipeline, undo=number + 1)
            assert stored_rows() == (before := after)
    assert_nothing_is_due(pipeline)
    for name in (f"raw.{table}", f"validated.{table}", "reports.all_rows"):
        assert value("select sum(row_change) from meta.history where table_name = ?", name) == len(before[name])
    assert rebuilt_from_landing(home, monkeypatch) == before


@pytest.mark.slow
def test_the_command_takes_back_the_last_change_and_that_lasts(home, published):
    for version in (FIRST, CORRECTED):
        run("retail", file := orders("orders.csv", *version))
    assert "`cityflow undo retail 3` reverses that" in cityflow("undo", "retail")
    assert "north,105.00" in (home / "published" / "store_totals.csv").read_text()
    assert "already undone, by 3" in cityflow("undo", "retail", 2)
    run("retail", file, full_refresh=True)
    assert_nothing_is_due("retail")
    assert amount() == 105
    assert "restored, as correction" in cityflow("undo", "retail")
    assert amount() == 128


@pytest.mark.slow
def test_run_config_undoes_once_however_often_the_run_is_repeated():
    run("retail", orders("orders.csv", *FIRST))
    for _ in range(2):
        assert materialize("group:retail", "2024-01-05", undo={"retail": 1}).success
        assert amount() is None
    assert query("select pipeline, id, undoes, row_change from meta.history where undoes = 1") == [("retail", 2, 1, -2)]
    assert not materialize("group:retail", "2024-01-05", undo={"retial": 2}).success


def test_an_earlier_addition_goes_alone_and_its_copy_in_the_folder_is_not_loaded_instead(home):
    deliver(orders("a.csv", *FIRST), orders("b.csv", "06,3,south,7"))
    shutil.copy(home.parent / "a.csv", home / "landing" / "retail" / "a again.csv")
    deliver()
    deliver(undo=1)
    assert total() == 7


def test_a_choice_of_reading_can_be_undone():
    deliver(orders("a.csv", *FIRST))
    refund = orders("b.csv", "05,1,north,-30")
    assert "is held" in deliver(refund)
    with pytest.raises(CityFlowError, match="never loaded"):
        deliver(undo=2)
    deliver(refund, choice="addition")
    deliver(refund, choice="update")
    assert total() == -25
    with pytest.raises(CityFlowError, match="undo 4 first"):
        deliver(undo=3)
    deliver(undo=4)
    assert total() == 75


def test_after_an_unfinished_undo_no_later_delivery_is_taken_back_by_default():
    deliver(orders("a.csv", *FIRST))
    deliver(undo=1)
    assert [default_id("retail", intake().journal, unfinished) for unfinished in (1, None)] == [1, 2]
    deliver(orders("b.csv", "06,3,south,7"))
    with pytest.raises(CityFlowError, match="Give an id"):
        default_id("retail", intake().journal, 1)


def test_moved_rows_move_back():
    source("tickets", "  key: [k]\n  key_spans_days: true\n")
    for file, day in (("a.csv", "2024-01-31"), ("b.csv", "2024-02-01")):
        land("tickets", f"{day},t1,5", file=file)
        run("tickets")
    run("tickets", undo=2)
    assert query("select day, k from validated.tickets") == [(date(2024, 1, 31), "t1")]


@pytest.mark.parametrize(
    ("gone", "wanted", "cause"),
    [
        (1, 2, r"orders.csv \(1\) is gone, and with it the earlier rows"),
        (2, 2, "so the undo could not be undone"),
        (None, 1, r"orders.csv \(2\) has replaced it"),
        (None, 9, "has no delivery 9"),
    ],
)
def test_what_cannot_be_undone_is_refused_and_changes_nothing(gone, wanted, cause, home):
    for version in (FIRST, CORRECTED):
        deliver(orders("orders.csv", *version))
    journal = intake().journal
    (home / "landing" / "retail" / ".given" / "orders.csv.note").unlink()
    if gone:
        journal.file(journal[gone]).path.unlink()
    with pytest.raises(CityFlowError, match=cause):
        deliver(undo=wanted)
    assert list(intake().journal) == list(journal)


def test_a_delivery_is_not_restored_beside_one_that_has_taken_its_place():
    deliver(orders("a.csv", *FIRST))
    deliver(undo=1)
    deliver(orders("b.csv", *FIRST))
    with pytest.raises(CityFlowError, match=r"overlaps b.csv \(3\), which has been loaded since"):
        deliver(undo=2)
    assert total() == 105


def test_days_whose_rows_were_deleted_cannot_be_undone():
    run("retail", orders("orders.csv", *FIRST, "06,3,north,1"))
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("delete from raw.orders where order_date = '2024-01-05'")
    with pytest.raises(CityFlowError, match="the rows of 2024-01-05 are no longer stored"):
        deliver(undo=1)


@pytest.mark.parametrize("arguments", [("models",), ("retail",), ("nothing",)])
def test_a_pipeline_without_deliveries_says_so(arguments):
    model("one", "select 1 as one")
    assert "Error: " in cityflow("undo", *arguments, exit_code=1)


def test_tlc_is_not_polled_for_a_taxi_type_whose_only_file_was_taken_back(home):
    settings = load_settings()
    trips = pipelines(settings)["trips"]
    files = [land_trips(daily_trips(), taxi_type=each, folder=home.parent) for each in ("yellow", "green")]
    for handover in (Handover(files), Handover(undo=2)):
        trips.deliveries.receive(open_store(settings), handover)
    assert _next_months(trips, settings) == [(date(2024, 2, 1), "yellow")]


@pytest.mark.slow
def test_a_first_zone_lookup_can_be_taken_back(home):
    run("trips", land_trips(daily_trips(), folder=home.parent))
    before = stored_rows()
    run("trips", write_zone_lookup(home.parent))
    assert stored_rows() != before
    run("trips", undo=2)
    assert stored_rows() == before


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["lake"], indirect=True)
def test_a_kill_during_an_undo_loses_nothing_else_and_the_same_command_finishes_it(backend, home):
    """In a lake, where the steps before the kill are already committed."""

    def by_day():
        tables = ("raw.trips", "validated.trips", "reports.zone_daily", "reports.payment_daily")
        sums = "select trip_date, taxi_type, count(*), sum(total_amount) from {} group by all"
        return {(table, *row[:2]): row[2:] for table in tables for row in query(sums.format(table))}

    files = home.parent / "files"
    run("trips", *(land_trips(daily_trips(), taxi_type=each, folder=files) for each in ("green", "yellow")))
    right = by_day()
    run("trips", land_trips(daily_trips(fare=12.0), folder=files))
    wrong = by_day()
    process = spawn("cityflow", "undo", "trips")
    next(line for line in process.stdout if "Building reports" in line)
    process.kill()
    finish(process, -signal.SIGKILL)
    found = by_day()
    assert found.keys() == right.keys()
    assert all(figures in (right[key], wrong[key]) for key, figures in found.items())
    cityflow("undo", "trips")
    assert by_day() == right
    assert [each["undoes"] for each in history("trips") if each["undoes"]] == [3]
