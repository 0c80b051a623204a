"""Works out which landed file's rows go under which day.

When a file arrived, and the day on which an undated one was first seen, are recorded in `meta.loads`
along with its rows. So they are as durable as the rows, and looking at the files writes nothing.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from cityflow_assets.days import FIRST_DAY, today
from cityflow_assets.sources.landing import LandedFile
from cityflow_assets.warehouse.batch import Slot
from cityflow_assets.warehouse.ledger import Entry
from cityflow_assets.warehouse.tables import Column, Table

OUTSIDE = f" is not a day from {FIRST_DAY} through today"
PATH_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?:\d{6}|\d{4})?(?!\d)")
PLACES = Table(
    "meta.places",
    "Leads the rows of a batch's files to their days. It is never stored.",
    (
        Column("file_index", "BIGINT", "The file's position among those being read."),
        Column("kind", "VARCHAR", "The SQL file that reads these rows."),
        Column("member", "VARCHAR", "The archive member, for rows with no day of their own."),
        Column("day", "DATE", "The day that they go under."),
        Column("complaint", "VARCHAR", "Why they are rejected there."),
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


@dataclass(frozen=True)
class Contents:
    """What a landed file holds, or why it cannot be read."""

    file: LandedFile
    version: str
    """Of the way in which it is read."""
    dated: bool = False
    """It has the date column."""
    counts: Sequence[tuple[str | None, date | None, int]] = ()
    """Rows by archive member and date."""
    warnings: Sequence[str] = ()
    error: str = ""

    @cached_property
    def path_day(self) -> date | None:
        return day_in_path(self.file.name)

    @cached_property
    def tells_its_days(self) -> bool:
        """By its date column, its path, or the names of all its members."""
        members = {member for member, _, _ in self.counts}
        return bool(self.dated or self.path_day or (members and all(day_in_path(each or "") for each in members)))


class Stamp(NamedTuple):
    """A slot's content, as the ledger keeps it."""

    digest: str
    landed_at: int
    """Microseconds since 1970."""
    filed_rows: int
    """Rows that are under this day for want of one of their own."""
    version: str

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def of(cls, entry: Entry) -> Stamp:
        digest, landed_at, filed_rows, version = entry.inputs.source.split()
        return cls(digest, int(landed_at), int(filed_rows), version)


@dataclass
class Placed:
    """A readable file, with its rows by day."""

    contents: Contents
    landed_at: int
    dated_rows: Counter[date] = field(default_factory=Counter)
    filed_rows: Counter[date] = field(default_factory=Counter)
    filing: dict[str | None, tuple[date, str | None]] = field(default_factory=dict)
    """By member, the day for its rows that lack one, and why they are rejected, if they are."""
    first_seen_now: bool = False

    @property
    def days(self) -> set[date]:
        return {*self.dated_rows, *self.filed_rows}

    def places(self, day: date) -> list[dict[str, Any]]:
        """The rows of PLACES that lead this file's rows to a day, less its `file_index`."""
        landed_at = datetime(1970, 1, 1) + timedelta(microseconds=self.landed_at)
        place = {"day": day, "source_file": self.contents.file.name, "landed_at": landed_at}
        dated = [place | {"kind": "dated_rows", "member": None, "complaint": None}] if day in self.dated_rows else []
        return dated + [
            place | {"kind": "filed_rows", "member": member, "complaint": complaint}
            for member, (filed_day, complaint) in self.filing.items()
            if filed_day == day
        ]

    def stamp(self, day: date) -> Stamp:
        return Stamp(self.contents.file.digest, self.landed_at, self.filed_rows[day], self.contents.version)


class Survey:
    """The landed files in the light of what is stored."""

    def __init__(self, files: Sequence[Contents], loads: Mapping[Slot, Entry]) -> None:
        self.today = today()
        self.errors = [each.error for each in files if each.error]
        present = {each.file.name for each in files}
        files = [each for each in files if not each.error]
        self.stored = {slot: Stamp.of(entry) for slot, entry in loads.items() if entry.row_count}
        self._landed_at = {(slot.part, stamp.digest): stamp.landed_at for slot, stamp in self.stored.items()}
        filed = {slot: stamp for slot, stamp in self.stored.items() if stamp.filed_rows == loads[slot].row_count}
        self._filed_names = {slot.part: slot.day for slot in filed}
        # The days under which a content is filed, or is about to be.
        self._filed_contents: dict[str, list[date | None]] = defaultdict(list)
        for slot, stamp in filed.items():
            self._filed_contents[stamp.digest].append(slot.day)
        for each in files:
            if self._is_partition(each.path_day):
                self._filed_contents[each.file.digest].append(each.path_day)

        # An undated file that was overwritten keeps its stored rows, unless --from has made it their correction.
        doubts = {each.file.name: doubt for each in files if (doubt := self.doubt(each))}
        self.overwritten = [each for each in files if each.file.name in doubts and not self.is_filed(each)]
        self.errors += [doubts[each.file.name] for each in self.overwritten]
        files = [each for each in files if each.file.name not in doubts]

        # A renamed file takes its rows along, and keeps its place in the order of arrival.
        gone = {slot: stamp for slot, stamp in self.stored.items() if slot.part not in present}
        self._gone_at = {stamp.digest: stamp.landed_at for stamp in gone.values()}
        self.files = {each.file.name: self._place(each) for each in files}
        held = {(day, each.contents.file.digest) for each in self.files.values() for day in each.days}
        self.renamed = {slot for slot, stamp in gone.items() if (slot.day, stamp.digest) in held}

    def doubt(self, contents: Contents) -> str:
        """An undated file that differs from its namesake of an earlier day may correct it, or be a new export."""
        name, filed = contents.file.name, self._filed_names.get(contents.file.name)
        if contents.tells_its_days or not contents.counts:
            return ""
        if filed in (None, self.today, *self._filed_contents[contents.file.digest]):
            return ""
        return (
            f"{name} has no date and differs from the {name} filed under {filed}; "
            f"give --from {filed} to replace that one, or --from {self.today} to add this one."
        )

    def is_filed(self, contents: Contents) -> bool:
        """Whether this content already has a day, under any name."""
        return bool(self._filed_contents[contents.file.digest])

    def filed_day(self, name: str) -> date | None:
        """The day that has been settled for the undated file of this name."""
        placed = self.files.get(name)
        if placed and not (placed.contents.tells_its_days or placed.first_seen_now):
            return min(placed.days, default=None)
        return self._filed_names.get(name)

    @cached_property
    def by_day(self) -> dict[date | None, dict[str, Placed]]:
        """The files to read for each day. The same content counts once, under the name that first had it."""
        # A corrected file keeps its days from a copy of the correction.
        owners = {
            (slot.day, self.files[slot.part].contents.file.digest): slot.part
            for slot in self.stored
            if slot.part in self.files
        }
        owners |= {
            (slot.day, stamp.digest): slot.part
            for slot, stamp in self.stored.items()
            if (self.is_unchanged(slot) if slot.part in self.files else slot not in self.renamed)
        }
        by_day: dict[date | None, dict[str, Placed]] = defaultdict(dict)
        for name, placed in sorted(self.files.items(), key=lambda item: item[1].landed_at):
            for day in placed.days:
                if owners.setdefault((day, placed.contents.file.digest), name) == name:
                    by_day[day][name] = placed
        return by_day

    def is_unchanged(self, slot: Slot) -> bool:
        """Whether a slot's rows were read from the content that its file has now."""
        return slot in self.renamed or self.stored[slot].digest == self.files[slot.part].contents.file.digest

    def _place(self, contents: Contents) -> Placed:
        file = contents.file
        landed_at = self._landed_at.get((file.name, file.digest)) or self._gone_at.get(file.digest)
        placed = Placed(contents, landed_at or int(file.changed_at * 1e6))
        without_day = []
        for member, day, count in contents.counts:
            if day and self._is_partition(day):
                placed.dated_rows[day] += count
            else:
                without_day.append((member, count))
        for member, count in without_day:
            named = day_in_path(member or "") or contents.path_day
            if named and self._is_partition(named) and not contents.dated:
                placed.filing[member] = (named, None)
            else:
                complaint = "the date is empty" if contents.dated else named and f"{named}{OUTSIDE}"
                placed.filing[member] = (self._fallback_day(placed), complaint or None)
            placed.filed_rows[placed.filing[member][0]] += count
        return placed

    def _fallback_day(self, placed: Placed) -> date:
        file, named = placed.contents.file, placed.contents.path_day
        known = (
            min(placed.dated_rows, default=None)
            or (named if self._is_partition(named) else None)
            or self._filed_names.get(file.name)
            or next(iter(self._filed_contents[file.digest]), None)
        )
        placed.first_seen_now = known is None
        return known or self.today

    def _is_partition(self, day: date | None) -> bool:
        return day is not None and FIRST_DAY <= day <= self.today
