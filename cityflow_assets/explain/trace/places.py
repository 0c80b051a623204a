"""Sums up rows of a source's tables by the file and the lines that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.ledger import Ledger, as_json, fingerprint
from cityflow_assets.core.query import Query, quoted, records
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.explain.trace.workspace import Workspace
from cityflow_assets.graph.lookups import LookupFile

PLACE_COLUMNS = ("source_file", "landed_at", "source_member", "source_line", "source_row", "reason")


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
        if isinstance(step.source, LookupFile):
            found = self._lookup_lines(table, step.source, rows)
        else:
            own = (quoted(name) for name in PLACE_COLUMNS if name in table.column_names)
            day, part = (quoted(name) if name else "null" for name in (table.day, table.part))
            found = Query(f"select {', '.join([f'{day} as day', f'{part} as part', *own])} from own", own=rows)
        slots = () if "landed_at" in table.column_names else self.ledger.entries(step.main)
        files = as_json([[*slot, *self._file(step.main, slot)] for slot in slots])
        values = {"slot_files": files, "with_lines": with_lines, "most_ranges": self.most_ranges}
        summed = Query.from_file(__file__, "places", placed_rows=found, **values).run(self.workspace.db)
        deliveries = {each.landed_at: each for each in self.journal}
        places = []
        for row in map(dict, records(summed)):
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

    def _lookup_lines(self, table: Table, source: LookupFile, rows: Query) -> Query:
        """Its rows are looked up in its file, as long as that is the one that is stored."""
        entry = self.ledger.entry(table, Slot(None))
        if not (entry and entry.inputs.source == source.file.digest):
            return Query("select null as source_line from own", own=rows)
        same = (f"own.{name} is not distinct from row_values.{name}" for name in map(quoted, table.column_names))
        lines = f"select source_member, source_line from numbered semi join own on {' and '.join(same)}"
        return Query(lines, numbered=source.numbered_rows(), own=rows)
