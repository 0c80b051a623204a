"""How a pipeline is declared: steps that each write some tables together.

Nothing here imports Dagster, so that `cityflow status` starts quickly. In Dagster, each table of a step is an asset.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeAlias

from cityflow_assets.core.batch import Batch, Slot
from cityflow_assets.core.checks import RowCheck, Unique, checks_of
from cityflow_assets.core.errors import CityFlowError, Mistake
from cityflow_assets.core.ledger import WRITTEN_IN_PYTHON, Entry, Inputs, Ledger, as_json, digest, fingerprint
from cityflow_assets.core.query import Connection, Query, Rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Intake, Listing, Origin, Request, Source
from cityflow_assets.core.tables import WHOLE_TABLE_STRATEGIES, Check, Table


@dataclass(frozen=True)
class Build:
    """One transaction's work, as a step's `Select` functions see it."""

    step: Step
    settings: Settings
    ledger: Ledger
    batch: Batch
    db: Connection
    chosen_parts: tuple[str, ...] = ()
    allow_empty: bool = False
    origins: Mapping[Slot, Origin] = field(default_factory=dict)
    """Of a step with a source."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What the step's source or one of its `Select` functions has worked out for the others."""

    def __post_init__(self) -> None:
        for statement in self.step.macros:
            self.db.execute(statement)

    def origin(self, slot: Slot) -> Origin:
        return self.origins.get(slot) or Origin()

    @property
    def columns_on_demand(self) -> set[str]:
        return {name for each in self.origins.values() for name in each.columns_on_demand}

    def bind(self, query: Query, *, whole_month: bool = False) -> Query:
        """Give a query the batch's values, the step's settings, and each table's rows under its names."""
        step, rows = self.step, {}
        for table in (*step.deps, *step.tables):
            batch = Batch() if table in step.whole else self.batch
            rows[table.alias] = rows[table.name] = batch.rows(table, whole_month=whole_month, lookback=step.lookback)
        return query.given(**self.batch.values, **self.step.setting_values(self.settings), **rows)


Select: TypeAlias = "Rows | Callable[[Build], Rows]"


@dataclass(frozen=True, eq=False)
class Step:
    """Tables that are written in one transaction, in order. A later SELECT can read an earlier table."""

    selects: Mapping[Table, Select | None]
    """None for a view."""
    deps: tuple[Table, ...] = ()
    source: Source | None = None
    daily: bool = True
    settings: tuple[str, ...] = ()
    """The settings that affect the rows. SQL sees `retail.date_order` as `$date_order`."""
    version: str = ""
    """Stands for Python code that makes rows: a new value rebuilds them. SQL is tracked by itself."""
    checks: Mapping[Table, Sequence[Check]] = field(default_factory=dict)
    """In addition to those that the tables declare."""
    feeds: tuple[Table, ...] = ()
    """The dependencies whose days it has, if not just the first."""
    whole: frozenset[Table] = frozenset()
    """The dependencies of which each day reads every day."""
    lookback: float = 0
    """How many earlier days of the other dependencies each day reads. It may be infinite."""
    behind_views: frozenset[Table] = frozenset()
    """The dependencies that it reads only through a view."""
    is_opaque: bool = False
    """Nothing tells whether its Python would give the same rows again, so its version is new in each run."""
    reads_clock: bool = False
    """Its version has the date in it, so all its days are stale each day."""
    is_editable: bool = False
    """A user's model or report, whose tables change their shape only together with their rows."""
    joins_months: bool = False
    """Its rows and verdicts are the same whichever days are built together, so small months may be built at once."""
    sources: tuple[str, ...] = ()
    """The names of the tables, however far upstream, into which its deliveries are loaded."""
    origin: str = ""
    """A model's file. A model has no source to ask for a day, so it passes over the days that its feeds lack."""
    macros: Sequence[str] = ()
    """The statements that make the user's macros which its SQL calls."""
    mistake: Mistake | None = None
    """In its file or in one that it depends on. Such a step fails, and its tables have no columns."""

    def __post_init__(self) -> None:
        for table in self.tables:
            if self.daily and table.strategy in WHOLE_TABLE_STRATEGIES:
                raise CityFlowError(f"{table.name} cannot be built by day: {table.strategy} replaces every day.")

    @cached_property
    def tables(self) -> tuple[Table, ...]:
        return tuple(self.selects)

    @cached_property
    def assets(self) -> list[Table]:
        return [table for table in self.tables if not table.companion]

    @cached_property
    def main(self) -> Table:
        """The last table that is an asset. It names the step."""
        return self.assets[-1]

    @property
    def title(self) -> str:
        are_views = len(self.tables) > 1 and all(table.view for table in self.tables)
        return f"{len(self.tables)} views" if are_views else self.main.name

    @cached_property
    def code(self) -> str:
        queries = (*self.selects.values(), *(table.view for table in self.tables))
        sql = (query.text for query in queries if isinstance(query, Query))
        columns = (f"{each.name} {each.type}" for table in self.tables for each in table.columns)
        return digest(self.version, *sql, *columns, *(total for table in self.tables for total in table.totals))

    @cached_property
    def rules(self) -> str:
        """A digest of its checks. Each load records it, so that stored rows have to pass a new check too."""
        checks = ((table, check) for table in self.tables for check in self.checks_of(table))
        queries = ((check, check.offenders(table) if isinstance(check, RowCheck) else None) for table, check in checks)
        texts = (f"{each.name} {each.blocking} {each.description} {sql and sql.text}" for each, sql in queries)
        return digest(*texts, *self.macros)

    def has_judged(self, entry: Entry) -> bool:
        """Earlier releases had the checks in the version, other than those of a report that lists and keeps rows."""
        if entry.checks:
            return entry.checks == self.rules
        return not (self.is_editable and self.main.keeps_rows and not self.main.inferred and self.checks_of(self.main))

    def attempt_at(self, inputs: Inputs) -> str:
        """A refusal is recorded with this digest, and holds as long as it is the same."""
        return digest(*inputs._replace(code="" if self.is_opaque else inputs.code), self.rules)

    @property
    def day_feeds(self) -> tuple[Table, ...]:
        return self.feeds or self.deps[:1]

    @cached_property
    def direct_deps(self) -> list[Table]:
        return [table for table in self.deps if table not in self.behind_views]

    @property
    def reads_other_days(self) -> bool:
        return self.daily and bool(self.whole or self.lookback)

    @cached_property
    def months_are_independent(self) -> bool:
        """Otherwise what a month may write depends on what the other months of its tables hold."""
        return all(table.strategy == "time_interval" and not self.has_key_across_days(table) for table in self.tables)

    @property
    def can_be_spread(self) -> bool:
        """Whether runs for different months may build it at the same time, each along with the steps that it reads."""
        if not self.daily:
            return all(table.strategy in ("time_interval", *WHOLE_TABLE_STRATEGIES) for table in self.tables)
        reads_all_days = any(table.schema == "reports" and not table.day for table in self.deps)
        return self.months_are_independent and not (self.reads_other_days or reads_all_days)

    def has_key_across_days(self, table: Table) -> bool:
        return any(isinstance(check, Unique) and check.spans_days(table) for check in self.checks_of(table))

    def checks_of(self, table: Table) -> tuple[Check, ...]:
        return (*checks_of(table), *self.checks.get(table, ()))

    def reads(self, other: Step) -> bool:
        return not set(other.tables).isdisjoint(self.deps)

    def setting_values(self, settings: Settings) -> dict[str, Any]:
        return {name.rpartition(".")[2]: attrgetter(name)(settings) for name in self.settings}

    def inputs(self, request: Request) -> dict[Slot, Inputs]:
        """Each slot that can be built now, and what it would be built from."""
        # The mark has a table that keeps rows built once after an upgrade, which notes the origins of its rows.
        own = "kept " * any(table.keeps_rows for table in self.tables) + self.origin
        own = WRITTEN_IN_PYTHON if self.is_opaque else own
        contents = self.source.contents(request) if self.source else dict.fromkeys(self._slots(request), own)
        settings = as_json(self.setting_values(request.settings))
        return {
            slot: Inputs(content, settings, self.code, self._upstream_loads(request.ledger, slot))
            for slot, content in contents.items()
        }

    def is_stored(self, ledger: Ledger, slot: Slot, inputs: Inputs) -> bool:
        for table in self.assets:
            entry = ledger.entry(table, slot)
            if not entry or entry.inputs != inputs or entry.pruned_at or not self.has_judged(entry):
                return False
        return True

    def shares_parts_with(self, table: Table) -> bool:
        return table.part is not None and table.part == self.main.part

    def _slots(self, request: Request) -> list[Slot]:
        """A step without a source has the slots that its feeds have. A model also keeps up those that it has had."""
        if not self.daily:
            return [Slot(None)]
        if not self.deps:
            return [Slot(day) for day in request.days]
        feed, feeds = self.day_feeds[0], (*self.day_feeds, *[self.main] * self.is_editable)
        if not self.shares_parts_with(feed):
            return [Slot(day) for day in request.days if any(request.ledger.has_day(each, day) for each in feeds)]
        parts = request.chosen_parts or None
        return [slot for day in request.days for slot in request.ledger.entries(feed, day, parts)]

    def _upstream_loads(self, ledger: Ledger, slot: Slot) -> str:
        loads: list[Entry] = []
        histories: list[str] = []
        for table in self.deps:
            parts = [slot.part] if self.shares_parts_with(table) else None
            loads += ledger.entries(table, slot.day, parts).values()
            if table.keeps_rows:  # Its rows depend on its earlier inputs too.
                histories.append(str(ledger.row_count(table, None if table in self.whole else slot.day)))
            if slot.day and (table in self.whole or self.lookback == inf):
                histories.append(ledger.history(table, date.max if table in self.whole else slot.day))
            elif slot.day and self.lookback:
                earlier = (slot.day - timedelta(back) for back in range(1, int(self.lookback) + 1))
                histories += [
                    fingerprint(tuple(each.inputs for each in ledger.entries(table, day).values())) for day in earlier
                ]
        own = fingerprint(tuple(entry.inputs for entry in loads))
        return digest(own, *histories) if histories else own


def views(*tables: Table, deps: tuple[Table, ...]) -> Step:
    """One unpartitioned step for a pipeline's views, since each daily asset costs Dagster work per day."""
    return Step(dict.fromkeys(tables), deps, daily=False)


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    """Also the Dagster group, and the folder under `landing/`."""
    description: str
    steps: tuple[Step, ...]
    """Upstream ones first."""
    parts_setting: str | None = None
    """The setting through which a user chooses parts."""
    rejected: Table | None = None
    """The table of rejected rows, with a `reason` column."""
    lag: timedelta = timedelta(days=2)
    """How long after a day its data is expected at the latest."""
    exports: Mapping[str, Callable[[Connection, Path], None]] = field(default_factory=dict)
    """Writers of further files in `published/`, by name. They take the place of a report's own CSV."""
    rule_rows: Table | None = None
    """For a pipeline in Python, the rows as a user's own rules see them."""
    with_rules: Callable[[Mapping[str, str]], Sequence[Step]] | None = None
    """And its steps with those rules."""
    page: Any = None
    """Its `SectionKind` of the report page, if not the one that follows from its tables."""
    deliveries: Intake | None = None

    @property
    def tables(self) -> list[Table]:
        return [table for step in self.steps if not step.mistake for table in step.tables]

    @property
    def tables_needed(self) -> list[Table]:
        """Its own tables, and those of other pipelines that it reads."""
        tables = (table for step in self.steps if not step.mistake for table in (*step.deps, *step.tables))
        return [table for table in dict.fromkeys(tables) if table.columns and not table.python_asset]

    @property
    def intake(self) -> Step:
        """The daily step that reads the landing files. Only a pipeline with a `source` has one."""
        return next(step for step in self.steps if step.daily and step.source)

    @property
    def source(self) -> Source | None:
        """None for a pipeline that reads no landing folder."""
        return next((step.source for step in self.steps if step.daily and step.source), None)

    def takes_files_for(self, steps: Collection[Step]) -> bool:
        """Whether building these steps begins with taking in its new files."""
        readers = [self.intake] if self.source else self.steps
        return self.deliveries is not None and any(each in steps for each in readers)

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        return self.deliveries.tied_days(settings) if self.deliveries and self.source else ()

    def listing(self, settings: Settings) -> Listing[Any]:
        return self.deliveries.listing(settings) if self.deliveries else Listing({})

    def chosen_parts(self, settings: Settings) -> tuple[str, ...]:
        return tuple(sorted(set(getattr(settings, self.parts_setting)))) if self.parts_setting else ()
