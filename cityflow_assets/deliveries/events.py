"""What a journal's lines say. A new kind of event or a new field makes earlier releases refuse the journal."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal, TypeAlias

from pydantic import ConfigDict

from cityflow_assets.core.source import Choice, Declared

Reading = Literal[Choice, "repeat", "held"]
COUNTED = ("addition", "correction", "update")
"""The readings under which a delivery's rows are loaded."""
Decider = Literal["rules", "user", "setting", "warehouse"]
"""`warehouse` means that the rows were found stored, and taken as they were."""


class _Strict:
    __pydantic_config__ = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class Extent(_Strict):
    row_count: int = 0
    first_day: date | None = None
    last_day: date | None = None

    def spans(self, other: "Extent") -> bool:
        if not (other.first_day and other.last_day):
            return True
        return (self.first_day or date.max) <= other.first_day and other.last_day <= (self.last_day or date.min)


@dataclass(frozen=True)
class Replaced(_Strict):
    """The rows that a delivery takes out."""

    rows: Mapping[int, int] = field(default_factory=dict)
    """How many, by delivery. Its own number stands for those of its rows that a stored one outdates."""
    lines: tuple[str, ...] = ()
    """The files that list them. A delivery that is replaced whole needs no list."""
    values: tuple[str, ...] = ()
    """The files with the fingerprints of those that it corrects, by which an outdated export is known."""
    tied_days: tuple[date, ...] = ()
    """Days between which it may have moved rows, and which are therefore built in one transaction."""
    moved_rows: int = 0
    """How many it takes from other days because of `key_spans_days`."""

    def __add__(self, other: "Replaced") -> "Replaced":
        return Replaced(
            dict(Counter(self.rows) + Counter(other.rows)),
            self.lines + other.lines,
            self.values + other.values,
            tuple(sorted({*self.tied_days, *other.tied_days})),
            self.moved_rows + other.moved_rows,
        )


@dataclass(frozen=True)
class Question(_Strict):
    """What a hold leaves to the user."""

    days: str = ""
    now: str = ""
    figures: Mapping[str, str] = field(default_factory=dict)
    """By what follows `--as`."""


@dataclass(frozen=True)
class Verdict(_Strict):
    reading: Reading
    extent: Extent = Extent()
    overlaps: tuple[int, ...] = ()
    """The earlier deliveries that it repeats, corrects or might correct."""
    replaced: Replaced = Replaced()
    decided_by: Decider = "rules"
    declared: Declared | None = None
    """What the user said, where that is more than the reading."""
    remark: str = ""
    """Why it is held, or why its stored rows may be wrong."""
    question: Question = Question()
    basis: str = ""
    """What it was judged against. When that changes, it is judged again."""
    filing_day: date | None = None
    """For a file without dates that corrects one of an earlier day, that day."""


@dataclass(frozen=True)
class Arrived(_Strict):
    number: int
    name: str
    digest: str
    """The hash of the file's bytes; empty if only its stored rows are known."""
    landed_at: datetime
    """In UTC."""
    filing_day: date
    """The day for its rows if neither they nor its path have a date."""
    only_day: date | None = None
    """For an endpoint's answer, the day that it was asked for. Its other rows belong to other answers."""


@dataclass(frozen=True)
class Revision(_Strict):
    """Numbers a later decision that changes which rows count, from the same sequence as the deliveries."""

    id: int
    decided_at: datetime
    undoes: int | None = None


@dataclass(frozen=True)
class ReadAs(_Strict):
    delivery: int
    verdict: Verdict
    revision: Revision | None = None


@dataclass(frozen=True)
class TakenBack(_Strict):
    """It is set aside as a mistake, and the rows that it replaced count again."""

    delivery: int
    decided_by: Decider = "rules"
    revision: Revision | None = None


@dataclass(frozen=True)
class Placed(_Strict):
    """Which delivery the folder's file of this name is; None if the file is gone."""

    name: str
    delivery: int | None = None


@dataclass(frozen=True)
class Fetched(_Strict):
    """A server has given the delivery's file, perhaps once more."""

    delivery: int
    on: date
    server_version: tuple[int | None, str] | None = None
    """Its size and ETag."""
    asked_days: tuple[date, ...] = ()
    """If only some of its days were asked for, those. The others are not loaded until they are."""


@dataclass(frozen=True)
class Pruned(_Strict):
    deliveries: tuple[int, ...]
    days: Mapping[date, tuple[str, ...]] = field(default_factory=dict)
    """The days that take no more rows, each with digests of those that it had."""


JournalEvent: TypeAlias = Arrived | ReadAs | TakenBack | Placed | Fetched | Pruned
