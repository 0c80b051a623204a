import os
import shutil
from collections import Counter
from random import Random

import pytest

from cityflow_assets_tests.deliveries.desk import deliver, standing
from cityflow_assets_tests.deliveries.shops import ordinary_month, trade
from cityflow_assets_tests.support import cityflow, query, snapshot

SALE = "order_date, lower(store), amount"
SEEDS = range(int(os.environ.get("SHOP_SEEDS", "0"))) or (0, 5, 8, 19)
"""These four draw each routine with and without ids."""


def arrives(export, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / export.name).write_bytes(export.text.encode())
    return folder / export.name


def move_to_a_shuffled_copy(home, new_home, seed, monkeypatch):
    """Only the landing folder, with its files made in any order and with any times."""
    random, files = Random(seed), sorted(path for path in (home / "landing").rglob("*") if path.is_file())
    for file in random.sample(files, len(files)):
        copy = new_home / file.relative_to(home)
        copy.parent.mkdir(parents=True, exist_ok=True)
        os.utime(shutil.copyfile(file, copy), (random.randrange(10**9),) * 2)
    monkeypatch.setenv("CITYFLOW_HOME", str(new_home))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SEEDS[1:])])
def test_each_delivery_ends_in_the_true_sales_or_is_held(seed, home, tmp_path, monkeypatch):
    through_the_folder = seed % 2
    for export, truth in trade(seed, days=6):
        file = arrives(export, home / "landing" / "retail" if through_the_folder else tmp_path / "exports")
        complaints = deliver() if through_the_folder else deliver(file)
        # In the folder, a damaged file is complained of until another takes its name.
        assert (export.name in [line.split()[0] for line in complaints.splitlines()]) <= (not export.is_routine), (
            complaints
        )
        assert standing(SALE) == truth, export
    move_to_a_shuffled_copy(home, tmp_path / "copy", seed, monkeypatch)
    assert standing(SALE) == truth


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("MONTH_SEEDS", "1"))))
def test_a_month_of_ordinary_routines_is_never_held_and_ends_in_its_true_sales(seed, tmp_path):
    for export, shops in ordinary_month(seed):  # noqa: B007
        assert deliver(arrives(export, tmp_path / "exports")) == ""
    assert standing(SALE) == Counter((sale.day, sale.store, sale.amount) for each in shops for sale in each.sales)


@pytest.mark.slow
def test_so_do_the_reports_and_a_rebuild_from_the_landing_folder(unpublished, home, tmp_path, monkeypatch):
    for export, truth in trade(100, days=5):
        cityflow("run", "retail", arrives(export, tmp_path / "exports"), exit_code=0 if export.is_routine else 1)
        sums = Counter()
        for day, store, amount in truth.elements():
            sums[day, store] += amount
        assert {(day, store): amount for day, store, amount in query(f"select {SALE} from reports.store_daily")} == sums
    built = snapshot()
    move_to_a_shuffled_copy(home, tmp_path / "copy", 0, monkeypatch)
    cityflow("run", "retail")
    assert snapshot() == built
