"""Assigns each of a delivery's rows to a day, and builds the query that reads the rows by day."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cityflow_assets.core.days import FIRST_DAY, today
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
    "Maps the rows of some files to their days. It is never stored.",
    (
        Column("file_index", "UBIGINT", "The file's position among those being read."),
        Column("kind", "VARCHAR", "The SQL file that reads these rows."),
        Column("member", "VARCHAR", "The archive member, for rows with no day of their own."),
        Column("day", "DATE", "The day that they go under."),
        Column("complaint", "VARCHAR", "Why they are rejected there."),
        Column("source_delivery", "INTEGER", "The delivery's number."),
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


class Contents(NamedTuple):
    """A summary of a delivery's file. It is cached as JSON."""

    dated: bool
    """Whether the file has the date column."""
    counts: Sequence[tuple[str | None, str | None, int, int]]
    """For each archive member and date: how many rows are not replaced, and the sum of their row numbers."""
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    currency: str | None = None
    from_warehouse: bool = False
    """The file is gone or unreadable, so the delivery's rows are read from the raw table."""
    error: str = ""
    """Why its file cannot be read."""
    found: Sequence[str] = ()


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
        return f"{delivery.digest or delivery.landed_at} {delivery.name} {delivery.filing_day} {delivery.only_day}"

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
        members = {member for member, *_ in self.contents.counts}
        by_members = bool(members) and all(day_in_path(each or "") for each in members)
        return bool(self.contents.dated or day_in_path(self.delivery.name) or by_members)

    def places(self, day: date) -> list[dict[str, Any]]:
        """The rows of PLACES that map this delivery's rows to a day, without their `file_index`."""
        number, name, landed_at = self.delivery.number, self.delivery.name, self.delivery.landed_at
        place = {"day": day, "source_delivery": number, "source_file": name, "landed_at": landed_at}
        dated = [place | {"kind": "dated_rows", "member": None, "complaint": None}] if day in self.dated_days else []
        return dated + [
            place | {"kind": "filed_rows", "member": member, "complaint": complaint}
            for member, (filed_day, complaint) in self.filing.items()
            if filed_day == day
        ]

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
    table: Table,
    row_day: str,
    paths: Mapping[int, Path],
    days: Sequence[tuple[Filed, date]],
    replaced_lines: Sequence[Path],
) -> Query:
    """Rows as the raw table has them, and `source_delivery`. `paths` has each delivery's typed Parquet."""
    indexes = {number: index for index, number in enumerate(paths)}
    has_stored_rows = any(each.contents.from_warehouse for each, _ in days)
    places: list[dict[str, Any]] = [
        place | {"file_index": indexes[each.delivery.number]} for each, day in days for place in each.places(day)
    ]
    file_rows = (
        f"select *, file_index, {f'coalesce(stored_day, {row_day})' if has_stored_rows else row_day} as row_day"
        f" from read_parquet($files, union_by_name = {has_stored_rows}, hive_partitioning = false)"
    )
    bindings: dict[str, Any] = {
        "file_rows": Query(file_rows, files=list(map(literal_path, paths.values()))),
        "placed": as_query(PLACES, places),
        "outside": OUTSIDE,
        "first_partition": FIRST_DAY,
        "last_partition": today(),
        "first_placed": min(each["day"] for each in places),
        "last_placed": max(each["day"] for each in places),
    }
    # Each kind of row costs one scan of the files, so only the kinds that occur are read.
    kinds = {kind: Query.from_file(__file__, kind, **bindings) for kind in sorted({each["kind"] for each in places})}
    names = [f"row_day as {quoted(str(table.day))}", *map(quoted, table.column_names[1:]), "source_delivery"]
    rows = Query(" union all ".join(f"select {', '.join(names)} from {kind}" for kind in kinds), **kinds)
    standing = "select * exclude (is_replaced) from marked where not is_replaced"
    return Query(standing, marked=marked(rows, replaced_lines))


def marked(rows: Query, replaced_lines: Sequence[Path]) -> Query:
    """The rows, with whether a later delivery has replaced each."""
    if not replaced_lines:
        return Query("select *, false as is_replaced from unmarked", unmarked=rows)
    return Query.from_file(__file__, "marked_rows", lists=list(map(literal_path, replaced_lines)), unmarked=rows)


def _as_day(text: str | None) -> date | None:
    # DuckDB allows years before 1 and after 9999. Python does not, and no such day is a partition.
    return None if text is None else date.fromisoformat(text) if len(text) == 10 else date.max
