"""The sums that the page carries and adds up itself: by day and by some labels, packed a month at a time."""

import base64
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from cityflow_assets.core.days import month_days, month_of, next_month
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.publish.marks import UNDATED, first_day
from cityflow_assets.publish.period import Period
from cityflow_assets.store.export import FLOATS, column_types, decimal_places

COMPRESSION_LEVEL = 3
"""Higher ones take several times as long on digits, and gain little."""
Blocks = Mapping[str, str]
Remember = Callable[[Callable[[Sequence[str]], Blocks]], Blocks]
"""Gives the blocks of all months, of which it has only those made that have changed."""


@dataclass(frozen=True)
class Fact:
    rows: Query
    """Its columns are a day, the labels and the measures, in this order and under any names."""
    labels: Sequence[str]
    measures: Sequence[str]
    grain: str = "day"
    """Of the day: day, week, month, or none if it is null throughout."""
    daily_from: date = date.min
    """Earlier days are summed by month, to keep the page small."""
    since: date = date.min
    """Earlier months are not carried at all, so another fact has to answer for them."""

    def carried(self, db: Connection, period: Period, remember: Remember = lambda make: make(())) -> dict[str, Any]:
        """As `web/scripts/facts.js` reads it."""
        places = list(map(_places, column_types(db, self.rows).values()))[1 + len(self.labels) :]
        blocks = remember(partial(self._blocks, db, period, places))
        return {
            "labels": list(self.labels),
            "measures": list(zip(self.measures, places, strict=True)),
            "grain": self.grain,
            "dailyFrom": str(self.daily_from) if self.daily_from > date.min else None,
            "since": str(self.since) if self.since > date.min else None,
            "blocks": {month: block for month, block in blocks.items() if block},
        }

    def _blocks(self, db: Connection, period: Period, places: Sequence[int | None], months: Sequence[str]) -> Blocks:
        """Of these months, or of all. A block is a JSON list of columns, compressed: day of month, labels, measures."""
        labels, measures = (
            [f"{kind}_{index}" for index in range(len(names))]
            for kind, names in (("label", self.labels), ("measure", self.measures))
        )
        rows = Query(f"from fact_rows as named({', '.join(['day', *labels, *measures])})", fact_rows=self.rows)
        within, span = "true", {}
        if months:
            within = "day between $first_day and $last_day and strftime(month, '%Y-%m') in $months"
            span = {"first_day": first_day(months[0]), "last_day": month_days(first_day(months[-1]))[-1]}
        sums = (f"{_exact_sum(name, own)} as {name}" for name, own in zip(measures, places, strict=True))
        summed = Query(
            "select if(isfinite(day), date_trunc('month', day), null) as month,"
            f" if(day < $daily_from, 1, day(day)) as day_of_month, {', '.join([*labels, *sums])} from in_period"
            # Labels first, since equal neighbours compress well.
            f" where {within} group by all order by {', '.join(['month', *labels, 'day_of_month'])}",
            in_period=period.rows(rows, "day", self.grain),
            daily_from=self.daily_from,
            months=months,
            **span,
        )
        lists = ", ".join(f"list({name})" for name in ("day_of_month", *labels, *measures))
        packed = f"select strftime(month, '%Y-%m'), json_array({lists})::varchar from ({{}}) group by month order by 1"
        return {month or UNDATED: _compressed(text) for month, text in summed.run(db, inside=packed).fetchall()}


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
    return None if kind in FLOATS or decimal_places(kind) > 4 else decimal_places(kind)


def _exact_sum(name: str, places: int | None) -> str:
    if places is not None:
        return f"(sum({name}) * {10**places})::hugeint"
    total = f"sum({name}::double) filter (isfinite({name}::double))"
    return f"if(isfinite({total}), {total}, null)"


def _compressed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), COMPRESSION_LEVEL)).decode()
