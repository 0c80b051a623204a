"""Carries out `cityflow run`: plans, then executes the same Dagster jobs as every other interface."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import click

from cityflow_assets.cli.console import printable_lines
from cityflow_assets.cli.summary import print_summary
from cityflow_assets.days import describe_days
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.errors import CityFlowError
from cityflow_assets.log import log
from cityflow_assets.orchestration.driver import Driver, Failure, run_arguments
from cityflow_assets.publish.publish import publish
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import Landing
from cityflow_assets.startup import import_dagster
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.planner import Planner, Run, require_partitions
from cityflow_assets.warehouse.steps import Choice, Handover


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
    driver, before = Driver(planner, days, everything=full_refresh), planner.ledger
    config = warehouse_config(settings, full_refresh=full_refresh, allow_empty=allow_empty)
    driver.drive(partial(_execute_here, settings, name, config))
    if not driver.attempted:
        # The run that made the warehouse what it is may have been killed before it published.
        publish(planner.store, pipelines(settings).values(), just_run=[name])
    print_summary(driver, before)
    errors = errors_of(driver, unsettled, allow_empty=allow_empty)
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
    errors = _each_once([*receipt.turned_away, *unsettled.errors])
    for message in _each_once([*errors, *unsettled.held])[len(errors) :]:
        log.warning("%s `cityflow status` says how to settle it.", message.partition("\n")[0])
    if not days:
        raise CityFlowError(printable_lines("\n".join(errors)) or _nothing_to_load(planner))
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
        for chore in chores:
            spare_core.submit(chore)  # One that fails is tried again by the load, which reports it.
        if chores:
            import_dagster()
        yield
    finally:
        spare_core.shutdown(cancel_futures=True)


def warehouse_config(settings: Settings, *, full_refresh: bool, allow_empty: bool) -> dict[str, Any]:
    """The files have been received by then."""
    taxi_types = list(settings.taxi_types)
    return {"only_stale": not full_refresh, "allow_empty": allow_empty, "taxi_types": taxi_types, "receive": False}


def errors_of(driver: Driver, unsettled: Sequence[str], *, allow_empty: bool) -> list[str]:
    """Why not every requested day is stored."""
    planner, errors = driver.planner, [each.cause for each in driver.failures]
    table, parts = planner.pipeline.intake.main, planner.pipeline.chosen_parts(planner.settings)
    if not (errors or unsettled or planner.ledger.entries(table, driver.days[0])):
        errors.append(_nothing_to_load(planner))
    # Such days are up to date, having passed their row-count check in a load of other parts.
    empty = parts and set(driver.days) & planner.ledger.days(table) - planner.ledger.days(table, parts)
    if empty and not (errors or allow_empty):
        errors.append(f"{table.name} has no {' or '.join(parts)} rows on {describe_days(empty)}.")
    return _each_once([*errors, *unsettled])


def _nothing_to_load(planner: Planner) -> str:
    folder = Landing(planner.settings, planner.pipeline.name).folder
    return f"There is nothing to load: give a file, or put files in {folder}. Downloads need --from and --to."


def _execute_here(
    settings: Settings, job_name: str, config: dict[str, Any], runs: Sequence[Run]
) -> Iterator[tuple[Run, list[Failure]]]:
    import_dagster()
    from dagster import AssetKey

    from cityflow_assets.definitions import defs
    from cityflow_assets.instance import open_instance
    from cityflow_assets.orchestration.history import root_error, step_failures

    job = defs().resolve_job_def(job_name)
    with open_instance(settings.dagster_home) as instance:
        for run in runs:
            arguments = run_arguments(run, config, "CRITICAL")
            arguments["asset_selection"] = list(map(AssetKey, arguments["asset_selection"]))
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
            yield run, failures
