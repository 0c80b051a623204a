"""Landing files in an S3 bucket. A machine copies one to its cache when it has to read it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, cast

from pyarrow.fs import FileSelector

from cityflow_assets.errors import Transient
from cityflow_assets.lake.objects import Bucket, remove_unused
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing, digest_of, is_data
from cityflow_assets.warehouse.ledger import digest


class _Address(PurePosixPath):
    """Stands for the landing folder in messages."""

    def __str__(self) -> str:
        return f"s3://{super().__str__()}"


@dataclass(frozen=True)
class BucketFile(LandedFile):
    bucket: Bucket
    key: str
    size: int
    modified_at: float

    @cached_property
    def path(self) -> Path:
        copies = self.cache.parent / "copies"
        remove_unused(copies)
        path = self.bucket.local(self.key, copies / digest(self.key, self._version))
        if self.bucket.version(self.key) != self._version:
            path.unlink(missing_ok=True)
            raise Transient(f"{self.name} was replaced while it was being read; run again.")
        return path

    @cached_property
    def digest(self) -> str:
        return self._remembered("digest", self._version, lambda: digest_of(self.path))

    @property
    def changed_at(self) -> float:
        return self.modified_at

    @property
    def state(self) -> tuple[int, float, float]:
        return self.size, self.modified_at, self.modified_at

    @cached_property
    def _version(self) -> str:
        return self.bucket.version(self.key)


class BucketLanding(Landing):
    def __init__(self, settings: Settings, pipeline: str) -> None:
        self._bucket, self._prefix = Bucket(settings), f"landing/{pipeline}"
        self._root = f"{self._bucket.root}/{self._prefix}"
        self._cache, self._last_name = settings.cache / pipeline, ""
        self.folder = cast(Path, _Address(self._root))

    def files(self, pattern: str = "*") -> list[LandedFile]:
        with self._bucket.reaching():
            found = self._bucket.filesystem.get_file_info(FileSelector(self._root, True, recursive=True))
        files = (self._described(info) for info in found if info.is_file and fnmatchcase(info.base_name, pattern))
        return sorted((file for file in files if is_data(Path(file.name))), key=lambda file: Path(file.name))

    def get(self, name: str) -> LandedFile | None:
        with self._bucket.reaching():
            info = self._bucket.filesystem.get_file_info(f"{self._root}/{name}")
        return self._described(info) if info.is_file else None

    def download(self, url: str, name: str, verify: Callable[[Path], None], *, patient: bool = True) -> None:
        if not self.get(name):
            target = self._cache / "downloads" / name
            self._download(url, target, verify, patient)
            if not self.get(name):
                self._put(target, name)
            target.unlink(missing_ok=True)

    def _put(self, file: Path, name: str) -> None:
        # Files count in the order of their times, which S3 keeps in whole seconds, and then of their names.
        if is_data(Path(name)):
            time.sleep(1 if name < self._last_name else 0)
            self._last_name = name
        self._bucket.put_whole(file, f"{self._prefix}/{name}")

    def _file(self, name: str) -> LandedFile:
        if not (file := self.get(name)):
            raise Transient(f"{name} was removed from {self.folder} as it landed; run again.")
        return file

    def _described(self, info: Any) -> BucketFile:
        name = info.path.removeprefix(f"{self._root}/")
        key = f"{self._prefix}/{name}"
        return BucketFile(name, self.folder, self.cache_of(name), self._bucket, key, info.size, info.mtime.timestamp())
