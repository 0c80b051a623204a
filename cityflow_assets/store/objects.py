"""Where a lake's files are: in a folder, or in an S3 bucket. Names are paths within the lake."""

import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.files import replacing
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.settings.lake import S3Access
from cityflow_assets.store.s3 import S3, without_shell_options

CHUNK_BYTES = 8 * 2**20
REQUESTS_AT_ONCE = 8
UNUSED_SECONDS = 6 * 3600


class Objects(ABC):
    role = "lake"
    url: str
    root: str
    """The lake's path in `filesystem`."""

    @property
    def delta_options(self) -> dict[str, str] | None:
        return None

    @property
    @abstractmethod
    def filesystem(self) -> Any:
        """An Arrow file system."""

    @abstractmethod
    def put(self, file: Path, name: str) -> None:
        """Store a copy. If this fails, a part of it may be there."""

    @abstractmethod
    def local(self, name: str, folder: Path) -> Path:
        """A path from which to read a file that never changes. A copy, if one is needed, is kept in `folder`."""

    def read(self, name: str) -> bytes:
        """Empty if the file is not there."""
        with self.reaching(), suppress(FileNotFoundError):
            return self.filesystem.open_input_file(f"{self.root}/{name}").read()
        return b""

    def write(self, name: str, content: bytes) -> None:
        with TemporaryDirectory() as folder:
            (file := Path(folder, "content")).write_bytes(content)
            self.put(file, name)

    def times(self, folder: str) -> dict[str, float]:
        """When each file in and below a folder was written."""
        from pyarrow.fs import FileSelector

        with self.reaching():
            found = self.filesystem.get_file_info(FileSelector(f"{self.root}/{folder}", True, recursive=True))
        return {info.path.removeprefix(f"{self.root}/"): info.mtime.timestamp() for info in found if info.is_file}

    def delete_folder(self, folder: str) -> None:
        if self.times(folder):
            with self.reaching(), suppress(FileNotFoundError):
                self.filesystem.delete_dir(f"{self.root}/{folder}")

    def making_client(self) -> AbstractContextManager[None]:
        """Enter this around each call that creates a Delta client."""
        return nullcontext()

    def require_place(self) -> None:
        """Refuse a url at which no lake can be made."""
        return

    def delete(self, name: str) -> bool:
        """Returns whether the file was there."""
        with self.reaching(), suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.root}/{name}")
            return True
        return False

    @contextmanager
    def reaching(self, also: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except (OSError, also) as error:
            raise self.unusable(str(error)) from None

    def unusable(self, message: str) -> Transient:
        # Delta gives a chain of causes, the deepest last. Of S3's XML, which may quote the key's id, the code is kept.
        text, _, xml = re.sub(r"\x1b\[\d+m", "", message).partition("<")
        deepest = [cause for each in text.split("↳") if (cause := " ".join(each.split()).rstrip(":. "))][-1:]
        causes = ", ".join([*deepest, *re.findall(r"<Code>(\w+)</Code>", xml)])
        return Transient(f"The {self.role} at {self.url} cannot be used: {causes}.")


class Folder(Objects):
    def __init__(self, path: Path) -> None:
        self.url = self.root = path.as_posix()
        if escape := re.search("%[0-9A-Fa-f]{2}", self.url):
            raise CityFlowError(f"Delta Lake misreads the {escape[0]} in {path}; choose another folder for the lake.")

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


class Bucket(S3, Objects):
    def __init__(self, url: str, access: S3Access, section: str = "lake", role: str = "lake") -> None:
        super().__init__(access, section)
        self.url, self.role = url.rstrip("/"), role
        self.root = self.url.removeprefix("s3://")

    def making_client(self) -> AbstractContextManager[None]:
        return without_shell_options()

    def require_place(self) -> None:
        from pyarrow.fs import FileType

        # Keys that are limited to a prefix may not ask about their bucket.
        with suppress(OSError):
            if self.filesystem.get_file_info(self.root.partition("/")[0]).type == FileType.NotFound:
                raise self.unusable("its bucket does not exist")

    def put(self, file: Path, name: str) -> None:
        with (
            file.open("rb") as source,
            self.reaching(),
            self.filesystem.open_output_stream(f"{self.root}/{name}", compression=None) as target,
        ):
            shutil.copyfileobj(source, target, CHUNK_BYTES)

    def put_whole(self, file: Path, name: str) -> None:
        """Upload under a hidden name, then move. After Ctrl-C, Arrow would leave a truncated file under `name`."""
        draft = f"{name.rpartition('/')[0]}/.{uuid4().hex}.draft"
        try:
            self.put(file, draft)
            with self.reaching():
                self.filesystem.move(f"{self.root}/{draft}", f"{self.root}/{name}")
        except BaseException:
            with suppress(Transient):
                self.delete(draft)
            raise

    def version(self, name: str) -> str:
        """Changes whenever the file is replaced."""
        with self.reaching(), self.filesystem.open_input_file(f"{self.root}/{name}") as file:
            return file.metadata()["ETag"].decode()

    def local(self, name: str, folder: Path) -> Path:
        path = folder / Path(name).name
        if not path.exists():
            with replacing(path) as draft, draft.open("wb") as target:
                target.writelines(self._chunks(name))
        elif time.time() - path.stat().st_mtime > UNUSED_SECONDS / 6:
            path.touch()  # Marks it as used. At most hourly, or a sensor would think that it is still changing.
        return path

    def _chunks(self, name: str) -> Iterator[bytes]:
        """Reading is separate from writing, so that a full local disk is not reported as an error of the bucket."""
        with self.reaching(), self.filesystem.open_input_file(f"{self.root}/{name}") as source:
            while chunk := source.read(CHUNK_BYTES):
                yield chunk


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
    return Bucket(str(settings.lake.url), settings.lake) if settings.lake.is_s3 else Folder(lake_folder(settings))
