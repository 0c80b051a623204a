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
LEAST_WESTERN_ODDS = 0.4
"""Against the likeliest code page. A lone Málaga is a little likelier to be Czech, but Москва is far from Western."""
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
    """Unicode shows itself, so it is read even beside files that need the setting. Any other guess stops the run."""
    start, words = _sample(path)
    if not words and b"\0" not in start:
        return layout.encoding or "utf-8"
    guesses = chardet.detect_all(start + words, ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False)
    best, odds = guesses[0]["encoding"], {each["encoding"]: each["confidence"] for each in guesses}
    if best and best.startswith("utf"):
        return best
    if layout.encoding or odds.get(WESTERN, 0) >= LEAST_WESTERN_ODDS * odds[best]:
        return layout.encoding or WESTERN
    if not best:
        raise UnicodeError
    as_best, as_western = (excerpt(words.decode(each, "replace").strip()) for each in (best, WESTERN))
    remedy = layout.how_to_set("encoding", [best, WESTERN])
    raise BadData(
        f"{name} is not in UTF-8 or UTF-16. It has {as_best} if it is in {best}, and {as_western} if in {WESTERN}; "
        f"{f'{remedy}, or the encoding that it has' if remedy else 'save it as UTF-8'}."
    )


def _sample(path: Path) -> tuple[bytes, bytes]:
    """The file's first letters, and some of its words that are not ASCII. More ASCII would drown those out."""
    with path.open("rb") as file:
        block = file.read(2**16) + file.readline(MAX_LINE_CHARS)
        start = re.split(rb"[\x80-\xff]", block[:16])[0]
        while block and block.isascii():
            block = file.read(2**16) + file.readline(MAX_LINE_CHARS)
    words = dict.fromkeys(word for word in re.findall(rb"[@-\xff]+", block) if not word.isascii())
    return start and start + b" ", b"".join(word + b" " for word in words)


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
