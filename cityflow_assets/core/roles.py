"""What a column is for, as far as its type and name tell: a figure to add up, a label, or a row's place in its file."""

import re

from cityflow_assets.core.tables import Column, Table

PLACES = ("source_file", "source_member", "source_line", "source_row", "landed_at")
NUMBER = re.compile(r"U?(TINY|SMALL)INT|U?INTEGER|(BIG)?INT|FLOAT|REAL|DOUBLE|(DECIMAL|NUMERIC)(\(.*\))?", re.I)
LABEL = re.compile(r"(.*_)?(id|zip|latitude|longitude)")
WHOLE_NUMBER_LABEL = re.compile(r"(.*_)?(code|number|no|rank|index|type|flag|year|quarter|month|week|weekday|day|hour)")
TOTAL_WORDS = {"count", "total", "amount", "sum", "per", "this", "last"}
"""They make a figure of a name such as `orders_last_month`."""
AVERAGE_WORDS = {"avg", "average", "mean", "median", "min", "max", "rate", "share", "ratio", "percent", "pct", "per"}


def is_number(column: Column) -> bool:
    return NUMBER.fullmatch(column.type) is not None


def figures_of(table: Table) -> list[Column]:
    """The declared totals, and every other number that is no part of the key and is not named like an id or a time."""
    return [each for each in table.columns if each.name in table.totals or _is_figure(table, each)]


def is_average(table: Table, name: str) -> bool:
    """The sum of such a figure shows that it has changed, but means nothing."""
    return name not in table.totals and not AVERAGE_WORDS.isdisjoint(name.lower().split("_"))


def _is_figure(table: Table, column: Column) -> bool:
    name = column.name.lower()
    ends_as_label = LABEL.fullmatch(name) or ("INT" in column.type.upper() and WHOLE_NUMBER_LABEL.fullmatch(name))
    is_label = ends_as_label and column.name not in table.sums and TOTAL_WORDS.isdisjoint(name.split("_"))
    return is_number(column) and column.name not in (*table.key, *PLACES) and not is_label
