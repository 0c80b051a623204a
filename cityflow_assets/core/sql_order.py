"""A SELECT's ORDER BY, restated over the columns that it stores."""

from collections.abc import Iterator, Sequence
from typing import Any

from cityflow_assets.core.query import quoted
from cityflow_assets.core.sql_tree import Node, Sql, functions, nodes, text_of, tree_of

AS_STORED = "row_number() over ()"
DIRECTIONS = {"ASCENDING": "", "ORDER_DEFAULT": "", "DESCENDING": " desc"}


def order_of(sql: Sql, columns: Sequence[str]) -> str:
    """Empty if it has none. From the first term that needs more than these columns, rows stay as they were stored."""
    orders = [order for each in sql.tree["modifiers"] for order in each.get("orders", ())]
    items, terms = sql.tree.get("select_list", []), list[str]()
    for order in orders:
        nulls = " nulls first" * (order["null_order"] == "NULLS FIRST")
        if not (keys := list(_keys(order["expression"], items, columns))):
            return ", ".join([*terms, AS_STORED])
        terms += (key + DIRECTIONS[order["type"]] + nulls for key in keys)
    return ", ".join(terms)


def _keys(term: Node, items: Sequence[Node], columns: Sequence[str]) -> Iterator[str]:
    has_star = any(each.get("class") == "STAR" for each in nodes(items))
    by_position = columns if len(items) == len(columns) and not has_star else [each["alias"] for each in items]
    same = (name.lower() for name, each in zip(by_position, items, strict=True) if _bare(each) == _bare(term))
    path = [name.lower() for name in term.get("column_names", ())]
    if term["class"] == "STAR":
        yield from map(quoted, columns if term["columns"] and not term["expr"] else ())
    elif term["class"] == "CONSTANT":
        yield from (
            quoted(name) for number, name in enumerate(columns, 1) if term["literal"].get("text") == str(number)
        )
    elif name := next((each for each in (*path[: len(path) == 1], *same) if each in columns), None):
        yield quoted(name)
    elif all(_needs_only(each, set(columns) - {each["alias"].lower() for each in items}) for each in nodes(term)):
        yield text_of(tree_of("select 1") | {"select_list": [_unqualified(term)]}).removeprefix("SELECT ")


def _needs_only(node: Node, copied: set[str]) -> bool:
    """Whether this part of an expression can be worked out from the columns that are selected unchanged."""
    if node.get("class") == "COLUMN_REF":
        return node["column_names"][-1].lower() in copied
    if node.get("class") == "FUNCTION":
        return (function := functions().get(node["function_name"].lower())) is not None and not function.is_aggregate
    return node.get("class") not in ("WINDOW", "SUBQUERY", "PARAMETER", "STAR", "POSITIONAL_REFERENCE")


def _unqualified(term: Node) -> Node:
    term = _bare(term)
    for each in (each for each in nodes(term) if each.get("class") == "COLUMN_REF"):
        each["column_names"] = each["column_names"][-1:]
    return term


def _bare(node: Any) -> Any:
    """A copy without positions and aliases, so that two spellings of one expression are equal."""
    if isinstance(node, list):
        return [_bare(each) for each in node]
    if not isinstance(node, dict):
        return node
    dropped = ("alias", "query_location", "query_location_length")
    return {key: _bare(value) for key, value in node.items() if key not in dropped}
