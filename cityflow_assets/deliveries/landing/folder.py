"""A pipeline's landing folder."""

import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import xxhash
from filelock import FileLock

from cityflow_assets.core.files import replacing
from cityflow_assets.core.settings import Settings
from cityflow_assets.store.objects import lake_folder

if TYPE_CHECKING:
    from cityflow_assets.reader.layout import Layout

UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
INBOX = "inbox/"
GIVEN, NOTE = ".given", ".note"
"""The folder and the suffix of a `GivenFile`'s note."""
QUICK_TO_HASH_BYTES = 2**18
CLOCK_TICK_SECONDS = 2
"""A file that changed as recently as this can change again and keep its times."""

# One lock for each cache file, so that two threads do not compute the same fact at once.
_fact_locks: "WeakValueDictionary[Path, Lock]" = WeakValueDictionary()


@dataclass(frozen=True)
class LandedFile:
    name: str
    """The path within the landing folder."""
    folder: Path
    cache_folder: Path
    prefix: str = field(default="", kw_only=True)
    """The start of its name that is no part of its path."""

    @cached_property
    def cache(self) -> Path:
        """Where this file's cached facts go, as a prefix of their paths."""
        return self.cache_folder / hashlib.sha256(os.fsencode(self.cache_key)).hexdigest()[:16]

    @property
    def cache_key(self) -> str:
        return self.name

    @property
    def path(self) -> Path:
        """Where this machine can read it."""
        return self.folder / self.name.removeprefix(self.prefix)

    @cached_property
    def digest(self) -> str:
        """The hash of the content. A large file is read again only when the file system says that it changed."""
        now = self.path.stat()
        if now.st_size < QUICK_TO_HASH_BYTES:
            return digest_of(self.path)
        signature = f"{now.st_size} {now.st_mtime_ns} {now.st_ctime_ns} {now.st_ino}"
        return self._remembered("digest", signature, lambda: digest_of(self.path))

    @property
    def is_large_and_new(self) -> bool:
        """Whether it is large enough for its digest to be cached, and has changed since that was computed."""
        known = self._fact_file("digest")
        size, _, changed_at = self.state
        return size >= QUICK_TO_HASH_BYTES and not (known.exists() and known.stat().st_mtime >= changed_at)

    @property
    def state(self) -> tuple[int, float, float]:
        """Its size, mtime and ctime, for watching a folder without reading its files."""
        # A Path for each of thousands of files is slow.
        now = os.stat(f"{self.folder}/{self.name.removeprefix(self.prefix)}")  # noqa: PTH116
        return now.st_size, now.st_mtime, now.st_ctime

    def fact(self, name: str, version: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that depends only on the content and on `version`, worked out once."""
        return self._remembered(name, f"{self.digest} {version}", compute)

    def staged(self, layout: "Layout", name: str = "rows") -> tuple[Path, dict[str, Any]]:
        """The file's rows as typed Parquet, and the reader's report. The file is parsed only once."""
        version = hashlib.sha256(f"{self.digest} {layout!r}".encode()).hexdigest()[:16]
        target = Path(f"{self.cache}.{name}.{version}.parquet")

        def read() -> dict[str, Any]:
            from cityflow_assets.reader.stage import stage

            report = asdict(stage(self.path, layout, target))
            if self._fact_file(name).exists():  # Searching the cache for each of thousands of new files is slow.
                self.forget(f"{name}.*.parquet", keep=target)
            return report

        return target, self._remembered(name, version, read, trust=target.exists())

    def forget(self, pattern: str = "*", keep: Path | None = None) -> None:
        """Delete this file's cache files whose ending matches the glob, except `keep`."""
        for cached in self.cache.parent.glob(f"{self.cache.name}.{pattern}"):
            if cached != keep:
                cached.unlink(missing_ok=True)

    def _fact_file(self, name: str) -> Path:
        return Path(f"{self.cache}.{name}.json")

    def _remembered(self, name: str, key: str, compute: Callable[[], Any], *, trust: bool = True) -> Any:
        file = self._fact_file(name)
        with _fact_locks.setdefault(file, Lock()):
            with suppress(OSError, ValueError):
                known_key, value = json.loads(file.read_bytes())
                if trust and known_key == key:
                    return value
            value = compute()
            self.cache_folder.mkdir(parents=True, exist_ok=True)
            # In place, which is quicker than replacing it. A part of the text is no JSON, and so counts as none.
            file.write_text(json.dumps([key, value]))
            return value


@dataclass(frozen=True)
class GivenFile(LandedFile):
    """A FILE or a download. It lands as a note with the name of its kept copy, so that it is on disk once.

    A link would let whoever writes to it change that copy.
    """

    note: LandedFile
    kept: LandedFile

    @property
    def path(self) -> Path:
        return self.kept.path

    @property
    def digest(self) -> str:
        return self.kept.digest

    @property
    def state(self) -> tuple[int, float, float]:
        return self.note.state


class Landing:
    def __init__(self, settings: Settings, pipeline: str) -> None:
        shared = settings.lake.shared_landing
        self.folder = lake_folder(settings) / "landing" / pipeline if shared else settings.landing(pipeline)
        self.cache = settings.cache / pipeline

    @property
    def real_folder(self) -> Path:
        """Where the user's files are, also in a dry run."""
        return self.folder

    def files(self) -> list[LandedFile]:
        return self.listing()[0]

    def listing(self, within: str = "") -> tuple[list[LandedFile], list[str]]:
        """The files in the folder and below, less hidden and unfinished ones; and why any part cannot be listed."""
        files, troubles = self._below(within)
        if within:
            return files, troubles
        given = filter(None, map(self._given, self._below(GIVEN)[0]))
        return in_name_order({file.name: file for file in (*given, *files)}.values()), troubles

    def get(self, name: str) -> LandedFile | None:
        file = LandedFile(name, self.folder, self.cache)
        return file if file.path.is_file() else self._given(replace(file, name=_note_name(name)))

    def _below(self, within: str) -> tuple[list[LandedFile], list[str]]:
        return files_below(self.folder, within, self.cache) if os.path.lexists(self.folder / within) else ([], [])

    def _given(self, note: LandedFile) -> GivenFile | None:
        """None if the note or the copy is gone."""
        with suppress(OSError, ValueError):
            if kept := self.get(note.path.read_text("utf-8")):
                return GivenFile(_given_name(note), self.folder, self.cache, note, kept)
        return None

    def digests(self, files: Mapping[str, LandedFile], unreadable: dict[str, str]) -> dict[str, str]:
        """Reads only the files that have changed since the last time. `unreadable` gets the cause for any that fail."""
        remembered = self.remembered("digests")
        digests, now, news = {}, time.time(), {}
        for name, file in files.items():
            try:
                state = list(file.state)
                if (known := remembered.get(name)) and known[0] == state:
                    digests[name] = known[1]
                else:
                    digests[name] = file.digest
                    if now - state[2] > CLOCK_TICK_SECONDS:
                        news[name] = state, digests[name]
            except FileNotFoundError:
                continue
            except PermissionError as error:
                unreadable[name] = f"{name} cannot be read: {error}."
        if news:
            self.remember("digests", remembered | news)
        return digests

    def remembered(self, name: str) -> dict[str, Any]:
        """Facts about all the files, in one file of the cache: thousands of small ones would take long to open."""
        try:
            return _from_json((self.cache / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return {}

    def remember(self, name: str, facts: Mapping[str, Any]) -> None:
        with replacing(self.cache / f"{name}.json", durable=False) as draft:
            draft.write_text(json.dumps(facts))

    def read(self, name: str) -> bytes:
        """Empty if there is no such file."""
        try:
            return (self.folder / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return b""

    def owns(self, name: str) -> bool:
        """Whether the name lies in the data folder itself. What is behind a link is the user's, and stays as it is."""
        steps = accumulate([os.fspath(self.folder.parent), self.folder.name, *name.split("/")], os.path.join)
        return ".." not in name.split("/") and not any(map(os.path.islink, steps))

    def put(self, file: Path, name: str, verify: Callable[[Path], None] = lambda copy: None) -> None:
        if os.path.lexists(self.folder / name) and not self.owns(name):
            return
        with replacing(self.folder / name) as draft:
            shutil.copyfile(file, draft)
            verify(draft)

    def place(self, file: Path, name: str, kept: str) -> None:
        """Lands a FILE or a download. `kept` is the name of its copy."""
        if os.path.lexists(self.folder / name) or not self.owns(_note_name(name)):
            self.put(file, name)
        else:
            with replacing(self.folder / _note_name(name), durable=False) as draft:
                draft.write_text(kept, "utf-8")

    def drop_overwritten(self) -> None:
        """A given file must not come back when the one that has taken its name is deleted."""
        for note in self._below(GIVEN)[0]:
            if (self.folder / _given_name(note)).is_file():
                self.delete(note.name)

    def delete(self, name: str) -> None:
        """With the folders that this leaves empty."""
        for own in filter(self.owns, (_note_name(name), name)):
            (self.folder / own).unlink(missing_ok=True)
            for parent in Path(own).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()

    def swap(self, name: str, expected: bytes, text: bytes) -> bool:
        """Replace a small file with `text`, if it still holds `expected`. Returns whether it was replaced."""
        target = self.folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if self.read(name) != expected:
                return False
            with replacing(target) as draft:
                draft.write_bytes(text)
        return True


_from_json = lru_cache(maxsize=4)(json.loads)


def files_below(root: Path, within: str, cache: Path) -> tuple[list[LandedFile], list[str]]:
    files: list[LandedFile] = []
    troubles: list[str] = []

    def walk(folder: Path, prefix: str, above: set[Path]) -> None:
        if (real := folder.resolve()) in above:  # A link back to a folder that is being listed.
            return
        try:
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        except OSError as error:
            troubles.append(f"The folder {folder} cannot be read: {error.strerror}.")
            return
        for entry in (each for each in entries if is_data(each.name)):
            try:
                if entry.is_file():
                    files.append(LandedFile(prefix + entry.name, root, cache))
                elif stat.S_ISDIR(entry.stat().st_mode):
                    walk(Path(entry.path), f"{prefix}{entry.name}/", {*above, real})
            except OSError as error:
                if entry.is_symlink():
                    troubles.append(f"The link {entry.path} cannot be followed: {error.strerror}.")

    walk(root / within, within and f"{within}/", set())
    return files, troubles


def _note_name(name: str) -> str:
    return f"{GIVEN}/{name}{NOTE}"


def _given_name(note: LandedFile) -> str:
    return note.name.removeprefix(f"{GIVEN}/").removesuffix(NOTE)


def in_name_order(files: Iterable[LandedFile]) -> list[LandedFile]:
    return sorted(files, key=lambda file: file.name.split("/"))


def is_data(name: str) -> bool:
    """Whether a path within the folder is neither hidden nor still being written."""
    hidden = any(part.startswith((".", "~$")) or part in SYSTEM_FILES for part in name.lower().split("/"))
    return not (hidden or name.lower().endswith(UNFINISHED_SUFFIXES))


def text_of(name: str) -> str:
    """A name that the locale cannot decode is stored as what its bytes mean in UTF-8, or as their escapes."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def digest_of(path: Path) -> str:
    """xxHash is faster than SHA-256, and is enough here: the digest only tells versions apart."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        # Large pieces, since the thread has to wait for the GIL after each one.
        while piece := file.read(2**23):
            digest.update(piece)
    return digest.hexdigest()
