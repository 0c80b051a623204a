"""XLSX workbooks. Every visible sheet that has the required columns is read; the others are named."""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Layout, quoted
from cityflow_assets.sources.reader.table import (
    HEADER_SEARCH_ROWS,
    Header,
    Row,
    Table,
    batched,
    cell_text,
    fields_named,
    find_header,
)

# A workbook is held in memory whole.
MAX_UNPACKED_BYTES = 512 * 2**20


def read_workbook(path: Path, name: str, layout: Layout) -> Iterator[Table]:
    sheets, hidden = _load(path, name)
    if not sheets:
        raise BadData(f"{name} is empty.")
    names = [field.name for field in layout.fields]
    heads = {sheet.name: _down_to_header(sheet, layout) if layout.header else [names] for sheet in sheets}
    named = {title: fields_named(rows[-1], layout.fields) for title, rows in heads.items()}
    required = {field.name for field in layout.fields if field.required}
    # With no usable sheet, the nearest is read, so that the error names what it lacks.
    usable = [sheet for sheet in sheets if named[sheet.name] and named[sheet.name] >= required]
    usable = usable or [max(sheets, key=lambda sheet: len(named[sheet.name]))]
    for sheet in usable:
        if named[sheet.name] != named[usable[0].name]:
            raise BadData(
                f"{name} has sheets {quoted(usable[0].name)} and {quoted(sheet.name)} with different "
                "columns, so one may sum up the other; hide or remove the sheet that is not data."
            )
    skipped = [sheet.name for sheet in sheets if sheet not in usable] + hidden
    for sheet in usable:
        title = sheet.name if len(usable) > 1 else None
        label = f"{name}, sheet {quoted(title)}," if title else name
        *titles, cells = heads[sheet.name]
        header = Header(cells, layout.fields, label, above=titles)
        batches = batched(_rows(sheet, len(titles) + layout.header, header, layout), header.positions)
        yield Table(label, batches, list(header.positions), header.unknown, title, skipped)


def _load(path: Path, name: str) -> tuple[list[CalamineSheet], list[str]]:
    """The visible sheets that hold anything, and the names of the hidden ones."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(info.file_size for info in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise BadData(
                    f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20} MiB for a workbook."
                )
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        tabs = [tab for tab in book.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
        hidden = [tab.name for tab in tabs if tab.visible != SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(tab.name, load_merged_cells=False) for tab in tabs if tab.name not in hidden]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise BadData(
            f"{name} is truncated, locked by a password, too large or not an XLSX workbook ({error})."
        ) from error
    return [sheet for sheet in sheets if sheet.start], hidden


def _down_to_header(sheet: CalamineSheet, layout: Layout) -> list[list[str]]:
    """The sheet's opening rows, of which the last is the header."""
    rows = [[cell_text(value) for value in row] for row in islice(sheet.iter_rows(), HEADER_SEARCH_ROWS)]
    return rows[: find_header(rows, layout.fields) + 1]


def _rows(sheet: CalamineSheet, header_line: int, header: Header, layout: Layout) -> Iterator[Row]:
    wanted = [(header.positions[f.name], f.is_number) for f in layout.fields if f.name in header.positions]
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for line, values in islice(enumerate(rows, 1), header_line, None):
        if header.is_data([str(value) for value in values]):
            values += [""] * (len(header.cells) - len(values))
            yield line, [cell_text(values[position], as_number) for position, as_number in wanted], None
