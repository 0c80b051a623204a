"""What exports ask of their cells: lines that do not count, ids that repeat, and times on a local clock."""

from collections import Counter
from decimal import ROUND_HALF_UP, Context
from functools import reduce
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.settings.reading import Skip
from cityflow_assets.reader.columns import plainly
from cityflow_assets.reader.dates import Zoning, read_moment
from cityflow_assets.reader.layout import NOT_COUNTED, Field, Layout, header_key
from cityflow_assets.reader.numbers import read_number
from cityflow_assets.reader.table import NO_TEXT, SAMPLE_ROWS, TextBatch

AS_A_SPREADSHEET = Context(prec=6, rounding=ROUND_HALF_UP)
IN_UTC = Zoning(ZoneInfo("UTC"))


def skipped(columns: list[pa.Array], skip: Skip) -> pa.Array:
    values = pa.array([value.lower() for value in skip.when or skip.unless])
    listings = (pc.is_in(pc.utf8_lower(cells.cast(pa.string())).fill_null(""), values) for cells in columns)
    is_skipped = reduce(pc.and_, listings if skip.when else map(pc.invert, listings))
    return pc.if_else(is_skipped, NOT_COUNTED + skip.reason, NO_TEXT)


def with_mark(names: pa.Array, marks: pa.Array) -> pa.Array:
    """Tells equal names apart, as in `#1001 (510000)`."""
    distinct = pc.unique(marks.drop_null())
    suffixes = pa.array([f" ({_lasting(each)})" for each in distinct.to_pylist()], pa.string())
    return pc.binary_join_element_wise(names, suffixes.take(pc.index_in(marks, distinct)).fill_null(""), "")


def _lasting(mark: str) -> str:
    """What is left of it after a spreadsheet has saved the file: a time's minute, or six digits of a long number."""
    if ":" in mark and (moment := next(filter(None, read_moment(plainly(mark))), None)):
        return f"{moment:%H:%M}"
    number = next(filter(None, read_number(plainly(mark))), None)
    if number is None or number.adjusted() >= 38:
        return mark
    return str(int(number)) if number.adjusted() < 11 else f"{AS_A_SPREADSHEET.plus(number):f}"[:6]


def is_local_time(batch: TextBatch, date_field: str | None) -> bool:
    """Whether the seconds since 1970 are on a local clock: most rows were then received the same whole hours off."""
    headers = [*batch.match.headers.get(str(date_field), ())[:1], *batch.match.received]
    if len(headers) < 2:
        return False
    texts = (batch.cells[header][:SAMPLE_ROWS].cast(pa.string()).fill_null("").to_pylist() for header in headers)
    times = ([read_moment(plainly(text), IN_UTC)[0] for text in column] for column in texts)
    lags = [(received - at).total_seconds() / 3600 for at, received in zip(*times, strict=True) if at and received]
    offsets = Counter(
        hours for lag in lags if abs(lag - (hours := round(2 * lag) / 2)) < 0.03 and 1 <= abs(hours) <= 14
    )
    return max(offsets.values(), default=0) > len(lags) / 2


class RepeatedTotals:
    """A line for each item may repeat its `Order Total`. `X Total` is the total of the rows that share an `x_id`."""

    def __init__(self, layout: Layout) -> None:
        self.fields = () if layout.is_open else layout.fields
        self.seen: set[str] = set()

    def find(self, field: Field, batch: TextBatch, values: dict[str, pa.Array], problems: pa.Array) -> pa.Array | None:
        """Why each row is not counted, if an earlier one has the same value in every field."""
        headers = batch.match.headers.get(field.name, [])
        things = (each.name.removesuffix("_id") for each in self.fields if each.name.endswith("_id"))
        thing = next((each for each in things if headers and all(_is_total_of(each, one) for one in headers)), None)
        # With a second number column, leaving the line out would lose that number too.
        if not thing or sum(each.is_number for each in self.fields) > 1:
            return None
        texts = (values[each.name].cast(pa.string()).fill_null("") for each in self.fields)
        counts = pc.and_(pc.is_null(problems), pc.and_(values[f"{thing}_id"].is_valid(), values[field.name].is_valid()))
        repeats = []
        for row in pc.if_else(counts, pc.binary_join_element_wise(*texts, "\t"), NO_TEXT).to_pylist():
            repeats.append(row is not None and row in self.seen)
            self.seen.add(row)
        return pc.if_else(pa.array(repeats, pa.bool_()), f"{NOT_COUNTED}a further line of its {thing}", NO_TEXT)


def _is_total_of(thing: str, header: str) -> bool:
    return header_key(header).startswith(header_key(f"{thing} total"))
