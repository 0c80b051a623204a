"""CSV and its kin. Arrow parses each block of regular lines; any other block is read row by row."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Layout
from cityflow_assets.sources.reader.table import (
    HEADER_SEARCH_ROWS,
    Batch,
    Header,
    Row,
    Table,
    batched,
    counting,
    fields_named,
    find_header,
    tidy,
)
from cityflow_assets.sources.reader.text import MAX_LINE_CHARS, Lines, open_text

SEPARATORS = ",;\t|"
HEAD_CHARS = 2**16
BLOCK_CHARS = 2**22

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


def read_delimited(path: Path, name: str, layout: Layout) -> Iterator[Table]:
    with open_text(path, name) as file:
        parser = _Parser(Lines(file, name), layout)
        found, unknown = list(parser.header.positions), parser.header.unknown
        yield Table(name, parser.batches(), found, unknown, favours_point=parser.separator == ",")


def _first_rows(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The opening rows, forgiving misplaced quotes, and how many lines come before each."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, lines_before = [], [0]
    for row in islice(reader, HEADER_SEARCH_ROWS):
        rows.append(row)
        lines_before.append(reader.line_num)
    return rows, lines_before


def _choose_separator(head: Sequence[str], layout: Layout) -> str:
    def merit(separator: str) -> tuple[int, int]:
        rows, _ = _first_rows(head, separator)
        if not layout.header:
            return sum(len(row) >= len(layout.fields) for row in rows), sum(len(row) > 1 for row in rows)
        header = rows[find_header(rows, layout.fields)]
        return len(fields_named(header, layout.fields)), len(header)

    return max((mark for mark in SEPARATORS if any(mark in line for line in head)), key=merit, default=",")


class _Parser:
    def __init__(self, lines: Lines, layout: Layout) -> None:
        self.lines = lines
        lines.give_back(lines.block(HEAD_CHARS))
        hint = re.fullmatch(r'"?sep=([!#-~\t])"?[,;\s]*', lines.waiting[-1], re.IGNORECASE)
        if hint:
            next(lines)
        head = [line[:HEAD_CHARS] for line in reversed(lines.waiting)] or [""]
        self.separator = hint[1] if hint else _choose_separator(head, layout)
        rows, lines_before = _first_rows(head, self.separator)
        if layout.header:
            index = find_header(rows, layout.fields)
            for _ in range(lines_before[index]):
                next(lines)
            self.header = Header(self.next_record(), layout.fields, lines.name, above=rows[:index])
            rows = rows[index + 1 :]
        else:
            self.header = Header([field.name for field in layout.fields], layout.fields, lines.name)
        self.expected = "the header has" if layout.header else "the layout has"
        self.width = len(self.header.cells)
        self.named_width = max(i + 1 for i, cell in enumerate(self.header.cells) if cell.strip())
        rows = [row for row in rows if len(row) >= self.named_width] or [list(self.header.cells)]
        self.usual_width = mode(map(len, rows))
        self.usually_ends_empty = mode(not "".join(row[self.width - 1 :]).strip() for row in rows)

    def batches(self) -> Iterator[Batch]:
        while True:
            yield from batched(self.waiting_rows(), self.header.positions)
            if not (block := self.lines.block(BLOCK_CHARS)):
                return
            if batch := self.regular_batch(block):
                yield batch
            else:
                self.lines.give_back(block)

    def regular_batch(self, block: str) -> Batch | None:
        """The block's cells, if each of its lines is one whole, well-formed row of data."""
        if '"' in block and (block.count('"', block.rfind("\n", 0, -1) + 1) % 2 or self.pads_quotes(block)):
            return None
        names = [str(position) for position in range(self.usual_width)]
        wanted = {name: str(position) for name, position in self.header.positions.items()}
        extra = names[self.width :]
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=list({*wanted.values(), *extra}),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        count = table.num_rows
        if '"' in block and count != block.count("\n") + (not block.endswith("\n")):
            return None
        if any(table[name].null_count < count for name in extra):
            return None
        cells = {name: tidy(table[column].chunk(0)) for name, column in wanted.items()}
        if self.has_empty_or_header_row(cells):
            return None
        self.lines.number += count
        return Batch(cells, counting(self.lines.number - count + 1, count), pa.nulls(count, pa.string()))

    def pads_quotes(self, block: str) -> bool:
        """Arrow would take a quote that follows a space for part of the text."""
        return block.startswith(' "') or '\n "' in block or f'{self.separator} "' in block or '  "' in block

    def has_empty_or_header_row(self, cells: dict[str, pa.Array]) -> bool:
        name, position = next(iter(self.header.positions.items()))
        if pc.any(pc.equal(pc.ascii_lower(cells[name]), self.header.cells[position].strip().lower())).as_py():
            return True
        columns = cells.values()
        return all(c.null_count for c in columns) and pc.any(reduce(pc.and_, map(pc.is_null, columns))).as_py()

    def waiting_rows(self) -> Iterator[Row]:
        positions = self.header.positions.values()
        while self.lines.waiting:
            line = self.lines.number + 1
            cells = self.next_record()
            if not self.header.is_data(cells):
                continue
            problem = self.shape_problem(cells)
            if problem and self.lines.number > line:
                raise self.unclosed_quote(line)
            cells += [""] * (self.width - len(cells))
            yield line, [cells[position] for position in positions], problem

    def shape_problem(self, cells: list[str]) -> str | None:
        count = len(cells)
        if self.named_width <= count <= self.width:
            return None
        if count > self.width and not "".join(cells[self.width :]).strip():
            # An unquoted 1,234.50 pushes a value into a last column that other rows leave empty.
            pushed = count > self.usual_width and self.usually_ends_empty and cells[self.width - 1].strip()
            if not pushed:
                return None
        return f"{count} field{'s' * (count != 1)} where {self.expected} {self.width}"

    def next_record(self) -> list[str]:
        """The cells of the next line, and of as many more as its quotes span."""
        first = next(self.lines, "")
        if '"' not in first:
            return first.rstrip("\n").split(self.separator)
        start = self.lines.number
        ran_on = False

        def record_lines() -> Iterator[str]:
            nonlocal ran_on
            yield first
            ran_on = True
            yield from self.lines

        try:
            return next(csv.reader(record_lines(), delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if ran_on:
                raise self.unclosed_quote(start) from error
            return _first_rows([first.rstrip("\n")], self.separator)[0][0]

    def unclosed_quote(self, line: int) -> BadData:
        return BadData(f"{self.lines.name} has a quote on line {line} that is not closed where its value ends.")
