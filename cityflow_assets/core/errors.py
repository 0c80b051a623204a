"""Failures that a user can act on. Each message is one sentence that names the cause."""

from pathlib import Path
from typing import NamedTuple


class CityFlowError(Exception):
    """A mistake in a command or a setting. Trying again unchanged cannot help."""


class BadData(CityFlowError):
    """A source file, or the rows built from it, cannot be stored as they are."""


class Transient(CityFlowError):
    """Something outside CityFlow is busy or out of reach, so a later try may succeed."""


class Unreachable(Transient):
    """A server has not delivered a download, in several attempts."""


class NotPublished(Transient):
    """The server does not offer the file, which is how it answers for a month that is still to come."""


class Place(NamedTuple):
    file: Path
    line: int = 0
    """From 1; 0 if it is not known."""

    def below(self, lines: int) -> "Place":
        return Place(self.file, self.line and self.line + lines)

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else str(self.file)


class Mistake(CityFlowError):
    """In a model, a lookup, a source's YAML or a rule. It stops only what depends on that file."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(f"{place}: {message}")
        self.place, self.message = place, message


class NoSuchTable(Mistake):
    """No file declares it, and no Python asset has written it so far."""

    def __init__(self, place: Place, message: str, table: str) -> None:
        super().__init__(place, message)
        self.table = table


def in_words(error: Exception) -> str:
    return str(error) if isinstance(error, CityFlowError | OSError) else f"{type(error).__name__}: {error}"


def first_line(error: Exception) -> str:
    """DuckDB goes on with the statement, and with hints for those who wrote it."""
    return next(iter(str(error).splitlines()), "")
