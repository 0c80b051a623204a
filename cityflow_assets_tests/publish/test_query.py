"""`cityflow query`."""

import json
import os
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from cityflow_assets_tests.support import cityflow, finish, snapshot, spawn, value

AWKWARD = (
    "select 12345678901234567.89 as exact, -3 as n, '=1+1' as text, 'nan'::double as nan, sum(9007199254740993) big"
)


def test_a_table_is_aligned_and_safe_for_a_terminal(fleet):
    rows = "from (values ('é;' || chr(27), 1.50, null), ('{b}', -20, date '2024-01-01')) t(name, sum, day); -- done"
    assert cityflow("query", rows).splitlines() == [
        "name       sum  day",
        "------  ------  ----------",
        "é;\\x1b    1.50",
        "{b}     -20.00  2024-01-01",
    ]


def test_csv_and_json_are_the_same_printed_and_saved(fleet, tmp_path):
    printed = {form: cityflow("query", AWKWARD, "--format", form) for form in ("csv", "json")}
    assert printed["csv"].splitlines()[1] == "12345678901234567.89,-3,'=1+1,nan,9007199254740993"
    row = {"exact": Decimal("12345678901234567.89"), "n": -3, "text": "=1+1", "nan": None, "big": 2**53 + 1}
    assert json.loads(printed["json"], parse_float=Decimal) == [row]
    for form in printed:
        cityflow("query", AWKWARD, "--output", tmp_path / f"out.{form}")
        assert (tmp_path / f"out.{form}").read_text() == printed[form]
    cityflow("query", AWKWARD, "--output", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist()[0] | {"nan": None} == row
    assert json.loads(cityflow("query", "from raw.zones limit 0", "--format", "json")) == []


def test_a_link_or_a_pipe_is_written_through(fleet, tmp_path):
    file, link, pipe = (tmp_path / f"{name}.csv" for name in ("file", "link", "pipe"))
    link.symlink_to(file)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for output in (link, pipe):
            cityflow("query", "select 1 as n", "--output", output)
        cityflow("query", "select error('no')", "--output", link, exit_code=1)
        assert reader.read() == file.read_text() == "n\n1\n"
    assert link.is_symlink() and pipe.is_fifo()


@pytest.mark.parametrize(
    "sql",
    [
        "describe raw.zones",
        "show all tables",
        "summarize raw.zones",
        "pivot raw.zones on borough group by service_zone",
    ],
)
def test_other_ways_to_ask(fleet, sql):
    assert len(json.loads(cityflow("query", sql, "--format", "json"))) > 1


def test_nothing_is_written(fleet, tmp_path):
    before, file = snapshot(), tmp_path / "written.csv"
    for sql in (
        "delete from raw.zones",
        "select 1; drop table raw.zones",
        "with gone as (delete from raw.zones returning *) from gone",
        "create table main.wide as pivot raw.zones on borough",
        f"copy raw.zones to '{file}'",
        f"with saved as (copy raw.zones to '{file}') select 1",
        f"explain analyze copy raw.zones to '{file}'",
        f"attach '{file}' (read_write)",
    ):
        cityflow("query", sql, exit_code=1)
    cityflow("query", "select 1", "--format", "csv", "--output", fleet / "warehouse.duckdb", exit_code=1)
    assert snapshot() == before
    assert not file.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["select fare from raw.zones"], '"fare" not found'),
        (["select from where"], "syntax error"),
        ([""], "one SELECT"),
        (["select 1", "--format", "parquet"], "--output"),
        (["select 1", "--output", "out.txt"], ".csv, .json, .parquet or .xlsx"),
        (["select 1", "--format", "xlsx"], "--output"),
        (["select zone::int from raw.zones", "--output", "out.csv"], "Could not convert"),
    ],
)
def test_a_mistake_is_one_line_and_keeps_the_old_file(fleet, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.csv").write_text("old")
    (line,) = cityflow("query", *arguments, exit_code=1).splitlines()
    assert cause in line
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_blocked_pipe_does_not_hold_the_warehouse(fleet, form):
    reader = spawn("cityflow", "query", "from raw.trips", "--format", form)
    try:
        assert reader.stdout.readline().startswith("trip_date")
        assert value("select count(*) from raw.trips") > 5000
        assert reader.poll() is None
    finally:
        output = finish(reader)
    assert len(output.splitlines()) > 5000
