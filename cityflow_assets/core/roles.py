"""What a column is for, as far as its type and name tell: a sum, another figure, a label, or a row's place."""

import re

from cityflow_assets.core.tables import Column, Table

PLACES = ("source_file", "source_member", "source_line", "source_row", "landed_at")
NUMBER = re.compile(r"U?(TINY|SMALL)INT|U?INTEGER|(BIG)?INT|FLOAT|REAL|DOUBLE|(DECIMAL|NUMERIC)(\(.*\))?", re.I)
LABEL = re.compile(r"(.*_)?(ids?|zip|zipcode|postcode|phone|latitude|longitude)")
WHOLE_NUMBER_LABEL = re.compile(r"(.*_)?(code|number|no|rank|index|type|flag|year|quarter|month|week|weekday|day|hour)")
TOTAL_WORDS = {"count", "total", "amount", "sum", "per", "this", "last"}
"""They make a figure of a name such as `orders_last_month`."""
AVERAGE_WORDS = {"avg", "average", "mean", "median", "min", "max", "rate", "share", "ratio", "percent", "pct", "per"}
MONEY_OR_COUNT = re.compile(
    r"amount|total|sum|revenue|sales|(cost|fee|fare|tip|toll|refund|discount|(sur)?charge)s?|tax|profit|spend|gross|net"
    r"|usd|eur|gbp|count|quantity|qty|n"
)
PLURAL = re.compile(r"[a-z]{3,}(?<![siu])s")
"""A whole number with such a name, as `trips`, is a count."""


def is_number(column: Column) -> bool:
    return NUMBER.fullmatch(column.type) is not None


def figures_of(table: Table) -> list[Column]:
    """The declared totals, and every other number that is no part of the key and is not named like an id or a time."""
    return [each for each in table.columns if each.name in table.totals or _is_figure(table, each)]


def sums_in(table: Table) -> list[Column]:
    """The figures that are added up: those that are declared or that its SQL sums, money, and counts."""
    return [each for each in figures_of(table) if each.name in table.totals or _adds_up(table, each)]


def _is_figure(table: Table, column: Column) -> bool:
    name = column.name.lower()
    ends_as_label = LABEL.fullmatch(name) or ("INT" in column.type.upper() and WHOLE_NUMBER_LABEL.fullmatch(name))
    is_label = ends_as_label and column.name not in table.sums and TOTAL_WORDS.isdisjoint(name.split("_"))
    return is_number(column) and column.name not in (*table.key, *PLACES) and not is_label


def _adds_up(table: Table, column: Column) -> bool:
    words = re.split(r"_(?:last|this|in|of|with|without)_", column.name.lower())[0].split("_")
    if not AVERAGE_WORDS.isdisjoint(column.name.lower().split("_")):
        return False
    is_count = "INT" in column.type.upper() and PLURAL.fullmatch(words[-1])
    is_named = MONEY_OR_COUNT.fullmatch(words[-1]) or words[0] in ("total", "sum", "amount", "count", "n", "num")
    return bool(column.name in (*table.sums, *(table.ranking or ())[1:]) or is_named or is_count)
