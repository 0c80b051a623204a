"""A pipeline's landing folder. Runs only ever add to it."""

import filecmp
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import xxhash

from cityflow_assets.errors import CityFlowError
from cityflow_assets.files import replacing
from cityflow_assets.lake.objects import lake_folder
from cityflow_assets.log import log
from cityflow_assets.settings import Settings

if TYPE_CHECKING:
    from cityflow_assets.sources.reader.layout import Layout

SUPERSEDED = ".superseded"
UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart")
SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
QUICK_TO_HASH_BYTES = 2**18
PROGRESS_SECONDS = 2

# A thread that needs a fact waits for the one that has begun on it.
_being_worked_out: "WeakValueDictionary[Path, Lock]" = WeakValueDictionary()


@dataclass(frozen=True)
class LandedFile:
    name: str
    """The path within the landing folder."""
    folder: Path
    cache: Path
    """Where this file's cached facts go, as a prefix of their paths."""

    @property
    def path(self) -> Path:
        """Where this machine can read it."""
        return self.folder / self.name

    @cached_property
    def digest(self) -> str:
        """Of the content. A large file is read again only when the file system says that it changed."""
        stat = self.path.stat()
        if stat.st_size < QUICK_TO_HASH_BYTES:
            return digest_of(self.path)
        signature = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
        return self._remembered("digest", signature, lambda: digest_of(self.path))

    @property
    def is_large_and_new(self) -> bool:
        """Whether it has changed since its digest was last worked out. Only a large file's is remembered."""
        known = self._fact_file("digest")
        return self.state[0] >= QUICK_TO_HASH_BYTES and not (
            known.exists() and known.stat().st_mtime >= self.changed_at
        )

    @property
    def changed_at(self) -> float:
        """When the file last changed or arrived. Copying can keep a file's mtime, but not its ctime."""
        return self.path.stat().st_ctime

    @property
    def state(self) -> tuple[int, float, float]:
        """Its size, mtime and ctime, for watching a folder without reading its files."""
        stat = self.path.stat()
        return stat.st_size, stat.st_mtime, stat.st_ctime

    def fact(self, name: str, version: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that depends only on the content and on `version`, worked out once."""
        return self._remembered(name, f"{self.digest} {version}", compute)

    def staged(self, layout: "Layout", name: str = "rows") -> tuple[Path, dict[str, Any]]:
        """The file's rows as typed Parquet, and the reader's report. The file is parsed only once."""
        version = hashlib.sha256(f"{self.digest} {layout!r}".encode()).hexdigest()[:16]
        target = Path(f"{self.cache}.{name}.{version}.parquet")

        def read() -> dict[str, Any]:
            from cityflow_assets.sources.reader.stage import stage

            report = asdict(stage(self.path, layout, target))
            for outdated in set(target.parent.glob(f"{self.cache.name}.{name}.*.parquet")) - {target}:
                outdated.unlink(missing_ok=True)
            return report

        return target, self._remembered(name, version, read, trust=target.exists())

    def _fact_file(self, name: str) -> Path:
        return Path(f"{self.cache}.{name}.json")

    def _remembered(self, name: str, key: str, compute: Callable[[], Any], *, trust: bool = True) -> Any:
        file = self._fact_file(name)
        with _being_worked_out.setdefault(file, Lock()):
            with suppress(OSError, ValueError):
                known_key, value = json.loads(file.read_bytes())
                if trust and known_key == key:
                    return value
            value = compute()
            with replacing(file, durable=False) as draft:
                draft.write_text(json.dumps([key, value]))
            return value


class Landing:
    def __new__(cls, settings: Settings, pipeline: str) -> "Landing":
        if settings.lake.shared_landing and settings.lake.is_s3:
            from cityflow_assets.lake.landing import BucketLanding

            return super().__new__(BucketLanding)
        return super().__new__(cls)

    def __init__(self, settings: Settings, pipeline: str) -> None:
        shared = settings.lake.shared_landing
        self.folder = lake_folder(settings) / "landing" / pipeline if shared else settings.landing(pipeline)
        self._cache = settings.cache / pipeline

    def files(self, pattern: str = "*") -> list[LandedFile]:
        """The files of such names in the folder and below, less hidden ones and those that are still being written."""
        paths = (path.relative_to(self.folder) for path in self.folder.rglob(pattern) if path.is_file())
        return [self._file(path.as_posix()) for path in sorted(paths) if is_data(path)]

    def get(self, name: str) -> LandedFile | None:
        return self._file(name) if (self.folder / name).is_file() else None

    def land(self, file: Path, name: str | None = None) -> LandedFile:
        """Copy a file in. A landed file of that name is kept aside, unless it is the same."""
        name = name or file.name
        if not is_data(Path(name)):
            raise CityFlowError(f"{file} is named like a hidden or unfinished file; rename it.")
        if landed := self.get(name):
            if filecmp.cmp(file, landed.path, shallow=False):
                return landed
            self._put(landed.path, f"{SUPERSEDED}/{landed.digest}/{name}")
        self._put(file, name)
        return self._file(name)

    def download(self, url: str, name: str, verify: Callable[[Path], None], *, patient: bool = True) -> None:
        """Land a file from a server, unless it is there. An impatient download makes one attempt."""
        self._download(url, self.folder / name, verify, patient)

    def _download(self, url: str, target: Path, verify: Callable[[Path], None], patient: bool) -> None:
        from cityflow_assets.sources.download import download

        name, logged_at = target.name, -float("inf")

        def progress(done: int, total: int | None) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at >= PROGRESS_SECONDS:
                logged_at = time.monotonic()
                log.info("Downloading %s: %.1f%s MB", name, done / 1e6, f" of {total / 1e6:.1f}" if total else "")

        download(url, target, verify, progress, patient=patient)

    def _put(self, file: Path, name: str) -> None:
        with replacing(self.folder / name) as draft:
            shutil.copyfile(file, draft)

    def _file(self, name: str) -> LandedFile:
        return LandedFile(name, self.folder, self.cache_of(name))

    def cache_of(self, name: str) -> Path:
        return self._cache / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def is_data(path: Path) -> bool:
    hidden = any(part.startswith((".", "~$")) or part.lower() in SYSTEM_FILES for part in path.parts)
    return not hidden and path.suffix.lower() not in UNFINISHED_SUFFIXES


def digest_of(path: Path) -> str:
    """It tells versions apart and guards no secret, so it need not take as long as SHA-256."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        # Large pieces, since a thread waits its turn for the interpreter after each.
        while piece := file.read(2**23):
            digest.update(piece)
    return digest.hexdigest()
