"""Follows rows through a SELECT: which columns each of its columns comes from, and which days each row depends on.

Whatever is not understood counts as depending on every day, so a doubt can refuse a report but never make it wrong.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal, NamedTuple

from cityflow_assets.model.sql_tree import Node, Sql, nodes
from cityflow_assets.model.tables import Table

BY_FRAME = ("WINDOW_AGGREGATE", "WINDOW_FIRST_VALUE", "WINDOW_LAST_VALUE", "WINDOW_NTH_VALUE")
BY_EARLIER_ROWS = ("WINDOW_LAG", "WINDOW_ROW_NUMBER", "WINDOW_RANK", "WINDOW_RANK_DENSE")
SUMS = ("sum", "count", "count_star", "count_if")
COMPARISONS = {
    "COMPARE_EQUAL": (0, 0),
    "COMPARE_NOT_DISTINCT_FROM": (0, 0),
    "COMPARE_LESSTHANOREQUALTO": (-inf, 0),
    "COMPARE_LESSTHAN": (-inf, -1),
    "COMPARE_GREATERTHANOREQUALTO": (0, inf),
    "COMPARE_GREATERTHAN": (1, inf),
}
"""The least and the most days by which the left side can then be after the right."""


class Reach(NamedTuple):
    """A row depends on input rows from `back` days before its own day to `ahead` days after it."""

    back: float = 0
    ahead: float = 0
    cause: str = ""
    position: int = 0
    """Of the cause, in the SQL."""

    def beyond(self, other: Reach) -> Reach:
        """For a row that is made from rows that have this reach."""
        return (other if other.back or other.ahead else self)._replace(
            back=max(0, self.back + other.back), ahead=max(0, self.ahead + other.ahead)
        )

    @staticmethod
    def widest(reaches: Iterable[Reach]) -> Reach:
        ordered = sorted([Reach(), *reaches], key=lambda each: (each.ahead, each.back))
        return ordered[-1]._replace(back=max(each.back for each in ordered))


@dataclass(frozen=True, eq=False)
class Day:
    """The day of a row of the input. The columns that share one always have the same day."""

    tables: frozenset[Table]
    """Those whose days it can be."""


@dataclass(frozen=True)
class Field:
    name: str | None
    """None stands for columns whose names and number only DuckDB can tell, as of `columns(...)`."""
    origins: frozenset[tuple[Table, str]] = frozenset()
    day: Day | None = None
    form: Literal["date", "time", "date or null"] = "date"
    relation: str = ""
    is_copy: bool = True
    """It has its origin's values as they are."""
    is_sum: bool = False
    """It is a sum or a count, whatever its name."""


@dataclass(frozen=True)
class Flow:
    fields: Sequence[Field] = ()
    reaches: Mapping[Day, Reach] = field(default_factory=dict)
    is_daily: bool = False
    """It reads a table that is built by day."""

    def find(self, path: Sequence[str]) -> Field | None:
        """The column that `name`, `relation.name` or `struct.member` refers to."""
        *qualifier, name = (each.lower() for each in path)
        found = (each for each in self.fields if each.name == name and qualifier[-1:] in ([], [each.relation]))
        struct = self.find(path[:-1]) if qualifier else None
        return next(found, struct and replace(struct, day=None))

    def beyond(self, reach: Reach) -> Flow:
        return replace(self, reaches={day: each.beyond(reach) for day, each in self.reaches.items()})

    def named(self, relation: str, columns: Sequence[str] = ()) -> Flow:
        """With days of its own, since a table that is read twice has two."""
        fresh, names = {day: Day(day.tables) for day in self.reaches}, iter(columns)
        fields = [
            replace(each, name=each.name and next(names, each.name).lower(), relation=relation.lower())
            for each in (_by_position(self.fields) if columns else self.fields)
        ]
        return _with_days(Flow(fields, self.reaches, self.is_daily), fresh)


def flow_of(sql: Sql, tables: Mapping[str, Table], daily: Iterable[Table]) -> Flow:
    """`tables` has the table of each name in the SQL. Only those that are `daily` have days to follow."""
    by_day, relations = set(daily), {}
    for name, table in tables.items():
        day = Day(frozenset([table])) if table in by_day else None
        fields = [
            Field(
                column.lower(),
                frozenset([(table, column)]),
                day if column in (table.day, table.time) else None,
                "date" if column == table.day else "time",
                is_sum=column in table.sums,
            )
            for column in table.column_names
        ]
        relations[name] = Flow(fields, {day: Reach()} if day else {}, bool(day))
    return _query(sql.tree, relations, Flow())


def day_bounds(sql: Sql, day_columns: Collection[str]) -> list[Node]:
    """The uses of `$first_day` and `$last_day` that only leave out other days than those being built."""
    ends = {"COMPARE_GREATERTHANOREQUALTO": "first_day", "COMPARE_LESSTHANOREQUALTO": "last_day"}
    return [
        condition["right"]
        for node in nodes(sql.tree)
        for condition in _conjuncts(node.get("where_clause"))
        if condition["type"] in ends
        and condition["right"].get("identifier") == ends[condition["type"]]
        and condition["left"].get("column_names", [""])[-1].lower() in day_columns
    ]


def _query(node: Node, relations: Mapping[str, Flow], outer: Flow) -> Flow:
    relations = _with_ctes(node, relations, outer)
    if node["type"] == "SELECT_NODE":
        flow = _select(node, relations, outer)
    elif node["type"] == "SET_OPERATION_NODE":
        flow = _stacked([_query(each, relations, outer) for each in node["children"]], node["setop_type"])
    elif node["type"] == "RECURSIVE_CTE_NODE":
        start = _query(node["left"], relations, outer).named("", node.get("aliases", ()))
        again = _query(node["right"], {**relations, node["cte_name"].lower(): start}, outer)
        flow = _stacked([start, again], "").beyond(_everything("a recursive CTE", node))
    else:
        flow = Flow([Field(None)], is_daily=True)
    if any("LIMIT" in each["type"] for each in node["modifiers"]) or node.get("sample"):
        return flow.beyond(_everything("a LIMIT or a sample", node))
    return flow


def _with_ctes(node: Node, relations: Mapping[str, Flow], outer: Flow) -> Mapping[str, Flow]:
    for cte in node["cte_map"]["map"]:
        flow = _query(cte["value"]["query_node"], relations, outer).named("", cte["value"]["aliases"])
        relations = {**relations, cte["key"].lower(): flow}
    return relations


def _select(node: Node, relations: Mapping[str, Flow], outer: Flow) -> Flow:
    source = _table(node["from_table"], relations, outer, _conjuncts(node["where_clause"]))
    outer_fields = [replace(each, day=None) for each in outer.fields]
    selected: list[Field] = []
    for expression in node["select_list"]:
        # A later column may use an earlier one's name.
        selected += _fields(expression, source, Flow([*source.fields, *selected, *outer_fields]), relations)
    scope = Flow([*source.fields, *selected, *outer_fields])
    clauses = [value for key, value in node.items() if key not in ("from_table", "cte_map")]
    source = _with_subqueries(source, clauses, relations, scope)
    windows = [each for each in nodes(clauses, into_subqueries=False) if each.get("class") == "WINDOW"]
    distinct_on = [keys for each in node["modifiers"] if (keys := each.get("distinct_on_targets"))]
    reaches = {}
    for day, reach in source.reaches.items():
        found = [_window_reach(each, day, scope) for each in windows]
        # Here an alias comes before a column of its name.
        if not all(_has(keys, day, Flow([*selected, *scope.fields])) for keys in distinct_on):
            found.append(_everything("DISTINCT ON without the day", node))
        reaches[day] = reach.beyond(Reach.widest(found))
    if len(node["group_sets"]) > 1:
        # Rows of subtotals have no day, unless every grouping set has it.
        sets = [[node["group_expressions"][index] for index in each] for each in node["group_sets"]]
        for day in (day for day in reaches if not all(_has(keys, day, scope) for keys in sets)):
            reaches[day] = _everything("a ROLLUP, CUBE or GROUPING SETS without the day", node)
    return Flow(selected, reaches, source.is_daily)


def _fields(expression: Node, source: Flow, scope: Flow, relations: Mapping[str, Flow]) -> list[Field]:
    if expression["class"] == "STAR" and not (expression["columns"] or expression["expr"]):
        return list(_star(expression, source, scope, relations))
    origins: set[tuple[Table, str]] = set()
    for node in nodes(expression, into_subqueries=False):
        if node.get("class") == "STAR" and node["columns"]:
            return [Field(None)]
        if node.get("class") == "COLUMN_REF" and (found := scope.find(node["column_names"])):
            origins |= found.origins
        if node.get("class") == "SUBQUERY":
            origins.update(*(each.origins for each in _query(node["subquery"]["node"], relations, scope).fields))
    name = expression["alias"] or expression.get("column_names", ["?"])[-1]
    value = _day_in(expression, scope)
    is_copy = expression["class"] == "COLUMN_REF" and value.is_copy
    inner = expression["child"] if expression["class"] == "CAST" else expression
    is_sum = inner.get("function_name", "").lower() in SUMS or (expression["class"] == "COLUMN_REF" and value.is_sum)
    return [Field(name.lower(), frozenset(origins), value.day, value.form, is_copy=is_copy, is_sum=is_sum)]


def _star(star: Node, source: Flow, scope: Flow, relations: Mapping[str, Flow]) -> Iterator[Field]:
    excluded = {name.lower() for name in star["exclude_list"]}
    excluded_there = {
        (each.get("table", "").lower(), each["column"].lower()) for each in star["qualified_exclude_list"]
    }
    replaced = {each["key"].lower(): each["value"] for each in star["replace_list"]}
    renamed = {each["key"]["column"].lower(): each["value"].lower() for each in star["rename_list"]}
    relation, seen = star["relation_name"].lower(), set()
    if relation and all(each.relation != relation for each in source.fields):
        yield Field(None)
    for each in source.fields:
        # The columns that USING joins come first, under no relation, and stand for those of both sides.
        is_hidden = each.relation != relation if relation else each.name in seen
        seen |= {each.name} if each.relation == "using" else set()
        if not (is_hidden or each.name in excluded or (each.relation, each.name) in excluded_there):
            new = _fields(replaced[each.name], source, scope, relations)[0] if each.name in replaced else each
            yield replace(new, name=renamed.get(each.name or "", each.name), relation="")


def _day_in(expression: Node, scope: Flow) -> Field:
    """A field with a day, if the expression is a row's day or time."""
    arguments = [each["expression"] for each in expression.get("arguments", ())]
    if expression["class"] == "COLUMN_REF":
        return scope.find(expression["column_names"]) or Field("")
    if expression["type"] == "OPERATOR_COALESCE":
        first, *others = (_day_in(each, scope) for each in expression["children"])
        is_same = all(each.day is first.day and each.form != "time" for each in (first, *others))
        return replace(first, form="date") if is_same and others else Field("")
    if expression["class"] == "CAST" and expression["type_expr"].get("type_name", "").lower() == "date":
        inner = _day_in(expression["child"], scope)
    elif expression.get("function_name") in ("date_trunc", "datetrunc") and _literal(arguments[0]).lower() == "day":
        inner = _day_in(arguments[1], scope)
    else:
        return Field("")
    return replace(inner, form="date") if inner.form == "time" else inner


def _has(keys: Sequence[Node], day: Day, scope: Flow) -> bool:
    return any((found := _day_in(each, scope)).day is day and found.form != "date or null" for each in keys)


def _window_reach(window: Node, day: Day, scope: Flow) -> Reach:
    if _has(window["partitions"], day, scope):
        return Reach()
    reach, order = _everything(f"{window['function_name']}(...) over other days", window), window["orders"][:1]
    if not (order and order[0]["type"] != "DESCENDING" and _has([order[0]["expression"]], day, scope)):
        return reach
    if window["type"] in BY_EARLIER_ROWS:
        offsets = (each["expression"] for each in window["arguments"][1:2])
        return (
            reach._replace(ahead=0)
            if all(_days(each)[0] >= 0 for each in offsets) and not window["arg_orders"]
            else reach
        )
    if window["type"] not in BY_FRAME or "FOLLOWING" in window["end"]:
        return reach
    back = {
        "EXPR_PRECEDING_RANGE": _days(window["start_expr"])[1] if window["start_expr"] else inf,
        "CURRENT_ROW_RANGE": 0,
    }
    return reach._replace(back=back.get(window["start"], inf), ahead=0)


def _table(node: Node, relations: Mapping[str, Flow], outer: Flow, filters: Sequence[Node]) -> Flow:
    """`filters` are the conditions of the WHERE clause, which can match the days of a join too."""
    alias, columns = node["alias"], node.get("column_name_alias", ())
    if node["type"] == "BASE_TABLE":
        flow = relations[".".join(node["qualified_name"]["path"]).lower()].named(alias or node["table_name"], columns)
    elif node["type"] == "SUBQUERY":
        flow = _query(node["subquery"]["node"], relations, outer).named(alias, columns)
    elif node["type"] == "JOIN":
        left = _table(node["left"], relations, outer, filters)
        right = _table(node["right"], relations, Flow([*left.fields, *outer.fields]), filters)
        flow = _join(node, left, right, filters)
        flow = _with_subqueries(flow, node["condition"], relations, Flow([*left.fields, *right.fields]))
    else:
        named = (".".join(each["qualified_name"]["path"]) for each in nodes(node) if each.get("type") == "BASE_TABLE")
        is_daily = any(relations.get(name.lower(), Flow()).is_daily for name in named)
        flow = Flow([] if node["type"] == "EMPTY" else [Field(None)], is_daily=is_daily)
    return flow.beyond(_everything("a sample", node)) if node["sample"] else flow


def _join(node: Node, left: Flow, right: Flow, filters: Sequence[Node]) -> Flow:
    kind, names = node["join_type"], [name.lower() for name in node["using_columns"]]
    if node["ref_type"] == "NATURAL":
        names = [each.name for each in left.fields if each.name and right.find([each.name])]
    pairs = [(left.find([name]) or Field(name), right.find([name]) or Field(name)) for name in names]
    is_plain = node["ref_type"] in ("REGULAR", "NATURAL", "CROSS")
    conditions = [*_conjuncts(node["condition"]), *(filters if kind == "INNER" and is_plain else ())]
    gaps = _gaps(conditions, Flow([*left.fields, *right.fields]))
    for index, (first, second) in enumerate(pairs, 1):
        is_asof = node["ref_type"] == "ASOF" and index == len(pairs)
        gaps += [(second.day, first.day, -inf if is_asof else 0, 0), (first.day, second.day, 0, inf if is_asof else 0)]
    if not (is_plain or (node["ref_type"] == "ASOF" and kind in ("INNER", "LEFT"))):
        gaps = []
    cause = _everything("a join that does not match days", node)
    reaches = _joined_reaches(left, right, gaps, cause)
    if kind in ("SEMI", "ANTI"):
        return Flow(left.fields, reaches, left.is_daily or right.is_daily)
    reaches |= _joined_reaches(right, left, gaps if is_plain else [], cause)
    # Days that the join makes equal are one from here on.
    equal = {b: a for a in left.reaches for b in right.reaches if _gap(gaps, b, a) == (0, 0)}
    for b, a in list(equal.items()):
        equal[a] = equal[b] = Day({"RIGHT": b.tables, "FULL": a.tables | b.tables}.get(kind, a.tables))
    sides = []
    for side, may_be_null in ((left, kind in ("RIGHT", "FULL")), (right, kind in ("LEFT", "FULL"))):
        # Where a row has no match on this side, its day is that of the other side, if the join has made them equal.
        kept = (each if each.day in equal and each.form != "time" else replace(each, day=None) for each in side.fields)
        sides += [replace(each, form="date or null") for each in kept] if may_be_null else list(side.fields)
    merged = [
        replace(second if kind == "RIGHT" else first, origins=first.origins | second.origins, relation="using")
        for first, second in pairs
    ]
    merged = [each if kind != "FULL" or each.day in equal else replace(each, day=None) for each in merged]
    # DuckDB leaves a column of USING in its place, so positions are not known from here on.
    fields = [*[Field(None)] * bool(merged), *merged, *sides]
    return _with_days(Flow(fields, reaches, left.is_daily or right.is_daily), equal)


Gaps = list[tuple[Day | None, Day | None, float, float]]
"""Two days, and the least and the most days by which the first is after the second."""


def _joined_reaches(own: Flow, other: Flow, gaps: Gaps, cause: Reach) -> dict[Day, Reach]:
    reaches = {}
    for day, reach in own.reaches.items():
        options = [
            theirs.beyond(cause._replace(back=-least, ahead=most))
            for their_day, theirs in other.reaches.items()
            for least, most in [_gap(gaps, their_day, day)]
        ]
        nearest = min(options, key=lambda each: (each.ahead, each.back), default=cause if other.is_daily else Reach())
        reaches[day] = Reach.widest([reach, nearest])
    return reaches


def _with_subqueries(source: Flow, clauses: object, relations: Mapping[str, Flow], scope: Flow) -> Flow:
    for expression in (each for each in nodes(clauses, into_subqueries=False) if each.get("class") == "SUBQUERY"):
        node = expression["subquery"]["node"]
        if not _query(node, relations, scope).is_daily:
            continue
        inner, gaps = Flow(is_daily=True), Gaps()
        if node["type"] == "SELECT_NODE":
            own, filters = _with_ctes(node, relations, scope), _conjuncts(node["where_clause"])
            inner = _table(node["from_table"], own, scope, filters)
            inner = _with_subqueries(
                inner, [node[key] for key in ("select_list", "where_clause", "having", "qualify")], own, inner
            )
            gaps = _gaps(filters, Flow([*inner.fields, *scope.fields]))
        reaches = _joined_reaches(source, inner, gaps, _everything("a subquery that does not match days", expression))
        source = Flow(source.fields, reaches, True)
    return source


def _stacked(parts: Sequence[Flow], kind: str) -> Flow:
    """Rows of several queries, matched by position or by name."""
    if kind == "UNION_BY_NAME":
        names = dict.fromkeys(each.name for part in parts for each in part.fields)
        columns = [[(name and part.find([name])) or Field(name) for part in parts] for name in names]
    else:
        columns = [list(each) for each in zip(*(_by_position(part.fields) for part in parts), strict=False)]
    fields, days, reaches = [], dict[tuple[Day | None, ...], Day](), {}
    for column, first in zip(
        columns, parts[0].fields if kind != "UNION_BY_NAME" else [each[0] for each in columns], strict=False
    ):
        day, own_days = None, [each.day for each in column if each.day and each.form == column[0].form]
        if len(own_days) == len(parts) and column[0].form != "date or null":
            day = days.setdefault(tuple(own_days), Day(frozenset().union(*(each.tables for each in own_days))))
            reaches[day] = Reach.widest(part.reaches[each] for part, each in zip(parts, own_days, strict=True))
        origins = frozenset().union(*(each.origins for each in column))
        fields.append(Field(first.name, origins, day, column[0].form))
    return Flow(fields, reaches, any(each.is_daily for each in parts))


def _by_position(fields: Sequence[Field]) -> list[Field]:
    """After columns of unknown number, no column's position is known."""
    known = next((index for index, each in enumerate(fields) if each.name is None), len(fields))
    return [*fields[:known], *(Field(None) for _ in fields[known:])]


def _with_days(flow: Flow, new: Mapping[Day, Day]) -> Flow:
    reaches: dict[Day, Reach] = {}
    for old, reach in flow.reaches.items():
        day = new.get(old, old)
        reaches[day] = Reach.widest([reach, reaches.get(day, reach)])
    return Flow(
        [replace(each, day=each.day and new.get(each.day, each.day)) for each in flow.fields], reaches, flow.is_daily
    )


def _conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [each for child in condition["children"] for each in _conjuncts(child)]
    if condition and condition["type"] == "COMPARE_BETWEEN":
        ends = (("COMPARE_GREATERTHANOREQUALTO", "lower"), ("COMPARE_LESSTHANOREQUALTO", "upper"))
        return [{"type": kind, "left": condition["input"], "right": condition[end]} for kind, end in ends]
    return [condition] if condition else []


def _gaps(conditions: Sequence[Node], scope: Flow) -> Gaps:
    gaps = Gaps()
    for condition in (each for each in conditions if each["type"] in COMPARISONS):
        (left, left_shift), (right, right_shift) = (_shifted_day(condition[side], scope) for side in ("left", "right"))
        least, most = COMPARISONS[condition["type"]]
        if "time" in (left.form, right.form) or left_shift[0] != left_shift[1] or right_shift[0] != right_shift[1]:
            least, most = min(least, 0), max(most, 0)  # An earlier time may be on the same day.
        least, most = least + right_shift[0] - left_shift[1], most + right_shift[1] - left_shift[0]
        if "date or null" not in (left.form, right.form) or condition["type"] != "COMPARE_NOT_DISTINCT_FROM":
            gaps += [(left.day, right.day, least, most), (right.day, left.day, -most, -least)]
    return gaps


def _gap(gaps: Gaps, first: Day, second: Day) -> tuple[float, float]:
    own = [each for each in gaps if each[:2] == (first, second)]
    return max((each[2] for each in own), default=-inf), min((each[3] for each in own), default=inf)


def _shifted_day(expression: Node, scope: Flow) -> tuple[Field, tuple[float, float]]:
    """For `day - 6`, the day and the least and the most days that are added to it."""
    arguments = [each["expression"] for each in expression.get("arguments", ())]
    if expression.get("function_name") not in ("+", "-") or len(arguments) != 2:
        return _day_in(expression, scope), (0, 0)
    least, most = _days(arguments[1])
    return _day_in(arguments[0], scope), (least, most) if expression["function_name"] == "+" else (-most, -least)


def _days(length: Node) -> tuple[float, float]:
    """The least and the most days in `6`, `interval 6 day`, `interval '6 days'` or another constant interval."""
    parts = [each for each in nodes(length) if each.get("class") not in (None, "TYPE", "CAST")]
    functions = {each.get("function_name") for each in parts if each["class"] != "CONSTANT"} - {"trunc"}
    text = " ".join(_literal(each) for each in parts if each["class"] == "CONSTANT")
    if not (match := re.fullmatch(r"(\d+) *([a-z]*)", text.lower())) or not all(
        str(each).startswith("to_") for each in functions
    ):
        return -inf, inf
    unit = (match[2] or "".join(map(str, functions)).removeprefix("to_") or "day").rstrip("s")
    return (days := int(match[1]) * {"day": 1, "week": 7}[unit], days) if unit in ("day", "week") else (0, inf)


def _literal(expression: Node) -> str:
    return str(expression.get("literal", {}).get("text", ""))


def _everything(cause: str, node: Node) -> Reach:
    return Reach(inf, inf, cause, node.get("query_location", 0))
