"""Merged cells, formulas and stray cells, in each kind of workbook."""

import zipfile

import openpyxl
import pytest
import xlwt

from cityflow_assets.core.errors import BadData
from cityflow_assets_tests.reader.shipped import staged_rows

# From B2. The store is merged over three rows, and the last total over two.
ROWS = [["Store", "Item", "Total"], ["north", "pan", 5], [None, "pot", 7], [None, "lid", None]]
MERGED = [(2, 4, 1), (3, 4, 3)]
EXPECTED = ["north|5.0", "north|7.0", "not counted: its figure is merged with the row above"]


def save_xlsx(path, **cells):
    book = openpyxl.Workbook()
    for row in [[], *ROWS]:
        book.active.append([None, *row])
    for top, bottom, column in MERGED:
        book.active.merge_cells(start_row=top + 1, end_row=bottom + 1, start_column=column + 1, end_column=column + 1)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


def save_xls(path):
    sheet = (book := xlwt.Workbook()).add_sheet("Orders", cell_overwrite_ok=True)
    for row, values in enumerate(ROWS, 1):
        for column, value in enumerate(values, 1):
            sheet.write(row, column, value)
    for top, bottom, column in MERGED:
        sheet.merge(top, bottom, column, column)
    book.save(path)
    return path


def save_ods(path, more=""):
    def cell(row, column, value):
        if value is None:
            return "<table:covered-table-cell/>"
        span = next((bottom - top + 1 for top, bottom, left in MERGED if (top, left) == (row, column)), 1)
        kind = (
            'office:value-type="string"'
            if isinstance(value, str)
            else f'office:value-type="float" office:value="{value}"'
        )
        return (
            f'<table:table-cell table:number-rows-spanned="{span}" {kind}><text:p>{value}</text:p></table:table-cell>'
        )

    rows = "".join(
        f"<table:table-row><table:table-cell/>{''.join(cell(row, *each) for each in enumerate(values, 1))}"
        "</table:table-row>"
        for row, values in enumerate([[], *ROWS])
    )
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {names}><office:body><office:spreadsheet><table:table table:name="Orders">'
            f"{rows}{more}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


@pytest.mark.parametrize(("name", "save"), [("a.xlsx", save_xlsx), ("a.xls", save_xls), ("a.ods", save_ods)])
def test_a_merged_cell_holds_for_its_rows_but_its_figure_counts_once(tmp_path, name, save):
    assert staged_rows(save(tmp_path / name))[1] == EXPECTED


def test_a_formula_with_no_saved_value_is_refused_where_it_is_read(tmp_path):
    assert staged_rows(save_xlsx(tmp_path / "a.xlsx", C3="=1+1"))[1] == EXPECTED
    with pytest.raises(BadData, match="formula with no saved value in cell D3"):
        staged_rows(save_xlsx(tmp_path / "a.xlsx", D3="=2*3"))
    formula = '<table:table-cell table:number-columns-repeated="3"/><table:table-cell table:formula="of:=2*3"/>'
    with pytest.raises(BadData, match="formula with no saved value in cell D6"):
        staged_rows(save_ods(tmp_path / "a.ods", f"<table:table-row>{formula}</table:table-row>"))


def save_formatted(path, *sheets):
    """Each sheet is a list of number formats, with a sale of 1.5 in each."""
    book = openpyxl.Workbook()
    for formats in sheets:
        sheet = book.create_sheet()
        sheet.append([None, "Store", "Total", "Cost"])
        for line, code in enumerate(formats, 2):
            sheet.append([None, "a", 1.5, 1])
            sheet[f"C{line}"].number_format, sheet[f"D{line}"].number_format = code, "[$CHF] 0"
    book.save(path)
    return path


EUROS, POUNDS, DOLLARS = "#,##0.00\\ [$€-407]", '"£"#,##0.00;[Red]-"£"#,##0.00', '"$"#,##0.00_);("$"#,##0.00)'


@pytest.mark.parametrize("sheets", [[[EUROS, POUNDS]], [[EUROS], [POUNDS]], [[EUROS, DOLLARS]]])
def test_currencies_that_only_number_formats_show_are_not_added_up(tmp_path, sheets):
    path = save_formatted(tmp_path / "a.xlsx", *sheets)
    with pytest.raises(BadData, match=r"money in EUR \(line 2\) and (GBP|USD)"):
        staged_rows(path)
    first, second = staged_rows(path, currency="EUR")[1]
    assert first == "a|1.5" and second.startswith("not counted: in ")


def test_one_currency_format_is_ignored(tmp_path):
    path = save_formatted(tmp_path / "a.xlsx", [DOLLARS, "#,##0.00\\ _€", "[$-409]0.00", "General"])
    assert staged_rows(path, currency="GBP")[1] == ["a|1.5"] * 4


def test_currencies_of_ods_cells_are_not_added_up(tmp_path):
    row = (
        '<table:table-row><table:table-cell table:number-columns-repeated="3"/><table:table-cell '
        'office:value-type="currency" office:currency="{}" office:value="2"/></table:table-row>'
    )
    with pytest.raises(BadData, match=r"EUR \(line 6\) and GBP \(line 7\)"):
        staged_rows(save_ods(tmp_path / "a.ods", row.format("EUR") + row.format("GBP")))


def test_a_stray_cell_far_away_is_refused_before_it_takes_the_memory(tmp_path):
    with pytest.raises(BadData, match=r"limit of 16,000,000 cells.* row 1048576 and column CL"):
        staged_rows(save_xlsx(tmp_path / "a.xlsx", CL1048576="x"))
    far = (
        '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row><table:table-row>'
        '<table:table-cell table:number-columns-repeated="89"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with pytest.raises(BadData, match="row 1000006 and column CL"):
        staged_rows(save_ods(tmp_path / "a.ods", far))


@pytest.mark.parametrize(("name", "save"), [("a.xls", save_xls), ("a.ods", save_ods)])
def test_a_workbook_cut_short_is_refused(tmp_path, name, save):
    whole = save(tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 4])
    with pytest.raises(BadData, match="truncated"):
        staged_rows(tmp_path / name)


def test_an_xls_file_that_makes_calamine_panic_is_refused(tmp_path):
    # The record of merged cells claims more ranges than it holds.
    whole, record = save_xls(tmp_path / "a.xls").read_bytes(), bytes.fromhex("e5001200")
    (tmp_path / "a.xls").write_bytes(whole.replace(record + b"\2", record + b"\x7f"))
    with pytest.raises(BadData, match="not an XLSX, XLS or ODS workbook"):
        staged_rows(tmp_path / "a.xls")
