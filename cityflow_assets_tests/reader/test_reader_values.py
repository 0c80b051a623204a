"""Spellings of numbers and dates, and how a whole column settles them."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.settings.reading import KnownExport
from cityflow_assets.reader.layout import Field, Layout
from cityflow_assets_tests.reader.test_reader import read, seeded

MONEY = "DECIMAL(12,4)"
UNREADABLE = object()


def column(folder, kind, cells, separator=";", settings_place="under [retail]", **settings):
    layout = Layout([Field("id", "VARCHAR"), Field("value", kind)], settings_place=settings_place, **settings)
    content = f"id{separator}value\n" + "".join(f'x{separator}"{cell}"\n' for cell in cells)
    _, rows = read(folder, content, layout, columns="value, problem")
    return [UNREADABLE if problem else value for value, problem in rows]


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        (
            MONEY,
            ["$1,618.50", "$(4,533.75)", "$-", "-$3", "(2)", "7-", "\u22125"],
            [1618.5, -4533.75, 0, -3, -2, -7, -5],
        ),
        (MONEY, ["1.234,5 €", "1 234,5", "1.234", ",5", "eur 2"], [1234.5, 1234.5, 1234, 0.5, 2]),
        (MONEY, ["1'234.5", "1,23,456.5", "1.5E2", "1,234"], [1234.5, 123456.5, 150, 1234]),
        (MONEY, ["12,50 zł", "1 000,00 PLN", "'-70,00"], [12.5, 1000, -70]),
        (MONEY, ["12,50 kr.", "3 kr", "2 pcs"], [12.5, 3, UNREADABLE]),
        (MONEY, ["$1,234"], [1234]),
        (MONEY, ["0.125", "1.125"], [0.125, 1.125]),
        (MONEY, ["2.4999999999999999", "0.00005"], [2.5, Decimal("0.0001")]),
        (MONEY, ["1e-400", "2.5"], [0, 2.5]),
        (MONEY, ["1", "NA", "null", "#N/A", ""], [1, None, None, None, None]),
        (MONEY, ["1.5", "2.5", "2,5"], [1.5, 2.5, UNREADABLE]),
        ("INTEGER", ["1.0", "1,200", "+3", "1e3"], [1, 1200, 3, 1000]),
        ("DOUBLE", ["1.5", "NaN"], [1.5, None]),
        ("BOOLEAN", ["true", "N", "1", "maybe"], [True, False, True, UNREADABLE]),
        ("VARCHAR", [" 007 ", "NA", "1.0", " "], ["007", "NA", "1.0", None]),
        ("VARCHAR", ["Cafe\u0301", "Caf\u00e9"], ["Caf\u00e9", "Caf\u00e9"]),
        ("DATE", ["01/02/24", "13/02/24"], [date(2024, 2, 1), date(2024, 2, 13)]),
        ("DATE", ["1/2/2024", "1/13/2024"], [date(2024, 1, 2), date(2024, 1, 13)]),
        ("DATE", ["03.03.99", "2024-01-02"], [date(1999, 3, 3), date(2024, 1, 2)]),
        ("DATE", ["2024-01-05T03:00:00Z", "2024-01-05T00:00:00Z"], [date(2024, 1, 4)] * 2),
        ("DATE", ["Fri, 05 Jan 2024 00:00:00 GMT", "soon"], [date(2024, 1, 5), UNREADABLE]),
        ("DATE", ["2024-01-05T00:00:00.000Z", "2024-01-05 00:00+01:00", "1704412800000"], [date(2024, 1, 5)] * 3),
    ],
)
def test_spellings(tmp_path, kind, cells, expected):
    assert column(tmp_path, kind, cells) == expected


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (
            MONEY,
            "1",
            ["1.2.3", "12,34,5", "--1", "(1", "5%", "1 2", "100000000", "1e30", "1e999", "1e99999999", "$"],
        ),
        ("DOUBLE", "1", ["inf", "1e999", "0x10"]),
        ("SMALLINT", "1", ["32768", "1.5", "0x10"]),
        (
            "TIMESTAMP",
            "2024-01-05",
            ["2024-02-30", "2024-01-05 25:00", "12:30", "2024", "Jan 2024", "0000-01-01"],
        ),
    ],
)
def test_an_absurd_value_is_its_own_rows_problem(tmp_path, kind, good, bad):
    for cell in bad:
        first, second = column(tmp_path, kind, [good, cell], ",")
        assert first is not UNREADABLE and second is UNREADABLE, cell


@pytest.mark.parametrize(
    ("kind", "cell", "wider"),
    [
        ("BIGINT", "02134", "VARCHAR"),
        (MONEY, "007", "VARCHAR"),
        ("BIGINT", "7.50", '"DEC'),
        ("SMALLINT", "40000", '"DEC'),
    ],
)
def test_a_number_that_the_users_type_would_alter_refuses_the_file(tmp_path, kind, cell, wider):
    with pytest.raises(BadData, match=f"line 4 has '{cell}', .* Give value the line type: {wider}.* in m.yaml"):
        column(tmp_path, kind, ["0", "abc", cell], ",", types_place="in m.yaml")


def test_zeros_in_front_of_a_number_can_be_declared(tmp_path):
    layout = Layout([Field("month", "INTEGER", zero_padded=True), Field("rate", "DOUBLE")], types_place="in m.yaml")
    assert read(tmp_path, "month,rate\n01,0.5\n", layout, columns="month, rate")[1] == [(1, 0.5)]


def test_spellings_of_one_moment(tmp_path):
    cells = [
        "2024-07-19T21:30:00",
        "2024/7/19 21:30",
        "7/19/24 9:30 PM",
        "Fri Jul 19 21:30:00 2024",
        "Friday, July 19th, 2024 at 9:30 p.m.",
        "19-Jul-24 21:30:00.0000000",
        "Sat, 20 Jul 2024 01:30:00 GMT",
        "2024-07-20T01:30:00Z",
        "2024-07-20T07:00:00+05:30",
        "2024-07-19 18:30:00 -0700",
        "20240719213000",
        "45492.8958333333",
        "1721439000",
        "1721439000000",
        "1721439000000000",
        "Jul 19, 2024 6:30:00 PM PDT",
        "Fri Jul 19 2024 18:30:00 GMT-0700 (Pacific Daylight Time)",
    ]
    moment = datetime(2024, 7, 19, 21, 30)
    assert column(tmp_path, "TIMESTAMP", cells) == [moment] * len(cells)
    for cell in cells:
        assert column(tmp_path, "TIMESTAMP", [cell]) == [moment], cell


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("DATE", ["01/02/2024"], r'date_order = "day-first" or "month-first" under \[retail\]'),
        ("DATE", ["13/01/2024", "01/13/2024"], "mixes '13/01/2024' with '01/13/2024'"),
        (MONEY, ["1.234", "5"], r'decimal_mark = "\." or ","'),
        (MONEY, ["1,234"], "can be read in two ways"),
        ("INTEGER", ["1.000"], "can be read in two ways"),
    ],
)
def test_a_column_that_cannot_settle_its_format_names_the_setting(tmp_path, kind, cells, message):
    with pytest.raises(BadData, match=message):
        column(tmp_path, kind, cells)


def test_a_source_without_settings_cites_none(tmp_path):
    with pytest.raises(BadData, match=r"two ways; save the file with such values written like 2024-01-31\.$"):
        column(tmp_path, "DATE", ["01/02/2024"], settings_place="")


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d %H:%M", "%y.%m.%d"])
@pytest.mark.parametrize("days", [[15], [3, 31], range(1, 32)])
def test_a_short_year_in_front_is_never_taken_for_the_day(tmp_path, spelling, days):
    days = [date(2024, 1, day) for day in days]
    cells = [day.strftime(spelling) for day in days]
    with pytest.raises(BadData, match=r'year may come first; set date_order = .* or "year-first"'):
        column(tmp_path, "DATE", cells)
    assert column(tmp_path, "DATE", cells, date_order="year-first") == days


@pytest.mark.parametrize(
    ("spelling", "days"), [("%d/%m/%y", [15]), ("%d-%m-%y", [24]), ("%d-%m-%y", [14, 15]), ("%m-%d-%y", range(1, 32))]
)
def test_a_short_year_at_the_end_needs_no_setting(tmp_path, spelling, days):
    days = [date(2024, 1, day) for day in days]
    assert column(tmp_path, "DATE", [day.strftime(spelling) for day in days]) == days


def test_settings_and_commas_between_fields_settle_a_column(tmp_path):
    assert column(tmp_path, "DATE", ["01/02/2024"], date_order="month-first") == [date(2024, 1, 2)]
    assert column(tmp_path, MONEY, ["1.125"], ",", decimal_mark=",") == [1125]
    assert column(tmp_path, MONEY, ["1.125"], ",") == [1.125]


def test_a_column_that_goes_against_the_setting_is_refused(tmp_path):
    with pytest.raises(BadData, match="'01/13/2024', which goes against"):
        column(tmp_path, "DATE", ["01/02/2024", "01/13/2024"], date_order="day-first")


@pytest.mark.parametrize(
    ("kind", "early", "late", "expected"),
    [("DATE", "01/02/2024", "01/13/2024", date(2024, 1, 2)), (MONEY, "1.234", "2,5", 1234)],
)
def test_the_last_row_of_a_long_file_settles_its_first(tmp_path, kind, early, late, expected):
    assert column(tmp_path, kind, [early] * 10_000 + [late])[:-1] == [expected] * 10_000


@seeded
@given(
    st.lists(st.decimals(-9_999_999, 9_999_999, places=2), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.booleans(),
)
def test_amounts_survive_any_marks(tmp_path, amounts, marks, grouped):
    cells = [format(amount, ",.2f" if grouped else ".2f").translate(str.maketrans(",.", marks)) for amount in amounts]
    assert column(tmp_path, MONEY, cells) == amounts


@seeded
@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1))),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%m-%d-%y %I:%M:%S.%f %p", "%d %b %Y %H:%M:%S,%f"]),
)
def test_moments_survive_any_spelling(tmp_path, moments, spelling):
    moments = [*moments, datetime(2024, 1, 31)]
    assert column(tmp_path, "TIMESTAMP", [moment.strftime(spelling) for moment in moments]) == moments


@pytest.mark.parametrize(
    ("kind", "cell", "wider"),
    [
        ("DECIMAL(9,2)", "0.125", "DECIMAL(38,9)"),
        ("DECIMAL(9,2)", "0,001", "DECIMAL(38,9)"),
        ("DECIMAL(9,2)", "12345678.5", "DECIMAL(38,9)"),
        ("DECIMAL(38,9)", "0.333333333333", "DECIMAL(38,12)"),
        ("BIGINT", "7.50", "DECIMAL(38,9)"),
        ("BIGINT", "7,50", "DECIMAL(38,9)"),
    ],
)
def test_a_type_that_would_alter_a_number_is_refused_with_one_that_holds_it(tmp_path, kind, cell, wider):
    with pytest.raises(BadData, match=r"line 3 has .* cannot hold") as refusal:
        column(tmp_path, kind, ["5", cell], types_place="there")
    assert f'type: "{wider}" there' in str(refusal.value)
    assert column(tmp_path, wider, ["5", cell], types_place="there") == [5, Decimal(cell.replace(",", "."))]


def test_a_type_is_wide_enough_for_binary_noise_and_for_thousands(tmp_path):
    noisy = ["0.30000000000000004", "0.0999999999999943", "1234567.1000000001", "2.5000"]
    expected = [Decimal(each) for each in ("0.3", "0.1", "1234567.1", "2.5")]
    assert column(tmp_path, "DECIMAL(9,2)", noisy, types_place="there") == expected
    assert column(tmp_path, "DECIMAL(9,2)", ["1.234", "2,5"], types_place="there") == [1234, 2.5]
    with pytest.raises(BadData, match="can be read in two ways"):
        column(tmp_path, "DECIMAL(9,2)", ["1.234"], types_place="there")


@pytest.mark.parametrize("cell", ["0.125", "007"])
def test_a_number_is_not_altered_under_either_of_two_headers(tmp_path, cell):
    layout = Layout([Field("value", "DECIMAL(9,2)", ("net",))], types_place="there")
    with pytest.raises(BadData, match=f"line 2 has '{cell}'"):
        read(tmp_path, f'{{"value": 5}}\n{{"net": "{cell}"}}\n', layout, "a.jsonl", "value")


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_times_that_stand_for_never_and_for_ever_stay_as_written(tmp_path, zone):
    cells = ["2024-01-05T12:00:00Z", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59-08:00"]
    usual, *others = column(tmp_path, "TIMESTAMP", cells, time_zone=zone)
    assert usual.hour == (21 if zone == "Asia/Tokyo" else 7)
    assert others == [datetime.min, *[datetime(9999, 12, 31, 23, 59, 59)] * 2]


@pytest.mark.parametrize("kind", ["DECIMAL(38,9)", "BIGINT", "DOUBLE"])
def test_a_layout_subtracts_in_any_type(tmp_path, kind):
    till = KnownExport(name="Till", headers=["back"], columns={"amount": ["amount", "minus back"]})
    layout = Layout([Field("amount", kind)], layouts=[till])
    assert read(tmp_path, "amount,back\n5,1\n7,\n", layout, columns="amount")[1] == [(4,), (7,)]
