"""What the engine asks of a step's source and of a pipeline's intake, and what a run hands over to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, datetime
from math import inf
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Connection
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.tables import Table

Choice = Literal["addition", "correction", "update", "mistake"]
"""How a user can have a delivery read."""
F = TypeVar("F")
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
    meanwhile: Callable[[], object] | None = field(default=None, compare=False)
    """Other work of the caller's, to be done while large new files are first looked at."""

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


class Readable(Protocol):
    """A store, as far as a source may use it."""

    settings: Settings

    def exists(self) -> bool: ...

    def read(self) -> AbstractContextManager[Connection]: ...

    def ledger(self, tables: Iterable[Table]) -> Ledger: ...


@dataclass(frozen=True)
class Request:
    """The days that are wanted from a source, and what is known about them."""

    store: Readable
    settings: Settings
    ledger: Ledger
    days: Sequence[date] = ()
    chosen_parts: tuple[str, ...] = ()
    """Empty unless some are chosen."""
    db: Connection | None = None
    """The transaction, once there is one."""


class Event(NamedTuple):
    """The arrival of a delivery, or a later decision on it."""

    id: int
    decided_at: datetime
    delivery: int
    file: str
    read_as: str
    undoes: int | None = None
    replaces: tuple[int, ...] = ()
    read_with: str | None = None
    """A digest of the settings and code that read the file, where they can move its rows to other days."""


@dataclass(frozen=True)
class Origin:
    """What a slot is read from."""

    file: str | None = None
    events: Sequence[Event] = ()
    """The deliveries and decisions through which it differs from the stored slot, the latest last."""
    row_counts: Mapping[str, int] = field(default_factory=dict)
    """By table, the rows that it should have, for the `MatchesSource` check."""
    columns_on_demand: Collection[str] = ()
    """The `on_demand` columns for which it may bring values."""
    may_be_emptied: bool = False
    """Whether it is right for it to lose all its stored rows."""


@dataclass(frozen=True)
class Survey:
    """A pipeline's files as the next run will see them."""

    days: Collection[date] = ()
    """Those that were asked for, or else those to build when the user names none."""
    errors: Sequence[str] = ()
    """Unreadable and held files in the folder. They fail a run, after it has loaded the rest."""
    held: Sequence[str] = ()
    """Every held delivery, wherever it came from."""
    remarks: Sequence[str] = ()
    """Deliveries whose stored rows may be wrong or missing."""
    refused: Sequence[str] = ()
    """FILEs and downloads that failed the run that was given them, and have not come again since."""


class Listing(NamedTuple, Generic[F]):
    """The files that have arrived, by name."""

    files: Mapping[str, F]
    troubles: Sequence[str] = ()
    """Why any part cannot be listed."""
    unread: Sequence[str] = ()
    """The files that no run reads, because of their names."""


class Source(ABC):
    """Where a step's rows come from, when they come from outside the warehouse."""

    needs_whole_ledger = True
    """Otherwise a month is built with the ledger of just the weeks around it."""
    downloads = False

    @abstractmethod
    def contents(self, request: Request) -> Mapping[Slot, str]:
        """A digest of what each slot of a month would be read from. Stored slots that are left out keep their rows."""

    def provide(self, request: Request) -> bool:
        """Downloads what the request lacks, with the warehouse unlocked. False if nothing was ever delivered."""
        return True

    def row_count(self, request: Request) -> float:
        """The most rows that it may give for the request's days."""
        return inf

    def origins(self, request: Request) -> Mapping[Slot, Origin]:
        """Of the slots that a transaction is about to write."""
        return {}


class Intake(ABC):
    """Where a pipeline's files arrive, and become deliveries."""

    @abstractmethod
    def listing(self, settings: Settings) -> Listing[Any]:
        """No file is read for this."""

    @abstractmethod
    def survey(self, request: Request) -> Survey:
        """As far as it bears on the request's days, if it has any. It changes nothing."""

    @abstractmethod
    def receive(self, store: Readable, handover: Handover) -> list[str]:
        """Records the new files as deliveries. Returns why FILEs and downloads were refused or held."""

    @abstractmethod
    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        """Sets of days between which a recorded correction may have moved rows."""

    @abstractmethod
    def prune(self, store: Readable, days: Sequence[date], before: date) -> None:
        """Deletes the files that end before `before`. The rows of these days go next."""
