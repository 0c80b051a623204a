"""Finds totals rows. A store may be named Total, so a row is one only if its figure is also the sum of other rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Field, Layout, OpenLayout, excerpt
from cityflow_assets.sources.reader.table import TextBatch, among
from cityflow_assets.sources.reader.totals_above import SURE_LABEL, TotalsAbove, counted_twice, is_close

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


class Totals:
    """Keeps the running sum of each number column of one table, to compare rows with."""

    def __init__(self, fields: Sequence[Field], layout: Layout, table_name: str, lines_above: set[int]) -> None:
        self.layout, self.table_name = layout, table_name
        self.lines_above = lines_above  # The totals above their rows that earlier passes over the file found.
        self.numbers = [field.name for field in fields if field.is_number]
        self.dates = [field.name for field in fields if field.is_date]
        self.texts = [field.name for field in fields if field.type == "VARCHAR"]
        self.overall: dict[str, float] = defaultdict(float)
        self.since_subtotal: dict[str, float] = defaultdict(float)
        self.rows = 0
        self.sums_lack_rows = False
        self.skipped_labels: set[str] = set()
        self.above = {name: TotalsAbove(layout, table_name) for name in self.numbers}

    def find(self, batch: TextBatch, values: Columns, is_last: bool) -> tuple[list[int], list[int]]:
        """The batch's totals rows, and the rows that look like one but do not add up.

        A total above its rows is only recorded here. `settle` finds it, and the next pass over the file returns it.
        """
        labels = _labels(batch) if self.numbers else {}
        if isinstance(self.layout, OpenLayout):
            return self.find_plain(batch, values, labels, is_last, self.layout.totals_rows), []
        count = len(batch.lines)
        has_lone_gap = any(values[name].null_count == 1 and not values[name][0].is_valid for name in self.texts)
        odd_start = {0: ""} if has_lone_gap and not self.rows and not batch.match.export else {}
        known = pc.indices_nonzero(pc.is_in(batch.lines, pa.array(self.lines_above, pa.int64()))).to_pylist()
        totals, mismatched = self.find_below(batch, values, labels, known, is_last)
        lacks_date = [pc.is_null(values[name]) for name in self.dates] or [pa.repeat(False, count)]
        for name, above in self.above.items():
            numbers = pc.if_else(among(totals, count), None, values[name]) if totals else values[name]
            above.add(numbers, batch.lines, odd_start | labels, reduce(pc.and_, lacks_date))
        return totals, mismatched

    def find_plain(
        self, batch: TextBatch, values: Columns, labels: dict[int, str], is_last: bool, choice: str | None
    ) -> list[int]:
        """Where any row may be meant as data, only one that has a label and a gap, and adds up, is in question."""
        below, _ = ([], []) if choice == "keep" else self.find_below(batch, values, {}, [], is_last)
        rows = [row for row in below if row in labels and not all(each[row].is_valid for each in values.values())]
        if rows and not choice:
            raise BadData(
                f"In {self.table_name}, line {batch.lines[rows[0]]} is labelled {excerpt(labels[rows[0]])} and is the "
                f"sum of the rows above; {self.layout.how_to_set('totals_rows', ['skip', 'keep'])}."
            )
        return rows

    def find_below(
        self, batch: TextBatch, values: Columns, labels: dict[int, str], known: list[int], is_last: bool
    ) -> tuple[list[int], list[int]]:
        """Finds the totals that stand below their rows. `known` are those that stand above theirs."""
        totals = list(known)
        mismatched: list[int] = []
        summed, count = 0, len(batch.lines)
        undated = {row: marks for row, *marks in self.suspects(batch.cells, values, count, is_last)}
        dated = self.dated_labels(batch, values, labels, is_last)
        for row in sorted({*undated, *dated, *known}):
            self.add(values, summed, row)
            summed = row
            if row in known:
                summed = row + 1
                self.since_subtotal.clear()
                continue
            figures = {name: values[name][row].as_py() for name in self.numbers if values[name][row].is_valid}
            matches = [self.is_sum(name, float(figure)) for name, figure in figures.items()]
            if row in dated:
                adds_up = any(match and figure for match, figure in zip(matches, figures.values(), strict=True))
                if self.is_dated_total(dated[row], adds_up, batch.lines[row].as_py()):
                    (totals if adds_up else mismatched).append(row)
                elif adds_up:
                    self.add(values, row, row + 1)
                else:
                    continue
                summed = row + 1
                if adds_up:
                    self.since_subtotal.clear()
                continue
            labelled, has_gap = undated[row]
            adds_up = (any(matches) and (has_gap or all(matches))) or (labelled and has_gap and not self.numbers)
            ends_table = is_last and row == count - 1
            if not (adds_up or ends_table) or not self.has_shape_of_totals(values, row, labelled, has_gap):
                continue
            if adds_up:
                totals.append(row)
                summed = row + 1
                self.since_subtotal.clear()
            elif labelled and figures and (has_gap or self.sums_lack_rows):
                mismatched.append(row)
        self.add(values, summed, count)
        return totals, mismatched

    def dated_labels(self, batch: TextBatch, values: Columns, labels: dict[int, str], is_last: bool) -> dict[int, str]:
        """The label of each dated row. If only the last row lacks an id or a name, it gets an empty label."""
        if not (self.dates and self.numbers) or self.layout.dated_totals == "keep" or self.layout.is_open:
            return {}
        is_dated = reduce(pc.or_, (pc.is_valid(values[name]) for name in self.dates))
        has_lone_gap = any(values[name].null_count == 1 and not values[name][-1].is_valid for name in self.texts)
        is_odd_end = is_last and has_lone_gap and is_dated[-1].as_py() and not batch.match.export
        dated = {row: label for row, label in labels.items() if is_dated[row].as_py()}
        return {len(is_dated) - 1: ""} | dated if is_odd_end else dated

    def is_dated_total(self, label: str, adds_up: bool, line: int) -> bool:
        """Whether to leave the row out. Refuses one that adds up but could be a sale, as of a product named Total."""
        if adds_up and self.layout.dated_totals == "skip" and (label or self.rows > 1):
            self.skipped_labels.add(label)
        if SURE_LABEL.fullmatch(label) or label in self.skipped_labels:
            return True
        if adds_up and self.rows > 1:
            raise counted_twice(self.table_name, line, label, "above", self.layout)
        return False

    def suspects(self, cells: Columns, values: Columns, count: int, is_last: bool) -> list[tuple]:
        """Undated rows that end the table, name a subtotal, or have a label and a gap in a mostly filled column."""
        gaps = [pc.is_null(column) for column in values.values() if 0 < column.null_count <= (count + 1) // 2]
        dates = [values[name] for name in self.dates]
        if not all(column.null_count for column in dates):
            return []
        nowhere = pa.repeat(False, count)
        has_gap = reduce(pc.or_, gaps, nowhere)
        ends_table = self.last_rows(values, count) if is_last else nowhere
        # In a table with dates, a subtotal's empty date is a gap, so only other tables need this search.
        subtotals = (pc.match_substring_regex(values[name], SUBTOTAL) for name in self.texts if not dates)
        stands_out = reduce(pc.or_kleene, subtotals, pc.or_(has_gap, ends_table)).fill_null(False)
        rows = pc.indices_nonzero(reduce(pc.and_, map(pc.is_null, dates), stands_out))
        labels = (pc.match_substring_regex(column.take(rows), LABEL) for column in cells.values())
        labelled = reduce(pc.or_kleene, labels).fill_null(False)
        keep = pc.or_(labelled, ends_table.take(rows))
        columns = (column.filter(keep).to_pylist() for column in (rows, labelled, has_gap.take(rows)))
        return list(zip(*columns, strict=True))

    def last_rows(self, values: Columns, count: int) -> pa.Array:
        """Marks the last row, and the last with a number, as a footer such as "Printed on Monday" may follow it."""
        with_figures = (pc.max(pc.indices_nonzero(pc.is_valid(values[name]))).as_py() for name in self.numbers)
        last_figure = max(filter(None, with_figures), default=count - 1)
        return among([last_figure, count - 1], count)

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

    def add(self, values: Columns, start: int, end: int) -> None:
        self.rows += end - start
        for name in self.numbers:
            column = values[name][start:end]
            amount = float(pc.sum(column, min_count=0).as_py())
            self.overall[name] += amount
            self.since_subtotal[name] += amount
            self.sums_lack_rows |= column.null_count > 0

    def is_sum(self, name: str, figure: float) -> bool:
        return is_close(figure, self.overall[name]) or is_close(figure, self.since_subtotal[name])

    def settle(self) -> bool:
        """False if totals were found above their rows. They were taken for data, so the file must be read again."""
        found = {line for above in self.above.values() for line in above.lines()}
        self.lines_above |= found
        return not found


def _labels(batch: TextBatch) -> dict[int, str]:
    """By row, a label such as "Day total" in any of its cells."""
    if batch.whole_rows is None:
        return {}
    rows = pc.indices_nonzero(pc.match_substring_regex(batch.whole_rows, LABEL_WORD))
    found = pc.extract_regex(batch.whole_rows.take(rows), LABELLED_ROW).to_pylist()
    return {row: each["label"] for row, each in zip(rows.to_pylist(), found, strict=True) if each}
