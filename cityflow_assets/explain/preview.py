"""All that a dry run has found, as JSON and as the lists and tables that its text and its Markdown are made of."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from math import isfinite
from typing import Any, NamedTuple

from cityflow_assets.core.days import describe_days
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.engine.changes import Number, Total
from cityflow_assets.explain import markdown
from cityflow_assets.explain.comparison import ROWS, Comparison, Mover

MOVERS_SHOWN = 3


class Stale(NamedTuple):
    tables: Sequence[str]
    days: Sequence[date]
    cause: str

    def __str__(self) -> str:
        tables, when = self.tables, f" on {describe_days(self.days)}" * bool(self.days)
        names = ", ".join(tables) if len(tables) <= 2 else f"{tables[-1]} and {len(tables) - 1} more"
        return f"{names}{when}: {self.cause}."


class FailingCheck(NamedTuple):
    table: str
    check: str
    days: Sequence[date]
    blocking: bool
    description: str


class Part(NamedTuple):
    """Of the report: a list, or with a header, a table."""

    title: str
    rows: Sequence[Any]
    header: Sequence[str] = ()

    def as_markdown(self) -> str:
        if not self.header:
            return "\n".join(f"- {markdown.escaped(line)}" for line in self.rows)
        numbers = {index for row in self.rows for index, cell in enumerate(row) if isinstance(cell, Number)}
        cells = (
            [f"{cell:,}" if isinstance(cell, Number) else markdown.escaped(cell or "") for cell in row]
            for row in self.rows
        )
        return markdown.table(self.header, cells, numbers)


@dataclass(frozen=True)
class Preview:
    stale: Sequence[Stale] = ()
    checks: Sequence[FailingCheck] = ()
    tables: Sequence[Comparison] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()

    @property
    def verdict(self) -> str:
        count = sum(each.is_change for each in self.tables)
        changes = counted(count, "table") if count else "no rows"
        return f"The run would change {changes}, and {'fail' if self.errors else 'succeed'}. Nothing was kept."

    @property
    def parts(self) -> list[Part]:
        """Without the warnings and errors, which a terminal gets on standard error."""
        rows, columns, totals, movers = [], [], list[Any](), list[Any]()
        for each in (each for each in self.tables if each.is_change):
            name, change = each.table.name, each.change
            rows.append((name, change.rows_before, change.rows_after, each.added, each.removed, each.changed))
            moved = {"gains": each.new_columns, "loses": each.lost_columns}
            columns += [f"{name} {verb} {', '.join(names)}." for verb, names in moved.items() if names]
            totals += under([name], ((*total, total.change) for total in change.shown))
            movers += under([name], ([_describe(mover)] for mover in each.movers[:MOVERS_SHOWN]))
        same = ", ".join(each.table.name for each in self.tables if not each.is_change)
        parts = [
            Part("Stale", list(map(str, self.stale))),
            Part("Checks that would fail", [each.description for each in self.checks if each.blocking]),
            Part("Checks that would warn", [each.description for each in self.checks if not each.blocking]),
            Part("Rows", rows, ("table", "before", "after", "added", "removed", "changed")),
            Part("Columns", columns),
            Part("Totals", totals, ("table", "sum of", "before", "after", "change")),
            Part("Keys that move most", movers, ("table", "key and change")),
            Part("Rebuilt with the same rows", [same] if same else []),
        ]
        return [each for each in parts if each.rows]

    def as_markdown(self) -> str:
        blocks = ["## CityFlow dry run", f"**{self.verdict}**", markdown.code_block(self.notes)]
        for title, messages in (("Errors", self.errors), ("Warnings", self.warnings)):
            blocks += [f"### {title}", markdown.code_block(messages)] if messages else []
        blocks += (f"### {part.title}\n\n{part.as_markdown()}" for part in self.parts)
        return "\n\n".join(filter(None, blocks))

    def as_json(self) -> str:
        document = {
            "exit_status": int(bool(self.errors)),
            "stale": [each._asdict() for each in self.stale],
            "failed_checks": [each._asdict() for each in self.checks],
            "tables": {each.table.name: _table_data(each) for each in self.tables},
            "warnings": self.warnings,
            "errors": self.errors,
        }
        return json.dumps(document, default=str, indent=2)


def under(start: Collection[Any], rows: Iterable[Iterable[Any]]) -> Iterator[list[Any]]:
    """Rows of a table that share their first cells, which only the first row shows."""
    return ([*(None if index else cell for cell in start), *row] for index, row in enumerate(rows))


def _describe(mover: Mover) -> str:
    """Such as `East Harlem North, 2024-01-09, yellow: -412 trips`."""
    column, change = mover.total.column, mover.total.change
    noun = re.fullmatch(r"(trip|order|event|passage|chunk|row)(_count|s)", column)
    unit = noun[1] + "s" * (abs(change) != 1) if noun else column
    return f"{mover.label}: {change:+,} {unit}"


def _table_data(found: Comparison) -> dict[str, Any]:
    change = found.change
    movers = [
        {"key": _plain(**key), "column": None if total.column == ROWS else total.column, **_figures(total)}
        for key, _, total in found.movers
    ]
    return {
        "days": None if change.days is None else sorted(change.days),
        "rows_before": change.rows_before,
        "rows_after": change.rows_after,
        **{name: getattr(found, name) for name in ("added", "removed", "changed", "new_columns", "lost_columns")},
        "totals": {each.column: _figures(each) for each in change.totals},
        "movers": movers,
    }


def _figures(total: Total) -> dict[str, Any]:
    return _plain(before=total.before, after=total.after)


def _plain(**values: Any) -> dict[str, Any]:
    """JSON has no infinity. A decimal becomes text, so that money stays exact."""
    return {name: str(it) if isinstance(it, float) and not isfinite(it) else it for name, it in values.items()}
