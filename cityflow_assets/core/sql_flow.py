"""Follows rows through a SELECT: which columns each of its columns comes from, and which days each row depends on.

Whatever is not understood counts as depending on every day, so a doubt can refuse a report but never make it wrong.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from cityflow_assets.core.sql_days import (
    UNKNOWN,
    Day,
    Field,
    Gaps,
    Reach,
    Scope,
    batch_bounds,
    coalesced,
    conjuncts,
    day_in,
    everything,
    find,
    has_day,
    window_reach,
)
from cityflow_assets.core.sql_tree import Node, Sql, name_of, own_nodes, tables_in
from cityflow_assets.core.tables import Table

SUMS = ("sum", "count", "count_star", "count_if")
UNNAMED = "?"
UNMATCHED_SUBQUERY = "a subquery that does not match days"


@dataclass(frozen=True)
class Flow:
    """The rows of a query, or of a part of its FROM clause."""

    fields: Sequence[Field] = ()
    reaches: Mapping[Day, Reach] = field(default_factory=dict)
    is_daily: bool = False
    """It reads a table that is built by day."""
    outer_reaches: Mapping[Day, Reach] = field(default_factory=dict)
    """Of a correlated subquery as a whole, from the days of the row that it is run for."""
    bounds: Sequence[Node] = ()
    """Of a whole SELECT, the uses of `$first_day` and `$last_day` that leave out no row of the days being built."""

    def find(self, path: Sequence[str]) -> Field | None:
        return find(path, [self.fields])

    def day_of(self, column: str) -> Day | None:
        """If the column holds the date of each row's day."""
        found = self.find([column])
        return found.day if found and not (found.is_time or found.null_on) else None

    def beyond(self, reach: Reach) -> Flow:
        return replace(self, reaches={day: each.beyond(reach) for day, each in self.reaches.items()})

    def named(self, relation: str, columns: Sequence[str] = ()) -> Flow:
        """As a table. It gets days of its own, since a table that is read twice has two."""
        fresh = {day: replace(day) for day in self.reaches}
        fields, taken, names = [], set[str | None](), iter(columns)
        for each in _by_position(self.fields) if columns else self.fields:
            name = each.name and next(names, each.name).lower()
            # DuckDB renames a column whose name an earlier one has, as an unknown one may.
            day = fresh[each.day] if each.day and None not in taken else None
            own = UNNAMED if name and name in taken else name
            fields.append(replace(each, name=own, day=day, relation=relation.lower()))
            taken.add(name)
        return replace(self, fields=fields, reaches={fresh[day]: reach for day, reach in self.reaches.items()})

    def reach_from(self, day: Day, gaps: Gaps, cause: Reach) -> Reach:
        """Of those of its rows that conditions match with another row, from that row's day."""
        if not self.is_daily:
            return Reach()
        options = [
            reach.beyond(cause._replace(back=-least, ahead=most))
            for own, reach in self.reaches.items()
            for least, most in [gaps.between(own, day)]
        ]
        return min([*options, self.outer_reaches.get(day, cause)], key=Reach.extent)

    def reading(self, other: Flow, gaps: Gaps, cause: Reach) -> Flow:
        """These rows, once each also depends on the other's rows that it is matched with."""
        reaches = {day: Reach.widest([own, other.reach_from(day, gaps, cause)]) for day, own in self.reaches.items()}
        return Flow(self.fields, reaches, self.is_daily or other.is_daily)


def flow_of(sql: Sql, tables: Mapping[str, Table], daily: Iterable[Table]) -> Flow:
    """`tables` has the table of each name in the SQL. Only those that are `daily` have days to follow."""
    by_day = set(daily)
    walk = _Walk({name: _stored(table, table in by_day) for name, table in tables.items()}, {}, [])
    flow = walk.query(sql.tree, ())
    for macro in sql.macros:
        reads_days = any(tables.get(name) in by_day for body in macro.bodies for name in body.names)
        if reads_days or macro.has_window:
            cause = f"the macro {macro.name}, which {'reads a daily table' if reads_days else 'has a window'}"
            flow = replace(flow.beyond(everything(cause, {})), is_daily=flow.is_daily or reads_days)
    return replace(flow, bounds=walk.bounds)


def _stored(table: Table, is_daily: bool) -> Flow:
    day = Day(frozenset([table]))
    fields = [
        Field(
            column.lower(),
            frozenset([(table, column)]),
            day if is_daily and column in (table.day, table.time) else None,
            is_time=column != table.day,
            is_sum=column in table.sums,
        )
        for column in table.column_names
    ]
    return Flow(fields, {day: Reach()} if is_daily else {}, is_daily)


@dataclass(frozen=True)
class _Walk:
    relations: Mapping[str, Flow]
    subqueries: dict[int, Flow]
    """By the id of their node. Following one twice would double the time at each level."""
    bounds: list[Node]

    def query(self, node: Node, outer: Scope) -> Flow:
        walk = self
        for cte in node["cte_map"]["map"]:
            walk = walk._knowing(cte["key"], walk.query(cte["value"]["query_node"], outer), cte["value"]["aliases"])
        if node["type"] == "SELECT_NODE":
            flow = walk._select(node, outer)
        elif node["type"] == "SET_OPERATION_NODE":
            flow = _stacked([walk.query(each, outer) for each in node["children"]], node["setop_type"])
        else:
            start = walk.query(node["left"], outer)
            again = walk._knowing(node["cte_name"], start, node["aliases"]).query(node["right"], outer)
            flow = _stacked([start, again], "UNION").beyond(everything("a recursive CTE", node))
        if any("LIMIT" in each["type"] for each in node["modifiers"]):
            return flow.beyond(everything("a LIMIT", node))
        return flow

    def _knowing(self, name: str, cte: Flow, columns: Sequence[str]) -> _Walk:
        return replace(self, relations={**self.relations, name.lower(): cte.named("", columns)})

    def _select(self, node: Node, outer: Scope) -> Flow:
        filters = conjuncts(node["where_clause"])
        source = _sampled(self._table(node["from_table"], outer, filters), node)
        selected: list[Field] = []
        scope = (source.fields, selected, *outer)
        for expression in node["select_list"]:
            # A later column may use an earlier one's name.
            selected += self._fields(expression, scope)
        self.bounds.extend(batch_bounds(filters, [source.fields]))
        clauses = [value for key, value in node.items() if key not in ("from_table", "cte_map")]
        source = self._with_subqueries(source, clauses, scope)
        # All that follows WHERE sees only the rows that it lets through.
        gaps, cause = Gaps.of(filters, scope), everything(UNMATCHED_SUBQUERY, node["where_clause"] or node)
        outer_days = {each.day for fields in outer for each in fields if each.day}
        outer_reaches = {day: source.reach_from(day, gaps, cause) for day in outer_days}
        reaches = {
            day: reach.beyond(Reach.widest(_reaches_across_rows(node, clauses, day, scope)))
            for day, reach in source.reaches.items()
            if any(each.day is day for each in selected)
        }
        subtotalled = _subtotalled(node, scope)
        fields = [
            each if each.day in reaches and not (each.origins & subtotalled) else replace(each, day=None)
            for each in selected
        ]
        return Flow(fields, reaches, source.is_daily, outer_reaches)

    def _fields(self, expression: Node, scope: Scope) -> list[Field]:
        if expression["class"] == "STAR" and not (expression["columns"] or expression["expr"]):
            return list(self._star(expression, scope))
        function = expression.get("function_name", "").lower()
        # The fields of an unnested struct are columns.
        is_unnested = function in ("unnest", "unlist") and not expression["alias"]
        parts = own_nodes(expression, "STAR", "COLUMN_REF", "SUBQUERY")
        if is_unnested or any(each["class"] == "STAR" for each in parts):
            return [UNKNOWN]
        used = [find(each["column_names"], scope) for each in parts if each["class"] == "COLUMN_REF"]
        used += (field for each in parts if each["class"] == "SUBQUERY" for field in self._subquery(each, scope).fields)
        value, is_column = day_in(expression, scope), expression["class"] == "COLUMN_REF"
        uncast = expression["child"] if expression["class"] == "CAST" else expression
        return [
            Field(
                (expression["alias"] or expression.get("column_names", [UNNAMED])[-1]).lower(),
                frozenset().union(*(each.origins for each in used if each)),
                value.day,
                value.is_time,
                value.null_on,
                is_copy=is_column and value.is_copy,
                is_sum=value.is_sum if is_column else uncast.get("function_name", "").lower() in SUMS,
            )
        ]

    def _star(self, star: Node, scope: Scope) -> Iterator[Field]:
        def key(column: Node) -> tuple[str, str]:
            return column.get("table", "").lower(), column["column"].lower()

        excluded = {*(("", name.lower()) for name in star["exclude_list"]), *map(key, star["qualified_exclude_list"])}
        renamed = {key(each["key"]): each["value"].lower() for each in star["rename_list"]}
        replaced = {each["key"].lower(): each["value"] for each in star["replace_list"]}
        relation = star["relation_name"].lower()
        shown = [each for each in scope[0] if each.is_seen_through(relation)]
        hidden = {(each.relation, each.name) for each in scope[0] if each.is_hidden}
        if not shown or (not relation and hidden & {*excluded, *renamed}):
            yield UNKNOWN
            return
        for each in shown:
            keys = (each.relation, each.name or ""), ("", each.name or "")
            if excluded.isdisjoint(keys):
                new = self._fields(replaced[each.name], scope)[0] if each.name in replaced else each
                name = next((renamed[own] for own in keys if own in renamed), each.name)
                yield replace(new, name=name, relation="", is_hidden=False)

    def _subquery(self, expression: Node, scope: Scope) -> Flow:
        if id(expression) not in self.subqueries:
            self.subqueries[id(expression)] = self.query(expression["subquery"]["node"], scope)
        return self.subqueries[id(expression)]

    def _with_subqueries(self, rows: Flow, clauses: object, scope: Scope) -> Flow:
        for each in own_nodes(clauses, "SUBQUERY"):
            rows = rows.reading(self._subquery(each, scope), Gaps(), everything(UNMATCHED_SUBQUERY, each))
        return rows

    def _table(self, node: Node, outer: Scope, filters: Sequence[Node]) -> Flow:
        """`filters` are conditions of the WHERE clause, which can match the days of an inner join too."""
        alias, columns = node["alias"], node.get("column_name_alias", ())
        if node["type"] == "EMPTY":
            flow = Flow()
        elif node["type"] == "BASE_TABLE":
            flow = self.relations[name_of(node)].named(alias or node["table_name"], columns)
        elif node["type"] == "SUBQUERY":
            flow = self.query(node["subquery"]["node"], outer).named(alias, columns)
        elif node["type"] == "JOIN":
            flow = self._join(node, outer, filters)
        else:
            is_daily = any(self.relations.get(name, Flow()).is_daily for name in tables_in(node))
            flow = Flow([*(Field(name.lower()) for name in columns), UNKNOWN], is_daily=is_daily).named(alias)
        return _sampled(flow, node)

    def _join(self, node: Node, outer: Scope, filters: Sequence[Node]) -> Flow:
        kind, way = node["join_type"], node["ref_type"]
        # These sides are joined row by row. Of another, as in a positional join, one row can crowd out the next.
        is_plain = way in ("REGULAR", "NATURAL", "CROSS")
        left_is_plain = is_plain or (way == "ASOF" and kind in ("INNER", "LEFT"))
        filters = () if node["sample"] else filters
        left = self._table(node["left"], outer, filters if left_is_plain and kind not in ("RIGHT", "FULL") else ())
        right = self._table(
            node["right"], (left.fields, *outer), filters if is_plain and kind in ("INNER", "RIGHT") else ()
        )
        scope = ([*left.fields, *right.fields], *outer)
        gaps = Gaps.of([*conjuncts(node["condition"]), *(filters if kind == "INNER" and is_plain else ())], scope[:1])
        using = [name.lower() for name in node["using_columns"]]
        if way == "NATURAL":
            using = [each.name for each in left.fields if each.name and right.find([each.name])]
        for name in using:
            comparison = "COMPARE_GREATERTHANOREQUALTO" if way == "ASOF" and name == using[-1] else "COMPARE_EQUAL"
            gaps.add(comparison, left.find([name]) or UNKNOWN, right.find([name]) or UNKNOWN)
        cause = everything("a join that does not match days", node)
        left, right = left.reading(right, gaps, cause), right.reading(left, gaps, cause)
        left, right = left if left_is_plain else left.beyond(cause), right if is_plain else right.beyond(cause)
        return self._with_subqueries(_joined(kind, left, right, gaps, using), node["condition"], scope)


def _joined(kind: str, left: Flow, right: Flow, gaps: Gaps, using: Sequence[str]) -> Flow:
    """Days that the join makes equal are one from here on. A side that may be missing keeps no other day."""
    if kind in ("SEMI", "ANTI"):
        return left
    if kind in ("INNER", "LEFT"):
        right = _following(right, left, gaps, may_be_missing=kind == "LEFT")
    elif kind == "RIGHT":
        left = _following(left, right, gaps, may_be_missing=True)
    elif kind == "FULL":
        left, right = _of_either_side(left, right, gaps)
    else:
        return Flow([UNKNOWN], is_daily=left.is_daily)
    fields = []
    for each in left.fields:
        if each.name and each.name in using and not each.is_hidden:
            # The column of USING stands for those of both sides, in the place of the left one.
            other = right.find([each.name]) or UNKNOWN
            value = {"RIGHT": other, "FULL": coalesced([each, other])}.get(kind, each)
            fields.append(replace(value, name=each.name, origins=each.origins | other.origins, relation=""))
        fields.append(replace(each, is_hidden=True) if each.name in using else each)
    fields += (replace(each, is_hidden=True) if each.name in using else each for each in right.fields)
    return Flow(fields, {**left.reaches, **right.reaches}, left.is_daily)


def _following(side: Flow, leader: Flow, gaps: Gaps, *, may_be_missing: bool) -> Flow:
    equal = {own: day for own in side.reaches for day in leader.reaches if gaps.between(own, day) == (0, 0)}
    reaches = {day: reach for day, reach in side.reaches.items() if not (may_be_missing or day in equal)}
    fields = []
    for each in side.fields:
        if each.day and (day := equal.get(each.day)):
            fields.append(replace(each, day=day, null_on=day.sides if may_be_missing or each.null_on else frozenset()))
        else:
            fields.append(replace(each, day=None) if may_be_missing else each)
    return Flow(fields, reaches, side.is_daily)


def _of_either_side(left: Flow, right: Flow, gaps: Gaps) -> tuple[Flow, Flow]:
    def tagged(tag: str, sides: Iterable[str]) -> frozenset[str]:
        return frozenset(tag + each for each in sides)

    def moved(flow: Flow, own: Day, tag: str) -> Flow:
        others = day.sides - tagged(tag, own.sides)
        fields = [
            replace(each, day=day if each.day is own else None, null_on=tagged(tag, each.null_on) | others)
            for each in flow.fields
        ]
        return Flow(fields, {day: Reach.widest([left.reaches[first], right.reaches[second]])}, flow.is_daily)

    for first, second in ((a, b) for a in left.reaches for b in right.reaches if gaps.between(a, b) == (0, 0)):
        day = Day(first.tables | second.tables, tagged("L", first.sides) | tagged("R", second.sides))
        return moved(left, first, "L"), moved(right, second, "R")
    return _following(left, Flow(), gaps, may_be_missing=True), _following(right, Flow(), gaps, may_be_missing=True)


def _reaches_across_rows(select: Node, clauses: object, day: Day, scope: Scope) -> Iterator[Reach]:
    for window in own_nodes(clauses, "WINDOW"):
        yield window_reach(window, day, scope)
    for keys in filter(None, (each.get("distinct_on_targets") for each in select["modifiers"])):
        # Here an alias comes before a column of its name.
        if not has_day(keys, day, (scope[1], *scope)):
            yield everything("DISTINCT ON without the day", select)
    sets = [[select["group_expressions"][index] for index in each] for each in select["group_sets"]]
    if len(sets) > 1 and not has_day([key for key in sets[0] if all(key in each for each in sets)], day, scope):
        yield everything("a ROLLUP, CUBE or GROUPING SETS without the day", select)


def _subtotalled(select: Node, scope: Scope) -> frozenset[tuple[Table, str]]:
    """The origins of a second column with the day, which is null in the rows of subtotals."""
    keys = dict(enumerate(day_in(each, scope) for each in select["group_expressions"]))
    always = set(keys).intersection(*select["group_sets"])
    days = {keys[index].day for index in always} - {None}
    return frozenset().union(*(key.origins for index, key in keys.items() if index not in always and key.day in days))


def _sampled(flow: Flow, node: Node) -> Flow:
    return replace(flow.beyond(everything("a sample", node)), outer_reaches={}) if node["sample"] else flow


def _stacked(parts: Sequence[Flow], kind: str) -> Flow:
    """Rows of several queries, matched by position or by name."""
    if kind == "UNION_BY_NAME":
        parts = [part.named("") for part in parts]
        names = list(dict.fromkeys(each.name for part in parts for each in part.fields))
        columns = [[(name and part.find([name])) or UNKNOWN for part in parts] for name in names]
    else:
        names = [each.name for each in parts[0].fields]
        columns = list(map(list, zip_longest(*(_by_position(part.fields) for part in parts), fillvalue=UNKNOWN)))
    fields, days, reaches = [], dict[tuple[Day, ...], Day](), {}
    for name, column in zip(names, columns, strict=False):
        day, own_days = None, tuple(each.day for each in column if each.day and not each.null_on)
        if len(own_days) == len(parts):
            day = days.setdefault(own_days, Day(frozenset().union(*(each.tables for each in own_days))))
            reaches[day] = Reach.widest(part.reaches[each] for part, each in zip(parts, own_days, strict=True))
        origins = frozenset().union(*(each.origins for each in column))
        is_time, is_copy = any(each.is_time for each in column), all(each.is_copy for each in column)
        fields.append(Field(name, origins, day, is_time, is_copy=is_copy))
    return Flow(fields, reaches, any(each.is_daily for each in parts))


def _by_position(fields: Sequence[Field]) -> list[Field]:
    """After columns of unknown number, no column's position is known."""
    known = next((index for index, each in enumerate(fields) if each.name is None), len(fields))
    return [*fields[:known], *[UNKNOWN] * (len(fields) - known)]
