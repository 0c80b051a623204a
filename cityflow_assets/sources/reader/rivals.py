"""Two headers that could hold the same field, such as Amount and Total. Their values must agree."""

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Field, Layout, excerpt


class Rivals:
    """Compares the values under a field's first header with those under another."""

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
