"""What a source file is expected to hold. It imports nothing heavy, as the CLI imports this at start-up."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from dataclasses import field as attribute
from functools import cached_property, lru_cache
from typing import Any, ClassVar, get_args

from cityflow_assets.core.days import NEW_YORK
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings.reading import DateOrder, KnownExport

FORMATS = ("csv", "tsv", "fixed", "json", "jsonl", "parquet", "xlsx")
DATE_ORDERS = get_args(DateOrder)
DECIMAL_MARKS = (".", ",")
TRACE_COLUMNS = ("source_member", "source_row", "source_line", "problem")
TYPES = ("VARCHAR", "SMALLINT", "INTEGER", "BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "BOOLEAN")
NOT_COUNTED = "not counted: "
"""Starts the `problem` of a readable line that is left out on purpose, such as a failed payment."""
MOST_LISTED = 100


class _Fingerprinted:
    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self: Any) -> str:
        """Stored fingerprints hash this text. So an attribute with `repr=False` is in it only when it is set."""
        values = ((each, getattr(self, each.name)) for each in fields(self) if each.compare)
        shown = (f"{each.name}={value!r}" for each, value in values if each.repr or value != each.default)
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Field(_Fingerprinted):
    """One column to read. `type` is a DuckDB type; `span` is a slice of a fixed-width line, from 0."""

    name: str
    type: str
    aliases: tuple[str, ...] = ()
    required: bool = False
    span: tuple[int, int] | None = None
    header: str | None = None  # The only header that holds it, in place of its name and aliases.
    default: str | None = None  # The value, as text, of rows that have none.
    default_setting: str | None = None  # The setting with which a user gives the default.
    vague_name: bool = False  # If a file has both its name and an alias as headers, their values must agree.
    prose: bool = False  # Lists and objects become text for people to read.
    zero_padded: bool = attribute(default=False, repr=False)  # Its 007 is the number 7, and no code.

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", self.type.upper())
        decimal = re.fullmatch(r"DECIMAL\(([1-9]\d?), ?(\d\d?)\)", self.type)
        if self.type not in TYPES and not (decimal and int(decimal[2]) <= int(decimal[1]) <= 38):
            raise CityFlowError(
                f"Column {self.name} has the type {self.type}, but a file's column must be "
                f"{', '.join(TYPES)} or DECIMAL(p,s) of up to 38 digits."
            )
        if self.span and not 0 <= self.span[0] < self.span[1]:
            raise CityFlowError(f"The span of column {self.name} must start at 0 or later, before its end.")

    @property
    def headers(self) -> tuple[str, ...]:
        return (self.header,) if self.header else (self.name, *self.aliases)

    @property
    def needs_header(self) -> bool:
        return self.required and self.default is None

    @property
    def is_number(self) -> bool:
        return self.type.startswith(("SMALLINT", "INTEGER", "BIGINT", "DOUBLE", "DECIMAL"))

    @property
    def is_date(self) -> bool:
        return self.type in ("DATE", "TIMESTAMP")


CURRENCY = Field("currency", "VARCHAR", ("currency code", "order currency", "transaction currency", "curr", "ccy"))


@dataclass(frozen=True, repr=False)
class Layout(_Fingerprinted):
    """How to read a file. What is left as None is taken from the file's name and values."""

    fields: Sequence[Field]
    format: str | None = None
    header: bool = True  # Without one, the fields are read by position.
    member: str | None = None  # A glob that picks an archive's members.
    date_order: str | None = None
    decimal_mark: str | None = None
    time_zone: str | None = NEW_YORK.key  # With None, a time that is not in UTC is taken as written.
    currency: str | None = None
    dated_totals: str | None = None
    ignore_other_dates: bool = False
    layouts: Sequence[KnownExport] = ()
    date_field: str | None = None  # The field that gives a row its day.
    currency_field: Field | None = None  # Names the currency of a row's numbers. It is read, but not kept.
    settings_place: str = ""  # Where a user can set date_order and the like, if anywhere.
    columns_place: str = ""  # Where a user can name a field's header, if anywhere.
    encoding: str | None = attribute(default=None, repr=False)
    # Where a user can change a field's type, if anywhere. A number that its type would alter then refuses the file.
    types_place: str = attribute(default="", compare=False)

    is_open: ClassVar[bool] = False

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "date_order": DATE_ORDERS, "decimal_mark": DECIMAL_MARKS}
        for setting, allowed in choices.items():
            if (value := getattr(self, setting)) not in (None, *allowed):
                raise CityFlowError(f"{setting} is {value!r}, but must be one of {listed(allowed)}.")
        if not (self.fields or self.is_open):
            raise CityFlowError("A file source needs at least one column.")
        names = [*TRACE_COLUMNS, *(field.name.lower() for field in self.fields)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise CityFlowError(f"The column name {listed(repeated)} is repeated or reserved.")
        if self.format == "fixed" and not all(field.span for field in self.fields):
            raise CityFlowError("Every column of a fixed-width file needs a span.")

    @property
    def sought(self) -> Sequence[Field]:
        """The fields to read: those that are kept, and the currency."""
        is_extra = self.currency_field and all(field.name != self.currency_field.name for field in self.fields)
        return [*self.fields, self.currency_field] if self.currency_field and is_extra else self.fields

    def header_setting(self, field: Field, header: str) -> str:
        """How a user says that a header holds a field, for a message."""
        name = "date" if field.name == self.date_field else field.name
        return f"{name} = {json.dumps(header, ensure_ascii=False)} {self.columns_place}"

    def how_to_set(self, setting: str, choices: Iterable[str]) -> str:
        """For a message. Empty if a user cannot set it."""
        return self.settings_place and f"set {setting} = {_alternatives(choices)} {self.settings_place}"


@dataclass(frozen=True, repr=False)
class OpenLayout(Layout):
    """Reads every column. The header row is found by its shape, and not by its names.

    A field gives the type of the column whose header is exactly its `header`. Other columns are text.
    """

    fields: Sequence[Field] = ()
    sheet: str | None = None
    declared_in: str = ""  # The YAML file that takes the settings. Without one, they are a command's options.
    totals_rows: str | None = attribute(default=None, repr=False)  # "skip" or "keep". Unset: one refuses the file.

    is_open: ClassVar[bool] = True

    def how_to_set(self, setting: str, choices: Iterable[str]) -> str:
        if self.declared_in:
            return f"set {setting}: {_alternatives(choices)} in {self.declared_in}"
        return "" if setting == "sheet" else f"give --{setting.replace('_', '-')} {_alternatives(choices)}"


def _alternatives(choices: Iterable[str]) -> str:
    return " or ".join(f'"{choice}"' for choice in choices)


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """A header without its case, padding and punctuation. `%` stays, as `Sales %` is not `Sales`."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", header).casefold())


def currency_clash(places: dict[str, str], layout: Layout) -> str:
    """Why money cannot be added up. `places` has, for each currency, a line or file in which it is found."""
    found = " and ".join(f"{currency} ({place})" for currency, place in list(places.items())[:5])
    remedy = f'set currency = "{next(iter(places))}" {layout.settings_place} to count only that one'
    return f"money in {found} is never added up; {remedy if layout.settings_place else 'give it one currency'}."


def excerpt(value: str) -> str:
    """A user's text as a message shows it: short, and on one line."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def listed(values: Sequence[str]) -> str:
    return ", ".join(map(excerpt, values[:MOST_LISTED])) + (", ..." if len(values) > MOST_LISTED else "")
