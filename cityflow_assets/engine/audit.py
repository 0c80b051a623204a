"""Measures the rows that a transaction has written, before it commits, and judges them day by day."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from cityflow_assets.core.batch import WHOLE, Slot
from cityflow_assets.core.checks import HasRows, NoRowWhere, RowCheck, UsualRows, Verdict
from cityflow_assets.core.days import describe_days, month_days, month_of
from cityflow_assets.core.ledger import Entry, Ledger, add_up, summed_columns
from cityflow_assets.core.query import Query, quoted, records
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Check, Column, Table
from cityflow_assets.engine.privacy import places_only, reads_private_rows

SAMPLE_SIZE = 5
Measures = Mapping[str, Any]


@dataclass(frozen=True)
class Finding:
    """What one check found in one table."""

    table: Table
    check: Check
    verdicts: Mapping[date | None, Verdict]
    sample: list[Mapping[str, Any]]
    """A few failing rows. Of private ones, only where they are."""

    @property
    def failed(self) -> dict[date | None, Verdict]:
        return {day: verdict for day, verdict in self.verdicts.items() if not verdict.passed}

    @property
    def blocks(self) -> bool:
        return self.check.blocking and not all(verdict.excused for verdict in self.failed.values())

    def describe(self) -> str:
        """A failure in a sentence, with the figures of its first day."""
        days = [day for day in self.failed if day]
        first = next(iter(self.failed.values()))
        figures = ", ".join(f"{name} {value}" for name, value in first.figures.items())
        where = f" on {describe_days(days)}" if days else ""
        if isinstance(self.check, HasRows) and not self.blocks and not first.figures["row_count"]:
            return f"{self.table.name} is stored with no rows{where}."
        rule = self.check.description
        advice = next((f" {verdict.advice}" for verdict in self.failed.values() if verdict.advice), "")
        return f"Check {self.check.name} of {self.table.name} failed{where} ({figures}). It expects: {rule}{advice}"


def unusual_days(step: Step, ledger: Ledger) -> Iterator[Finding]:
    for table in step.tables:
        for check in (each for each in step.checks_of(table) if isinstance(each, UsualRows)):
            counts = ((slot.day, slot.part, each.row_count) for slot, each in ledger.entries(table).items() if slot.day)
            yield from (Finding(table, check, verdicts, []) for verdicts in check.unusual_days(counts))


def measure(build: Build, table: Table) -> dict[Slot, Measures]:
    """Row counts, sums and rule violations for each day and part, in one scan."""
    rules = [check for check in build.step.checks_of(table) if isinstance(check, NoRowWhere)]
    measures = [
        f"{quoted(table.day) if table.day and build.batch.days else 'null'} as slot_day",
        f"{quoted(str(table.part)) if build.batch.splits(table) else repr(WHOLE)} as slot_part",
        "count(*) as row_count",
        *(f"coalesce(sum({quoted(column.name)}), 0) as {quoted(name)}" for name, column in _summed(build, table)),
        *(f"count(*) filter ({rule.condition}) as {quoted(rule.name)}" for rule in rules),
    ]
    values = {name: value for rule in rules for name, value in rule.values.items()}
    scan = Query(f"select {', '.join(measures)} from audited group by 1, 2", audited=build.batch.rows(table), **values)
    rows = [dict(row) for row in records(scan.run(build.db))]
    return {Slot(row.pop("slot_day"), row.pop("slot_part")): row for row in rows}


def _summed(build: Build, table: Table) -> list[tuple[str, Column]]:
    """Less the columns for which the build's files have no values."""
    columns, source = summed_columns(table), build.step.source
    filled = build.columns_on_demand if source else table.column_names
    return [(name, each) for name, each in columns.items() if not each.on_demand or each.name in filled]


def _all_empty(entries: Mapping[Slot, Entry]) -> bool:
    return bool(entries) and not any(entry.row_count for entry in entries.values())


class Audit:
    """What the checks of one table may ask."""

    def __init__(self, build: Build, table: Table, measured: Mapping[Table, Mapping[Slot, Measures]]) -> None:
        self.settings: Settings = build.settings
        self.allow_empty = build.allow_empty
        self._build, self._table, self._measured = build, table, measured
        self._by_day = {each: defaultdict[date | None, list[Measures]](list) for each in measured}
        for each, slots in measured.items():
            for slot, measures in slots.items():
                self._by_day[each][slot.day].append(measures)
        self._source_rows = Counter[date | None]()
        for slot, origin in build.origins.items():
            self._source_rows[slot.day] += origin.row_counts.get(table.name, 0)
        self._offenders: dict[RowCheck, Counter[date | None]] = {}
        self._upstream: dict[tuple[Table, date | None], Measures] = {}
        self._days: tuple[date | None, ...] = build.batch.days or (None,)

    def findings(self) -> Iterator[Finding]:
        for check in (each for each in self._build.step.checks_of(self._table) if isinstance(each, RowCheck)):
            verdicts = {day: check.judge(self, day) for day in self._days}
            failed = [day for day, verdict in verdicts.items() if not verdict.passed]
            yield Finding(self._table, check, verdicts, self._sample(check, failed) if failed else [])

    def written(self, day: date | None, table: Table | None = None) -> Measures:
        """The day's measures over all parts being written. A missing measure reads as zero."""
        table = table or self._table
        return defaultdict(int, add_up(self._by_day[table][table.row_day(day)]))

    def upstream(self, table: Table, day: date | None) -> Measures:
        """The figures recorded when the upstream rows of this day were loaded."""
        key = table, day and (month_of(day) if self._table.monthly else day)
        if key not in self._upstream:
            parts = self._build.batch.parts if self._build.batch.splits(table) else None
            days = month_days(day) if day and self._table.monthly else [day]
            entries = (self._build.ledger.entries(table, each, parts) for each in days)
            self._upstream[key] = add_up(entry.figures for each in entries for entry in each.values())
        return self._upstream[key]

    def rows_kept(self, day: date | None) -> int:
        """Rows of requested parts that need no loading now."""
        entries = self._build.ledger.entries(self._table, day, self._build.chosen_parts or None)
        return sum(entry.row_count for slot, entry in entries.items() if slot.part not in self._build.batch.parts)

    def rows_emptied(self, day: date | None) -> int:
        """Stored rows of the parts that this load would leave without any."""
        entries = self._build.ledger.entries(self._table, day, self._build.batch.parts)
        now, source = self._measured[self._table], self._build.step.source
        return sum(
            entry.row_count
            for slot, entry in entries.items()
            if entry.row_count
            and Slot(self._table.row_day(day), slot.part) not in now
            and not (self._build.origin(slot).may_be_emptied if source else self._feed_is_empty(day, [slot.part]))
        )

    def accepted_as_empty(self, day: date | None) -> bool:
        """Whether a user has already allowed this day to be empty, here or upstream."""
        build, source = self._build, self._build.step.source
        stored = build.ledger.entries(self._table, day, build.batch.parts)
        return (
            _all_empty(build.ledger.entries(self._table, day))
            or self._feed_is_empty(day, list(build.chosen_parts) or None)
            or bool(source and stored and all(build.origin(slot).may_be_emptied for slot in stored))
        )

    def _feed_is_empty(self, day: date | None, parts: list[str] | None) -> bool:
        step = self._build.step
        return any(
            _all_empty(self._build.ledger.entries(feed, day, parts if step.shares_parts_with(feed) else None))
            for feed in step.deps[:1]
        )

    def source_rows(self, day: date | None) -> int:
        return self._source_rows[day]

    def offender_count(self, check: RowCheck, day: date | None) -> int:
        if check not in self._offenders:
            offenders, day_column = self._offending_rows(check.offenders(self._table))
            counts = Query(f"select {day_column}, count(*) from offenders group by 1", offenders=offenders)
            self._offenders[check] = Counter(dict(counts.run(self._build.db).fetchall()))
        found = self._offenders[check]
        return sum(found[each] for each in {None, self._table.row_day(day)})

    def _offending_rows(self, offenders: Query | None) -> tuple[Query, str]:
        assert offenders
        offenders = self._build.bind(offenders.given(audited=self._build.batch.rows(self._table)))
        columns = Query("select * from offenders limit 0", offenders=offenders).run(self._build.db).description
        dated = self._build.batch.days and any(column[0] == self._table.day for column in columns)
        return offenders, quoted(str(self._table.day)) if dated else "null::date"

    def _sample(self, check: RowCheck, days: list[date | None]) -> list[Mapping[str, Any]]:
        if (shown := check.sample(self._table)) is None:
            return []
        offenders, day_column = self._offending_rows(shown)
        sample = Query(
            f"select * from offenders where list_contains($failed_days::date[], {day_column}) is not false"
            f" limit {SAMPLE_SIZE}",
            offenders=offenders,
            failed_days=[self._table.row_day(day) for day in days],
        )
        rows, step = records(sample.run(self._build.db)), self._build.step
        # A report's check may select the rows that the report is made from.
        is_private = self._table.is_private or reads_private_rows(shown, step)
        return places_only(rows) if is_private else rows
