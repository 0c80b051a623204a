"""One tick of a pipeline's landing sensor or schedule: learn how the last runs ended, then launch the next."""

import time
import traceback
from contextlib import suppress
from dataclasses import replace
from datetime import date
from uuid import uuid4

import dagster as dg

from cityflow_assets.automation.backlog import Backlog, Launch, settings_digest
from cityflow_assets.automation.memory import Memory, Trouble, remembered
from cityflow_assets.days import describe_days, today
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets.errors import BadData, CityFlowError, Transient
from cityflow_assets.graph.lookups import lookup_files
from cityflow_assets.graph.publishing import publish_after_failure, publish_graph
from cityflow_assets.graph.status import describe_files
from cityflow_assets.instance.spreading import FIRST_DAY, days_of
from cityflow_assets.log import log
from cityflow_assets.orchestration.driver import run_arguments
from cityflow_assets.orchestration.history import UNFINISHED, failures
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.secrecy import without_values
from cityflow_assets.settings import Settings, load_settings
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.source import Handover
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import Store

LAUNCH_TAG = "cityflow/launch"
CREATION_SECONDS = 60
"""How long the daemon may take to create a run that was asked for."""
LONGEST_PAUSE_SECONDS = 3600
MOST_RUNS_AT_ONCE = 20
MOST_SETTLINGS = 20

Tick = list[dg.RunRequest] | dg.SkipReason
FileStates = dict[str, tuple[int, float, float]]


def tick_settings() -> Settings:
    """Read afresh, so that an edit needs no restart. A tick does not wait for an outside program: the next will do."""
    return load_settings(lock_timeout_seconds=0)


def dispatch(instance: dg.DagsterInstance, pipeline: Pipeline, scheduled_day: date | None = None) -> Tick:
    settings = tick_settings()
    with remembered(settings, pipeline.name) as memory:
        memory.scheduled_day = scheduled_day or memory.scheduled_day
        earlier = memory.trouble
        if earlier and earlier.may_pass:
            memory.trouble = None
        try:
            return _tick(instance, as_it_is_now(pipeline, settings), settings, memory)
        except Exception as error:
            # Dagster would only mark the tick as failed, and nobody is watching. The mail sensor tells of this.
            cause = str(error) if isinstance(error, CityFlowError | OSError) else f"{type(error).__name__}: {error}"
            cause = without_values(cause)
            may_pass = isinstance(error, Transient) or not isinstance(error, CityFlowError)
            since = earlier.since if earlier and earlier.cause == cause else None
            if not (since or isinstance(error, CityFlowError)):
                log.error("The tick of %s failed.\n%s", pipeline.name, traceback.format_exc())
            memory.trouble, memory.idle_reason = Trouble(cause, may_pass, since or time.time(), time.time()), cause
            if may_pass:
                memory.idle_at = ""
            return dg.SkipReason(cause)


def as_it_is_now(loaded: Pipeline, settings: Settings) -> Pipeline:
    """With the edits since Dagster loaded the definitions, which a run sees too. A new asset needs a reload."""
    now, known = load_graph(settings).pipelines.get(loaded.name), {table.name for table in loaded.tables}
    if not now:
        raise BadData(
            "\n".join(map(str, load_graph(settings).mistakes)) or f"{loaded.name} is gone; reload the definitions."
        )
    return replace(now, steps=tuple(step for step in now.steps if step.main.name in known))


def run_request(pipeline: Pipeline, launch: Launch, key: str) -> dg.RunRequest:
    parts = {pipeline.parts_setting: list(launch.parts)} if pipeline.parts_setting and launch.parts else {}
    arguments = run_arguments(
        launch.run, {"only_stale": True, "download": launch.download, "receive": launch.receive, **parts}
    )
    selection = list(map(dg.AssetKey, arguments["asset_selection"]))
    return dg.RunRequest(key, arguments["run_config"], arguments["tags"] | {LAUNCH_TAG: key}, asset_selection=selection)


def circumstances(instance: dg.DagsterInstance, store: Store, pipeline: Pipeline, files: FileStates) -> str:
    """A digest that changes with the files, the warehouse, the day, the settings, the code and the runs."""
    return digest(
        repr((_marks(files), store.last_change(), today())),
        settings_digest(store.settings),
        Landing(store.settings, pipeline.name).read(JOURNAL).decode(errors="replace"),
        *(step.code for step in pipeline.steps),
        *instance.get_run_ids(limit=1),
    )


def recently_changed(settings: Settings, files: FileStates) -> set[str]:
    now, settle = time.time(), settings.automation.settle_seconds
    return {name for name, (_, *changes) in files.items() if any(abs(now - change) < settle for change in changes)}


def _tick(instance: dg.DagsterInstance, pipeline: Pipeline, settings: Settings, memory: Memory) -> Tick:
    if is_busy(instance, pipeline):
        return dg.SkipReason("Waiting for a run to finish.")
    files = file_states(settings, pipeline)
    marks = _marks(files)
    if not _learn_endings(instance, settings, memory, disturbed=not set(memory.launched_files) <= set(marks)):
        return dg.SkipReason("Waiting for a run to be created.")
    if arriving := _arriving(pipeline, settings, memory, files):
        return dg.SkipReason(f"{describe_files(arriving)} may still be being copied.")
    waiting = [work for work in memory.failed if work.retry_at is None or work.retry_at > time.time()]
    if waiting != memory.failed:
        memory.failed, memory.idle_at = waiting, ""
    store = open_store(settings)
    state = digest(circumstances(instance, store, pipeline, files), str(memory.scheduled_day))
    if state == memory.idle_at:
        return dg.SkipReason(memory.idle_reason)
    memory.idle_at, memory.trouble = state, None
    pipeline.receive(store, Handover())
    backlog = Backlog(pipeline, settings, memory.scheduled_day)
    unsettled = backlog.unsettled()
    memory.failed = backlog.still_failing(memory.failed)
    if launches := {uuid4().hex: launch for launch in backlog.launches(memory.failed)[:MOST_RUNS_AT_ONCE]}:
        memory.launched = {key: backlog.work(launch.run) for key, launch in launches.items()}
        memory.launched_at, memory.launched_files, memory.idle_at = time.time(), marks, ""
        return [run_request(pipeline, launch, key) for key, launch in launches.items()]
    for latest in instance.get_runs(dg.RunsFilter(job_name=pipeline.name), limit=1):
        # It may have stored its days, and died or failed before it published.
        was_refused = memory.failed and failures(instance, latest)
        if not latest.is_success and store.exists():
            store.catch_up()
        if backlog.days and not (latest.is_success or was_refused) and store.exists():
            publish_graph(store, load_graph(settings))
    if errors := dict.fromkeys(
        [*unsettled.errors, *unsettled.held, *map(str, load_graph(settings).mistakes_in_the_way([pipeline.name], ()))]
    ):
        publish_after_failure(store, load_graph(settings))
        raise BadData("\n".join(errors))
    memory.idle_reason = _why_idle(pipeline, settings, memory)
    return dg.SkipReason(memory.idle_reason)


def _arriving(pipeline: Pipeline, settings: Settings, memory: Memory, files: FileStates) -> list[str]:
    """The files to wait for. A steady stream of whole files never settles, so it is waited for only so long."""
    now, settle = time.time(), settings.automation.settle_seconds
    new = recently_changed(settings, files)
    names = sorted(new.difference(pipeline.unread_files(settings))) if new else []
    if not (names and memory.arriving and set(memory.arriving) <= set(_marks(files))):
        memory.arriving_since = now if names else 0
    if now - memory.arriving_since >= MOST_SETTLINGS * settle:
        names = []
    memory.arriving = _marks({name: files[name] for name in names})
    return names


def _why_idle(pipeline: Pipeline, settings: Settings, memory: Memory) -> str:
    reasons = []
    if memory.failed:
        days = describe_days(day for work in memory.failed for day in work.days) or memory.failed[0].step
        until = "a pause is over" if all(work.retry_at for work in memory.failed) else "files, settings or code change"
        reasons.append(f"The load of {days} did not complete, and waits until {until}.")
    if unread := pipeline.unread_files(settings):
        reasons.append(f"Not read: {describe_files(unread)}.")
    return " ".join(reasons) or "Everything that is landed is loaded."


def is_busy(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    keys = set(map(asset_key, pipeline.tables_needed))
    return any(
        run.job_name == pipeline.name
        or keys & {*(run.asset_selection or ()), *(each.asset_key for each in run.asset_check_selection or ())}
        for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    )


def _learn_endings(instance: dg.DagsterInstance, settings: Settings, memory: Memory, *, disturbed: bool) -> bool:
    """Move launched work that failed to `memory.failed`. Returns False while a run is yet to be created.

    `disturbed` says that a file was rewritten since the launch. A run may then have read half of it,
    so its ending proves nothing about the files, even if they end up as they were.
    """
    found = {key: _last_attempts(instance, key) for key in memory.launched}
    if not all(found.values()) and time.time() - memory.launched_at < CREATION_SECONDS:
        return False
    # It grows even from a delay of 0, so that nothing fails at every tick for ever.
    growth = 2 ** min(memory.setbacks, 20)
    pause = min(max(settings.retry_delay_seconds * growth, growth - 1), LONGEST_PAUSE_SECONDS)
    set_back = False
    for key, record in ((key, record) for key, records in found.items() for record in records):
        # A pause counts from the run's end: with only the schedule on, that is a day ago.
        run, ended_at = record.dagster_run, record.end_time or time.time()
        days = set(days_of(run.tags))
        launched = [work for work in memory.launched[key] if not work.days or days.intersection(work.days)]
        if run.is_success:
            # Days that still look stale were built by newer code than the daemon has loaded.
            if not disturbed:
                memory.failed += [replace(work, retry_at=ended_at + LONGEST_PAUSE_SECONDS) for work in launched]
            continue
        # An unreadable file fails a run without naming an asset, and is no setback for its work.
        refusals = [each for each in failures(instance, run) if each.asset or not each.may_pass]
        for work in launched:
            failure = next(
                (each for each in refusals if each.stops(work.step, work.days) or (each.days and not each.asset)), None
            )
            if failure and not (failure.may_pass or disturbed):
                memory.failed.append(work)
            elif failure or not refusals:
                set_back = True
                # Work that was killed or disturbed goes on at once, unless that keeps happening.
                if (failure and failure.may_pass) or memory.setbacks or run.status == dg.DagsterRunStatus.CANCELED:
                    memory.failed.append(replace(work, retry_at=ended_at + pause))
    if found:
        memory.launched, memory.launched_files = {}, []
        memory.setbacks = memory.setbacks + 1 if set_back else 0
    return True


def _last_attempts(instance: dg.DagsterInstance, key: str) -> list[dg.RunRecord]:
    """A cluster makes a run for each month of a launch, and retries those whose worker died."""
    records = instance.get_run_records(dg.RunsFilter(tags={LAUNCH_TAG: key}), ascending=True)
    return list({each.dagster_run.tags.get(FIRST_DAY): each for each in records}.values())


def file_states(settings: Settings, pipeline: Pipeline) -> FileStates:
    states = {}
    lookups = [LandedFile(file.name, file.parent, settings.cache) for file in lookup_files(settings.home / "lookups")]
    for file in lookups if pipeline.name == "lookups" else Landing(settings, pipeline.name).files():
        with suppress(FileNotFoundError):
            states[file.name] = file.state
    return states


def _marks(files: FileStates) -> list[str]:
    """A short text for each file, which changes when the file does."""
    return [digest(ascii(each)) for each in files.items()]
