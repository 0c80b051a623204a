"""`cityflow prune`: drops a pipeline's old raw and validated rows and their files, and keeps its reports.

The files go before the rows, and each month's rows in one transaction. So a killed prune can simply be repeated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import by_month, describe_days, month_days, month_of
from cityflow_assets.core.ledger import Ledger, now
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.engine.plan import State
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.engine.recording import record_removal
from cityflow_assets.graph.catalog import full_name
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store, retry_on_conflict


@dataclass(frozen=True)
class Pruning:
    store: Store
    graph: Graph
    pipeline: Pipeline
    asked_day: date

    @property
    def before(self) -> date:
        return month_of(self.asked_day) if self._goes_by_month else self.asked_day

    @property
    def _goes_by_month(self) -> bool:
        """A table with a row for each month needs the whole month."""
        return any(table.monthly for table in self.pipeline.tables)

    @cached_property
    def tables(self) -> list[Table]:
        """A report's helper is part of the report, whatever its schema."""
        return [
            table
            for step in self.pipeline.steps
            for table in (step.tables if step.source else step.assets)
            if step.daily and table.day and not table.view and table.schema in ("raw", "validated")
        ]

    @cached_property
    def rows(self) -> dict[Table, dict[date, int]]:
        """Those that go, by table and day."""
        rows: dict[Table, dict[date, int]] = {table: {} for table in self.tables if not table.companion}
        for table, by_day in rows.items():
            for slot, entry in self._ledger.entries(table).items():
                if slot.day and slot.day < self.before and entry.row_count and not entry.pruned_at:
                    by_day[slot.day] = by_day.get(slot.day, 0) + entry.row_count
        return rows

    @cached_property
    def days(self) -> list[date]:
        return sorted(set().union(*self.rows.values()))

    @cached_property
    def files(self) -> list[LandedFile]:
        return self._journal.files_older_than(self.before)

    def whole_readers(self) -> list[Table]:
        """The stored tables that read more than their own days of what goes."""
        return [step.main for step in self._readers if step.reads_other_days or not step.daily]

    def obstacles(self) -> Iterator[str]:
        """Why figures would be lost."""
        if not (self.days or self.files):
            return
        yield from map(str, self.graph.mistakes_in_the_way([self.pipeline.name], self.pipeline.steps))
        names = {table.name for table in self.rows}
        for table, report in self.graph.reports.items():
            read = names.intersection(map(full_name, report.sql.names)) if table.view and report.sql else ()
            if read and self._ledger.entries(table):
                yield f"{table.name} is a view of {min(read)}, and would lose these days. Make it a stored table."
        for step, plan in whole_plan(self.graph, self.store).steps.items():
            unbuilt = plan.days(State.STALE, State.FAILED, State.BLOCKED)
            days = {day for day in unbuilt if day and day < self.before}
            if (days or (unbuilt and not step.daily)) and (
                step in self._readers or not set(step.tables).isdisjoint(self.tables)
            ):
                when = f" for {describe_days(days)}" if days else ""
                yield f"{step.main.name} is not up to date{when}. `cityflow run` builds it."

    def carry_out(self) -> None:
        assert self.pipeline.deliveries
        if not (self.days or self.files):
            return
        self.store.declare(self.tables)
        self.pipeline.deliveries.prune(self.store, self.days, self.before)
        with self.store.session():
            for days in by_month(self.days):
                retry_on_conflict(partial(self._drop_rows, month_days(days[0]) if self._goes_by_month else days))

    def _drop_rows(self, days: Sequence[date]) -> None:
        with self.store.transaction(self.tables, days) as db:
            ledger = Ledger.read(db, self.rows, days[0], days[-1])
            going = {
                table: {
                    slot: each for slot, each in ledger.entries(table).items() if each.row_count and not each.pruned_at
                }
                for table in self.rows
            }
            record_removal(db, self.pipeline.name, "pruned", going)
            for table in self.tables:
                self.store.delete_rows(db, table, Batch(tuple(days)))
            marks = {"table_names": [table.name for table in self.rows], "pruned_at": now()}
            Query.from_file(__file__, "mark_pruned", days=list(days), **marks).run(db)

    @cached_property
    def _readers(self) -> list[Step]:
        """The steps that have been built, or are a model's, and read what goes."""
        return [
            step
            for step in self.graph.steps
            if not set(step.direct_deps).isdisjoint(self.tables) and (step.origin or self._ledger.entries(step.main))
        ] + [step for step in self.pipeline.steps if step.daily and not self._ledger.entries(step.main)]

    @cached_property
    def _ledger(self) -> Ledger:
        return self.store.ledger(self.graph.tables.values())

    @cached_property
    def _journal(self) -> Journal:
        return Journal(open_landing(self.store.settings, self.pipeline.name))
