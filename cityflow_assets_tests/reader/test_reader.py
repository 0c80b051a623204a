"""Each format through `stage`, and what is refused."""

import gzip
import json
import subprocess
import sys
from dataclasses import asdict, replace
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import patch

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.reader import delimited, json_items, text, workbook
from cityflow_assets.reader.layout import Field, Layout, OpenLayout
from cityflow_assets.reader.matching import match_columns
from cityflow_assets.reader.stage import stage

ORDERS = Layout(
    (
        Field("order_id", "VARCHAR"),
        Field("store", "VARCHAR", ("branch", "region"), required=True),
        Field("amount", "DECIMAL(18,4)", ("total",), required=True),
        Field("date", "DATE", ("order date",)),
    ),
    settings_place="under [retail]",
)
HEADER = "order_id,store,amount\n"
CLEAN = HEADER + "007,São Paulo,1618.50\n8,south,-8.00\n9,north,0\n"
EXPECTED = [("007", "São Paulo", Decimal("1618.5")), ("8", "south", -8), ("9", "north", 0)]

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def read(folder, content, layout=ORDERS, name="orders.csv", columns="order_id, store, amount"):
    """Stages the content, or the file already there, and gives the summary and the rows in DuckDB."""
    if content is not None:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    staged = stage(folder / name, layout, folder / "staged.parquet")
    rows = duckdb.execute(f"select {columns} from read_parquet(?)", [str(folder / "staged.parquet")]).fetchall()
    assert staged.rows == len(rows)
    return staged, rows


@pytest.fixture(params=["as one block", "row by row", "in blocks"])
def blocks(request, monkeypatch):
    """Small files take each of the paths that a large one does."""
    if request.param == "row by row":
        monkeypatch.setattr(delimited._Parser, "regular_batch", lambda *_: None)
    if request.param == "in blocks":
        monkeypatch.setattr(delimited, "BLOCK_CHARS", 8)
        read_block = text.Lines.block
        # The head ends with the first row of data.
        monkeypatch.setattr(text.Lines, "block", lambda lines, chars: read_block(lines, chars if lines.number else 45))


SAVED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "separate accents": CLEAN.replace("ã", "a\u0303"),
    "no-break space": CLEAN.replace(" ", "\xa0"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1618", "1.618"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Sales, by store\nDate:,2024-01-05\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n   \n"),
    "trailing fields": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",,\n"),
    "trailing column": CLEAN.replace("\n", ",\n"),
    "headers": CLEAN.replace(HEADER, " Order ID , BRANCH,Total ($)\n"),
    "wrapped header": CLEAN.replace("order_id", '"Order\nID"'),
    "repeated header": CLEAN.replace("9,", "\ufeff" + HEADER.upper() + "9,"),
    "index column": ",amount,store,order_id\n0,1618.5,São Paulo,007\n1,-8,south,8\n2,0,north,9\n",
    "padded quotes": HEADER + '"007", "São Paulo", "1,618.50"\n8, "south", -8\n9, " north ", 0\n',
    "accounting": HEADER + '007,São Paulo," $1,618.50 "\n8,south,$(8.00)\n9,north, $-   \n',
    "another order below": CLEAN.replace("9,north,0", "amount,order_id,store\n0,9,north"),
    "guarded minus": CLEAN.replace("-8", "'-8"),
    "totals row": CLEAN + "Total,,1610.50\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, blocks, form):
    staged, rows = read(tmp_path, SAVED[form], columns="order_id, store, amount, problem, source_row")
    assert rows == [(*row, None, number) for number, row in enumerate(EXPECTED, 1)]
    assert staged.unknown_columns == []


def test_a_second_header_is_found_in_columns_that_are_not_read(tmp_path, blocks):
    with pytest.raises(BadData, match="second header on line 3"):
        read(tmp_path, "a,b,store,amount\nx,y,north,1\nstore,amount,city,weight\nsouth,2,Rome,70\n")


def test_a_repeated_header_of_years_is_no_row_of_an_open_layout(tmp_path, blocks):
    layout = OpenLayout([Field("store", "VARCHAR"), Field("2024", "BIGINT")])
    content = "store,2024\nnorth,10\nstore,2024\neast,30\n"
    assert read(tmp_path, content, layout, columns='store, "2024"')[1] == [("north", 10), ("east", 30)]


def test_a_subtotal_is_found_under_any_separator(tmp_path, blocks):
    content = "sep=:\nstore:order_id:amount\nnorth:1:10\nnorth:2:20\nnorth:Subtotal:30\nnorth:3:7\n"
    assert read(tmp_path, content, columns="amount")[1] == [(10,), (20,), (7,)]


ODD_CELLS = [
    *("", " ", "\t", "\xa0", "\ufeff", "\x1a", "\0", "NA", "-", "Total", "Day total", "Sum", "3", "0", "2.5", "1,5"),
    *('"a,b"', '"a""b"', '"a"b', 'a"b', '""', '" 7"', ' "7"', '"7" ', '"a\nb"', '"', 'a\\"b', "1,234.50", '"1,234.50"'),
    *("store", "Amount", " order_id ", '"amount"', "\ufefforder_id", "branch", "date", "note", "2024-01-05", "São"),
]


@settings(seeded, max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_block_reads_as_its_rows_do_one_by_one(tmp_path, random):
    header = random.sample(["store", "amount", *random.sample(["order_id", "date", "note", ""], k=2)], k=4)
    usual = {"store": "north", "amount": "1", "order_id": "7", "date": "2024-01-05", "note": "n", "": ""}
    rows = [[usual[name] for name in header] for _ in range(random.randint(1, 4))]
    for _ in range(random.randint(1, 3)):
        random.choice(rows)[random.randrange(4)] = random.choice(ODD_CELLS)
    odd_rows = [[], [], random.sample(header, k=4), random.choices(ODD_CELLS, k=4), random.choices(ODD_CELLS[:7], k=4)]
    rows.insert(random.randint(0, len(rows)), random.choice(odd_rows))
    content = "\n".join(map(random.choice(",;\t").join, filter(None, [header, *rows]))) + random.choice(["", "\n"])

    def outcome():
        try:
            return read(tmp_path, content, columns="*")
        except BadData as error:
            return str(error)

    in_one_block = outcome()
    with patch.object(delimited._Parser, "regular_batch", return_value=None):
        assert in_one_block == outcome(), content


def test_the_summary_and_the_columns(tmp_path):
    staged, _ = read(tmp_path, "Region,Branch,Total,Note\nEast,A,1,x\n,Total,1,\n")
    assert json.loads(json.dumps(asdict(staged))) == {
        "has_times": False,
        "rows": 1,
        "found": ["store", "amount"],
        "unknown_columns": ["Note"],
        "skipped_totals": 1,
        "skipped_parts": [],
        "layouts": [],
        "currency": None,
    }
    table = duckdb.read_parquet(str(tmp_path / "staged.parquet"))
    assert table.columns[4:] == ["source_member", "source_row", "source_line", "problem"]
    assert [str(kind) for kind in table.types[:4]] == [field.type for field in ORDERS.fields]
    assert table.fetchall() == [(None, "A", 1, None, None, 1, 2, None)]


def test_malformed_rows_keep_their_place_and_line(tmp_path, blocks):
    content = "Title\n" + HEADER + '1,a,1\n\n2,"b\nc",2\n3,d,abc\n4,e\n5,f,1,x\n6,6" pipe,NA\n7,"g" h,7'
    _, rows = read(tmp_path, content, columns="source_line, store, amount, problem")
    assert rows == [
        (3, "a", 1, None),
        (5, "b\nc", 2, None),
        (7, "d", None, "amount: 'abc' is not a number"),
        (8, "e", None, "2 fields where the header has 3"),
        (9, "f", 1, "4 fields where the header has 3"),
        (10, '6" pipe', None, None),
        (11, "g h", 7, None),
    ]


def test_a_value_pushed_into_an_empty_last_column_is_a_problem(tmp_path, blocks):
    content = "store,amount,note\n" + "north,1.5,\n" * 4 + "south,1,50,\n"
    assert read(tmp_path, content, columns="problem")[1][-1] == ("4 fields where the header has 3",)


@seeded
@given(st.lists(st.tuples(st.text('ab,;"\n é', max_size=6), st.integers(-9999, 9999), st.booleans())))
def test_no_row_is_lost_or_moved(tmp_path, blocks, entries):
    content, expected = HEADER + "0,first store of all,1.25\n", []
    for number, (store, cents, blank_line) in enumerate(entries):
        content += "\n" * blank_line
        expected.append((content.count("\n") + 1, store.strip() or None, Decimal(cents) / 100, None))
        content += '{},"{}",{}\n'.format(number, store.replace('"', '""'), cents / 100)
    assert read(tmp_path, content, columns="source_line, store, amount, problem")[1][1:] == expected


@pytest.mark.parametrize(
    ("content", "kept", "skipped"),
    [
        ("store,amount\na,5\nb,3\nGrand Total,8\n", 2, 1),
        ("store,amount\na,5.004\nb,3.004\nTOTAL:,8.01\n", 2, 1),
        (HEADER + "1,a,5\n2,b,3\n,,8\n", 2, 1),
        ("store,amount\na,5\na,3\na Total,8\nb,1\nb Total,1\nGrand Total,9\n", 3, 3),
        ("store,amount\na,5\na,3\nSubtotal,8\nb,1\nSubtotal,1\nc,2\n", 4, 2),
        ("store,amount\na,5\nb,3\nAcme Total,7\nTotal,15\nc,1\n", 5, 0),
        (HEADER + "1,a,5\n2,a,1\n,a Total,6\n3,b,3\n4,b,1\n,b Total,4\n,Total,10\n", 4, 3),
        ("date,store,amount\n2024-01-05,a,5\n2024-01-05,b,3\nTotal,,8\n", 2, 1),
        ("store,amount\na,5\nb,3\nTotal,12\n", 3, 0),
        ("store,amount\na,5\nTotal,5\nb,3\n", 3, 0),
        ("store,amount\nTotal,5\n", 1, 0),
        ("store,amount\nTotal,5\nb,3\nTotal,8\n", 3, 0),
        ("store,amount\na,5\nb,3\nc,8\n", 3, 0),
        (HEADER + "1,a,5\n2,b,3\n3,Total,8\n", 3, 0),
        ("date,store,amount\n2024-01-05,a,5\n2024-01-05,Total,5\n", 2, 0),
    ],
)
def test_only_a_true_totals_row_is_skipped(tmp_path, blocks, content, kept, skipped):
    staged, rows = read(tmp_path, content, columns="problem")
    assert (rows, staged.skipped_totals) == ([(None,)] * kept, skipped)


@pytest.mark.parametrize("content", [HEADER + "1,a,5\n2,b,3\n,Total,9\n", "store,amount\na,5\nb,?\nTotal,9\n"])
def test_a_totals_row_that_does_not_add_up_is_a_problem(tmp_path, content):
    assert "totals row" in read(tmp_path, content, columns="problem")[1][-1][0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "Shop,Total\nx,1\n", "no column for store; its columns are 'Shop', 'Total'"),
        ("a.csv", "store,amount,Amount\nx,1,2\n", "more than one column for amount"),
        ("a.csv", "store,amount\nx,\ny,NA\n", "no values in the required column amount"),
        ("a.csv", "store,amount\nx,ten\n", "no value in column amount that is a number"),
        ("a.csv", "store,amount,date\nx,1,04:50.2\n", "dates are lost"),
        ("a.csv", CLEAN + '1,"a,1\n2,b,2\n', "quote on line 5"),
        ("a.csv", CLEAN + '1,"a,1\n2,b,2\n3,"c",3\n', "quote on line 5"),
        ("a.csv", CLEAN + '1,a,"1', "quote on line 5"),
        ("a.csv", "1,a,5\n" + HEADER, "data above its header"),
        ("a.csv", CLEAN.encode("utf-16-le"), "is not text"),
        ("a.csv", CLEAN.encode("utf-16")[:-1], "is not text|cut short"),
        ("a.csv", CLEAN.encode() + b"2,%b,1\n" % (b"b" * 4000) * 30 + b"3,caf\xe9,1\n", "just one of UTF-8"),
        ("a.csv", b"PK\3\4\x14\0\0\0\x08\0\xe9\xc4 zipped", "is not text"),
        ("a.csv", b"PAR1\x15\4\x15\xe9\xc4 columns", "is not text"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
        ("a.json", '[{"store": "a", "amount": 1}, {"sto', "truncated"),
        ("a.json", '[{"store": "a", "amount": 1},', "truncated"),
        ("a.json", '[{"shop": "a", "amount": 1}]', "no column for store"),
        ("a.json", '{"store": ' + "[" * 64 + "]" * 64 + "}", "limit of 64"),
        ("a.json", "[" * 100_000, "limit of 64"),
        ("a.parquet", b"PAR1 and no more", "truncated"),
        ("a.xlsx", CLEAN, "not an XLSX"),
        ("a.pdf", CLEAN, "not named as"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_refusal_names_the_file_and_cause_and_keeps_the_old_target(tmp_path, blocks, name, content, cause):
    (tmp_path / "staged.parquet").write_text("old")
    with pytest.raises(BadData, match=cause) as refusal:
        read(tmp_path, content, name=name)
    assert name in str(refusal.value)
    assert (tmp_path / "staged.parquet").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {name, "staged.parquet"}


def test_size_limits(tmp_path, monkeypatch):
    with pytest.raises(BadData, match="line longer than the limit"):
        read(tmp_path, CLEAN + "1,a," + "9" * text.MAX_LINE_CHARS + "\n")
    monkeypatch.setattr(json_items, "MAX_DOCUMENT_CHARS", 2**20)
    with pytest.raises(BadData, match="limit of 1 MiB"):
        read(tmp_path, "[" + " " * 2**20 + "]", name="a.json")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(BadData, match=r"limit of .* for a workbook"):
        read(tmp_path, save_workbook(tmp_path, Orders=[["store", "amount"]]), name="a.xlsx")


@pytest.mark.parametrize(("name", "content"), [("a.csv", HEADER), ("a.json", "[]")])
def test_a_file_with_no_rows_is_fine(tmp_path, name, content):
    assert read(tmp_path, content, name=name)[1] == []


def test_an_accent_far_into_the_file_sets_its_encoding(tmp_path):
    content = (HEADER + "1,north,1\n" * 20_000 + "2,Café,2\n").encode("cp1252")
    assert read(tmp_path, content, columns="store, source_line")[1][-1] == ("Café", 20_002)


def stores(name, rows=1):
    return HEADER + "".join(f"A{row},{store},5.25\n" for row in range(rows) for store in (name, "High Street"))


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize("name", ["Málaga", "Köln", "Café", "Tromsø", "£ shop", "Größe", "Kim\u2019s"])
def test_windows_1252_asks_nothing(tmp_path, name, rows):
    assert read(tmp_path, stores(name, rows).encode("cp1252"), columns="store")[1][0] == (name,)


@pytest.mark.parametrize("rows", [1, 200])
@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Москва", "cp1251"),
        ("Αθήνα", "cp1253"),
        ("東京本店", "cp932"),
        ("北京店", "gbk"),
        ("Łódź", "cp1250"),
        ("İstanbul", "cp1254"),
        ("Rīga", "cp1257"),
        ("さくら", "cp932"),
        ("서울", "cp949"),
    ],
)
def test_another_encoding_is_never_guessed(tmp_path, name, encoding, rows):
    content, named = stores(name, rows), replace(ORDERS, encoding=encoding)
    with pytest.raises(BadData, match=r'It has .* if it is in .*; set encoding = ".*" under \[retail\]'):
        read(tmp_path, content.encode(encoding))
    for saved_in in (encoding, "utf-8", "utf-16"):
        assert read(tmp_path, content.encode(saved_in), named, columns="store")[1][0] == (name,)


def test_a_control_character_in_a_title_is_still_text(tmp_path):
    assert read(tmp_path, "Sales\x01\n" + stores("north"), columns="store")[1][0] == ("north",)


def test_a_wrong_guess_is_shown_beside_windows_1252_and_settled_by_the_setting(tmp_path):
    content = stores("CAFÉ").encode("cp1252")
    with pytest.raises(BadData, match="and 'CAFÉ' if in cp1252; set encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, replace(ORDERS, encoding="cp1252"), columns="store")[1][0] == ("CAFÉ",)


@pytest.mark.parametrize(
    "content", ["store,amount\na,1\n", '{"store": "a", "amount": 1}\n', '\ufeff [{"store": "a", "amount": 1}]']
)
def test_a_packed_file_without_an_inner_suffix(tmp_path, content):
    assert read(tmp_path, gzip.compress(content.encode()), name="17093.5f3a.gz")[1] == [(None, "a", 1)]


def test_attributes_that_are_not_set_leave_a_stored_fingerprint_alone():
    assert repr(replace(ORDERS, types_place="here")) == repr(ORDERS) != repr(replace(ORDERS, encoding="gbk"))
    assert "encoding" not in repr(ORDERS) and "zero_padded" not in repr(ORDERS)


def test_windows_1252_that_is_by_chance_valid_utf8_in_places(tmp_path):
    content = (HEADER + "1,CAFÉ\xa0Nord,1\n2,«\xa0café\xa0»,1\n").encode("cp1252")
    assert read(tmp_path, content, columns="store")[1] == [("CAFÉ Nord",), ("« café »",)]


def test_a_totals_row_above_a_footer_is_skipped(tmp_path):
    _, rows = read(tmp_path, "store,amount\na,5\nb,3\nTotal,8\nPrinted on Monday,\n", columns="amount")
    assert rows == [(5,), (3,), (None,)]


def test_fields_by_position(tmp_path, blocks):
    layout = replace(ORDERS, fields=ORDERS.fields[:3], header=False)
    assert read(tmp_path, CLEAN.removeprefix(HEADER).replace(",", "\t"), layout, "a.tsv")[1] == EXPECTED


@pytest.mark.parametrize("heading", ["", "No. Shop      Sum\n--- --------- -------\n"])
def test_fixed_width(tmp_path, heading):
    spans = [(0, 3), (4, 13), (14, 21)]
    fields = [replace(field, span=span) for field, span in zip(ORDERS.fields, spans, strict=False)]
    content = heading + "007 São Paulo 1618.50\n\n  8 south          -8\n  9 north     0\n 10 cut\n"
    layout = Layout(fields, "fixed", header=bool(heading))
    _, rows = read(tmp_path, content, layout, "a.txt", "order_id, store, amount, problem")
    assert rows == [
        *((*row, None) for row in EXPECTED),
        ("10", "cut", None, "the line ends after 7 characters"),
    ]


def test_json_lines_with_broken_and_differing_lines(tmp_path):
    content = (
        '{"store": "cut\n\n{"Branch": 7, "total": 1.234, "note": 1}\n5\n'
        '{"store": ["a ", "b"], "amount": "2.5", "date": 1704430799000}\n'
    )
    staged, rows = read(tmp_path, content, name="a.json", columns="source_line, store, amount, date, problem")
    assert rows == [
        (1, None, None, None, """line: '{"store": "cut' is not valid JSON"""),
        (3, "7", Decimal("1.234"), None, None),
        (4, None, None, None, "the item is not a JSON object"),
        (5, "a\nb", Decimal("2.5"), date(2024, 1, 4), None),
    ]
    assert (staged.found, staged.unknown_columns) == (["store", "amount", "date"], ["note"])


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_json_arrays_and_single_objects(tmp_path, indent):
    item = {"store": "a", "amount": 1.234}
    layout, columns = replace(ORDERS, decimal_mark=","), "source_line, amount"
    _, rows = read(tmp_path, json.dumps([item, item], indent=indent), layout, "a.json", columns)
    assert rows == [(1, Decimal("1.234")), (2, Decimal("1.234"))]
    assert read(tmp_path, json.dumps(item, indent=indent), layout, "a.json", columns)[1] == rows[:1]


def test_parquet_columns_are_retyped_value_by_value(tmp_path):
    table = {
        "ORDER_ID": [7.0, None],
        "Branch": pa.array([" a ", "b"]).dictionary_encode(),
        "Total": [1.234, 1e30],
        "date": pa.array([datetime(2024, 1, 5, 4), None], pa.timestamp("ns", "UTC")),
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    layout = replace(ORDERS, decimal_mark=",")
    assert read(tmp_path, None, layout, "a.parquet", "order_id, store, amount, date, problem")[1] == [
        ("7", "a", Decimal("1.234"), date(2024, 1, 4), None),
        (None, "b", None, None, "amount: '1e+30' is not a number"),
    ]


def save_workbook(folder, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "a.xlsx")


def test_every_data_sheet_is_read_and_the_others_are_named(tmp_path):
    header = ["Order ID", "Store", "Total", "Date"]
    save_workbook(
        tmp_path,
        Notes=[["Exported for the audit"]],
        May=[
            [],
            [None, "May"],
            [None, *header],
            [None, 7, "a", 1.234, date(2024, 5, 1)],
            [],
            [None, 8, "b", "2,5"],
        ],
        June=[header, ["007", "c", "#DIV/0!", 45444], [9, "d", 4, "2 Jun 2024"]],
        Hidden=[header, [1, "old", 1]],
    )
    columns = "source_member, source_line, order_id, amount, date, problem"
    staged, rows = read(tmp_path, None, name="a.xlsx", columns=columns)
    assert rows == [
        ("May", 4, "7", Decimal("1.234"), date(2024, 5, 1), None),
        ("May", 6, "8", Decimal("2.5"), None, None),
        ("June", 2, "007", None, date(2024, 6, 1), "amount: '#DIV/0!' is not a number"),
        ("June", 3, "9", 4, date(2024, 6, 2), None),
    ]
    assert staged.skipped_parts == ["Notes", "Hidden"]


def test_a_summary_sheet_is_not_added_to_its_data(tmp_path):
    save_workbook(tmp_path, Orders=[["order_id", "store", "total"], [1, "a", 2]], Pivot=[["store", "total"], ["a", 2]])
    with pytest.raises(BadData, match="'Orders' and 'Pivot'"):
        read(tmp_path, None, name="a.xlsx")


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xlsx", "a.parquet"])
@seeded
@given(at=st.floats(0, 1), damage=st.binary(max_size=4), cut=st.booleans())
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(tmp_path, name, at, damage, cut):
    if not (whole := tmp_path / "whole" / name).exists():
        whole.parent.mkdir()
        whole.with_suffix(".csv").write_bytes(SAVED["padded quotes"].encode())
        whole.with_suffix(".json").write_text('[{"store": "a", "amount": 1.5}, {"store": "b", "amount": 2}]')
        pq.write_table(pa.table({"store": ["a"], "amount": [1.5]}), whole.with_suffix(".parquet"))
        save_workbook(whole.parent, Orders=[["store", "amount"], ["a", 1]])
    data = whole.read_bytes()
    place = int(at * len(data))
    try:
        read(tmp_path, data[:place] + damage + (b"" if cut else data[place + len(damage) :]), name=name)
    except BadData as refusal:
        assert name in str(refusal)


def test_headers_match_by_name_or_the_earliest_alias():
    headers = ["Region", "Total %", " TOTAL ", "branch", "Order-Date"]
    assert match_columns(headers, ORDERS.fields, "a.csv") == {
        "store": "branch",
        "amount": " TOTAL ",
        "date": "Order-Date",
    }


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Field("a", "BLOB"),
        lambda: Field("a", "DECIMAL(40,2)"),
        lambda: Field("a", "DATE", span=(3, 3)),
        lambda: Layout([Field("problem", "DATE")]),
        lambda: Layout([]),
        lambda: replace(ORDERS, format="fixed"),
        lambda: replace(ORDERS, date_order="dmy"),
    ],
)
def test_a_mistaken_layout_is_refused(mistake):
    with pytest.raises(CityFlowError):
        mistake()


def test_the_layout_imports_nothing_heavy():
    code = "import sys, cityflow_assets.reader.matching; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
