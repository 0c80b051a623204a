"""What automation remembers about a pipeline between ticks. Losing it costs one more try of each failed day."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from cityflow_assets.core.files import replacing
from cityflow_assets.core.settings import Settings
from cityflow_assets.store.locks import locked


@dataclass
class Trouble:
    """What keeps files from being loaded, when there is no failed run to tell of it."""

    cause: str
    may_pass: bool
    since: float
    seen_at: float


@dataclass
class Memory:
    launched: list[str] = field(default_factory=list)
    """The tags of the runs whose ending is not known yet."""
    launched_at: float = 0
    goal: str = ""
    """Digest of what those runs were to build from."""
    attempt: str = ""
    """Digest of that and of the runs themselves."""
    waits: dict[str, float] = field(default_factory=dict)
    """Until when nothing is launched for a goal, or as an attempt."""
    basis: str = ""
    """Digest of the settings and the code. When it changes, what has failed gets another try."""
    arriving: list[str] = field(default_factory=list)
    """Marks of the files that were too new at the last tick."""
    arriving_since: float = 0
    """Since when files have kept arriving, with none caught half written."""
    setbacks: int = 0
    """Launches in a row that failed for a reason that may pass."""
    scheduled_day: date | None = None
    """The latest day that the schedule asked for."""
    idle_at: str = ""
    """Digest of the circumstances in which there was last nothing to do."""
    idle_reason: str = ""
    trouble: Trouble | None = None


_CODEC = TypeAdapter(Memory)


def recall(settings: Settings, pipeline: str) -> Memory:
    try:
        return _CODEC.validate_json(_file(settings, pipeline).read_bytes())
    except (FileNotFoundError, ValidationError):
        return Memory()


@contextmanager
def remembered(settings: Settings, pipeline: str) -> Iterator[Memory]:
    """Changes are kept if the block succeeds. The lock keeps a sensor and a schedule from launching the same days."""
    with locked(settings.home, f"{pipeline} automation"):
        memory = recall(settings, pipeline)
        before = _CODEC.dump_json(memory)
        yield memory
        if (after := _CODEC.dump_json(memory)) != before:
            with replacing(_file(settings, pipeline), durable=False) as draft:
                draft.write_bytes(after)


def _file(settings: Settings, pipeline: str) -> Path:
    return settings.cache / ".automation" / f"{pipeline}.json"
