"""The header row of a text file or a sheet: where it is, and which rows below it are data."""

import re
from collections.abc import Sequence

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Layout, listed
from cityflow_assets.sources.reader.matching import by_position, fields_named, match_table

HEADER_SEARCH_ROWS = 100
STARTS_WITH_FIGURE = r"\W*\d"


class Header:
    """Where each wanted header stands in a row of cells."""

    def __init__(self, cells: Sequence[str], layout: Layout, name: str, above: Sequence[Sequence[str]] = ()) -> None:
        self.layout, self.name = layout, name
        self.match = match_table(cells, layout, name) if layout.header else by_position(layout)
        self._place(cells)
        aliases = (alias for field in layout.fields for alias in field.headers)
        # A row with none of these cells cannot be a header.
        self.spellings = {*self._names, *(alias.lower().replace("_", " ") for alias in aliases)}
        # Sorting a file moves its header down. With two columns, allow two titles such as "Rows,5" that look like data.
        if sum(map(self._looks_like_data, above)) > (2 if len(self._names) < 3 else 0):
            raise BadData(f"{name} has rows of data above its header; move the header to the top.")

    def _place(self, cells: Sequence[str]) -> None:
        self.cells, self._names = cells, _plain(cells)
        spelled = list(map(_spelling, cells))
        self.positions = {each: spelled.index(name) if (name := _spelling(each)) else 0 for each in self.match.wanted}
        places = [(field, self.positions[self.match.headers[field.name][0]]) for field in self.match.fields.values()]
        self.figure_positions = [place for field, place in places if field.is_number or field.is_date]
        self.fraction_positions = [place for field, place in places if field.type.startswith(("DECIMAL", "DOUBLE"))]
        self._needed_positions = [place for field, place in places if field.needs_header]

    def has_figures(self, row: Sequence[str], pattern: str) -> bool:
        """Whether the row is whole, and matches the pattern wherever a number or a date belongs."""
        if len(row) < len(self._names) or len(row) <= max(self.positions.values()):
            return False
        return bool(self.figure_positions) and all(re.match(pattern, row[place]) for place in self.figure_positions)

    def _looks_like_data(self, row: Sequence[str]) -> bool:
        return self.has_figures(row, STARTS_WITH_FIGURE) and all(row[place].strip() for place in self._needed_positions)

    def is_data(self, cells: Sequence[str], line: int) -> bool:
        """False for an empty row or a repeated header. Rows after a repeated header are read in its column order."""
        if any(cells[place][:1].isdigit() for place in self.figure_positions if place < len(cells)):
            return True
        if self.spellings.isdisjoint(map(_spelling, cells)):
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
    ranks: list[tuple[bool, int, int]] = []
    for cells in rows:
        if is_header(named := fields_named(cells, layout), layout):
            return len(ranks)
        ranks.append((has_needed(named, layout), len(named), min(2, sum(map(bool, cells)))))
    return ranks.index(max(ranks))
