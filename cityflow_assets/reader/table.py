"""What every format is read into: a table of untyped cells, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.reader.matching import Match

BATCH_ROWS = 65_536
SAMPLE_ROWS = 100
NO_TEXT = pa.scalar(None, pa.string())
NULLS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "-", "--"}
PADDING = " \t\n\r\f\v\0\x1a"

# A line number, the text under each wanted header, what is wrong with the row's shape, and all its text.
Row = tuple[int, Sequence[str | None], str | None, str | None]


@dataclass(frozen=True)
class TextBatch:
    """Some rows of a table, as a column of cells for each header: tidied text, or Parquet's numbers and times."""

    match: Match
    cells: dict[str, pa.Array]
    lines: pa.Array
    problems: pa.Array
    whole_rows: pa.Array | None = None  # Each row's text, if one of them may be labelled as a total.


@dataclass
class SourceTable:
    """A file or a sheet. JSON has no header row, so its `match` is None and each batch has its own."""

    name: str
    batches: Iterable[TextBatch]
    match: Match | None = None
    member: str | None = None  # Its place in the file: the archive's member, and the sheet if several are read.
    skipped_sheets: list[str] = field(default_factory=list)
    has_totals: bool = True  # Whether the format is one in which people add a totals row.
    favours_point: bool = True  # Whether, in this format, the point of 1.234 is taken for a decimal mark.
    encoding: str | None = None


def cell_text(value: object, as_number: bool = False) -> str:
    """A typed cell as text. For a number column 1.234 becomes 1234E-3, which reads alike with either decimal mark."""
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


def byte_range(text: pa.Array) -> tuple[int, int]:
    """Bounds on the bytes of its values. They are far quicker to find than a pattern."""
    data = text.buffers()[2] or pa.py_buffer(b"")
    extremes = pc.min_max(pa.Array.from_buffers(pa.uint8(), data.size, [None, data])).as_py()
    return extremes["min"] or 0, extremes["max"] or 0


def tidy(text: pa.Array) -> pa.Array:
    """Trims text, composes its accents, makes its spaces plain, and makes empty text null."""
    # Most columns are ASCII without spaces. Their lowest and highest byte show that, which saves the slow steps.
    lowest, highest = byte_range(text)
    if highest > 127:
        text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFC"), r"\p{Zs}", " ")
        text = pc.utf8_trim(text, PADDING + "\ufeff\u200b")
    elif lowest <= ord(" "):
        text = pc.ascii_trim(text, PADDING)
    lengths = pc.binary_length(text)
    return pc.if_else(pc.equal(lengths, 0), NO_TEXT, text) if pc.min(lengths).as_py() == 0 else text


def batched(rows: Iterator[Row], match: Match) -> Iterator[TextBatch]:
    while chunk := list(islice(rows, BATCH_ROWS)):
        lines, cells, problems, whole_rows = zip(*chunk, strict=True)
        columns = (tidy(pa.array(column, pa.string())) for column in zip(*cells, strict=True))
        yield TextBatch(
            match,
            dict(zip(match.wanted, columns, strict=True)),
            pa.array(lines, pa.int64()),
            pa.array(problems, pa.string()),
            pa.array(whole_rows, pa.string()),
        )


def among(rows: list[int], count: int) -> pa.Array:
    """A mask of `count` rows that is true at `rows`."""
    return pc.is_in(pa.arange(0, count), pa.array(rows, pa.int64()))
