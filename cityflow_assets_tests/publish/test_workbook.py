from datetime import datetime, time

import openpyxl
import pytest

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.query import Query
from cityflow_assets.publish.sheets import ABOUT
from cityflow_assets.store import workbook
from cityflow_assets.store.connections import scratch
from cityflow_assets_tests.publish.pages import sheets
from cityflow_assets_tests.support import cityflow, query, value


def written(tmp_path, **queries):
    with scratch() as db:
        workbook.write_workbook(db, {name: Query(sql) for name, sql in queries.items()}, tmp_path / "out.xlsx")
    return tmp_path / "out.xlsx"


CELLS = {
    "date '2024-01-31'": datetime(2024, 1, 31),
    "timestamp '2024-01-31 08:30:15'": datetime(2024, 1, 31, 8, 30, 15),
    "timestamptz '2024-01-31 13:00:00Z'": datetime(2024, 1, 31, 8),
    "time '08:30'": time(8, 30),
    "date '1850-01-01'": "1850-01-01",
    "date 'infinity'": "infinity",
    "timestamptz '-infinity'": "-infinity",
    "date '9999-12-31'": datetime(9999, 12, 31),
    "null::date": None,
    "-1234.50": -1234.5,
    "123456789012.5::decimal(38, 4)": 123456789012.5,
    "sum(7)": 7,
    "9007199254740993": "9007199254740993",
    "'nan'::double": None,
    "null": None,
    "true": True,
    "[1, 2]": "[1, 2]",
    "[timestamp '2024-01-31']": "['2024-01-31 00:00:00']",
    **{
        f"'{text}'": text
        for text in ("007", "=1+1", "{=1+1}", "2024-01-31", "http://a.test", "<r>&<t>x</t></r>", " é ")
    },
}


def test_dates_and_numbers_are_real_and_text_stays_text(tmp_path):
    columns = ", ".join(f'{sql} as "=c{index}"' for index, sql in enumerate(CELLS))
    header, row = openpyxl.load_workbook(written(tmp_path, cells=f"select {columns}"))["cells"].rows
    assert dict(zip(CELLS, (cell.value for cell in row), strict=True)) == CELLS
    assert "f" not in {cell.data_type for cell in (*header, *row)}


def test_nothing_is_cut_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MOST_ROWS", 2)
    name = "a" * 31
    file = written(tmp_path, **{f"{name}b": "from range(3)", f"{name}c": "from range(2)", "history": "from range(0)"})
    assert sheets(file) == {
        name: [("range",), (0,), (1,)],
        f"{name[:27]} (2)": [("range",), (2,)],
        f"{name[:27]} (3)": [("range",), (0,), (1,)],
        "history (2)": [("range",)],
    }
    with pytest.raises(CityFlowError, match="40,000 characters"):
        written(tmp_path, long="select repeat('a', 40000)")


@pytest.mark.slow
def test_query_and_report_write_workbooks(fleet, tmp_path):
    file = tmp_path / "out.xlsx"
    cityflow("query", "select count(*) as trips from validated.trips", "--output", file)
    assert sheets(file) == {"answer": [("trips",), (value("select count(*) from validated.trips"),)]}
    told = cityflow("report", "--from", "2024-02-03", "--output", file)
    assert "cover all days: hourly_demand" in told
    found = sheets(file)
    about = found.pop(ABOUT)
    assert dict(about)["Made"].endswith("UTC") and ("Kept by month", "monthly_totals") in about
    assert set(found) == {each.stem for each in (fleet / "published").glob("*.csv")}
    wanted = query("from reports.payment_daily where trip_date >= '2024-02-03' order by all")
    assert [(day.date(), *rest[:4]) for day, *rest in found["payment_daily"][1:]] == [row[:5] for row in wanted]
    assert [row[0] for row in found["monthly_totals"][1:]] == [datetime(2024, 2, 1)]
