"""A table is declared once. Its DDL, checks, UI schema and data dictionary all derive from that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from cityflow_assets.core.days import month_of
from cityflow_assets.core.errors import CityFlowError, Place
from cityflow_assets.core.query import Query, quoted

Strategy = Literal["time_interval", "table", "create+replace", "append", "merge", "delete+insert"]
WHOLE_TABLE_STRATEGIES = ("table", "create+replace")


def enum(values: Iterable[str]) -> str:
    """For a fixed set of values. In alphabetical order, it sorts as text does."""
    return f"ENUM({', '.join(map(repr, sorted(values)))})"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    description: str
    compression: str = ""
    """A DuckDB method. Naming one spares a large table the trial of them all."""
    on_demand: bool = False
    """Most loads have no values for it. Nulls take time to write, so a store may leave it out until one has."""


@dataclass(frozen=True, eq=False)
class Check:
    """As a table declares it. The kinds of check are in `checks.py`."""

    name: str
    description: str
    blocking: bool = field(default=True, kw_only=True)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    """`schema.table`. The asset's key is `schema/table`."""
    description: str
    columns: tuple[Column, ...]
    """Empty if they cannot be told, as for a step with a mistake."""
    key: tuple[str, ...] = ()
    """Columns that identify a row. They are checked to be non-null and unique."""
    key_is_sequence: bool = False
    """The key counts source rows, so the costly search for repeats is left out."""
    day: str | None = None
    """The partition column."""
    time: str | None = None
    """A column whose date is the row's day."""
    monthly: bool = False
    """`day` holds a month's first day, and a load of any day replaces its whole month."""
    part: str | None = None
    """A column that splits each day into parts that are loaded independently."""
    totals: tuple[str, ...] = ()
    """Columns whose daily sums are recorded with each load, to reconcile and to plot."""
    checks: tuple[Check, ...] = ()
    strategy: Strategy = "time_interval"
    incremental_key: str | None = None
    """The column whose values `delete+insert` replaces."""
    view: Query | None = None
    """Makes this a view over other tables, which costs nothing to keep up to date."""
    month_by: str | None = None
    """For a view whose months each follow from that month's loads alone: its first column, which tells the month."""
    companion: bool = False
    """Written along with an asset's own table, without being an asset."""
    intermediate: bool = False
    """A report that only feeds others. It is not published, and its rows are as private as raw ones."""
    ranking: tuple[str, str] | None = None
    """A label column and a number column, whose sums by label the UI and the report page chart."""
    public: bool = False
    """The rows are open data, so Dagster's history may show them even in a raw or validated table."""
    inferred: bool = False
    """Its columns follow from a SELECT or a file, so the stored table changes when they do."""
    stored_once: StoredOnce | None = field(default=None, repr=False)
    """Set on a raw and a validated table whose rows a store may share."""
    sums: frozenset[str] = frozenset()
    """The columns that its SQL adds up or counts."""
    origins: Mapping[str, Collection[tuple[Table, str]]] = field(default_factory=dict, repr=False)
    """For each column, those that it is worked out from."""
    copies: frozenset[str] = field(default=frozenset(), repr=False)
    """The columns that have their origins' values as they are."""
    python_asset: tuple[str, ...] = ()
    """The key of the Python asset that writes it. No step does, and its columns are those that are stored."""
    order: str = ""
    """The terms of its SELECT's ORDER BY, over its own columns."""
    sql: str = field(default="", repr=False)
    """Its SELECT as it was written."""
    place: Place | None = field(default=None, repr=False)
    """The file that the UI links to."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\W\d]\w*\.\w+", self.name):
            raise CityFlowError(f"{self.name!r} must be a schema, a dot and a name, such as reports.sales.")
        if self.stored_once and self.name not in (self.stored_once.raw.name, self.stored_once.validated.name):
            object.__setattr__(self, "stored_once", None)  # A copy under another name has rows of its own.
        named = {
            *self.key,
            *self.totals,
            self.day,
            self.part,
            self.incremental_key,
            *(self.ranking or ()),
        } - {None}
        if missing := named - set(self.column_names):
            raise CityFlowError(f"{self.name} has no column {', '.join(sorted(map(str, missing)))}.")
        if repeated := {name for name in self.column_names if self.column_names.count(name) > 1}:
            raise CityFlowError(f"{self.name} has more than one column {', '.join(sorted(repeated))}.")
        if self.strategy == "merge" and not self.key:
            raise CityFlowError(f"{self.name} needs a key for the strategy merge.")
        if self.strategy == "delete+insert" and not self.incremental_key:
            raise CityFlowError(f"{self.name} needs an incremental_key for the strategy delete+insert.")

    @property
    def schema(self) -> str:
        return self.name.split(".")[0]

    @property
    def short_name(self) -> str:
        return self.name.split(".")[1]

    @property
    def is_private(self) -> bool:
        """Whether Dagster's history, from which nothing can be removed, may show only where its rows are."""
        return (self.intermediate or self.schema in ("raw", "validated", "lookups")) and not self.public

    @property
    def is_published(self) -> bool:
        return self.schema == "reports" and not (self.companion or self.intermediate)

    @property
    def keeps_rows(self) -> bool:
        """Whether a row stays when its input goes."""
        return self.strategy in ("append", "merge", "delete+insert")

    @property
    def sql_name(self) -> str:
        return f"{self.schema}.{quoted(self.short_name)}"

    @property
    def alias(self) -> str:
        """The name under which a SELECT sees just the rows being built: `raw_trips` for `raw.trips`."""
        return self.name.replace(".", "_")

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def column_list(self) -> str:
        """For SQL."""
        return ", ".join(map(quoted, self.column_names))

    def column(self, name: str) -> Column:
        """For a downstream table that carries a column over unchanged."""
        return self.columns[self.column_names.index(name)]

    def row_day(self, day: date | None) -> date | None:
        """The value of the day column in the rows that belong to this partition."""
        if day is None or self.day is None:
            return None
        return month_of(day) if self.monthly else day


@dataclass(frozen=True, eq=False)
class StoredOnce:
    """A raw and a validated table, which a store may keep as one set of rows.

    The validated rows are the raw rows that are not rejected, extended and then cleaned.
    """

    raw: Table
    rejected: Table
    validated: Table
    extended: Query
    """Adds to the raw rows the columns that only validated rows have. They are stored along with the raw row."""
    cleaned: Query
    """Changes values of `extended_rows`. It has no parameters, since it is part of a view."""

    @property
    def added_columns(self) -> list[Column]:
        return [each for each in self.validated.columns if each.name not in self.raw.column_names]

    @property
    def validated_rows(self) -> Query:
        """For a store that keeps them in a table of their own."""
        key = ", ".join(map(quoted, self.raw.key))
        return Query(
            f"select {self.validated.column_list} from cleaned_rows anti join {self.rejected.alias} using ({key})",
            cleaned_rows=self.cleaned.given(extended_rows=self.extended),
        )
