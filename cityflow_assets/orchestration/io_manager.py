"""The IO manager. Every asset's rows go into the warehouse through it, and come out of it again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, cast, get_args

import dagster as dg
import duckdb
from dagster_duckdb import DuckDBIOManager
from pydantic import Field

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import CityFlowError, first_line
from cityflow_assets.core.query import Query, is_frame, quoted, quoted_table
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.source import Choice, Declared, Handover
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.engine.edits import CONSENT
from cityflow_assets.engine.execution import UNDO_NEEDS_RAW, Execution
from cityflow_assets.engine.load import Load
from cityflow_assets.engine.runs import Options, Run
from cityflow_assets.engine.workers import Workers
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import run_selection, withdraw_plans
from cityflow_assets.orchestration.deliveries import SETTLE_JOB, ignored_choices
from cityflow_assets.orchestration.metadata import DECLARED_TABLES, asset_key
from cityflow_assets.store.base import Store, retry_on_conflict
from cityflow_assets.store.draft import open_draft
from cityflow_assets.store.frames import WHOLE_TABLE, Partitions, write_frame
from cityflow_assets.store.shared_rows import STORAGE
from cityflow_assets.stores import open_store

WAREHOUSE = "warehouse"
"""Its resource key."""


class WarehouseIOManager(DuckDBIOManager):
    """Writes assets' rows to the warehouse in the data folder, in audited transactions."""

    database: str = Field(default="", description="Leave unset: the warehouse is in CITYFLOW_HOME.")
    only_stale: bool = Field(default=False, description="Skip the days whose inputs have not changed.")
    allow_empty: bool = Field(default=False, description="Let a day be stored empty, even in place of stored rows.")
    download: bool = Field(default=True, description="Download the days that are not landed, or were replaced.")
    receive: bool = Field(default=True, description="Take in the new files of the landing folder first.")
    publish: bool = Field(default=True, description="Refresh the published files at the end.")
    dry_run: bool = Field(default=False, description="Report what the run would change, and materialize nothing.")
    read_as: dict[str, str] = Field(
        default={}, description="From a new or held file's name to addition, correction, update or mistake."
    )
    replaces: dict[str, list[int]] = Field(
        default={}, description="From a new or held file's name to the ids of the deliveries whose place it takes."
    )
    speaks_for: dict[str, list[str]] = Field(
        default={}, description="From a new or held correction's name to the first and last day that it speaks for."
    )
    undo: dict[str, int] = Field(default={}, description="From a pipeline's name to an id that `cityflow undo` takes.")

    @staticmethod
    def type_handlers() -> Sequence[Any]:
        # A handler writes after the stock client's delete has committed, too late for an audit.
        return []

    def create_io_manager(self, context: dg.InitResourceContext) -> "Warehouse":  # type: ignore[override]
        if self.database or self.schema_ or self.connection_config:
            raise dg.Failure("Set CITYFLOW_HOME and cityflow.toml in place of database, schema and connection_config.")
        with as_failure():
            return Warehouse(self, open_store(self.settings()))

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["Warehouse"]:
        warehouse = self.create_io_manager(context)
        with ExitStack() as stack:
            if self.dry_run:
                if context.instance and context.run:
                    withdraw_plans(context.instance, context.run.run_id)
                with as_failure():
                    warehouse.store = stack.enter_context(open_draft(warehouse.store, DECLARED_TABLES.values()))
            stack.enter_context(warehouse.store.session())
            try:
                yield warehouse
            finally:
                warehouse.workers.stop()

    def declared(self) -> dict[str, Declared]:
        if unknown := set(self.read_as.values()) - set(get_args(Choice)):
            message = f"read_as has {unknown.pop()!r}; choose from {', '.join(get_args(Choice))}."
            raise dg.Failure(message, allow_retries=False)
        found = {}
        for name in {*self.read_as, *self.replaces, *self.speaks_for}:
            reading, days = self.read_as.get(name), None
            if name in self.speaks_for:
                with suppress(ValueError):
                    first, last = map(date.fromisoformat, self.speaks_for[name])
                    days = (first, last) if first <= last and reading in (None, "correction") else None
                if not days:
                    message = f"speaks_for needs a first and a last day for {name}, which is read as a correction."
                    raise dg.Failure(message, allow_retries=False)
            found[name] = Declared(
                cast(Choice | None, "correction" if days else reading), tuple(self.replaces.get(name, ())), days
            )
        return found

    def settings(self) -> Settings:
        return load_settings()

    def graph(self, settings: Settings) -> Graph:
        """What a `table_asset` may read."""
        return Graph({}, {}, {})

    def publish_reports(self, store: Store, just_run: Collection[str]) -> None:
        """Called when these pipelines have been built."""


class Warehouse(dg.IOManager):
    """One run's way into the store."""

    def __init__(self, config: WarehouseIOManager, store: Store) -> None:
        self.config, self.store, self.workers = config, store, Workers()
        self.previewed: set[str] = set()
        """In a dry run, the pipelines that an earlier op has dealt with."""

    def execution(self, context: dg.AssetExecutionContext, graph: Graph, pipeline: Pipeline, run: Run) -> Execution:
        config, self.workers = self.config, Workers()
        if others := config.undo.keys() - {node.name.removesuffix("_assets") for node in context.job_def.nodes}:
            raise dg.Failure(f"undo names {min(others)}, which is no pipeline of this run.", allow_retries=False)
        if pipeline.name in config.undo and not config.receive:
            raise dg.Failure(UNDO_NEEDS_RAW, allow_retries=False)
        handover = Handover(
            first=run.days[0] if run.days else None,
            last=run.days[-1] if run.days else None,
            choices=config.declared(),
            allow_empty=config.allow_empty,
            asks_server=config.download and not config.undo,
            undo=config.undo.get(pipeline.name),
        )
        if handover.choices:
            self._require_named_files(context, graph, handover)
        options = Options(config.only_stale, config.allow_empty, config.download)
        own = handover if config.receive else None
        return Execution(graph, self.store, pipeline, run, options, context.run.run_id, own, self.workers)

    def _require_named_files(self, context: dg.AssetExecutionContext, graph: Graph, handover: Handover) -> None:
        selected = run_selection(context) if self.config.receive else set()
        steps = [step for step in graph.steps if asset_key(step.main) in selected]
        readers = (each for each in graph.pipelines.values() if each.takes_files_for(steps))
        with as_failure():
            choices = replace(handover, undo=None)
            ignored = set(handover.choices).intersection(
                *(ignored_choices(each, self.store, choices) for each in readers)
            )
        if ignored:
            message = f"{min(ignored)} is no new or held file of the raw assets and days that are selected."
            raise dg.Failure(f"{message} The job {SETTLE_JOB} takes any delivery.", allow_retries=False)

    def require_files(self, context: dg.AssetExecutionContext, execution: Execution) -> None:
        """A command that names only one pipeline fails if that has no files. The UI would show this as red days."""
        is_command = self.config.receive and not context.run.remote_job_origin and len(context.job_def.nodes) == 1
        reads_days = execution.pipeline.source and execution.loads_files
        has_nothing = reads_days and not any(each.stored and each.days for each in execution.outcomes)
        if is_command and has_nothing and not (self.config.undo or execution.failures):
            folder = self.store.settings.landing(execution.pipeline.name)
            raise CityFlowError(f"There is nothing to load: put files in {folder}.")

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """All rows are stored here: a month of a declared table, or the DataFrame of any other asset."""
        if isinstance(obj, Load):
            obj.write()
            return
        name = table_name(context.asset_key, context.definition_metadata)
        if name.startswith(("meta.", f"{STORAGE}.")) or name in DECLARED_TABLES:
            raise dg.Failure(f"{name} is one of CityFlow's own tables; give the asset another key.")
        if self.config.dry_run:
            raise dg.Failure(f"A dry run cannot include {name}, since Dagster would record it as materialized.")
        if not is_frame(obj):
            raise dg.Failure(f"{name} needs a DataFrame or an Arrow table, not {type(obj).__name__}.")
        partitions = _partitions(context, context.definition_metadata)
        write = partial(write_frame, self.store, name, obj, partitions, context.run_id)
        with as_failure(f"{name} cannot be written: "):
            count = retry_on_conflict(
                partial(write, asset_key=context.asset_key.path, allow_empty=self.config.allow_empty)
            )
        counted = "dagster/row_count" if partitions is WHOLE_TABLE else "rows_written"
        context.add_output_metadata({"dagster/table_name": name, counted: count})

    def load_input(self, context: dg.InputContext) -> object:
        """The partitions being built, as the annotation asks: a DataFrame, an Arrow table, or a `Query`."""
        import pandas as pd
        import pyarrow as pa

        upstream = context.upstream_output.definition_metadata if context.upstream_output else {}
        name, wanted = table_name(context.asset_key, upstream), context.dagster_type.typing_type
        if table := DECLARED_TABLES.get(name):
            if wanted is Query:
                # The writer binds the alias to one month's rows at a time.
                return Query(f"select * from {table.alias}")
            keys = context.asset_partition_keys if context.has_asset_partitions else []
            days = tuple(sorted(map(date.fromisoformat, keys)))
            pruned = [day for day in self.store.ledger([table]).pruned(table) if day in days or not days]
            reader = context.op_def.name.replace("__", ".")
            if pruned and reader not in self.store.settings.allow_partial:
                message = f"{name} is pruned for {describe_days(pruned)}. {CONSENT.format(reader)}."
                raise dg.Failure(message, allow_retries=False)
            rows = Batch(days).rows(table)
            if table.stored_once and self.store.exists():
                self.store.declare([table])  # An earlier release may not have stored all its columns.
        else:
            scope = _partitions(context, upstream).condition
            rows = Query(f"select * from {quoted_table(name)} where {scope.sql}", **scope.bindings)
        columns = ", ".join(map(quoted, (context.definition_metadata or {}).get("columns", ()))) or "*"
        with as_failure(f"{name} cannot be read: "), self.store.read() as db:
            found = Query(f"select {columns} from wanted", wanted=rows).to_arrow(db)
        # Arrow-backed columns keep decimals exact, and whole numbers whole among nulls.
        return found if wanted is pa.Table else found.to_pandas(types_mapper=pd.ArrowDtype)


def table_name(key: dg.AssetKey, metadata: Mapping[str, Any]) -> str:
    """As in dagster-duckdb: the `schema` metadata, or else the key's last part but one, or else `public`."""
    *prefix, table = key.path
    return f"{metadata.get('schema') or (prefix[-1] if prefix else 'public')}.{table}".lower()


def _partitions(context: dg.InputContext | dg.OutputContext, metadata: Mapping[str, Any]) -> Partitions:
    """The partitions at hand in SQL, from the `partition_expr` metadata."""
    if not context.has_asset_partitions:
        return WHOLE_TABLE
    definition, keys, expression = (
        context.asset_partitions_def,
        context.asset_partition_keys,
        metadata.get("partition_expr"),
    )
    dimensions: list[Any] = [(expression, definition, keys)]
    if isinstance(definition, dg.MultiPartitionsDefinition):
        split = [definition.get_partition_key_from_str(key).keys_by_dimension for key in keys]
        dimensions = [
            ((expression or {}).get(each.name), each.partitions_def, [key[each.name] for key in split])
            for each in definition.partitions_defs
        ]
    conditions, names, joins, values = [], [], [], dict[str, Any]()
    for index, (column, partitions, chosen) in enumerate(dimensions):
        if not column:
            raise dg.Failure(f'{context.asset_key.to_user_string()} needs metadata={{"partition_expr": "its column"}}.')
        if isinstance(partitions, dg.TimeWindowPartitionsDefinition) and chosen:
            windows = {key: partitions.time_window_for_partition_key(key) for key in dict.fromkeys(chosen)}
            starts = [window.start.replace(tzinfo=None) for window in windows.values()]
            end = max(window.end for window in windows.values()).replace(tzinfo=None)
            # A time with a zone counts in the partitions' zone. Any other, and a date, counts as it is written.
            in_zone = f"timezone($zone_{index}, ({column})::timestamptz)"
            time = f"if(typeof({column}) = typeof(now()), {in_zone}, ({column})::timestamp)"
            conditions.append(f"{time} >= $start_{index} and {time} < $end_{index}")
            window = f"select unnest($keys_{index}) as key_{index}, unnest($starts_{index}) as start_{index}"
            joins.append(f"asof join ({window}) on {time} >= start_{index}")
            names.append(f"key_{index}")
            values |= {f"zone_{index}": partitions.timezone, f"start_{index}": min(starts), f"end_{index}": end}
            values |= {f"keys_{index}": list(windows), f"starts_{index}": starts}
        else:
            conditions.append(f"list_contains($keys_{index}::varchar[], ({column})::varchar)")
            names.append(f"({column})")
            values[f"keys_{index}"] = list(map(str, chosen))
    present = f"select distinct concat_ws('|', {', '.join(names)}) from scoped {' '.join(joins)}"
    return Partitions(Query(" and ".join(conditions), **values), Query(present, **values))


@contextmanager
def as_failure(subject: str = "") -> Iterator[None]:
    try:
        yield
    except CityFlowError as error:
        raise dg.Failure(without_values(str(error)), allow_retries=False) from None
    except duckdb.Error as error:
        raise dg.Failure(subject + without_values(first_line(error))) from None
