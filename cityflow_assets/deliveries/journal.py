"""`landing/<pipeline>/.deliveries/`: a list of events that is only appended to, and a copy of each delivered file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta
from functools import cache, cached_property, lru_cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, get_args
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic.alias_generators import to_snake

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.deliveries import upgrade
from cityflow_assets.deliveries.events import COUNTED, Arrived, JournalEvent, ReadAs, Revision, TakenBack, Verdict
from cityflow_assets.deliveries.landing.folder import LandedFile, Landing, digest_of
from cityflow_assets.deliveries.standing import Delivery, Standing
from cityflow_assets.store.base import Conflict

FOLDER = ".deliveries"
JOURNAL = f"{FOLDER}/journal.jsonl"
FORMAT_1_VERSIONS = ".superseded"
"""Where format 1 put a file when another of its name arrived."""
SMALL_BYTES = 2**18
KINDS = {to_snake(kind.__name__): kind for kind in get_args(JournalEvent)}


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
    def is_small(self) -> bool:
        """Then the time to read it hardly depends on its rows."""
        return self.is_at_hand and self.path.stat().st_size < SMALL_BYTES

    @property
    def path(self) -> Path:
        if self._found is None:
            raise FileNotFoundError(f"The copy of {self.name} is gone from {self.folder}/{FOLDER}.")
        return self._found if isinstance(self._found, Path) else self._found.path


class Journal(Standing):
    """A working copy. Nothing in the landing folder changes before `keep_files` and `save`."""

    def __init__(self, landing: Landing) -> None:
        self.landing = landing
        self._saved = self._text = landing.read(JOURNAL)
        try:
            if not self._saved or self._saved.startswith(b'{"number"'):
                self._text = upgrade.upgraded(self._saved, landing.read(upgrade.PRUNED))
            vars(self).update({name: copy(value) for name, value in vars(_folded(self._text)).items()})
        except (ValueError, KeyError, AttributeError, TypeError):
            raise CityFlowError(
                f"{landing.folder}/{JOURNAL} is damaged, or a newer CityFlow wrote it; restore it, or upgrade."
            ) from None
        self.changed: list[int] = []
        """The deliveries whose standing rows may have changed since it was read, in order."""
        self._new_events: list[JournalEvent] = []
        self._offered: dict[str, Path] = {}
        self._new_lists: dict[str, Path] = {}

    def append(self, event: JournalEvent) -> None:
        self._new_events.append(event)
        self.apply(event)

    def draft(self, name: str, digest: str, filing_day: date | None = None) -> Delivery:
        """The next delivery, which is not in the journal until a verdict on it is."""
        number, now = self._next_moment()
        return Delivery(number, name, digest, now, filing_day or today())

    def record(self, delivery: Delivery, verdict: Verdict, undoes: int | None = None) -> Delivery:
        number, revision = delivery.number, None
        if not (before := self.get(number)):
            self.append(Arrived(*(getattr(delivery, each.name) for each in fields(Arrived))))
        elif before.counts or verdict.reading in COUNTED:
            is_changed = (before.reading, before.verdict.replaced.rows) != (verdict.reading, verdict.replaced.rows)
            revision = Revision(*self._next_moment(), undoes) if is_changed else None
        if before and verdict.reading == "mistake":
            self.append(TakenBack(number, verdict.decided_by, revision))
        else:
            self.append(ReadAs(number, verdict, revision))
        return self[number]

    def _decide(self, delivery: Delivery, verdict: Verdict, revision: Revision | None) -> None:
        super()._decide(delivery, verdict, revision)
        self.changed += [delivery.number, *delivery.replaces, *verdict.replaced.rows]

    @contextmanager
    def without(self, delivery: Delivery) -> Iterator[None]:
        """As if it did not count, so that it can be judged again."""
        if not delivery.counts:
            yield
            return
        try:
            self._decide(delivery, Verdict("mistake"), None)
            yield
        finally:
            self._decide(delivery, delivery.verdict, None)

    def _next_moment(self) -> tuple[int, datetime]:
        number, time = self.last_moment
        # Stored rows are traced to their delivery by this time, so it is unique even if the clock steps back.
        return number + 1, max(datetime.now(UTC).replace(tzinfo=None), time + timedelta(microseconds=1))

    def offer(self, digest: str, path: Path) -> None:
        """Register the path of a file with this digest, to be read until the journal has its own copy."""
        self._offered[digest] = path

    def file(self, delivery: Delivery) -> DeliveredFile:
        def locate() -> Path | LandedFile | None:
            if found := self._offered.get(delivery.digest) or self.landing.get(kept_name(delivery)):
                return found
            landed = self.landing.get(delivery.name)
            return landed if landed and landed.digest == delivery.digest else None

        return DeliveredFile(delivery.name, self.landing.folder, self.landing.cache, delivery, locate)

    def kept_at(self, delivery: Delivery) -> str | None:
        """Where the copy of its file is, without fetching it from a bucket."""
        name = kept_name(delivery)
        return f"{self.landing.folder}/{name}" if delivery.digest and self.landing.get(name) else None

    def new_list(self) -> Path:
        """A path to write a list of replaced rows to. Its name goes into a verdict."""
        path = Path(self._drafts.name, f"{uuid4().hex}.parquet")
        self._new_lists[path.name] = path
        return path

    def list_path(self, name: str) -> Path | None:
        if name in self._new_lists:
            return self._new_lists[name]
        return file.path if (file := self.landing.get(_list_name(name))) else None

    def keep(self, delivery: Delivery, path: Path) -> None:
        """Copy its file in, since the one in the folder may be overwritten or deleted."""

        def verify(copy: Path) -> None:
            if digest_of(copy) != delivery.digest:
                self.file(delivery).forget()
                raise Transient(f"{delivery.name} changed while it was being read; run again.")

        if not self.landing.get(kept := kept_name(delivery)):
            self.landing.put(path, kept, verify)

    def keep_files(self) -> None:
        """Copy in the new files and lists that the journal refers to."""
        for each in self if self._offered or self._new_lists else ():
            if each.digest in self._offered and (each.counts or each.reading == "held") and not each.is_pruned:
                self.keep(each, self._offered[each.digest])
            for name in self._new_lists.keys() & _lists_of(each):
                self.landing.put(self._new_lists[name], _list_name(name))

    def save(self) -> None:
        if not self._new_events:
            return
        text = self._text.rstrip(b"\n") + b"\n" * bool(self._text) + b"".join(map(_line_of, self._new_events))
        if not self.landing.swap(JOURNAL, self._saved, text):
            raise Conflict(f"Other machines keep changing {self.landing.folder}; run again.")
        self._saved, self._text, self._new_events = text, text, []

    def older_than(self, day: date) -> list[Delivery]:
        """A held one is still to be decided on, and one with a later row is needed whole."""
        return [each for each in self if each.reading != "held" and each.last_day and each.last_day < day]

    def files_older_than(self, day: date) -> list[LandedFile]:
        """The landed files, kept copies and lists that only the older deliveries need, and that may be deleted."""
        landing, old = self.landing, {each.number: each for each in self.older_than(day)}
        names = {kept_name(each) for each in old.values() if each.digest}
        names -= {kept_name(each) for each in self if each.number not in old}
        for each in old.values():
            names.update(map(_list_name, _lists_of(each) if old.keys() >= set(each.replaces) else ()))
        # The folder may have a newer file under a delivery's name.
        landed = ((each, landing.get(each.name)) for each in old.values() if self.is_in_folder(each))
        digests = {each.digest for each in old.values()}
        files = (
            *(file for each, file in landed if file and file.digest == each.digest),
            *filter(None, map(landing.get, sorted(names))),
            *(file for file in landing.listing(FORMAT_1_VERSIONS)[0] if file.digest in digests),
        )
        return [file for file in files if landing.owns(file.name)]

    @cached_property
    def _drafts(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="cityflow-")


def copy_landing(source: Landing, target: Landing) -> None:
    """The journal is copied last, so that it never names a file that is not there yet."""
    kept = [file for file in source.listing(FOLDER)[0] if not file.name.endswith(".lock")]
    for file in sorted([*source.files(), *kept], key=lambda file: (file.name == JOURNAL, file.state[1])):
        target.put(file.path, file.name)


def kept_name(delivery: Delivery) -> str:
    # The copy keeps the file's name, since the reader takes the format from it.
    return f"{FOLDER}/{delivery.digest}/{PurePosixPath(delivery.name).name}"


def _list_name(name: str) -> str:
    return f"{FOLDER}/replaced/{name}"


def _lists_of(delivery: Delivery) -> tuple[str, ...]:
    return delivery.verdict.replaced.lines + delivery.verdict.replaced.values


@cache
def _codec(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(KINDS[kind])


def _line_of(event: JournalEvent) -> bytes:
    kind = to_snake(type(event).__name__)
    return b'{"%s":%s}\n' % (kind.encode(), _codec(kind).dump_json(event, exclude_defaults=True))


# A run reads the journal several times.
@lru_cache(maxsize=8)
def _folded(text: bytes) -> Standing:
    standing = Standing()
    for line in filter(bytes.strip, text.splitlines()):
        ((kind, content),) = json.loads(line).items()
        standing.apply(_codec(kind).validate_python(content))
    return standing
