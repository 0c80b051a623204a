"""All that a dry run has found, as data and as the tables and sentences that each form of its report is made of."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from math import isfinite
from typing import Any, NamedTuple

from cityflow_assets.core.days import describe_days
from cityflow_assets.engine.changes import Change, Number, Total
from cityflow_assets.explain.comparison import ROWS, Mover, TableChange

Cells = Sequence[Any]
MOVERS_SHOWN = 3


class Stale(NamedTuple):
    tables: Sequence[str]
    days: Collection[date]
    cause: str


class FailingCheck(NamedTuple):
    table: str
    check: str
    days: Collection[date]
    blocking: bool
    description: str


class Part(NamedTuple):
    """Of the report: a list, or with a header, a table."""

    title: str
    rows: Sequence[Any]
    header: Sequence[str] = ()


@dataclass(frozen=True)
class Preview:
    stale: Sequence[Stale] = ()
    checks: Sequence[FailingCheck] = ()
    changes: Sequence[TableChange] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()

    @property
    def verdict(self) -> str:
        count = sum(each.is_change for each in self.changes)
        changes = f"change {count:,} table{'s' * (count != 1)}" if count else "change no rows"
        return f"The run would {changes}, and {'fail' if self.errors else 'succeed'}. Nothing was kept."

    @property
    def parts(self) -> list[Part]:
        """Without the warnings and errors, which a terminal gets on standard error."""
        changes = [each for each in self.changes if each.is_change]
        same = ", ".join(each.totals.table.name for each in self.changes if not each.is_change)
        parts = [
            Part("Stale", [f"{_subject(each.tables, each.days)}: {each.cause}." for each in self.stale]),
            Part("Checks that would fail", [each.description for each in self.checks if each.blocking]),
            Part("Checks that would warn", [each.description for each in self.checks if not each.blocking]),
            Part("Rows", list(map(_row_cells, changes)), ("table", "before", "after", "added", "removed", "changed")),
            Part("Columns", [line for each in changes for line in _column_lines(each)]),
            Part("Totals", list(_total_cells(changes)), ("table", "sum of", "before", "after", "change")),
            Part("Keys that move most", list(_mover_cells(changes)), ("table", "key and change")),
            Part("Rebuilt with the same rows", [same] if same else []),
        ]
        return [each for each in parts if each.rows]

    def as_markdown(self) -> str:
        blocks = ["## CityFlow dry run", f"**{self.verdict}**"]
        for title, messages in (("", self.notes), ("Errors", self.errors), ("Warnings", self.warnings)):
            if messages:
                # Indented, as a block of code, so that the lines stay apart and users' text stays text.
                lines = (f"    {line}" for message in messages for line in message.splitlines())
                blocks += [*[f"### {title}"] * bool(title), "\n".join(lines)]
        for part in self.parts:
            blocks += [f"### {part.title}", _markdown_table(part) if part.header else _markdown_list(part)]
        return "\n\n".join(blocks)

    def as_json(self) -> str:
        document = {
            "exit_status": int(bool(self.errors)),
            "stale": [each._asdict() | {"days": sorted(each.days)} for each in self.stale],
            "failed_checks": [each._asdict() | {"days": sorted(each.days)} for each in self.checks],
            "tables": {each.totals.table.name: _table_data(each) for each in self.changes},
            "warnings": self.warnings,
            "errors": self.errors,
        }
        return json.dumps(document, default=str, indent=2)


def summary_cells(totals: Change) -> Iterator[Cells]:
    """A table's lines in the summary of a real run."""
    start: Cells = totals.table.name, totals.rows_before, totals.rows_after
    for total in totals.shown or [Total("", None, None)]:
        yield *start, *total
        start = "", None, None


def _subject(tables: Sequence[str], days: Collection[date]) -> str:
    names = ", ".join(tables) if len(tables) <= 2 else f"{tables[-1]} and {len(tables) - 1} more"
    return f"{names} on {describe_days(days)}" if days else names


def _row_cells(change: TableChange) -> Cells:
    totals = change.totals
    return totals.table.name, totals.rows_before, totals.rows_after, change.added, change.removed, change.changed


def _column_lines(change: TableChange) -> Iterator[str]:
    for verb, names in (("gains", change.new_columns), ("loses", change.lost_columns)):
        if names:
            yield f"{change.totals.table.name} {verb} {', '.join(names)}."


def _total_cells(changes: Sequence[TableChange]) -> Iterator[Cells]:
    for change in changes:
        for index, total in enumerate(change.totals.shown):
            yield "" if index else change.totals.table.name, *total, total.change


def _mover_cells(changes: Sequence[TableChange]) -> Iterator[Cells]:
    for change in changes:
        for index, mover in enumerate(change.movers[:MOVERS_SHOWN]):
            yield "" if index else change.totals.table.name, _describe(mover)


def _describe(mover: Mover) -> str:
    """Such as `East Harlem North, 2024-01-09, yellow: -412 trips`."""
    column, change = mover.total.column, mover.total.change
    noun = re.fullmatch(r"(trip|order|event|passage|chunk|row)(_count|s)", column)
    unit = noun[1] + "s" * (abs(change) != 1) if noun else column
    return f"{mover.label}: {change:+,} {unit}"


def _table_data(change: TableChange) -> dict[str, Any]:
    totals = change.totals
    return {
        "days": None if totals.days is None else sorted(totals.days),
        "rows_before": totals.rows_before,
        "rows_after": totals.rows_after,
        "added": change.added,
        "removed": change.removed,
        "changed": change.changed,
        "new_columns": change.new_columns,
        "lost_columns": change.lost_columns,
        "totals": {each.column: _figures(each.before, each.after) for each in totals.totals},
        "movers": [
            {
                "key": {name: _plain(value) for name, value in each.key.items()},
                "column": None if each.total.column == ROWS else each.total.column,
            }
            | _figures(each.total.before, each.total.after)
            for each in change.movers
        ],
    }


def _figures(before: Number | None, after: Number | None) -> dict[str, Any]:
    return {"before": _plain(before), "after": _plain(after)}


def _plain(value: Any) -> Any:
    """JSON has no infinity. A decimal becomes text, so that money stays exact."""
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def _markdown_list(part: Part) -> str:
    return "\n".join(f"- {_markdown(line)}" for line in part.rows)


def _markdown_table(part: Part) -> str:
    is_number = [
        any(isinstance(cell, int | float | Decimal) for cell in column) for column in zip(*part.rows, strict=True)
    ]
    lines = [
        part.header,
        ["---:" if each else "---" for each in is_number],
        *(map(_markdown, row) for row in part.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _markdown(value: object) -> str:
    if isinstance(value, int | float | Decimal):
        return f"{value:,}"
    # Users' text stays text. An underscore within a word has no meaning, and nearly every name has one.
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value or "").split()))
