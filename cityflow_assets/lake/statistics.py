"""A file's statistics, by which a Delta reader skips it. They come from its Parquet footer."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from cityflow_assets.lake.types import file_type, is_enum

RANGED = ("byte", "short", "integer", "long", "date", "timestamp_ntz", "timestamp")
"""Readers compare these exactly. A bound for a decimal, a float or free text could make one skip a row."""


def statistics(footer: Any, types: Mapping[str, str]) -> str:
    """As the JSON of a Delta log. What is not known for every row group is left out."""
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    least, greatest, nulls = {}, {}, {}
    for index in range(footer.num_columns):
        column = footer.schema.column(index)
        if column.path != column.name or not (type := types.get(column.name)):
            continue
        chunks = [(group.column(index).statistics, group.num_rows) for group in groups]
        if not all(chunk is not None and chunk.has_null_count for chunk, _ in chunks):
            continue
        nulls[column.name] = sum(chunk.null_count for chunk, _ in chunks)
        filled, kind = [chunk for chunk, rows in chunks if chunk.null_count < rows], file_type(type).delta
        if filled and (kind in RANGED or is_enum(type)) and all(chunk.has_min_max for chunk in filled):
            with suppress(OverflowError, ValueError):  # A date outside the years 1 to 9999, such as infinity.
                low, high = min(chunk.min for chunk in filled), max(chunk.max for chunk in filled)
                least[column.name], greatest[column.name] = _bounds(low, high, kind)
    return json.dumps({"numRecords": footer.num_rows, "minValues": least, "maxValues": greatest, "nullCount": nulls})


def _bounds(low: Any, high: Any, kind: str) -> tuple[Any, Any]:
    if kind == "date":
        return low.isoformat(), high.isoformat()
    if kind.startswith("timestamp"):
        # Delta keeps milliseconds, so the upper bound is rounded up.
        zone = "Z" if kind == "timestamp" else ""
        ends = (low, high + timedelta(microseconds=999))
        low, high = (each.replace(tzinfo=None).isoformat(timespec="milliseconds") + zone for each in ends)
    return low, high
