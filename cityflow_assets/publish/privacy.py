"""The page and the workbook are mailed, so a cause must not carry the values of raw rows."""

import re

HIDDEN = "\N{HORIZONTAL ELLIPSIS}"
WHERE_TO_LOOK = "For the details, see `cityflow status` or the run's output."
FOREIGN_MESSAGE = re.compile(r"(?<=Error): .*|(?<=Exception): .*")
"""That of DuckDB or of a transform, which may hold a value without any quotes."""
QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")
STRAY_QUOTE = re.compile(r"""(?<!\w)['"]|['"](?!\w)""")
FROM_FIRST_QUOTE = re.compile(r"""(?<!\w)['"].*""")


def without_values(cause: str) -> str:
    # Further lines hold sample rows.
    line = FOREIGN_MESSAGE.sub(".", cause.partition("\n")[0])
    told = QUOTED.sub(HIDDEN, line)
    if STRAY_QUOTE.search(told):
        # A value has a quote of its own that is not escaped, so nothing tells where it ends.
        told = FROM_FIRST_QUOTE.sub(HIDDEN, line)
    return cause if told == cause else f"{told} {WHERE_TO_LOOK}"
