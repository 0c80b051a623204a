"""What each kind of delivery is read as. Every amount is a power of two or plainly apart, so a total names its rows."""

import json
import shutil
import zipfile
from datetime import date

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.deliveries import journal
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries.desk import WITH_IDS, WITHOUT_IDS, deliver, intake, standing, total, write
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow, value


def many(day, first_id, count, amount=10, store="n"):
    return " ".join(f"{day},{first_id + each},{store},{amount}" for each in range(count))


ROUTINES = {
    "two stores, one name": (["o.csv: 5,1,n,100", "o.csv: 5,1,s,5"], 105),
    "every day the same name": (["o.csv: 5,n,100", "o.csv: 6,n,100"], 200),
    "a late order": (["o.csv: 5,1,n,100 5,2,n,200", "o.csv: 5,3,n,5 6,4,n,10"], 315),
    "a late order alone": (["o.csv: 5,1,n,100", "o.csv: 5,3,n,100"], 200),
    "a late order without ids": (["o.csv: 5,n,100 5,n,200", "o.csv: 5,n,5 6,n,10"], 315),
    "morning and evening": (["am.csv: 5,n,10 5,n,25", "pm.csv: 5,n,7 5,n,40"], 82),
    "month to date": (["a.csv: 1,n,10 1,n,10 2,n,20", "b.csv: 1,n,10 1,n,10 2,n,20 3,n,30"], 70),
    "a day that grows tenfold": (["a.csv: 1,1,n,10 1,2,n,5", "a.csv: 1,1,n,10 1,2,n,6 1,3,n,200"], 216),
    "sliding days": (["a.csv: 1,n,1 2,n,2 3,n,4", "a.csv: 2,n,2 3,n,4 4,n,1", "a.csv: 3,n,4 4,n,1 5,n,16"], 24),
    "sliding hours": (
        ["a.csv: 1,1,n,1 2,2,n,2 2,3,n,4 2,4,n,8 3,5,n,16 3,6,n,32", "a.csv: 2,4,n,8 3,5,n,16 3,6,n,32 4,7,n,64"],
        127,
    ),
    "sliding hours, newest first": (
        ["a.csv: 3,6,n,32 3,5,n,16 2,4,n,8 2,3,n,4 2,2,n,2 1,1,n,1", "a.csv: 4,7,n,64 3,6,n,32 3,5,n,16 2,4,n,8"],
        127,
    ),
    "sliding, receipts numbered anew each day at one price": (
        ["a.csv: 1,1,n,5 1,2,n,5 2,1,n,5 2,2,n,5", "a.csv: 2,1,n,5 2,2,n,5 3,1,n,5 3,2,n,5"],
        30,
    ),
    "a month's export over its daily files": (
        ["1.csv: 1,1,n,1", "2.csv: 2,2,n,2 2,3,n,4 2,4,n,8", "all.csv: 1,1,n,1 2,2,n,2 2,3,n,5 2,4,n,8 3,5,n,16"],
        32,
    ),
    "a correction by name and ids": (["o.csv: 5,1,n,100", "o.csv: 5,1,n,110"], 110),
    "a correction by rows": (["v1.csv: 5,1,n,100 5,2,n,1 5,3,n,2", "v2.csv: 5,1,n,70 5,2,n,1 5,3,n,2"], 73),
    "an old copy after a correction": (["o.csv: 5,1,n,100", "o.csv: 5,1,n,110", "copy.csv: 5,1,n,100"], 110),
    "receipts numbered anew each day": (["a.csv: 5,1,n,100 5,2,n,5", "b.csv: 6,1,n,30 6,2,n,5"], 140),
    "a store's correction, where another has a later day": (
        ["o.csv: 5,n,10 5,n,20 5,n,40 6,s,80", "n.csv: 5,n,10 5,n,21 5,n,40"],
        151,
    ),
    "one store of a chain's file": (["o.csv: 5,n,10 5,n,20 5,n,40 5,s,80", "n.csv: 5,n,10 5,n,21 5,n,40"], 151),
    "one day of a month's file": (["o.csv: 4,n,1 5,n,10 5,n,20 5,n,40 6,n,2", "5.csv: 5,n,10 5,n,21 5,n,40"], 74),
    "a void": (["a.csv: 1,1,n,10 1,2,n,2 1,3,n,40", "b.csv: 1,1,n,10 1,3,n,40 2,4,n,1"], 51),
    "a move to the next month": (
        ["o.csv: 30,1,n,5 30,2,n,6 31,3,n,100", "o.csv: 30,1,n,5 30,2,n,6 02-01,3,n,100"],
        111,
    ),
    "a move without ids": (["o.csv: 30,n,5 30,n,6 31,n,100", "o.csv: 30,n,5 30,n,6 02-01,n,100"], 111),
    "a move from a day that has slid out": (
        ["a.csv: 1,1,n,1 1,2,n,2 2,3,n,4 2,4,n,8", "a.csv: 2,3,n,4 2,4,n,8 3,2,n,2 3,5,n,16"],
        31,
    ),
    "a mistyped day": (["o.csv: 1,n,1 20,n,2 20,n,4", "o.csv: 20,n,1 20,n,2 20,n,4"], 7),
    "a mistyped store": (["o.csv: 5,nroth,1 5,n,2 5,n,4", "o.csv: 5,n,1 5,n,2 5,n,4"], 7),
    "an unreadable row, mended alone": (["o.csv: 5,1,n,x 5,2,n,2 5,3,n,4", "fix.csv: 5,1,n,1"], 7),
    "one order in two exports": (["a.csv: 5,1,n,1 5,2,n,2 5,3,n,4", "b.csv: 5,3,n,4 5,4,n,8"], 15),
    "the same rows in another order": (["a.csv: 5,n,1 5,n,2", "b.csv: 5,N,2.00 5,N,1.00"], 3),
    "ids that lost their zeros": (["a.csv: 5,007,n,1 5,008,n,2", "b.csv: 5,7,n,1 5,8.0,n,2"], 3),
    "ids rounded on saving again": (
        ["a.csv: 5,6641891234567,n,1 5,6641891234568,n,2", "b.csv: 5,6.64189E+12,n,1 5,6.64189E+12,n,2"],
        3,
    ),
    "rounded ids in two files": (["am.csv: 5,6641890000000,n,1", "pm.csv: 5,6641890000000,n,2"], 3),
    "placeholders": (["a.csv: 5,N/A,n,1 5,-,n,2", "b.csv: 5,N/A,n,4 5,-,n,8"], 15),
    "the same junk in two files": (["am.csv: 5,n,1 5,n,x", "pm.csv: 5,n,2 5,n,x"], 3),
    "a tiny shop's export, grown and corrected": (
        ["a.csv: 1,1,n,10 1,2,n,20", "b.csv: 1,1,n,10 1,2,n,21 2,3,n,50"],
        81,
    ),
    "the same with its only order": (["o.csv: 1,1,n,10", "o.csv: 1,1,n,11 2,3,n,50"], 61),
    "a correction that takes in a late order": (
        ["a.csv: 1,1,n,10 1,2,n,20", "late.csv: 1,3,n,5", "a.csv: 1,1,n,10 1,2,n,21 1,3,n,5"],
        36,
    ),
    "a placeholder filled in": (["o.csv: 1,1,n,1 1,2,n,2 1,N/A,n,4", "o.csv: 1,1,n,1 1,2,n,2 1,3,n,4"], 7),
    "a second till beside a growing export": (
        ["t1.csv: 1,n,1", "m.csv: 1,n,2 1,n,4", "t2.csv: 2,n,8", "m.csv: 1,n,2 1,n,4 2,n,16"],
        31,
    ),
    "a short price list, grown and corrected": (
        ["a.csv: 1,n,5 1,n,8 1,n,5 1,n,8 1,n,8 1,n,5 1,n,5", "b.csv: 1,n,5 1,n,8 1,n,5 1,n,9 1,n,8 1,n,5 1,n,5 2,n,1"],
        46,
    ),
    "a void without ids": (
        ["a.csv: 1,n,1 1,n,2 1,n,4 1,n,8 1,n,16 1,n,32", "b.csv: 1,n,1 1,n,2 1,n,8 1,n,16 1,n,32"],
        59,
    ),
    "a closed day": (["o.csv: 5,1,n,100", "o.csv:"], 100),
}


@pytest.mark.parametrize(("files", "expected"), ROUTINES.values(), ids=ROUTINES)
def test_a_routine_needs_no_question(give, files, expected):
    assert [give(each) for each in files] == [""] * len(files)
    assert total() == expected


QUESTIONS = {
    "refunds": (
        "sales.csv: 5,1,n,100 5,2,n,50",
        "refunds.csv: 5,1,n,-30",
        "other values",
        {"addition": 120, "correction": 20},
    ),
    "two tills": (
        "1.csv: 5,1,n,10 5,2,n,20",
        "2.csv: 5,1,n,30 5,2,n,15",
        "other values",
        {"addition": 75, "correction": 45},
    ),
    "half repeated": (
        "a.csv: 5,n,100 6,n,5",
        "b.csv: 5,n,100 6,n,6",
        "repeats only 1",
        {"addition": 211, "correction": 106},
    ),
    "a short price list": (
        "am.csv: 5,n,1 5,n,1 5,n,2 5,n,2 5,n,1 5,n,2 5,n,2 5,n,1",
        "pm.csv: 5,n,2 5,n,2 5,n,1 5,n,1 5,n,2 5,n,1 5,n,1 5,n,1 5,n,2 5,n,2",
        "by chance",
        {"addition": 27, "correction": 15},
    ),
    "a void or a window": (
        "a.csv: 1,1,n,1 2,2,n,2 2,3,n,4 3,4,n,8",
        "a.csv: 2,3,n,4 3,4,n,8 4,5,n,16",
        "lacks the first 1 row",
        {"correction": 29, "update": 31},
    ),
    "a store that is covered in part": (
        "a.csv: 1,1,n,1 1,2,s,2 2,3,n,4",
        "b.csv: 1,1,n,1 2,3,n,4 3,4,s,8",
        "only in part",
        {"correction": 13, "update": 15},
    ),
    "many rows fewer": (
        f"o.csv: {many(5, 1, 30)}",
        f"o.csv: {many(5, 1, 10)} {many(5, 17, 14)}",
        "take away 6 of the 30",
        {"correction": 240},
    ),
    "cents": ("o.csv: 5,1,n,1 5,2,n,2", "o.csv: 5,1,n,100 5,2,n,200", "from 3.00 to 300.00", {"correction": 300}),
    "halved": ("o.csv: 5,1,n,10", "o.csv: 5,1,n,5", "from 10.00 to 5.00", {"correction": 5}),
    "cut at a line's end": (
        "o.csv: 5,1,n,10 5,2,n,20 6,3,n,1",
        "o.csv: 5,1,n,10 5,2,n,20",
        "lacks the end",
        {"correction": 30},
    ),
    "cut and saved again": (
        "o.csv: 5,n,10 5,n,20 5,n,1",
        "p.csv: 5,n,10.0 5,n,20.0",
        "lacks the end",
        {"correction": 30},
    ),
    "corrected and cut": (
        "o.csv: 5,1,n,10 5,2,n,20 5,3,n,40 5,4,n,80 5,5,n,1",
        "o.csv: 5,1,n,11 5,2,n,20 5,3,n,40 5,4,n,80",
        "lacks the end",
        {"correction": 151},
    ),
    "a good row spoiled": (
        "o.csv: 5,1,n,1 5,2,n,20 5,3,n,40",
        "o.csv: 5,1,n,#REF! 5,2,n,20 5,3,n,40",
        "unreadable rows",
        {"correction": 60},
    ),
    "moved and changed": (
        "o.csv: 1,1,n,10 2,2,n,10 3,3,n,20",
        "o.csv: 2,1,n,12 2,2,n,10 3,3,n,20",
        "may have moved 1 row",
        {"correction": 42, "update": 52},
    ),
    "moved beside a new sale": (
        "o.csv: 1,n,10 1,n,20 1,n,7 28,n,5",
        "o.csv: 1,n,10 1,n,20 1,n,7 1,n,5 2,n,4",
        "may have moved 1 row",
        {"correction": 46, "update": 51},
    ),
    "long ids cut by a spreadsheet": (
        "o.csv: 1,1234567890123451,n,10 1,1234567890123462,n,20",
        "o.csv: 1,1234567890123450,n,10 1,1234567890123460,n,20",
        "but with other ids",
        {"addition": 60, "correction": 30},
    ),
    "fixes for some days": (
        "o.csv: 1,1,n,1 2,2,n,2 3,3,n,4 3,4,n,8",
        "fixes.csv: 1,1,n,1 3,3,n,4 3,4,n,9",
        "only in part",
        {"correction": 14, "update": 16},
    ),
    "a second till with some of the same prices": (
        "1.csv: 1,n,5 1,n,8 1,n,12",
        "2.csv: 1,n,8 1,n,5 1,n,3 1,n,4",
        "by chance",
        {"addition": 45},
    ),
    "two batches of one name": (
        "o.csv: 5,n,100 5,n,20",
        "o.csv: 5,n,50 5,n,35",
        'set read_as = "correction"',
        {"addition": 205, "correction": 85},
    ),
    "two batches of one name, from a short price list": (
        "o.csv: 5,n,1 5,n,1 5,n,2 5,n,2 5,n,1 5,n,2 5,n,2 5,n,1",
        "o.csv: 5,n,2 5,n,2 5,n,1 5,n,1 5,n,2 5,n,1 5,n,1 5,n,1 5,n,2 5,n,2",
        "by chance",
        {"addition": 27},
    ),
    "other amounts under another name": (
        "net.csv: 5,n,10 5,n,20 6,n,30 6,s,40",
        "gross.csv: 5,n,11 5,n,22 6,n,33 6,s,44",
        "as many rows as net.csv on each day",
        {"addition": 210, "correction": 110},
    ),
    "last week's export": (
        "3.csv: 1,1,n,60 1,2,n,20 2,3,n,30 3,4,n,40",
        "2.csv: 1,1,n,100 1,2,n,20 2,3,n,30",
        "looks older than 3.csv",
        {"correction": 190},
    ),
    "last week's export, with an order that has since been voided": (
        "3.csv: 1,1,n,1 2,3,n,4 3,4,n,8",
        "2.csv: 1,1,n,1 1,2,n,2 2,3,n,4",
        "looks older than 3.csv",
        {"correction": 15},
    ),
    "the same orders with another date": (
        "a.csv: 5,A1,n,100 5,A2,n,5",
        "b.csv: 05-01,A1,n,100 05-01,A2,n,5 05-01,A3,n,1",
        "Days at stake: 2024-01-05, 2024-05-01.",
        {"addition": 211, "correction": 106},
    ),
    "a few orders of a large file with another date": (
        f"a.csv: {many(5, 1000, 300)} {many(6, 2000, 300)}",
        "b.csv: 6,1007,n,10 6,1200,n,10",
        "on other days",
        {"addition": 6020, "correction": 6000},
    ),
    "a day's file emptied": ("2024-01-05.csv: 5,1,n,1", "2024-01-05.csv:", "has no rows", {"correction": 0}),
}


@pytest.mark.parametrize(("first", "second", "cause", "readings"), QUESTIONS.values(), ids=QUESTIONS)
def test_anything_else_is_held_and_the_figures_that_it_shows_come_true(
    give, first, second, cause, readings, home, monkeypatch
):
    give(first)
    before = total()
    message = give(second)
    assert cause in message and total() == before
    for choice, expected in readings.items():
        monkeypatch.setenv("CITYFLOW_HOME", str(shutil.copytree(home, home.with_name(choice))))
        shown = next(line for line in message.splitlines() if f" {choice}: " in line)
        assert f"--as {choice}" in message and (f"amount {expected:,.2f}" in shown or "0 rows" in shown)
        assert give(second, choice=choice) == ""
        assert total() == expected and not intake().survey().held
        assert give(second) == give(second, choice=choice) == "" and total() == expected


@pytest.mark.parametrize("name", ["a.csv", "c.csv"])
def test_an_export_from_before_a_correction_is_held(give, name):
    give("a.csv: 5,1,n,72 5,2,n,5 5,3,n,4")
    give("a.csv: 5,1,n,70 5,2,n,5 5,3,n,4")
    assert "brings back the earlier values of 1 row" in give(old := f"{name}: 5,1,n,72 5,2,n,5 5,3,n,4 5,4,n,6")
    assert total() == 79 and give(old, choice="correction") == "" and total() == 87


def test_a_file_cut_within_its_last_value_is_held(tmp_path):
    file = write(tmp_path / "o.csv", WITH_IDS, ["2024-01-05,1,n,500", "2024-01-05,2,n,125"])
    deliver(file)
    file.write_bytes(file.read_bytes()[:-2])
    assert "lacks the end" in deliver(file)


def test_a_hold_outlasts_the_next_export_of_its_name_but_not_its_own_mended_version(give):
    give("o.csv: 5,1,n,1 5,2,n,2")
    assert give("o.csv: 5,1,n,100 5,2,n,200")
    assert give("o.csv: 6,3,n,4") == "" and len(intake().survey().held) == 1
    assert give("o.csv: 5,1,n,1 5,2,n,3") == "" and not intake().survey().held
    assert total() == 8


def test_a_hold_with_rows_of_its_own_outlasts_a_correction_of_its_name(give):
    give("o.csv: 5,1,n,100 5,2,n,50")
    assert give("o.csv: 5,1,n,-30")
    assert give("o.csv: 5,1,n,100 5,2,n,50 5,3,n,5") == "" and len(intake().survey().held) == 1


def test_a_week_without_ids_that_changes_one_of_its_daily_files_is_held(give):
    for day, amount in ((1, 10), (2, 11), (3, 9)):
        give(f"{day}.csv: {day},n,{amount}")
    week = "week.csv: 1,n,10 2,n,13 3,n,9"
    assert "other rows than the earlier 2.csv" in give(week)
    assert give(week, choice="correction") == "" and total() == 32


@pytest.mark.parametrize("fixed", ["o.csv: 02-01,n,10 02-01,n,20", "o.csv: 31,north,10 31,north,20"])
def test_a_correction_of_a_whole_files_day_or_store_replaces_its_namesake(give, fixed):
    give("o.csv: 31,n,10 31,n,20")
    assert "corrects none" in give(fixed.replace("o.csv", "other.csv"), choice="correction")
    assert give(fixed, choice="correction") == "" and total() == 30


def test_a_correction_that_could_be_of_either_till_replaces_neither(give):
    give("1.csv: 1,n,5 1,n,6")
    give("2.csv: 1,n,7 1,n,9")
    assert "could correct any of" in give("fixed.csv: 1,n,8 1,n,10", choice="correction") and total() == 27


def test_a_mistake_lasts_when_its_file_is_given_again(give):
    give("a.csv: 1,n,30")
    give("b.csv: 2,n,999")
    assert give("b.csv: 2,n,999", choice="mistake") == give("b.csv: 2,n,999") == "" and total() == 30
    assert give("b.csv: 2,n,999", choice="addition") == "" and total() == 1029


def test_a_mistake_leaves_a_copys_rows_and_takes_a_renamed_files(home):
    first, copy = (
        write(home / "landing" / "retail" / name, WITHOUT_IDS, ["2024-01-01,n,5"]) for name in ("a.csv", "b.csv")
    )
    assert deliver() == deliver(first, choice="mistake") == "" and total() == 5
    renamed = copy.rename(copy.with_name("c.csv"))
    assert deliver() == deliver(renamed, choice="mistake") == "" and total() == 0


@pytest.mark.parametrize(
    ("header", "members", "choice"),
    [
        (WITH_IDS, (["1,n,100", "2,n,50"], ["1,n,-30"]), "correction"),
        (WITHOUT_IDS, (["n,10", "n,20"], ["n,10", "n,20", "n,5"]), "addition"),
    ],
)
def test_an_archive_whose_members_leave_a_question_is_refused(header, members, choice, tmp_path):
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for number, lines in enumerate(members):
            archive.writestr(f"{number}.csv", "\n".join([header, *(f"2024-01-01,{line}" for line in lines)]))
    assert "0.csv and 1.csv have" in deliver(tmp_path / "both.zip") and not total()
    assert deliver(tmp_path / "both.zip", choice=choice) == ""


def test_a_mistake_drops_a_hold_and_takes_back_a_loaded_file(give):
    give("a.csv: 5,1,n,10 5,2,n,20 5,3,n,40")
    assert give("b.csv: 5,1,n,1")
    assert give("b.csv: 5,1,n,1", choice="mistake") == "" and not intake().survey().held
    fix = "c.csv: 5,1,n,11 5,2,n,20 5,3,n,40"
    give(fix)
    assert give(fix, choice="mistake") == "" and total() == 70
    assert deliver() == "" and total() == 70


def test_a_correction_that_a_later_one_builds_on_cannot_be_taken_back(give):
    versions = [
        f"{name}.csv: 5,1,n,{amount} 5,2,n,20 5,3,n,40" for name, amount in zip("abc", (10, 11, 12), strict=True)
    ]
    for each in versions:
        give(each)
    assert "c.csv (3) builds on it" in give(versions[1], choice="mistake")
    assert total() == 72


def test_a_file_that_was_read_as_an_addition_can_be_made_a_correction(give):
    give("am.csv: 5,n,10")
    give("pm.csv: 5,n,12")
    assert give("pm.csv: 5,n,12", choice="correction") == "" and total() == 12


def test_each_of_two_tills_can_be_corrected_later(give):
    give("1.csv: 5,1,n,10 5,2,n,20 5,3,n,40")
    give("2.csv: 5,1,n,1 5,2,n,2 5,3,n,4", choice="addition")
    assert give("1.csv: 5,1,n,11 5,2,n,20 5,3,n,40") == give("2.csv: 5,1,n,1 5,2,n,3 5,3,n,4") == ""
    assert total() == 79


@pytest.mark.parametrize(("reading", "expected"), [("addition", 75), ("correction", 45), ("update", 45)])
def test_a_setting_settles_what_is_held_and_what_is_to_come(give, monkeypatch, reading, expected):
    for day in (5, 6):
        give(f"1.csv: {day},1,n,10 {day},2,n,20")
        assert bool(give(f"2.csv: {day},1,n,30 {day},2,n,15")) == (day == 5)
        monkeypatch.setenv("CITYFLOW_RETAIL__READ_AS", reading)
    assert give("again.csv: 6,2,n,15 6,1,n,30") == ""
    assert total() == 2 * expected and not intake().survey().held


def test_the_limits_are_settings_and_hold_also_under_read_as(give, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__READ_AS", "correction")
    give("o.csv: 5,1,n,1")
    assert give("o.csv: 5,1,n,3")
    monkeypatch.setenv("CITYFLOW_RETAIL__MAX_TOTAL_FACTOR", "4")
    assert deliver() == "" and total() == 3


def test_a_hold_is_not_let_through_over_a_newer_correction(give, monkeypatch):
    give("a.csv: 5,1,n,1 5,2,n,2 5,3,n,4")
    assert give("b.csv: 5,1,n,100 5,2,n,2 5,3,n,4")
    give("c.csv: 5,1,n,2 5,2,n,2 5,3,n,4")
    monkeypatch.setenv("CITYFLOW_RETAIL__MAX_TOTAL_FACTOR", "inf")
    deliver()
    assert total() == 8 and "older than c.csv" in intake().survey().held[0]


def test_as_without_a_file_settles_the_only_hold(give):
    give("1.csv: 5,1,n,10")
    give("2.csv: 5,1,n,11")
    assert deliver(choice="addition") == "" and total() == 21


def test_events_of_the_same_users_at_other_times_are_other_events(tmp_path):
    def hour(name, *hours):
        events = [{"user": user, "timestamp": f"2024-01-05 {at}:10:07"} for at in hours for user in "abc"]
        (tmp_path / name).write_text(json.dumps(events))
        return deliver(tmp_path / name, pipeline="events")

    assert hour("8.json", 8) == hour("9.json", 9) == hour("day.json", 8, 9, 10) == ""
    assert standing("user_id", "events") == {(user,): 3 for user in "abc"}
    assert "none of its rows" in hour("day.json", 11, 12, 13)


@pytest.fixture
def undated(tmp_path, monkeypatch):
    def on(day, *lines, **options):
        monkeypatch.setattr(journal, "today", lambda: date(2024, 1, day))
        return deliver(write(tmp_path / "o.csv", "order_id,store,amount", lines), **options)

    return on


def by_day():
    return {(day, int(amount)) for day, amount in standing("day(order_date), amount")}


@pytest.mark.parametrize("setting", ["", "correction"])
def test_an_undated_file_is_filed_under_the_day_of_its_arrival(undated, setting, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__READ_AS", setting)
    assert undated(5, ",n,3") == undated(6, ",n,2") == undated(7, ",n,3.0") == ""
    assert by_day() == {(5, 3), (6, 2)}


@pytest.mark.parametrize(("choice", "expected"), [("addition", {(5, 5), (6, 6)}), ("correction", {(5, 6)})])
def test_an_undated_file_that_may_correct_an_earlier_days_is_held(undated, choice, expected):
    undated(5, "1,n,5")
    assert "correct the one of 2024-01-05" in undated(6, "1,n,6")
    assert undated(7, "1,n,6", choice=choice) == "" and by_day() == expected


def test_a_file_in_another_currency_is_refused_unless_it_replaces_the_only_other(tmp_path, monkeypatch):
    def sold(name, day, amount):
        return deliver(write(tmp_path / name, WITH_IDS, [f"2024-01-0{day},{day},n,{amount}"]))

    assert sold("a.csv", 5, "€10") == sold("a.csv", 5, "£11") == sold("b.csv", 6, "£1") == ""
    assert "c.csv cannot be loaded: money in" in sold("c.csv", 7, "€100") and total() == 12
    monkeypatch.setenv("CITYFLOW_RETAIL__CURRENCY", "GBP")
    assert sold("c.csv", 7, "€100") == "" and total() == 12
    monkeypatch.delenv("CITYFLOW_RETAIL__CURRENCY")
    assert "is never added up" in cityflow("run", "retail", exit_code=1)


def test_a_payment_that_a_later_export_has_as_refunded_stops_counting(unpublished, tmp_path):
    def export(name, status):
        lines = [f"ch_{day},2024-01-0{day} 15:00,{day},0,usd,{status if day == 2 else 'Paid'}" for day in (1, 2, 3)]
        return write(tmp_path / name, "id,Created date (UTC),Amount,Amount Refunded,Currency,Status", lines)

    assert "a.csv is read as Stripe payments" in cityflow("run", "retail", export("a.csv", "Paid"))
    assert "Warning" not in cityflow("run", "retail", export("b.csv", "Refunded"))
    assert value("select amount from reports.store_totals") == 4


@pytest.mark.parametrize("is_landed", [True, False])
def test_files_that_come_together_are_each_judged_by_their_own_rows(home, tmp_path, is_landed):
    files = {
        "a.csv": (WITH_IDS, "2024-01-05,1,n,1", "2024-01-05,2,n,2"),
        "b_repeats.csv": (WITH_IDS, "2024-01-05,2,n,2.0", "2024-01-05,1,n,1.0"),
        "c_unreadable.csv": ("what,ever", "1,2"),
        "d_other_store.csv": (WITH_IDS, "2024-01-05,1,s,4", "2024-01-05,2,s,8"),
        "e_empty.csv": (WITH_IDS,),
        "f_redated.csv": (WITH_IDS, "2024-01-09,1,n,1", "2024-01-09,2,n,2"),
        "g_undated_2024-01-07.csv": ("store,amount", "n,16"),
        "h_grown.csv": (WITH_IDS, "2024-01-05,1,s,4", "2024-01-05,2,s,8", "2024-01-06,3,s,32"),
    }
    folder = home / "landing" / "retail" if is_landed else tmp_path / "given"
    paths = [write(folder / name, header, lines) for name, (header, *lines) in files.items()]
    assert "c_unreadable.csv has no column" in deliver(*([] if is_landed else paths))
    readings = {each.name[0]: each.reading for each in intake().journal if each.reading != "repeat"}
    assert readings == {**dict.fromkeys("adeg", "addition"), "f": "held", "h": "correction"}
    assert total() == 63


@pytest.mark.parametrize("stored", [20, 500, 5000])
def test_a_few_orders_are_known_on_another_day_among_any_number(home, tmp_path, stored):
    def orders(name, day, ids):
        return write(tmp_path / name, WITH_IDS, [f"2024-01-0{day},ch_{each},n,{each}" for each in ids])

    assert not deliver(orders("a.csv", 5, range(1, stored)))
    assert not deliver(orders("b.csv", 6, range(10_001, 10_005)))
    assert "on other days" in deliver(orders("c.csv", 7, range(11, 15)))


def test_one_mended_id_among_many_is_no_renumbering(give):
    before, after = many(5, 1000, 600), many(5, 2000, 600)
    assert give(f"o.csv: {before} 5,1,n,7 {after}") == give(f"o.csv: {before} 5,2,n,7 {after}") == ""
    assert total() == 12_007


def test_judging_leaves_the_warehouse_closed_while_the_files_are_at_hand(give, monkeypatch):
    give("a.csv: 5,1,n,10 5,2,n,20 5,3,n,40")
    load("retail")
    store = type(open_store(load_settings()))
    for method in ("read", "ledger"):
        monkeypatch.setattr(store, method, lambda *arguments: pytest.fail("The warehouse was opened."))
    assert give("a.csv: 5,1,n,11 5,2,n,20 5,3,n,40") == give("b.csv: 6,4,n,1") == ""
    assert "is held" in give("c.csv: 5,1,n,-11") and total() == 72
