"""The settings that say how a pipeline's files are read. A source's `defs.yaml` takes the same ones."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from cityflow_assets.core.settings.section import SettingsSection


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("it must name a time zone, such as America/Los_Angeles") from None
    return name


def known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it must name a text encoding, such as cp1251") from None
    return name


DateOrder = Literal["day-first", "month-first", "year-first"]
Encoding = Annotated[str, AfterValidator(known_encoding)]


class Skip(SettingsSection):
    """Lines that are not counted: those whose value under `header` is among `when`, or is not among `unless`.

    With several headers, that must be so under each.
    """

    reason: str
    header: str | list[str]
    when: list[str] = []
    unless: list[str] = []

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if bool(self.when) == bool(self.unless):
            raise ValueError("it needs either `when` or `unless`")
        return self


class KnownExport(SettingsSection):
    """The layout of one program's export. docs/files.md explains each attribute."""

    name: str
    headers: list[str] = Field(min_length=1)
    columns: dict[str, str | list[str]] = {}
    defaults: dict[str, str] = {}
    skip: list[Skip] = []
    # It changes no row, so it stays out of the layout's fingerprint.
    version: str | None = Field(default=None, repr=False)
    utc: bool = False
    date_order: DateOrder | None = None
    received: str | None = None

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """Stored fingerprints hash this text, and the earlier ones have no `received`."""
        return [(name, value) for name, value in super().__repr_args__() if value or name != "received"]


class ReadingRules(SettingsSection):
    encoding: Encoding | None = None
    """The encoding of text files that are not in UTF-8 or UTF-16, such as `cp1251`. Unset: Windows-1252, if it fits."""
    date_order: DateOrder | None = None
    """How to read a date such as 01/02/2024, where its column cannot settle that."""
    decimal_mark: Literal[".", ","] | None = None
    """How to read a number such as 1.234, where its column cannot settle that."""
    time_zone: Annotated[str, AfterValidator(known_zone)] | None = None
    """The zone in which every time that has one counts. Unset: New York for UTC times, and the others as written."""
    currency: str | None = None
    """The one currency to count, such as `EUR`. Unset: money in several currencies is refused."""
    dated_totals: Literal["skip", "keep"] | None = None
    """What to do with a row that is labelled as a total and sums those above or below it. Unset: refuse the file."""
    ignore_other_dates: bool = False
    """Load a file that has no date column even if a column that is not read holds dates."""
    layouts: list[KnownExport] = []
    """Layouts of [your own exports](files.md#your-own-layout). They are tried before the shipped ones."""


class FileReading(ReadingRules):
    columns: dict[str, str] = {}
    """From a column, or `date`, to the header that holds it. Unset: the common headers are recognised."""
