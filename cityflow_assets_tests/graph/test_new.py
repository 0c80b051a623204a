from datetime import date
from decimal import Decimal

import pytest

from cityflow_assets.core.errors import BadData
from cityflow_assets.deliveries.rows.parsing import layout_of
from cityflow_assets.deliveries.rows.spec import read_source
from cityflow_assets_tests.reader.test_reader import read
from cityflow_assets_tests.support import cityflow, query

pytestmark = pytest.mark.usefixtures("unpublished")


@pytest.fixture
def new(tmp_path):
    def new(content, *options, name="sales", exit_code=0):
        (tmp_path / "a.csv").write_text(content, "utf-8")
        return cityflow("new", name, tmp_path / "a.csv", *options, exit_code=exit_code)

    return new


def spec(home):
    return read_source(home / "pipelines" / "sales" / "defs.yaml")[0]


def test_the_source_loads_its_file_and_a_later_one_with_more_digits(new, tmp_path):
    header = "Sold on;No;Größe (m);Day;Reason;2024;名前\n"
    output = new(header + "13.01.2024;007;1,5;Sat;gift;1;a\n14.01.2024;8;2;Sun;;2;b\n")
    assert f"cityflow run sales {tmp_path / 'a.csv'}" in output
    (tmp_path / "b.csv").write_text(header + "15.01.2024;9;123456,0625;Mon;;3;c\n", "utf-8")
    cityflow("run", "sales", tmp_path / "a.csv", tmp_path / "b.csv")
    assert query(
        "select filed_day, no, grosse_m, day, reason_in_file, column_2024, column_7 from validated.sales order by 1"
    ) == [
        (date(2024, 1, 13), "007", Decimal("1.5"), "Sat", "gift", 1, "a"),
        (date(2024, 1, 14), "8", 2, "Sun", None, 2, "b"),
        (date(2024, 1, 15), "9", Decimal("123456.0625"), "Mon", None, 3, "c"),
    ]


def rows_of(home, file, columns):
    """As the source reads the file, without a run."""
    return read(file.parent, None, layout_of(spec(home)), file.name, columns)[1]


def test_types_leave_room_for_codes_and_cents(new, home, tmp_path):
    new("day,zip,Order No,year,amount\n2024-01-05,10001,7,2024,5\n")
    (tmp_path / "b.csv").write_text("day,zip,Order No,year,amount\n2024-01-06,02134,008,2024,7.50\n")
    assert rows_of(home, tmp_path / "b.csv", "zip, order_no, year, amount") == [("02134", "008", 2024, 7.5)]
    (tmp_path / "b.csv").write_text("day,zip,Order No,year,amount\n2024-01-06,1,1,2024.5,1\n")
    with pytest.raises(BadData, match=r"Give year the line type: .* in the defs\.yaml of sales"):
        rows_of(home, tmp_path / "b.csv", "year")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("d;n\n2024-01-05;+50,00\n2024-01-05;-1.200,00\n", [], -1150),
        ("d,n\n2024-01-05,£12.50\n", [], 12.5),
        ("started,n\n1704470400,5\n", ["--date", "started"], 5),
        ("created_at,n\n1704470400000,5\n", [], 5),
        ("Date,n\n45296,5\n", [], 5),
        ("Order Date,time,n\n20240105,25000,5\n", [], 5),
    ],
)
def test_what_the_reader_understands_is_inferred(new, home, tmp_path, content, options, expected):
    new(content, *options)
    rows = rows_of(home, tmp_path / "a.csv", f"{spec(home).date}::date, n")
    assert ({day for day, _ in rows}, sum(n for _, n in rows)) == ({date(2024, 1, 5)}, expected)
    assert spec(home).one_currency == ("£" in content)


def test_the_landing_folder_is_made_and_a_key_and_a_scope_are_suggested(new, home):
    output = new("Row ID,store,customer_id,receipt_no\n1,a,1,1\n2,b,1,2\n")
    assert "key: [store, receipt_no] and scope: store" in output and (home / "landing/sales").is_dir()
    file = home / "pipelines/sales/defs.yaml"
    file.write_text(file.read_text().replace("# key", "key").replace("# scope", "scope"))
    assert (spec(home).key, spec(home).scope) == (["store", "receipt_no"], "store")


def test_an_encoding_is_settled_by_an_option(home, tmp_path):
    (file := tmp_path / "a.csv").write_text("city\nМосква\n", "cp1251")  # noqa: RUF001
    assert '--encoding "cp1251"' in cityflow("new", "sales", file, exit_code=1)
    assert "text encoding" in cityflow("new", "sales", file, "--encoding", "rot13", exit_code=2)
    cityflow("new", "sales", file, "--encoding", "cp1251")
    assert rows_of(home, file, "city") == [("Москва",)]


@pytest.mark.parametrize(("remedy", "amounts"), [("aliases: [net]", 2), ("optional: true", 1)])
def test_a_column_that_the_files_have_always_had_does_not_vanish(new, home, tmp_path, remedy, amounts):
    new("day,amount\n2024-01-05,5.50\n")
    (tmp_path / "b.csv").write_text("day,net\n2024-01-06,7.50\n")
    said = cityflow("run", "sales", tmp_path / "a.csv", tmp_path / "b.csv", exit_code=1)
    assert "b.csv has no column for amount, which every earlier file has" in said
    file = home / "pipelines/sales/defs.yaml"
    file.write_text(file.read_text().replace("name: amount", f"name: amount, {remedy}"))
    cityflow("run", "sales", tmp_path / "b.csv")
    assert query("select count(*), count(amount) from validated.sales") == [(2, amounts)]


def test_dates_that_are_no_partitions_do_not_cost_rows(new, tmp_path):
    assert "not taken as the date" in new("day,name\n1980-05-01,a\n2024-01-05,b\n2024-01-05,b\n")
    cityflow("run", "sales", tmp_path / "a.csv")
    assert query("select count(*) from validated.sales") == [(3,)]


def test_one_of_several_dates_is_chosen_by_the_user(new, home):
    content = "Ordered,Sent On\n2024-01-05,2024-01-06 08:00\n"
    assert "ordered, sent_on" in new(content, exit_code=1)
    assert "not a column of dates" in new(content, "--date", "paid", exit_code=1)
    assert not (home / "pipelines").exists()
    new(content, "--date", "Sent On")
    assert spec(home).date == "sent_on"


def test_a_doubt_is_settled_by_an_option(new, home):
    assert '--date-order "day-first" or "month-first"' in new("d,n\n01/02/2024,1\n", exit_code=1)
    new("d,n\n01/02/2024,1\n", "--date-order", "day-first")
    assert spec(home).date_order == "day-first"


def test_a_totals_row_does_not_make_the_dates_text(new, home):
    assert "1 totals row will be left out" in new("d,n\n2024-01-05,1\n2024-01-06,2\nTotal,3\n")
    assert spec(home).date == "d"


@pytest.mark.parametrize("name", ["trips", "retail", "rejected_trips", "models", "lookups", "lake", "My-Sales", "../x"])
def test_a_name_must_be_free_and_in_snake_case(new, home, name):
    assert ("is already taken" if name.isidentifier() else "snake_case") in new("a\n1\n", name=name, exit_code=1)
    assert not home.exists()


def test_nothing_is_overwritten(new, home):
    new("a\n1\n")
    assert "exists already" in new("b\n1\n", exit_code=1)
    assert spec(home).columns[0].name == "a"
