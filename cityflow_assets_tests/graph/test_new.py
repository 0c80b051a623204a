from datetime import date
from decimal import Decimal

import pytest

from cityflow_assets.file_sources.spec import read_source
from cityflow_assets_tests.support import cityflow, query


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
