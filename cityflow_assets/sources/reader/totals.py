"""Tells a totals row from data. A label is not enough, as a store may be named Total: it must add up."""

import math
from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.sources.reader.layout import Field

LABEL = r"(?i)^((grand|sub)[- ]?)?(totals?|totale|totaal|sum|summe|soma|gesamt\w*)\b|\btotals?:?$"
MISMATCH = "looks like a totals row, but is not the sum of the rows above"


class Totals:
    """Follows one table's batches, keeping the sum of each number column."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.numbers = [field.name for field in fields if field.is_number]
        self.overall = dict.fromkeys(self.numbers, 0.0)
        self.since_subtotal = dict.fromkeys(self.numbers, 0.0)
        self.rows = 0

    def find(
        self, cells: dict[str, pa.Array], values: dict[str, pa.Array], count: int, is_last: bool
    ) -> tuple[list[int], list[int]]:
        """The batch's totals rows, and the rows that look like one but do not add up."""
        totals: list[int] = []
        mismatched: list[int] = []
        summed = 0
        for row, labelled, has_gap in self.suspects(cells, values, count, is_last):
            self.add(values, summed, row)
            summed = row
            figures = {
                name: float(n) for name in self.numbers if (n := values[name][row].as_py()) is not None
            }
            adds_up = any(self.is_sum(name, figure) for name, figure in figures.items())
            if labelled:
                is_total = self.rows > 0 and (adds_up or (has_gap and not self.numbers))
            else:
                texts = (values[field.name][row].is_valid for field in self.fields if not field.is_number)
                is_total = self.rows > 1 and adds_up and has_gap and not any(texts)
            if is_total:
                totals.append(row)
                summed = row + 1
                self.since_subtotal = dict.fromkeys(self.numbers, 0.0)
            elif labelled and has_gap and figures and is_last and row == count - 1:
                mismatched.append(row)
        if not is_last:
            self.add(values, summed, count)
        return totals, mismatched

    def suspects(
        self, cells: dict[str, pa.Array], values: dict[str, pa.Array], count: int, is_last: bool
    ) -> list[tuple[int, bool, bool]]:
        """Undated rows that end the table, or have a label and a gap in a column that is mostly filled."""
        dates = [values[field.name] for field in self.fields if field.is_date]
        # A short last batch says little about which columns are mostly filled.
        most = max(count // 2, 1)
        gaps = [pc.is_null(column) for column in values.values() if 0 < column.null_count <= most]
        if not (gaps or is_last) or not all(column.null_count for column in dates):
            return []
        has_gap = reduce(pc.or_, gaps, pa.repeat(False, count))
        ends_table = pc.equal(pa.arange(0, count), count - 1 if is_last else -1)
        rows = pc.indices_nonzero(reduce(pc.and_, map(pc.is_null, dates), pc.or_(has_gap, ends_table)))
        texts = (column.take(rows) for column in cells.values() if column.type == pa.string())
        labels = (pc.match_substring_regex(pc.utf8_trim_whitespace(text), LABEL) for text in texts)
        labelled = reduce(pc.or_kleene, labels, pa.repeat(False, len(rows))).fill_null(False)
        keep = pc.or_(labelled, ends_table.take(rows))
        columns = (column.filter(keep).to_pylist() for column in (rows, labelled, has_gap.take(rows)))
        return list(zip(*columns, strict=True))

    def add(self, values: dict[str, pa.Array], start: int, end: int) -> None:
        self.rows += end - start
        for name in self.numbers:
            amount = float(pc.sum(values[name][start:end], min_count=0).as_py())
            self.overall[name] += amount
            self.since_subtotal[name] += amount

    def is_sum(self, name: str, figure: float) -> bool:
        """Equal but for the rounding of the rows or of the total."""
        sums = (self.overall[name], self.since_subtotal[name])
        return any(
            math.isclose(figure, total, rel_tol=1e-4, abs_tol=0.011) for total in sums if total or not figure
        )
