"""The IO manager: hands assets' rows to the writer, and tells Dagster what became of each day."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any, NoReturn, cast, get_args

import dagster as dg
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator
from dagster._core.storage.db_io_manager import DbTypeHandler
from dagster_duckdb import DuckDBIOManager
from pydantic import Field

from cityflow_assets.days import describe_days
from cityflow_assets.errors import CityFlowError, Transient
from cityflow_assets.log import log
from cityflow_assets.model.batch import Batch
from cityflow_assets.model.checks import Check
from cityflow_assets.model.query import Query
from cityflow_assets.model.tables import Table
from cityflow_assets.orchestration import holds, metadata
from cityflow_assets.settings import Settings, load_settings
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.steps import Choice, Handover, Pipeline, Step
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.writer import Outcome, Writer

UNATTENDED_TAGS = ("dagster/schedule_name", "dagster/sensor_name", "dagster/backfill")


@dataclass
class Load:
    """The value of each of a step's outputs. The first one handled writes all the step's tables together."""

    pipeline: Pipeline
    step: Step
    days: Sequence[date]
    selected: Sequence[Table]
    checks: dict[dg.AssetCheckKey, tuple[Table, Check]]
    checks_holds: bool = False
    """The check for held deliveries is selected."""
    outcome: Outcome | None = None
    held: Sequence[str] | None = None
    metadata: dict[Table, dict[date | None, dict[str, Any]]] = field(default_factory=dict)

    def check_results(self) -> Iterator[dg.AssetCheckResult]:
        assert self.outcome
        for key, declared in self.checks.items():
            finding = self.outcome.findings.get(declared)
            if finding or not self.outcome.errors:
                yield dg.AssetCheckResult(
                    asset_key=key.asset_key, check_name=key.name, **metadata.check_result(finding)
                )
        if self.checks_holds and self.held is not None:
            yield holds.check_result(self.pipeline, self.held)


class WarehouseIOManager(DuckDBIOManager):
    """Writes assets' rows to the warehouse in the data folder, a month per audited transaction."""

    database: str = Field(default="", description="Leave unset: the warehouse is in CITYFLOW_HOME.")
    only_stale: bool = Field(default=False, description="Skip the days whose inputs have not changed.")
    allow_empty: bool = Field(default=False, description="Let a day be stored empty, even in place of stored rows.")
    download: bool = Field(default=True, description="Download the days that are not landed, or were replaced.")
    receive: bool = Field(default=True, description="Take in the new files of the landing folder first.")
    read_as: dict[str, str] = Field(
        default={}, description="From a new or held file's name to addition, correction, update or mistake."
    )

    @staticmethod
    def type_handlers() -> Sequence[DbTypeHandler]:
        # A handler writes after the stock client's delete has committed, too late for an audit.
        return []

    def create_io_manager(self, context: dg.InitResourceContext) -> "Warehouse":  # type: ignore[override]
        if self.database or self.schema_ or self.connection_config:
            raise dg.Failure("Set CITYFLOW_HOME and cityflow.toml in place of database, schema and connection_config.")
        try:
            return Warehouse(self, self.settings())
        except CityFlowError as error:
            raise dg.Failure(str(error), allow_retries=False) from None

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["Warehouse"]:
        warehouse = self.create_io_manager(context)
        with warehouse.store.session():
            yield warehouse

    def settings(self) -> Settings:
        return load_settings()

    def after_run(self, store: Store, pipelines: Collection[str]) -> None:
        """Called when every step of a run, of these pipelines, has succeeded."""


class Warehouse(dg.IOManager):
    """One run's way into the store."""

    def __init__(self, config: WarehouseIOManager, settings: Settings) -> None:
        self.config, self.settings = config, settings
        self.store = open_store(settings)
        self.pipelines: set[Pipeline] = set()
        self.unsettled: list[str] = []
        """Why files were refused or held. They fail the run once it has built and published the rest."""

    def handle_output(self, context: dg.OutputContext, obj: object) -> Iterator[Any]:  # type: ignore[override]
        if not isinstance(obj, Load):
            raise dg.Failure("Declare the asset with `table_asset`, so that the warehouse knows its table.")
        load, step_context = obj, context.step_context
        if load.outcome is None:
            self._write(load, context.run_id)
        assert load.outcome
        if load.outcome.errors:
            # The step ends here, so what it has to report is reported from here.
            for table, by_day in load.metadata.items():
                for day, entries in by_day.items():
                    stored = dg.AssetMaterialization(metadata.asset_key(table), partition=str(day), metadata=entries)
                    yield dg.DagsterEvent.asset_materialization(step_context, stored)
            for result in load.check_results():
                yield dg.DagsterEvent.asset_check_evaluation(
                    step_context, result.to_asset_check_evaluation(step_context)
                )
            self.fail(load, load.outcome.errors, step_context.dagster_run)
        table = next(table for table in load.selected if metadata.asset_key(table) == context.asset_key)
        # The public add_asset_metadata lists the whole range again for each day: minutes for ten years.
        own: dict[Any, Any] = {
            AssetMetadataHandle(asset_key=context.asset_key, partition_key=str(day) if day else None): entries
            for day, entries in load.metadata[table].items()
        }
        known = step_context._metadata_accumulator.per_output_metadata
        step_context._metadata_accumulator = OutputMetadataAccumulator(per_output_metadata={**known, **own})

    def load_input(self, context: dg.InputContext) -> object:
        """The days being built, as a `Query`, a DataFrame or an Arrow table, as the annotation asks."""
        table, wanted = metadata.declared_table(context.asset_key), context.dagster_type.typing_type
        if wanted in (Query, Any):
            # The writer binds the alias to one month's rows at a time.
            return Query(f"select * from {table.alias}")
        import pandas as pd

        keys = context.asset_partition_keys if context.has_asset_partitions else []
        with self.store.read() as db:
            rows = Batch(tuple(sorted(map(date.fromisoformat, keys)))).rows(table).to_arrow(db)
        # Arrow-backed columns keep decimals exact, and whole numbers whole among nulls.
        return rows.to_pandas(types_mapper=pd.ArrowDtype) if wanted is pd.DataFrame else rows

    def writer(self, pipeline: Pipeline, run_id: str) -> Writer:
        if pipeline not in self.pipelines:
            self.store.declare(pipeline.tables_needed)
            self.pipelines.add(pipeline)
        parts = pipeline.chosen_parts(self.settings)
        config, tied_days = self.config, partial(pipeline.tied_days, self.settings)
        return Writer(self.store, self.settings, run_id, parts, config.only_stale, config.allow_empty, tied_days)

    def look_for_holds(self, load: Load) -> None:
        ledger = self.store.ledger(load.step.tables, load.days[0], load.days[-1])
        unsettled = load.pipeline.unsettled(self.store, ledger, load.days)
        load.held = unsettled.held
        self.unsettled += unsettled.errors

    def fail(self, load: Load, errors: Sequence[CityFlowError], run: dg.DagsterRun) -> NoReturn:
        stored = set(load.outcome.stored if load.outcome else ())
        # Bad data in one month must not cost the months that a passing failure kept from being tried.
        transient = any(isinstance(error, Transient) for error in errors)
        failure = dg.Failure(
            "\n".join(dict.fromkeys(map(str, errors))),
            {
                # The last step also fails for what is wrong with the run as a whole, such as an unreadable file.
                "asset": load.step.main.name.replace(".", "/") if load.outcome and load.outcome.errors else "",
                "days": describe_days(set(load.days) - stored),
                "transient": transient,
            },
            allow_retries=False,
        )
        unattended = any(tag in run.tags for tag in UNATTENDED_TAGS)
        if unattended and self.settings.retries and transient:
            raise dg.RetryRequested(self.settings.retries, self.settings.retry_delay_seconds) from failure
        raise failure

    def _write(self, load: Load, run_id: str) -> None:
        load.outcome = Outcome()
        try:
            writer = self.writer(load.pipeline, run_id)
            if load.step.daily and not self.config.download:
                writer = replace(writer, settings=self.settings.model_copy(update={"offline": True}))
            if load.step.daily and load.step.source:
                self._receive(load)
            load.outcome = writer.write(load.step, load.days)
            if load.outcome.stored:
                self._describe(load, load.outcome.stored)
        except CityFlowError as error:
            load.outcome.errors.append(error)
        for finding in load.outcome.findings.values():
            if finding.failed and not finding.blocks:
                log.warning("%s", finding.describe())

    def _receive(self, load: Load) -> None:
        config = self.config
        if unknown := set(config.read_as.values()) - set(get_args(Choice)):
            raise CityFlowError(f"read_as has {unknown.pop()!r}; choose from {', '.join(get_args(Choice))}.")
        if config.receive:
            handover = Handover(
                first=load.days[0],
                last=load.days[-1],
                choices=cast(dict[str, Choice], config.read_as),
                allow_empty=config.allow_empty,
                asks_server=config.download,
            )
            self.unsettled += load.pipeline.receive(self.store, handover).turned_away
        self.look_for_holds(load)

    def _describe(self, load: Load, days: Sequence[date | None]) -> None:
        first, last = days[0] or date.min, days[-1] or date.max
        with self.store.read() as db:
            ledger = Ledger.read(db, load.selected, first, last)
            for table in load.selected:
                load.metadata[table] = {day: metadata.figures(ledger, table, day) for day in days}
                # An asset's page shows its latest materialization, so one preview per run is enough.
                load.metadata[table][days[-1]] |= metadata.showcase(db, table, days[-1])
