"""What every format is read into: a table of untyped cells, a batch at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Field, header_key, match_columns

BATCH_ROWS = 65_536
HEADER_SEARCH_ROWS = 100
NO_TEXT = pa.scalar(None, pa.string())
PADDING = " \t\n\r\f\v\0\x1a"
INDEX_HEADER = re.compile(r"|index|unnamed\d+|indexlevel\d+")

# A line number, the text of each field, and what is wrong with the row's shape.
Row = tuple[int, Sequence[str | None], str | None]


@dataclass(frozen=True)
class Batch:
    """Rows of a table. Its text cells have been through `tidy`."""

    cells: dict[str, pa.Array]
    lines: pa.Array
    problems: pa.Array


@dataclass
class Table:
    """A file or a sheet. JSON names its columns as it goes, so they are known once `batches` is spent."""

    name: str
    batches: Iterable[Batch] = ()
    found: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    sheet: str | None = None
    skipped_sheets: list[str] = field(default_factory=list)
    has_totals: bool = True  # Whether the format is one in which people add a totals row.
    favours_point: bool = False  # Whether the format itself suggests that 1.234 is a little over one.


class Header:
    """Where each field stands in a row of cells."""

    def __init__(
        self,
        cells: Sequence[str],
        fields: Sequence[Field],
        file_name: str,
        above: Sequence[Sequence[str]] = (),
    ) -> None:
        matched = match_columns(cells, fields, file_name)
        self.cells = cells
        self.positions = {name: cells.index(header) for name, header in matched.items()}
        self.unknown = unknown_columns(cells, matched)
        self._names = _plain(cells)
        # Sorting a file moves its header down. In two columns, a title such as "Rows,5" also looks like data.
        if sum(self._looks_like_data(row, fields) for row in above) > (2 if len(self._names) < 3 else 0):
            raise BadData(f"{file_name} has rows of data above its header; move the header to the top.")

    def _looks_like_data(self, row: Sequence[str], fields: Sequence[Field]) -> bool:
        if len(row) < len(self._names) or len(row) <= max(self.positions.values()):
            return False
        cells = [(field, row[self.positions[field.name]]) for field in fields if field.name in self.positions]
        figures = [cell for field, cell in cells if field.is_number or field.is_date]
        filled = all(cell.strip() for field, cell in cells if field.required)
        return filled and bool(figures) and all(re.match(r"\W*\d", cell) for cell in figures)

    def is_data(self, cells: Sequence[str]) -> bool:
        """False for an empty row and for the header itself, as in exports pasted one below another."""
        text = "".join(cells).strip(" \t\xa0\0\x1a\ufeff")
        return bool(text) and (self._names[-1] not in text.lower() or _plain(cells) != self._names)


def _plain(cells: Sequence[str]) -> list[str]:
    return [name for cell in cells if (name := cell.strip(' "\ufeff').lower())]


def unknown_columns(headers: Sequence[str], matched: dict[str, str]) -> list[str]:
    unmatched = (header for header in headers if header not in matched.values())
    return [header.strip() for header in unmatched if not INDEX_HEADER.fullmatch(header_key(header))]


def fields_named(cells: Sequence[str], fields: Sequence[Field]) -> set[str]:
    keys = {header_key(cell) for cell in cells if len(cell) < 200} - {""}
    return {f.name for f in fields if any(header_key(name) in keys for name in f.headers)}


def find_header(rows: Sequence[Sequence[str]], fields: Sequence[Field]) -> int:
    """The first row that names the required fields; failing that, the likeliest, for the error to show."""
    required = {field.name for field in fields if field.required}
    ranks: list[tuple[bool, int, int]] = []
    for cells in rows:
        named = fields_named(cells, fields)
        # One name alone may be a label in a title, such as "Date:".
        if named >= required and len(named) >= min(2, len(fields)):
            return len(ranks)
        ranks.append((named >= required, len(named), min(2, sum(map(bool, cells)))))
    return ranks.index(max(ranks))


def cell_text(value: object, as_number: bool = False) -> str:
    """A typed cell as text. For a number column 1.234 becomes 1234E-3, which no decimal mark can bend."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float):
        value = Decimal(repr(value))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 400:
        whole, _, fraction = f"{value:f}".partition(".")
        if not fraction.strip("0"):
            return whole
        return f"{whole}{fraction}E-{len(fraction)}" if as_number else f"{whole}.{fraction}"
    return "" if value is None else str(value)


def tidy(text: pa.Array) -> pa.Array:
    """Trims text, gives equal-looking text equal bytes, and makes empty text null."""
    # The lowest and highest byte show at a glance that most columns need neither step.
    data = text.buffers()[2] or pa.py_buffer(b"")
    extremes = pc.min_max(pa.Array.from_buffers(pa.uint8(), data.size, [None, data])).as_py()
    is_ascii = (extremes["max"] or 0) < 128
    if not is_ascii:
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFC"), r"\p{Zs}", " ")
        text = pc.utf8_trim(text, PADDING + "\ufeff\u200b")
    elif (extremes["min"] or 0) <= ord(" "):
        text = pc.ascii_trim(text, PADDING)
    lengths = pc.binary_length(text)
    return pc.if_else(pc.equal(lengths, 0), NO_TEXT, text) if pc.min(lengths).as_py() == 0 else text


def batched(rows: Iterator[Row], names: Iterable[str]) -> Iterator[Batch]:
    while chunk := list(islice(rows, BATCH_ROWS)):
        lines, cells, problems = zip(*chunk, strict=True)
        columns = (tidy(pa.array(column, pa.string())) for column in zip(*cells, strict=True))
        yield Batch(
            dict(zip(names, columns, strict=True)),
            pa.array(lines, pa.int64()),
            pa.array(problems, pa.string()),
        )


def counting(start: int, length: int) -> pa.Array:
    return pa.arange(start, start + length)
