"""Where a lake's files are: in a folder, or in an S3 bucket. Names are paths within the lake."""

from __future__ import annotations

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from cityflow_assets.errors import Transient
from cityflow_assets.files import replacing
from cityflow_assets.settings import Settings

CHUNK_BYTES = 8 * 2**20
UNUSED_SECONDS = 6 * 3600


class Objects(ABC):
    url: str
    root: str
    """The lake's path in `filesystem`."""
    delta_options: dict[str, str] | None = None

    @property
    @abstractmethod
    def filesystem(self) -> Any:
        """For Arrow datasets."""

    @abstractmethod
    def put(self, file: Path, name: str) -> None:
        """Store a copy, which appears whole or not at all."""

    @abstractmethod
    def local(self, name: str, folder: Path) -> Path:
        """A path from which to read a file that never changes. A copy, if one is needed, is kept in `folder`."""

    @contextmanager
    def reaching(self, also: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except (OSError, also) as error:
            # What follows the first line, or an XML body, may quote the key's id.
            cause = str(error).strip().partition("\n")[0].partition("<")[0].rstrip(":. ")
            raise Transient(f"The lake at {self.url} cannot be used: {cause}.") from None


class Folder(Objects):
    def __init__(self, path: Path) -> None:
        self.url = self.root = path.as_posix()

    @property
    def filesystem(self) -> Any:
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem()

    def put(self, file: Path, name: str) -> None:
        with self.reaching(), replacing(Path(self.root, name)) as draft:
            shutil.copyfile(file, draft)

    def local(self, name: str, folder: Path) -> Path:
        path = Path(self.root, name)
        with self.reaching():
            path.stat()
        return path


class Bucket(Objects):
    """Keys and region are always given, so that no client goes looking for a cloud's metadata service."""

    def __init__(self, settings: Settings) -> None:
        self._lake = lake = settings.lake
        assert lake.url and lake.access_key_id and lake.secret_access_key
        self.url = lake.url.rstrip("/")
        self.root = self.url.removeprefix("s3://")
        self._key, self._secret = lake.access_key_id.get_secret_value(), lake.secret_access_key.get_secret_value()
        self._endpoint = lake.endpoint and lake.endpoint.rstrip("/")
        self.delta_options = {
            "aws_access_key_id": self._key,
            "aws_secret_access_key": self._secret,
            "aws_region": lake.region,
            "aws_conditional_put": "etag",
        }
        if self._endpoint:
            self.delta_options |= {"aws_endpoint_url": self._endpoint, "aws_allow_http": "true"}

    @cached_property
    def filesystem(self) -> Any:
        from pyarrow.fs import S3FileSystem

        return S3FileSystem(
            access_key=self._key,
            secret_key=self._secret,
            region=self._lake.region,
            endpoint_override=self._endpoint,
            # Parts that wait for a slow network would pile up in memory.
            background_writes=False,
            request_timeout=60,
        )

    def put(self, file: Path, name: str) -> None:
        with (
            file.open("rb") as source,
            self.reaching(),
            self.filesystem.open_output_stream(f"{self.root}/{name}", compression=None) as target,
        ):
            shutil.copyfileobj(source, target, CHUNK_BYTES)

    def version(self, name: str) -> str:
        """Changes whenever the file is replaced."""
        with self.reaching(), self.filesystem.open_input_file(f"{self.root}/{name}") as file:
            return file.metadata()["ETag"].decode()

    def local(self, name: str, folder: Path) -> Path:
        path = folder / Path(name).name
        if not path.exists():
            with (
                self.reaching(),
                replacing(path) as draft,
                self.filesystem.open_input_file(f"{self.root}/{name}") as source,
                draft.open("wb") as target,
            ):
                shutil.copyfileobj(source, target, CHUNK_BYTES)
        elif time.time() - path.stat().st_mtime > UNUSED_SECONDS / 6:
            path.touch()  # Seldom, or whoever watches the file would take it to be still changing.
        return path


def remove_unused(copies: Path) -> None:
    """Remove the copies in and below a folder that `Bucket.local` has not been asked for in hours."""
    for copy in copies.rglob("*"):
        with suppress(FileNotFoundError):
            if copy.is_file() and time.time() - copy.stat().st_mtime > UNUSED_SECONDS:
                copy.unlink()


def lake_folder(settings: Settings) -> Path:
    """A relative path starts at the data folder, so that it means the same from any working directory."""
    return (settings.home / Path(str(settings.lake.url)).expanduser()).resolve()


def open_objects(settings: Settings) -> Objects:
    return Bucket(settings) if settings.lake.is_s3 else Folder(lake_folder(settings))
