"""Unpacks gzip, zip and tar files. A member's name is only a label: it never becomes a path."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

from cityflow_assets.core.errors import BadData

MAX_UNPACKED_BYTES = 16 * 2**30
# Real data packs about 10 to 1. An archive may always unpack to the allowance, and beyond that up to this ratio.
MAX_RATIO = 200
RATIO_ALLOWANCE_BYTES = 256 * 2**20
MAX_MEMBERS = 50_000
MAX_NESTING = 4
MEMBERS_AT_ONCE, MOST_OPEN_MEMBERS = 2, 64
ZIP_END_BYTES = 22 + 2**16  # The end record and its longest comment.

PACKED_SUFFIXES = (".zip", ".tar", ".tgz", ".gz")
# zipfile raises RuntimeError for an encrypted member and for a compression method that it lacks.
# gzip and bz2 raise OSError, with no error number, unlike a failing disk.
DAMAGE = (
    zipfile.BadZipFile,
    OSError,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    UnicodeError,
)


class Member(NamedTuple):
    """One plain file. `name` is its name in the archive, or None if it came from none."""

    name: str | None
    suffix: str  # In lower case, less any `.gz`.
    path: Path


@contextmanager
def unpacked(path: Path, pattern: str | None = None, scratch: Path | None = None) -> Iterator[list[Member]]:
    """The plain files in `path`, in name order. Packed ones are written to a temporary folder within `scratch`.

    `pattern` is a glob for the whole of a member's name or its last part, in any letter case.
    """
    if (suffix := path.suffix.lower()) not in PACKED_SUFFIXES:
        yield [Member(None, suffix, path)]
        return
    with TemporaryDirectory(prefix=".unpacked-", dir=scratch) as folder:
        try:
            members = list(_Unpacker(path, Path(folder), pattern).expand(Member(None, "", path), path.name, depth=0))
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno:
                raise
            cause = "protected by a password" if "encrypted" in str(error) else f"truncated or corrupt ({error})"
            raise BadData(f"{path.name} is {cause}.") from error
        if not members:
            raise BadData(f"{path.name} holds no file{f' that matches {pattern}' if pattern else 's'}.")
        yield sorted(members, key=lambda member: member.name or "")


def _check_directory(archive: zipfile.ZipFile, path: Path) -> None:
    """A zip's list of members has no checksum, and zipfile trusts it: a damaged one could hide a member."""
    members = archive.infolist()
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - ZIP_END_BYTES))
        end_record = file.read().rpartition(b"PK\5\6")[2]
    # In zip64 the count is 0xFFFF, whatever the real one. A four-byte marker may come before the first member.
    counted = int.from_bytes(end_record[6:8], "little") in (len(members), 0xFFFF)
    if not counted or min((info.header_offset for info in members), default=0) not in (0, 4):
        raise EOFError("its list of members is incomplete")
    for info in members[:MAX_MEMBERS]:
        # Opening compares the listed name with the member's own.
        archive.open(info).close()


class _Unpacker:
    def __init__(self, path: Path, folder: Path, pattern: str | None) -> None:
        self.file_name = path.name
        self.folder = folder
        self.pattern = (pattern or "*").lower()
        self.limit = min(MAX_UNPACKED_BYTES, max(RATIO_ALLOWANCE_BYTES, MAX_RATIO * path.stat().st_size))
        self.bytes_held = self.members_seen = 0
        self.numbers = count()

    def expand(self, packed: Member, name: str, depth: int) -> Iterator[Member]:
        stem, suffix = PurePosixPath(name).stem, PurePosixPath(name).suffix.lower()
        if suffix not in PACKED_SUFFIXES:
            yield Member(packed.name, suffix, packed.path)
            return
        if depth >= MAX_NESTING:
            raise BadData(f"{self.file_name} nests archives more than the limit of {MAX_NESTING} deep.")
        if suffix in (".gz", ".tgz"):
            plain = Member(packed.name, "", self.copy(gzip.open(packed.path)))  # noqa: SIM115
            yield from self.expand(plain, stem + (".tar" if suffix == ".tgz" else ""), depth + 1)
        else:
            for inner, path in self.zip_files(packed.path) if suffix == ".zip" else self.tar_files(packed.path):
                full_name = f"{packed.name}/{inner}" if packed.name else inner
                yield from self.expand(Member(full_name, "", path), inner, depth + 1)
        if depth:
            self.bytes_held -= packed.path.stat().st_size
            packed.path.unlink()

    def zip_files(self, path: Path) -> Iterator[tuple[str, Path]]:
        with zipfile.ZipFile(path) as archive, ThreadPoolExecutor(MEMBERS_AT_ONCE) as pool:
            _check_directory(archive, path)
            wanted = [info for info in archive.infolist() if self.wants(info.filename) and not info.is_dir()]
            self.check_room(sum(info.file_size for info in wanted))
            # Members can be read at once, but some releases of Python cannot open one while another is read.
            for start in range(0, len(wanted), MOST_OPEN_MEMBERS):
                group = wanted[start : start + MOST_OPEN_MEMBERS]
                paths = list(pool.map(self.copy, list(map(archive.open, group))))
                yield from zip((info.filename for info in group), paths, strict=True)

    def tar_files(self, path: Path) -> Iterator[tuple[str, Path]]:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
            for info in archive:
                if self.wants(info.name) and info.isfile() and (stream := archive.extractfile(info)):
                    yield info.name.removeprefix("./"), self.copy(stream)
            # tarfile reports no error for an archive that is truncated between two members.
            file.seek(archive.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("its end marker is missing")

    def wants(self, name: str) -> bool:
        self.members_seen += 1
        if self.members_seen > MAX_MEMBERS:
            raise BadData(f"{self.file_name} has more than the limit of {MAX_MEMBERS:,} members.")
        member = PurePosixPath(name.lower().replace("\\", "/"))
        if "__macosx" in member.parts or member.name.startswith((".", "~$")):
            return False
        names = (str(member), member.name, member.name.removesuffix(".gz"))
        holds_more = member.name.endswith((".zip", ".tar", ".tgz", ".tar.gz"))
        return holds_more or any(fnmatchcase(name, self.pattern) for name in names)

    def copy(self, stream: IO[bytes] | io.BufferedIOBase) -> Path:
        path = self.folder / str(next(self.numbers))
        with stream, path.open("xb") as file:
            while chunk := stream.read(2**20):
                self.check_room(len(chunk))
                self.bytes_held += len(chunk)
                file.write(chunk)
        return path

    def check_room(self, size: int) -> None:
        if self.bytes_held + size > self.limit:
            raise BadData(
                f"{self.file_name} unpacks to more than {self.limit // 2**20:,} MiB, "
                "the limit for an archive of its size."
            )
