"""What a section of the page is made of. It goes into the page as JSON, and the scripts in `web/` draw it."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

QUALITY, FATES = "quality", ("read", "kept", "rejected", "skipped")
"""The fact with the label `cause`, and its measures."""
STRAYS = "strays"
"""The fact with the measure `stray`: by month, the rows of files that belong to none of its days."""


class Figure(TypedDict):
    title: str
    facts: list[str]
    """Those that can give it. The first that follows most filters does."""
    measure: str
    per: NotRequired[str]
    """A measure to divide by, summed over the rows that have the first."""
    style: NotRequired[Literal["dollars", "percent"]]
    note: NotRequired[str]


class Chart(Figure):
    kind: Literal["time", "ranking", "shares", "latest", "hours", "map"]
    unit: str
    by: NotRequired[str]
    """The label of its bars, cells or zones."""


ColumnKind = Literal["number", "code", "date", "text"]
"""A code, such as an id or a year, is sorted as a number but written as it is."""


class Listing(TypedDict):
    """A table's own rows."""

    title: str
    note: str
    columns: list[tuple[str, ColumnKind]]
    rows: list[list[str | None]]
    cut: str
    """Which rows are left out, if any."""
    day: int | None
    """The column that follows the date control."""
    grain: str
    """Of that column: day, week or month."""
    table: str
    plotted: list[int]
    """The columns that can be drawn against the first."""


class Grouping(TypedDict):
    """A label that follows from another, as a borough does from a zone. Every fact with the other gets it too."""

    of: str
    values: dict[str, str]
    otherwise: str


class Section(TypedDict):
    facts: dict[str, Any]
    figures: list[Figure]
    charts: list[Chart]
    listings: list[Listing]
    filters: dict[str, str]
    """The labels that a click filters by, each with its title."""
    groupings: NotRequired[dict[str, Grouping]]
    choice: NotRequired[str]
    """The filter whose values are all offered as buttons, and are stacked in charts."""
    calendar: NotRequired[str]
    """The fact whose days are those that are loaded."""
    names: NotRequired[dict[str, dict[str, str]]]
    """For labels that are ids, how each is shown."""
    shapes: NotRequired[Mapping[str, Any]]
    credit: NotRequired[str]


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()
