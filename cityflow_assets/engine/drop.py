"""`cityflow drop`: removes a model's, a report's or a lookup's table, and what the ledger knows of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Query
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.keeping import origins_name
from cityflow_assets.engine.recording import record_removal
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store, retry_on_conflict
from cityflow_assets.store.schema import stored_columns

DROPPED = "dropped"


@dataclass(frozen=True)
class Dropping:
    store: Store
    graph: Graph
    name: str

    @cached_property
    def step(self) -> Step | None:
        """None if the table is no longer defined."""
        return next((step for step in self.graph.steps if self.name in (each.name for each in step.tables)), None)

    @cached_property
    def tables(self) -> Sequence[Table]:
        """Tables that are written together go together, and with them the views that could no longer be read."""
        if self.step and self.step.main.schema in ("raw", "validated") and self.step.main not in self.graph.reports:
            raise CityFlowError(
                f"{self.name} holds a source's rows. `cityflow prune` and `cityflow undo` take those out."
            )
        tables = list(self.step.tables) if self.step else [Table(self.name, "", ())]
        for step in self.graph.steps:
            if step is not self.step and all(each.view for each in step.tables) and set(step.deps) & set(tables):
                tables += step.tables
        with self.store.read() as db:
            is_own = self.name.startswith(("reports.", "lookups.")) or self.step
            if not (is_own and self.name in stored_columns(db)):
                raise CityFlowError(f"The warehouse has no model, report or lookup {self.name}.")
        return tables

    @property
    def row_count(self) -> int:
        ledger = self.store.ledger(self.tables)
        return sum(ledger.row_count(table) for table in self.tables if table.name == self.name)

    def carry_out(self) -> None:
        retry_on_conflict(self._drop)

    def _drop(self) -> None:
        names = [table.name for table in self.tables]
        self.store.declare(())
        with self.store.transaction((), ()) as db:
            ledger = Ledger.read(db, self.tables)
            pipeline = self.graph.steps[self.step].name if self.step else "models"
            record_removal(db, pipeline, DROPPED, {table: ledger.entries(table) for table in self.tables})
            self.store.drop(db, [*names, *map(origins_name, names)])
            for kept_in in ("meta.loads", "meta.check_results"):
                Query(f"delete from {kept_in} where list_contains($names, table_name)", names=names).run(db)
