"""Signs that a table's cells may not be what they are read as. Each refuses the table, and says how to settle it."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.columns import column_reader
from cityflow_assets.reader.layout import Field, Layout, excerpt, header_key, listed
from cityflow_assets.reader.table import SAMPLE_ROWS, SourceTable, TextBatch

# What UTF-8 looks like in Windows-1252: an accented letter, a sign or two letters of another script.
_TRAIL = "[\xa1-\xbf\u0152-\u0192\u02c6\u02dc\u2013-\u2122]"
GARBLED = f"[a-z]Ã|[ÂÃÄÅ]{_TRAIL}|â{_TRAIL}{{2}}|([Î-ð]{_TRAIL}+){{2}}"


class Rivals:
    """Two headers that could hold the same field, such as Amount and Total. Their values must agree."""

    def __init__(self, field: Field, layout: Layout, headers: tuple[str, str], is_sparse: bool) -> None:
        self.field, self.layout, self.headers, self.is_sparse = field, layout, headers, is_sparse
        self.difference = self.gap = ""
        self.first_has_values = False
        self.pairs: list[pa.Table] = []

    def compare(self, first: pa.Array, second: pa.Array, lines: pa.Array) -> None:
        if self.field.name == self.layout.date_field:
            first, second = (values.cast(pa.date32(), safe=False) for values in (first, second))

        def example(rows: pa.Array) -> str:
            if (row := pc.index(rows, True).as_py()) < 0:
                return ""
            values = (excerpt(str(each[row])) if each[row].is_valid else "nothing" for each in (first, second))
            return f"line {lines[row]} has {' and '.join(values)}"

        self.first_has_values |= first.null_count < len(first)
        self.difference = self.difference or example(pc.not_equal(first, second))
        if not self.is_sparse:
            self.gap = self.gap or example(pc.and_(pc.is_null(first), pc.is_valid(second)))
        if self.field.type == "VARCHAR":
            self.pairs.append(_distinct(pa.table({"first": first, "second": second}).drop_null()))

    def settle(self, table_name: str) -> None:
        """Refuses the table unless either header gives the same figures."""
        cause = (self.first_has_values and self.gap) or (not self.are_two_names() and self.difference)
        if not cause:
            return
        first, second = self.headers
        remedy = "remove or rename one"
        if self.layout.columns_place:
            remedy = f"choose with {self.layout.header_setting(self.field, first)}, or the same for {excerpt(second)}"
        raise BadData(
            f"In {table_name}, {excerpt(first)} and {excerpt(second)} could each be {self.field.name}, "
            f"but {cause}; {remedy}."
        )

    def are_two_names(self) -> bool:
        """Whether they pair off one to one, as stores' names and ids do."""
        if not self.pairs:
            return False
        pairs = _distinct(pa.concat_tables(self.pairs))
        return all(pc.count_distinct(column).as_py() == len(pairs) for column in pairs.columns)


def _distinct(pairs: pa.Table) -> pa.Table:
    return pairs.group_by(pairs.column_names, use_threads=False).aggregate([])


def refuse_quantities(table: SourceTable, batch: TextBatch, values: dict[str, pa.Array], layout: Layout) -> None:
    """Refuses an `Amount` column whose first rows hold how many were sold, and not what they cost."""
    for header, other in batch.match.prices.items():
        field = batch.match.fields[header]
        prices, _ = column_reader(field, layout, table.favours_point).read(batch.cells[other][:SAMPLE_ROWS])
        sample = (column[:SAMPLE_ROWS].to_pylist() for column in (values[field.name], prices, batch.lines))
        rows = list(filter(all, zip(*sample, strict=True)))
        counts = [(amount, price, line) for amount, price, line in rows if _is_count(abs(amount), abs(price))]
        if not counts or len(counts) < len(rows) / 2:
            continue
        amount, price, line = counts[0]
        remedy = f"set {layout.header_setting(field, header)}" if layout.columns_place else f"remove {excerpt(other)}"
        raise BadData(
            f"In {table.name}, {excerpt(header)} could be money or a quantity sold at {excerpt(other)}, so line {line} "
            f"is worth '{amount:.2f}' or '{amount * price:.2f}'. If it is money, {remedy}. "
            f"If it is a quantity, rename it Quantity, and put quantity times price under {excerpt(header)}."
        )


def _is_count(amount: Decimal, price: Decimal) -> bool:
    """Money would be a multiple of the price, or near one after tax or a discount, and would then have cents too."""
    is_whole = amount % 1 == 0
    return amount % price != 0 and (amount < price / 2 or (is_whole and (amount < price or price % 1 != 0)))


def refuse_garbled(table: SourceTable, batch: TextBatch) -> None:
    """Refuses UTF-8 inside a Windows-1252 file. Café would be read as CafÃ©, and counted as another name."""
    for cells in (batch.cells[header] for header in batch.match.fields if table.encoding == "cp1252"):
        if pc.all(pc.string_is_ascii(cells)).as_py():
            continue
        if (row := pc.index(pc.match_substring_regex(cells, GARBLED), True).as_py()) >= 0:
            raise BadData(
                f"{table.name} mixes UTF-8 with another text encoding, so line {batch.lines[row]} reads "
                f"{excerpt(cells[row].as_py())}; save all of it in one encoding."
            )


def unread_dates(table: SourceTable, headers: list[str], layout: Layout) -> BadData:
    field = next(field for field in layout.fields if field.name == layout.date_field)
    remedy = f"Set {layout.header_setting(field, headers[0] if len(headers) == 1 else 'HEADER')}"
    if not header_key(headers[0]):
        remedy = f"Give that column the header {field.name}"
    return BadData(
        f"{table.name} has no column that is known to be the date, but has dates under {listed(headers)}. "
        f"{remedy}, or, to file all its rows under one day, ignore_other_dates = true {layout.settings_place}."
    )
