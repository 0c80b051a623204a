"""Carries out `cityflow run`: plans, then executes the same Dagster jobs as every other interface."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

import click

from cityflow_assets.cli.console import printable_lines
from cityflow_assets.cli.summary import print_summary
from cityflow_assets.days import describe_days
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.errors import CityFlowError
from cityflow_assets.log import log
from cityflow_assets.publish.publish import publish
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import Landing
from cityflow_assets.startup import import_dagster
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.planner import Planner, Run, require_partitions
from cityflow_assets.warehouse.steps import Choice, Handover, Pipeline, Step


def run_pipeline(
    settings: Settings,
    name: str,
    files: Sequence[Path] = (),
    first: date | None = None,
    last: date | None = None,
    *,
    choice: Choice | None = None,
    full_refresh: bool = False,
    allow_empty: bool = False,
) -> bool:
    """Returns whether every requested day is stored and has passed its blocking checks."""
    handover = hand_over(files, first, last, choice, full_refresh=full_refresh, allow_empty=allow_empty)
    planner, days, unsettled = land_and_plan(settings, name, handover)
    errors = _build(planner, days, full_refresh=full_refresh, allow_empty=allow_empty)
    errors = _each_once([*errors, *unsettled])
    for message in errors:
        click.secho(f"Error: {printable_lines(message)}", err=True, fg="red")
    return not errors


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


def land_and_plan(settings: Settings, name: str, handover: Handover) -> tuple[Planner, list[date], list[str]]:
    """Returns a planner, the requested days, and why some files were refused or held."""
    declared, store = pipelines(settings), open_store(settings)
    if not (pipeline := declared.get(name)):
        raise CityFlowError(f"There is no pipeline {name!r}; choose from {', '.join(declared)}.")
    if settings.lake.shared_landing:
        store.exists()  # Refuses a lake that has gone missing, before a file is landed in its place.
    with _getting_ahead(pipeline.source.chores(store, handover) if pipeline.source else ()):
        receipt = pipeline.receive(store, handover)
    planner = Planner(pipeline, store)
    days = planner.days(handover.first, handover.last)
    unsettled = pipeline.unsettled(store, planner.ledger, days if handover.first or handover.last else ())
    if receipt.holds_changed:
        _report_holds(settings, pipeline, unsettled.held)
    errors = _each_once([*receipt.turned_away, *unsettled.errors])
    for message in _each_once([*errors, *unsettled.held])[len(errors) :]:
        log.warning("%s `cityflow status` says how to settle it.", message.partition("\n")[0])
    if not days:
        advice = f"give a file or --from and --to, or put files in {Landing(settings, pipeline.name).folder}"
        raise CityFlowError(printable_lines("\n".join(errors)) or f"There is nothing to load: {advice}.")
    files = handover.files
    is_all_turned_away = files and len(receipt.turned_away) == len(files) and all(map(Path.is_file, files))
    if is_all_turned_away and not planner.stale(days):
        raise CityFlowError(printable_lines("\n".join(errors)))
    return planner, days, errors


def _each_once(messages: Sequence[str]) -> list[str]:
    """A run's failure repeats what was known before it, and a hold may be told with another path to its file."""
    told: list[str] = []
    for message in messages:
        if not any(message.partition("\n")[0] in earlier for earlier in told):
            told.append(message)
    return told


@contextmanager
def _getting_ahead(chores: Sequence[Callable[[], object]]) -> Iterator[None]:
    """New files mean that there will be a run, so one core looks at them while another imports Dagster."""
    spare_core = ThreadPoolExecutor(1)
    try:
        if chores:
            # Or the thread would wait 5 ms for the interpreter after each of its many short calls.
            sys.setswitchinterval(0.0005)
            for chore in chores:
                spare_core.submit(chore)  # One that fails is tried again by the load, which reports it.
            import_dagster()
        yield
    finally:
        spare_core.shutdown(cancel_futures=True)


def _report_holds(settings: Settings, pipeline: Pipeline, held: Sequence[str]) -> None:
    import_dagster()
    from cityflow_assets.instance import open_instance
    from cityflow_assets.orchestration import holds

    with open_instance(settings.dagster_home) as instance:
        holds.report(instance, pipeline, held)


def _build(planner: Planner, days: Sequence[date], *, full_refresh: bool, allow_empty: bool) -> list[str]:
    """Prints the summary, and returns the errors."""
    pipeline, settings, before = planner.pipeline, planner.settings, planner.ledger
    config = warehouse_config(settings, full_refresh=full_refresh, allow_empty=allow_empty)
    attempted: list[Run] = []
    errors: list[str] = []
    failed: dict[Step, set[date | None]] = {}
    # One round may leave work for the next: a failed step stops its downstream assets for its good days too,
    # and a lookup that has just been downloaded makes other days stale.
    while runs := [run for run in planner.runs(days, everything=full_refresh, failed=failed) if run not in attempted]:
        earlier = planner.ledger
        failures = _execute(settings, pipeline, runs, config)
        attempted += runs
        planner.look_again()
        for run, step, message in failures:
            errors.append(message)
            tried: Sequence[date | None] = run.days if step.daily else [None]
            unchanged = (
                day for day in tried if planner.ledger.entries(step.main, day) == earlier.entries(step.main, day)
            )
            failed.setdefault(step, set()).update(unchanged)
        if not (failures or any(step.source and step.source.fetches for step in pipeline.steps)):
            break
    if not attempted:
        # The run that made the warehouse what it is may have been killed before it published.
        publish(open_store(settings), pipelines(settings).values(), just_run=[pipeline.name])
    refused = {day for days in failed.values() for day in days if day}
    print_summary(pipeline, settings, days, attempted, before, planner.ledger, refused)
    if not (errors or allow_empty):
        errors += days_without_chosen_parts(planner, days)
    return errors


def warehouse_config(settings: Settings, *, full_refresh: bool, allow_empty: bool) -> dict[str, Any]:
    """The files have been received by then."""
    taxi_types = list(settings.taxi_types)
    return {"only_stale": not full_refresh, "allow_empty": allow_empty, "taxi_types": taxi_types, "receive": False}


def days_without_chosen_parts(planner: Planner, days: Sequence[date]) -> list[str]:
    """Such days are up to date, having passed their row-count check in a load of other parts."""
    table, parts = planner.pipeline.intake.main, planner.pipeline.chosen_parts(planner.settings)
    empty = parts and set(days) & planner.ledger.days(table) - planner.ledger.days(table, parts)
    return [f"{table.name} has no {' or '.join(parts)} rows on {describe_days(empty)}."] if empty else []


def _execute(
    settings: Settings, pipeline: Pipeline, runs: Sequence[Run], config: dict[str, Any]
) -> list[tuple[Run, Step, str]]:
    """Returns the steps that failed, each with its run and its cause."""
    import_dagster()
    from cityflow_assets.definitions import defs
    from cityflow_assets.instance import open_instance
    from cityflow_assets.orchestration.assets import step_name
    from cityflow_assets.orchestration.jobs import run_arguments

    job = defs().resolve_job_def(pipeline.name)
    steps = {step_name(pipeline, step): step for step in pipeline.steps}
    failures = []
    with open_instance(settings.dagster_home) as instance:
        for run in runs:
            arguments = run_arguments(run, **config)
            arguments["run_config"]["loggers"] = {"console": {"config": {"log_level": "CRITICAL"}}}
            result = job.execute_in_process(instance=instance, raise_on_error=False, **arguments)
            events = result.get_step_failure_events()
            failures += [(run, steps[str(event.step_key)], _cause(event.step_failure_data)) for event in events]
            if not (result.success or events):
                raise CityFlowError(str(result.get_run_failure_event().message))
    return failures


def _cause(failure: Any) -> str:
    from cityflow_assets.orchestration.history import root_error, step_failure

    if failure.user_failure_data:
        return step_failure(failure).cause
    # Anything else is Ctrl-C, or a fault in code, which needs its traceback.
    if (error := root_error(failure.error)).cls_name in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
        raise KeyboardInterrupt
    return error.to_string()
