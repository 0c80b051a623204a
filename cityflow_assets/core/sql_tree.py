"""A SELECT as DuckDB parses it. Every dependency between tables comes from here."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeAlias

import duckdb

from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.query import Query, parser, quoted

Node: TypeAlias = dict[str, Any]
MOST_CHARACTERS = 1_000_000
MOST_NESTED_QUERIES = 100
TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
"""Those that read nothing from outside the warehouse."""
JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_NAME = rb'(?:"(?:[^"]|"")+"|\w+)'


class Reference(NamedTuple):
    name: str
    """In lower case, as `schema.table` or as a bare name."""
    node: Node


@dataclass(eq=False)
class Macro:
    """One of the user's."""

    name: str
    statement: str
    """Makes it for one connection, so that the warehouse needs no macro."""
    place: Place
    bodies: list[Sql] = field(default_factory=list)
    """A SELECT for each overload."""
    is_table: bool = False
    mistake: Mistake | None = None

    @property
    def has_window(self) -> bool:
        return any(own_nodes(body.tree, "WINDOW") for body in self.bodies) and not self.is_table

    @property
    def is_row_by_row(self) -> bool:
        """Whether its value follows from the arguments of one row alone."""
        calls = (
            functions().get(each["function_name"].lower())
            for body in self.bodies
            for each in own_nodes(body.tree, "FUNCTION")
        )
        reads_rows = self.is_table or self.has_window or any(body.references for body in self.bodies)
        return not (reads_rows or any(each and each.is_aggregate for each in calls))


Macros: TypeAlias = Mapping[str, Macro]


class Sql:
    def __init__(self, text: str, place: Place, known_macros: Mapping[str, Macro] = {}) -> None:
        """`place` is where the text starts."""
        self.text, self._known_macros = text.strip(), known_macros
        self.line_places: list[Place] = []
        """Of each line, if it is put together from several texts."""
        self.place = place.below(text[: len(text) - len(text.lstrip())].count("\n"))
        if len(text) > MOST_CHARACTERS:
            raise Mistake(place, f"The SQL is longer than the limit of {MOST_CHARACTERS:,} characters.")
        try:
            parsed = _parsed(self.text)
            self.tree: Node = parsed["statements"][0]["node"] if len(parsed.get("statements", ())) == 1 else {}
            self.references = list(self._references(self.tree, (), 0))
        except RecursionError:
            raise Mistake(place, "The SQL is nested too deeply; split it into several models.") from None
        if parsed.get("error_type") == "parser":
            require_no_jinja(self.text, self.place)
            raise Mistake(self.place_of(int(parsed.get("position", 0))), f"{parsed['error_message']}.")
        if not self.tree:
            raise Mistake(self.place, "It must be one SELECT. A PIVOT must list its values with IN.")

    @property
    def names(self) -> list[str]:
        """Of the tables that it reads, in order of appearance, and then of those that its macros read."""
        texts = [self, *(body for macro in self.macros for body in macro.bodies)]
        return list(dict.fromkeys(each.name for sql in texts for each in sql.references))

    @cached_property
    def calls(self) -> list[Macro]:
        """The user's macros that its own text calls."""
        called = {each.get("function_name", "").lower() for each in nodes(self.tree)} if self._known_macros else ()
        return [self._known_macros[name] for name in sorted(called) if name in self._known_macros]

    @cached_property
    def macros(self) -> list[Macro]:
        return macros_of([self])

    @cached_property
    def uses_clock(self) -> bool:
        """Itself, or through the macros that it calls."""
        trees, seen = [self.tree, *(body.tree for macro in self.macros for body in macro.bodies)], set()
        for node in (node for tree in trees for node in nodes(tree)):
            name = node.get("function_name", "").lower()
            # DuckDB lists `age(time)` as constant, although it counts from today.
            is_age = name == "age" and len(node["arguments"]) < 2
            if is_age or (len(path := node.get("column_names", ())) == 1 and _is_clock_keyword(path[0])):
                return True
            if name and name not in seen and (function := functions().get(name)):
                if function.reads_clock:
                    return True
                seen.add(name)
                trees += (tree_of(f"select {body}") for body in function.macro_bodies)
        return False

    @cached_property
    def parameters(self) -> list[Node]:
        return [each for each in nodes(self.tree) if each.get("class") == "PARAMETER"] if "$" in self.text else []

    def place_of(self, position: int) -> Place:
        """DuckDB counts positions in bytes."""
        text = self.text.encode()
        line = text[:position].count(b"\n") if position <= len(text) else 0
        return self.line_places[line] if self.line_places else self.place.below(line)

    def with_cte(self, table: str, select: Sql) -> Sql:
        """The same, reading the rows of a SELECT in place of a table's."""
        alias = table.replace(".", "_")
        inner, outer = (Query(each).sql for each in (select.text, self.with_bindable_names(table.__eq__, alias)))
        joined = Sql(f"with {alias} as ({inner}\n) select * from ({outer}\n)", self.place, self._known_macros)
        for sql, lines in ((select, inner.count("\n") + 1), (self, outer.count("\n") + 1)):
            joined.line_places += (sql.line_places or list(map(sql.place.below, range(lines))))[:lines]
        joined.line_places.append(self.place)
        return joined

    def with_bindable_names(self, is_bound: Callable[[str], bool], new_name: str = "") -> str:
        """The text, with `raw.trips` as the one identifier `"raw.trips"`, which a `Query` can bind to some rows."""
        text = self.text.encode()
        if any(node["query_location"] > len(text) for _, node in self.references):
            # DuckDB tells where a table is named only in a FROM clause, and writes `summarize t` with one.
            return Sql(text_of(self.tree), self.place, self._known_macros).with_bindable_names(is_bound, new_name)
        columns = (each for each in nodes(self.tree) if len(each.get("column_names", ())) > 2)
        edits = [
            (
                node["query_location"],
                quoted(new_name or name) + ("" if node["alias"] else f" as {quoted(node['table_name'])}"),
            )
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

    def _references(self, node: Any, ctes: Collection[str], depth: int) -> Iterator[Reference]:
        """`depth` is the number of queries around the node."""
        if isinstance(node, list):
            for each in node:
                yield from self._references(each, ctes, depth)
        if not isinstance(node, dict):
            return
        if objection := _objection(node, depth, self._known_macros):
            raise Mistake(self.place_of(node.get("query_location", 0)), objection)
        if node.get("type") == "BASE_TABLE" and name_of(node) not in ctes:
            yield Reference(name_of(node), node)
        for cte in node.get("cte_map", {}).get("map", ()):
            yield from self._references(cte["value"], ctes, depth + 1)
            ctes = [*ctes, cte["key"].lower()]
        for key, child in node.items():
            if child and key != "cte_map" and isinstance(child, dict | list):
                itself = [node["cte_name"].lower()] if key == "right" and "cte_name" in node else []
                yield from self._references(child, [*ctes, *itself] if itself else ctes, depth + (key == "subquery"))


def macros_of(texts: Iterable[Sql]) -> list[Macro]:
    """Those that they call, however indirectly, each after those that it calls."""
    found, seen = list[Macro](), set[Macro]()

    def visit(callers: Iterable[Sql]) -> None:
        for macro in (macro for sql in callers for macro in sql.calls if macro not in seen):
            seen.add(macro)
            visit(macro.bodies)
            found.append(macro)

    visit(texts)
    return found


def require_no_jinja(text: str, start: Place) -> None:
    """Says what to write in place of what a dbt project has."""
    kinds = dict(duckdb.tokenize(text)) if JINJA.search(text) else {}
    tags = (each for each in JINJA.finditer(text) if len(text[: each.start()].encode()) in kinds)
    for tag in tags:
        call = re.match(r"\W*(\w*)", tag[0])
        names = re.findall(r"""['"](\w+)['"]""", tag[0]) or ["name"]
        advice = {
            "ref": f"reports.{names[-1]}, or lookups.{names[-1]} for a seed",
            "source": f"validated.{names[-1]} for a source's rows, or {'.'.join(names)} for a Python asset's",
            "config": "YAML between /* --- and --- */ at the top of the file",
        }.get(call[1] if call else "", "plain SQL, with CREATE MACRO in macros/ for what repeats")
        place = start.below(text.count("\n", 0, tag.start()))
        raise Mistake(place, f"CityFlow has no Jinja. In place of {' '.join(tag[0].split())}, write {advice}.")


def _objection(node: Node, depth: int, macros: Macros) -> str:
    """Why no table can be built from SQL that has this node."""
    kind = node.get("type")
    if depth > MOST_NESTED_QUERIES:
        return f"Subqueries are nested too deeply, past the limit of {MOST_NESTED_QUERIES}; use CTEs or several models."
    if "cte_map" in node and kind not in ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"):
        return "It must be one SELECT, and may not change a table."
    if any("." in cte["key"] for cte in node.get("cte_map", {}).get("map", ())):
        return "The name of a CTE cannot have a dot, since it could pass for a table's."
    if kind == "SHOW_REF" and not (node["query"] and node["show_type"] in ("DESCRIBE", "SUMMARY")):
        return "SHOW reads something whose changes CityFlow cannot see. For a table's columns, use DESCRIBE."
    if kind == "TABLE_FUNCTION" and (name := node["function"]["function_name"]).lower() not in (
        *TABLE_FUNCTIONS,
        *macros,
    ):
        advice = "Put the file in lookups/, and read it as lookups.<name>."
        return f"{name} reads something whose changes CityFlow cannot see. {advice}"
    return ""


class Function(NamedTuple):
    reads_clock: bool
    is_aggregate: bool
    macro_bodies: list[str]


@cache
def functions() -> dict[str, Function]:
    """DuckDB's, by name."""
    with parser() as db:
        return {name: Function(*facts) for name, *facts in Query.from_file(__file__, "functions").run(db).fetchall()}


@cache
def _is_clock_keyword(name: str) -> bool:
    """DuckDB parses `current_date` as a column, and binds it to a function that it does not list under that name."""
    with suppress(duckdb.Error), parser() as db:
        return db.sql(f"select {quoted(name)}").types[0].id.startswith(("date", "time"))
    return False


def nodes(tree: Any, *, into_subqueries: bool = True) -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
            is_closed = not into_subqueries and "subquery" in node
            waiting += filter(None, (node | {"subquery": None} if is_closed else node).values())
        elif isinstance(node, list):
            waiting += node


def own_nodes(tree: Any, *classes: str) -> list[Node]:
    """The expressions of these classes, other than those inside subqueries."""
    return [each for each in nodes(tree, into_subqueries=False) if each.get("class") in classes]


def name_of(table: Node) -> str:
    return ".".join(table["qualified_name"]["path"]).lower()


def tables_in(tree: Any) -> set[str]:
    """CTEs included."""
    return {name_of(each) for each in nodes(tree) if each.get("type") == "BASE_TABLE"}


def tree_of(select: str) -> Node:
    """Of one that is known to be valid."""
    return _parsed(select)["statements"][0]["node"]


def text_of(query: Node) -> str:
    with parser() as db:
        tree = json.dumps({"error": False, "statements": [{"node": query}]})
        return db.execute("select json_deserialize_sql(?)", [tree]).fetchall()[0][0]


def _parsed(text: str) -> Node:
    with parser() as db:
        return json.loads(db.execute("select json_serialize_sql(?)", [text]).fetchall()[0][0])
