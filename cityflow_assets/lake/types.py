"""DuckDB's types, and a file's statistics, as Delta Lake has them. CityFlow's own readers cast each column back."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from cityflow_assets.core.query import parser, quoted

DELTA_NAMES = {
    "BOOLEAN": "boolean",
    "TINYINT": "byte",
    "SMALLINT": "short",
    "INTEGER": "integer",
    "BIGINT": "long",
    "FLOAT": "float",
    "DOUBLE": "double",
    "VARCHAR": "string",
    "BLOB": "binary",
    "DATE": "date",
    "TIMESTAMP": "timestamp_ntz",
    "TIMESTAMP WITH TIME ZONE": "timestamp",
}
WIDENED = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "HUGEINT": "DECIMAL(38,0)",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
}
RANGED = ("byte", "short", "integer", "long", "date", "timestamp_ntz", "timestamp")
"""Readers compare these exactly. A bound for a decimal, a float or free text could make one skip a row."""
TEXT_BEFORE_FORMAT_3 = re.compile(r"\b(ENUM|U?HUGEINT|BIGNUM|BIT|UUID|INTERVAL|TIME WITH TIME ZONE|UNION)\b")


class FileType(NamedTuple):
    sql: str
    delta: Any
    """As in the JSON of a Delta schema."""


@cache
def file_type(type: str) -> FileType:
    """The type under which a column is stored. One that Delta lacks is widened, or else kept as text."""
    with parser() as db:
        return _file_type(db.dtype(type))


def earlier_file_type(type: str) -> str:
    return "VARCHAR" if TEXT_BEFORE_FORMAT_3.search(type) else type


def delta_struct(fields: dict[str, Any]) -> dict[str, Any]:
    each = [{"name": name, "type": type, "nullable": True, "metadata": {}} for name, type in fields.items()]
    return {"type": "struct", "fields": each}


def is_enum(type: str) -> bool:
    return type.upper().startswith("ENUM") and type.endswith(")")


def _file_type(type: Any) -> FileType:
    match type.id:
        case "list" | "array":
            item = _file_type(type.children[0][1])
            return FileType(f"{item.sql}[]", {"type": "array", "elementType": item.delta, "containsNull": True})
        case "map":
            key, value = (_file_type(child) for _, child in type.children)
            delta = {"type": "map", "keyType": key.delta, "valueType": value.delta, "valueContainsNull": True}
            return FileType(f"MAP({key.sql}, {value.sql})", delta)
        case "struct":
            fields = {name: _file_type(child) for name, child in type.children}
            listed = ", ".join(f"{quoted(name)} {each.sql}" for name, each in fields.items())
            return FileType(f"STRUCT({listed})", delta_struct({name: each.delta for name, each in fields.items()}))
    name = WIDENED.get(str(type), str(type))
    if name.startswith("DECIMAL"):
        return FileType(name, name.lower())
    return FileType(name, DELTA_NAMES[name]) if name in DELTA_NAMES else FileType("VARCHAR", "string")


def statistics(footer: Any, types: Mapping[str, str]) -> str:
    """By these, a Delta reader skips a file. What its footer does not tell for every row group is left out."""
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
