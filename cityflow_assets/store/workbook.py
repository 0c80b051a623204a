"""Writes rows as an Excel workbook, with real dates and numbers, and text that stays text."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from decimal import Decimal
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.store.export import FLOATS, NUMBER_TYPE, column_types, decimal_places

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS, LONGEST_NAME, MOST_DIGITS = 1_048_575, 16_384, 32_767, 31, 15
FIRST_DATE = date(1900, 3, 1)
"""These are Excel's limits. Its calendar is wrong before this day."""
TIME_FORMATS = {"DATE": "yyyy-mm-dd", "TIMESTAMP": "yyyy-mm-dd hh:mm:ss", "TIME": "hh:mm:ss"}
ROWS_AT_ONCE = 10_000


def write_workbook(db: Connection, sheets: Mapping[str, Query], path: Path, title: str = "") -> None:
    """A sheet for each query, printed under the title. Rows that do not fit go on in a further sheet."""
    import xlsxwriter

    with TemporaryDirectory(prefix="cityflow-") as folder, path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        book.set_properties({"title": title})
        with book:
            for name, rows in sheets.items():
                _write_sheets(book, db, name, rows)
            for sheet in book.worksheets():
                sheet.set_header(f"&L{title.replace('&', '&&')}&R&A")


def write_xlsx(db: Connection, rows: Query, path: Path) -> None:
    write_workbook(db, {"answer": rows}, path)


def _write_sheets(book: Any, db: Connection, name: str, rows: Query) -> None:
    types = column_types(db, rows)
    if len(types) > MOST_COLUMNS:
        raise CityFlowError(f"{name} has more than the {MOST_COLUMNS:,} columns that a sheet holds.")
    kinds = [_cell_type(kind) for kind in types.values()]
    cells = ", ".join(_cell(quoted(column), kind) for column, kind in zip(types, kinds, strict=True))
    result = Query(f"select {cells} from exported", exported=rows).run(db)
    left: Iterator[Any] = chain.from_iterable(iter(lambda: result.fetchmany(ROWS_AT_ONCE), []))
    formats = [book.add_format({"num_format": _number_format(kind)}) for kind in kinds]
    bold = book.add_format({"bold": True})
    while True:
        sheet = book.add_worksheet(_free_name(name, {each.name.lower() for each in book.worksheets()}))
        for index, (column, kind) in enumerate(zip(types, kinds, strict=True)):
            sheet.set_column(index, index, max(len(column) + 3, 20 if kind in ("VARCHAR", "TIMESTAMP") else 12))
            _write_text(sheet, 0, index, column, bold)
        line = 0
        for line, row in enumerate(islice(left, MOST_ROWS), 1):
            for index, value in enumerate(row):
                if _is_only_text(value):
                    _write_text(sheet, line, index, str(value), formats[index])
                elif value is not None:
                    sheet.write(line, index, value, formats[index])
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, line, len(kinds) - 1)
        if (following := next(left, None)) is None:
            return
        log.warning("The sheet %s is full, so its rows go on in the next.", sheet.name)
        left = chain([following], left)


def _cell(column: str, kind: str) -> str:
    if kind in FLOATS:
        return f"if(isfinite({column}), {column}, null)"
    if kind not in ("DATE", "TIMESTAMP"):
        return f"{column}::{kind}"
    # Python would get infinity as a real day of the year 9999.
    either = f"union(moment {kind}, words varchar)"
    return f"if(isfinite({column}), {column}::{kind}::{either}, {column}::varchar::{either})"


def _cell_type(kind: str) -> str:
    """A time with a zone becomes New York's, and whatever a cell cannot hold becomes text."""
    if kind.startswith("TIMESTAMP") and not kind.endswith("]"):
        return "TIMESTAMP"
    return kind if NUMBER_TYPE.fullmatch(kind) or kind in ("BOOLEAN", *TIME_FORMATS) else "VARCHAR"


def _number_format(kind: str) -> str:
    if kind.endswith(("INT", "INTEGER")):
        return "0"
    if places := decimal_places(kind):
        return "#,##0." + "0" * min(places, 2) + "#" * (places - 2)
    return {**TIME_FORMATS, "VARCHAR": "@"}.get(kind, "General")


def _is_only_text(value: object) -> bool:
    """Also what Excel would change: a long number loses its last digits, which ruins an id."""
    if isinstance(value, int | Decimal):
        return len(str(value).replace(".", "").strip("-0")) > MOST_DIGITS
    return isinstance(value, str) or (isinstance(value, date) and value.toordinal() < FIRST_DATE.toordinal())


def _write_text(sheet: Any, line: int, index: int, text: str, style: Any) -> None:
    if len(text) > MOST_CHARACTERS:
        place = f"Row {line:,} of {sheet.name} has a text of {len(text):,} characters"
        raise CityFlowError(f"{place}, and a cell holds {MOST_CHARACTERS:,}; use CSV, JSON or Parquet.")
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, unless it comes in pieces.
        sheet.write_rich_string(line, index, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(line, index, text, style)


def _free_name(name: str, taken: Collection[str]) -> str:
    endings = chain([""], (f" ({number})" for number in count(2)))
    names = (name[: LONGEST_NAME - len(ending)] + ending for ending in endings)
    # Excel keeps the name History for itself.
    return next(each for each in names if each.lower() not in {*taken, "history"})
