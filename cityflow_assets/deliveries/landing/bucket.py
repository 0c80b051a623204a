"""Landing files in an S3 bucket. A machine copies one to its cache when it has to read it."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, cast
from uuid import uuid4

from pyarrow.fs import FileSelector

from cityflow_assets.core.errors import Transient
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.landing.folder import LandedFile, Landing, digest_of, in_name_order, is_data
from cityflow_assets.store.objects import Bucket, remove_unused

CLAIM_SECONDS = 20
"""A claim that is older than this was left by a killed process, and is ignored."""


class _Address(PurePosixPath):
    """The landing folder's path, which prints as an s3:// address."""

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
        copies = self.cache_folder / "copies"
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
    def state(self) -> tuple[int, float, float]:
        return self.size, self.modified_at, self.modified_at

    @cached_property
    def _version(self) -> str:
        return self.bucket.version(self.key)


class BucketLanding(Landing):
    def __init__(self, settings: Settings, pipeline: str) -> None:
        self._bucket, self._prefix = Bucket(str(settings.lake.url), settings.lake), f"landing/{pipeline}"
        self._root = f"{self._bucket.root}/{self._prefix}"
        self.cache = settings.cache / pipeline
        self.folder = cast(Path, _Address(self._root))

    def listing(self, within: str = "") -> tuple[list[LandedFile], list[str]]:
        return in_name_order(_files_below(self._bucket, self._prefix, within, self)), []

    def get(self, name: str) -> LandedFile | None:
        with self._bucket.reaching():
            info = self._bucket.filesystem.get_file_info(f"{self._root}/{name}")
        return _file(self._bucket, self._root, info, self) if info.is_file else None

    def read(self, name: str) -> bytes:
        return self._bucket.read(f"{self._prefix}/{name}")

    def owns(self, name: str) -> bool:
        return True

    def put(self, file: Path, name: str, verify: Callable[[Path], None] = lambda copy: None) -> None:
        self._bucket.put_whole(file, f"{self._prefix}/{name}")
        try:
            verify(file)
        except Transient:
            self._bucket.delete(f"{self._prefix}/{name}")
            raise

    def place(self, file: Path, name: str, kept: str) -> None:
        """Notes would cost two requests each, whenever the folder is listed."""
        self.put(file, name)

    def drop_overwritten(self) -> None:
        return

    def delete(self, name: str) -> None:
        self._bucket.delete(f"{self._prefix}/{name}")

    def swap(self, name: str, expected: bytes, text: bytes) -> bool:
        """S3 has no locks. Each writer uploads a claim file, and writes only if it then sees no other claim."""
        claims = f"{self._prefix}/{name}.claims"
        claim = f"{claims}/{uuid4().hex}"
        with TemporaryDirectory() as folder:
            try:
                self._bucket.write(claim, b"")
                times = sorted(self._bucket.times(claims).values())
                is_alone = sum(times[-1] - each < CLAIM_SECONDS for each in times) == 1
                if is_alone and self.read(name) == expected:
                    (draft := Path(folder, "draft")).write_bytes(text)
                    self.put(draft, name)
                    return True
            finally:
                self._bucket.delete(claim)
        time.sleep(0 if is_alone else random.uniform(0, CLAIM_SECONDS / 5))
        return False


def files_in_inbox(url: str, settings: Settings, landing: Landing) -> list[LandedFile]:
    """Arrow's client asks for one page of the listing after another."""
    name, _, prefix = url.removeprefix("s3://").strip("/").partition("/")
    bucket = Bucket(f"s3://{name}", settings.inboxes, "inboxes", "inbox")
    if not (files := _files_below(bucket, prefix, "", landing)):
        bucket.require_place()
    return files


def _files_below(bucket: Bucket, prefix: str, within: str, landing: Landing) -> list[LandedFile]:
    root = f"{bucket.root}/{prefix}".rstrip("/")
    with bucket.reaching():
        found = bucket.filesystem.get_file_info(FileSelector(f"{root}/{within}".rstrip("/"), True, recursive=True))
    files = (_file(bucket, root, info, landing) for info in found if info.is_file)
    return [file for file in files if is_data(file.name.removeprefix(within))]


def _file(bucket: Bucket, root: str, info: Any, landing: Landing) -> BucketFile:
    name, key = info.path.removeprefix(f"{root}/"), info.path.removeprefix(f"{bucket.root}/")
    return BucketFile(name, landing.folder, landing.cache, bucket, key, info.size, info.mtime.timestamp())
