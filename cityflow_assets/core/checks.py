"""The kinds of check that a table can declare. Each gives a verdict per day."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from statistics import median
from typing import Any, Protocol

from cityflow_assets.core.days import today
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.tables import Check, Table

EMPTYING_ADVICE = "If the stored rows are meant to go, run with --allow-empty."
SAME_WEEKDAYS = [timedelta(weeks=weeks) for weeks in range(-4, 5) if weeks]
"""Those that `UsualRows` compares a day with."""
FEWEST_DAYS_TO_COMPARE = 3
"""With three, one odd day does not move the median."""
FEWEST_ROWS_TO_COMPARE = 10
"""Smaller counts halve or double by chance."""


@dataclass(frozen=True)
class Verdict:
    passed: bool
    figures: Mapping[str, Any]
    excused: bool = False
    """This failure only warns, even if the check is blocking."""
    advice: str = ""


class Audit(Protocol):
    """What a check may ask about the rows that a transaction has written. `engine/audit.py` answers."""

    settings: Settings
    allow_empty: bool

    def written(self, day: date | None, table: Table | None = None) -> Mapping[str, Any]: ...
    def upstream(self, table: Table, day: date | None) -> Mapping[str, Any]: ...
    def rows_kept(self, day: date | None) -> int: ...
    def rows_emptied(self, day: date | None) -> int: ...
    def accepted_as_empty(self, day: date | None) -> bool: ...
    def source_rows(self, day: date | None) -> int: ...
    def offender_count(self, check: RowCheck, day: date | None) -> int: ...


@dataclass(frozen=True, eq=False)
class RowCheck(Check, ABC):
    """It judges the rows before they are committed."""

    @abstractmethod
    def judge(self, audit: Audit, day: date | None) -> Verdict: ...

    def offenders(self, table: Table) -> Query | None:
        """Rows that show a failure, selected from `audited`."""
        return None

    def sample(self, table: Table) -> Query | None:
        """The rows to show to the user."""
        return self.offenders(table)


@dataclass(frozen=True, eq=False)
class NoRowWhere(RowCheck):
    """Counted in the one scan that measures the table, so it costs next to nothing."""

    condition: str
    values: Mapping[str, Any] = field(default_factory=dict)

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        count = audit.written(day)[self.name]
        return Verdict(count == 0, {"failing_rows": count})

    def offenders(self, table: Table) -> Query:
        return Query(f"select * from audited where {self.condition}", **self.values)


@dataclass(frozen=True, eq=False)
class NoRowsFrom(RowCheck):
    """Fails for each row that a SELECT returns. Without the day column, a row fails every day."""

    select: Query

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        count = audit.offender_count(self, day)
        return Verdict(count == 0, {"failing_rows": count})

    def offenders(self, table: Table) -> Query:
        return self.select


@dataclass(frozen=True, eq=False)
class Unique(NoRowsFrom):
    """It holds over the whole table. As in SQL, a row with a null in the columns repeats no other."""

    columns: tuple[str, ...]

    def spans_days(self, table: Table) -> bool:
        return table.day is not None and table.day not in self.columns

    def offenders(self, table: Table) -> Query:
        if not self.spans_days(table):
            return self.select
        key = ", ".join(map(quoted, self.columns))
        rivals = f"select {key} from {table.sql_name} semi join audited using ({key})"
        repeats = f"select {key}, count(*) as repeats from ({rivals}) group by {key} having count(*) > 1"
        day = quoted(str(table.day))
        return Query(f"select distinct {day}, repeated.* from audited join ({repeats}) as repeated using ({key})")

    def sample(self, table: Table) -> Query:
        """A private table's repeated values are not shown, so the rows that have them are pointed out."""
        if not table.is_private:
            return self.offenders(table)
        same = " and ".join(f"audited.{name} is not distinct from repeats.{name}" for name in map(quoted, self.columns))
        return Query(f"select * from audited semi join repeats on {same}", repeats=self.offenders(table))


@dataclass(frozen=True, eq=False)
class HasRows(RowCheck):
    name: str = "has_rows"
    description: str = "Each day has rows, and no stored rows are replaced by nothing."
    may_be_empty: bool = False
    """A day that never had rows, such as a closed shop's, only warns."""

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        rows = audit.written(day)["row_count"] + audit.rows_kept(day)
        emptied = audit.rows_emptied(day)
        figures = {"row_count": rows} | ({"stored_rows_that_would_be_lost": emptied} if emptied else {})
        excused = audit.allow_empty or (not emptied and (self.may_be_empty or audit.accepted_as_empty(day)))
        return Verdict(rows > 0 and not emptied, figures, excused, EMPTYING_ADVICE if emptied else "")


@dataclass(frozen=True, eq=False)
class UsualRows(Check):
    """Usual is the median of the same weekday in the weeks around. Empty days are left to `HasRows`.

    It judges the ledger as it stands, not a load, so the order in which the days arrive makes no difference.
    """

    name: str = "usual_row_count"
    description: str = "A day has between half and twice the usual rows for its weekday."
    blocking: bool = field(default=False, kw_only=True)
    by_part: bool = field(default=False, kw_only=True)
    """Compare each part by itself, rather than all parts of a day together."""

    def unusual_days(self, row_counts: Iterable[tuple[date, str, int]]) -> Iterator[dict[date | None, Verdict]]:
        """Those of each part that is compared, given the rows of each stored day and part."""
        unfinished, parts = today(), defaultdict[str, Counter[date]](Counter)
        for day, part, rows in row_counts:
            if day < unfinished and rows:
                parts[part if self.by_part else ""][day] += rows
        for part, days in sorted(parts.items()):
            found: dict[date | None, Verdict] = {}
            for day, rows in sorted(days.items()):
                counts = [days[day + offset] for offset in SAME_WEEKDAYS if day + offset in days]
                usual = median(counts) if len(counts) >= FEWEST_DAYS_TO_COMPARE else rows
                if max(rows, usual) >= FEWEST_ROWS_TO_COMPARE and not usual / 2 <= rows <= usual * 2:
                    figures = {"row_count": rows, "usual": round(usual)}
                    found[day] = Verdict(False, {"part": part, **figures} if part else figures)
            yield found


@dataclass(frozen=True, eq=False)
class KeepsRows(RowCheck):
    """For a table downstream of a `HasRows(may_be_empty=True)` one, which has already warned of empty days."""

    rejected: Table = field(kw_only=True)
    harmless: tuple[str, ...] = field(default=(), kw_only=True)
    name: str = "keeps_rows"
    description: str = "Stored rows are not replaced by nothing because every new row is rejected."

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        emptied = audit.rows_emptied(day)
        lost = emptied if emptied and audit.offender_count(self, day) else 0
        return Verdict(not lost, {"stored_rows_that_would_be_lost": lost}, audit.allow_empty, EMPTYING_ADVICE)

    def offenders(self, table: Table) -> Query:
        return _faults(self.rejected.alias, self.harmless)


@dataclass(frozen=True, eq=False)
class MatchesSource(RowCheck):
    name: str = "source_rows_reconcile"
    description: str = "As many rows are stored as a separate count finds in the source files."

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        stored, counted = audit.written(day)["row_count"], audit.source_rows(day)
        return Verdict(stored == counted, {"row_count": stored, "source_rows": counted})


@dataclass(frozen=True, eq=False)
class Reconciles(RowCheck):
    """Sums of this table, and of the table `plus` written with it, equal those recorded for `source`."""

    source: Table
    figures: Mapping[str, str]
    """From a name among this table's `totals`, or `row_count`, to its counterpart in `source`."""
    plus: Table | None = None

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        upstream = audit.upstream(self.source, day)
        passed = True
        figures: dict[str, Any] = {}
        for own, theirs in self.figures.items():
            found = audit.written(day)[own] + (audit.written(day, self.plus)[own] if self.plus else 0)
            expected = upstream.get(theirs, 0)
            passed &= found == expected
            figures |= {own: found, f"{self.source.alias}_{theirs}": expected}
        return Verdict(passed, figures)


@dataclass(frozen=True, eq=False)
class RejectRate(RowCheck):
    source: Table = field(kw_only=True)
    name: str = "reject_rate"
    description: str = "A day's share of rejected rows is at most the max_reject_rate setting."
    blocking: bool = field(default=False, kw_only=True)
    harmless: tuple[str, ...] = field(default=(), kw_only=True)
    """The starts of reasons that say nothing against the file, and are not counted."""

    def judge(self, audit: Audit, day: date | None) -> Verdict:
        rejected, read = audit.written(day)["row_count"], audit.upstream(self.source, day).get("row_count", 0)
        if rejected and self.harmless:
            rejected = audit.offender_count(self, day)
        rate = rejected / read if read else 0
        limit = audit.settings.max_reject_rate
        return Verdict(rate <= limit, {"rejected": rejected, "read": read, "limit": limit})

    def offenders(self, table: Table) -> Query:
        return _faults("audited", self.harmless)


def _faults(rejected: str, harmless: Sequence[str]) -> Query:
    starts = "list_filter($harmless::varchar[], lambda start: starts_with(reason::varchar, start))"
    return Query(f"select * from {rejected} where {starts} = []", harmless=list(harmless))


def not_null(*columns: str, name: str = "values_not_null") -> Check:
    condition = " or ".join(f"{quoted(column)} is null" for column in columns)
    return NoRowWhere(name, f"No null in {', '.join(columns)}.", condition)


def non_negative(*columns: str, name: str = "counts_not_negative") -> Check:
    condition = " or ".join(f"{quoted(column)} < 0" for column in columns)
    return NoRowWhere(name, f"Nothing below zero in {', '.join(columns)}.", condition)


def accepted_values(column: str, values: Sequence[Any]) -> Check:
    name = f"{column}_accepted"
    condition = f"not list_contains(${name}, {quoted(column)})"
    return NoRowWhere(name, f"{column} is one of {', '.join(map(str, values))}.", condition, {name: list(values)})


def unique(*columns: str, name: str = "values_unique") -> Check:
    key = ", ".join(map(quoted, columns))
    whole = " and ".join(f"{quoted(column)} is not null" for column in columns)
    repeats = Query(f"select {key}, count(*) as repeats from audited where {whole} group by {key} having count(*) > 1")
    return Unique(name, f"No two rows share {', '.join(columns)}.", repeats, columns)


@lru_cache(maxsize=1024)
def checks_of(table: Table) -> tuple[Check, ...]:
    """Those that it declares, after those of its key."""
    if not table.key:
        return table.checks
    repeats = () if table.key_is_sequence else (unique(*table.key, name="keys_unique"),)
    return (not_null(*table.key, name="keys_not_null"), *repeats, *table.checks)
