"""Takes the values of rows out of a message, for the page, which is mailed, and for Dagster's history, which lasts."""

import re

HIDDEN = "\N{HORIZONTAL ELLIPSIS}"
WHERE_TO_LOOK = "For the details, see `cityflow status` or the output of `cityflow run`."
FOREIGN_MESSAGE = re.compile(r"(Error|Exception| failed on .*? with \w+|\n[\w.]+): [\s\S]*")
"""That of DuckDB or of a user's Python, which may hold a value without any quotes, and on any line."""
ABOUT_SQL = re.compile(r"""[^'"]*\b(Binder|Catalog|Parser) Error: """)
"""DuckDB raises these before it has read a row."""
QUOTED = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")
STRAY_QUOTE = re.compile(r"""(?<!\w)['"]|['"](?!\w)""")
FROM_FIRST_QUOTE = re.compile(r"""(?<!\w)['"].*""")
SAFE_LINE = re.compile(r"  \{|    cityflow ")
"""A check's sample, from which private values are already left out, or a command to copy."""


def without_values(message: str) -> str:
    if ABOUT_SQL.match(message):
        return message
    lines = []
    for line in FOREIGN_MESSAGE.sub(r"\1.", message).split("\n"):
        lines.append(line if SAFE_LINE.match(line) else QUOTED.sub(HIDDEN, line))
        if not SAFE_LINE.match(line) and STRAY_QUOTE.search(lines[-1]):
            # A value has a quote or a line break that is not escaped, so nothing tells where it ends.
            lines[-1] = FROM_FIRST_QUOTE.sub(HIDDEN, line)
            break
    told = "\n".join(lines)
    return message if told == message else f"{told} {WHERE_TO_LOOK}"
