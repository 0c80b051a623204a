"""Carries out `cityflow run`: plans, then executes the same Dagster jobs as every other interface."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.changes.draft import drafts_folder, open_draft
from cityflow_assets.changes.preview import Preview
from cityflow_assets.changes.totals import Totals
from cityflow_assets.cli.console import print_errors, printable_lines
from cityflow_assets.cli.summary import DrySummary, Summary
from cityflow_assets.days import describe_days
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.errors import CityFlowError
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.publishing import publish_after_failure, publish_graph
from cityflow_assets.log import log
from cityflow_assets.orchestration.driver import TOLD_IN_FULL, Driver, Executor, Failure, run_arguments
from cityflow_assets.orchestration.dry_run import DryRun
from cityflow_assets.orchestration.graph_driver import GraphDriver
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import Landing
from cityflow_assets.startup import import_dagster
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.planner import Planner, Run, require_partitions
from cityflow_assets.warehouse.source import Choice, Handover
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.work_folder import remove_abandoned

CHORES_AT_ONCE = 3
"""More than two cores, since each also waits for the disk."""

Execute = Callable[[Pipeline, dict[str, Any], Sequence[Run]], Iterator[tuple[Run, list[Failure]]]]
"""Executes runs of a pipeline, with a config of the warehouse."""


def run_pipeline(
    settings: Settings,
    name: str | None,
    files: Sequence[Path] = (),
    first: date | None = None,
    last: date | None = None,
    *,
    choice: Choice | None = None,
    full_refresh: bool = False,
    allow_empty: bool = False,
    undo: int | None = None,
) -> bool:
    """Returns whether every requested day is stored and has passed its blocking checks."""
    handover = hand_over(files, first, last, choice, full_refresh=full_refresh, allow_empty=allow_empty)
    handover = replace(handover, undo=undo)
    errors = build(settings, name, handover, partial(_execute_here, settings), full_refresh=full_refresh)
    print_errors(errors)
    return not errors


def build(
    settings: Settings,
    name: str | None,
    handover: Handover,
    execute: Execute,
    *,
    full_refresh: bool,
    at_once: bool = False,
) -> list[str]:
    """Takes in the files, and builds a pipeline with what depends on it, or else everything. Returns the errors."""
    graph, store = load_graph(settings), open_store(settings)
    if settings.lake.shared_landing:
        store.exists()  # Refuses a lake that has gone missing, before a file is landed in its place.
    remove_abandoned(drafts_folder(settings))

    def publish(names: Collection[str]) -> None:
        store.catch_up()
        publish_graph(store, graph, just_run=names)

    summary = Summary(Totals(store, graph))
    try:
        with store.read_session():
            return _build(
                graph, store, name, handover, execute, publish, summary, full_refresh=full_refresh, at_once=at_once
            )
    except CityFlowError:
        publish_after_failure(store, graph)
        raise


def preview(settings: Settings, name: str | None, handover: Handover, *, full_refresh: bool) -> Preview:
    """What `build` would do."""
    graph = load_graph(settings)
    with open_draft(open_store(settings), graph.tables.values()) as draft:
        dry_run = DryRun(draft, graph)
        summary = DrySummary(dry_run.totals)
        with dry_run.listening():
            try:
                errors = _build(
                    graph, draft, name, handover, dry_run.execute, dry_run.publish, summary, full_refresh=full_refresh
                )
            except (CityFlowError, OSError) as error:
                errors = [str(error)]
            return dry_run.preview(errors, summary.lines)


def _build(
    graph: Graph,
    store: Store,
    name: str | None,
    handover: Handover,
    execute: Execute,
    publish: Callable[[Collection[str]], None],
    summary: Summary,
    *,
    full_refresh: bool,
    at_once: bool = False,
) -> list[str]:
    target = find_pipeline(graph, name) if name else None
    if not (target and target.source) and (handover.files or handover.choice):
        raise CityFlowError(f"{name or 'A run of everything'} takes no FILE and no --as.")
    days, unsettled = _land(target, store, handover, runs_here=not at_once) if target and target.source else ([], [])

    def days_of(planner: Planner) -> Sequence[date]:
        within = (
            day for day in days or planner.days() if (handover.first or date.min) <= day <= (handover.last or date.max)
        )
        return list(within)

    def executor(pipeline: Pipeline, everything: bool) -> Executor:
        options = {"only_stale": not everything, "allow_empty": handover.allow_empty, "receive": False}

        def execute_runs(runs: Sequence[Run]) -> Iterator[tuple[Run, list[Failure]]]:
            summary.totals.note(runs)
            return execute(pipeline, options | {"taxi_types": list(store.settings.taxi_types)}, runs)

        return execute_runs

    driver, errors, has_run = GraphDriver(graph, store, executor, at_once), [], False
    for turn in driver.drive(target, days_of, everything=full_refresh):
        has_run |= bool(turn.attempted)
        summary.tell(turn)
        errors += [each.cause for each in turn.failures]
        if target and target.source and target.intake in turn.planner.steps and not (turn.failures or unsettled):
            errors += [] if handover.undo else _days_not_stored(turn, allow_empty=handover.allow_empty)
        if at_once and not turn.failures and turn.planner.stale(turn.days):
            errors.append(
                "Some days are still stale: give the workers this machine's lake, settings, files and release."
            )
    if (at_once or not has_run) and store.exists():
        # Workers do not publish, and the run that made the warehouse what it is may have been killed before it did.
        publish([name] if name else graph.pipelines)
    if not has_run:
        summary.tell_nothing_to_do(name or "cityflow", days)
    errors = _each_once([*errors, *unsettled, *driver.errors])
    for mistake in (each for each in graph.mistakes if str(each) not in errors):
        log.warning("%s", mistake)
    return errors


def find_pipeline(graph: Graph, name: str) -> Pipeline:
    if name in graph.pipelines:
        return graph.pipelines[name]
    unknown = f"There is no pipeline {name!r}; choose from {', '.join(graph.pipelines)}."
    raise CityFlowError("\n".join(map(str, graph.mistakes_in_the_way([name], ()))) or unknown)


def hand_over(
    files: Sequence[Path],
    first: date | None,
    last: date | None,
    choice: Choice | None,
    *,
    full_refresh: bool,
    allow_empty: bool,
) -> Handover:
    require_partitions(first, last)
    asks_server = bool(first or last or full_refresh)
    return Handover(files, first, last, first, choice, allow_empty=allow_empty, asks_server=asks_server)


def _land(pipeline: Pipeline, store: Store, handover: Handover, *, runs_here: bool) -> tuple[list[date], list[str]]:
    """Returns the requested days, and why some files were refused or held."""
    if pipeline.source and not store.settings.draft:
        _get_ahead(pipeline.source.chores(store, handover), runs_here=runs_here)
    receipt = pipeline.receive(store, handover)
    planner = Planner(pipeline, store)
    days = planner.days(handover.first, handover.last)
    unsettled = pipeline.unsettled(store, planner.ledger, days if handover.first or handover.last else ())
    errors = _each_once([*receipt.turned_away, *unsettled.errors])
    for message in _each_once([*errors, *unsettled.held])[len(errors) :]:
        log.warning("%s `cityflow status` says how to settle it.", message.partition("\n")[0])
    if not (days or handover.undo):
        raise CityFlowError(printable_lines("\n".join(errors)) or _nothing_to_load(planner))
    files = handover.files
    is_all_turned_away = files and len(receipt.turned_away) == len(files) and all(map(Path.is_file, files))
    if is_all_turned_away and not planner.stale(days):
        raise CityFlowError(printable_lines("\n".join(errors)))
    return days, errors


def _each_once(messages: Sequence[str]) -> list[str]:
    """A run's failure repeats what was known before it, and a hold may be told with another path to its file."""
    told: list[str] = []
    for message in messages:
        if not any(message.partition("\n")[0] in earlier for earlier in told):
            told.append(message)
    return told


def _get_ahead(chores: Sequence[Callable[[], object]], *, runs_here: bool) -> None:
    """New files mean that there will be a run. If it is here, they are looked at only while Dagster is imported."""
    pool = ThreadPoolExecutor(1 if runs_here else CHORES_AT_ONCE)
    try:
        pending = list(map(pool.submit, chores))  # One that fails is tried again by the load, which reports it.
        if pending and runs_here:
            import_dagster()
        else:
            wait(pending)
    finally:
        pool.shutdown(cancel_futures=True)


def _days_not_stored(driver: Driver, *, allow_empty: bool) -> list[str]:
    """Of a source whose runs have all succeeded."""
    planner = driver.planner
    table, parts = planner.pipeline.intake.main, planner.pipeline.chosen_parts(planner.settings)
    if not planner.ledger.entries(table, driver.days[0]):
        return [_nothing_to_load(planner)]
    # Such days are up to date, having passed their row-count check in a load of other parts.
    empty = parts and set(driver.days) & planner.ledger.days(table) - planner.ledger.days(table, parts)
    return (
        [f"{table.name} has no {' or '.join(parts)} rows on {describe_days(empty)}."]
        if empty and not allow_empty
        else []
    )


def _nothing_to_load(planner: Planner) -> str:
    folder = Landing(planner.settings, planner.pipeline.name).folder
    return f"There is nothing to load: give a file, or put files in {folder}. Downloads need --from and --to."


def _execute_here(
    settings: Settings, pipeline: Pipeline, config: dict[str, Any], runs: Sequence[Run]
) -> Iterator[tuple[Run, list[Failure]]]:
    import_dagster()
    from dagster import AssetKey

    from cityflow_assets.definitions import definitions_of
    from cityflow_assets.instance import open_instance
    from cityflow_assets.orchestration.history import root_error, step_failures

    job = definitions_of([pipeline], settings).resolve_job_def(pipeline.name)
    with open_instance(settings.dagster_home) as instance:
        for run in runs:
            arguments = run_arguments(run, config, "CRITICAL")
            arguments["asset_selection"] = list(map(AssetKey, arguments["asset_selection"]))
            TOLD_IN_FULL.set(in_full := [])
            result = job.execute_in_process(instance=instance, raise_on_error=False, **arguments)
            failures = []
            for data in (event.step_failure_data for event in result.get_step_failure_events()):
                error = root_error(data.error)
                if error.cls_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
                    raise KeyboardInterrupt
                # Anything that CityFlow has not raised itself is a fault in code, which needs its traceback.
                failures += (
                    step_failures(data) if data.user_failure_data else [Failure(error.to_string(), may_pass=True)]
                )
            if not (result.success or failures):
                raise CityFlowError(str(result.get_run_failure_event().message))
            yield run, in_full or failures
