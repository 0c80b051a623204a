"""A SELECT as DuckDB parses it. Every dependency between tables comes from here."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from cityflow_assets.errors import Mistake, Place
from cityflow_assets.model.query import parser, quoted

Node: TypeAlias = dict[str, Any]
MOST_CHARACTERS = 1_000_000
TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
"""Those that read nothing from outside the warehouse."""
CLOCK = {
    "current_date", "current_timestamp", "current_localtimestamp", "localtimestamp",
    "today", "now", "get_current_timestamp", "transaction_timestamp",
}  # fmt: skip
_NAME = rb'(?:"(?:[^"]|"")+"|\w+)'


class Reference(NamedTuple):
    name: str
    """In lower case, as `schema.table` or as a bare name."""
    node: Node


class Sql:
    def __init__(self, text: str, place: Place) -> None:
        """`place` is where the text starts."""
        self.text = text.strip()
        self.place = place.below(text[: len(text) - len(text.lstrip())].count("\n"))
        if len(text) > MOST_CHARACTERS:
            raise Mistake(place, f"The SQL is longer than the limit of {MOST_CHARACTERS:,} characters.")
        with parser() as db:
            answer = db.execute("select json_serialize_sql(?)", [self.text]).fetchall()[0][0]
        try:
            parsed = json.loads(answer)
            self.tree: Node = parsed["statements"][0]["node"] if len(parsed.get("statements", ())) == 1 else {}
            self.references = list(self._references(self.tree, ()))
        except RecursionError:
            raise Mistake(place, "The SQL is nested too deeply; split it into several models.") from None
        if parsed.get("error_type") == "parser":
            raise Mistake(self.place_of(int(parsed.get("position", 0))), f"{parsed['error_message']}.")
        if not self.tree:
            raise Mistake(self.place, "It must be one SELECT. A PIVOT must list its values with IN.")

    @property
    def names(self) -> list[str]:
        """Of the tables that it reads, in order of appearance."""
        return list(dict.fromkeys(each.name for each in self.references))

    @cached_property
    def uses_clock(self) -> bool:
        called = (each.get("function_name") or "".join(each.get("column_names", ())) for each in nodes(self.tree))
        ages = (each for each in nodes(self.tree) if each.get("function_name") == "age")
        return any(name.lower() in CLOCK for name in called) or any(len(each["arguments"]) == 1 for each in ages)

    @cached_property
    def parameters(self) -> list[Node]:
        return [each for each in nodes(self.tree) if each.get("class") == "PARAMETER"] if "$" in self.text else []

    def place_of(self, position: int) -> Place:
        """DuckDB counts positions in bytes."""
        text = self.text.encode()
        return self.place.below(text[:position].count(b"\n") if position <= len(text) else 0)

    def with_bindable_names(self, is_bound: Callable[[str], bool]) -> str:
        """The text, with `raw.trips` as the one identifier `"raw.trips"`, which a `Query` can bind to some rows."""
        text = self.text.encode()
        columns = (each for each in nodes(self.tree) if len(each.get("column_names", ())) > 2)
        edits = [
            (node["query_location"], quoted(name) + ("" if node["alias"] else f" as {quoted(node['table_name'])}"))
            for name, node in self.references
            if "." in name and is_bound(name)
        ] + [
            (node["query_location"], quoted(node["column_names"][1]))
            for node in columns
            if is_bound(".".join(node["column_names"][:2]).lower())
        ]
        for start, new in sorted(edits, reverse=True):
            if old := re.compile(rb"%b\s*\.\s*%b" % (_NAME, _NAME)).match(text, start):
                text = text[:start] + new.encode() + text[old.end() :]
        return text.decode()

    def _references(self, node: Any, ctes: Collection[str]) -> Iterator[Reference]:
        if isinstance(node, list):
            for each in node:
                yield from self._references(each, ctes)
        if not isinstance(node, dict):
            return
        if node.get("type") == "BASE_TABLE":
            if (name := ".".join(node["qualified_name"]["path"]).lower()) not in ctes:
                yield Reference(name, node)
        elif node.get("type") == "TABLE_FUNCTION" and node["function"]["function_name"].lower() not in TABLE_FUNCTIONS:
            raise Mistake(
                self.place_of(node["query_location"]),
                f"{node['function']['function_name']} reads something whose changes CityFlow cannot see. "
                "Put the file in lookups/, and read it as lookups.<name>.",
            )
        ctes = [*ctes, node["cte_name"].lower()] if "cte_name" in node else ctes
        for cte in node.get("cte_map", {}).get("map", ()):
            yield from self._references(cte["value"], ctes)
            ctes = [*ctes, cte["key"].lower()]
        for key, child in node.items():
            if child and key != "cte_map" and isinstance(child, dict | list):
                yield from self._references(child, ctes)


def nodes(tree: Any, *, into_subqueries: bool = True) -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += (child for key, child in node.items() if child and (into_subqueries or key != "subquery"))
        elif isinstance(node, list):
            waiting += node
