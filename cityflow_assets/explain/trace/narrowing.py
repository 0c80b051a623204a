"""Finds the input rows behind some of a SELECT's rows, by running its parts again, the outermost first.

Each part runs with its group keys or its input's columns added to the result. The rows that have the wanted values then
tell which rows of the next part are wanted. Only the inputs that the wanted figures are worked out from are followed,
so a join that merely filters rows or names them adds nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.sql_tree import Node, functions, name_of, nodes, own_nodes, tables_in, text_of, tree_of
from cityflow_assets.core.tables import Table
from cityflow_assets.explain.trace.workspace import Workspace, stacked

COLUMNS = ("COLUMN_REF", "STAR")


class CannotNarrow(Exception):
    """Its text goes on from the table's name: `has a recursive CTE`."""


class Behind(NamedTuple):
    """Some rows of a table, and the columns of theirs that the traced figures are worked out from."""

    table: Table
    rows: Query
    figures: frozenset[str]
    is_exact: bool = True


@dataclass(frozen=True)
class Stored:
    rows: Query
    table: Table
    carried: Sequence[str]
    """The columns that the rows behind a figure are to have."""
    is_lookup: bool


@dataclass(frozen=True)
class Derived:
    """A CTE or a subquery."""

    rows: Query
    node: Node
    scope: Scope


Scope = Mapping[str, Stored | Derived]


class Input(NamedTuple):
    """A relation in a FROM clause."""

    alias: str
    columns: Sequence[str]
    relation: Stored | Derived

    @property
    def carried(self) -> list[int]:
        if isinstance(self.relation, Derived):
            return list(range(len(self.columns)))
        return list(map(self.relation.table.column_names.index, self.relation.carried))


class Wanted(NamedTuple):
    rows: Query
    """Its columns are c0, c1 and so on, after their positions in the SELECT. Some may be left out."""
    figures: frozenset[int]


@dataclass
class Narrowing:
    workspace: Workspace
    values: Mapping[str, Any]
    """Of the SELECT's parameters."""
    may_lack_rows: bool = False
    """Some input rows are known to be gone."""
    behind: list[Behind] = field(default_factory=list)
    doubt: str = ""
    """Why the rows that were found are more than those behind the figures."""

    def narrow(self, tree: Node, scope: Scope, rows: Query, key: Sequence[str], figures: Collection[str]) -> None:
        """`rows` are stored ones, which are recognised by `key`. Raises CannotNarrow or a duckdb.Error."""
        names = [name for name, _ in self._columns(_query(tree, scope))]
        if missing := set(key).difference(names):
            raise CannotNarrow(f"has a column {min(missing)} that its SQL does not give")
        columns = ", ".join(f"{quoted(name)} as c{names.index(name)}" for name in key)
        positions = frozenset(names.index(name) for name in figures if name in names)
        self._require_all(tree, scope, Wanted(Query(f"select {columns} from chosen", chosen=rows), positions))

    def _require_all(self, node: Node, scope: Scope, wanted: Wanted) -> None:
        """A stale table, or SQL that gives other rows each time, would otherwise pass for one with few inputs."""
        found, columns = self._follow(node, scope, wanted), self._columns(wanted.rows)
        # An outer join gives rows of nulls that its input does not have.
        has_value = " or ".join(f"wanted.{name} is not null" for name, _ in columns)
        lost = f"select 1 from wanted anti join produced on {_same(columns)} where {has_value} limit 1"
        if not self.may_lack_rows and Query(lost, wanted=wanted.rows, produced=found).run(self.workspace.db).fetchall():
            raise CannotNarrow("has rows that its SQL does not give again")

    def _follow(self, node: Node, scope: Scope, wanted: Wanted) -> Query:
        """Returns the wanted rows that the node gives."""
        scope = _with_ctes(node, scope)
        node = node | {"cte_map": {"map": []}}
        if node["type"] == "SELECT_NODE":
            return self._follow_select(node, scope, wanted)
        if node["type"] != "SET_OPERATION_NODE":
            raise CannotNarrow("has a recursive CTE")
        children = node["children"][:1] if node["setop_type"] == "EXCEPT" else node["children"]
        if node["setop_type"] != "UNION_BY_NAME":
            return stacked(self._follow(child, scope, wanted) for child in children)
        names = [name for name, _ in self._columns(_query(node, scope))]
        return stacked(self._follow(self._in_order(child, scope, names), scope, wanted) for child in children)

    def _in_order(self, node: Node, scope: Scope, names: Sequence[str]) -> Node:
        own = dict(self._columns(_query(node, scope)))
        columns = ", ".join(quoted(name) if name in own else "null" for name in names)
        return tree_of(f"select {columns} from ({text_of(node)})")

    def _follow_select(self, node: Node, scope: Scope, wanted: Wanted) -> Query:
        if any(each.get("sample") for each in nodes(node, into_subqueries=False)):
            raise CannotNarrow("takes a sample")
        inputs: list[Input] = []
        node = node | {"from_table": self._named(node["from_table"], scope, inputs)}
        items = self._items(node, scope, inputs)
        figures = [items[position] for position in sorted(wanted.figures)]
        followed = _followed(figures, inputs)
        carried = [
            _column(each.alias, each.columns[position]) | {"alias": f"input_{index}_{position}"}
            for index, each in enumerate(inputs)
            for position in each.carried
            if index in followed
        ]
        keys = self._keys(node, items, figures, inputs)
        if _is_several(keys):
            raise CannotNarrow("groups by COLUMNS(...)")
        added = carried if keys is None else [key | {"alias": f"key_{index}"} for index, key in enumerate(keys)]
        # These only leave out rows, which the wanted values do too. DISTINCT ON also chooses among rows.
        has_choice = any(each.get("distinct_on_targets") for each in node["modifiers"])
        is_distinct = not has_choice and any(each["type"] == "DISTINCT_MODIFIER" for each in node["modifiers"])
        modifiers = [each for each in node["modifiers"] if has_choice and "LIMIT" not in each["type"]]
        wider = _query(node | {"select_list": [*node["select_list"], *added], "modifiers": modifiers}, scope)
        names = ", ".join([*(f"c{index}" for index in range(len(items))), *(each["alias"] for each in added)])
        columns = self._columns(wanted.rows)
        matching = f"select produced.* from wider as produced({names}) semi join wanted on {_same(columns)}"
        rows = produced = self._keep(Query(matching, wider=wider, wanted=wanted.rows))
        if any("LIMIT" in each["type"] for each in node["modifiers"]) and not is_distinct:
            own = ", ".join(f"c{index}" for index in range(len(items)))
            limited = f"select 1 from limited as produced({own}) semi join wanted on {_same(columns)}"
            kept = Query(limited, limited=_query(node, scope), wanted=wanted.rows, **self.values)
            if produced.count(self.workspace.db) > kept.count(self.workspace.db):
                self.doubt = "has a LIMIT that leaves out rows with the same values"
        if node["having"] and own_nodes(figures, "WINDOW"):
            self.doubt = "has a window over groups that HAVING chooses"
        if keys is not None and carried:
            where = _resolved(node["where_clause"], inputs, _aliases(node))
            ungrouped = _query(_select([*carried, *added], node["from_table"]) | {"where_clause": where}, scope)
            same = [f"ungrouped.{key['alias']} is not distinct from produced.{key['alias']}" for key in added]
            in_groups = f"select ungrouped.* from ungrouped semi join produced on {' and '.join(same) or 'true'}"
            rows = self._keep(Query(in_groups, ungrouped=ungrouped, produced=produced))
        for index, positions in followed.items():
            self._follow_input(inputs[index], f"input_{index}", rows, positions)
        typed = ", ".join(f"try_cast({name} as {kind}) as {name}" for name, kind in columns)
        return Query(f"select {typed} from produced", produced=produced)

    def _follow_input(self, each: Input, prefix: str, rows: Query, figures: frozenset[int]) -> None:
        if isinstance(relation := each.relation, Derived):
            columns = ", ".join(f"{prefix}_{position} as c{position}" for position in each.carried)
            wanted = Wanted(Query(f"select distinct {columns} from joined", joined=rows), figures)
            self._require_all(relation.node, relation.scope, wanted)
            return
        names = relation.table.column_names
        columns = ", ".join(f"{prefix}_{position} as {quoted(names[position])}" for position in each.carried)
        has_value = " or ".join(f"{prefix}_{position} is not null" for position in each.carried)
        own = Query(f"select distinct {columns} from joined where {has_value}", joined=rows)
        self.behind.append(Behind(relation.table, own, frozenset(names[position] for position in figures)))

    def _named(self, table: Node, scope: Scope, inputs: list[Input]) -> Node:
        """The FROM clause with an alias on each relation. Those that give it columns are added to `inputs`."""
        if table["type"] == "JOIN":
            left = self._named(table["left"], scope, inputs)
            only_filters = table["join_type"] in ("SEMI", "ANTI")
            return table | {
                "left": left,
                "right": table["right"] if only_filters else self._named(table["right"], scope, inputs),
            }
        if table["type"] == "BASE_TABLE":
            relation, alias = scope[name_of(table)], table["alias"] or table["table_name"]
        elif table["type"] == "SUBQUERY":
            node, alias = table["subquery"]["node"], table["alias"] or f"subquery_{len(inputs)}"
            relation = Derived(_query(node, scope), node, scope)
        elif tables_in(table):
            raise CannotNarrow("has a PIVOT or UNPIVOT" if table["type"] == "PIVOT" else "reads a table in a function")
        else:
            return table
        names = relation.table.column_names if isinstance(relation, Stored) else [*dict(self._columns(relation.rows))]
        renamed = table.get("column_name_alias", [])
        inputs.append(Input(alias.lower(), [name.lower() for name in (*renamed, *names[len(renamed) :])], relation))
        return table | {"alias": alias}

    def _items(self, node: Node, scope: Scope, inputs: Sequence[Input]) -> list[Node]:
        """An expression over the FROM clause for each column of the result."""
        items = []
        for item in node["select_list"]:
            if item["class"] != "STAR" and not _is_several(item):
                items.append(_resolved(item, inputs, _aliases(node)))
                continue
            names = [name for name, _ in self._columns(_query(_select([item], node["from_table"]), scope))]
            if _is_several(item):
                items += [item] * len(names)
                continue
            replaced = {each["key"].lower(): each["value"] for each in item["replace_list"]}
            renamed = {each["value"].lower(): each["key"]["column"] for each in item["rename_list"]}
            relation = [item["relation_name"]] if item["relation_name"] else []
            items += (replaced.get(name) or _column(*relation, renamed.get(name, name)) for name in names)
        if len(items) != len(self._columns(_query(node, scope))):
            raise CannotNarrow("has an expression that gives several columns")
        return items

    def _keys(
        self, node: Node, items: Sequence[Node], figures: Sequence[Node], inputs: Sequence[Input]
    ) -> list[Node] | None:
        """What the input rows behind a row's figures have in common. None if there is one such row."""
        if tables_in(own_nodes(figures, "SUBQUERY")):
            raise CannotNarrow("works a figure out in a subquery")
        if len(node["group_sets"]) > 1:
            raise CannotNarrow("has a ROLLUP, CUBE or GROUPING SETS")
        if windows := own_nodes(figures, "WINDOW"):
            if ordered := [each for each in windows if each["orders"]]:
                self.doubt = f"has {ordered[0]['function_name']}(...) over ordered rows"
            partitions = [
                {text_of(_select([key], node["from_table"])): key for key in each["partitions"]} for each in windows
            ]
            return [key for text, key in partitions[0].items() if all(text in each for each in partitions)]
        if node["aggregate_handling"] == "FORCE_AGGREGATES":
            return [each for each in items if not (_aggregates(each) or own_nodes(each, "WINDOW"))]
        if node["group_sets"] or node["having"] or _aggregates(items):
            return [
                items[int(key["literal"]["text"]) - 1]
                if key["class"] == "CONSTANT" and key["literal"]["kind"] == "INTEGER"
                else _resolved(key, inputs, _aliases(node))
                for key in node["group_expressions"]
            ]
        return None

    def _keep(self, rows: Query) -> Query:
        return self.workspace.keep(Query("from kept", kept=rows, **self.values))

    def _columns(self, rows: Query) -> list[tuple[str, str]]:
        """Their names, in lower case, and their types."""
        described = Query("from described", described=rows, **self.values).run(self.workspace.db, inside="describe {}")
        return [(name.lower(), kind) for name, kind, *_ in described.fetchall()]


def _followed(figures: Sequence[Node], inputs: Sequence[Input]) -> dict[int, frozenset[int]]:
    """By their index, the inputs that the figures come from, each with the positions of the columns that they use."""
    used: dict[int, set[int]] = {}
    for path in (each.get("column_names", ["*"]) for each in own_nodes(figures, *COLUMNS)):
        # COLUMNS(...), or a name of no input, such as a column of `unnest`, may come from any.
        everything = [(index, position) for index, each in enumerate(inputs) for position in range(len(each.columns))]
        for index, position in _find(path, inputs) or everything:
            used.setdefault(index, set()).add(position)
    counts_rows = any(
        each["function_name"] in ("count_star", "count") and not own_nodes(each["arguments"], *COLUMNS)
        for each in own_nodes(figures, "FUNCTION", "WINDOW")
    )
    is_lookup = [isinstance(each.relation, Stored) and each.relation.is_lookup for each in inputs]
    needs_all = counts_rows or all(is_lookup[index] for index in used)
    return {
        index: frozenset(used.get(index, ()))
        for index in range(len(inputs))
        if needs_all or index in used or is_lookup[index]
    }


def _find(path: Sequence[str], inputs: Sequence[Input]) -> list[tuple[int, int]]:
    """The input and position of `name`, `relation.name` or `struct.member`. A column of USING has several."""
    first, *rest = (each.lower() for each in path)
    qualified = [(index, each, rest[0]) for index, each in enumerate(inputs) if rest and each.alias == first]
    candidates = qualified or [(index, each, first) for index, each in enumerate(inputs)]
    return [(index, each.columns.index(name)) for index, each, name in candidates if name in each.columns]


def _aliases(node: Node) -> dict[str, Node]:
    return {each["alias"].lower(): each for each in node["select_list"] if each["alias"]}


def _resolved(tree: Any, inputs: Sequence[Input], aliases: Mapping[str, Node]) -> Any:
    """With each use of another column's alias replaced by that column's expression."""
    if isinstance(tree, list):
        return [_resolved(each, inputs, aliases) for each in tree]
    if not isinstance(tree, dict) or tree.get("class") == "SUBQUERY":
        return tree
    if tree.get("class") == "COLUMN_REF":
        name = ".".join(tree["column_names"]).lower()
        if name in aliases and not _find([name], inputs):
            return _resolved(aliases[name], inputs, {other: each for other, each in aliases.items() if other != name})
    own = {key: _resolved(value, inputs, aliases) for key, value in tree.items()}
    return own | {"alias": ""} if "class" in own and own.get("alias", "").lower() in aliases else own


def _with_ctes(node: Node, scope: Scope) -> Scope:
    for cte in node["cte_map"]["map"]:
        # On its own, the CTE is read by a SELECT that declares it, which also holds if it is recursive.
        alone = tree_of(f"from {quoted(cte['key'])}") | {"cte_map": {"map": [cte]}}
        scope = {**scope, cte["key"].lower(): Derived(_query(alone, scope), cte["value"]["query_node"], scope)}
    return scope


def _query(node: Node, scope: Scope) -> Query:
    return Query(text_of(node), **{name: scope[name].rows for name in tables_in(node) if name in scope})


def _same(columns: Sequence[tuple[str, str]]) -> str:
    """A sum of doubles differs in its last digits from one run to the next, so those are compared as floats."""
    return " and ".join(
        f"try_cast(produced.{name} as {compared}) is not distinct from try_cast(wanted.{name} as {compared})"
        for name, kind in columns
        for compared in ["FLOAT" if kind == "DOUBLE" else kind]
    )


def _is_several(tree: Any) -> bool:
    """Whether it has COLUMNS(...) or `* like`, which stand for columns that only DuckDB can tell."""
    return any(each["columns"] or each["expr"] for each in own_nodes(tree, "STAR"))


def _aggregates(tree: Any) -> bool:
    called = (functions().get(each["function_name"].lower()) for each in own_nodes(tree, "FUNCTION"))
    return any(each and each.is_aggregate for each in called)


def _select(items: Sequence[Node], table: Node) -> Node:
    return tree_of("select 1") | {"select_list": list(items), "from_table": table}


def _column(*path: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(path)}
