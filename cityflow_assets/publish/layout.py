"""What a section of the page is made of. It goes into the page as JSON, and the scripts in `web/` draw it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from cityflow_assets.core.query import Connection
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.period import Period

QUALITY = "quality"
"""The fact with the label `cause` and the measures `read`, `kept`, `rejected` and `skipped`."""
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


@dataclass(frozen=True)
class Material:
    """What sections are made from."""

    db: Connection
    settings: Settings
    graph: Graph
    period: Period
    marks: Marks
    versions: Mapping[Table, str]
    order_of: Callable[[Table], str]
    memo: Memo


class CustomSection(NamedTuple):
    section: Callable[[Material, Pipeline], Section | None]
    version: Callable[[Settings], str] = lambda settings: ""
    """Changes with whatever the section depends on, other than the warehouse."""
    is_synthetic: Callable[[Material], bool] = lambda material: False
    """Whether any of its stored rows were generated."""


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()
