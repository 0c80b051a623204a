"""What a step asks of the source of its rows, and what a run hands over to that source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from cityflow_assets.model.batch import Slot
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.inbox import Listing

if TYPE_CHECKING:
    from cityflow_assets.warehouse.history import Event
    from cityflow_assets.warehouse.steps import Build, Request
    from cityflow_assets.warehouse.store import Store

Choice = Literal["addition", "correction", "update", "mistake"]
"""How a user can have a delivery read."""
TO_FETCH = "to fetch"
"""How the content of a slot begins if its source has yet to download it."""


class Declared(NamedTuple):
    """What a user says that a file means."""

    reading: Choice | None = None
    replaces: tuple[int, ...] = ()
    """The deliveries whose place it takes, whole."""
    days: tuple[date, date] | None = None
    """The first and the last of the days that a correction speaks for."""


@dataclass(frozen=True)
class Handover:
    """What a run brings to a pipeline's landing folder, and what its user has decided."""

    files: Sequence[Path] = ()
    first: date | None = None
    last: date | None = None
    filing_day: date | None = None
    """For new files that tell no day."""
    choice: Choice | None = None
    """How to read the files."""
    choices: Mapping[str, Declared] = field(default_factory=dict)
    """How to read files in the folder and held deliveries, by name."""
    allow_empty: bool = False
    asks_server: bool = False
    """Ask whether the downloads for these days have been replaced."""
    undo: int | None = None
    """The id of a delivery to take back, or of a decision to reverse."""
    replaces: tuple[int, ...] = ()
    """The deliveries whose place the file takes."""

    def declared(self, name: str | None = None) -> Declared:
        """For the FILEs, or for the file of this name in the folder."""
        if name is not None:
            return self.choices.get(name, Declared())
        days = (self.first, self.last) if self.choice == "correction" and self.first and self.last else None
        return Declared(self.choice, self.replaces, days)

    @property
    def lets_days_go(self) -> bool:
        """Beside a choice, `allow_empty` is for the chosen files, and must settle no other."""
        return self.allow_empty and not (self.choice or self.choices or self.replaces)


@dataclass(frozen=True)
class Receipt:
    """What came of a handover."""

    turned_away: Sequence[str] = ()
    """Why FILEs and downloads were refused or held."""

    def __add__(self, other: Receipt) -> Receipt:
        return Receipt([*self.turned_away, *other.turned_away])


@dataclass(frozen=True)
class Unsettled:
    """What only the user can put right, as messages. None of it belongs to a day."""

    errors: Sequence[str] = ()
    """Unreadable and held files in the landing folder. They fail a run, after it has loaded the rest."""
    held: Sequence[str] = ()
    """Every held delivery, wherever it came from."""
    remarks: Sequence[str] = ()
    """Deliveries whose stored rows may be wrong or missing."""


class Source(ABC):
    """Where a step's rows come from, when they come from outside the warehouse."""

    needs_whole_ledger = True
    """Otherwise a month is built with the ledger of just the weeks around it."""

    @abstractmethod
    def contents(self, request: Request) -> Mapping[Slot, str]:
        """A digest of what each slot would be read from. Stored slots that are left out keep their rows."""

    def days(self, request: Request) -> Collection[date]:
        """The days to build when the user names none."""
        return ()

    def has_nothing(self, request: Request) -> bool:
        """Whether nothing was ever delivered. A run then stores nothing, rather than days without rows."""
        return False

    def chores(self, store: Store, handover: Handover) -> Sequence[Callable[[], object]]:
        """Work on new files that `receive` and the load will then find done."""
        return ()

    def receive(self, store: Store, handover: Handover) -> Receipt:
        """Record the new files as deliveries."""
        return Receipt()

    def fetch(self, request: Request) -> None:
        """Download or prepare what the request needs. The warehouse is not locked meanwhile."""
        return

    def provide(self, request: Request) -> None:
        """Fetch, and make ready for the load whatever that brings."""
        self.fetch(request)

    @property
    def fetches(self) -> bool:
        return type(self).fetch is not Source.fetch

    def files(self, build: Build) -> Collection[str]:
        """The names of the files that a build reads, for error messages."""
        return ()

    def file_of(self, build: Build, slot: Slot) -> str | None:
        """The name of the file that a slot is read from, if it is just one."""
        files = list(self.files(build))
        return files[0] if len(files) == 1 else None

    def events(self, build: Build, slot: Slot, content: str) -> Sequence[Event]:
        """The deliveries and decisions through which a slot's content differs from the stored one, the latest last."""
        return ()

    def columns_on_demand(self, build: Build) -> Collection[str]:
        """The `on_demand` columns for which a build may bring values."""
        return ()

    def count(self, build: Build, table: Table, day: date | None) -> int:
        """The rows that the table should have on a day, for the `MatchesSource` check."""
        raise NotImplementedError

    def rows_moved(self, build: Build, slot: Slot) -> bool:
        """Whether a stored slot that is now empty has only lost its rows to other days."""
        return False

    def unsettled(self, request: Request) -> Unsettled:
        """As far as it bears on the request's days, if it has any."""
        return Unsettled()

    def close_days(self, store: Store, days: Sequence[date], before: date) -> None:
        """Told that these days' rows are about to be pruned, and the files that end before `before`."""
        return

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        """Sets of days between which a correction may have moved rows."""
        return ()

    def listing(self, settings: Settings) -> Listing:
        """The files that have arrived. None is read for this."""
        return Listing({}, [])

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        """The landed files that no run reads, because of their names."""
        return []
