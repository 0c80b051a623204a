"""Finds, for each column of a file, a type in which the reader reads all its values without loss.

Where values have two readings, the type holds both, so that reading the column then finds the doubt and refuses it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.days import FIRST_DAY, today
from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.archives import unpacked
from cityflow_assets.reader.columns import LEADING_ZERO, plainly
from cityflow_assets.reader.currencies import currency_of
from cityflow_assets.reader.dates import day_of_midnight, read_moment, with_year_first
from cityflow_assets.reader.header import UNNAMED
from cityflow_assets.reader.layout import DECIMAL_MARKS, OpenLayout, excerpt
from cityflow_assets.reader.numbers import read_number
from cityflow_assets.reader.stage import read_tables
from cityflow_assets.reader.table import NULLS, SourceTable
from cityflow_assets.reader.totals import LABEL

# The reader also takes +44, 1e5, (1) and RON95 for numbers. They are codes, unless their column has a value like this.
SURE_NUMBER = re.compile(r"[.,]\d|^'?[-\u2212]|[eE][-+]|[$£¥\u20a0-\u20cf]|^\d\d?[ '\u2019]\d{3}")
# The reader takes these for days in a date column. Elsewhere they are likelier numbers, versions or codes.
NO_DATE = re.compile(r"[\d.,]{0,7}|\d+([.,]\d+)?|[\d ]+|\d[-.]\d+[-.]\d\d|\d\d[-.]\d[-.]\d\d|.*[.,]\d{6}0*[1-9].*")
MOST_DIGITS = 38


@dataclass
class _Digits:
    """What a column's numbers need, if they are read with one decimal mark."""

    largest: Decimal = Decimal(0)
    places: int = 0
    fits_double: bool = True

    def add(self, number: Decimal) -> None:
        self.largest = max(self.largest, number.copy_abs())
        self.places = max(self.places, -int(number.as_tuple().exponent))
        self.fits_double &= Decimal(repr(float(number))) == number


@dataclass
class Survey:
    """The types that no value of a column has ruled out so far."""

    layout: OpenLayout
    favours_point: bool
    is_named_as_date: bool  # Its numbers are then dates, if each is a day on which rows can be filed.
    has_cells: bool = False
    has_values: bool = False
    has_times: bool = False
    has_signs: bool = False
    has_sure_number: bool = False
    is_boolean: bool = True
    currencies: set[str] = field(default_factory=set)
    marks: dict[str, _Digits] = field(default_factory=lambda: {mark: _Digits() for mark in DECIMAL_MARKS})
    date_orders: set[int] = field(default_factory=lambda: {0, 1, 2})

    @property
    def is_text(self) -> bool:
        return not (self.is_boolean or self.marks or self.date_orders)

    def add(self, cells: pa.Array) -> None:
        if self.is_text:
            return
        texts = pc.unique(cells.drop_null()).cast(pa.string())
        for text in (texts if self.is_named_as_date and self.date_orders else _samples(texts)).to_pylist():
            self.has_cells = True
            is_label = self.layout.totals_rows != "keep" and text[-1:] > "9" and re.search(LABEL, text)
            if text.lower() in NULLS or (is_label and self.layout.totals_rows):
                continue
            self.is_boolean &= text.lower() in ("true", "false")
            self.add_number(plainly(text))
            if not (is_label and self.has_values):
                self.add_date(plainly(text))
            self.has_values = True
            if self.is_text:
                return

    def add_number(self, text: str) -> None:
        if not self.marks:
            return
        if not text.isdigit():
            self.has_sure_number |= bool(SURE_NUMBER.search(text))
            self.has_signs = True
            self.favours_point &= "," not in text
            self.currencies |= {currency_of(text)} - {""}
        is_text = re.match(LEADING_ZERO, text) or len(self.currencies) > 1
        for mark, number in zip(DECIMAL_MARKS, read_number(text), strict=True):
            if number is None or is_text:
                self.marks.pop(mark, None)
            elif mark in self.marks:
                self.marks[mark].add(number)

    def add_date(self, text: str) -> None:
        if not self.date_orders or (NO_DATE.fullmatch(text) and not (self.is_named_as_date and _is_filing_day(text))):
            self.date_orders.clear()
            return
        text = day_of_midnight(text, is_utc=False) or text
        in_full = with_year_first(text)
        moments = (*read_moment(text), read_moment(in_full)[0] if in_full else None)
        self.date_orders &= {order for order, moment in enumerate(moments) if moment}
        has_zone = bool(re.search(r":\d\d.*([-+]\d|[zZ]$)", text))
        self.has_times |= has_zone or any(moment and moment.time() != time() for moment in moments)

    @property
    def readings(self) -> list[_Digits]:
        if self.has_signs and not self.has_sure_number:
            return []
        if self.layout.decimal_mark in self.marks:
            return [self.marks[self.layout.decimal_mark]]
        return [digits for mark, digits in self.marks.items() if mark == "." or not self.favours_point]

    @property
    def whole_digits(self) -> int:
        return max(1, *(each.largest.adjusted() + 1 for each in self.readings))

    @property
    def type(self) -> str:
        if self.has_values and self.is_boolean:
            return "BOOLEAN"
        if self.has_values and self.date_orders:
            return "TIMESTAMP" if self.has_times else "DATE"
        if not (self.has_values and (readings := self.readings)):
            return "VARCHAR"
        places = max(each.places for each in readings)
        if not places and all(each.largest < 2**63 for each in readings):
            return "BIGINT"
        if not (places or self.has_sure_number):
            return "VARCHAR"
        if (digits := self.whole_digits + places) <= MOST_DIGITS:
            return f"DECIMAL({18 if digits <= 18 else MOST_DIGITS},{places})"
        return "DOUBLE" if all(each.fits_double for each in readings) else "VARCHAR"


def survey_columns(
    path: Path, layout: OpenLayout, is_named_as_date: Callable[[str], bool] = lambda header: False
) -> dict[str, Survey]:
    """By header."""
    columns: dict[str, Survey] = {}
    first_headers: set[str] = set()
    first_row: dict[str, pa.Array] = {}

    def survey(table: SourceTable) -> None:
        def column(header: str) -> Survey:
            return columns.setdefault(header, Survey(layout, table.favours_point, is_named_as_date(header)))

        if table.match:
            named = {header for header in table.match.wanted if not UNNAMED.fullmatch(header)}
            if first_headers and named != first_headers:
                remedy = layout.how_to_set("member", ["NAME"])
                raise BadData(f"{table.name} has other columns than the table before it; {remedy} to choose one.")
            first_headers.update(named)
            for header in table.match.wanted:
                column(header)  # A table with no rows has columns too.
        for batch in table.batches:
            holds_back = table.has_totals and not first_row
            for header, cells in batch.cells.items():
                column(header).add(cells[holds_back:])
                first_row.update({header: cells[:1]} if holds_back else {})

    with unpacked(path, layout.member) as members:
        read_tables(path.name, members, layout, survey)
    if not _are_units(first_row, columns):
        for header, cell in first_row.items():
            columns[header].add(cell)
    columns = {header: each for header, each in columns.items() if each.has_cells or not UNNAMED.fullmatch(header)}
    if not columns:
        raise BadData(f"{path.name} has no columns.")
    for header, column in columns.items():
        if _is_value(plainly(header), column.type):
            raise BadData(f"{path.name} starts with values, such as {excerpt(header)}; add a row of headers.")
    return columns


def _are_units(row: dict[str, pa.Array], below: dict[str, Survey]) -> bool:
    """Whether the first row is one such as `,kg,$`. It then makes no column text, so reading refuses its line."""
    cells = {header: cell[0].as_py() or "" for header, cell in row.items() if below[header].has_cells}
    figures = [header for header in cells if below[header].type not in ("VARCHAR", "BOOLEAN")]
    units = [header for header in figures if cells[header].lower() not in NULLS]
    has_digits = any(re.search(r"\d", cells[header]) for header in figures)
    return not has_digits and len(figures) > 1 and bool(units)


def _is_filing_day(text: str) -> bool:
    return any(moment and FIRST_DAY <= moment.date() <= today() for moment in read_moment(text))


def _is_value(header: str, kind: str) -> bool:
    """A whole number may be a header, as a year is."""
    if kind in ("DATE", "TIMESTAMP"):
        return not NO_DATE.fullmatch(header) and any(read_moment(header))
    return kind.startswith("DECIMAL") and any(read_number(header)) and bool(SURE_NUMBER.search(header))


def _samples(texts: pa.Array) -> pa.Array:
    """Fewer values that need the same type, where the column is plain. Python is slow to look at millions."""
    # With two marks it may be a date such as 31.01.2024, whose digits matter.
    if pc.all(pc.match_substring_regex(texts, r"^-?(\d{1,15}|\d{0,15}[.,]\d{0,15})$")).as_py():
        return pc.unique(pc.replace_substring_regex(texts, "[2-9]", "1"))
    if pc.all(pc.match_substring_regex(texts, r"^[12]\d{3}-\d\d-\d\d[T ][\d:.]+$")).as_py():
        with suppress(pa.ArrowInvalid):
            moments = texts.cast(pa.timestamp("us"))
            return (texts.filter(pc.not_equal(moments, pc.floor_temporal(moments, unit="day"))) or texts)[:1]
    return texts
