"""Opens a text file, whatever its encoding and line ends, and hands out its lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from cityflow_assets.errors import BadData

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_LINE_CHARS = 4 * 2**20
# Accented letters, punctuation, emoji and words in other scripts. Windows-1252 text does not spell these by chance.
SURELY_UTF8 = re.compile("[\xa0-\u017f\u2010-\u2122\ufeff\U0001f000-\U0001faff]|[^\0-\x7f]{2}")


class Lines:
    """A file's lines, singly or in blocks. `number` is that of the last line handed out."""

    def __init__(self, file: TextIO, name: str) -> None:
        self.file = file
        self.name = name
        self.number = 0
        self.waiting: list[str] = []  # Lines given back, the next one last.

    def __iter__(self) -> Iterator[str]:
        return self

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
    with path.open(encoding=_encoding(path, name)) as file:
        opening = file.read(4096)
        if opening.count("\0") > len(opening) / 3 or opening.startswith(("PK\3\4", "PAR1")):
            raise BadData(f"{name} is not text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252.")
        if len(opening) < 4096 and not opening.strip():
            raise BadData(f"{name} is empty.")
        file.seek(0)
        yield file


def _encoding(path: Path, name: str) -> str:
    """Judged on the first stretch that is not ASCII, which may lie anywhere in a large file."""
    with path.open("rb") as file:
        while (sample := file.read(2**16) + file.readline(MAX_LINE_CHARS)) and sample.isascii():
            pass
    if not sample:
        return "utf_8"
    # The padding completes a UTF-16 line end. Odd-looking text is still text, hence the threshold.
    matches = charset_normalizer.from_bytes(
        sample + bytes(len(sample) % 2), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise BadData(f"{name} is not text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252.")
    if match.encoding == "cp1252" and _holds_utf8(path):
        raise BadData(f"{name} mixes UTF-8 with another text encoding, or is damaged; save it again as UTF-8.")
    return match.encoding.replace("utf_8", "utf_8_sig")


def _holds_utf8(path: Path) -> bool:
    with path.open(encoding="utf_8", errors="ignore") as file:
        return any(not text.isascii() and SURELY_UTF8.search(text) for text in iter(lambda: file.read(2**20), ""))
