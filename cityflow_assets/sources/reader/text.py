"""Opens a text file, whatever its encoding and line ends, and hands out its lines."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from cityflow_assets.errors import BadData

# Each encoding, and Python's codec for it. The first that fits is used, as the library's best guess can be wrong.
ENCODINGS = {"utf_8": "utf_8_sig", "utf_16": "utf_16", "cp1252": "cp1252"}
MAX_LINE_CHARS = 4 * 2**20


class Lines(Iterator[str]):
    """A file's lines, singly or in blocks. `number` is that of the last line handed out."""

    def __init__(self, file: TextIO, name: str) -> None:
        self.file, self.name = file, name
        self.number = 0
        self.waiting: list[str] = []  # Lines given back, the next one last.

    def __next__(self) -> str:
        line = self.waiting.pop() if self.waiting else self.file.readline(MAX_LINE_CHARS + 1)
        if not line:
            raise StopIteration
        self.number += 1
        self._check_length(len(line))
        return line

    def block(self, chars: int) -> str:
        """Whole lines, about `chars` long. The caller counts them into `number`, or gives them back."""
        block = self.file.read(min(chars, MAX_LINE_CHARS)) + self.file.readline(MAX_LINE_CHARS + 1)
        self._check_length(len(block) - 1 - block.rfind("\n", 0, -1))
        return block

    def give_back(self, block: str) -> None:
        self.waiting += [line + "\n" for line in reversed(block.removesuffix("\n").split("\n"))]

    def _check_length(self, chars: int) -> None:
        if chars > MAX_LINE_CHARS:
            raise BadData(f"{self.name} has a line longer than the limit of {MAX_LINE_CHARS:,} characters.")


@contextmanager
def open_text(path: Path, name: str) -> Iterator[TextIO]:
    # The high threshold keeps the library from ruling out an encoding because the text looks unusual.
    matches = charset_normalizer.from_bytes(
        _sample(path), cp_isolation=list(ENCODINGS), threshold=100, preemptive_behaviour=False
    )
    possible = {encoding for match in matches for encoding in match.could_be_from_charset}
    codec = next((codec for encoding, codec in ENCODINGS.items() if encoding in possible), "utf_8")
    with path.open(encoding=codec) as file:
        opening = file.read(4096)
        if opening.count("\0") > len(opening) / 3 or opening.startswith(("PK\3\4", "PAR1")):
            raise UnicodeError
        if len(opening) < 4096 and not opening.strip():
            raise BadData(f"{name} is empty.")
        file.seek(0)
        yield file


def _sample(path: Path) -> bytes:
    """The first block with a byte that is not ASCII. Only that is examined, as the file may not fit in memory."""
    with path.open("rb") as file:
        while (sample := file.read(2**16) + file.readline(MAX_LINE_CHARS)) and sample.isascii():
            pass
    # In UTF-16, readline stops after the first of a line end's two bytes, so the second is added.
    return sample + bytes(len(sample) % 2)
