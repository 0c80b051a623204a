"""With `key_spans_days`, a key identifies a row in the whole table, so a re-dated row moves."""

import random
import shutil
import zipfile

import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets_tests.deliveries import desk
from cityflow_assets_tests.graph import folder
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import cityflow

pytestmark = pytest.mark.usefixtures("unpublished")
HEADER = "day,id,amount,shop"
DEFS = """\
type: cityflow_assets.components.FileSource
attributes:
  name: jobs
  date: day
  totals: [amount]
  columns:
    - {{name: day, type: DATE}}
    - {{name: id, unique: {unique}}}
    - {{name: amount, type: BIGINT}}
    - {{name: shop}}
"""
REPORT = """[{name: per_day, day: day, sql: "select day, sum(amount) as amount from validated_jobs group by all",
    columns: [{name: day, type: DATE}, {name: amount, type: BIGINT}]}]"""


def declare(*, unique=False, **attributes):
    attributes = {"key": "[id]", "key_spans_days": True, "rules": "{negative: amount < 0}"} | attributes
    lines = "".join(f"  {name}: {value}\n" for name, value in attributes.items())
    folder.write("pipelines/jobs/defs.yaml", DEFS.format(unique=unique) + lines)


def lines_of(text):
    """Rows are written as `MM-DD,id,amount[,shop]`."""
    return [f"2024-{row}{',' * (3 - row.count(','))}" for row in text.split()]


@pytest.fixture
def file(tmp_path):
    def write(text):
        name, _, rows = text.partition(":")
        return desk.write(tmp_path / "exports" / f"{name}.csv", HEADER, lines_of(rows))

    return write


def stored(table="validated.jobs", columns="id, amount"):
    with open_store(load_settings()).read() as db:
        rows = db.execute(f"select strftime(day, '%m-%d'), {columns} from {table}").fetchall()
    return " ".join(sorted(",".join(map(str, row)) for row in rows))


def rejected():
    return stored("validated.rejected_jobs", "id, reason")


def standing():
    rows = desk.standing("strftime(day, '%m-%d'), coalesce(id, ''), amount", "jobs")
    return " ".join(sorted(",".join(map(str, row)) for row in rows.elements()))


def give(*files, **options):
    return desk.deliver(*files, pipeline="jobs", **options)


def rebuild_from_landing(home, monkeypatch):
    for name in ("landing", "pipelines"):
        shutil.copytree(home / name, home.parent / "copy" / name)
    monkeypatch.setenv("CITYFLOW_HOME", str(home.parent / "copy"))
    monkeypatch.delenv("CITYFLOW_LAKE__URL", raising=False)
    load("jobs")


CASES = {
    "to another month": (["a: 01-31,1,5 01-31,2,6", "b: 02-01,1,5"], "01-31,2,6 02-01,1,5"),
    "with another amount": (["a: 01-31,1,5", "a: 01-02,1,6"], "01-02,1,6"),
    "the first row of a correction": (["a: 01-01,1,5 01-01,2,6", "a: 01-01,2,6 01-09,1,7"], "01-01,2,6 01-09,1,7"),
    "the last row of a correction": (["a: 01-01,1,5 01-02,2,6", "a: 01-01,1,5 01-01,2,7"], "01-01,1,5 01-01,2,7"),
    "most of a day": (
        ["a: 01-01,1,5 01-01,2,6 01-01,3,7", "a: 01-01,4,1 01-02,1,5 01-02,2,6"],
        "01-01,3,7 01-01,4,1 01-02,1,5 01-02,2,6",
    ),
    "from two files": (["a: 01-01,1,5", "b: 01-02,2,6", "c: 01-02,1,5 01-01,2,6"], "01-01,2,6 01-02,1,5"),
    "the same rows in another order": (["a: 01-01,1,5 01-02,1,5", "b: 01-02,1,5 01-01,1,5"], "01-01,1,5"),
    "an id that was there twice": (["a: 01-01,1,5 01-01,1,5 01-01,1,6", "b: 01-02,1,6"], "01-02,1,6"),
    "an id that lost its zeros": (["a: 01-01,007,5", "b: 01-02,7,5"], "01-02,7,5"),
    "no ids": (
        ["a: 01-01,-,5 01-02,-,5 01-02,,6", "b: 01-03,-,5 01-03,,6"],
        "01-01,-,5 01-02,,6 01-02,-,5 01-03,,6 01-03,-,5",
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_a_move_is_not_held(file, files, expected):
    declare()
    assert [give(file(each)) for each in files] == [""] * len(files)
    assert standing() == expected


@pytest.mark.slow
def test_a_move_and_its_undoing_are_each_written_whole(backend, file, home, monkeypatch):
    declare(unique=True, reports=REPORT)
    load("jobs", file("a: 02-01,1,5 02-02,2,6"))
    moving = file("b: 01-31,1,5")
    load("jobs", moving, first="2024-01-31", last="2024-01-31")
    assert (stored(), stored("reports.per_day", "amount")) == ("01-31,1,5 02-02,2,6", "01-31,5 02-02,6")
    load("jobs", moving, choice="mistake", first="2024-02-01", last="2024-02-01")
    assert (stored(), stored("reports.per_day", "amount")) == ("02-01,1,5 02-02,2,6", "02-01,5 02-02,6")
    load("jobs", moving, choice="update")
    rebuild_from_landing(home, monkeypatch)
    assert stored() == "01-31,1,5 02-02,2,6"


def test_two_moves_in_one_run_are_written_together(file):
    declare(unique=True)
    load("jobs", file("a: 02-29,2,6 03-01,1,5"))
    load("jobs", file("b: 02-29,1,5"), file("c: 01-31,1,5"), first="2024-01-31", last="2024-01-31")
    assert stored() == "01-31,1,5 02-29,2,6"


def test_a_file_keeps_the_last_good_row_of_a_key_in_any_month(file):
    declare(unique=True)
    load("jobs", file("a: 02-01,1,5"))
    load("jobs", file("b: 02-01,1,5 01-31,1,6 01-30,2,7 02-02,2,-1"))
    assert (stored(), rejected()) == ("01-30,2,7 01-31,1,6", "02-01,1,duplicate 02-02,2,negative")


def test_a_rule_that_reads_a_lookup_judges_the_row_that_is_kept(file):
    folder.write("lookups/closed.csv", "shop\ns\n")
    declare(rules="{closed: shop in (select shop from lookups.closed)}")
    assert not give(file("a: 01-31,1,5,n 01-31,2,6,s 02-01,1,5,s 02-01,2,6,n"))
    folder.build("jobs")
    assert (stored(), rejected()) == ("02-01,2,6", "01-31,1,duplicate 01-31,2,duplicate 02-01,1,closed")


def test_a_later_member_of_an_archive_supersedes_an_earlier_one(tmp_path):
    declare(key_spans_rows=True)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, rows in {"1.csv": "01-31,1,5 01-31,2,3", "2.csv": "01-31,2,3 02-01,1,2 02-02,1,3"}.items():
            archive.writestr(name, "\n".join([HEADER, *lines_of(rows)]))
    load("jobs", tmp_path / "all.zip")
    assert (stored(), rejected()) == ("01-31,2,3 02-01,1,2 02-02,1,3", "01-31,1,superseded 01-31,2,superseded")


def test_the_lines_of_a_key_move_together_and_within_their_scope(file):
    declare(key="[shop, id]", scope="shop", key_spans_rows=True)
    assert not give(file("a: 01-01,1,5,n 01-02,1,6,n 01-01,1,7,s"), file("b: 02-01,1,5,n 02-01,1,6,n"))
    assert standing() == "01-01,1,7 02-01,1,5 02-01,1,6"


@pytest.mark.parametrize(
    ("rows", "told"),
    [
        ("02-01,1,50", ["from 5.00 to 50.00", "Now: 2 rows, amount 11.", "addition: 3 rows, amount 61."]),
        ("02-01,1,x 02-01,3,1 02-01,4,1", ["unreadable rows in place of 1 good row"]),
        ("02-01,1,5 01-01,2,7", ["other values", "Now: 2 rows, amount 11.", "correction: 2 rows, amount 12."]),
    ],
)
def test_a_held_file_moves_nothing_until_it_is_settled(file, rows, told):
    declare()
    message = give(file("a: 01-01,1,5 01-01,2,6"), held := file(f"b: {rows}"))
    assert [each for each in told if each not in message] == [], message
    assert standing() == "01-01,1,5 01-01,2,6"
    assert not give(held, choice="update")
    assert "01-01,1,5" not in standing()


def test_a_duplicate_does_not_count_when_its_row_is_repeated_by_another_file(file):
    declare(key_spans_days=False)
    assert not give(file("a: 01-01,1,5 01-01,1,6 01-01,2,1 01-01,3,2 01-01,4,3"), file("b: 01-01,1,6 01-01,5,4"))
    assert standing() == "01-01,1,6 01-01,2,1 01-01,3,2 01-01,4,3 01-01,5,4"


def test_reading_the_earlier_file_again_does_not_lose_the_row(file):
    declare()
    assert not give(earlier := file("a: 01-01,1,5 01-01,2,6"), file("b: 02-01,1,5"))
    assert not give(earlier, choice="update")
    assert standing() == "01-01,2,6 02-01,1,5"


def test_a_lost_journal_moves_no_row_back(file, home):
    declare()
    load("jobs", file("a: 01-31,1,5 01-31,2,6"), file("b: 02-01,1,5"))
    (home / "landing/jobs/.deliveries/journal.jsonl").unlink()
    assert "a.csv is held, and changes nothing: it is older than b.csv" in load("jobs", fails=True)
    assert stored() == "01-31,2,6 02-01,1,5"


def test_turning_it_on_moves_stored_rows_and_turning_it_off_says_what_stays(file):
    declare(key_spans_days=False)
    load("jobs", file("a: 01-31,1,5 01-31,2,6 02-01,2,6"), moving := file("b: 02-02,1,6"))
    both = stored()
    assert both == "01-31,1,5 01-31,2,6 02-01,2,6 02-02,1,6"
    declare()
    load("jobs")
    assert stored() == "02-01,2,6 02-02,1,6"
    declare(key_spans_days=False)
    assert "b.csv moved 1 row" in "".join(desk.intake("jobs").survey().remarks)
    load("jobs", moving, choice="update")
    assert (stored(), desk.intake("jobs").survey().remarks) == (both, [])


def test_turning_it_on_fails_where_a_move_breaks_a_limit(file):
    declare(key_spans_days=False)
    assert not give(file("a: 01-01,1,5"), later := file("b: 01-02,1,50"))
    declare()
    assert "b.csv was loaded without key_spans_days" in give()
    assert not give(later, choice="addition") + give()
    assert standing() == "01-01,1,5 01-02,1,50"


@pytest.mark.parametrize(
    ("attributes", "told"),
    [
        ({"key": "[]"}, "needs a key."),
        ({"key": "[shop]", "scope": "shop"}, "other than the scope"),
        ({"key": "[id, day]"}, "a key without day"),
        ({"read_as": "addition"}, "read_as: addition"),
    ],
)
def test_a_key_that_cannot_span_days_is_refused(attributes, told):
    declare(**attributes)
    assert told in folder.mistakes()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_the_last_row_of_each_key_wins(seed, file, home, monkeypatch):
    declare(unique=True, read_as="update")
    chance, days, last = random.Random(seed), ["01-30", "01-31", "02-01", "02-02"], {}
    for number in range(7):
        # A row of its own keeps a file from being a repeat of an earlier one.
        keys = [*chance.choices(range(1, 7), k=chance.randint(1, 6)), 100 + number]
        rows = [(key, f"{chance.choice(days)},{key},{chance.randint(10, 14)}") for key in keys]
        last |= dict(rows)
        load("jobs", file(f"{chance.choice('abc')}: {' '.join(row for _, row in rows)}"))
        assert stored() == " ".join(sorted(last.values()))
    incremental = stored(), rejected()
    rebuild_from_landing(home, monkeypatch)
    assert (stored(), rejected()) == incremental


def pruned_january(file, **attributes):
    declare(reports=REPORT, **attributes)
    load("jobs", file("a: 01-30,007,5,north 01-31,A2,6,north"), file("b: 02-01,3,7,north"))
    cityflow("prune", "jobs", "--before", "2024-02-01", "--yes")


@pytest.mark.slow
def test_a_pruned_row_that_comes_again_with_another_date_is_held_until_the_user_chooses(backend, file):
    pruned_january(file)
    moved = file("c: 02-02,7,5 02-02,4,1")
    assert "would take rows from 2024-01-30, which are pruned" in cityflow("run", "jobs", moved, exit_code=1)
    assert stored("reports.per_day", "amount") == "01-30,5 01-31,6 02-01,7"
    load("jobs", moved, choice="addition")
    load("jobs", file("c: 02-02,7,5 02-02,4,1 02-03,5,1"))
    assert stored("reports.per_day", "amount") == "01-30,5 01-31,6 02-01,7 02-02,6 02-03,1"
    cityflow("prune", "jobs", "--before", "2024-02-03", "--yes")
    assert not give(file("c: 02-02,7,5 02-02,4,1 02-03,5,1 02-04,6,1"))


@pytest.mark.slow
def test_it_is_held_whatever_the_files_are_read_as_and_if_letter_case_is_ignored_only_after_the_prune(file, home):
    pruned_january(file)
    for read_as in ("update", "correction"):
        declare(reports=REPORT, read_as=read_as)
        assert "those on 2024-01-30 still count too" in give(file(f"b: 02-01,3,7,north 02-02,7,5,{read_as}"))
    declare(reports=REPORT)
    defs = home / "pipelines" / "jobs" / "defs.yaml"
    defs.write_text(defs.read_text().replace("name: id,", "name: id, ignore_case: true,"))
    assert "would take rows from 2024-01-31" in give(file("c: 02-02,A2,6"))


@pytest.mark.slow
def test_pruned_keys_hold_no_file_that_leaves_them_where_they_are(file):
    pruned_january(file, scope="shop", key="[shop, id]")
    assert not give(file("c: 02-02,4,1,north"))
    assert not give(file("d: 02-02,7,1,south"))
    assert not give(file("e: 01-30,007,5,north 01-31,A2,6,north 02-02,5,1,north"))
