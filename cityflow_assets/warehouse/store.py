"""What the writer needs from a storage back end."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import date

from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.query import Connection
from cityflow_assets.warehouse.tables import Table


class Store(ABC):
    """Every connection shows the tables under their declared names."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def exists(self) -> bool:
        """Whether anything was ever declared."""

    @abstractmethod
    def declare(self, tables: Sequence[Table]) -> None:
        """Create or migrate these tables and views, and the store itself."""

    @abstractmethod
    def widen(self, db: Connection, tables: Sequence[Table], parts: Collection[str]) -> None:
        """Inside a transaction, add the columns that only these parts have."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """A read-only connection that sees whole commits only."""

    @abstractmethod
    def transaction(self, tables: Sequence[Table], days: Sequence[date]) -> AbstractContextManager[Connection]:
        """A connection that can change these tables and the ledger, within the month of these days.

        Two threads may each hold one, for different months. All of it is committed when the block ends,
        or none of it if the block raises or is killed.
        """

    def session(self) -> AbstractContextManager[object]:
        """Spans a run, during which the store may keep things open."""
        return nullcontext()

    def ledger(self, tables: Iterable[Table], first: date = date.min, last: date = date.max) -> Ledger:
        if not self.exists():
            return Ledger()
        with self.read() as db:
            return Ledger.read(db, tables, first, last)


def open_store(settings: Settings) -> Store:
    from cityflow_assets.warehouse.duckdb_file import DuckDBFile

    return DuckDBFile(settings)
