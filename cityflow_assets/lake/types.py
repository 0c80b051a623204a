"""DuckDB's types as Delta Lake has them. CityFlow's own readers cast each column back."""

import re
from functools import cache
from typing import Any, NamedTuple

from cityflow_assets.model.query import parser, quoted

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
