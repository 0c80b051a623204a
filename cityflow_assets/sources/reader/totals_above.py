"""Finds totals rows that stand above the rows that they sum. That shows only once the whole table has been read."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Layout, excerpt
from cityflow_assets.sources.reader.table import among

SURE_LABEL = re.compile(r"(?i)(sub|grand)[- ]?totals?")  # No store or product has such a name.


@dataclass(frozen=True)
class _Labelled:
    line: int
    label: str
    figure: float
    lacks_date: bool
    sum_above: float  # Of the rows above it that have no label.
    rows_above: int
    labelled_above: float  # The sum of the labelled rows above it.

    def sums_rows_until(self, stop: "_Labelled") -> bool:
        """Labelled rows between the two may be subtotals or sales, so the sum is tried without them and with them."""
        plain = stop.sum_above - self.sum_above
        labelled = stop.labelled_above - self.labelled_above - self.figure
        return is_close(self.figure, plain) or is_close(self.figure, plain + labelled)


class TotalsAbove:
    """Keeps the labelled rows of one number column, and the running sum of its other rows."""

    def __init__(self, layout: Layout, table_name: str) -> None:
        self.layout, self.table_name = layout, table_name
        self.labelled: list[_Labelled] = []
        self.sum, self.rows, self.labelled_sum = 0.0, 0, 0.0

    def add(self, numbers: pa.Array, lines: pa.Array, labels: dict[int, str], lacks_date: pa.Array) -> None:
        labels = {row: label for row, label in labels.items() if numbers[row].as_py()}
        if not (labels or self.labelled):
            return
        others = pc.if_else(among(list(labels), len(numbers)), None, numbers.cast(pa.float64(), safe=False))
        sums = pc.cumulative_sum(others.fill_null(0), start=self.sum)
        counts = pc.cumulative_sum(others.is_valid().cast(pa.int64()), start=self.rows)
        for row, label in sorted(labels.items()):
            line, figure, lacks, above, count = (
                each[row].as_py() for each in (lines, numbers, lacks_date, sums, counts)
            )
            self.labelled.append(_Labelled(line, label, float(figure), lacks, above, count, self.labelled_sum))
            self.labelled_sum += float(figure)
        self.sum, self.rows = sums[-1].as_py(), counts[-1].as_py()

    def lines(self) -> set[int]:
        """The lines to skip. Refuses a table in which such a line could also be a sale."""
        end = _Labelled(0, "", 0, False, self.sum, self.rows, self.labelled_sum)
        by_label = defaultdict(list)
        for row, following in zip(self.labelled, [*self.labelled[1:], end], strict=False):
            if row.rows_above < self.rows:
                by_label[row.label].append((row, following))
        lines: set[int] = set()
        for label, rows in by_label.items():
            # A total covers the rows down to the next labelled one, to the next with its own label, or to the end.
            next_alike = [*(row for row, _ in rows[1:]), end]
            sizes = {
                row: stop.rows_above - row.rows_above
                for (row, following), alike in zip(rows, next_alike, strict=True)
                for stop in (following, alike, end)
                if row.sums_rows_until(stop)
            }
            # Among many sales of a product named Total, a few equal the rows below them by chance.
            if len(sizes) <= len(rows) / 2 or max(sizes.values()) < 2:
                continue
            sure = {row.line for row in sizes if row.lacks_date or SURE_LABEL.fullmatch(label)}
            unsure = {row.line for row in sizes} - sure
            if unsure and not self.layout.dated_totals:
                raise counted_twice(self.table_name, min(unsure), label, "below", self.layout)
            lines |= sure | unsure if self.layout.dated_totals == "skip" else sure
        return lines


def is_close(figure: float, total: float) -> bool:
    """Equal but for the rounding of the rows or of the total."""
    return math.isclose(figure, total, rel_tol=1e-4, abs_tol=0.011)


def counted_twice(table_name: str, line: int, label: str, side: str, layout: Layout) -> BadData:
    remedy = f'Set dated_totals = "skip" or "keep" {layout.settings_place}' if layout.settings_place else "Remove it"
    sign = f"is labelled {excerpt(label)}" if label else "has a gap"
    return BadData(
        f"In {table_name}, line {line} could be data, but {sign} and is the sum of the rows {side}, "
        f"which it would count twice. {remedy}."
    )
