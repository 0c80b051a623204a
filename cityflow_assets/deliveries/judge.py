"""What the intake asks about one pipeline's files. There are two kinds: whole versions, and rows compared by value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import duckdb

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Ledger, days_lacking_rows
from cityflow_assets.core.query import Connection
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Declared, Handover, Listing, Readable
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.events import Verdict
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import arrivals, open_landing
from cityflow_assets.deliveries.landing.folder import INBOX, LandedFile
from cityflow_assets.deliveries.standing import Delivery


@dataclass(frozen=True)
class Stored:
    """The warehouse, as a witness for files that are gone. It is opened only when it is asked."""

    tables: Sequence[Table] = ()
    """The raw table comes first."""
    store: Readable | None = None
    known: Ledger | None = None
    db: Connection | None = None

    @cached_property
    def ledger(self) -> Ledger:
        return self.known or (self.store.ledger(self.tables) if self.store else Ledger())

    @contextmanager
    def raw_rows(self) -> Iterator[Connection | None]:
        """None if there is no raw table."""
        with self.store.read() if self.store and self.store.exists() else nullcontext(self.db) as db:
            try:
                if db and not self.db:
                    db.execute(f"from {self.tables[0].sql_name} limit 0")
            except duckdb.CatalogException:
                db = None
            yield db

    def lost_days(self, delivery: Delivery) -> str:
        """Those of its days whose raw rows have been deleted."""
        days = delivery.days
        with self.raw_rows() if days else nullcontext() as db:
            return describe_days(days_lacking_rows(db, self.tables[0], min(days), max(days))) if db else ""


class Judge(ABC):
    def __init__(
        self, pipeline: str, settings: Settings, handover: Handover, stored: Stored, inbox: str | None = None
    ) -> None:
        self.pipeline, self.settings, self.handover, self.stored = pipeline, settings, handover, stored
        self.journal = Journal(open_landing(settings, pipeline))
        self._inbox = inbox
        self.unreadable: dict[str, str] = {}
        """The cause for each file in the folder that cannot be read."""

    @abstractmethod
    def verdict(self, delivery: Delivery, declared: Declared) -> Verdict:
        """Of a delivery that does not count yet. Raises BadData if it cannot be read."""

    @abstractmethod
    def rules(self) -> str:
        """A text that changes with the settings and code that judging depends on."""

    @abstractmethod
    def why_unread(self, name: str) -> str:
        """Why a file of this name is no delivery; empty if it is one."""

    @abstractmethod
    def obstacle(self, delivery: Delivery) -> str:
        """Why a delivery that counts cannot be taken back; empty if it can."""

    @cached_property
    def listing(self) -> Listing[LandedFile]:
        return arrivals(self.settings, self.pipeline, self._inbox)

    @property
    def folder(self) -> Mapping[str, LandedFile]:
        return self.listing.files

    def given_files(self) -> Iterator[tuple[Path, str]]:
        """The FILEs, each with the name that it is to land under."""
        return ((file, file.name) for file in self.handover.files)

    def is_wanted(self, name: str) -> bool:
        """Whether a run of the handover's days has to look at a delivery of this name."""
        return True

    def may_place(self, name: str) -> bool:
        """Whether a FILE is put into the landing folder under this name."""
        return self.journal.landing.owns(name) and not name.startswith(INBOX)

    def catch_up(self) -> list[Delivery]:
        """Brings the journal in line with the warehouse and the rules. Returns the deliveries that this changes."""
        return []

    def chores(self) -> list[Callable[[], object]]:
        """Work on new files that judging and the load will then find done."""
        return []

    def look_ahead(self, deliveries: Sequence[Delivery]) -> None:
        """The new files can be read together here, before they are judged one by one."""
        return

    def remember(self) -> None:
        """Saves to the cache what judging has worked out."""
        return

    def is_read_as(self, delivery: Delivery, declared: Declared) -> bool:
        verdict = delivery.verdict
        is_same = declared == verdict.declared if any(declared[1:]) else declared.reading == verdict.reading
        return is_same and not verdict.remark

    def supersedes(self, newer: Delivery, on_hold: Delivery) -> bool:
        """Whether a held delivery can be dropped in favour of a later one of its name and days."""
        return True

    def goes_with_its_file(self, delivery: Delivery) -> bool:
        """Whether deleting its file from the folder sets the delivery aside as a mistake."""
        return delivery.reading == "held"

    def faults(self) -> tuple[list[str], list[str]]:
        """Errors about files, and remarks on stored rows that may be wrong."""
        return list(self.unreadable.values()), []

    def judge_anew(self, delivery: Delivery, declared: Declared) -> Verdict:
        """How it would be read if it came now. Nothing is recorded."""
        try:
            with self.journal.without(delivery):
                return self.verdict(delivery, declared)
        except (duckdb.OutOfMemoryException, MemoryError):
            raise BadData(f"Reading {delivery.name} ran out of memory; raise the memory_limit setting.") from None
