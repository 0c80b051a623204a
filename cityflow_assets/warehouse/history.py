"""What a source tells the history of."""

from datetime import datetime
from typing import NamedTuple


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
