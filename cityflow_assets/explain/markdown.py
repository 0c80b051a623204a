"""Markdown in which users' text stays text."""

import re
from collections.abc import Collection, Iterable, Sequence

MARKUP = re.compile(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)
"""Also what makes a link of a bare address. An underscore within a word has no meaning, and most names have one."""


def escaped(text: object) -> str:
    """On one line."""
    return MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def code_block(texts: Iterable[str]) -> str:
    """Indented, so that the lines stay apart."""
    return "\n".join(f"    {line}" for text in texts for line in text.splitlines())


def table(header: Sequence[str], rows: Iterable[Iterable[str]], right: Collection[int] = ()) -> str:
    """The cells are Markdown already. `right` has the positions of the columns that are aligned to the right."""
    lines = [header, ["---:" if index in right else "---" for index in range(len(header))], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
