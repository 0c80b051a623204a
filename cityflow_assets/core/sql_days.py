"""What an expression says about days: whether it is a row's day, how far apart two days are, what a window sees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple, TypeAlias

from cityflow_assets.core.sql_tree import Node, nodes
from cityflow_assets.core.tables import Table

BY_FRAME = ("WINDOW_AGGREGATE", "WINDOW_FIRST_VALUE", "WINDOW_LAST_VALUE", "WINDOW_NTH_VALUE")
BY_EARLIER_ROWS = ("WINDOW_LAG", "WINDOW_ROW_NUMBER", "WINDOW_RANK", "WINDOW_RANK_DENSE")
Span: TypeAlias = tuple[float, float]
"""The least and the most days."""
COMPARISONS: dict[str, Span] = {
    "COMPARE_EQUAL": (0, 0),
    "COMPARE_NOT_DISTINCT_FROM": (0, 0),
    "COMPARE_LESSTHANOREQUALTO": (-inf, 0),
    "COMPARE_LESSTHAN": (-inf, -1),
    "COMPARE_GREATERTHANOREQUALTO": (0, inf),
    "COMPARE_GREATERTHAN": (1, inf),
}
"""By how much the left side can then be after the right."""


class Reach(NamedTuple):
    """A row depends on input rows from `back` days before its own day to `ahead` days after it."""

    back: float = 0
    ahead: float = 0
    cause: str = ""
    position: int = 0
    """Of the cause, in the SQL."""

    def extent(self) -> Span:
        """For sorting. Looking ahead is the graver, since it rules out building by day."""
        return self.ahead, self.back

    def beyond(self, other: Reach) -> Reach:
        """For a row that is made from rows that have this reach."""
        return (other if other.back or other.ahead else self)._replace(
            back=max(0, self.back + other.back), ahead=max(0, self.ahead + other.ahead)
        )

    @staticmethod
    def widest(reaches: Iterable[Reach]) -> Reach:
        ordered = sorted([Reach(), *reaches], key=Reach.extent)
        return ordered[-1]._replace(back=max(each.back for each in ordered))


def everything(cause: str, node: Node) -> Reach:
    return Reach(inf, inf, cause, node.get("query_location", 0))


@dataclass(frozen=True, eq=False)
class Day:
    """The day of a row of the input. The columns that share one have the same day, unless they are null."""

    tables: frozenset[Table]
    """Those whose days it can be."""
    sides: frozenset[str] = frozenset([""])
    """Each row comes from one of these, at least. It takes a full join to make several."""


@dataclass(frozen=True)
class Field:
    name: str | None
    """None stands for columns whose names and number only DuckDB can tell, as of `columns(...)`."""
    origins: frozenset[tuple[Table, str]] = frozenset()
    day: Day | None = None
    is_time: bool = False
    """It is a time on its day, and not the date."""
    null_on: frozenset[str] = frozenset()
    """The sides of its day in whose rows it may be null."""
    relation: str = ""
    is_hidden: bool = False
    """Behind a column of USING."""
    is_copy: bool = True
    """It has its origin's values as they are."""
    is_sum: bool = False
    """It is a sum or a count, whatever its name."""

    def is_seen_through(self, relation: str) -> bool:
        return self.relation == relation if relation else not self.is_hidden


UNKNOWN = Field(None)
Scope: TypeAlias = Sequence[Sequence[Field]]
"""The columns that a name can refer to, those that take precedence first."""


def find(path: Sequence[str], scope: Scope) -> Field | None:
    """The column that `name`, `relation.name` or `struct.member` refers to. It has no day if that is in doubt."""
    relation, name = (each.lower() for each in ("", *path)[-2:])
    is_sure = True
    for fields in scope:
        seen = [each for each in fields if each.name in (name, None) and each.is_seen_through(relation)]
        if found := [each for each in seen if each.name]:
            return found[0] if is_sure and len(found) == 1 else replace(found[0], day=None)
        is_sure &= not seen
    struct = find(path[:-1], scope) if relation else None
    return struct and replace(struct, day=None)


def day_in(expression: Node, scope: Scope) -> Field:
    """A field with a day, if the expression is a row's day or time."""
    arguments = _arguments(expression)
    if expression["class"] == "COLUMN_REF":
        return find(expression["column_names"], scope) or UNKNOWN
    if expression["type"] == "OPERATOR_COALESCE":
        return coalesced([day_in(each, scope) for each in expression["children"]])
    if expression["class"] == "CAST" and expression["type_expr"].get("type_name", "").lower() == "date":
        return replace(day_in(expression["child"], scope), is_time=False)
    if expression.get("function_name") in ("date_trunc", "datetrunc") and list(map(_text, arguments)) == ["day", ""]:
        return replace(day_in(arguments[1], scope), is_time=False)
    return UNKNOWN


def coalesced(fields: Sequence[Field]) -> Field:
    return replace(
        fields[0],
        day=fields[0].day if all(each.day is fields[0].day for each in fields) else None,
        is_time=any(each.is_time for each in fields),
        null_on=frozenset.intersection(*(each.null_on for each in fields)),
    )


def has_day(keys: Sequence[Node], day: Day, scope: Scope) -> bool:
    """Whether rows that have the same keys are of the same day."""
    return any((found := day_in(each, scope)).day is day and not found.null_on for each in keys)


def window_reach(window: Node, day: Day, scope: Scope) -> Reach:
    if has_day(window["partitions"], day, scope):
        return Reach()
    reach, order = everything(f"{window['function_name']}(...) over other days", window), window["orders"][:1]
    if not (order and order[0]["type"] != "DESCENDING" and has_day([order[0]["expression"]], day, scope)):
        return reach
    if window["type"] in BY_EARLIER_ROWS:
        # A negative offset points to later rows.
        looks_back = not window["arg_orders"] and all(_days(each)[0] >= 0 for each in _arguments(window)[1:2])
        return reach._replace(ahead=0) if looks_back else reach
    if window["type"] not in BY_FRAME or "FOLLOWING" in window["end"]:
        return reach
    if window["start"] == "EXPR_PRECEDING_RANGE":
        return reach._replace(back=_days(window["start_expr"])[1], ahead=0)
    return reach._replace(back=0 if window["start"] == "CURRENT_ROW_RANGE" else inf, ahead=0)


class Gaps(dict[tuple[Day | None, Day | None], Span]):
    """For two days of a row that meets some conditions, by how much the first can be after the second."""

    @staticmethod
    def of(conditions: Iterable[Node], scope: Scope) -> Gaps:
        gaps = Gaps()
        for each in (each for each in conditions if each["type"] in COMPARISONS):
            (left, left_shift), (right, right_shift) = _shifted(each["left"], scope), _shifted(each["right"], scope)
            gaps.add(each["type"], left, right, (right_shift[0] - left_shift[1], right_shift[1] - left_shift[0]))
        return gaps

    def add(self, comparison: str, left: Field, right: Field, shift: Span = (0, 0)) -> None:
        """`shift` is added to the right side."""
        if comparison == "COMPARE_NOT_DISTINCT_FROM" and left.null_on and right.null_on:
            return
        least, most = COMPARISONS[comparison]
        if left.is_time or right.is_time or shift[0] != shift[1]:
            least, most = min(least, 0), max(most, 0)  # An earlier time may be on the same day.
        known = self.between(left.day, right.day)
        least, most = max(known[0], least + shift[0]), min(known[1], most + shift[1])
        self[left.day, right.day], self[right.day, left.day] = (least, most), (-most, -least)

    def between(self, first: Day | None, second: Day | None) -> Span:
        return self.get((first, second), (-inf, inf))


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [each for child in condition["children"] for each in conjuncts(child)]
    if condition and condition["type"] == "COMPARE_BETWEEN":
        ends = (("COMPARE_GREATERTHANOREQUALTO", "lower"), ("COMPARE_LESSTHANOREQUALTO", "upper"))
        return [{"type": kind, "left": condition["input"], "right": condition[end]} for kind, end in ends]
    return [condition] if condition else []


def batch_bounds(conditions: Iterable[Node], scope: Scope) -> list[Node]:
    """The parameters in `day >= $first_day` and `day <= $last_day`."""
    ends = {"COMPARE_GREATERTHANOREQUALTO": "first_day", "COMPARE_LESSTHANOREQUALTO": "last_day"}
    return [
        each["right"]
        for each in conditions
        if each["type"] in ends and each["right"].get("identifier") == ends[each["type"]]
        if (bounded := day_in(each["left"], scope)).day and not bounded.is_time
    ]


def _shifted(expression: Node, scope: Scope) -> tuple[Field, Span]:
    """For `day - 6`, the day and what is added to it."""
    arguments = _arguments(expression)
    if expression.get("function_name") not in ("+", "-") or len(arguments) != 2:
        return day_in(expression, scope), (0, 0)
    least, most = _days(arguments[1])
    return day_in(arguments[0], scope), (least, most) if expression["function_name"] == "+" else (-most, -least)


def _days(length: Node) -> Span:
    """In `6`, `interval 6 day`, `interval '6 days'` or another constant interval."""
    parts = [each for each in nodes(length) if each.get("class") not in (None, "TYPE", "CAST")]
    units = {str(each.get("function_name")) for each in parts if each["class"] != "CONSTANT"} - {"trunc"}
    text = " ".join(_text(each) for each in parts if each["class"] == "CONSTANT")
    if not (match := re.fullmatch(r"(\d+) *([a-z]*)", text)) or not all(each.startswith("to_") for each in units):
        return -inf, inf
    # Without a unit, an interval is in seconds.
    is_number = not any(each.get("type_name", "").lower() == "interval" for each in nodes(length))
    unit = (match[2] or "".join(units).removeprefix("to_") or "day" * is_number).rstrip("s")
    return (days := int(match[1]) * {"day": 1, "week": 7}[unit], days) if unit in ("day", "week") else (0, inf)


def _arguments(call: Node) -> list[Node]:
    return [each["expression"] for each in call.get("arguments", ())]


def _text(constant: Node) -> str:
    return str(constant.get("literal", {}).get("text", "")).lower()
