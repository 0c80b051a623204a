"""Files that could be read in two ways: either their values show which is right, or they are refused."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.errors import BadData
from cityflow_assets_tests.reader.shipped import orders, staged_rows, written
from cityflow_assets_tests.reader.test_reader import blocks  # noqa: F401

pytestmark = pytest.mark.usefixtures("blocks")
ITEMS = ("date,item,store,amount", "2024-03-01,a first item,north,10")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["Store,Amount,Price,Total", "a,2,10.00,20.00"],
            r"'Amount' and 'Total' could each be amount, but line 2 has '2.0000' and '20.0000'; "
            r'choose with amount = "Amount" under \[retail.columns\]',
        ),
        (["Store,Line Total,Order Total", "a,10,", "a,,10"], "line 3 has nothing and '10"),
        (["Store,Branch,Total", "a,x,1", "a,y,1"], "'Store' and 'Branch' could each be store"),
        (["Date,Created at,Store,Total", "2024-03-01,2024-03-02,a,1"], 'choose with date = "Date"'),
        (["Tag,Store,Total", "13.02.2024,a,1"], r"""dates under 'Tag'. Set date = "Tag" under \[retail.columns\]"""),
        (["ts,Store,Total", "1709348400,a,1"], "dates under 'ts'"),
        (["Place,Total", "a,1"], r"""its columns are 'Place', 'Total'.* store = "HEADER" under .* default_store = """),
        (
            [*ITEMS, '2024-03-01,"Big pan,north,10', "2024-03-01,pot,north,2", '2024-03-01,8",south,5'],
            "quote on line 3",
        ),
        ([*ITEMS, '2024-03-01,",north,20', '2024-03-01,",south,"1,005.00"'], "quote on line 3"),
        ([*ITEMS, "", "Store,Total", "north,10"], "second header on line 4"),
        ([*ITEMS, "Date,Branch,Tax,Total", "2024-03-01,north,1,10"], "second header on line 3"),
        ([*ITEMS, "2024-03-01,b,north,20", "2024-03-01,Day total,north,30"], "line 4 could be data, but is labelled"),
        ([*ITEMS, "2024-03-01,b,north,20", "2024-03-01,,Total,30"], "line 4 could be data, but is labelled 'Total'"),
        ([*ITEMS, "2024-03-01,b,north,1,234.50"], "'1,234.50' on line 3 without quotes"),
        (["store,amount,note", "a,1,234.50,", "b,2,000,"], "'1,234.50' on line 2"),
        (["store,amount,note", "a,5", "a,6", "b,$1,234.50"], "on line 4 without quotes"),
        (["store,amount,", "a,5,", "b,1,234.50"], "on line 3 without quotes"),
        (["store,price,amount,note", "a,1,5,", "b,1,200.00,5,"], "'1,200.00' on line 3"),
        (["Store,Amount,Unit Price,Total Price", "a,2,10,20"], "'Amount' and 'Total Price' could each be"),
        ([",Store,Total", "2024-03-01,a,1"], "dates under ''. Give that column the header order_date"),
        (["index,Store,Total", "2024-03-01,a,1"], 'Set date = "index"'),
        (["Day,Store,Total", "2003-03-01,a,1"], "dates under 'Day'"),
        *(
            ([*ITEMS, "2024-03-01,b,north,20", f"2024-03-01,{label},north,30"], "line 4 could be data, but is labelled")
            for label in ("Sum", "Gesamt", "Total sales", "Total (2 orders)")
        ),
        (["Store,Amount,Price", "a,2,10.00", "a,1,4.50"], "line 2 is worth '2.00' or '20.00'.* set amount = .Amount"),
        (["Store,Unit Price,Amount", "a,$2.50,3", "a,$1.00,4"], "'Amount' could be money or a quantity sold at 'Unit"),
        (["Store,Amount,Price per kg", "a,0.75,12.00"], "worth '0.75' or '9.00'"),
        (["store,amount,note", "a,12,50", "a,3,2"], r"'12,50' under 'amount' could be one .* decimal_mark = \"\.\""),
        (["store,amount,", "a,12,50", "a,-3,20"], "decimal comma, or '12' and then '50'"),
        (["store,amount,coupon", "a,12,50,", "a,3,20,"], "decimal comma"),
        (["amount,store,coupon", "12,50,a", "3,00,a"], "decimal comma"),
        ([*ITEMS, '2024-03-01,"pan, big,north,10', '2024-03-01,8",south,5'], "quote on line 3"),
        ([*ITEMS, '2024-03-01,"pan,north,10', ',8",south,5'], "quote on line 3"),
        *(
            ([*ITEMS, f'2024-03-01,"pan,north,{amount}', '2024-03-01,8",south,5'], "quote on line 3")
            for amount in ("", "n/a", "12 pcs")
        ),
        (["item,store,amount,note", "a,n,1", "a,n,2", '"pan,n,10', '8",s,5'], "quote on line 4"),
        (["store,amount", "Total,30", "a,10", "b,20"], "line 2 .* is the sum of the rows below"),
        (["date,order,store,amount", *(f"2024-03-01,{x}" for x in (",a,3", "1,a,1", "2,a,2"))], "line 2 .* has a gap"),
        (["store,amount,order_currency", "a,1,usd", "a,2,mxn"], "USD .* and MXN"),
        (["store,amount", "a,$1.00", "a,¥15"], r'USD \(line 2\) and JPY \(line 3\) .* currency = "USD" under \[retail'),
        (["store,amount,Currency", "a,1,usd", "a,2,mxn"], "USD .* and MXN"),
        (["store,amount,Currency", "a,$1,USD", "a,€2,USD"], "USD .* and EUR"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(tmp_path, lines, message):
    with pytest.raises(BadData, match=message):
        orders(tmp_path, *lines)


@pytest.mark.parametrize(
    ("lines", "settings", "expected"),
    [
        (["Store,Amount,Total", "a,2,2.00"], {}, ["a|2.0"]),
        (["Store,Amount,Total", "a,,3", "a,,4"], {}, ["a|3.0", "a|4.0"]),
        (["Store,Total,Sales", "a,3,Kim"], {}, ["a|3.0"]),
        (["Store ID,Store Name,Total", "1,a,3", "2,b,4", "1,a,5"], {}, ["a|3.0", "b|4.0", "a|5.0"]),
        (["Store,Amount,Total", "a,2,20"], {"columns": {"amount": "Total"}}, ["a|20.0"]),
        (["Date,Order Date,Store,Total", "2024-03-05,2024-03-01,a,1"], {}, ["2024-03-01|a|1.0"]),
        (["Date,Timestamp,Store,Total", "2024-03-01,2024-03-01 10:00,a,1"], {}, ["2024-03-01|a|1.0"]),
        (["Zip,Born,Time,Store,Total", "42420,1980-01-31,13:08,a,1"], {}, ["a|1.0"]),
        (["Ship by,Store,Total", "2024-03-01,a,1"], {"ignore_other_dates": True}, ["a|1.0"]),
        (["Order ID,Total", "1,5", "2,3", "Total,8"], {"default_store": "web"}, ["1|web|5.0", "2|web|3.0"]),
        (["store,amount", ",5", "a,3"], {"default_store": "web"}, ["web|5.0", "a|3.0"]),
        (["store,qty,amount", "a,1,9.50,", "a,5,120.50,"], {}, ["a|9.5", "a|120.5"]),
        (["store,note,amount", 'a,"one, two\nthree, 4",5'], {}, ["a|5.0"]),
        (["Store,Amount,Price", "a,20,10", "a,4.50,4.50", "a,9,10"], {}, ["a|20.0", "a|4.5", "a|9.0"]),
        (["Store,Amount,Price", "a,10.83,10.00", "a,4.05,4.50", "a,550,500"], {}, ["a|10.83", "a|4.05", "a|550.0"]),
        (["Store,Qty,Amount,Price", "a,0.2,2,10"], {}, ["a|2.0"]),
        (["Store,Amount,Price", "a,2,10"], {"columns": {"amount": "Amount"}}, ["a|2.0"]),
        (["store,amount,qty", "a,12,50", "a,3,20"], {}, ["a|12.0", "a|3.0"]),
        (["store,amount,qty", "a,12,5,", "a,3,20,"], {}, ["a|12.0", "a|3.0"]),
        (["store,amount,note", "a,12,50", "a,3,gift", "a,4,"], {}, ["a|12.0", "a|3.0", "a|4.0"]),
        (["store,amount,note", "a,12,50"], {"decimal_mark": "."}, ["a|12.0"]),
        (["date,store,amount,address", '2024-03-01,a,1,"Kim\n1 Elm St, Apt 4, 5, NY"'], {}, ["2024-03-01|a|1.0"]),
        (["Year,Month,Day,Store,Total", "2024,3,1,a,1", "24,Feb,02,a,2"], {}, ["2024-03-01|a|1.0", "2024-02-02|a|2.0"]),
        (
            ["Order Day,Order Month,Order Year,Store,Total", "1.0,3.0,2024.0,a,1", ",,,a,2"],
            {},
            ["2024-03-01|a|1.0", "a|2.0"],
        ),
        (
            ["Year,Month,Day,Store,Total", "2024,3,1,a,1", "2024,2,30,a,2"],
            {},
            ["2024-03-01|a|1.0", "order_date: '2024-2-30' is not a date"],
        ),
        (["Date,Year,Month,Day,Store,Total", "2024-03-01,2025,1,Friday,a,1"], {}, ["2024-03-01|a|1.0"]),
        (["Birth Year,Birth Month,Birth Day,Store,Total", "1980,3,1,a,1"], {}, ["a|1.0"]),
        (["Year,Month,Day,Store,Total", "2024,3,1,a,1"], {"ignore_other_dates": True}, ["a|1.0"]),
        (["store,amount,currency", "a,$1,CAD", "a,2,cad", "a,3,"], {}, ["a|1.0", "a|2.0", "a|3.0"]),
        (["store,amount,currency", "a,1,USD", "a,2,N/A"], {}, ["a|1.0", "a|2.0"]),
        ([",store,amount", "0,a,1", "store,amount"], {}, ["a|1.0"]),
        (["store,amount,", *["a,1"] * 20], {}, ["a|1.0"] * 20),
        (["Order,Store,Total", "1,a,3", "1,a,3"], {}, ["1|a|3.0", "1|a|3.0"]),
        (
            ["Order,Store,Item,Order Total", "1,a,pen,3", "2,a,pen,3", "1,b,pen,3", "1,a,ink,3", *[",a,pen,3"] * 2],
            {},
            ["1|a|3.0", "2|a|3.0", "1|b|3.0", "not counted: a further line of its order", "a|3.0", "a|3.0"],
        ),
        (["store,amount", "a,$1", "a,CAD 2", "a,€5"], {"currency": "cad"}, ["a|1.0", "a|2.0", "not counted: in EUR"]),
    ],
)
def test_a_file_with_one_sensible_reading_is_read(tmp_path, lines, settings, expected):
    assert orders(tmp_path, *lines, **settings) == expected


@pytest.mark.parametrize(
    ("label", "setting", "amounts"),
    [("Subtotal", None, [10, 20, 4]), ("Total", "skip", [10, 20, 4]), ("Total", "keep", [10, 20, 30, 4, 4])],
)
def test_dated_totals(tmp_path, label, setting, amounts):
    lines = [f"2024-03-01,{item},north,{amount}" for item, amount in [("b", 20), (label, 30), ("c", 4), (label, 4)]]
    rows = orders(tmp_path, *ITEMS, *lines, dated_totals=setting)
    assert rows == [f"2024-03-01|north|{amount}.0" for amount in amounts]


def test_a_product_named_total_is_a_sale_and_a_wrong_subtotal_is_not(tmp_path):
    rows = orders(tmp_path, *ITEMS, "2024-03-01,Paste Total,north,10", "2024-03-01,Subtotal,north,99")
    assert rows[1] == "2024-03-01|north|10.0" and "totals row" in rows[2]


def test_a_last_dated_row_with_no_id_and_no_label(tmp_path):
    lines = ("date,order,store,amount", "2024-03-01,1,a,10", "2024-03-01,2,a,20")
    with pytest.raises(BadData, match="line 4 could be data, but has a gap and is the sum"):
        orders(tmp_path, *lines, "2024-03-01,,a,30")
    assert len(orders(tmp_path, *lines, "2024-03-01,,a,30", dated_totals="skip")) == 2
    assert orders(tmp_path, *lines, "2024-03-01,,a,31")[2] == "2024-03-01|a|31.0"


def sales(*items):
    return [ITEMS[0], *(f"2024-03-01,{item},north,{amount}" for item, amount in items)]


@pytest.mark.parametrize(
    ("items", "amounts"),
    [
        ([("Total", 30), ("a", 10), ("b", 20)], [10, 20]),
        ([("Total", 30), ("a", 10), ("b", 20), ("Total", 30)], [10, 20]),
        ([("Total", 37), ("a", 10), ("Paste Total", 7), ("b", 20)], [10, 7, 20]),
        ([("Grand total", 34), ("Day total", 30), ("a", 10), ("b", 20), ("Day total", 4), ("c", 4)], [10, 20, 4]),
    ],
)
def test_a_total_above_its_rows_is_refused_until_a_setting_decides(tmp_path, items, amounts):
    with pytest.raises(BadData, match=r'is the sum of the rows below.* dated_totals = "skip" or "keep"'):
        orders(tmp_path, *sales(*items))
    assert orders(tmp_path, *sales(*items), dated_totals="skip") == [f"2024-03-01|north|{x}.0" for x in amounts]
    assert f"2024-03-01|north|{dict(items).get('Total', 30)}.0" in orders(tmp_path, *sales(*items), dated_totals="keep")


@pytest.mark.parametrize("total", ["2024-03-01,Subtotal,north,30", ",Total,,30"])
def test_a_sure_total_above_its_rows_is_skipped(tmp_path, total):
    header, *rows = sales(("a", 10), ("b", 20))
    staged, rows = staged_rows(written(tmp_path / "a.csv", header, total, *rows))
    assert (staged.skipped_totals, rows) == (1, ["2024-03-01|north|10.0", "2024-03-01|north|20.0"])


def test_a_product_named_total_may_equal_the_rows_below_by_chance(tmp_path):
    items = [("Paste Total", 7), ("a", 3), ("b", 4), ("Paste Total", 7), ("c", 50), ("Paste Total", 7), ("d", 9)]
    assert orders(tmp_path, *sales(*items)) == [f"2024-03-01|north|{amount}.0" for _, amount in items]


def test_a_date_in_three_typed_columns(tmp_path):
    row = {"year": 2024, "month": 3, "day": 1, "store": "a", "amount": 1}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", written(tmp_path / "a.json", row)):
        staged, rows = staged_rows(path)
        assert (staged.found, staged.unknown_columns) == (["order_date", "store", "amount"], [])
        assert rows == ["2024-03-01|a|1.0"]


def test_a_label_that_was_skipped_once_is_never_a_sale(tmp_path):
    day = [f"2024-03-01,{item},north,10" for item in ("pen", "Subtotal", "Day total")]
    rows = orders(tmp_path, ITEMS[0], *day, *day, dated_totals="skip")
    assert rows.count("2024-03-01|north|10.0") == 2


@pytest.mark.parametrize("store", ["Café", "Città", "Plzeň", "Kim\u2019s", "Мир", "上海"])
@pytest.mark.parametrize("between", [0, 30])
def test_utf8_among_windows_1252_would_split_a_store(tmp_path, store, between):
    start = "store,item,amount\nnorth,Crème,1\n" + f"north,{'a' * 3000},1\n" * between
    (tmp_path / "a.csv").write_bytes(start.encode("cp1252") + f"{store},a,1\n".encode())
    with pytest.raises(BadData, match=f"mixes UTF-8 with another text encoding, so line {between + 3} reads"):
        staged_rows(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("document", "header"),
    [
        ({"date": "2024-03-01", "events": [{"user": "a"}]}, "envelope.date"),
        ({"2024-03-01": [{"user": "a"}]}, "envelope.key"),
        ({"2024-03-01": {"user": "a"}}, "envelope.key"),
    ],
)
def test_a_date_outside_the_rows(tmp_path, document, header):
    path = written(tmp_path / "a.json", document)
    with pytest.raises(BadData, match=f'Set date = "{header}"'):
        staged_rows(path, "events")
    assert staged_rows(path, "events", columns={"date": header})[1] == ["2024-03-01|a"]


def test_the_files_currency_is_reported_and_another_is_in_no_sum(tmp_path):
    staged, _ = staged_rows(written(tmp_path / "a.csv", "store,amount", "a,€1", "a,£2"), currency="GBP")
    assert staged.currency == "GBP"
    assert pq.read_table(tmp_path / "staged.parquet")["amount"].to_pylist() == [None, 2]


@pytest.mark.parametrize(
    ("header", "time", "by_default", "in_tokyo"),
    [
        ("Date", "2024-03-01 23:30:00", 1, 1),
        ("Date", "2024-03-01T23:30:00-08:00", 1, 2),
        ("Date", "2024-03-01 23:30:00 -0800", 1, 2),
        ("Date", "2024-03-02T01:30:00+00:00", 2, 2),
        ("Date", "1 Mar 2024 11:30 PM PST", 1, 2),
        ("Date", "Sat Mar 02 2024 01:00:00 GMT+1100 (Some Time)", 2, 1),
        ("Date", "2024-03-02T03:00:00Z", 1, 2),
        ("Date", "2024-03-02 03:00:00 UTC", 1, 2),
        ("Date", "2024-03-02 03:00:00 +0000 UTC", 1, 2),
        ("Date", "2024-03-01 23:30:00 -0800 PST", 1, 2),
        ("Date", "2024-03-01T23:30-08:00[America/Los_Angeles]", 1, 2),
        ("Date", "1709348400000000", 1, 2),
        ("Date (UTC)", "2024-03-02 03:00:00", 1, 2),
        ("date_utc", "2 Mar 2024 3:00 AM", 1, 2),
        ("Date (UTC)", "2024-03-02T03:00:00+00:00", 1, 2),
        ("Date (UTC)", "2024-03-02", 2, 2),
        ("Date (UTC)", "20240302", 2, 2),
        ("Date (UTC)", "2024-03-02 00:00:00", 2, 2),
    ],
)
def test_the_day_of_a_time(tmp_path, header, time, by_default, in_tokyo):
    lines = (f"{header},Store,Total", f"{time},a,1")
    assert orders(tmp_path, *lines) == [f"2024-03-0{by_default}|a|1.0"]
    assert orders(tmp_path, *lines, time_zone="Asia/Tokyo") == [f"2024-03-0{in_tokyo}|a|1.0"]


def test_each_time_of_a_mixed_column_keeps_its_own_rule(tmp_path):
    times = ("2024-03-02T03:00:00Z", "2024-03-02T03:00:00+09:00", "2024-03-02T03:00:00", "2024-03-02")
    rows = orders(tmp_path, "Date,Store,Total", *(f"{time},a,1" for time in times))
    assert [row[:10] for row in rows] == ["2024-03-01", "2024-03-02", "2024-03-02", "2024-03-02"]


@pytest.mark.parametrize(("zone", "day"), [("Etc/UTC", "2024-03-01"), ("Asia/Tokyo", "2024-03-02")])
def test_parquet_with_a_zone_and_a_struct(tmp_path, zone, day):
    times = pa.array([datetime(2024, 3, 2, 3)], pa.timestamp("us", zone))
    pq.write_table(pa.table({"timestamp": times, "user": [{"plan": "free", "id": 7}]}), tmp_path / "a.parquet")
    assert staged_rows(tmp_path / "a.parquet", "events")[1] == [f"{day}|7"]


def test_a_backslash_escapes_a_quote_only_where_it_must(tmp_path):
    rows = orders(tmp_path, "amount,store", "1," + "a" * 40, r'2,"8\" \"pan\""', r'3,"C:\"', r'4,"a\", b"')
    assert rows[1:] == ['8" "pan"|2.0', "C:\\|3.0", 'a", b|4.0']
