"""Finds the header of a table whose columns are not known, by the shape of its opening rows."""

import re
from collections.abc import Sequence
from statistics import multimode

from cityflow_assets.sources.reader.table import NULLS

UNNAMED = re.compile(r"column \d+")
FIGURE = re.compile(r"\W*\d[\d\W]*(T[\d\W]+Z?)?")
MOST_TITLE_ROWS = 10

Rows = Sequence[Sequence[str]]


def distinct_headers(cells: Sequence[str]) -> list[str]:
    """A header for each cell: an empty one is named by its position, and a repeated one is numbered."""
    headers: dict[str, str] = {}
    for position, cell in enumerate(cells, 1):
        header = first = cell.strip().strip(' "\ufeff') or f"column {position}"
        copies = 1
        while header.lower() in headers:
            copies += 1
            header = f"{first} {copies}"
        headers[header.lower()] = header
    return list(headers.values())


def header_by_shape(rows: Rows) -> int:
    """The index of the first row that is as wide as the table. In doubt it is the higher row, so that none is lost."""
    rows = [[cell.strip() for cell in row] for row in rows]
    used = [at for at, row in enumerate(rows) if any(row)]
    if not used:
        return 0
    # Titles may outnumber the rows of a short table, and so may notes below it.
    lengths = [len(rows[at]) for at in used]
    is_one_column = max(*multimode(lengths), *multimode(lengths[len(lengths) // 2 :])) == 1
    spread = [_extent(rows[at]) for at in used if _filled(rows[at]) > 1]
    if is_one_column or not spread:
        return used[0]
    width = max(multimode(spread))
    full = [at for at in used if _extent(rows[at]) >= width and _filled(rows[at]) >= min(2, width - 1)]
    first = full[0]
    if _stands_out(rows, first):
        return first
    if any(FIGURE.fullmatch(cell) or cell.endswith(":") for cell in rows[first]):
        # It may be a title such as "Printed,2024-01-31".
        for at in (at for at in full[1:MOST_TITLE_ROWS] if not any(rows[at - 1]) and _stands_out(rows, at)):
            return at
    above = rows[first - 1] if first else []
    starts_with_figure = FIGURE.fullmatch(next(filter(None, rows[first])))
    return first - 1 if _filled(above) > width / 2 or (any(above) and starts_with_figure) else first


def _stands_out(rows: Rows, at: int) -> bool:
    """Whether the row has no figure, and has a word above a column of figures."""
    if any(map(FIGURE.fullmatch, rows[at])):
        return False
    for position, cell in enumerate(rows[at]):
        below = [row[position] for row in rows[at + 1 :] if position < len(row) and row[position].lower() not in NULLS]
        if cell.lower() not in NULLS and below and all(map(FIGURE.fullmatch, below)):
            return True
    return False


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def _extent(row: Sequence[str]) -> int:
    return max(position for position, cell in enumerate(row, 1) if cell)
