"""One tick of a pipeline's landing sensor or schedule: learn how the last runs ended, then launch the next."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from uuid import uuid4

import dagster as dg

from cityflow_assets.automation.backlog import Backlog, Launch
from cityflow_assets.automation.history import UNFINISHED, failures
from cityflow_assets.automation.mail import send_if_wanted
from cityflow_assets.automation.memory import Memory, remembered
from cityflow_assets.days import describe_days, today
from cityflow_assets.defs.jobs import run_arguments
from cityflow_assets.errors import BadData, CityFlowError, Transient
from cityflow_assets.publish.publish import publish
from cityflow_assets.settings import Settings, load_settings
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.metadata import asset_key
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import open_store

LAUNCH_TAG = "cityflow/launch"
CREATION_SECONDS = 60
"""How long the daemon may take to create a run that was asked for."""
LONGEST_PAUSE_SECONDS = 3600
MOST_RUNS_AT_ONCE = 20

Tick = list[dg.RunRequest] | dg.SkipReason


def tick_settings() -> Settings:
    """Read afresh, so that an edit needs no restart. A tick does not wait for an outside program: the next will do."""
    return load_settings(lock_timeout_seconds=0)


def dispatch(instance: dg.DagsterInstance, pipeline: Pipeline, scheduled_day: date | None = None) -> Tick:
    settings = tick_settings()
    with remembered(settings, pipeline.name) as memory:
        memory.scheduled_day = scheduled_day or memory.scheduled_day
        if _is_busy(instance, pipeline) or not _learn_endings(instance, settings, memory):
            return dg.SkipReason("Waiting for a run to finish.")
        files = _file_states(Landing(settings, pipeline.name).files())
        for name, (_, *changes) in files.items():
            if any(abs(time.time() - change) < settings.automation.settle_seconds for change in changes):
                return dg.SkipReason(f"{name} may still be being copied.")
        waiting = [work for work in memory.failed if work.retry_at is None or work.retry_at > time.time()]
        if waiting != memory.failed:
            memory.failed, memory.idle_at = waiting, ""
        circumstances = digest(
            repr((files, open_store(settings).last_change(), today(), memory.scheduled_day)),
            settings.model_dump_json(),
            *(step.code for step in pipeline.steps),
            *instance.get_run_ids(limit=1),
        )
        if circumstances != memory.idle_at:
            try:
                if requests := _plan(instance, pipeline, settings, memory):
                    memory.idle_at = ""
                    return requests
            except Transient as error:
                return dg.SkipReason(str(error))
            except CityFlowError as error:
                # No run is launched, so no failed run will tell of this.
                if memory.last_cause != str(error):
                    send_if_wanted(settings.mail, "failure", f"{pipeline.name} cannot be loaded", f"Cause: {error}")
                memory.idle_reason = memory.last_cause = str(error)
            memory.idle_at = circumstances
        return dg.SkipReason(memory.idle_reason)


def run_request(pipeline: Pipeline, launch: Launch, key: str) -> dg.RunRequest:
    parts = {pipeline.parts_setting: list(launch.parts)} if pipeline.parts_setting and launch.parts else {}
    arguments = run_arguments(launch.run, only_stale=True, download=launch.download, **parts)
    arguments["tags"][LAUNCH_TAG] = key
    # The event log has it all; the daemon's own output need not grow with every run.
    arguments["run_config"]["loggers"] = {"console": {"config": {"log_level": "ERROR"}}}
    return dg.RunRequest(run_key=key, **arguments)


def _plan(instance: dg.DagsterInstance, pipeline: Pipeline, settings: Settings, memory: Memory) -> list[dg.RunRequest]:
    backlog = Backlog(pipeline, settings, memory.scheduled_day)
    memory.failed = backlog.still_failing(memory.failed)
    launches = {uuid4().hex: launch for launch in backlog.launches(memory.failed)[:MOST_RUNS_AT_ONCE]}
    memory.launched = {key: backlog.work(launch.run) for key, launch in launches.items()}
    memory.launched_at = time.time()
    if not launches:
        if errors := backlog.unreadable_files():
            raise BadData(errors)
        memory.last_cause = ""
    memory.idle_reason = "Everything that is landed is loaded."
    if memory.failed:
        days = describe_days(day for work in memory.failed for day in work.days) or memory.failed[0].step
        until = "a pause is over" if all(work.retry_at for work in memory.failed) else "files, settings or code change"
        memory.idle_reason = f"The load of {days} did not complete, and waits until {until}."
    elif not launches and backlog.days:
        latest = instance.get_runs(dg.RunsFilter(job_name=pipeline.name), limit=1)
        if latest and not latest[0].is_success:  # It may have stored everything, and died before it published.
            publish(open_store(settings))
    return [run_request(pipeline, launch, key) for key, launch in launches.items()]


def _is_busy(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    keys = set(map(asset_key, pipeline.tables_needed))
    return any(
        run.job_name == pipeline.name or keys & (run.asset_selection or set())
        for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    )


def _learn_endings(instance: dg.DagsterInstance, settings: Settings, memory: Memory) -> bool:
    """Move launched work that failed to `memory.failed`. Returns False while a run is yet to be created."""
    runs = {key: instance.get_runs(dg.RunsFilter(tags={LAUNCH_TAG: key}), limit=1) for key in memory.launched}
    if not all(runs.values()) and time.time() - memory.launched_at < CREATION_SECONDS:
        return False
    pause = min(settings.retry_delay_seconds * 2 ** min(memory.setbacks, 20), LONGEST_PAUSE_SECONDS)
    set_back = False
    for key, run in ((key, run) for key, found in runs.items() for run in found):
        if run.is_success:
            # Days that still look stale were built by newer code than the daemon has loaded.
            memory.failed += [
                replace(work, retry_at=time.time() + LONGEST_PAUSE_SECONDS) for work in memory.launched[key]
            ]
            continue
        failed_steps = {each.asset.replace("/", "."): each for each in failures(instance, run) if each.asset}
        memory.last_cause = next((each.cause for each in failed_steps.values()), "")
        for work in memory.launched[key]:
            failure = failed_steps.get(work.step)
            if failure and not failure.may_pass:
                memory.failed.append(work)
            elif failure or not failed_steps:
                set_back = True
                # Work that was killed goes on at once, unless that keeps happening.
                if failure or memory.setbacks or run.status == dg.DagsterRunStatus.CANCELED:
                    memory.failed.append(replace(work, retry_at=time.time() + pause))
    if runs:
        memory.launched, memory.setbacks = {}, memory.setbacks + 1 if set_back else 0
    return True


def _file_states(files: Iterable[LandedFile]) -> dict[str, tuple[int, float, float]]:
    states = {}
    for file in files:
        with suppress(FileNotFoundError):
            states[file.name] = file.state
    return states
