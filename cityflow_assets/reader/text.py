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
CODE_PAGES = (*(f"cp125{digit}" for digit in range(8)), "cp874", "cp932", "cp949", "gb18030", "big5")
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", *CODE_PAGES)
PLAIN_WORDS = 6
"""In a sample. More would drown out a few words of another script."""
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
        """The waiting lines, or else about `chars` of whole ones. The caller adds to `number`, or gives them back."""
        if self.waiting:
            waiting, self.waiting = self.waiting, []
            return "".join(reversed(waiting))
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
    """Unicode shows itself, so it is read even beside files that need the setting."""
    if not (sample := _sample(path)):
        return layout.encoding or "utf-8"
    guess = chardet.detect(sample, include_encodings=ENCODINGS, compat_names=False)["encoding"]
    if settled := guess if guess and guess.startswith("utf") else layout.encoding:
        return settled
    if not guess:
        raise UnicodeError
    for word in sample.split():
        as_guessed, as_western = (word.decode(each, "replace") for each in (guess, WESTERN))
        if as_guessed != as_western:
            remedy = layout.how_to_set("encoding", [guess, WESTERN])
            raise BadData(
                f"{name} is not in UTF-8 or UTF-16. It has {excerpt(as_guessed)} if it is in {guess}, and "
                f"{excerpt(as_western)} if in {WESTERN}; "
                f"{f'{remedy}, or the encoding that it has' if remedy else 'save it as UTF-8'}."
            )
    return WESTERN


def _sample(path: Path) -> bytes:
    """Words of the file's first block that is not ASCII, and any control bytes at its start. Empty for plain text."""
    with path.open("rb") as file:
        controls = re.findall(rb"[\0-\x08]", file.peek()[:16])
        blocks = iter(lambda: file.read(2**16) + file.readline(MAX_LINE_CHARS), b"")
        words = re.findall(rb"[@-\xff]+", next((each for each in blocks if not each.isascii()), b""))
    chosen = dict.fromkeys([*words[:PLAIN_WORDS], *(word for word in words if not word.isascii()), *controls])
    return b"".join(word + b" " for word in chosen) if words or b"\0" in controls else b""


def read_fixed_width(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    match = by_position(layout)
    with open_text(path, name, layout) as file:
        yield SourceTable(name, batched(_fixed_rows(Lines(file, name), layout), match), match, encoding=file.encoding)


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
