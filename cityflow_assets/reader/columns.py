"""Gives a column's cells their type.

Arrow casts plain values, such as 12.50 and 2024-01-31. Each other distinct value is read in two ways: with a decimal
point and a decimal comma, or day first and month first. A value that only one way can read, such as 13/02/2024, is a
vote for that way, and the whole column is read in the way that has more votes.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.days import NEW_YORK, today
from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.dates import Zoning, day_of_midnight, read_moment, with_year_first
from cityflow_assets.reader.layout import DATE_ORDERS, DECIMAL_MARKS, Field, Layout, excerpt
from cityflow_assets.reader.numbers import read_number
from cityflow_assets.reader.prose import as_prose
from cityflow_assets.reader.table import NO_TEXT, NULLS, byte_range, cell_text, tidy

BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "BOOLEAN": pa.bool_(),
}
ROUNDING = Context(prec=80, rounding=ROUND_HALF_UP)
LONGEST_VALUE = 100
LEADING_ZERO = r"^0\d"
NEEDS_TYPE = "needs another type: "
"""Starts the problem of a number that its column's type would alter, where the user can change that type."""


def plainly(spelling: str) -> str:
    """With full-width digits and the like made plain. Empty if it is too long for a number or a date."""
    return unicodedata.normalize("NFKC", spelling) if len(spelling) <= LONGEST_VALUE else ""


def arrow_type(field: Field) -> pa.DataType:
    return ARROW_TYPES.get(field.type) or pa.decimal128(*map(int, re.findall(r"\d+", field.type)))


class ColumnReader:
    """Reads a text column. Subclasses read the other types. A `way` is an index into `ways`."""

    kind = "text"
    setting = ""  # The setting with which a user chooses one of `ways`.
    ways: tuple[str, ...] = ()
    clear_spelling = ""
    has_times = False  # Whether some of its dates look as if they had a time of day.
    plain = ""  # A pattern for the values that `cast` takes.

    def __init__(self, field: Field, layout: Layout, way: int | None) -> None:
        self.field, self.layout = field, layout
        self.type = arrow_type(field)
        configured = getattr(layout, self.setting, None)
        self.given_way = self.ways.index(configured) if configured in self.ways else way
        self.votes = [0, 0]
        self.examples = ["", ""]
        self.ambiguous_value = ""
        self.ways_used: set[int] = set()
        self.readable = 0
        self.unreadable = ""
        self.is_plain = True  # Whether every value so far was spelled plainly.

    @property
    def way(self) -> int:
        return int(self.votes[1] > self.votes[0]) if self.given_way is None else self.given_way

    def read(self, cells: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The typed values, and the problem of each that is unreadable."""
        if cells.type != pa.string() and self.field.is_number:
            self.given_way = 0
        text = cells.cast(pa.string())
        if self.field.prose and self.type == pa.string():
            text = tidy(pa.array([each and as_prose(each) for each in text.to_pylist()], pa.string()))
        values, problems = (text, None) if self.type == pa.string() else self.read_text(text)
        self.readable += len(values) - values.null_count
        return values, problems

    def cast(self, text: pa.Array) -> pa.Array | None:
        return text.cast(self.type)

    def readings(self, text: str) -> tuple[Any, Any]:
        raise NotImplementedError

    def suggests_first_way(self, text: str) -> bool:
        return False

    def try_cast(self, text: pa.Array) -> pa.Array | None:
        try:
            return self.cast(text)
        except pa.ArrowInvalid:
            return None

    def read_text(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        # A cast is slow to fail on many values, so the first few tell whether to try one.
        if pc.any(pc.match_substring_regex(text[:100], self.plain)).as_py() is False:
            return self.read_spellings(text)
        if (values := self.try_cast(text)) is not None:
            return values, None
        is_plain = pc.match_substring_regex(text, self.plain)
        if (plain := self.try_cast(pc.if_else(is_plain, text, NO_TEXT))) is None:
            return self.read_spellings(text)
        values, problems = self.read_spellings(pc.if_else(is_plain, NO_TEXT, text))
        return pc.coalesce(plain, values), problems

    def read_spellings(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        self.is_plain = False
        tally = pc.value_counts(text.drop_null())
        spellings = tally.field("values").to_pylist()
        counts = tally.field("counts").to_pylist()
        pairs = [self.weigh(spelling, count) for spelling, count in zip(spellings, counts, strict=True)]
        way = self.way
        if any(first != second for first, second in pairs):
            self.ways_used.add(way)
        values = [pair[way] for pair in pairs]
        problems = [self.problem(each, pair[way], pair[1 - way]) for each, pair in zip(spellings, pairs, strict=True)]
        places = pc.index_in(text, tally.field("values"))
        typed = pa.array(values, self.type).take(places)
        return typed, pa.array(problems, pa.string()).take(places) if any(problems) else None

    def weigh(self, spelling: str, count: int) -> tuple[Any, Any]:
        """Both readings of a value. If only one is possible, each of its `count` rows votes for that way."""
        first, second = self.readings(plainly(spelling))
        if first != second and (first is None or second is None or self.suggests_first_way(spelling)):
            self.vote(int(first is None), count, spelling)
        elif first != second:
            self.ambiguous_value = self.ambiguous_value or spelling
        return first, second

    def vote(self, way: int, count: int, example: str) -> None:
        self.votes[way] += count
        self.examples[way] = self.examples[way] or example

    def problem(self, spelling: str, value: Any, other_reading: Any) -> str | None:
        if value is not None or spelling.lower() in NULLS:
            return None
        self.unreadable = self.unreadable or spelling
        detail = "" if other_reading is None else f' with {self.setting} "{self.ways[self.way]}"'
        return f"{self.field.name}: {excerpt(spelling)} is not {self.kind}{detail}"

    def settle(self, file_name: str) -> bool:
        """Refuses a column whose way is unclear. False if early rows were read in a way that later ones outvoted."""
        fewer, more = sorted(self.votes)
        if self.given_way is None:
            if fewer and (fewer == more or (self.ambiguous_value and fewer * 10 > more)):
                raise self.unsettled(file_name, f"mixes {' with '.join(map(excerpt, self.examples))}")
            if self.ambiguous_value and not more:
                cause = f"has {excerpt(self.ambiguous_value)}, which can be read in two ways"
                readings = self.readings(plainly(self.ambiguous_value))
                both = " or ".join(excerpt(cell_text(each)) for each in readings)
                raise self.unsettled(file_name, f"{cause}, as {both}" if self.layout.is_open else cause)
        elif self.ambiguous_value and self.votes[1 - self.way] > max(self.votes[self.way], self.readable / 10):
            raise BadData(
                f"In {file_name}, column {self.field.name} has {excerpt(self.examples[1 - self.way])}, "
                f'which goes against the setting {self.setting} = "{self.ways[self.way]}".'
            )
        return self.ways_used <= {self.way}

    def unsettled(self, file_name: str, cause: str, ways: Sequence[str] = ()) -> BadData:
        remedy = self.layout.how_to_set(self.setting, ways or self.ways)
        remedy = remedy or f"save the file with such values written like {self.clear_spelling}"
        return BadData(f"In {file_name}, column {self.field.name} {cause}; {remedy}.")


class BooleanColumn(ColumnReader):
    kind = "true or false"
    plain = "^(true|false)$"

    def readings(self, text: str) -> tuple[Any, Any]:
        return BOOLEANS.get(text.lower()), BOOLEANS.get(text.lower())


class DateColumn(ColumnReader):
    kind = "a date"
    setting = "date_order"
    ways = DATE_ORDERS[:2]
    clear_spelling = "2024-01-31"
    plain = r"^[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:?\d\d)?)?$"

    def __init__(self, field: Field, layout: Layout, way: int | None, is_utc: bool) -> None:
        super().__init__(field, layout, way)
        self.zoning = Zoning(ZoneInfo(layout.time_zone or NEW_YORK.key), bool(layout.time_zone), is_utc)
        # For days such as 24-01-15: the reading with the year first, and the two with the year last.
        self.short_days: dict[str, tuple[datetime | None, ...]] = {}
        self.may_be_midnights = field.type == "DATE"

    def read_text(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """A column of UTC midnights holds days, as pandas saves them. Moved to New York, each would be a day early."""
        self.has_times |= bool(pc.any(pc.match_substring_regex(text[:100], r":|^\d{9}|^\d{5}[.,]")).as_py())
        if self.may_be_midnights:
            spellings, is_utc = pc.unique(text.drop_null()), self.zoning.is_utc
            # One other time of day, or one date without a time, ends this: midnights are then times like any other.
            moments = (each.as_py() for each in spellings)
            self.may_be_midnights = all(
                day_of_midnight(each, is_utc) or not any(read_moment(plainly(each))) for each in moments
            )
            if self.may_be_midnights:
                days = pa.array([day_of_midnight(each, is_utc) or each for each in spellings.to_pylist()], pa.string())
                text = days.take(pc.index_in(text, spellings))
        return super().read_text(text)

    def cast(self, text: pa.Array) -> pa.Array | None:
        naive, zoned = pa.timestamp("us"), pa.timestamp("us", self.zoning.zone.key)
        has_zones = pc.any(pc.match_substring_regex(text[:100], r":.*[-+Z]")).as_py()
        if has_zones and (self.zoning.moves_all or pc.all(pc.ends_with(text, "Z")).as_py()):
            moments = pc.local_timestamp(text.cast(zoned))
        elif self.zoning.is_utc:
            if not pc.all(pc.match_substring(text, ":")).as_py():
                return None
            moments = pc.local_timestamp(text.cast(naive).cast(zoned))
        elif has_zones:
            moments = pc.replace_substring_regex(text, r"(:[\d.]+)[-+]\d\d:?\d\d$", r"\1").cast(naive)
        else:
            moments = text.cast(naive)
        # Arrow accepts, and moves times into, the years 0 and 10000, which Python cannot hold.
        is_at_edge = pc.or_(pc.less(moments, datetime(2, 1, 2)), pc.greater(moments, datetime(9998, 12, 30)))
        return None if is_at_edge.true_count else moments.cast(self.type, safe=False)

    def readings(self, text: str) -> tuple[Any, Any]:
        in_full, order = with_year_first(text), self.layout.date_order
        if in_full and not order and (day := re.split("[ Tt,]", text)[0]) not in self.short_days:
            self.short_days[day] = (read_moment(in_full[: len(day) + 2])[0], *read_moment(day))
        first, second = read_moment(in_full if in_full and order == "year-first" else text, self.zoning)
        return (first and first.date(), second and second.date()) if self.field.type == "DATE" else (first, second)

    def settle(self, file_name: str) -> bool:
        if example := self.year_first_example():
            raise self.unsettled(file_name, f"has {excerpt(example)}, whose year may come first", DATE_ORDERS)
        return super().settle(file_name)

    def year_first_example(self) -> str | None:
        """A date such as 24-01-15, if the column as a whole is likelier to have the year first than last."""
        first = {text: day.date() for text, (day, *_) in self.short_days.items() if day}
        last = [day.date() for _, *days in self.short_days.values() if (day := days[self.way])]
        if not first or len(first) < 0.9 * len(last):
            return None
        example = next(iter(first))
        if len(set(last)) > 1:
            # If the day is taken for the year, a week spans seven years. So the shorter span is the likelier.
            is_likelier = max(first.values()) - min(first.values()) < max(last) - min(last)
        elif last == [first[example]]:
            is_likelier = False
        else:
            is_likelier = not last or "-" in example or _age(first[example]) < _age(last[0])
        return example if is_likelier else None


def _age(day: date) -> float:
    return (today() - day).days if day <= today() else math.inf


class NumberColumn(ColumnReader):
    setting = "decimal_mark"
    ways = DECIMAL_MARKS
    clear_spelling = "1234.50"

    def __init__(self, field: Field, layout: Layout, way: int | None, favours_point: bool) -> None:
        super().__init__(field, layout, way)
        self.favours_point, self.is_whole = favours_point, pa.types.is_integer(self.type)
        self.kind = "a whole number" if self.is_whole else "a number"
        self.places = 0 if self.is_whole else getattr(self.type, "scale", 20)
        self.surplus_decimals = re.compile(rf"[.,]\d{{{self.places + 1}}}|[eE]-")

    @property
    def plain(self) -> str:  # type: ignore[override]
        fraction = rf"([{self.ways[self.way]}]\d{{1,{self.places}}})?" if self.places else ""
        return rf"^-?\d{{1,18}}{fraction}$"

    def read_text(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        values, problems = super().read_text(text)
        if not self.layout.types_place or self.field.zero_padded or self.field.span:
            return values, problems
        small = text.filter(pc.and_(pc.starts_with(text, "0"), values.is_valid()))  # Spares most the slow pattern.
        if not (codes := small.filter(pc.match_substring_regex(small, LEADING_ZERO))):
            return values, problems
        problem = f"{self.needs_type(codes[0].as_py(), 'VARCHAR')}. If it is a number, add zero_padded: true there"
        return values, pc.if_else(pc.is_in(text, codes), problem, NO_TEXT if problems is None else problems)

    def problem(self, spelling: str, value: Any, other_reading: Any) -> str | None:
        may_be_altered = other_reading is None if value is None else self.surplus_decimals.search(spelling)
        if self.layout.types_place and may_be_altered:
            # Under a type for whole numbers no value shows the mark, so 7,50 is taken in the way that can read it.
            readings = read_number(plainly(spelling))
            number = readings[self.way] or readings[1 - self.way]
            if number and number.adjusted() < 29 and not self.holds(number, value):
                places = max(9, -int(number.as_tuple().exponent))
                wider = f'"DECIMAL(38,{places})"' if max(0, number.adjusted() + 1) + places <= 38 else "DOUBLE"
                return self.needs_type(cell_text(number), wider)
        return super().problem(spelling, value, other_reading)

    def holds(self, number: Decimal, value: Any) -> bool:
        """Whether the value is the number, but for the error of binary arithmetic, as in 0.30000000000000004."""
        return value is not None and math.isclose(number, value, rel_tol=1e-15, abs_tol=10.0 ** -(self.places + 6))

    def needs_type(self, spelling: str, wider: str) -> str:
        name, kind, place = self.field.name, self.field.type, self.layout.types_place
        return f"{NEEDS_TYPE}{excerpt(spelling)}, which {kind} cannot hold. Give {name} the line type: {wider} {place}"

    def cast(self, text: pa.Array) -> pa.Array | None:
        way, mark = self.way, self.ways[self.way]
        # Arrow would take 0x10 for sixteen, and makes a wrong decimal of 1e-400.
        has_letters = self.field.type != "DOUBLE" and byte_range(text)[1] > ord("9")
        if has_letters and pc.match_substring_regex(text, r"[xX]|[eE][-+]?\d\d").true_count:
            return None
        if self.is_whole:
            return text.cast(self.type)
        if way and pc.any(pc.match_substring(text, ".")).as_py():
            return None
        values = (pc.replace_substring(text, ",", ".") if way else text).cast(self.type)
        if self.field.type == "DOUBLE" and not pc.all(pc.is_finite(values), min_count=0).as_py():
            return None
        has_mark = pc.match_substring(text, mark)
        if has_mark.true_count:
            if self.given_way is None and not (self.votes[way] or self.favours_point):
                # No value has shown the decimal mark yet, and 1.234 may mean 1234, so `weigh` must read them.
                return None
            self.vote(way, has_mark.true_count, text[pc.index(has_mark, True).as_py()].as_py())
            self.ways_used.add(way)
        return values

    def readings(self, text: str) -> tuple[Any, Any]:
        first, second = read_number(text)
        if self.is_whole and self.favours_point and "," not in text and self.given_way != 1:
            second = first if first is not None else second
        return self.fit(first), self.fit(second)

    def suggests_first_way(self, text: str) -> bool:
        """$1,234 has a thousands comma, and 1.234 in a comma-separated file has a decimal point."""
        return text.lstrip("-( ").startswith(("$", "£")) if "," in text else self.favours_point

    def fit(self, number: Decimal | None) -> Decimal | float | int | None:
        """The number in the column's type, or None if that cannot hold it."""
        if number is None:
            return None
        if self.field.type == "DOUBLE":
            return float(number) if math.isfinite(number) else None
        if number.adjusted() >= 38:
            return None
        if self.is_whole:
            limit = 2 ** (self.type.bit_width - 1)
            return int(number) if number == int(number) and -limit <= number < limit else None
        rounded = ROUNDING.quantize(number, Decimal(1).scaleb(-self.type.scale))
        return rounded if rounded.adjusted() < self.type.precision - self.type.scale else None


def column_reader(
    field: Field, layout: Layout, favours_point: bool, is_utc: bool = False, way: int | None = None
) -> ColumnReader:
    """`way` is the date order or decimal mark that an earlier pass over the file found."""
    if field.is_date:
        return DateColumn(field, layout, way, is_utc)
    if field.is_number:
        return NumberColumn(field, layout, way, favours_point)
    return (BooleanColumn if field.type == "BOOLEAN" else ColumnReader)(field, layout, way)
