"""What the user says wins: `--replaces`, a range of days, and a `version` column."""

import random
from datetime import date
from itertools import permutations

import pytest

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets_tests.deliveries.desk import WITHOUT_IDS, deliver, intake, standing, total, write
from cityflow_assets_tests.graph import folder
from cityflow_assets_tests.support import cityflow, materialize, query


def days(first, last):
    return {"choice": "correction", "first": date(2024, 1, first), "last": date(2024, 1, last)}


DECLARED = {
    "a store goes": (["a.csv: 5,1,n,1 5,2,s,2 5,3,n,4"], "a.csv: 5,1,n,1 5,3,n,4", {"replaces": (1,)}, 5),
    "other days": (["a.csv: 5,n,1", "b.csv: 6,n,2", "c.csv: 7,n,4"], "d.csv: 9,s,800", {"replaces": (1, 3)}, 802),
    "an empty file": (["a.csv: 5,n,1", "b.csv: 6,n,2"], "c.csv:", {"replaces": (1,)}, 2),
    "one of two tills": (
        ["1.csv: 5,n,1 5,n,2", "2.csv: 5,n,4 5,n,8"],
        "2.csv: 5,n,16 5,n,32",
        {"replaces": (1,), "choice": "correction"},
        60,
    ),
    "an order that a third file has": (
        ["a.csv: 5,1,n,1", "b.csv: 5,2,n,2 5,3,n,4 5,4,n,8"],
        "c.csv: 5,1,n,16 5,2,n,2",
        {"replaces": (1,)},
        30,
    ),
    "the first day goes": (["a.csv: 5,1,n,1 6,2,n,2 7,3,n,4"], "a.csv: 6,2,n,2 7,3,n,4", days(5, 7), 6),
    "a day of another file goes": (["4.csv: 4,n,1", "5.csv: 5,n,2", "6.csv: 6,n,4"], "b.csv: 6,n,80", days(5, 6), 81),
    "other stores stay": (["all.csv: 5,n,1 5,s,2 6,n,4"], "n.csv: 6,n,8", days(5, 6), 10),
    "unless it had them": (["o.csv: 5,n,1 5,s,2", "o.csv: 5,e,4"], "o.csv: 5,n,8", days(5, 5), 12),
    "rows beyond the range": (["a.csv: 5,n,1 6,n,2 6,n,4"], "b.csv: 6,n,2 6,n,4 7,n,8", days(5, 5), 14),
    "nothing to correct": (["a.csv: 4,n,1"], "b.csv: 6,n,2", days(5, 6), 3),
}


@pytest.mark.parametrize(("files", "last", "options", "expected"), DECLARED.values(), ids=DECLARED)
def test_a_declared_reading_is_carried_out_once_and_can_be_undone(give, files, last, options, expected):
    assert not any(map(give, files))
    before, number = total(), len(files) + 1
    assert give(last, **options) == give(last, **options) == "" and total() == expected
    deliver(undo=number)
    assert total() == before
    deliver(undo=number + 1)
    assert total() == expected


def test_what_cannot_be_replaced_is_refused(give, tmp_path):
    for text in ("a.csv: 5,1,n,10", "a.csv: 5,1,n,11", "b.csv: 6,2,n,1 6,3,n,2"):
        give(text)
    assert "no such delivery" in give("c.csv: 7,4,n,1", replaces=(9,))
    assert "a.csv (2) has replaced that" in give("c.csv: 7,4,n,1", replaces=(1,))
    assert "also repeats most of b.csv (3)" in give(both := "c.csv: 5,1,n,12 6,2,n,1 6,3,n,2", replaces=(2,))
    with pytest.raises(CityFlowError, match="one FILE"):
        deliver(*(tmp_path / "exports").iterdir(), replaces=(2,))
    assert total() == 14 and give(both, replaces=(2,), choice="update") == "" and total() == 15


def test_replaces_settles_the_only_hold(give):
    give("o.csv: 5,n,1")
    assert "is held" in give("o.csv: 5,n,8")
    assert deliver(replaces=(1,)) == "" and total() == 8 and not intake().survey().held


def test_the_command_takes_several_ids_and_a_range(tmp_path, unpublished):
    a, b, c, d = (write(tmp_path / f"{day}.csv", WITHOUT_IDS, [f"2024-01-0{day},n,{day}"]) for day in (1, 2, 4, 8))
    cityflow("run", "retail", a, b)
    cityflow("run", "retail", "--replaces", 1, 2, c)
    assert query("select amount from reports.store_totals") == [(4,)]
    cityflow("run", "retail", d, "--as", "correction", "--from", "2024-01-04", "--to", "2024-01-08")
    assert query("select amount from reports.store_totals") == [(8,)]


@pytest.mark.slow
def test_so_does_run_config(give, home, unpublished):
    give("a.csv: 5,n,1")
    give("b.csv: 6,n,2")
    for day, name in ((5, "c.csv"), (7, "d.csv")):
        write(home / "landing" / "retail" / name, WITHOUT_IDS, [f"2024-01-0{day},n,{day}"])
    span = "2024-01-05", "2024-01-07"
    assert not materialize("group:retail", *span, speaks_for={"d.csv": ["2024-01-06"]}).success
    config = {"replaces": {"c.csv": [1]}, "speaks_for": {"d.csv": ["2024-01-06", "2024-01-07"]}}
    assert materialize("group:retail", *span, **config).success
    assert query("select amount from reports.store_totals") == [(12,)]


def versioned(more=""):
    columns = "[{name: day, type: DATE}, {name: k}, {name: at, type: BIGINT}, {name: v, type: BIGINT}]"
    attributes = f"{{name: m, date: day, key: [k], version: at, totals: [v], columns: {columns}{more}}}"
    folder.write("pipelines/m/defs.yaml", f"type: cityflow_assets.components.FileSource\nattributes: {attributes}")


def rows(path, text):
    return write(path, "day,k,at,v", [f"2024-{line}" for line in text.split()])


@pytest.mark.parametrize(("seed", "spans_days"), [(0, False), (1, True), (2, True)])
def test_the_greatest_version_counts_whatever_the_order_of_lines_and_files(seed, spans_days, unpublished, tmp_path):
    versioned(f", key_spans_days: {spans_days}")
    chance, lines, truth = random.Random(seed), [], {}
    for key in "abcde":
        for at in ("", 1, 2, 10)[: chance.randint(1, 4)]:
            truth[key] = chance.choice(["01-31", "02-01"][: 1 + spans_days]), chance.randrange(1, 1000)
            lines.append(f"{truth[key][0]},{key},{at},{truth[key][1]}")
    for number in range(4):
        share = [*lines[number::4], *chance.sample(lines, 3), f"01-31,own {number},1,1".replace(" ", "")]
        assert not deliver(
            rows(tmp_path / f"{number % 2}.csv", " ".join(chance.sample(share, len(share)))), pipeline="m"
        )
    cityflow("run", "m")
    stored = query("select k, strftime(day, '%m-%d'), v from validated.m where k not like 'own%' order by k")
    assert stored == [(key, *row) for key, row in truth.items()]


def test_equal_versions_with_other_values_are_held_and_an_outdated_file_keeps_its_winner(tmp_path):
    versioned()
    files = [
        rows(tmp_path / f"{name}.csv", f"01-05,a,{row}") for name, row in zip("abc", ("2,5", "1,6", "2,7"), strict=True)
    ]
    assert "with the same id and version" in deliver(*files, pipeline="m") and standing("v", "m") == {(5,): 1}
    with pytest.raises(CityFlowError, match=r"b.csv \(2\) builds on it"):
        deliver(pipeline="m", undo=1)
    assert not deliver(files[2], pipeline="m", choice="update") and standing("v", "m") == {(7,): 1}


def test_a_version_needs_a_key():
    folder.source("m", "  version: v\n")
    assert "version needs a key" in folder.mistakes()


@pytest.mark.parametrize("order", list(permutations("ab")))
def test_a_known_export_has_its_own_version(order, tmp_path):
    header = "amazon-order-id,purchase-date,last-updated-date,order-status,item-price"
    for name in order:
        updated, status = {"a": (6, "Pending"), "b": (9, "Cancelled")}[name]
        lines = [f"1,2024-01-05T15:00:00+00:00,2024-01-0{updated}T15:00:00+00:00,{status},100"]
        lines += [f"{name}2,2024-01-05T16:00:00+00:00,2024-01-05T16:00:00+00:00,Shipped,5"]
        assert not deliver(write(tmp_path / f"{name}.csv", header, lines))
    assert total() == 10


def test_a_column_is_never_taken_for_one_that_filing_adds(tmp_path):
    def declare(*names):
        columns = ", ".join(["{name: day, type: DATE}", *(f"{{name: {each}}}" for each in names)])
        attributes = f"{{name: m, date: day, columns: [{columns}]}}"
        folder.write("pipelines/m/defs.yaml", f"type: cityflow_assets.components.FileSource\nattributes: {attributes}")

    declare(*(names := ("complaint", "is_replaced", "row_day", "member")))
    file = write(tmp_path / "a.csv", ",".join(["day", *names]), ["2024-01-05,late,true,5,ann", ",cold,true,6,bob"])
    assert not deliver(file, pipeline="m") and standing(", ".join(names), "m") == {("late", "true", "5", "ann"): 1}
    declare("file_index")
    assert "file_index is reserved" in folder.mistakes()
