"""Finds, for each column of a file, a type that holds all its values without loss.

Where values have two readings, the type holds both, so that typing the column then finds the doubt and refuses it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.columns import LONGEST_VALUE
from cityflow_assets.sources.reader.dates import day_of_midnight, read_moment, with_year_first
from cityflow_assets.sources.reader.layout import DECIMAL_MARKS, OpenLayout, excerpt
from cityflow_assets.sources.reader.numbers import read_number
from cityflow_assets.sources.reader.shape import UNNAMED
from cityflow_assets.sources.reader.stage import text_batches
from cityflow_assets.sources.reader.table import NULLS
from cityflow_assets.sources.reader.totals import LABEL

# No plus, leading zero, currency or bare exponent: those of +44, 007, $5 and 1e5 would be lost.
NUMBER = re.compile(
    r"[-\u2212]?(?!0\d)(\d+([.,]\d+)*|[.,]\d+|\d{1,3}([ '\u2019]\d{3})+[.,]\d+)([eE][-+]\d{1,3})?"
    r"|\((?!0\d)[\d.,]+[.,]\d+\)|(?!0\d)[\d.,]+[.,]\d+-",  # Accountants' negatives.
    re.ASCII,
)
# The reader takes these for days in a date column. Elsewhere they are likelier numbers, versions or codes.
NO_DATE = re.compile(r"[\d.,]{0,7}|\d+([.,]\d+)?|[\d ]+|\d[-.]\d+[-.]\d\d|\d\d[-.]\d[-.]\d\d|.*[.,]\d{6}0*[1-9].*")
MOST_DIGITS = 38


def column_types(path: Path, layout: OpenLayout, *, ignore_totals: bool = False) -> dict[str, str]:
    """By header. With `ignore_totals`, a label such as Total does not make a column text."""
    columns: dict[str, _Column] = {}
    first_headers: set[str] = set()
    for table, batch in text_batches(path, layout):
        headers = batch.match.wanted if batch else table.match.wanted if table.match else []
        if table.match and not batch:
            named = {header for header in headers if not UNNAMED.fullmatch(header)}
            if named != (first_headers := first_headers or named):
                remedy = layout.how_to_set("member", ["NAME"])
                raise BadData(f"{table.name} has other columns than the table before it; {remedy} to choose one.")
        for header in headers:
            column = columns.setdefault(header, _Column(table.favours_point, ignore_totals))
            if batch:
                column.add(batch.cells[header])
    types = {
        header: column.type(layout.decimal_mark)
        for header, column in columns.items()
        if column.has_cells or not UNNAMED.fullmatch(header)
    }
    if not types:
        raise BadData(f"{path.name} has no columns.")
    for header, kind in types.items():
        if _is_value(header, kind):
            raise BadData(f"{path.name} starts with values, such as {excerpt(header)}; add a row of headers.")
    return types


def _is_value(header: str, kind: str) -> bool:
    """A whole number may be a header, as a year is."""
    if kind in ("DATE", "TIMESTAMP"):
        return not NO_DATE.fullmatch(header) and any(read_moment(header[:LONGEST_VALUE]))
    return kind.startswith("DECIMAL") and bool(NUMBER.fullmatch(header)) and not header.isdigit()


@dataclass
class _Digits:
    """What a column's numbers need, if they are read with one decimal mark."""

    whole: int = 1
    places: int = 0
    fits_bigint: bool = True
    fits_double: bool = True
    has_exponent: bool = False

    def add(self, number: Decimal, text: str) -> None:
        self.whole = max(self.whole, number.adjusted() + 1)
        self.places = max(self.places, -int(number.as_tuple().exponent))
        self.fits_bigint &= -(2**63) <= number < 2**63
        # A double keeps any 15 digits.
        self.fits_double &= (len(text) <= 15 and "e" not in text) or Decimal(repr(float(number))) == number
        self.has_exponent |= "e" in text


@dataclass
class _Column:
    """The types that no value has ruled out so far."""

    favours_point: bool
    ignore_totals: bool
    has_cells: bool = False
    has_values: bool = False
    has_commas: bool = False
    has_times: bool = False
    is_boolean: bool = True
    marks: dict[str, _Digits] = field(default_factory=lambda: {mark: _Digits() for mark in DECIMAL_MARKS})
    date_orders: set[int] = field(default_factory=lambda: {0, 1, 2})

    @property
    def is_text(self) -> bool:
        return not (self.is_boolean or self.marks or self.date_orders)

    def add(self, cells: pa.Array) -> None:
        if self.is_text:
            return
        for text in _samples(pc.unique(cells.drop_null()).cast(pa.string())):
            self.has_cells = True
            if text.lower() in NULLS or (self.ignore_totals and re.search(LABEL, text)):
                continue
            self.has_values = True
            self.is_boolean &= text.lower() in ("true", "false")
            self.add_number(text.lower())
            self.add_date(text)
            if self.is_text:
                return

    def add_number(self, text: str) -> None:
        is_number = self.marks and len(text) <= LONGEST_VALUE and NUMBER.fullmatch(text)
        self.has_commas |= "," in text
        for mark, number in zip(DECIMAL_MARKS, read_number(text) if is_number else (None, None), strict=True):
            if number is None:
                self.marks.pop(mark, None)
            elif mark in self.marks:
                self.marks[mark].add(number, text)

    def add_date(self, text: str) -> None:
        if not self.date_orders or len(text) > LONGEST_VALUE or NO_DATE.fullmatch(text):
            self.date_orders.clear()
            return
        text = day_of_midnight(text, is_utc=False) or text
        in_full = with_year_first(text)
        moments = (*read_moment(text), read_moment(in_full)[0] if in_full else None)
        self.date_orders &= {order for order, moment in enumerate(moments) if moment}
        has_zone = bool(re.search(r":\d\d.*([-+]\d|[zZ]$)", text))
        self.has_times |= has_zone or any(moment and moment.time() != time() for moment in moments)

    def type(self, decimal_mark: str | None) -> str:
        if not self.has_values:
            return "VARCHAR"
        if self.is_boolean:
            return "BOOLEAN"
        if self.date_orders:
            return "TIMESTAMP" if self.has_times else "DATE"
        if decimal_mark in self.marks:
            return _number_type([self.marks[decimal_mark]])
        only_point = self.favours_point and not self.has_commas
        return _number_type([digits for mark, digits in self.marks.items() if mark == "." or not only_point])


def _number_type(readings: list[_Digits]) -> str:
    if not readings:
        return "VARCHAR"
    whole, places = max(each.whole for each in readings), max(each.places for each in readings)
    if not places and all(each.fits_bigint for each in readings):
        return "BIGINT"
    if not (places or readings[0].has_exponent):
        return "VARCHAR"
    if whole + places <= MOST_DIGITS:
        return f"DECIMAL({18 if whole + places <= 18 else MOST_DIGITS},{places})"
    return "DOUBLE" if all(each.fits_double for each in readings) else "VARCHAR"


def _samples(texts: pa.Array) -> list[str]:
    """Fewer values that need the same type, where the column is plain. Python is slow to look at millions."""
    if pc.all(pc.match_substring_regex(texts, r"^-?[\d.,]{1,15}$")).as_py():
        texts = pc.unique(pc.replace_substring_regex(texts, "[2-9]", "1")) if _has_no_dates(texts) else texts
    elif pc.all(pc.match_substring_regex(texts, r"^[12]\d{3}-\d\d-\d\d[T ][\d:.]+$")).as_py():
        with suppress(pa.ArrowInvalid):
            moments = texts.cast(pa.timestamp("us"))
            timed = texts.filter(pc.not_equal(moments, pc.floor_temporal(moments, unit="day")))
            texts = (timed or texts)[:1]
    return texts.to_pylist()


def _has_no_dates(texts: pa.Array) -> bool:
    """Such as 31.01.2024, whose digits matter."""
    return not pc.any(pc.match_substring_regex(texts, r"[.,].*[.,]")).as_py()
