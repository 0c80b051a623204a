"""CSV, TSV and the like. Arrow parses a block in which each line is one whole row; other blocks go row by row."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.header import AROUND_NAMES, HEADER_SEARCH_ROWS, Header, find_header
from cityflow_assets.reader.layout import Layout, excerpt, header_key
from cityflow_assets.reader.matching import fields_named
from cityflow_assets.reader.table import Row, SourceTable, TextBatch, batched, tidy
from cityflow_assets.reader.text import MAX_LINE_CHARS, Lines, open_text
from cityflow_assets.reader.totals import LABEL_WORD

SEPARATORS = ",;\t|"
HEAD_CHARS = 2**16
BLOCK_CHARS = 2**22
# The two cells that an unquoted 1,234.50 makes.
THOUSANDS = re.compile(r"\D{0,5}[1-9]\d{0,2}")
HUNDREDS = re.compile(r"\d{3}(\.\d+)?\D{0,5}")
# The two cells that an unquoted 12,50 makes.
UNITS = re.compile(r"\D{0,5}\d+(\.\d{3})*")
CENTS = re.compile(r"\d\d?( ?[^\w\s.])?")
TEXT_HEADER = re.compile(r"|.*(notes?|comments?|remarks?|memo|description|message|reason|details|info|text)")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


def read_delimited(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    with open_text(path, name, layout) as file:
        parser = _Parser(Lines(file, name), layout)
        has_commas = parser.separator == ","
        yield SourceTable(name, parser.batches(), parser.header.match, favours_point=has_commas, encoding=file.encoding)


def _first_rows(lines: Sequence[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The opening rows, and how many lines come before each. A misplaced quote is no error here."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, lines_before = [], [0]
    for row in islice(reader, HEADER_SEARCH_ROWS):
        rows.append(row)
        lines_before.append(reader.line_num)
    return rows, lines_before


def _choose_separator(head: Sequence[str], layout: Layout) -> str:
    def merit(separator: str) -> tuple[int, int]:
        rows, _ = _first_rows(head, separator)
        if layout.is_open:
            width = len(rows[find_header(rows, layout)])
            # Titles and values often hold commas, and seldom the other separators.
            return sum(len(row) == width > 1 for row in rows), 2 * width + (separator != ",")
        if not layout.header:
            return sum(len(row) >= len(layout.fields) for row in rows), sum(len(row) > 1 for row in rows)
        header = rows[find_header(rows, layout)]
        return len(fields_named(header, layout)), len(header)

    marks = [mark for mark in SEPARATORS if any(mark in line for line in head)] or [","]
    return max(marks, key=merit) if len(marks) > 1 else marks[0]


def _lines(text: pa.Array) -> pa.Array:
    return pc.split_pattern(text, "\n").values


def _has_empty_row(columns: Sequence[pa.Array]) -> bool:
    return all(each.null_count for each in columns) and pc.any(reduce(pc.and_, map(pc.is_null, columns))).as_py()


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
            index = find_header(rows, layout)
            for _ in range(lines_before[index]):
                next(lines)
            self.header = Header(self.next_record(len(rows[index]))[0], layout, lines.name, above=rows[:index])
            rows = rows[index + 1 :]
        else:
            self.header = Header([field.name for field in layout.fields], layout, lines.name)
        self.expected = "the header has" if layout.header else "the layout has"
        self.width = len(self.header.cells)
        self.named_width = max((i + 1 for i, cell in enumerate(self.header.cells) if cell.strip()), default=0)
        # A row with an unquoted 1,234.50 has a field too many, so it must not count towards the usual width.
        rows = [row for row in rows if len(row) >= min(2, self.named_width) and not self.split_numbers(row)]
        rows = rows or [[""] * self.width]
        self.usual_width = mode(map(len, rows))
        self.usually_ends_empty = mode(not "".join(row[self.width - 1 :]).strip() for row in rows)
        if self.separator == "," and layout.decimal_mark != "." and not layout.is_open:
            for position in self.header.fraction_positions:
                self.refuse_decimal_commas(rows, position)

    def refuse_decimal_commas(self, rows: list[list[str]], position: int) -> None:
        """Refuses a file in which most rows have a whole number at `position`, and what seem its cents after it."""
        cells = [row[position : position + 2] for row in rows if len(row) > position + 1]
        pairs = [(units, cents) for units, cents in cells if UNITS.fullmatch(units) and CENTS.fullmatch(cents)]
        if len(pairs) <= len(rows) / 2:
            return
        # The next column may hold small numbers of its own, such as quantities, so there must be a further sign.
        next_header = "".join(self.header.cells[position + 1 : position + 2])
        all_cents = [cents[:2] for _, cents in pairs]
        has_two_digits = all(len(cents) == 2 and cents.isdigit() for cents in all_cents)
        has_extra_field = self.usual_width == self.width + 1
        if TEXT_HEADER.fullmatch(header_key(next_header)) or (
            has_two_digits and (has_extra_field or "00" in all_cents)
        ):
            (units, cents), place = pairs[0], self.header.layout.settings_place
            raise BadData(
                f"In {self.lines.name}, {excerpt(f'{units},{cents}')} under {excerpt(self.header.cells[position])} "
                f"could be one number with a decimal comma, or {excerpt(units)} and then {excerpt(cents)} in the next "
                "column. If it is one number, save the file with semicolons, or with quotes around such numbers."
                + (f' If not, set decimal_mark = "." {place}.' if place else "")
            )

    def batches(self) -> Iterator[TextBatch]:
        while block := self.lines.block(BLOCK_CHARS):
            if batch := self.regular_batch(block):
                yield batch
            else:
                self.lines.give_back(block)
                yield from batched(self.waiting_rows(), self.header.match)

    def regular_batch(self, block: str) -> TextBatch | None:
        """The block's cells, if each of its lines is one whole, well-formed row of data."""
        if self.usual_width < max(self.named_width, max(self.header.positions.values(), default=0) + 1):
            return None
        if '"' in block and self.has_odd_quotes(block):
            return None
        names = [str(position) for position in range(self.usual_width)]
        wanted = {name: str(position) for name, position in self.header.positions.items()}
        extra = names[self.named_width :]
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
        whole = pa.array([data]).view(pa.string())
        if _has_empty_row(list(cells.values())) or self.may_have_header(cells, whole):
            return None
        self.lines.number += count
        lines = pa.arange(self.lines.number - count + 1, self.lines.number + 1)
        has_label = pc.match_substring_regex(whole, LABEL_WORD).true_count
        whole_rows = _lines(pc.replace_substring(whole, self.separator, "\t"))[:count] if has_label else None
        return TextBatch(self.header.match, cells, lines, pa.nulls(count, pa.string()), whole_rows)

    def has_odd_quotes(self, block: str) -> bool:
        """Whether a quote is open at the end, or follows a space or a backslash. Arrow would misread these."""
        try:
            self.parse([block[block.rfind("\n", 0, -1) + 1 :]])
        except csv.Error:
            return True
        return block.startswith(' "') or any(odd in block for odd in ('\n "', f'{self.separator} "', '  "', '\\"'))

    def may_have_header(self, cells: dict[str, pa.Array], block: pa.Array) -> bool:
        """Its names may stand in any column, also in one that is not read."""
        figures = (cells[name] for name, at in self.header.positions.items() if at in self.header.figure_fields)
        # If its least and greatest value start with a digit, all do, and so every row is data.
        extremes = (pc.min_max(each).as_py().values() for each in figures if not each.null_count)
        if not self.header.layout.is_open and any(all("0" <= value < ":" for value in both) for both in extremes):
            return False
        every_cell = _lines(pc.replace_substring(block, self.separator, "\n"))
        spelled = pc.utf8_lower(pc.utf8_trim(every_cell, AROUND_NAMES))
        return pc.is_in(spelled, pa.array(self.header.spellings)).true_count > 0

    def waiting_rows(self) -> Iterator[Row]:
        while self.lines.waiting:
            line = self.lines.number + 1
            cells, texts = self.next_record(self.usual_width)
            if not self.header.is_data(cells, line):
                continue
            problem = self.shape_problem(cells, line)
            if len(texts) > 1 and (problem or self.are_rows(texts)):
                raise self.unclosed_quote(line)
            cells += [""] * (self.width - len(cells))
            yield line, [cells[position] for position in self.header.positions.values()], problem, "\t".join(cells)

    def shape_problem(self, cells: list[str], line: int) -> str | None:
        count = len(cells)
        if count == self.usual_width == self.named_width:
            return None
        surplus = count - self.usual_width
        if not surplus and self.usually_ends_empty and "".join(cells[self.named_width :]).strip():
            surplus = count - self.named_width
        if 0 < surplus <= len(numbers := self.split_numbers(cells)):
            raise BadData(
                f"{self.lines.name} has {excerpt(numbers[0])} on line {line} without quotes, so its comma shifts the "
                "fields after it; save the file without thousands commas, or with quotes around such numbers."
            )
        # Surplus fields may be empty, unless an unquoted comma has pushed a value into a last column that is not used.
        pushed = count > max(self.width, self.usual_width) and self.usually_ends_empty and cells[self.width - 1].strip()
        if count >= self.named_width and not pushed and not "".join(cells[self.width :]).strip():
            return None
        return f"{count} field{'s' * (count != 1)} where {self.expected} {self.width}"

    def split_numbers(self, cells: Sequence[str]) -> list[str]:
        """Neighbouring cells that could be one number: 1,234.50 in any column, and 1,234 in a column of decimals."""
        if self.separator != ",":
            return []
        return [
            f"{left},{right}"
            for position, (left, right) in enumerate(pairwise(cells))
            if THOUSANDS.fullmatch(left)
            and HUNDREDS.fullmatch(right)
            and ("." in right or position in self.header.fraction_positions)
        ]

    def are_rows(self, texts: Sequence[str]) -> bool:
        """Whether the lines that a quoted value spans are whole rows, as between two stray quotes."""
        mark = re.escape(self.separator)
        well_quoted = re.compile(rf'(?<![^{mark}])"(?:[^"]|"")*"(?![^{mark}\n])')
        plain = (well_quoted.sub(lambda value: value[0].replace(self.separator, ""), text) for text in texts)
        rows = [text.split(self.separator) for text in plain]
        if self.header.figure_fields:
            width = min(self.named_width, self.usual_width)
            return sum(len(row) >= width and self.header.could_be_row(row) for row in rows) > 1
        return len(rows) > 2 and all(len(row) == self.width > 1 for row in rows)

    def next_record(self, width: int) -> tuple[list[str], list[str]]:
        """The cells of the next line and of as many more as its quotes span, and those lines."""
        texts = [first := next(self.lines, "")]
        if '"' not in first:
            return first.rstrip("\n").split(self.separator), texts
        if '\\"' in first:
            # A backslash is plain text. It escapes the quote only if the row otherwise has the wrong width.
            for spelling in (first, re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), first)):
                with suppress(csv.Error):
                    if len(cells := self.parse([spelling])) == width:
                        return cells, texts
        start = self.lines.number

        def record_lines() -> Iterator[str]:
            yield first
            # The empty text stands for the end of the file, so `texts` grows whenever a quote outlasts its line.
            for text in chain(self.lines, [""]):
                texts.append(text)
                yield text

        try:
            return self.parse(record_lines()), texts
        except csv.Error as error:
            if len(texts) > 1:
                raise self.unclosed_quote(start) from error
            return _first_rows([first.rstrip("\n")], self.separator)[0][0], texts

    def parse(self, texts: Iterable[str]) -> list[str]:
        return next(csv.reader(texts, delimiter=self.separator, skipinitialspace=True, strict=True))

    def unclosed_quote(self, line: int) -> BadData:
        return BadData(
            f"{self.lines.name} has a quote on line {line} that is not closed where its value ends, and would swallow "
            "the rows after it; remove the quote, or double it inside a quoted value."
        )
