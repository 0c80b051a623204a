"""Finds totals rows. A store may be named Total, so a row is one only if its figure is also the sum of other rows."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.layout import Field, Layout, OpenLayout, excerpt
from cityflow_assets.reader.table import TextBatch, among

SURE_LABEL = re.compile(r"(?i)(sub|grand)[- ]?totals?")  # No store or product has such a name.
LABEL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|soma|gesamt\w*)\b|\btotals?:?\s*$"
SUBTOTAL = r"(?i)(^sub[- ]?|\S )total:?$"
# Finds a label in any cell of a row, even in a column that is not read. LABEL_WORD is a faster first test.
LABELLED_ROW = (
    r'(?i)(?:^|[,;\t|])[ "]*(?P<label>(?:[\pL\d ]+[- ]|sub|grand)?totals?(?: sales| amount| (?:for |\()[^,;\t|"]+)?'
    r'|totale|totaal|sum|summe|gesamt\w*)[:" ]*(?:$|[,;\t|])'
)
LABEL_WORD = r"(?i)totaa?l|gesamt|\bsum(me)?\b"
MISMATCH = "looks like a totals row, but is not the sum of the rows above"

Columns = dict[str, pa.Array]
# A "break" is data that adds up too early to be a total. Like a total, it starts the next subtotal.
Verdict = Literal["total", "mismatch", "break", "data"]


class _Labelled(NamedTuple):
    """A row that may be the total of rows below it, and what stands above it in one number column."""

    line: int
    label: str
    figure: float
    lacks_date: bool
    rows_above: int  # Those that have no label.
    sum_above: float
    labelled_above: float  # The sum of the labelled rows.

    def sums_rows_until(self, stop: "_Labelled") -> bool:
        """Labelled rows between the two may be subtotals or sales, so the sum is tried without them and with them."""
        plain = stop.sum_above - self.sum_above
        labelled = stop.labelled_above - self.labelled_above - self.figure
        return _is_close(self.figure, plain) or _is_close(self.figure, plain + labelled)


class _Sums:
    """The running sums of one number column."""

    def __init__(self) -> None:
        self.overall = self.since_subtotal = self.of_plain = self.of_labelled = 0.0
        self.plain_rows = 0
        self.labelled: list[_Labelled] = []

    def add(self, numbers: pa.Array, is_labelled: bool) -> None:
        amount = float(pc.sum(numbers, min_count=0).as_py())
        self.overall += amount
        self.since_subtotal += amount
        if not (is_labelled and amount):
            self.of_plain += amount
            self.plain_rows += len(numbers) - numbers.null_count

    def note(self, line: int, label: str, figure: float, lacks_date: bool) -> None:
        above = (self.plain_rows, self.of_plain, self.of_labelled)
        self.labelled.append(_Labelled(line, label, figure, lacks_date, *above))
        self.of_labelled += figure

    def have(self, figure: float) -> bool:
        return _is_close(figure, self.overall) or _is_close(figure, self.since_subtotal)

    def totals_above(self) -> list[_Labelled]:
        """Each covers the rows down to the next labelled one, to the next with its own label, or to the end."""
        end = _Labelled(0, "", 0, False, self.plain_rows, self.of_plain, self.of_labelled)
        by_label, totals = defaultdict(list), list[_Labelled]()
        for row, following in zip(self.labelled, [*self.labelled[1:], end], strict=False):
            if row.rows_above < end.rows_above:
                by_label[row.label].append((row, following))
        for rows in by_label.values():
            next_alike = [*(row for row, _ in rows[1:]), end]
            sizes = {
                row: stop.rows_above - row.rows_above
                for (row, following), alike in zip(rows, next_alike, strict=True)
                for stop in (following, alike, end)
                if row.sums_rows_until(stop)
            }
            # Among many sales of a product named Total, a few equal the rows below them by chance.
            if len(sizes) > len(rows) / 2 and max(sizes.values()) > 1:
                totals += sizes
        return totals


class Totals:
    """Walks one table from each row that stands out to the next, and sums the rows between them."""

    def __init__(self, fields: Sequence[Field], layout: Layout, table_name: str, lines_above: set[int]) -> None:
        self.layout, self.table_name = layout, table_name
        self.lines_above = lines_above  # The totals above their rows that earlier passes over the file found.
        self.sums = {field.name: _Sums() for field in fields if field.is_number}
        self.dates = [field.name for field in fields if field.is_date]
        self.texts = [field.name for field in fields if field.type == "VARCHAR"]
        self.rows = 0
        self.sums_lack_rows = False
        self.skipped_labels: set[str] = set()

    def find(self, batch: TextBatch, values: Columns, is_last: bool) -> tuple[list[int], list[int]]:
        """The batch's totals rows, and the rows that look like one but do not add up."""
        labels = _labels(batch) if self.sums else {}
        if not isinstance(self.layout, OpenLayout):
            return self.walk(batch, values, labels, is_last)
        # Where any row may be meant as data, only one that has a label and a gap, and adds up, is in question.
        totals = [] if self.layout.totals_rows == "keep" else self.walk(batch, values, {}, is_last)[0]
        totals = [row for row in totals if row in labels and not all(each[row].is_valid for each in values.values())]
        if totals and not self.layout.totals_rows:
            raise BadData(
                f"In {self.table_name}, line {batch.lines[totals[0]]} is labelled {excerpt(labels[totals[0]])} and is "
                f"the sum of the rows above; {self.layout.how_to_set('totals_rows', ['skip', 'keep'])}."
            )
        return totals, []

    def walk(
        self, batch: TextBatch, values: Columns, labels: dict[int, str], is_last: bool
    ) -> tuple[list[int], list[int]]:
        last = len(batch.lines) - 1
        # A first or last row that is the only one without an id or a name stands out too. Its label is empty.
        ends = [0] * (not self.rows) + [last] * is_last if not (batch.match.export or self.layout.is_open) else []
        lone_gaps = [values[name] for name in self.texts if values[name].null_count == 1]
        odd = [row for row in ends if any(not column[row].is_valid for column in lone_gaps)]
        known = set(pc.indices_nonzero(pc.is_in(batch.lines, pa.array(self.lines_above, pa.int64()))).to_pylist())
        undated = self.undated_suspects(batch, values, is_last)
        rows: dict[Verdict, list[int]] = defaultdict(list)
        summed = 0
        for row in sorted({*labels, *odd, *known, *undated}):
            self.add(values, summed, row)
            summed, line, label = row + 1, batch.lines[row].as_py(), labels.get(row, "")
            figures = {name: float(values[name][row].as_py()) for name in self.sums if values[name][row].is_valid}
            is_dated = any(values[name][row].is_valid for name in self.dates)
            is_end = is_last and row == last
            verdict: Verdict = "total" if row in known else "data"
            if row in undated and row not in known:
                verdict = self.undated_verdict(values, row, figures, is_end, *undated[row])
            elif is_dated and (label or is_end) and row not in known:
                verdict = self.dated_verdict(line, label, figures)
            rows[verdict].append(row)
            may_be_above = bool(label) or (row in odd and not row)
            for name in (name for name, figure in figures.items() if figure and may_be_above and verdict != "total"):
                self.sums[name].note(line, label, figures[name], lacks_date=bool(self.dates) and not is_dated)
            if verdict in ("data", "break"):
                self.add(values, row, row + 1, may_be_above)
            for sums in self.sums.values() if verdict in ("total", "break") else ():
                sums.since_subtotal = 0
        self.add(values, summed, last + 1)
        return rows["total"], rows["mismatch"]

    def add(self, values: Columns, start: int, end: int, is_labelled: bool = False) -> None:
        self.rows += end - start
        for name, sums in self.sums.items():
            sums.add(numbers := values[name][start:end], is_labelled)
            self.sums_lack_rows |= numbers.null_count > 0

    def dated_verdict(self, line: int, label: str, figures: dict[str, float]) -> Verdict:
        """Refuses a row that adds up but could be a sale, as of a product named Total."""
        if self.layout.dated_totals == "keep":
            return "data"
        adds_up = any(figure and self.sums[name].have(figure) for name, figure in figures.items())
        if adds_up and self.layout.dated_totals == "skip" and (label or self.rows > 1):
            self.skipped_labels.add(label)
        if SURE_LABEL.fullmatch(label) or label in self.skipped_labels:
            return "total" if adds_up else "mismatch"
        if adds_up and self.rows > 1:
            raise self.counted_twice(line, label, "above")
        return "break" if adds_up else "data"

    def undated_verdict(
        self, values: Columns, row: int, figures: dict[str, float], is_end: bool, labelled: bool, has_gap: bool
    ) -> Verdict:
        matches = [self.sums[name].have(figure) for name, figure in figures.items()]
        adds_up = (any(matches) and (has_gap or all(matches))) or (labelled and has_gap and not self.sums)
        if not (adds_up or is_end) or not self.has_shape_of_totals(values, row, labelled, has_gap):
            return "data"
        if adds_up:
            return "total"
        return "mismatch" if labelled and figures and (has_gap or self.sums_lack_rows) else "data"

    def undated_suspects(self, batch: TextBatch, values: Columns, is_last: bool) -> dict[int, tuple[bool, bool]]:
        """Rows that end the table, name a subtotal, or have a label and a gap: whether each has a label, and a gap."""
        count, dates = len(batch.lines), [values[name] for name in self.dates]
        if not all(column.null_count for column in dates):
            return {}
        gaps = [pc.is_null(column) for column in values.values() if 0 < column.null_count <= (count + 1) // 2]
        has_gap = reduce(pc.or_, gaps, pa.repeat(False, count))
        ends_table = among(self.last_rows(values, count) if is_last else [], count)
        # In a table with dates, a subtotal's empty date is a gap, so only other tables need this search.
        subtotals = (pc.match_substring_regex(values[name], SUBTOTAL) for name in self.texts if not dates)
        stands_out = reduce(pc.or_kleene, subtotals, pc.or_(has_gap, ends_table)).fill_null(False)
        rows = pc.indices_nonzero(reduce(pc.and_, map(pc.is_null, dates), stands_out))
        labels = (pc.match_substring_regex(column.take(rows), LABEL) for column in batch.cells.values())
        labelled = reduce(pc.or_kleene, labels).fill_null(False)
        keep = pc.or_(labelled, ends_table.take(rows))
        columns = (column.filter(keep).to_pylist() for column in (rows, labelled, has_gap.take(rows)))
        return {row: (label, gap) for row, label, gap in zip(*columns, strict=True)}

    def last_rows(self, values: Columns, count: int) -> list[int]:
        """The last row, and the last with a number, as a footer such as "Printed on Monday" may follow it."""
        with_figures = (pc.max(pc.indices_nonzero(pc.is_valid(values[name]))).as_py() for name in self.sums)
        return [max(filter(None, with_figures), default=count - 1), count - 1]

    def has_shape_of_totals(self, values: Columns, row: int, labelled: bool, has_gap: bool) -> bool:
        texts = {name: text for name in self.texts if (text := values[name][row].as_py())}
        if not labelled:
            return self.rows > 1 and has_gap and not texts
        # A row without a gap is data if it has an id of its own, or if its label is a name that other rows have.
        return self.rows > 0 and (
            has_gap
            or not any(
                text in values[name][:row].unique().to_pylist() if re.search(LABEL, text) else re.search(r"\d", text)
                for name, text in texts.items()
                if not re.fullmatch(r"(?i)sub[- ]?total:?", text)
            )
        )

    def settle(self) -> bool:
        """False if totals were found above their rows. They were taken for data, so the file must be read again."""
        found = set()
        for row in (row for sums in self.sums.values() for row in sums.totals_above()):
            if row.lacks_date or SURE_LABEL.fullmatch(row.label) or self.layout.dated_totals == "skip":
                found.add(row.line)
            elif not self.layout.dated_totals:
                raise self.counted_twice(row.line, row.label, "below")
        self.lines_above |= found
        return not found

    def counted_twice(self, line: int, label: str, side: str) -> BadData:
        sign = f"is labelled {excerpt(label)}" if label else "has a gap"
        return BadData(
            f"In {self.table_name}, line {line} could be data, but {sign} and is the sum of the rows {side}, which it "
            f"would count twice; {self.layout.how_to_set('dated_totals', ['skip', 'keep']) or 'remove it'}."
        )


def _is_close(figure: float, total: float) -> bool:
    """Equal but for the rounding of the rows or of the total."""
    return math.isclose(figure, total, rel_tol=1e-4, abs_tol=0.011)


def _labels(batch: TextBatch) -> dict[int, str]:
    """By row, a label such as "Day total" in any of its cells."""
    if batch.whole_rows is None:
        return {}
    if not (rows := pc.indices_nonzero(pc.match_substring_regex(batch.whole_rows, LABEL_WORD))):
        return {}  # Compiling the next pattern takes as long as reading a small file.
    found = pc.extract_regex(batch.whole_rows.take(rows), LABELLED_ROW).to_pylist()
    return {row: each["label"] for row, each in zip(rows.to_pylist(), found, strict=True) if each}
