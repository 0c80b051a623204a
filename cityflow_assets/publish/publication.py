"""What one view of the warehouse has to publish, and the version of each file."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import Ledger, digest
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.sql_order import AS_STORED
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.notices import Notice, for_readers, notices_of
from cityflow_assets.publish.period import ALL_DAYS, Period
from cityflow_assets.publish.stored import as_stored
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import blaming
from cityflow_assets.store.locks import locked
from cityflow_assets.store.schema import stored_columns

CODE, CODE_SUFFIXES = Path(__file__).parent, (".py", ".sql", ".html", ".css", ".js")


class Publication:
    def __init__(self, db: Connection, settings: Settings, graph: Graph, plan: Plan, period: Period = ALL_DAYS) -> None:
        self.db, self.settings, self.graph, self.plan, self.period = db, settings, graph, plan, period
        self.marks = Marks(db)
        withheld = list(filter(self._is_withheld, plan.steps))
        self.withheld = [table for step in withheld for table in step.tables if table in self.marks]
        self.pipelines = [
            replace(each, steps=tuple(step for step in each.steps if step not in withheld))
            for each in graph.pipelines.values()
            if any(map(plan.ledger.has, each.tables))
        ]
        """Those that have loaded, less the steps that are withheld, so that one model that fails holds up no other."""
        self.versions = dict(self._versions())
        """For each of their tables that was ever loaded, a text that changes whenever its rows may."""

    @cached_property
    def ready(self) -> list[Pipeline]:
        """A pipeline that has gained tables or columns since its last run is published again after its next."""
        stored = stored_columns(self.db)

        def is_stored(table: Table) -> bool:
            needed = () if table.inferred else (each.name for each in table.columns if not each.on_demand)
            return table.name.lower() in stored and set(needed) <= set(stored[table.name.lower()])

        return [each for each in self.pipelines if all(map(is_stored, each.tables))]

    @cached_property
    def notices(self) -> list[Notice]:
        return for_readers(notices_of(self.plan, self.graph, self.settings, self.db), self.settings)

    @cached_property
    def code(self) -> str:
        return digest(*(file.read_text("utf-8") for file in sorted(CODE.rglob("*")) if file.suffix in CODE_SUFFIXES))

    @cached_property
    def memo(self) -> Memo:
        return Memo(self.settings.cache / "page" / "sections.json", self.code)

    def stored(self, table: Table) -> Table:
        """A report that cannot be built by day has no partitions, but its `day` still dates its rows."""
        report = self.graph.reports.get(table)
        return as_stored(self.db, replace(table, day=report.spec.day) if report and not table.day else table)

    def reports(self, *pipelines: Pipeline) -> dict[Table, str]:
        """With their versions."""
        tables = (table for each in pipelines for table in each.tables if table.is_published)
        return {table: self.versions[table] for table in tables if table in self.versions}

    def order_of(self, table: Table) -> str:
        """The terms by which its rows are published: its own ORDER BY, or else its key, or else all its columns."""
        if not table.order:
            return ", ".join(map(quoted, () if table.inferred else table.key)) or "all"
        # Until an edit is built, the stored table may lack the columns of its new order.
        is_edited = any(own.is_edited for step, own in self.plan.steps.items() if step.main.name == table.name)
        return AS_STORED if is_edited else f"{table.order}, {table.column_list}"

    def rows(self, table: Table, condition: str = "true", **values: Any) -> Query:
        return Query(f"select * from {table.sql_name} where {condition} order by {self.order_of(table)}", **values)

    def export_version(self, pipeline: Pipeline, name: str) -> str | None:
        """It covers the SQL and texts that the writer is bound to, and the tables of other pipelines that they name.

        None if it names a table that is withheld.
        """
        write, own = pipeline.exports[name], pipeline.tables
        arguments = [*getattr(write, "args", ()), *getattr(write, "keywords", {}).get("macros", ())]
        recipe = [each if isinstance(each, Query) else Query(repr(each)) for each in arguments]
        others = [table for table in (*self.versions, *self.withheld) if table not in own or table in self.withheld]
        named = [table for table in others if any(each.mentions(table.name) for each in recipe)]
        if any(table in self.withheld for table in named):
            return None
        versions = (self.versions[table] for table in (*own, *named) if table in self.versions)
        return digest(*(each.text for each in recipe), *versions)

    def last_loaded(self, pipeline: Pipeline) -> Table | None:
        """A source's last daily table with rows, since after a failure raw rows can be newer than the reports."""
        daily = (each for each in reversed(pipeline.tables) if each.day and pipeline.source)
        shown = (each for each in daily if each is not pipeline.rejected and not each.intermediate)
        return next((each for each in shown if any(self.marks.row_counts(each).values())), None)

    def _is_withheld(self, step: Step) -> bool:
        """A view shows new rows before its checks have seen them, and an edited table may lack its new columns."""
        own = self.plan.steps[step]
        is_unchecked = step.main.view and own.days(State.STALE, State.FAILED, State.BLOCKED)
        is_taken = any(map(self.plan.ledger.is_of_python_asset, step.tables))
        return bool(step.mistake or is_taken) or (
            step.is_editable
            and bool(is_unchecked or not self.plan.ledger.has(step.main) or (own.is_edited and not step.main.inferred))
        )

    def _versions(self) -> Iterator[tuple[Table, str]]:
        for step in (step for each in self.pipelines for step in each.steps):
            # A view shows new rows as soon as they are stored, whether or not its own step has run.
            # A Python asset may store the same rows again; other rows withhold the view until it has run.
            inputs = (each for each in step.deps if step.main.view and not each.python_asset)
            sources = (*inputs, *step.tables)
            if loads := [self.marks.whole(table) for table in sources if table in self.marks]:
                code = "" if step.main.inferred and not step.main.view else step.code
                version = digest(code + "ordered" * bool(step.main.order), *loads)
                yield from ((table, version) for table in step.tables)


@contextmanager
def open_publication(store: Store, graph: Graph, period: Period = ALL_DAYS) -> Iterator[Publication]:
    # The plan is that of `cityflow status`, whichever taxi types this run was for.
    settings = store.settings.model_copy(update={"taxi_types": load_settings().taxi_types})
    # This lock comes first, so that an older view of the warehouse cannot be published after a newer one.
    # A run that waits for it does not keep the warehouse: an idle session lets go by itself.
    unpublishable = blaming("The reports are stored, but cannot be published", CityFlowError)
    with locked(settings.home, "published files"), store.read() as db, unpublishable:
        yield Publication(db, settings, graph, whole_plan(graph, _OpenStore(settings, db)), period)


@dataclass
class _OpenStore:
    """So that the plan and the figures come from one view of the warehouse."""

    settings: Settings
    db: Connection

    def exists(self) -> bool:
        return True

    def read(self) -> AbstractContextManager[Connection]:
        return nullcontext(self.db)

    def ledger(self, tables: Iterable[Table]) -> Ledger:
        return Ledger.read(self.db, tables)
