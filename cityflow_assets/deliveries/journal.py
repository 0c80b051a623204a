"""A pipeline's deliveries, as `landing/<pipeline>/.deliveries/` keeps them: a line each, and a copy of each file."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Literal
from uuid import uuid4

from pydantic import ConfigDict, TypeAdapter, ValidationError

from cityflow_assets.days import today
from cityflow_assets.errors import CityFlowError, Transient
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing, digest_of
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.source import Choice

FOLDER = ".deliveries"
JOURNAL = f"{FOLDER}/journal.jsonl"

Reading = Literal[Choice, "repeat", "held"]
COUNTED = ("addition", "correction", "update")
"""The readings under which a delivery's rows are loaded."""
Decider = Literal["rules", "user", "setting", "warehouse"]


@dataclass(frozen=True)
class Revision:
    """A later decision that changed which of a delivery's rows count, with what held until then."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    id: int
    """From the same sequence as the deliveries' numbers."""
    decided_at: datetime
    was: Reading
    was_decided_by: Decider
    replaced: tuple[int, ...] = ()
    undoes: int | None = None


@dataclass(frozen=True)
class Delivery:
    """One line of the journal. A new field makes earlier releases refuse the journal."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    number: int
    name: str
    digest: str
    """The hash of the file's bytes; empty if only its stored rows are known."""
    landed_at: datetime
    """In UTC."""
    filing_day: date
    """The day for its rows if neither they nor its path have a date."""
    reading: Reading = "held"
    decided_by: Decider = "rules"
    """`warehouse` means that its rows were found stored, and taken as they were."""
    in_folder: bool = False
    """Whether it is the version that was last seen in the landing folder under its name."""
    row_count: int = 0
    first_day: date | None = None
    last_day: date | None = None
    overlaps: tuple[int, ...] = ()
    """The earlier deliveries that it repeats, corrects or might correct."""
    replaces: Mapping[int, int] = field(default_factory=dict)
    """By delivery, how many of its rows this one takes out."""
    replaced_lines: tuple[str, ...] = ()
    """The files that list those rows. A delivery that is replaced whole needs no list."""
    tied_days: tuple[date, ...] = ()
    """Days between which it may have moved rows, and which are therefore built in one transaction."""
    sought_key: tuple[str, ...] = ()
    """With `key_spans_days`: the columns by which its rows have been sought on other days."""
    moved_rows: int = 0
    """How many of the rows that it replaces were found in that way."""
    only_day: date | None = None
    """For an endpoint's answer, the day that it was asked for. Its other rows belong to other answers."""
    server_version: tuple[int | None, str] | None = None
    """For a download, its size and ETag."""
    asked_days: tuple[date, ...] = ()
    """For a download of which only some days were asked for, those. The others are not loaded until they are."""
    remark: str = ""
    """Why it is held, or why its stored rows may be wrong."""
    figures: Mapping[str, str] = field(default_factory=dict)
    """While it is held: the figures now, and the figures after each `--as` option."""
    basis: str = ""
    """While it is held: a digest of the rules and loaded deliveries. When that changes, it is judged again."""
    revisions: tuple[Revision, ...] = ()

    @property
    def events(self) -> list[Event]:
        """Its arrival and its revisions, each with the reading that followed."""
        moments = [(self.number, self.landed_at, None), *((r.id, r.decided_at, r.undoes) for r in self.revisions)]
        results = [*((each.was, each.replaced) for each in self.revisions), (self.reading, tuple(self.replaces))]
        return [
            Event(number, time, self.number, self.name, reading, undoes, replaces)
            for (number, time, undoes), (reading, replaces) in zip(moments, results, strict=True)
        ]

    def counted_at(self, event_id: int) -> bool:
        return next((each.read_as for each in reversed(self.events) if each.id <= event_id), None) in COUNTED

    @property
    def counts(self) -> bool:
        return self.reading in COUNTED

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    def spans(self, other: "Delivery") -> bool:
        """Whether the other's days all lie between this one's first and last."""
        if not (other.first_day and other.last_day):
            return True
        return (self.first_day or date.max) <= other.first_day and other.last_day <= (self.last_day or date.min)


@dataclass(frozen=True)
class DeliveredFile(LandedFile):
    """A delivery's file: the FILE, the kept copy or the landed file. All three share a cache, so it is parsed once."""

    delivery: Delivery
    locate: Callable[[], Path | LandedFile | None]

    @property
    def digest(self) -> str:
        return self.delivery.digest

    @property
    def cache_key(self) -> str:
        return f"{self.digest or self.delivery.landed_at}/{self.name}"

    @cached_property
    def _found(self) -> Path | LandedFile | None:
        return self.locate()

    @property
    def is_at_hand(self) -> bool:
        return self._found is not None

    @property
    def path(self) -> Path:
        if self._found is None:
            raise FileNotFoundError(f"The copy of {self.name} is gone from {self.folder}/{FOLDER}.")
        return self._found if isinstance(self._found, Path) else self._found.path


class Journal:
    """A working copy. Nothing in the landing folder changes before `keep_files` and `save`."""

    def __init__(self, landing: Landing) -> None:
        self.landing = landing
        self._text = landing.read(JOURNAL)
        try:
            self._saved = _parsed(self._text)
        except ValidationError:
            raise CityFlowError(
                f"{landing.folder}/{JOURNAL} is damaged, or a newer CityFlow wrote it; restore it, or upgrade."
            ) from None
        self._deliveries = {each.number: each for each in self._saved}
        self._by_base_name: dict[str, dict[int, None]] = defaultdict(dict)
        for each in self._saved:
            self._by_base_name[each.base_name][each.number] = None
        self._last = max(map(_last_moment, self._saved), default=(0, datetime.min))
        self._offered: dict[str, Path] = {}
        self._new_lists: dict[str, Path] = {}

    def __iter__(self) -> Iterator[Delivery]:
        """In the order in which they took effect."""
        return iter(list(self._deliveries.values()))

    def __len__(self) -> int:
        return len(self._deliveries)

    def __getitem__(self, number: int) -> Delivery:
        return self._deliveries[number]

    def get(self, number: int) -> Delivery | None:
        return self._deliveries.get(number)

    def namesakes(self, name: str) -> list[Delivery]:
        """The deliveries with the same file name, in any folder."""
        return [self[number] for number in self._by_base_name.get(name.rpartition("/")[2], ())]

    def draft(self, name: str, digest: str) -> Delivery:
        """The next delivery, which is not in the journal yet."""
        number, now = self._next_moment()
        return Delivery(number, name, digest, now, today())

    def revised(self, before: Delivery, after: Delivery, undoes: int | None) -> Delivery:
        """`after`, with the record of what it was before."""
        revision = Revision(*self._next_moment(), before.reading, before.decided_by, tuple(before.replaces), undoes)
        return replace(after, revisions=(*before.revisions, revision))

    def _next_moment(self) -> tuple[int, datetime]:
        number, time = self._last
        # Stored rows are traced to their delivery by this time, so it is unique even if the clock steps back.
        return number + 1, max(datetime.now(UTC).replace(tzinfo=None), time + timedelta(microseconds=1))

    def put(self, delivery: Delivery) -> None:
        """Add or change a line. A held or set-aside delivery that is now loaded moves to the end of the order."""
        number, namesakes = delivery.number, self._by_base_name[delivery.base_name]
        if delivery.counts and (before := self.get(number)) and not before.counts:
            del self._deliveries[number], namesakes[number]
        self._deliveries[number], namesakes[number] = delivery, None
        self._last = max(self._last, _last_moment(delivery))

    def offer(self, digest: str, path: Path) -> None:
        """Register the path of a file with this digest, to be read until the journal has its own copy."""
        self._offered[digest] = path

    def file(self, delivery: Delivery) -> DeliveredFile:
        def locate() -> Path | LandedFile | None:
            if offered := self._offered.get(delivery.digest):
                return offered
            if kept := self.landing.get(kept_name(delivery.digest, delivery.name)):
                return kept
            landed = self.landing.get(delivery.name)
            return landed if landed and landed.digest == delivery.digest else None

        return DeliveredFile(delivery.name, self.landing.folder, self.landing.cache, delivery, locate)

    def kept_at(self, delivery: Delivery) -> str | None:
        """Where the copy of its file is, without fetching it from a bucket."""
        name = kept_name(delivery.digest, delivery.name)
        return f"{self.landing.folder}/{name}" if delivery.digest and self.landing.get(name) else None

    def new_list(self) -> Path:
        """A path to write replaced lines to. Its name goes into `replaced_lines`."""
        path = Path(self._drafts.name, f"{uuid4().hex}.parquet")
        self._new_lists[path.name] = path
        return path

    def list_path(self, name: str) -> Path | None:
        if name in self._new_lists:
            return self._new_lists[name]
        return file.path if (file := self.landing.get(list_name(name))) else None

    def keep(self, path: Path, name: str, digest: str) -> None:
        """Copy a file in, since the one in the folder may be overwritten or deleted."""

        def verify(copy: Path) -> None:
            if digest_of(copy) != digest:
                raise Transient(f"{name} changed while it was being read; run again.")

        if not self.landing.get(kept := kept_name(digest, name)):
            self.landing.put(path, kept, verify)

    def keep_files(self) -> None:
        """Copy into `.deliveries/` the new files, and the new lists of replaced lines, that the journal refers to."""
        for each in self if self._offered or self._new_lists else ():
            if each.digest in self._offered and (each.counts or each.reading == "held"):
                try:
                    self.keep(self._offered[each.digest], each.name, each.digest)
                except Transient:
                    self.file(each).forget()
                    raise
            for name in self._new_lists.keys() & set(each.replaced_lines):
                self.landing.put(self._new_lists[name], list_name(name))

    def save(self) -> bool:
        """Returns False, and saves nothing, if another machine has changed the journal since it was read."""
        if (lines := tuple(self)) == self._saved:
            return True
        text = b"".join(_CODEC.dump_json(each, exclude_defaults=True) + b"\n" for each in lines)
        if not self.landing.swap(JOURNAL, self._text, text):
            return False
        self._text, self._saved = text, lines
        return True

    @cached_property
    def _drafts(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="cityflow-")


def tied_days(pipeline: str, settings: Settings) -> list[tuple[date, ...]]:
    return [each.tied_days for each in Journal(Landing(settings, pipeline)) if each.tied_days]


def copy_landing(source: Landing, target: Landing) -> None:
    """The journal is copied last, so that it never names a file that is not there yet."""
    kept = [file for file in source.listing(FOLDER)[0] if not file.name.endswith(".lock")]
    for file in sorted([*source.files(), *kept], key=lambda file: (file.name == JOURNAL, file.state[1])):
        target.put(file.path, file.name)


def _last_moment(delivery: Delivery) -> tuple[int, datetime]:
    last = delivery.revisions[-1] if delivery.revisions else None
    return (last.id, last.decided_at) if last else (delivery.number, delivery.landed_at)


def list_name(name: str) -> str:
    return f"{FOLDER}/replaced/{name}"


def kept_name(digest: str, name: str) -> str:
    # The copy keeps the file's name, since the reader takes the format from it.
    return f"{FOLDER}/{digest}/{PurePosixPath(name).name}"


_CODEC = TypeAdapter(Delivery)
# A run reads the journal several times, and nearly all its lines stay the same.
_parsed_line = lru_cache(maxsize=2**15)(_CODEC.validate_json)


@lru_cache(maxsize=8)
def _parsed(text: bytes) -> tuple[Delivery, ...]:
    return tuple(map(_parsed_line, filter(bytes.strip, text.splitlines())))
