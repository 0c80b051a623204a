"""What a source file is expected to hold. Standard library only, as the CLI imports this at start-up."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from cityflow_assets.errors import BadData, CityFlowError

FORMATS = ("csv", "tsv", "fixed", "json", "jsonl", "parquet", "xlsx")
DATE_ORDERS = ("day-first", "month-first", "year-first")
DECIMAL_MARKS = (".", ",")
TRACE_COLUMNS = ("source_member", "source_row", "source_line", "problem")
TYPES = ("VARCHAR", "SMALLINT", "INTEGER", "BIGINT", "DOUBLE", "DATE", "TIMESTAMP", "BOOLEAN")


@dataclass(frozen=True)
class Field:
    """One column to read. `type` is a DuckDB type; `span` is a slice of a fixed-width line, from 0."""

    name: str
    type: str
    aliases: tuple[str, ...] = ()
    required: bool = False
    span: tuple[int, int] | None = None
    header: str | None = None  # The only header that holds it, in place of its name and aliases.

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
    def is_number(self) -> bool:
        return self.type.startswith(("SMALLINT", "INTEGER", "BIGINT", "DOUBLE", "DECIMAL"))

    @property
    def is_date(self) -> bool:
        return self.type in ("DATE", "TIMESTAMP")


@dataclass(frozen=True)
class Layout:
    """How to read a file. What is left as None is taken from the file's name and values."""

    fields: Sequence[Field]
    format: str | None = None
    header: bool = True  # Without one, the fields are read by position.
    member: str | None = None  # A glob that picks an archive's members.
    date_order: str | None = None
    decimal_mark: str | None = None
    settings_place: str = ""  # Where a user can set the two above, if anywhere.

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "date_order": DATE_ORDERS, "decimal_mark": DECIMAL_MARKS}
        for setting, allowed in choices.items():
            if (value := getattr(self, setting)) not in (None, *allowed):
                raise CityFlowError(f"{setting} is {value!r}, but must be one of {listed(allowed)}.")
        if not self.fields:
            raise CityFlowError("A file source needs at least one column.")
        names = [*TRACE_COLUMNS, *(field.name.lower() for field in self.fields)]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise CityFlowError(f"The column name {listed(repeated)} is repeated or reserved.")
        if self.format == "fixed" and not all(field.span for field in self.fields):
            raise CityFlowError("Every column of a fixed-width file needs a span.")


@lru_cache(maxsize=4096)
def header_key(header: str) -> str:
    """A header less its case, padding and punctuation. `%` stays, as `Sales %` is not `Sales`."""
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKC", header).casefold())


def match_columns(headers: Sequence[str], fields: Sequence[Field], file_name: str) -> dict[str, str]:
    """The header that holds each field, by field name. Absent optional fields are left out."""
    matched = match_present(headers, fields, file_name)
    require_columns(matched, headers, fields, file_name)
    return matched


def match_present(headers: Sequence[str], fields: Sequence[Field], file_name: str) -> dict[str, str]:
    """As `match_columns`, but a required field may be absent."""
    by_key: dict[str, list[str]] = {}
    for header in headers:
        by_key.setdefault(header_key(header), []).append(header)
    matched = {}
    for field in fields:
        keys = (header_key(name) for name in field.headers)
        candidates = next((by_key[key] for key in keys if key and key in by_key), [])
        if len(candidates) > 1:
            raise BadData(f"{file_name} has more than one column for {field.name}: {listed(candidates)}.")
        if candidates:
            matched[field.name] = candidates[0]
    return matched


def require_columns(found: Iterable[str], headers: Sequence[str], fields: Sequence[Field], file_name: str) -> None:
    """Refuses a file that lacks a required field, or has none of the fields."""
    present = set(found)
    absent = [field for field in fields if field.name not in present]
    missing = [field for field in absent if field.required] or ([] if present else absent)
    if missing:
        raise BadData(
            f"{file_name} has no column for {', '.join(field.headers[0] for field in missing)}; "
            f"its columns are {listed(headers) or 'not named'}."
        )


def quoted(value: str) -> str:
    """A user's text as a message shows it: short, and on one line."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def listed(values: Sequence[str]) -> str:
    return ", ".join(map(quoted, values[:40])) + (", ..." if len(values) > 40 else "")
