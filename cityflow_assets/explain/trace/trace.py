"""`cityflow trace`: follows rows of a table through the graph, to the files and lines that they came from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import FIRST_DAY, day_range, describe_days, month_days, today
from cityflow_assets.core.documents import suggestion
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.errors import Place as SqlPlace
from cityflow_assets.core.ledger import Ledger, days_lacking_rows
from cityflow_assets.core.query import Query, quoted, records
from cityflow_assets.core.roles import figures_of
from cityflow_assets.core.sql_flow import flow_of
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.rows.source import LandedRows
from cityflow_assets.engine.plan import Scope
from cityflow_assets.engine.planning import make_plan
from cityflow_assets.explain.status import describe_files
from cityflow_assets.explain.trace.narrowing import Behind, CannotNarrow, Narrowing, Stored
from cityflow_assets.explain.trace.places import PLACE_COLUMNS, Place, Places
from cityflow_assets.explain.trace.rejections import same_day_and_key
from cityflow_assets.explain.trace.workspace import Days, Workspace, stacked
from cityflow_assets.graph.catalog import full_name
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import is_machine_trouble

SHOWN_ROWS = 5


@dataclass(frozen=True)
class Rejections:
    table: str
    matched_by: Sequence[str]
    places: Sequence[Place]


@dataclass
class Trace:
    table: str
    row_count: int = 0
    first_rows: Sequence[Mapping[str, Any]] = ()
    figures: Sequence[str] = ()
    """The columns whose inputs were followed. None for a source's own table."""
    places: list[Place] = field(default_factory=list)
    rejected: list[Rejections] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    """Why the places may be more or fewer than those behind the figures. Empty if they are exactly those."""


def trace(graph: Graph, store: Store, name: str, where: str, figures: Sequence[str], most_ranges: int) -> Trace:
    if not (table := graph.tables.get(name.lower()) or graph.tables.get(f"reports.{name.lower()}")):
        mistakes = (str(step.mistake) for step in graph.steps if name in (each.name for each in step.tables))
        raise CityFlowError(next(mistakes, f"No pipeline has a table {name}.{suggestion(name, graph.tables)}"))
    for unknown in (each for each in figures if each not in table.column_names):
        raise CityFlowError(f"{table.name} has no column {unknown}.{suggestion(unknown, table.column_names)}")
    try:
        with store.read() as db:
            figures = figures or _usual_figures(table) or table.column_names
            return _Tracer(graph, store, Workspace(db), table, figures, most_ranges).run(where)
    except duckdb.OutOfMemoryException:
        raise CityFlowError("DuckDB ran out of memory; trace fewer rows, or raise the memory_limit setting.") from None


def _usual_figures(table: Table) -> Sequence[str]:
    return table.totals or (table.ranking or ())[1:] or [each.name for each in figures_of(table)]


class _Tracer:
    def __init__(
        self, graph: Graph, store: Store, workspace: Workspace, table: Table, figures: Sequence[str], most_ranges: int
    ) -> None:
        self.graph, self.store, self.workspace, self.table = graph, store, workspace, table
        self.writers = {each.name: step for step in graph.steps for each in step.tables}
        if table.name not in self.writers:
            raise CityFlowError(f"{table.name} is written by a Python asset, so no file lies behind its rows.")
        self.result = Trace(table.name, figures=[] if self._is_source(table) else list(figures))
        self._upstream = graph.needed_for([self.writers[table.name]], lambda pipeline: True)
        self.ledger = Ledger.read(
            workspace.db, (each for step in self._upstream for each in (*step.deps, *step.tables))
        )
        self.key = {table.column(name): self._origins(table, name) for name in self._key_columns()}
        self._most_ranges, self._places = most_ranges, cache(self._places_of)
        self._lacking: dict[Table, set[date]] = defaultdict(set)

    def run(self, where: str) -> Trace:
        table, db = self.table, self.workspace.db
        try:
            matching = f"select * from traced as {quoted(table.short_name)} where (\n{where}\n)"
            chosen = self.workspace.keep(Query(matching, traced=self.workspace.rows(table)))
        except duckdb.Error as error:
            if is_machine_trouble(error):
                raise
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise CityFlowError(f"--where must be a condition on the rows of {table.name}. {cause}") from None
        self.result.row_count = chosen.count(db)
        self.result.first_rows = records(chosen.run(db, inside=f"from ({{}}) order by all limit {SHOWN_ROWS}"))
        self._look_for_deleted_rows(table, None)
        if not self.result.row_count:
            rejected = dict.fromkeys(self.graph.steps[step].rejected for step in self._upstream if step.source)
            self.result.rejected = [Rejections(each.name, (), ()) for each in rejected if each and each is not table]
        waiting: dict[str, list[Behind]] = defaultdict(list)
        waiting[table.name] += [Behind(table, chosen, frozenset(self.result.figures))] * bool(self.result.row_count)
        for each in reversed(self.graph.tables.values()):
            if not (found := waiting.pop(each.name, None)):
                continue
            if each.python_asset:
                self.result.limits.append(f"{each.name} is written by a Python asset, so its rows have no lines.")
            elif self._is_source(each):
                self._locate(_merged(found), chosen)
            else:
                for behind in self._follow(_merged(found)):
                    waiting[behind.table.name].append(behind)
        self.result.limits = list(dict.fromkeys([*self.result.limits, *self._deleted_rows()]))
        return self.result

    def _follow(self, wanted: Behind) -> Iterator[Behind]:
        """The rows that a report's rows were made from, in the tables that it reads."""
        table, step, sql = wanted.table, self.writers[wanted.table.name], self._sql_of(wanted.table)
        wanted = wanted._replace(rows=self.workspace.keep(wanted.rows))
        if not wanted.rows.count(self.workspace.db):
            return
        earlier = step.tables[: step.tables.index(table)]
        named = {name: self.graph.tables[full_name(name)] for name in sql.names} if sql else {}
        reads = [each for each in named.values() if each is not table] if sql else [*step.deps, *earlier]
        own_days = self.workspace.days(wanted.rows, table.day) if table.day and step.daily and not table.view else []
        self._look_for_staleness(step, table, own_days)
        # The SELECT of a monthly table is given its month.
        for days in [month_days(each) for each in own_days] if table.monthly else [own_days]:
            rows = wanted.rows
            if table.monthly:
                rows = Query(f"select * from months where {quoted(str(table.day))} = date '{days[0]}'", months=rows)
            read_days = {each: self._days_read(step, each, days) for each in reads}
            if sql and not days:
                read_days = dict.fromkeys(reads, self._days_by_flow(sql, named, table, rows))
            lacks_rows = [self._look_for_deleted_rows(*each) for each in read_days.items()]
            narrowing = Narrowing(
                self.workspace,
                {**Batch(tuple(days)).values, **step.setting_values(self.store.settings)},
                any(lacks_rows),
            )
            try:
                if not sql or table in named.values():
                    raise CannotNarrow("reads itself" if sql else "is built in Python")
                if not all(each.is_row_by_row for each in sql.macros):
                    raise CannotNarrow("calls a macro that reads other rows")
                for statement in step.macros:
                    self.workspace.db.execute(statement)
                scope = {name: self._stored(each, read_days[each]) for name, each in named.items()}
                key = dict.fromkeys([*(table.key or table.column_names), *filter(None, [table.day])])
                narrowing.narrow(sql.tree, scope, rows, list(key), wanted.figures)
                cause, found = narrowing.doubt, narrowing.behind
            except (CannotNarrow, duckdb.Error) as error:
                if isinstance(error, duckdb.Error) and is_machine_trouble(error):
                    raise
                cause = str(error) if isinstance(error, CannotNarrow) else "has SQL whose parts cannot be run alone"
                found = [self._all_rows(*each) for each in read_days.items()]
            if cause:
                self.result.limits.append(
                    f"{table.name} {cause}, so its rows cannot be narrowed down to lines. The days and files are "
                    "those that they may have come from."
                )
            yield from (each._replace(is_exact=wanted.is_exact and not cause) for each in found)

    def _locate(self, found: Behind, chosen: Query) -> None:
        table, step = found.table, self.writers[found.table.name]
        pipeline = self.graph.steps[step]
        if not (step.source or step.deps):
            return
        places, rows = self._places(pipeline), self.workspace.keep(found.rows) if found.is_exact else found.rows
        self.result.places += (own := places.of(table, rows, with_lines=found.is_exact))
        are_all_gone = self._lacking[table] and not own
        if (rejected := pipeline.rejected) and table is step.main and rejected in step.tables and not are_all_gone:
            key = {
                column: {name for origin, name in origins if origin == table.name}
                for column, origins in self.key.items()
            }
            same, matched_by = same_day_and_key(self.workspace, chosen, key, rows, rejected)
            self.result.rejected.append(Rejections(rejected.name, matched_by, places.of(rejected, same)))

    def _is_source(self, table: Table) -> bool:
        """Whether its rows are those of files: a raw, rejected or validated table, or a lookup."""
        if not (step := self.writers.get(table.name)):
            return True  # The trace ends at a Python asset's table too.
        return bool(step.source) or not step.deps or self.graph.steps[step].rejected in step.tables

    def _sql_of(self, table: Table) -> Sql | None:
        """With table names that a `Query` can bind. None for Python."""
        report = self.graph.reports.get(table)
        if not (sql := report.sql if report else Sql(table.sql, SqlPlace(Path())) if table.sql else None):
            return None
        return Sql(sql.with_bindable_names(lambda name: True), sql.place, {each.name: each for each in sql.macros})

    def _stored(self, table: Table, days: Days) -> Stored:
        is_lookup = self._is_source(table) and not table.day
        return Stored(self.workspace.rows(table, days), table, self._carried(table), is_lookup)

    def _all_rows(self, table: Table, days: Days) -> Behind:
        columns = ", ".join(map(quoted, self._carried(table)))
        rows = Query(f"select {columns} from all_rows", all_rows=self.workspace.rows(table, days))
        return Behind(table, rows, frozenset(table.column_names))

    def _carried(self, table: Table) -> list[str]:
        """Of a source's many rows, only the columns that tell their place and their key."""
        if not (table.day and self._is_source(table)):
            return table.column_names
        of_key = (name for origins in self.key.values() for origin, name in origins if origin == table.name)
        needed = {table.day, table.part, *PLACE_COLUMNS, *of_key}
        return [name for name in table.column_names if name in needed]

    def _days_read(self, step: Step, table: Table, days: Sequence[date]) -> Days:
        """The days of a table that a daily step reads for these."""
        if not days or table in step.whole:
            return None
        return _around(days, step.lookback, 0)

    def _days_by_flow(self, sql: Sql, named: Mapping[str, Table], table: Table, rows: Query) -> Days:
        """A view, or a table that is built whole, may still have a column with the day of its input rows."""
        flow = flow_of(sql, named, [each for each in named.values() if each.day and not each.monthly])
        for each in flow.fields:
            if each.day and not each.null_on and each.name in table.column_names:
                reach = flow.reaches[each.day]
                if reach.ahead < inf:
                    return _around(self.workspace.days(rows, str(each.name)), reach.back, reach.ahead)
        return None

    def _key_columns(self) -> Sequence[str]:
        table = self.table
        if self._is_source(table):
            source = self.graph.steps[self.writers[table.name]].source
            ids = source.spec.key if isinstance(source, LandedRows) else table.key[:-1]
            return [name for name in dict.fromkeys([table.day, *ids]) if name in table.column_names]
        # A number that has the name of its origin is no sum.
        sums = [name for name in _usual_figures(table) if all(name != own for _, own in self._origins(table, name))]
        return [*filter(None, [table.day]), *(table.key or (name for name in table.column_names if name not in sums))]

    def _origins(self, table: Table, column: str) -> set[tuple[str, str]]:
        """The tables and columns of sources that a column is worked out from."""
        if self._is_source(table):
            return {(table.name, column)}
        inputs = table.origins.get(column, ())
        return {
            each
            for origin, name in inputs
            if origin.name != table.name
            for each in self._origins(self.graph.tables[origin.name], name)
        }

    def _look_for_staleness(self, step: Step, table: Table, days: Sequence[date]) -> None:
        scope = Scope([step], {self.graph.steps[step]: days})
        if not table.view and make_plan(self.graph, self.store, scope, self.ledger).steps[step].standings:
            self.result.limits.append(
                f"{table.name} is stale, so these rows were built from other rows or SQL than were traced. "
                "`cityflow run` builds it again."
            )

    def _look_for_deleted_rows(self, table: Table, days: Days) -> bool:
        if not (table.day and not table.monthly and self._is_source(table)) or (days is not None and not days):
            return False
        lacking = set(days_lacking_rows(self.workspace.db, table, *((min(days), max(days)) if days else ())))
        self._lacking[table] |= (lacking := lacking.intersection(days or lacking))
        return bool(lacking)

    def _deleted_rows(self) -> Iterator[str]:
        for table, days in ((table, sorted(days)) for table, days in self._lacking.items() if days):
            files = self._places(self.graph.steps[self.writers[table.name]]).files_on(days)
            origin = f" Those days came from {describe_files(files)}." if files else ""
            yield f"The rows of {table.name} for {describe_days(days)} are no longer stored.{origin}"

    def _places_of(self, pipeline: Pipeline) -> Places:
        journal = Journal(open_landing(self.store.settings, pipeline.name))
        return Places(self.workspace, self.ledger, pipeline, journal, self._most_ranges)


def _merged(found: Sequence[Behind]) -> Behind:
    figures = frozenset().union(*(each.figures for each in found))
    return Behind(found[0].table, stacked(each.rows for each in found), figures, all(each.is_exact for each in found))


def _around(days: Sequence[date], back: float, ahead: float) -> Days:
    if not (days and (back or ahead)):
        return days
    first = max(FIRST_DAY, days[0] - timedelta(min(back, (today() - FIRST_DAY).days)))
    return day_range(first, days[-1] + timedelta(ahead))
