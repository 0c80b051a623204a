"""Assigns each of a delivery's rows to a day, and builds the query that reads the rows by day.

Columns that are added beside the source's own begin with an underscore, which none of those can.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cityflow_assets.core.days import FIRST_DAY
from cityflow_assets.core.ledger import as_query
from cityflow_assets.core.query import Query, literal_path, quoted
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.events import Extent
from cityflow_assets.deliveries.standing import Delivery

EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
OUTSIDE = f" is not a day from {FIRST_DAY} through today"
PATH_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?:\d{6}|\d{4})?(?!\d)")
PLACES = Table(
    "meta.places",
    "Each member of the files that are being read. It is never stored.",
    (
        Column("_place_index", "UBIGINT", "The file's position among those being read."),
        Column("_place_member", "VARCHAR", "The archive member."),
        Column("_place_day", "DATE", "The day for its rows that have none of their own."),
        Column("_place_complaint", "VARCHAR", "Why those are rejected there."),
        Column("_place_only_day", "DATE", "The only day that is read, if there is one."),
        Column("_delivery", "INTEGER", "The delivery's number."),
        Column("source_file", "VARCHAR", "The file's name."),
        Column("landed_at", "TIMESTAMP", "When it arrived."),
    ),
)


def day_in_path(path: str) -> date | None:
    """The date in a file's name, else the nearest one in its folders."""
    for text in reversed((path, *PurePosixPath(path).parts)):
        for year, _, month, day in PATH_DATE.findall(text):
            with suppress(ValueError):
                return date(int(year), int(month), int(day))
    return None


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a delivery's file has."""

    dated: bool = True
    """Whether it has the date column."""
    has_times: bool = False
    """That column seems to have times of day, which its type drops."""
    version_header: str | None = None
    """The column that the file's known export names as its `version`."""
    found: Sequence[str] = ()
    """The declared columns that it has, if that is known."""
    currency: str | None = None
    """The currency of the counted rows, if the source has `one_currency` and the file names it."""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    """How it was read, for the run's summary."""
    counts: Sequence[tuple[str | None, str | None, int, int]] = ()
    """For each archive member and date: how many rows are not replaced, and the sum of their row numbers."""
    error: str = ""
    """Why it cannot be read."""
    from_warehouse: bool = False
    """It is gone or unreadable, so the delivery's rows are read from the raw table."""


class Stamp(NamedTuple):
    """Identifies one delivery's rows on one day. The ledger stores it, and the day is stale when it changes."""

    digest: str
    landed_at: datetime
    rows: str
    """The count of the rows and the sum of their row numbers, which change when some are replaced."""
    version: str

    def __str__(self) -> str:
        return f"{self.digest or '-'} {(self.landed_at - EPOCH) // MICROSECOND} {self.rows} {self.version}"

    @classmethod
    def parse(cls, source: str) -> list[Stamp]:
        stamps = (each.split() for each in source.split("; "))
        return [cls(digest.strip("-"), EPOCH + int(at) * MICROSECOND, *rest) for digest, at, *rest in stamps]


@dataclass
class Filed:
    """A delivery, with its rows by day."""

    delivery: Delivery
    contents: Contents
    version: str
    today: date
    lists: tuple[str, ...] = ()
    """Those with the lines that are left out."""
    rows: dict[date, int] = field(init=False, default_factory=dict)
    """The number of rows on each day. It is 0 for a day whose rows have all been replaced."""
    dated_days: set[date] = field(init=False)
    filing: dict[str | None, tuple[date, str | None]] = field(init=False, default_factory=dict)
    """By archive member: the day for its rows without a usable date, and the reason to reject them, if any."""
    stamps: dict[date, str] = field(init=False, default_factory=dict)
    """The `Stamp` of each day that has rows left."""

    def __post_init__(self) -> None:
        sums: dict[date, int] = {}
        counts = [(member, _as_day(day), count, row_sum) for member, day, count, row_sum in self.contents.counts]
        self.dated_days = {day for _, day, _, _ in counts if day and self._is_partition(day)}
        for member, own_day, count, row_sum in counts:
            day = own_day if own_day and own_day in self.dated_days else self._assign_day(member)
            if self.delivery.only_day in (None, day):
                self.rows[day] = self.rows.get(day, 0) + count
                sums[day] = sums.get(day, 0) + row_sum
        for day, count in self.rows.items():
            if count:
                stamp = Stamp(self.delivery.digest, self.delivery.landed_at, f"{count}.{sums[day]}", self.version)
                self.stamps[day] = str(stamp)

    @cached_property
    def key(self) -> str:
        """The same for deliveries whose files give the same rows on the same days."""
        delivery = self.delivery
        origin = delivery.landed_at if self.contents.from_warehouse else delivery.digest
        return f"{origin} {delivery.name} {delivery.filing_day} {delivery.only_day}"

    @property
    def number(self) -> int:
        return self.delivery.number

    @property
    def members(self) -> set[str | None]:
        return {member for member, *_ in self.contents.counts}

    @property
    def row_count(self) -> int:
        return sum(self.rows.values())

    @property
    def extent(self) -> Extent:
        return Extent(self.row_count, min(self.stamps, default=None), max(self.stamps, default=None))

    @property
    def day_of_file(self) -> date:
        in_path = day_in_path(self.delivery.name)
        return in_path if in_path and self._is_partition(in_path) else self.delivery.filing_day

    @property
    def tells_its_days(self) -> bool:
        """Whether it has a date column, a date in its path, or a date in the name of every archive member."""
        by_members = bool(self.members) and all(day_in_path(each or "") for each in self.members)
        return bool(self.contents.dated or day_in_path(self.delivery.name) or by_members)

    def _assign_day(self, member: str | None) -> date:
        named = day_in_path(member or "") or day_in_path(self.delivery.name)
        if named and self._is_partition(named) and not self.contents.dated:
            self.filing[member] = named, None
        else:
            day = self.delivery.only_day or min(self.dated_days, default=None) or self.day_of_file
            outside = f"{named}{OUTSIDE}" if named else None
            self.filing[member] = day, "the date is empty" if self.contents.dated else outside
        return self.filing[member][0]

    def _is_partition(self, day: date) -> bool:
        return FIRST_DAY <= day <= self.today


def filed_rows(
    table: Table, row_day: str, deliveries: Sequence[Filed], paths: Sequence[Path], days: Collection[date]
) -> Query:
    """Their rows from the first of the days through the last. `paths` has each delivery's typed Parquet."""
    first, last, places = min(days), max(days), []
    for index, filed in enumerate(deliveries):
        of_file = filed.delivery.only_day, filed.number, filed.delivery.name, filed.delivery.landed_at
        places += [(index, each, *filed.filing.get(each, (None, None)), *of_file) for each in filed.members]
    has_stored_rows = any(each.contents.from_warehouse for each in deliveries)
    file_rows = (
        f"select *, file_index, {f'coalesce(_stored_day, {row_day})' if has_stored_rows else row_day} as _day"
        f" from read_parquet($files, union_by_name = {has_stored_rows}, hive_partitioning = false)"
    )
    rows = Query.from_file(
        __file__,
        "filed_rows",
        file_rows=Query(file_rows, files=list(map(literal_path, paths))),
        places=as_query(PLACES, [dict(zip(PLACES.column_names, each, strict=True)) for each in places]),
        has_undated_rows=any(first <= day <= last for each in deliveries for day, _ in each.filing.values()),
        outside=OUTSIDE,
        first_partition=FIRST_DAY,
        last_partition=deliveries[0].today,
        first_read=first,
        last_read=last,
    )
    names = [f"_day as {quoted(str(table.day))}", *map(quoted, table.column_names[1:]), "_delivery"]
    return Query(f"select {', '.join(names)} from filed_rows", filed_rows=rows)


def marked(rows: Query, replaced_lines: Sequence[Path]) -> Query:
    """The rows, with whether a later delivery has replaced each."""
    if not replaced_lines:
        return Query("select *, false as _is_replaced from unmarked", unmarked=rows)
    return Query.from_file(__file__, "marked_rows", lists=list(map(literal_path, replaced_lines)), unmarked=rows)


def _as_day(text: str | None) -> date | None:
    # DuckDB allows years before 1 and after 9999. Python does not, and no such day is a partition.
    return None if text is None else date.fromisoformat(text) if len(text) == 10 else date.max
