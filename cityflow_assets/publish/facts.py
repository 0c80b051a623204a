"""The sums that the page carries and adds up itself: by day and by some labels, packed a month at a time."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from cityflow_assets.core.days import month_days, month_of, next_month
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.publish.marks import UNDATED, first_day
from cityflow_assets.publish.period import Period
from cityflow_assets.store.export import decimal_places

COMPRESSION_LEVEL = 3
"""Higher ones take several times as long on digits, and gain little."""


@dataclass(frozen=True)
class Fact:
    rows: Query
    """With a column `day`, and the labels and measures."""
    labels: Sequence[str]
    measures: Mapping[str, str]
    """The type of each."""
    grain: str = "day"
    """Of `day`: day, week, month, or none if it is null throughout."""
    daily_from: date = date.min
    """Earlier days are summed by month, to keep the page small."""
    since: date = date.min
    """Earlier months are not carried at all, so another fact has to answer for them."""

    def blocks(self, db: Connection, period: Period, months: Sequence[str] = ()) -> dict[str, str]:
        """Of these months, or of all. A block is a JSON list of columns, compressed: day of month, labels, measures."""
        rows = self.rows if self.grain == "none" else period.rows(self.rows, grain=self.grain)
        columns = [
            "if(day < $daily_from, 1, day(day))",
            *(quoted(label) for label in self.labels),
            *(_exact_sum(name, kind) for name, kind in self.measures.items()),
        ]
        names = [f"c{index}" for index in range(len(columns))]
        within, span = "true", {}
        if months:
            within = "day between $first_day and $last_day and strftime(month, '%Y-%m') in $months"
            span = {"first_day": first_day(months[0]), "last_day": month_days(first_day(months[-1]))[-1]}
        # Labels first, since equal neighbours compress well.
        order = ", ".join(["month", *names[1 : len(self.labels) + 1], names[0]])
        sums = Query(
            f"select if(isfinite(day), date_trunc('month', day), null) as month,"
            f" {', '.join(f'{column} as {name}' for column, name in zip(columns, names, strict=True))}"
            f" from fact_rows where {within} group by all order by {order}",
            fact_rows=rows,
            daily_from=self.daily_from,
            months=months,
            **span,
        )
        lists = ", ".join(f"list({name})" for name in names)
        packed = f"select strftime(month, '%Y-%m'), json_array({lists})::varchar from ({{}}) group by month order by 1"
        return {month or UNDATED: _compressed(text) for month, text in sums.run(db, inside=packed).fetchall()}

    def with_blocks(self, blocks: Mapping[str, str | None]) -> dict[str, Any]:
        """As `web/scripts/facts.js` reads it."""
        return {
            "labels": list(self.labels),
            "measures": [[name, _places(kind)] for name, kind in self.measures.items()],
            "grain": self.grain,
            "dailyFrom": str(self.daily_from) if self.daily_from > date.min else None,
            "since": str(self.since) if self.since > date.min else None,
            "blocks": {month: block for month, block in blocks.items() if block},
        }


def daily_from(row_counts: Mapping[str, int], most_rows: int, period: Period) -> date:
    """The start of the latest months whose daily rows fit, or of time if all do. The last month always fits."""
    first, last = month_of(period.first or date.min), period.last or date.max
    months = sorted((month for month in row_counts if month and first <= first_day(month) <= last), reverse=True)
    for month in months:
        most_rows -= row_counts[month]
        if most_rows < 0 and month != months[0]:
            return next_month(first_day(month))
    return date.min


def _places(kind: str) -> int | None:
    """Decimals travel as whole numbers, whose sums are exact. None stands for numbers that are inexact anyway."""
    return None if kind in ("FLOAT", "DOUBLE") or decimal_places(kind) > 4 else decimal_places(kind)


def _exact_sum(name: str, kind: str) -> str:
    if (places := _places(kind)) is not None:
        return f"(sum({quoted(name)}) * {10**places})::hugeint"
    total = f"sum({quoted(name)}::double) filter (isfinite({quoted(name)}::double))"
    return f"if(isfinite({total}), {total}, null)"


def _compressed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), COMPRESSION_LEVEL)).decode()
