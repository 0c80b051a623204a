"""What the writer needs from a storage back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import date
from typing import TypeVar

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import Transient
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Connection, Query, quoted_table
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.store.connections import budget_of, is_disk_full, is_interruption
from cityflow_assets.store.schema import create_view, declare_views, migrate, stored_columns, stored_views
from cityflow_assets.store.strategies import delete_batch, replace_rows

CONFLICT_ATTEMPTS = 20
T = TypeVar("T")


class Conflict(Transient):
    """Another run committed first, so this transaction stored nothing."""


class Store(ABC):
    """Every connection shows the tables under their declared names."""

    shares_transactions = False
    """Whether a transaction can go on to a step that reads what it has written."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def months_at_once(self) -> int:
        return budget_of(self.settings).months_at_once

    @abstractmethod
    def exists(self) -> bool:
        """Whether anything was ever declared."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """A read-only connection that sees whole commits only."""

    @abstractmethod
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> AbstractContextManager[Connection]:
        """A connection that can change these tables and the ledger, within the month of these days.

        Two threads may each hold one, for different months. All of it is committed when the block ends,
        or none of it if the block raises or is killed. A store without locks may end the block with `Conflict`.
        """

    @abstractmethod
    def last_change(self) -> object:
        """Cheap to ask for, and different after every commit."""

    def declare(self, tables: Sequence[Table]) -> None:
        """Create or migrate these tables and views, and the store itself."""

        def attempt() -> None:
            with self.transaction((), ()) as db:
                self._migrate(db, list(dict.fromkeys(tables)), writable=False)
                declare_views(db, tables)

        retry_on_conflict(attempt)

    def reshape(self, db: Connection, tables: Sequence[Table]) -> None:
        """Inside a transaction, make these tables and views as they are declared, and writable on all their days."""
        self._migrate(db, tables, writable=True)
        for table in (each for each in tables if each.view):
            create_view(db, table)

    def _migrate(self, db: Connection, tables: Sequence[Table], *, writable: bool) -> None:
        """Unless the tables are to be `writable`, a store need fetch only the rows that this changes."""
        migrate(db, tables)

    def drop(self, db: Connection, names: Sequence[str]) -> None:
        """Inside a transaction. Those that are not stored are passed over."""
        views = stored_views(db)
        for name in stored_columns(db).keys() & names:
            db.execute(f"drop {'view' if name in views else 'table'} {quoted_table(name)}")

    def make_writable(self, db: Connection, table: Table) -> None:
        """For a staged table that is changed by statements other than those of `write_rows`."""
        return

    def commits_alone(self, step: Step) -> bool:
        """Whether a large month is quicker if this step shares no transaction with those that read it."""
        return False

    def writing(self, steps: Sequence[Step]) -> AbstractContextManager[object]:
        """Spans the transactions of a run, once its tables are declared."""
        return nullcontext()

    def stage(self, db: Connection, step: Step, batch: Batch) -> None:
        """Inside a transaction, make a batch of a step's tables writable too, once it is known to be due."""
        return

    def write_rows(self, build: Build, table: Table, incoming: Query) -> int | None:
        """Put the rows in the place of the stored ones. Returns how many the batch must now hold, if that is known."""
        return replace_rows(build, table, incoming)

    def delete_rows(self, db: Connection, table: Table, batch: Batch) -> None:
        delete_batch(db, table, batch)

    def catch_up(self) -> None:
        """Finish what a killed run had left to do after its last commit."""
        return

    def give_space_back(self) -> str:
        """Of deleted rows. Returns a sentence on what came of it."""
        return "`cityflow lake vacuum` frees their space."

    def reclaim_space(self) -> None:
        """Told when a transaction replaces stored rows, whose space later ones may then use."""
        return

    def session(self) -> AbstractContextManager[object]:
        """Spans a run, during which the store may keep things open."""
        return nullcontext()

    def read_session(self) -> AbstractContextManager[object]:
        """Spans many reads, between which the store may keep things open while nobody waits for them."""
        return nullcontext()

    def ledger(self, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        if not self.exists():
            return Ledger()
        with self.read() as db:
            return Ledger.read(db, tables, first, last)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        """Spans every connection, so that Ctrl-C and a full disk end the same way on each store."""
        try:
            yield
        except (duckdb.Error, OSError, RuntimeError) as error:
            if is_interruption(error):
                raise (error.__cause__ or KeyboardInterrupt()) from None
            if is_disk_full(error):
                place = self.settings.home
                raise Transient(f"The disk that holds {place} is full; every stored day is whole.") from error
            raise


def retry_on_conflict(write: Callable[[], T]) -> T:
    """Write again after a conflict. Each conflict is another run's commit, so the work as a whole goes on."""
    for _ in range(CONFLICT_ATTEMPTS - 1):
        with suppress(Conflict):
            return write()
    return write()
