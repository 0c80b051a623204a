"""Sums up rows of a source's tables by the file and the lines that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.ledger import Ledger, as_query, fingerprint
from cityflow_assets.core.query import Query, quoted, records
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.explain.trace.workspace import Workspace
from cityflow_assets.graph.lookups import LookupFile

PLACE_COLUMNS = ("source_file", "landed_at", "source_member", "source_line", "source_row", "reason")
SLOT_FILES = Table(
    "meta.slot_files",
    "The file of each day and part of a table whose rows do not name theirs. It is never stored.",
    (
        Column("slot_day", "DATE", "The day."),
        Column("slot_part", "VARCHAR", "The part."),
        Column("slot_file", "VARCHAR", "The file's name."),
        Column("slot_arrival", "TIMESTAMP", "When it arrived."),
    ),
)


@dataclass(frozen=True)
class Place:
    """Rows of one table that came from one file and, if they were rejected, have one reason."""

    table: str
    file: str | None
    member: str | None
    delivery: int | None
    copy: str | None
    """The kept copy, which has these lines even if the landed file has been overwritten."""
    reason: str | None
    row_count: int
    days: Sequence[date]
    unit: str
    """`line`, or `row` where rows are numbered from 1 without regard to lines."""
    lines: Sequence[Sequence[int]]
    """The first and the last of each range. Empty if they are not known."""
    unlisted_ranges: int


@dataclass(frozen=True)
class Places:
    """Of one pipeline."""

    workspace: Workspace
    ledger: Ledger
    pipeline: Pipeline
    journal: Journal
    most_ranges: int

    def of(self, table: Table, rows: Query, *, with_lines: bool = True) -> list[Place]:
        step = next(each for each in self.pipeline.steps if table in each.tables)
        located = (
            self._in_lookup(table, step.source, rows)
            if isinstance(step.source, LookupFile)
            else self._located(table, step, rows)
        )
        if not with_lines:
            located = Query("select * replace (null::bigint as line) from with_lines", with_lines=located)
        deliveries = {each.landed_at: each for each in self.journal}
        found = Query.from_file(__file__, "places", located=located, most_ranges=self.most_ranges)
        places = []
        for row in map(dict, records(found.run(self.workspace.db))):
            delivery, unlisted = deliveries.get(row.pop("arrival")), row.pop("range_count") - len(row["lines"])
            number, copy = (delivery.number, self.journal.kept_at(delivery)) if delivery else (None, None)
            places.append(Place(table.name, delivery=number, copy=copy, unlisted_ranges=unlisted, **row))
        return places

    def files_on(self, days: Sequence[date]) -> list[str]:
        """According to the ledger, which outlasts the rows."""
        raw = self.pipeline.intake.main
        entries = (item for day in days for item in self.ledger.entries(raw, day).items() if item[1].row_count)
        names = (slot.part if raw.part == "source_file" else self._file(raw, slot)[0] for slot, _ in entries)
        return sorted(set(filter(None, names)))

    def _located(self, table: Table, step: Step, rows: Query) -> Query:
        own = {name: quoted(name) if name in table.column_names else "null" for name in PLACE_COLUMNS}
        day, part = (quoted(name) if name else "null" for name in (table.day, table.part))
        slots = self.ledger.entries(step.main) if own["landed_at"] == "null" else {}
        files = [
            dict(zip(SLOT_FILES.column_names, (*slot, *self._file(step.main, slot)), strict=True)) for slot in slots
        ]
        return Query(
            f"select coalesce({own['source_file']}, slot_file) as file,"
            f" coalesce({own['landed_at']}, slot_arrival) as arrival, {own['source_member']}::varchar as member,"
            f" {own['reason']}::varchar as reason, if({own['source_line']} is null, 'row', 'line') as unit,"
            f" coalesce({own['source_line']}, {own['source_row']})::bigint as line, {day}::date as day"
            f" from found left join slot_files on slot_day is not distinct from {day}::date"
            f" and slot_part = coalesce({part}::varchar, '')",
            found=rows,
            slot_files=as_query(SLOT_FILES, files),
        )

    def _file(self, table: Table, slot: Slot) -> tuple[str | None, datetime | None]:
        """The delivery is known by the digest in the raw table's load, as long as this load was built from that one."""
        entry = self.ledger.entry(table, slot)
        assert entry
        raw = self.ledger.entry(self.pipeline.intake.main, slot) if slot.day else entry
        follows_raw = raw and (raw.loaded_at <= entry.loaded_at or entry.inputs.upstream == fingerprint((raw.inputs,)))
        delivery = self._by_digest.get(raw.inputs.source.partition(" ")[0]) if raw and follows_raw else None
        return (delivery.name, delivery.landed_at) if delivery else (entry.source_file, None)

    @cached_property
    def _by_digest(self) -> dict[str, Delivery]:
        return {each.digest: each for each in self.journal if each.counts or each.earlier_verdict}

    def _in_lookup(self, table: Table, source: LookupFile, rows: Query) -> Query:
        entry, lines = self.ledger.entry(table, Slot(None)), "null::varchar as member, null::bigint as line from found"
        bindings = {"found": rows, "file": source.file.name}
        if entry and entry.inputs.source == source.file.digest:
            same = " and ".join(
                f"found.{name} is not distinct from row_values.{name}" for name in map(quoted, table.column_names)
            )
            lines = f"source_member as member, source_line as line from numbered semi join found on {same}"
            bindings["numbered"] = source.numbered_rows()
        unknown = "null::timestamp as arrival, null::varchar as reason, null::date as day"
        return Query(f"select $file as file, 'line' as unit, {unknown}, {lines}", **bindings)
