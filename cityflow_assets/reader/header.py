"""The header row of a text file or a sheet: where it is, and which rows below it are data."""

import re
from collections.abc import Sequence
from statistics import multimode

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.currencies import stated_currency
from cityflow_assets.reader.dates import read_moment
from cityflow_assets.reader.layout import Layout, listed
from cityflow_assets.reader.matching import by_position, fields_named, match_table
from cityflow_assets.reader.numbers import read_number
from cityflow_assets.reader.table import NULLS

AROUND_NAMES = ' "\ufeff'
HEADER_SEARCH_ROWS = 100
STARTS_WITH_FIGURE = r"\W*\d"
FIGURE = re.compile(r"\W*\d[\d\W]*(T[\d\W]+Z?)?")
UNNAMED = re.compile(r"column \d+")
MOST_TITLE_ROWS = 10

Rows = Sequence[Sequence[str]]


class Header:
    """Where each wanted header stands in a row of cells."""

    def __init__(self, cells: Sequence[str], layout: Layout, name: str, above: Rows = ()) -> None:
        self.layout, self.name = layout, name
        self.match = match_table(self._headers(cells), layout, name) if layout.header else by_position(layout)
        if layout.currency_field:
            self.match.currency = stated_currency(above)
        self._place(cells)
        aliases = (alias for field in layout.fields for alias in field.headers)
        # A row with none of these cells cannot be a header.
        self.spellings = {*self._names, *(alias.lower().replace("_", " ") for alias in aliases)}
        # Sorting a file moves its header down. With two columns, allow two titles such as "Rows,5" that look like data.
        if not layout.is_open and sum(map(self._looks_like_data, above)) > (2 if len(self._names) < 3 else 0):
            raise BadData(f"{name} has rows of data above its header; move the header to the top.")

    def _headers(self, cells: Sequence[str]) -> Sequence[str]:
        return _distinct_headers(cells) if self.layout.is_open else cells

    def _place(self, cells: Sequence[str]) -> None:
        self.cells, self._names = cells, _plain(cells)
        spelled = list(map(_spelling, self._headers(cells)))
        self.positions = {each: spelled.index(name) if (name := _spelling(each)) else 0 for each in self.match.wanted}
        matched = ((field, self.match.headers.get(field.name)) for field in self.layout.fields)
        places = [(field, self.positions[headers[0]]) for field, headers in matched if headers]
        self.figure_fields = {place: field for field, place in places if field.is_number or field.is_date}
        self.fraction_positions = [place for field, place in places if field.type.startswith(("DECIMAL", "DOUBLE"))]
        self._needed_positions = [place for field, place in places if field.needs_header]

    def could_be_row(self, cells: Sequence[str]) -> bool:
        """Whether each number and date is readable or empty, and one is readable.

        An unquoted separator moves later cells to the right, so their places are also counted from the end.
        """
        surplus = max(0, len(cells) - len(self.cells))
        readable = empty = 0
        for place, field in self.figure_fields.items():
            texts = ["".join(cells[at : at + 1]).strip('" \n')[:100] for at in (place, place + surplus)]
            read = read_moment if field.is_date else read_number
            is_readable = any(each is not None for text in texts for each in read(text))
            is_readable |= field.is_number and texts[0][:1].isdigit()  # Such as "12 pcs".
            readable += is_readable
            empty += not is_readable and any(text.lower() in NULLS for text in texts)
        return readable > 0 and readable + empty == len(self.figure_fields)

    def _looks_like_data(self, row: Sequence[str]) -> bool:
        if len(row) < len(self._names) or len(row) <= max(self.positions.values()) or not self.figure_fields:
            return False
        has_figures = all(re.match(STARTS_WITH_FIGURE, row[place]) for place in self.figure_fields)
        return has_figures and all(row[place].strip() for place in self._needed_positions)

    def is_data(self, cells: Sequence[str], line: int) -> bool:
        """False for an empty row or a repeated header. Rows after a repeated header are read in its column order."""
        is_open = self.layout.is_open
        if not is_open and any(cells[place][:1].isdigit() for place in self.figure_fields if place < len(cells)):
            return True
        # Where any cell can be a header, only the same cells in the same order show that it is repeated.
        if is_open and len(self._names) > 1 and _plain(cells) == self._names:
            return False
        if is_open or self.spellings.isdisjoint(map(_spelling, cells)):
            return bool("".join(cells).strip(" \t\xa0\0\x1a\ufeff"))
        if sorted(_plain(cells)) == sorted(self._names):
            self._place(cells)
            return False
        has_figures = any(re.match(STARTS_WITH_FIGURE, cell) for cell in cells)
        if len(_plain(cells)) > 1 and not has_figures and is_header(fields_named(cells, self.layout), self.layout):
            raise BadData(
                f"{self.name} has a second header on line {line} with other columns ({listed(cells)}); "
                "save each table as a file of its own."
            )
        return True


def _spelling(cell: str) -> str:
    return cell.strip(AROUND_NAMES).lower()


def _plain(cells: Sequence[str]) -> list[str]:
    """The names in a row, without its empty cells."""
    return list(filter(None, map(_spelling, cells)))


def has_needed(named: set[str], layout: Layout) -> bool:
    return all(field.name in named for field in layout.fields if field.needs_header)


def is_header(named: set[str], layout: Layout) -> bool:
    """A header names the required fields, and at least two fields, as a title such as "Date:" may name one."""
    return has_needed(named, layout) and len(named) >= min(2, len(layout.fields))


def find_header(rows: Rows, layout: Layout) -> int:
    """The index of the first row that is a header. If none is, that of the closest, whose cells the error lists."""
    if layout.is_open:
        return _header_by_shape(rows)
    ranks: list[tuple[bool, int, int]] = []
    for cells in rows:
        if is_header(named := fields_named(cells, layout), layout):
            return len(ranks)
        ranks.append((has_needed(named, layout), len(named), min(2, sum(map(bool, cells)))))
    return ranks.index(max(ranks))


def _distinct_headers(cells: Sequence[str]) -> list[str]:
    """A header for each cell: an empty one is named by its position, and a repeated one is numbered."""
    headers: dict[str, str] = {}
    for position, cell in enumerate(cells, 1):
        header = first = cell.strip().strip(AROUND_NAMES) or f"column {position}"
        copies = 1
        while header.lower() in headers:
            copies += 1
            header = f"{first} {copies}"
        headers[header.lower()] = header
    return list(headers.values())


def _header_by_shape(rows: Rows) -> int:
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
