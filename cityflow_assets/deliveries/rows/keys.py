"""The SQL for a row's key, and for the values by which rows are compared."""

from collections.abc import Sequence

from cityflow_assets.core.query import Query, quoted
from cityflow_assets.deliveries.rows.spec import FileColumnSpec, SourceSpec


def has_whole_key(spec: SourceSpec) -> str:
    """The SQL condition for a row whose key identifies it."""
    conditions = [
        f"is_id({quoted(each.name)})"
        if each.name != spec.scope and each.type.upper() in ("VARCHAR", "BIGINT")
        else f"{quoted(each.name)} is not null"
        for each in spec.columns
        if each.name in spec.key
    ]
    return " and ".join(conditions) or "false"


def key_of(spec: SourceSpec) -> str:
    """The SQL for a row's key, as one value."""
    return f"row({', '.join(comparable(each) for each in spec.columns if each.name in spec.key)})"


def key_digests(spec: SourceSpec, rows: Query) -> Query:
    """Each readable row's day, and a digest of its scope and id.

    It lasts across DuckDB's releases, and when `ignore_case` or the order of the columns changes.
    """
    scope, key = scope_and_id(spec, sorted(spec.columns, key=lambda each: each.name))
    parts = ", ".join(f"coalesce(lower({each}::varchar), '')" for each in (*scope, *key))
    return Query(
        f"select {quoted(spec.day)} as day, md5_number_lower(array_to_string([{parts}], chr(31))) as key_digest"
        f" from keyed_rows where problem is null and {has_whole_key(spec)}",
        keyed_rows=rows,
    )


def scope_and_id(spec: SourceSpec, columns: Sequence[FileColumnSpec]) -> tuple[list[str], list[str]]:
    scope = [comparable(each) for each in columns if each.name == spec.scope]
    return scope, [comparable(each, is_id=True) for each in columns if each.name in set(spec.key) - {spec.scope}]


def comparable(column: FileColumnSpec, *, is_id: bool = False) -> str:
    value = f"lower({quoted(column.name)})" if column.ignore_case else quoted(column.name)
    if is_id and column.type.upper() == "VARCHAR":
        # A spreadsheet saves the id 007 as 7, and pandas as 7.0.
        return f"ltrim(if(ends_with({value}, '.0'), {value}[:-3], {value}), '0')"
    return value
