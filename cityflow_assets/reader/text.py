"""Text files: their encoding, their lines, and the fields of fixed-width lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.layout import Layout, excerpt
from cityflow_assets.reader.matching import by_position, fields_named
from cityflow_assets.reader.table import Row, SourceTable, batched

WESTERN = "cp1252"
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# Without Big5, for which chardet takes many French and German files.
CODE_PAGES = (*(f"cp125{digit}" for digit in range(8)), "cp874", "cp932", "cp949", "gb18030")
SCORED_BYTES = 2**14
"""chardet tells code pages apart by no more than these. Shown more, it would take later Cyrillic for Windows-1252."""
UNICODE_BYTES = 2**26
"""Shown to chardet where the code page is declared, so that it need only tell whether the file is Unicode."""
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
def open_text(path: Path, name: str, layout: Layout) -> Iterator[TextIO]:
    with path.open(encoding=_encoding(path, name, layout)) as file:
        if len(opening := file.read(4096)) < 4096 and not opening.strip():
            raise BadData(f"{name} is empty.")
        file.seek(0)
        yield file


def _encoding(path: Path, name: str, layout: Layout) -> str:
    size = UNICODE_BYTES if layout.encoding else SCORED_BYTES
    with path.open("rb") as file:
        start = file.read(size + 1)
    candidates = ("ascii", *UNICODE, *CODE_PAGES)
    guess = chardet.detect(
        start, max_bytes=size, include_encodings=candidates, no_match_encoding=None, compat_names=False
    )["encoding"]
    if guess in UNICODE:
        return guess
    # The last bytes may be part of a letter. What is not UTF-8 after all raises UnicodeError when it is read.
    if layout.encoding or not guess or start[: size - 3].isascii():
        return layout.encoding or "utf-8"
    if guess != WESTERN:
        _require_same_text(path, name, layout, guess)
    return WESTERN


def _require_same_text(path: Path, name: str, layout: Layout, guess: str) -> None:
    with path.open(encoding=guess, errors="replace") as one, path.open(encoding=WESTERN, errors="replace") as other:
        for number, lines in enumerate(zip(one, other, strict=False), 1):
            if lines[0] != lines[1]:
                guessed, western = (excerpt(_foreign_values(line)) for line in lines)
                cause = f"Line {number} has {guessed} if it is in {guess}, and {western} if in {WESTERN}"
                raise _unknown_encoding(name, cause, layout, guess, WESTERN)


def not_decoded(error: UnicodeError, name: str, layout: Layout) -> BadData:
    """For bytes that the encoding of the file's start cannot read."""
    if layout.encoding or not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        return BadData(f"{name} is not text in just one of UTF-8, UTF-16 and {layout.encoding or WESTERN}.")
    line = error.object[error.object.rfind(b"\n", 0, error.start) + 1 :].partition(b"\n")[0]
    value = excerpt(_foreign_values(line.decode(WESTERN, "replace")))
    return _unknown_encoding(name, f"If all of it is text in {WESTERN}, it has {value}", layout, WESTERN)


def _foreign_values(line: str) -> str:
    return ", ".join(value for value in re.split(r'[,;\t|"\r\n]', line) if not value.isascii())


def _unknown_encoding(name: str, cause: str, layout: Layout, *choices: str) -> BadData:
    remedy = layout.how_to_set("encoding", choices)
    remedy = f"{remedy}, or the encoding that it has" if remedy else "save it as UTF-8"
    return BadData(f"{name} is not in UTF-8 or UTF-16. {cause}; {remedy}.")


def read_fixed_width(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    match = by_position(layout)
    with open_text(path, name, layout) as file:
        yield SourceTable(name, batched(_fixed_rows(Lines(file, name), layout), match), match)


def _fixed_rows(lines: Lines, layout: Layout) -> Iterator[Row]:
    spans = [slice(*field.span) for field in layout.fields if field.span]
    # Editors strip trailing spaces, so a line need only reach its last required field.
    shortest = max((f.span[0] + 1 for f in layout.fields if f.span and f.required), default=0)
    headings: set[str] = set()
    in_heading = layout.header
    for line in lines:
        text = line.rstrip()
        if not text.strip("\x1a") or text in headings:
            continue
        cells = [text[span] for span in spans]
        is_underline = in_heading and not text.strip("-=+| ")
        is_first_without_digits = in_heading and not headings and not any(map(str.isdigit, text))
        if in_heading and (fields_named(cells, layout) or is_underline or is_first_without_digits):
            headings.add(text)
            continue
        in_heading = False
        problem = f"the line ends after {len(text)} characters" if len(text) < shortest else None
        yield lines.number, cells, problem, "\t".join(cells)
