import csv
import gzip
import json
import random
import shutil
import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.errors import Mistake
from cityflow_assets.core.settings import load_settings
from cityflow_assets.graph.lookups import lookup_files, lookup_name, lookup_step
from cityflow_assets.stores import open_store
from cityflow_assets_tests.engine_runs import write_steps
from cityflow_assets_tests.graph.folder import model
from cityflow_assets_tests.support import cityflow, query

CLEAN = "Code,Day,Rate\n007,1999-12-31,1.125\n12,2099-01-13,20.5\n"
TYPES = {"code": "VARCHAR", "day": "DATE", "rate": "DECIMAL(18,3)"}
ROWS = [("007", date(1999, 12, 31), Decimal("1.125")), ("12", date(2099, 1, 13), Decimal("20.5"))]


@pytest.fixture
def save(home):
    def save(content, name="things.csv"):
        file = home / "lookups" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save


def step_of(file):
    return lookup_step(file, load_settings())


def read(file):
    """Its types and rows, without a store."""
    step = step_of(file)
    with duckdb.connect() as db:
        rows = step.selects[step.main](None).run(db).fetchall()
    return {column.name: column.type for column in step.main.columns}, rows


def write(step, **options):
    store = open_store(load_settings())
    store.declare(step.tables)
    (outcome,) = write_steps(store, [step], **options)
    return outcome


def test_only_data_files_are_lookups(save, home):
    assert lookup_files(home / "lookups") == []
    for name in ("a.yaml", "README", "notes.md", ".a.csv", "~$a.xlsx", "a.csv~", "a.csv.part", "check.sql", "b/c.csv"):
        save("", name)
    files = [save("", name) for name in ("2024 Rates.v2.csv.gz", "PublicHolidays.XLSX", "a.csv")]
    assert lookup_files(home / "lookups") == files
    assert list(map(lookup_name, files)) == ["lookups.lookup_2024_rates_v2", "lookups.public_holidays", "lookups.a"]


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        *(
            (texts, "VARCHAR", texts)
            for texts in (
                ["007", "8"],
                ["+44 20", "+1"],
                ["1e5", "2E3"],
                ["12345678901234567890", "1"],
                ["1", "x"],
                ["NA", "NO"],
                ["$5", "€6"],
                ["+44", "+1"],
                ["RON95", "RON98"],
                ["123 456 789"],
                ["1.2.10", "1.3.11"],
                ["192.168.100.200"],
                ["2024-02-30", "2024-02-01"],
                ["2024-01-01 00:00:00.123456789"],
                ["0." + "1" * 45],
            )
        ),
        (["-5", "", "n/a", "9223372036854775807"], "BIGINT", [-5, None, None, 2**63 - 1]),
        (["$5", "$6"], "BIGINT", [5, 6]),
        (["+50", "-12", "1 200"], "BIGINT", [50, -12, 1200]),
        (["£12.50", "\uff13"], "DECIMAL(18,2)", [Decimal("12.5"), 3]),
        (["20240105"], "BIGINT", [20240105]),
        (["1,234.50", "2"], "DECIMAL(18,2)", [Decimal("1234.5"), 2]),
        (["(3.75)", "1.5-"], "DECIMAL(18,2)", [Decimal("-3.75"), Decimal("-1.5")]),
        (["1.5e-07"], "DECIMAL(18,8)", [Decimal("1.5e-7")]),
        (["1e-300", "2.5"], "DOUBLE", [1e-300, 2.5]),
        (["TRUE", "false"], "BOOLEAN", [True, False]),
        (["01/02/1950", "13/02/2150"], "DATE", [date(1950, 2, 1), date(2150, 2, 13)]),
        (["2024-01-05T00:00:00Z"], "DATE", [date(2024, 1, 5)]),
        (["2024-01-05 08:30", "2024-01-06"], "TIMESTAMP", [datetime(2024, 1, 5, 8, 30), datetime(2024, 1, 6)]),
        (["2024-01-05T12:00:00+01:00"], "TIMESTAMP", [datetime(2024, 1, 5, 6)]),
    ],
)
def test_a_type_loses_nothing(save, values, kind, stored):
    types, rows = read(save("id,value\n" + "".join(f'a,"{each}"\n' for each in values)))
    assert (types["value"], [value for _, value in rows]) == (kind, stored)


def test_every_header_gets_a_name_of_its_own(save):
    types, rows = read(save("Größe,名前,2024,LocationID,a b,a_b,A B,,Tax %,problem,,\na,b,c,d,e,f,g,h,i,j,,\n"))
    assert " ".join(types) == "grosse column_2 column_2024 location_id a_b_2 a_b a_b_2_2 column_8 tax_percent problem"
    assert rows == [tuple("abcdefghij")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.csv", "Rates, by code\n\nCode;Day;Rate\r\n007;31.12.1999;1,125\r\n;;\r\n12;13.01.2099;20,5\r\n"),
        ("a.csv", "Rates,,\nPrinted,2024-01-31,\n" + CLEAN),
        ("a.tsv", CLEAN.replace(",", "\t").encode("utf-16")),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("a.json", json.dumps({"data": [{"Code": c, "Day": str(d), "Rate": float(r)} for c, d, r in ROWS]})),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(save, name, content):
    assert read(save(content, name)) == (TYPES, ROWS)


def test_parquet_and_a_chosen_sheet_read_as_the_clean_file(save):
    rows = [(code, day, float(rate)) for code, day, rate in ROWS]
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), list(TYPES)), file := save("", "a.parquet"))
    assert read(file) == (TYPES, ROWS)
    book = openpyxl.Workbook()
    for row in (["Rates"], [], list(TYPES), *rows):
        book.active.append(row)
    book.create_sheet("Other").append(["x", "y"])
    book.save(file := save("", "b.xlsx"))
    with pytest.raises(Mistake, match=r'set sheet: "Sheet" or "Other" in b\.yaml'):
        read(file)
    save("sheet: Sheet", "b.yaml")
    assert read(file) == (TYPES, ROWS)


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("name,n\na,1\nb,2\nTotal,3\n", 3),
        ("name,n\nGrand total,3\na,1\nb,2\n,6\n", 4),
        ("order_id,Order Total\n1,5\n1,5\n", 2),
        ("name\na\nName\n", 2),
        ("from,to\nto,from\n", 1),
        ("a,b,\nx,y,z\nu,v,w\n", 2),
        (",name\n0,a\n1,b\n", 2),
        ("name,note\na,\nb,\nc,d\n", 3),
    ],
)
def test_no_row_vanishes(save, content, count):
    assert len(read(save(content))[1]) == count


@pytest.mark.parametrize("first", ["2024-01-0", "shop "])
def test_a_row_that_sums_the_others_is_skipped_or_kept_as_the_user_says(save, first):
    file = save(f"a,b,n\n{first}5,x,1.5\n{first}6,y,2\nTotal,,3.5\n")
    with pytest.raises(Mistake, match=r'line 4 is labelled .Total.* totals_rows: "skip" or "keep" in things\.yaml'):
        read(file)
    for choice, total in [("skip", 3.5), ("keep", 7)]:
        save(f"totals_rows: {choice}", "things.yaml")
        assert sum(row[2] for row in read(file)[1]) == total


def test_an_encoding_is_declared(save):
    file = save("city\nМосква\n".encode("cp1251"))  # noqa: RUF001
    with pytest.raises(Mistake, match=r'set encoding: "cp1251" .* in things\.yaml'):
        read(file)
    save("encoding: cp1251", "things.yaml")
    assert read(file)[1] == [("Москва",)]


@pytest.mark.parametrize(
    ("text", "both", "declaration", "value"),
    [
        ("01/02/2024", "'2024-02-01' or '2024-01-02'", 'date_order: "day-first"', date(2024, 2, 1)),
        ("1.234", "'1.234' or '1234'", 'decimal_mark: "."', Decimal("1.234")),
        ("1,234", "'1234' or '1.234'", 'decimal_mark: "."', 1234),
    ],
)
def test_two_readings_are_shown_and_never_guessed(save, text, both, declaration, value):
    file = save(f"id;value\na;{text}\n")
    with pytest.raises(Mistake, match=rf"{both}.*set {declaration}.* in things\.yaml"):
        read(file)
    save(declaration, "things.yaml")
    assert read(file)[1] == [("a", value)]


@pytest.mark.parametrize(
    ("content", "declaration", "message"),
    [
        ("a,b\n1,2\n\nx,3\n", "columns: [{name: a, type: int}]", r"things.csv, line 4: a: 'x' is not a whole number"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "", r"things.csv, line 4: 3 fields"),
        ("rate\n1,5\n2,5\n", "", r"things.csv, line 2: 2 fields"),
        ("2024-01-05,Fair\n2024-01-06,Feast\n", "", "add a row of headers"),
        ("day,n\n,kg\n2024-01-05,1\n", "", r"things.csv, line 2: n: 'kg' is not a whole number"),
        ("", "", "is empty"),
        (",,\n,,\n", "", "has no columns"),
        (CLEAN, "key: [code]\ncolumns:\n  - name: rat", r"things.yaml, line 3: .* Did you mean rate\?"),
        (CLEAN, "\nkey: [id]", r"things.yaml, line 2: things.csv has no column id"),
        (CLEAN, "columns:\n  - {name: rate, type: BLOB}", r"things.yaml, line 2: Column rate has the type BLOB"),
        (CLEAN, "dateorder: day-first", r"things.yaml, line 1: .* Did you mean date_order\?"),
    ],
)
def test_a_mistake_names_its_place(save, content, declaration, message):
    save(declaration, "things.yaml")
    with pytest.raises(Mistake, match=message):
        step_of(save(content))


def test_a_lookup_is_replaced_whole_and_only_by_good_rows(save, backend):
    save("key: [code]\ncolumns: [{name: rate, non_negative: true}]", "things.yaml")
    step = step_of(save(CLEAN))
    assert step.main.is_private
    assert not write(step).error
    assert query("from lookups.things order by code") == ROWS
    assert "keys_unique" in str(write(step_of(save(CLEAN + "12,2024-01-01,1\n"))).error)
    assert "rate_not_negative" in str(write(step_of(save(CLEAN.replace("20.5", "-1")))).error)
    assert not write(step_of(save(CLEAN.replace("12,", "13,")))).error
    assert query("select code from lookups.things order by code") == [("007",), ("13",)]


def test_stored_rows_are_not_replaced_by_nothing(save):
    write(step_of(save("name\na\n")))
    assert "--allow-empty" in str(write(step_of(save("name\n"))).error)
    assert query("from lookups.things") == [("a",)]


def test_only_a_change_of_the_file_or_its_declaration_rebuilds_it(save):
    file = save(CLEAN)

    def is_built():
        return bool(write(step_of(file), only_stale=True).findings)

    assert [is_built(), is_built()] == [True, False]
    save("key: [code]", "things.yaml")
    assert [is_built(), is_built()] == [True, False]
    save(CLEAN.replace("20.5", "20.6"))
    assert is_built()


def test_a_step_never_stores_another_version_of_its_file(save, home):
    step = step_of(file := save("name\nold\n"))
    save("name\nnew\n")
    assert not write(step).error
    shutil.rmtree(home / "cache")
    assert "run again" in str(write(step).error)
    assert read(file)[1] == [("new",)]
    file.unlink()
    assert "run again" in str(write(step).error)
    assert query("from lookups.things") == [("old",)]
    with pytest.raises(Mistake, match="cannot be read"):
        step_of(file)


def test_an_unchanged_file_needs_no_reader(save):
    step_of(file := save(CLEAN))
    program = (
        "import pathlib, sys; from cityflow_assets.graph import lookups; from cityflow_assets.core import settings;"
        "lookups.lookup_step(pathlib.Path(sys.argv[1]), settings.load_settings());"
        "print({'pyarrow', 'pandas', 'dagster'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, file], text=True).strip() == "set()"


@pytest.mark.parametrize("seed", range(30))
def test_values_survive(save, seed):
    rng = random.Random(seed)
    makers = [
        lambda: rng.randrange(-(10 ** rng.randrange(1, 22)), 10**6),
        lambda: Decimal(rng.randrange(-(10**12), 10**12)).scaleb(-rng.choice([1, 2, 4, 6])),
        lambda: date(1800, 1, 1) + timedelta(rng.randrange(150_000)),
        lambda: datetime(1990, 1, 1) + timedelta(seconds=rng.randrange(4 * 10**9)),
        lambda: f"0{rng.randrange(1000)}",
        lambda: f"{rng.randrange(10)}f{rng.randrange(10)}",
        lambda: rng.choice(["Total", "Zoë", 'a "b"', "a,b;c", "two\nlines", "+44 20"]),
        lambda: rng.random() < 0.5,
    ]
    columns = [[*rng.sample(makers, rng.choice([1, 1, 2])) * 4, lambda: None] for _ in range(6)]
    given = [[row, *(rng.choice(column)() for column in columns)] for row in range(rng.randrange(1, 40))]
    save("totals_rows: keep", "things.yaml")
    with (file := save("")).open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=rng.choice(",;\t|")).writerows([list("abcdefg"), *given])
    for written, stored in zip(given, read(file)[1], strict=True):
        for value, kept in zip(written, stored, strict=True):
            is_midnight = type(value) is date and kept == datetime(value.year, value.month, value.day)
            assert kept in (value, str(value)) or is_midnight


def test_noaa_daily_weather(save, real_data):
    text = (real_data / "weather" / "central_park_weather.csv").read_text()
    assert not write(step_of(save(text, "weather.csv"))).error
    days = list(csv.DictReader(text.splitlines()))
    assert query("select count(*), min(date), sum(prcp) from lookups.weather") == [
        (len(days), date(2009, 1, 1), sum(Decimal(day["PRCP"] or 0) for day in days))
    ]


def numbers(count):
    return "".join(f"{line}\n" for line in ("n", *range(count)))


def test_a_lookup_that_loses_over_half_its_rows_is_held_and_each_version_can_be_undone(save, unpublished):
    def count():
        return query("select count(*), (select n from reports.counted) from lookups.things")[0]

    model("counted", "select count(*) as n from lookups.things")
    for rows in (20, 10):
        save(numbers(rows))
        cityflow("run")
    file = save(numbers(4))
    assert "take away 6 of the 10 rows" in cityflow("run", exit_code=1) and count() == (10, 10)
    assert f"cityflow run lookups {file} --as correction" in cityflow("status")
    cityflow("report")
    assert "take away 6 of the 10 rows" in (load_settings().published / "report.html").read_text()
    assert "lookups.things" in cityflow("run", "lookups", file, "--as", "correction", "--dry-run")
    cityflow("run", "lookups", file, "--as", "correction")
    assert count() == (4, 4)
    cityflow("undo", "lookups")
    assert "nothing to do" in cityflow("run") and count() == (10, 10) and file.read_text() == numbers(4)
    changes = [
        (each["id"], each["read_as"], each["row_change"])
        for each in json.loads(cityflow("history", "lookups", "--json"))
    ]
    assert changes == [
        (1, "addition", 20),
        (2, "correction", -10),
        (3, "held", None),
        (4, "correction", -6),
        (5, "mistake", 6),
    ]


def test_an_undo_brings_back_a_lookups_columns_and_its_first_version_stays(save, unpublished):
    for text in ("a\n1\n", "b,c\n2,3\n"):
        save(text)
        cityflow("run", "lookups")
    cityflow("undo", "lookups")
    assert query("select a from lookups.things") == [(1,)]
    assert "no earlier version" in cityflow("undo", "lookups", 1, exit_code=1)
