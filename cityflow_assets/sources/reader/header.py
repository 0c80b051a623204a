"""The header row of a text file or a sheet: where it is, and which rows below it are data."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.currencies import stated_currency
from cityflow_assets.sources.reader.dates import read_moment
from cityflow_assets.sources.reader.layout import Layout, listed
from cityflow_assets.sources.reader.matching import by_position, fields_named, match_table
from cityflow_assets.sources.reader.numbers import read_number
from cityflow_assets.sources.reader.shape import distinct_headers, header_by_shape
from cityflow_assets.sources.reader.table import NULLS

HEADER_SEARCH_ROWS = 100
STARTS_WITH_FIGURE = r"\W*\d"


class Header:
    """Where each wanted header stands in a row of cells."""

    def __init__(self, cells: Sequence[str], layout: Layout, name: str, above: Sequence[Sequence[str]] = ()) -> None:
        self.layout, self.name = layout, name
        self.match = match_table(self._headers(cells), layout, name) if layout.header else by_position(layout)
        if layout.currency_field:
            self.match = replace(self.match, currency=stated_currency(above))
        self._place(cells)
        aliases = (alias for field in layout.fields for alias in field.headers)
        # A row with none of these cells cannot be a header.
        self.spellings = {*self._names, *(alias.lower().replace("_", " ") for alias in aliases)}
        # Sorting a file moves its header down. With two columns, allow two titles such as "Rows,5" that look like data.
        if not layout.is_open and sum(map(self._looks_like_data, above)) > (2 if len(self._names) < 3 else 0):
            raise BadData(f"{name} has rows of data above its header; move the header to the top.")

    def _headers(self, cells: Sequence[str]) -> Sequence[str]:
        return distinct_headers(cells) if self.layout.is_open else cells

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
    return cell.strip(' "\ufeff').lower()


def _plain(cells: Sequence[str]) -> list[str]:
    """The names in a row, without its empty cells."""
    return list(filter(None, map(_spelling, cells)))


def has_needed(named: set[str], layout: Layout) -> bool:
    return all(field.name in named for field in layout.fields if field.needs_header)


def is_header(named: set[str], layout: Layout) -> bool:
    """A header names the required fields, and at least two fields, as a title such as "Date:" may name one."""
    return has_needed(named, layout) and len(named) >= min(2, len(layout.fields))


def find_header(rows: Sequence[Sequence[str]], layout: Layout) -> int:
    """The index of the first row that is a header. If none is, that of the closest, whose cells the error lists."""
    if layout.is_open:
        return header_by_shape(rows)
    ranks: list[tuple[bool, int, int]] = []
    for cells in rows:
        if is_header(named := fields_named(cells, layout), layout):
            return len(ranks)
        ranks.append((has_needed(named, layout), len(named), min(2, sum(map(bool, cells)))))
    return ranks.index(max(ranks))
