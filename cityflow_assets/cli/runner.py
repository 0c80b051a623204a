"""Carries out `cityflow run`: applies the plan through the Dagster jobs of every other interface, and publishes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import click

from cityflow_assets.cli.console import print_errors
from cityflow_assets.cli.options import open_folder
from cityflow_assets.cli.summary import nothing_to_do, print_turn, turn_lines
from cityflow_assets.core.days import require_partitions
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Choice, Handover
from cityflow_assets.core.startup import import_dagster
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.defs.registry import apply_for
from cityflow_assets.engine.apply import Executor
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.engine.runs import Failure, Options, Run
from cityflow_assets.explain.dry_run import rehearse
from cityflow_assets.explain.preview import Preview
from cityflow_assets.graph.graph import Graph
from cityflow_assets.orchestration.launch import TOLD_IN_FULL, command_config, run_arguments
from cityflow_assets.publish.publish import publish_after_run
from cityflow_assets.store.base import Store
from cityflow_assets.store.draft import drafts_folder, open_draft
from cityflow_assets.store.work_folder import remove_abandoned

WORD_ALONE = re.compile(r"(?<![^\s,(+])(?<!\+\+)[\w./]+(?![^\s,)+]|\+\+)")
"""In a selection, one that is no part of a filter such as `group:trips`, nor of the older forms `a*` and `a++`."""


@dataclass(frozen=True)
class Order:
    """What a command asks to be built: a pipeline with what depends on it, or else everything."""

    pipeline: str | None = None
    files: Sequence[Path] = ()
    first: date | None = None
    last: date | None = None
    taxi_types: str | None = None
    choice: Choice | None = None
    replaces: Sequence[int] = ()
    full_refresh: bool = False
    allow_empty: bool = False
    undo: int | None = None
    select: str | None = None

    def __post_init__(self) -> None:
        require_partitions(self.first, self.last)
        if self.replaces and self.choice == "mistake":
            raise CityFlowError("A file cannot be a mistake and replace others.")

    def open_folder(self) -> tuple[Store, Graph]:
        return open_folder(**({"taxi_types": self.taxi_types} if self.taxi_types else {}))

    def options(self, graph: Graph, settings: Settings) -> dict[str, Any]:
        """Those of an `Apply`."""
        selected = None if self.select is None else _selected(graph, settings, self.select)
        return {"full_refresh": self.full_refresh, "selected": selected}

    @property
    def handover(self) -> Handover:
        return Handover(
            self.files,
            self.first,
            self.last,
            filing_day=self.first,
            choice=self.choice,
            allow_empty=self.allow_empty,
            asks_server=bool(self.first or self.last or self.full_refresh),
            undo=self.undo,
            replaces=tuple(dict.fromkeys(self.replaces)),
        )


def _selected(graph: Graph, settings: Settings, selection: str) -> set[str]:
    """A list of names or keys is read here, so that a run with nothing to do still needs no Dagster."""
    keys = {table.name: table.name.replace(".", "/") for step in graph.steps for table in step.assets}
    # Every other command names a table as SQL does, and dbt names a model alone.
    named = {each: name for name, key in keys.items() for each in (key, name, name.removeprefix("reports."))}
    if named.keys() >= (listed := {each.strip() for each in selection.split(",")}):
        return {named[each] for each in listed}
    import_dagster()
    from cityflow_assets.definitions import selected_tables

    # With `key:`, a + reaches all the way, as in dbt and the UI. After a bare key it would reach one step.
    spelled = WORD_ALONE.sub(lambda word: f'key:"{keys[named[word[0]]]}"' if word[0] in named else word[0], selection)
    if not (names := selected_tables(graph, settings, spelled).intersection(keys)):
        raise CityFlowError(f"--select {selection} picks nothing that CityFlow builds. Dagster runs Python assets.")
    return names


def run_pipeline(order: Order) -> bool:
    """Returns whether every requested day is stored and has passed its blocking checks."""
    print_errors(errors := build(order, execute_in_dagster))
    return not errors


def build(order: Order, execute: Executor, *, at_once: bool = False) -> list[str]:
    """Takes in the files, builds and publishes. Returns the errors."""
    store, graph = order.open_folder()
    settings = store.settings
    if settings.lake.shared_landing:
        store.exists()  # Refuses a lake that has gone missing, before a file is landed in its place.
    remove_abandoned(drafts_folder(settings))
    with store.read_session():
        try:
            # New files mean that there will be a run, which here needs Dagster.
            handover = replace(order.handover, meanwhile=None if at_once else import_dagster)
            apply = apply_for(
                graph, store, execute, order.pipeline, handover, at_once=at_once, **order.options(graph, settings)
            )
            graph = apply.graph
            for turn in apply.turns():
                print_turn(store, turn)
        except CityFlowError:
            with suppress(CityFlowError):  # The page tells of the failure, which is the one to report.
                publish_after_run(store, graph)
            raise
        if not apply.has_run:
            click.echo(nothing_to_do(apply))
        try:
            # Also after no run, since the one that made the warehouse what it is may have been killed before this.
            publish_after_run(store, graph, [turn.pipeline.name for turn in apply.ended])
        except CityFlowError as error:
            return [*apply.errors, str(error)]
    return apply.errors


def preview(order: Order) -> Preview:
    """What `build` would do."""
    store, graph = order.open_folder()
    with open_draft(store, graph.tables.values()) as draft:
        apply = apply_for(
            graph, draft, execute_directly, order.pipeline, order.handover, **order.options(graph, store.settings)
        )
        found = rehearse(apply, lambda turn: turn_lines(draft, turn, "would build"))
        is_idle = not apply.has_run and (apply.ended or not found.errors)
        return replace(found, notes=[*found.notes, nothing_to_do(apply)]) if is_idle else found


def execute_in_dagster(
    graph: Graph, store: Store, pipeline: Pipeline, options: Options, runs: Sequence[Run]
) -> Iterator[tuple[Run, list[Failure]]]:
    """An `Executor`, in this process and on the data folder's instance."""
    import_dagster()
    from dagster import AssetKey

    from cityflow_assets.definitions import definitions_of
    from cityflow_assets.instance import open_instance
    from cityflow_assets.orchestration.history import root_error

    job = definitions_of(graph, [pipeline], store.settings).resolve_job_def(pipeline.name)
    with open_instance(store.settings.dagster_home) as instance:
        for run in runs:
            arguments = run_arguments(run, command_config(options, store.settings), "CRITICAL")
            arguments["asset_selection"] = list(map(AssetKey, arguments["asset_selection"]))
            TOLD_IN_FULL.set(failures := list[Failure]())
            result = job.execute_in_process(instance=instance, raise_on_error=False, **arguments)
            for error in (root_error(event.step_failure_data.error) for event in result.get_step_failure_events()):
                if error.cls_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
                    raise KeyboardInterrupt
                failures += [] if failures else [Failure(error.to_string(), may_pass=True)]
            if not (result.success or failures):
                raise CityFlowError(str(result.get_run_failure_event().message))
            yield run, failures
