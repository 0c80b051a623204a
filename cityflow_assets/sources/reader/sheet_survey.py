"""Reads from a workbook's XML what calamine does not report, and each sheet's size before calamine loads it."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

from cityflow_assets.sources.reader.currencies import CURRENCY_MARK

Cell = tuple[int, int]  # A row and a column, from 0.

# Each %b stands for the file's prefix of tags, such as x:, which most files do not have.
_FILLED_CELL = rb'<%bc [^>]*?\br="([A-Z]+)(\d+)"[^>]*+(?<!/)>(?!</)'
# A formula that gave empty text is saved with t="str".
_UNSAVED_CELL = (
    rb'<%bc (?![^>]*t="str")[^>]*?\br="([A-Z]+)(\d+)"[^>]*><%bf\b[^<]*(?:</%bf>)?(?:<%bv ?/>|<%bv></%bv>)?</%bc>'
)
_STYLED_CELL = rb'<%bc (?=[^>]*?\br="([A-Z]+)(\d+)")[^>]*?\bs="(\d+)"[^>]*+(?<!/)>(?!</)'
# Built-in number formats, which a file need not spell out.
_DOLLAR_FORMATS = dict.fromkeys(("5", "6", "7", "8", "42", "44"), "$")
_CURRENCY = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}currency"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class SheetSurvey:
    rows: int = 0
    columns: int = 0
    unsaved: list[Cell] = field(default_factory=list)  # Formulas with no saved value.
    merged: list[tuple[Cell, Cell]] | None = None  # Only for ODS; calamine reports those of the other formats.
    # The rows and columns of cells whose number format shows a currency, and its sign or code.
    currencies: list[tuple[range, range, str]] = field(default_factory=list)


def survey_sheets(archive: zipfile.ZipFile) -> dict[str, SheetSurvey]:
    if "content.xml" in archive.namelist():
        with archive.open("content.xml") as content:
            return _survey_ods(content)
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    links = ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lower()[1:] for link in links}
    styles = members.get("xl/styles.xml")
    currencies = _currencies_by_style(ElementTree.fromstring(archive.read(styles))) if styles else {}
    surveys = {}
    for sheet in ElementTree.fromstring(archive.read(members["xl/workbook.xml"])).iterfind(".//{*}sheet"):
        link = next((value for name, value in sheet.items() if name.endswith("}id")), None)
        if member := members.get(targets.get(link, "")):
            with archive.open(member) as xml:
                surveys[sheet.get("name", "")] = _survey_xlsx(xml, currencies)
    return surveys


def _currencies_by_style(styles: ElementTree.Element) -> dict[int, str]:
    """Empty unless the workbook's formats show several currencies, which spares most workbooks a second search."""
    codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/{*}numFmt")}
    currencies = {}
    for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
        code = codes.get(key := style.get("numFmtId", "")) or _DOLLAR_FORMATS.get(key, "")
        # [$€-407] shows €. Other brackets show nothing, and _€ shows a space as wide as €.
        shown = re.sub(r'\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|_.|["\\]', r"\1", code)
        if mark := re.search(rf"(?<![^\W\d]){CURRENCY_MARK}(?![^\W\d])", shown):
            currencies[number] = mark[0]
    return currencies if len(set(currencies.values())) > 1 else {}


def _survey_xlsx(xml: IO[bytes], currencies: dict[int, str]) -> SheetSurvey:
    """Uses regular expressions, since an XML parser would take longer than all the rest of the reading."""
    survey, prefix = SheetSurvey(), b""
    for piece in _whole_rows(xml):
        if start := re.search(rb"<(\w+:)sheetData", piece[: piece.find(b"sheetData") + 9]):
            prefix = start[1]
        if cells := re.findall(_FILLED_CELL.replace(b"%b", prefix), piece):
            letters, numbers = zip(*cells, strict=True)
            survey.rows = max(survey.rows, *map(int, set(numbers)))
            survey.columns = max(survey.columns, *map(_column_number, set(letters)))
        if b"<%bf" % prefix in piece:
            unsaved = re.findall(_UNSAVED_CELL.replace(b"%b", prefix), piece)
            survey.unsaved += [(int(number) - 1, _column_number(letters) - 1) for letters, number in unsaved]
        for letters, number, style in re.findall(_STYLED_CELL.replace(b"%b", prefix), piece) if currencies else ():
            if mark := currencies.get(int(style)):
                row, column = int(number), _column_number(letters)
                survey.currencies.append((range(row - 1, row), range(column - 1, column), mark))
    return survey


def _whole_rows(xml: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while piece := xml.read(2**22):
        whole, end, rest = (rest + piece).rpartition(b"row>")
        yield whole + end
    yield rest


def _survey_ods(xml: IO[bytes]) -> dict[str, SheetSurvey]:
    surveys, survey, row = {}, SheetSurvey(merged=[]), 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag == f"{_TABLE}table":
            surveys[element.get(f"{_TABLE}name", "")], survey, row = survey, SheetSurvey(merged=[]), 0
        elif element.tag == f"{_TABLE}table-row":
            column, rows = 0, _count(element, "rows-repeated")
            for cell in element:
                end = (row + _count(cell, "rows-spanned") - 1, column + _count(cell, "columns-spanned") - 1)
                if end[0] > row and survey.merged is not None:
                    survey.merged.append(((row, column), end))
                if cell.get(f"{_TABLE}formula") and not cell.get(_VALUE_TYPE) and not len(cell):
                    survey.unsaved.append((row, column))
                start, column = column, column + _count(cell, "columns-repeated")
                if cell.get(_VALUE_TYPE):
                    if mark := cell.get(_CURRENCY):
                        survey.currencies.append((range(row, row + rows), range(start, column), mark))
                    survey.rows, survey.columns = row + rows, max(survey.columns, column)
            row += rows
            element.clear()
    return surveys


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def column_letters(number: int) -> str:
    """1 is A."""
    return column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number else ""
