"""An export with a line for each item may repeat its `Order Total` on every line. Only the first is counted."""

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.sources.reader.layout import NOT_COUNTED, Field, Layout, header_key
from cityflow_assets.sources.reader.table import NO_TEXT, TextBatch


class RepeatedTotals:
    """Remembers one table's rows. A header `X Total` is the total of the rows that share the field `x_id`."""

    def __init__(self, layout: Layout) -> None:
        self.fields = () if layout.is_open else layout.fields
        self.seen: set[str] = set()

    def find(self, field: Field, batch: TextBatch, values: dict[str, pa.Array], problems: pa.Array) -> pa.Array | None:
        """Why each row is not counted, if an earlier one has the same value in every field."""
        headers = batch.match.headers.get(field.name, [])
        things = (each.name.removesuffix("_id") for each in self.fields if each.name.endswith("_id"))
        thing = next((each for each in things if headers and all(_is_total_of(each, one) for one in headers)), None)
        # With a second number column, leaving the line out would lose that number too.
        if not thing or sum(each.is_number for each in self.fields) > 1:
            return None
        texts = (values[each.name].cast(pa.string()).fill_null("") for each in self.fields)
        counts = pc.and_(pc.is_null(problems), pc.and_(values[f"{thing}_id"].is_valid(), values[field.name].is_valid()))
        repeats = []
        for row in pc.if_else(counts, pc.binary_join_element_wise(*texts, "\t"), NO_TEXT).to_pylist():
            repeats.append(row is not None and row in self.seen)
            self.seen.add(row)
        return pc.if_else(pa.array(repeats, pa.bool_()), f"{NOT_COUNTED}a further line of its {thing}", NO_TEXT)


def _is_total_of(thing: str, header: str) -> bool:
    return header_key(header).startswith(header_key(f"{thing} total"))
