import os
import shutil
import zipfile
from datetime import date, timedelta
from decimal import Decimal
from random import Random

import dagster as dg
import pytest

from cityflow_assets.core.days import today
from cityflow_assets.deliveries import journal
from cityflow_assets.deliveries.rows import holdings
from cityflow_assets_tests.deliveries.desk import deliver, standing, total
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import (
    cityflow,
    clean_away,
    finish,
    materialize,
    query,
    snapshot,
    spawn,
    value,
)

pytestmark = [pytest.mark.usefixtures("unpublished"), pytest.mark.slow]
HEADER = "order_id,store,amount,date"
UNDATED = "order_id,store,amount"


@pytest.fixture
def export(tmp_path):
    def write(name, *lines, header=HEADER, folder=tmp_path / "exports"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("\n".join([header, *lines]) + "\n")
        return folder / name

    return write


@pytest.fixture
def landing(home):
    return home / "landing" / "retail"


def totals():
    return dict(query("select store, amount from reports.store_totals"))


def by_day():
    return dict(query("select order_date::varchar, sum(amount) from reports.store_daily group by 1"))


def pretend_today_is(monkeypatch, day):
    for module in (holdings, journal):
        monkeypatch.setattr(module, "today", lambda: day)


@pytest.mark.usefixtures("published")
def test_totals_are_published_sorted_rounded_and_safe(export, home):
    lines = ("1,west,1.005", "2,East,2", "2, east ,3", "3,East,-1", ",=1+1,7", ",=1+1,1")
    cityflow("run", "retail", export("orders.csv", *lines, header=UNDATED))
    expected = "store,amount\n'=1+1,8.00\nEast,4.00\nwest,1.01\n"
    assert (home / "published/store_totals.csv").read_text() == expected
    assert (home / "published/summary.txt").read_text() == f"store totals\n{expected}"
    assert query("select distinct order_date from reports.store_daily") == [(today(),)]
    assert query("select order_count from reports.store_totals order by store") == [(2,), (1,), (1,)]


def test_an_undated_file_keeps_the_day_on_which_it_was_first_seen(export, landing, home, monkeypatch):
    file = export("orders.csv", "1,north,5", header=UNDATED)
    with monkeypatch.context() as earlier:
        pretend_today_is(earlier, date(2024, 1, 5))
        cityflow("run", "retail", file)
    shutil.rmtree(home / "cache")
    shutil.copy(file, landing)
    assert "nothing to do" in cityflow("run", "retail", file, shutil.copy(file, file.with_name("copy.csv")))

    cityflow("run", "retail", file, "--from", "2024-01-06", "--as", "addition")
    assert by_day() == {"2024-01-05": 5, "2024-01-06": 5}

    export("orders.csv", "1,north,6", header=UNDATED)
    assert "is held" in cityflow("run", "retail", file, exit_code=1)
    assert "is held" not in cityflow("run", "retail", file, "--from", "2024-01-05")
    assert by_day() == {"2024-01-05": 6, "2024-01-06": 5}


@pytest.mark.parametrize(("choice", "expected"), [("correction", [6]), ("addition", [5, 6])])
def test_an_undated_file_overwritten_on_a_later_day_loses_no_rows(export, landing, monkeypatch, choice, expected):
    pretend_today_is(monkeypatch, date(2024, 1, 5))
    load("retail", export("orders.csv", "1,north,5", header=UNDATED))
    pretend_today_is(monkeypatch, date(2024, 1, 6))
    export("orders.csv", "1,north,6", header=UNDATED, folder=landing)
    assert "correct the one of 2024-01-05" in cityflow("run", "retail", exit_code=1)
    assert by_day() == {"2024-01-05": 5}
    cityflow("run", "retail", "--as", choice)
    assert "nothing to do" in cityflow("run", "retail", export("orders.csv", "1,north,6", header=UNDATED))
    assert sorted(by_day().values()) == expected


@pytest.mark.parametrize("day", [date(2024, 1, 5), date(2024, 1, 6)])
def test_a_correction_replaces_an_undated_file_given_both_with_and_without_from(export, monkeypatch, day):
    pretend_today_is(monkeypatch, date(2024, 1, 6))
    file = export("orders.csv", "1,north,5", header=UNDATED)
    assert not deliver(file, filing_day=day) + deliver(file)
    export("orders.csv", "1,north,6", header=UNDATED)
    load("retail", file, first=day if day.day == 5 else None)
    assert by_day() == {str(day): 6}
    cityflow("run", "retail", export("orders.csv", header=UNDATED), "--from", day, "--allow-empty")
    assert by_day() == {}


def test_a_copy_does_not_bring_back_corrected_rows(export):
    deliver(export("a.csv", "1,north,1,2024-01-01"))
    assert "same rows as a.csv" in load("retail", export("a (1).csv", "1,north,1,2024-01-01"))
    deliver(export("a.csv", "1,north,1.5,2024-01-01"))
    load("retail", export("a (1).csv", "1,north,1,2024-01-01"))
    assert totals() == {"north": 1.5}


def test_a_renamed_file_counts_once_and_can_be_corrected_under_its_new_name(export, landing):
    export("a.csv", "1,north,6,2024-01-01", folder=landing)
    load("retail")
    (landing / "a.csv").rename(landing / "z.csv")
    assert "nothing to do" in cityflow("run", "retail")
    load("retail", export("z.csv", "1,north,8,2024-01-01"))
    assert totals() == {"north": 8}


def test_an_archive_of_members_named_by_day_can_be_corrected(tmp_path):
    for amount in (2, 3):
        with zipfile.ZipFile(tmp_path / "week.zip", "w") as archive:
            for day in ("2024-01-01", "2024-01-02"):
                archive.writestr(f"{day}.csv", f"order_id,store,amount\n1,north,{amount}\n")
        assert not deliver(tmp_path / "week.zip")
    assert standing("day(order_date), amount") == {(1, 3): 1, (2, 3): 1}


def test_the_day_comes_from_the_column_then_the_path_then_from(export, landing):
    files = [
        export("orders_2024-01-09.csv", "1,north,1,2024-01-01"),
        export("orders_20240102.csv", "1,north,2", header=UNDATED),
        export("2024-01-03/orders.csv", "1,north,3", header=UNDATED),
        export("2024/01/04/orders.csv", "1,north,4", header=UNDATED),
    ]
    cityflow("run", "retail", *files)
    export("dropped.csv", "1,north,5", header=UNDATED, folder=landing)
    cityflow("run", "retail", "--from", "2024-01-05")
    assert "nothing to do" in cityflow("run", "retail")
    assert by_day() == {f"2024-01-0{day}": day for day in range(1, 6)}


def test_the_last_member_of_an_archive_has_the_order(tmp_path):
    members = {
        "1.csv": ["1,north,1,2024-01-01", "1,north,2,2024-01-01", "1,north,4,2024-01-02", "N/A,north,8,2024-01-01"],
        "2.csv": ["1,NORTH,16,2024-01-01", "1,north,32,2024-01-01", "1,south,64,2024-01-01", "N/A,north,8,2024-01-01"],
    }
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for name, lines in members.items():
            archive.writestr(name, "\n".join([HEADER, *lines]))
    output = cityflow("run", "retail", tmp_path / "both.zip", "--as", "correction")
    assert "superseded: 2 (first at both.zip 1.csv line 2)" in output and "Warning" not in output
    assert query("select store, order_count, amount from reports.store_totals order by 1")[0][1:] == (4, 68)


def test_a_store_has_one_name_on_every_day(export):
    load("retail", export("a.csv", "1,NORTH,1,2024-01-31", "2,North,1,2024-02-01", "3,North,1,2024-02-01"))
    assert query("select store, count(*) from reports.store_daily group by 1") == [("North", 2)]


def test_files_of_one_name_do_not_replace_each_other(export):
    assert not deliver(*(export(f"{store}/orders.csv", f"1,{store},1,2024-01-01") for store in "ab"))
    assert standing("store, amount") == {("a", 1): 1, ("b", 1): 1}


def test_a_cleaned_away_file_keeps_its_rows_and_its_copy_adds_none(export, landing):
    export("a.csv", ",north,1,2024-01-01", folder=landing)
    cityflow("run", "retail")
    clean_away(landing / "a.csv")
    cityflow("run", "retail", export("b.csv", ",south,2,2024-01-01"), "--full-refresh")
    assert totals() == {"north": 1, "south": 2}
    cityflow("run", "retail", export("copy.csv", ",north,1,2024-01-01"))
    assert totals() == {"north": 1, "south": 2}


def test_bad_rows_are_rejected_with_file_line_and_reason(export):
    lines = ["1,north,1,2024-01-02", "2,north,abc,2024-01-02", "3,,1,2024-01-02", "4,north,,2024-01-02"]
    lines += ["5,north,1,", "6,north,1,soon", "7,north,1,1999-01-01", "8,north,1,2999-01-01"]
    output = cityflow("run", "retail", export("a.csv", *lines))
    assert "8 rows read, 1 kept, 7 rejected" in output and "Check reject_rate" in output
    assert query(
        "select source_line, reason from validated.rejected_orders where source_file = 'a.csv' order by 1"
    ) == [
        (3, "amount: 'abc' is not a number"),
        (4, "store is empty"),
        (5, "amount is empty"),
        (6, "the date is empty"),
        (7, "order_date: 'soon' is not a date"),
        (8, "1999-01-01 is not a day from 2009-01-01 through today"),
        (9, "2999-01-01 is not a day from 2009-01-01 through today"),
    ]


def test_rows_dated_tomorrow_are_loaded_tomorrow(export, monkeypatch):
    with monkeypatch.context() as earlier:
        pretend_today_is(earlier, date(2024, 1, 1))
        assert "1 rejected" in cityflow("run", "retail", export("a.csv", "1,north,1,2024-01-02"))
    cityflow("run", "retail")
    assert by_day() == {"2024-01-02": 1}
    assert value("select count(*) from validated.rejected_orders") == 0


def test_a_closed_day_warns_once_but_emptying_a_day_takes_the_option(export):
    output = cityflow("run", "retail", export("a.csv", "1,north,1,2024-01-01", "1,north,2,2024-01-03"))
    assert [line for line in output.splitlines() if "Warning" in line] == [
        "Warning: raw.orders is stored with no rows on 2024-01-02."
    ]
    assert "--allow-empty" not in cityflow("run", "retail", export("a.csv", "1,north,1,2024-01-01"), exit_code=1)
    assert totals() == {"north": 3}
    cityflow("run", "retail", "--allow-empty")
    assert totals() == {"north": 1}
    assert "nothing to do" in cityflow("run", "retail")


def test_a_day_of_only_bad_rows_does_not_replace_a_good_one(export):
    load("retail", export("a.csv", "1,north,1,2024-01-01", "1,north,2,2024-01-02"))
    spoiled = export("a.csv", "1,north,1,2024-01-01", "1,north,x,2024-01-02")
    assert "is held" in load("retail", spoiled, fails=True)
    assert "keeps_rows" in load("retail", spoiled, choice="correction", fails=True)
    assert totals() == {"north": 3}
    assert value("select sum(amount) from validated.orders") == 3


@pytest.mark.usefixtures("published")
def test_an_unreadable_file_fails_the_run_but_holds_up_no_other(export, landing, home):
    good = export("good.csv", "1,north,1,2024-01-01")
    assert "bad.csv has no column" in cityflow("run", "retail", export("bad.csv", header="x,y"), good, exit_code=1)
    assert "has no column" in cityflow("run", "retail", export("good.csv", header="x,y"), exit_code=1)
    assert "nothing to do" in cityflow("run", "retail")

    export("good.csv", header="x,y", folder=landing)
    export("other.csv", "2,north,2,2024-01-01", folder=landing)
    result = materialize(dg.AssetSelection.groups("retail", "tolls"), "2024-01-01")
    assert "good.csv has no column" in result.get_step_failure_events()[0].step_failure_data.error.message
    assert "north,3.00" in (home / "published/store_totals.csv").read_text()
    assert "good.csv has no column" in cityflow("run", "retail", exit_code=1)
    assert "good.csv has no column" in cityflow("status")


def test_settings_name_headers_and_settle_what_a_column_cannot(export, home):
    file = export("a.csv", "x;north;1.234;01/02/2024", header="store;Region;Vendas;Data")
    home.mkdir()
    columns = '[retail.columns]\nstore = "Region"\namount = "Vendas"\ndate = "Data"\n'
    (home / "cityflow.toml").write_text(f'[retail]\ndecimal_mark = ","\n{columns}')
    assert 'date_order = "day-first" or "month-first" under [retail]' in deliver(file)
    (home / "cityflow.toml").write_text(f'[retail]\ndecimal_mark = ","\ndate_order = "day-first"\n{columns}')
    load("retail", file)
    assert query("select order_date, store, amount from reports.store_daily") == [(date(2024, 2, 1), "north", 1234)]


def test_a_file_name_need_not_be_utf8(export, landing):
    export(os.fsdecode(b"caf\xe9.csv"), "1,north,1,2024-01-01", folder=landing)
    cityflow("run", "retail", export(os.fsdecode(b"zo\xeb.csv"), "2,north,2,2024-01-01"))
    assert query("select source_file from raw.orders order by 1") == [(r"caf\xe9.csv",), (r"zo\xeb.csv",)]


@pytest.mark.usefixtures("published")
def test_two_runs_at_once_both_succeed_and_store_each_row_once(export, landing, home):
    export("a.csv", "1,north,1,2024-01-31", "2,north,2,2024-02-01", folder=landing)
    files = [export(f"{store}.csv", f"1,{store},4,2024-01-31") for store in ("east", "west")]
    for run in [spawn("cityflow", "run", "retail", file) for file in files]:
        finish(run)
    assert totals() == {"east": 4, "north": 3, "west": 4}
    assert (home / "published/store_totals.csv").read_text() == "store,amount\neast,4.00\nnorth,3.00\nwest,4.00\n"
    assert "nothing to do" in cityflow("run", "retail")


def test_status_writes_nothing_to_the_warehouse(export, landing, home):
    export("a.csv", "1,north,1,2024-01-01", folder=landing)
    assert "missing or stale: 2024-01-01" in cityflow("status")
    assert not (home / "warehouse.duckdb").exists()


@pytest.mark.parametrize("seed", [0])
def test_whatever_is_delivered_and_chosen_incremental_equals_a_fresh_build(seed, export, home, tmp_path, monkeypatch):
    random = Random(seed)
    for _ in range(8):
        rows = [
            (
                random.choice(["", "1", "2", "3"]),
                random.choice(["north", "North", "south"]),
                random.randrange(-2, 9),
                date(2024, 1, 30) + timedelta(random.randrange(4)),
            )
            for _ in range(random.randrange(1, 15))
        ]
        file = export(f"{random.choice('abc')}.csv", *(",".join(map(str, row)) for row in rows))
        span = random.choice([(), ("--from", "2024-01-31", "--to", "2024-02-01")])
        choice = random.choice([(), ("--as", "addition"), ("--as", "correction"), ("--as", "update")])
        cityflow("run", "retail", file, *span, *choice, exit_code=None)
    cityflow("run", "retail")
    incremental = snapshot()
    assert sum(totals().values()) == total()

    shutil.copytree(home / "landing", tmp_path / "fresh" / "landing")
    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "fresh"))
    cityflow("run", "retail")
    assert snapshot() == incremental


@pytest.mark.parametrize(
    ("name", "columns", "expected", "days"),
    [
        ("orders.csv", {}, {"east": "5.25", "north": "32.50", "south": "19.75"}, 1),
        ("supermarket_sales - Sheet1.csv", {}, {"A": "106200.3705", "B": "106197.6720", "C": "110568.7065"}, 89),
        ("Aracaju.xlsx", {"STORE": "Cidade", "AMOUNT": "Vendas", "DATE": "Data"}, {"Aracaju": "3076.21"}, 3),
    ],
)
def test_real_files(real_data, monkeypatch, name, columns, expected, days):
    for column, header in columns.items():
        monkeypatch.setenv(f"CITYFLOW_RETAIL__COLUMNS__{column}", header)
    cityflow("run", "retail", real_data / "retail" / name)
    assert totals() == {store: Decimal(amount) for store, amount in expected.items()}
    assert len(by_day()) == days


def test_a_real_file_in_windows_1252_with_the_day_first(real_data, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__COLUMNS__STORE", "Region")
    assert not deliver(real_data / "retail" / "Sample - Superstore.csv")
    assert standing("distinct store, sum(amount) over (partition by store)::varchar").keys() == {
        ("Central", "501239.8908"),
        ("East", "678781.2400"),
        ("South", "391721.9050"),
        ("West", "725457.8245"),
    }


def test_a_far_off_date_brings_no_days_between_and_its_correction_moves_it(tmp_path):
    file = tmp_path / "orders.csv"
    lines = "date,order_id,store,amount\n{},1,north,1\n2024-03-01,2,north,2\n2024-03-03,3,north,4\n"
    file.write_text(lines.format("2009-03-01"))
    assert "built 4 of 4 days" in cityflow("run", "retail", file)
    file.write_text(lines.format("2024-03-01"))
    cityflow("run", "retail", file, "--as", "correction")
    assert query("select year(order_date), sum(amount) from reports.store_daily group by 1") == [(2024, 7)]
