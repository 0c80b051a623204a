"""XLSX, XLS and ODS workbooks. Every visible sheet that has the required columns is read; the others are named."""

import errno
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.archives import DAMAGE
from cityflow_assets.reader.currencies import CURRENCY_MARK
from cityflow_assets.reader.header import HEADER_SEARCH_ROWS, Header, find_header, has_needed
from cityflow_assets.reader.layout import NOT_COUNTED, Layout, OpenLayout, excerpt, listed
from cityflow_assets.reader.matching import fields_named
from cityflow_assets.reader.table import Row, SourceTable, batched, cell_text

# A workbook is held in memory whole, and each cell up to a sheet's last row and column takes 32 bytes, even if empty.
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_CELLS = 16_000_000
MERGED = f"{NOT_COUNTED}its figure is merged with the row above"
# By header and line, the currency that the number format of a cell shows.
Marks = dict[tuple[str, int], str]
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
class _Survey:
    """From a sheet's XML: what calamine does not report, and its size before calamine loads it."""

    rows: int = 0
    columns: int = 0
    unsaved: list[Cell] = field(default_factory=list)  # Formulas with no saved value.
    merged: list[tuple[Cell, Cell]] | None = None  # Only for ODS; calamine reports those of the other formats.
    # The rows and columns of cells whose number format shows a currency, and its sign or code.
    currencies: list[tuple[range, range, str]] = field(default_factory=list)


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: CalamineSheet
    survey: _Survey

    @property
    def first_column(self) -> int:
        """calamine leaves out empty columns on the left, but not empty rows at the top."""
        return self.cells.start[1] if self.cells.start else 0

    def currencies(self, header: Header) -> Marks:
        columns = {name: header.positions[name] + self.first_column for name in header.match.fields}
        return {
            (name, row + 1): mark
            for rows, span, mark in self.survey.currencies
            for name, column in columns.items()
            if column in span and header.match.fields[name].is_number
            for row in rows
        }

    def rows(self) -> Iterator[tuple[list[Any], dict[int, Any]]]:
        """Each row's values, and by position the value of each merged cell that starts in a row above."""
        starts = defaultdict(list)
        merged = self.cells.merged_cell_ranges if self.survey.merged is None else self.survey.merged
        for (top, left), (bottom, _) in merged:
            starts[top].append((left - self.first_column, bottom))
        spanning: list[tuple[int, int, Any]] = []
        rows: Iterator[list[Any]] = self.cells.iter_rows(preserve_errors=True)
        for row, values in enumerate(rows):
            spanning = [each for each in spanning if each[1] >= row]
            yield values, {position: value for position, _, value in spanning}
            spanning += [(at, bottom, values[at]) for at, bottom in starts.get(row, ()) if 0 <= at < len(values)]


def read_workbook(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    sheets, hidden = _load(path, name)
    if isinstance(layout, OpenLayout) and layout.sheet:
        visible = [sheet.name for sheet in sheets]
        if not (sheets := [sheet for sheet in sheets if sheet.name == layout.sheet]):
            raise BadData(f"{name} has no sheet {excerpt(layout.sheet)} with cells; it has {listed(visible)}.")
    if not sheets:
        raise BadData(f"{name} is empty.")
    names = [each.name for each in layout.fields]
    heads = {sheet.name: _down_to_header(sheet, layout) if layout.header else [names] for sheet in sheets}
    named = {title: fields_named(rows[-1], layout) for title, rows in heads.items()}
    if layout.is_open:
        # Beside a table, a sheet with a single column holds notes.
        fewest = min(2, max(len(each - {""}) for each in named.values()))
        named = {title: each if len(each - {""}) >= fewest else set() for title, each in named.items()}
    # If no sheet has the required columns, the one with most fields is read, so that the error names what it lacks.
    usable = [sheet for sheet in sheets if named[sheet.name] and has_needed(named[sheet.name], layout)]
    usable = usable or [max(sheets, key=lambda sheet: len(named[sheet.name]))]
    for sheet in usable:
        if named[sheet.name] != named[usable[0].name]:
            if layout.is_open and (remedy := layout.how_to_set("sheet", (each.name for each in usable))):
                raise BadData(f"{name} has sheets with different columns; {remedy}.")
            raise BadData(
                f"{name} has sheets {excerpt(usable[0].name)} and {excerpt(sheet.name)} with different "
                "columns, so one may sum up the other; hide or remove the sheet that is not data."
            )
    skipped = [sheet.name for sheet in sheets if sheet not in usable] + hidden
    tables = []
    for sheet in usable:
        title = sheet.name if len(usable) > 1 else None
        label = f"{name}, sheet {excerpt(title)}," if title else name
        *titles, cells = heads[sheet.name]
        header, header_line = Header(cells, layout, label, above=titles), len(titles) + layout.header
        _refuse_unsaved_formulas(sheet, header_line, header)
        tables.append((sheet, title, header, header_line, sheet.currencies(header)))
    # One currency format alone is ignored, since it is often just the default of the spreadsheet program.
    is_mixed = len({mark for *_, marks in tables for mark in marks.values()}) > 1
    for sheet, title, header, header_line, marks in tables:
        batches = batched(_rows(sheet, header_line, header, marks if is_mixed else {}), header.match)
        yield SourceTable(header.name, batches, header.match, title, skipped, favours_point=False)


def _load(path: Path, name: str) -> tuple[list[_Sheet], list[str]]:
    """The visible sheets that hold anything, and the names of the hidden ones."""
    try:
        surveys = _survey(path, name)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
        hidden = [tab.name for tab in tabs if tab.visible != SheetVisibleEnum.Visible]
        sheets = []
        for title in (tab.name for tab in tabs if tab.name not in hidden):
            survey = surveys.get(title, _Survey())
            sheets.append(_Sheet(title, book.get_sheet_by_name(title, load_merged_cells=survey.merged is None), survey))
    except BaseException as error:
        if not _is_damage(error):
            raise
        raise BadData(
            f"{name} is truncated, locked by a password, too large or not an XLSX, XLS or ODS workbook ({error})."
        ) from error
    return [sheet for sheet in sheets if sheet.cells.start], hidden


def _is_damage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        # A damaged zip can point before the start of the file.
        return error.errno in (None, errno.EINVAL)
    # calamine panics on some damaged XLS files, with a class that cannot be imported.
    is_panic = type(error).__name__ == "PanicException"
    return is_panic or isinstance(error, (*DAMAGE, CalamineError, ElementTree.ParseError, KeyError, ValueError))


def _survey(path: Path, name: str) -> dict[str, _Survey]:
    """Refuses a workbook that would fill the memory. An XLS file is no zip, and its format limits a sheet's size."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return {}
    with zipfile.ZipFile(path) as archive:
        if sum(info.file_size for info in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise BadData(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB for a workbook.")
        surveys = _survey_sheets(archive)
    sizes = {title: survey.rows * survey.columns for title, survey in surveys.items()}
    if sum(sizes.values()) > MAX_CELLS:
        largest = surveys[title := max(sizes, key=sizes.__getitem__)]
        raise BadData(
            f"{name} spans more than the limit of {MAX_CELLS:,} cells, as sheet {excerpt(title)} reaches row "
            f"{largest.rows} and column {_column_letters(largest.columns)}; delete any stray cell there, "
            "or save the sheet as CSV."
        )
    return surveys


def _down_to_header(sheet: _Sheet, layout: Layout) -> list[list[str]]:
    """The sheet's opening rows, of which the last is the header."""
    rows = [
        [cell_text(merged.get(position, value)) for position, value in enumerate(values)]
        for values, merged in islice(sheet.rows(), HEADER_SEARCH_ROWS)
    ]
    return rows[: find_header(rows, layout) + 1]


def _refuse_unsaved_formulas(sheet: _Sheet, header_line: int, header: Header) -> None:
    read = {header.positions[each] for each in header.match.fields}
    for row, column in sheet.survey.unsaved:
        if row >= header_line and column - sheet.first_column in read:
            raise BadData(
                f"{header.name} has a formula with no saved value in cell {_column_letters(column + 1)}{row + 1}; "
                "open the workbook in a spreadsheet program and save it."
            )


def _rows(sheet: _Sheet, header_line: int, header: Header, marks: Marks) -> Iterator[Row]:
    fields = header.match.fields
    numbers = {each for each in fields if fields[each].is_number}
    for line, (values, merged) in islice(enumerate(sheet.rows(), 1), header_line, None):
        if not header.is_data(texts := [str(value) for value in values], line):
            continue
        values += [""] * (len(header.cells) - len(values))
        cells, problem = [], None
        for name, position in header.positions.items():
            value = merged.get(position, values[position])
            if name in numbers and position in merged and not header.layout.is_open:
                # An order's total, merged over its lines, counts once.
                value, problem = None, MERGED if fields[name].required else problem
            mark = marks.get((name, line), "") if isinstance(value, int | float) else ""
            cells.append(cell_text(value, name in numbers) + mark)
        yield line, cells, problem, "\t".join(texts)


def _survey_sheets(archive: zipfile.ZipFile) -> dict[str, _Survey]:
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


def _survey_xlsx(xml: IO[bytes], currencies: dict[int, str]) -> _Survey:
    """Uses regular expressions, since an XML parser would take longer than all the rest of the reading."""
    survey, prefix = _Survey(), b""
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


def _survey_ods(xml: IO[bytes]) -> dict[str, _Survey]:
    surveys, survey, row = {}, _Survey(merged=[]), 0
    for _, element in ElementTree.iterparse(xml):
        if element.tag == f"{_TABLE}table":
            surveys[element.get(f"{_TABLE}name", "")], survey, row = survey, _Survey(merged=[]), 0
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


def _column_letters(number: int) -> str:
    """1 is A."""
    return _column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number else ""
