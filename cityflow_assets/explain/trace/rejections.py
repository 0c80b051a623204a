"""Finds the rejected rows that have the same day and key as some rows of a report.

A column of the key is matched if it is worked out from a column that rejected rows have too, and the validated rows
behind the report's rows bear that out. Otherwise it is left out, which can only list more rows.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.explain.trace.workspace import Workspace, on_days

PERIODS = ("day", "week", "month", "quarter", "year")


class Match(NamedTuple):
    name: str
    in_report: str
    in_source: str
    is_period: bool = False


def same_day_and_key(
    workspace: Workspace,
    chosen: Query,
    key: Mapping[Column, Collection[str]],
    validated: Query,
    rejected: Table,
) -> tuple[Query, list[str]]:
    """`key` has the validated columns that each comes from. Returns the rows, and the names of what they share."""
    matches, days = [], None
    for column, origins in key.items():
        candidates = _candidates(column, origins, rejected)
        if match := next((each for each in candidates if _holds(workspace, each, chosen, validated)), None):
            matches.append(match)
        elif {rejected.day, rejected.time} & set(origins):
            days = workspace.days(validated, str(rejected.day))
    if any(each.is_period for each in matches):
        days = None
    # A value that could not be read may be the one that is wanted.
    same = [
        f"({each.in_source} = {each.in_report}{f' or {each.in_source} is null' * (not each.is_period)})"
        for each in matches
    ]
    on_its_days = on_days(f"source.{quoted(str(rejected.day))}", days)
    rows = f"select source.* from source semi join report on {' and '.join(same) or 'true'} where {on_its_days}"
    names = [*["days"] * (days is not None), *dict.fromkeys(each.name for each in matches)]
    return Query(rows, source=workspace.rows(rejected), report=chosen), names


def _candidates(column: Column, origins: Collection[str], rejected: Table) -> Iterator[Match]:
    own = f"report.{quoted(column.name)}"
    if column.type.upper() in ("DATE", "TIMESTAMP"):
        # The first of a month may stand for that day, its week or its month, and the column's name says which.
        for period in sorted(PERIODS, key=lambda period: period not in column.name):
            start = f"date_trunc('{period}', source.{quoted(str(rejected.day))})::date"
            yield Match(period, f"{own}::date", start, is_period=True)
    for name in sorted(
        set(origins) & set(rejected.column_names) - {rejected.day}, key=lambda name: (name != column.name, name)
    ):
        if name == rejected.time:
            yield Match("hour", _as_text(own), _as_text(f"hour(source.{quoted(name)}::timestamp)"))
        elif name not in rejected.totals:
            yield Match(name, _as_text(own), _as_text(f"source.{quoted(name)}"))


def _holds(workspace: Workspace, match: Match, chosen: Query, validated: Query) -> bool:
    others = (
        f"select 1 from source anti join report on {match.in_source} is not distinct from {match.in_report} limit 1"
    )
    return not Query(others, source=validated, report=chosen).run(workspace.db).fetchall()


def _as_text(value: str) -> str:
    """A report may give one spelling for several."""
    return f"lower({value}::varchar)"
