"""One tick of a pipeline's landing sensor or schedule: learn how the last runs ended, then launch the next."""

import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, date, datetime
from functools import partial
from uuid import uuid4

import dagster as dg

from cityflow_assets.automation.backlog import Backlog, Launch, settings_digest
from cityflow_assets.automation.memory import Memory, Trouble, remembered
from cityflow_assets.core.days import ONE_DAY, describe_days, today
from cityflow_assets.core.errors import BadData, CityFlowError, Transient, in_words
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.log import log
from cityflow_assets.core.run_tags import RANGE_START
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.source import Handover, Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.journal import JOURNAL
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.plan import State
from cityflow_assets.explain.status import describe_files
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.runs import UNFINISHED
from cityflow_assets.orchestration.deliveries import SETTLE_JOB, UNDO_JOB
from cityflow_assets.orchestration.history import failures
from cityflow_assets.orchestration.launch import run_arguments
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.orchestration.records import RECORD_TAG
from cityflow_assets.publish.publish import publish_after_run
from cityflow_assets.store.base import Store
from cityflow_assets.stores import open_store

LAUNCH_TAG, RESUMES_TAG = "cityflow/launch", "cityflow/resumes"
CREATION_SECONDS = 60
"""How long the daemon may take to create a run that was asked for."""
LONGEST_PAUSE_SECONDS = 3600
MOST_RUNS_AT_ONCE = 20
MOST_SETTLINGS = 20
CANCELED = dg.DagsterRunStatus.CANCELED
NEVER = 1e18
"""As a time. JSON has no infinity."""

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
            return _tick(instance, *as_it_is_now(pipeline, settings), settings, memory)
        except Exception as error:
            # Dagster would only mark the tick as failed, and nobody is watching. The mail sensor tells of this.
            cause = without_values(in_words(error))
            may_pass = isinstance(error, Transient) or not isinstance(error, CityFlowError)
            since = earlier.since if earlier and earlier.cause == cause else None
            if not (since or isinstance(error, CityFlowError)):
                log.error("The tick of %s failed.\n%s", pipeline.name, traceback.format_exc())
            memory.trouble, memory.idle_reason = Trouble(cause, may_pass, since or time.time(), time.time()), cause
            if may_pass:
                memory.idle_at = ""
            return dg.SkipReason(cause)


def as_it_is_now(loaded: Pipeline, settings: Settings) -> tuple[Graph, list[Step]]:
    """With the edits since Dagster loaded the definitions, which a run sees too. A new asset needs a reload."""
    graph, known = load_graph(settings), {step.main.name for step in loaded.steps}
    steps = [step for step, each in graph.steps.items() if each.name == loaded.name and step.main.name in known]
    if not steps:
        raise BadData("\n".join(map(str, graph.mistakes)) or f"{loaded.name} is gone; reload the definitions.")
    return graph, steps


def run_request(pipeline: Pipeline, launch: Launch, key: str) -> dg.RunRequest:
    parts = {pipeline.parts_setting: list(launch.parts)} if pipeline.parts_setting and launch.parts else {}
    arguments = run_arguments(
        launch.run, {"only_stale": True, "download": launch.download, "receive": launch.receive, **parts}
    )
    selection = list(map(dg.AssetKey, arguments["asset_selection"]))
    tags = arguments["tags"] | {LAUNCH_TAG: key} | ({RESUMES_TAG: launch.resumes} if launch.resumes else {})
    return dg.RunRequest(key, arguments["run_config"], tags, asset_selection=selection)


def circumstances(instance: dg.DagsterInstance, store: Store, pipeline: Pipeline, files: FileStates) -> str:
    """A digest that changes with the files, the warehouse, the day, the settings, the code and the runs."""
    return digest(
        repr((_marks(files), store.last_change(), today())),
        settings_digest(store.settings),
        open_landing(store.settings, pipeline.name).read(JOURNAL).decode(errors="replace"),
        *(step.code + step.rules for step in pipeline.steps),
        *instance.get_run_ids(limit=1),
    )


def recently_changed(settings: Settings, files: FileStates) -> set[str]:
    now, settle = time.time(), settings.automation.settle_seconds
    return {name for name, (_, *changes) in files.items() if any(abs(now - change) < settle for change in changes)}


def _tick(
    instance: dg.DagsterInstance, graph: Graph, steps: Sequence[Step], settings: Settings, memory: Memory
) -> Tick:
    if is_busy(instance, pipeline := graph.steps[steps[0]]):
        return dg.SkipReason("Waiting for a run to finish.")
    if not _learn_endings(instance, settings, memory):
        return dg.SkipReason("Waiting for a run to be created.")
    files, store = file_states(settings, pipeline), open_store(settings)
    if arriving := _arriving(pipeline, settings, memory, files):
        return dg.SkipReason(f"{describe_files(arriving)} may still be being copied.")
    waits = {key: until for key, until in memory.waits.items() if until > time.time()}
    state = digest(circumstances(instance, store, pipeline, files), str(memory.scheduled_day))
    if state == memory.idle_at and waits == memory.waits:
        return dg.SkipReason(memory.idle_reason)
    memory.idle_at, memory.trouble = state, None
    if pipeline.deliveries:
        pipeline.deliveries.receive(store, Handover())
    basis = digest(settings_digest(settings), *(step.code + step.rules for step in steps))
    backlog = Backlog(graph, steps, settings, memory.scheduled_day, retries=basis != memory.basis)
    resumed = [each for run in _killed_runs(instance, pipeline) if (each := backlog.resumption(run))]
    launches, goal = (resumed[:1] or backlog.launches()[:MOST_RUNS_AT_ONCE]), digest(basis, backlog.goal)
    attempt = digest(goal, *(f"{each.run.days} {[step.main.name for step in each.run.steps]}" for each in launches))
    memory.basis, memory.waits = basis, {key: waits[key] for key in (goal, attempt) if key in waits and launches}
    if launches and not memory.waits:
        memory.launched, memory.launched_at = [uuid4().hex for _ in launches], time.time()
        memory.goal, memory.attempt, memory.idle_at = goal, attempt, ""
        return list(map(partial(run_request, pipeline), launches, memory.launched))
    unsettled = backlog.plan.unsettled.get(pipeline, Survey())
    errors = [*unsettled.errors, *unsettled.held, *map(str, graph.mistakes_in_the_way([pipeline.name], ()))]
    # Nothing else tells of a table that waits for consent, since no run is launched for it.
    errors += [sentence for *_, sentence in backlog.plan.obstacles(steps) if "allow_partial" in sentence]
    # The latest run may have stored its days, and died or failed before it published.
    latest = instance.get_runs(dg.RunsFilter(job_name=pipeline.name), limit=1)
    if errors or not all(run.is_success for run in latest):
        with suppress(CityFlowError) if errors else nullcontext():
            publish_after_run(store, graph)
    if errors:
        raise BadData("\n".join(dict.fromkeys(map(without_values, errors))))
    memory.idle_reason = _why_idle(backlog, launches, memory)
    return dg.SkipReason(memory.idle_reason)


def _killed_runs(instance: dg.DagsterInstance, pipeline: Pipeline) -> list[dg.DagsterRun]:
    """Those of the past day that were to load the pipeline's files, and have not been resumed."""
    since, intake = datetime.now(UTC) - ONE_DAY, asset_key(pipeline.intake.main) if pipeline.source else None
    return [
        run
        for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since))
        if (intake in run.asset_selection if run.asset_selection else intake and run.job_name == pipeline.name)
        and not (RECORD_TAG in run.tags or failures(instance, run))
        and not instance.get_runs_count(dg.RunsFilter(tags={RESUMES_TAG: run.run_id}))
    ]


def _arriving(pipeline: Pipeline, settings: Settings, memory: Memory, files: FileStates) -> list[str]:
    """The files to wait for. A steady stream of whole files never settles, so it is waited for only so long."""
    now, settle = time.time(), settings.automation.settle_seconds
    new = recently_changed(settings, files)
    names = sorted(new.difference(pipeline.listing(settings).unread)) if new else []
    if not (names and memory.arriving and set(memory.arriving) <= set(_marks(files))):
        memory.arriving_since = now if names else 0
    if now - memory.arriving_since >= MOST_SETTLINGS * settle:
        names = []
    memory.arriving = _marks({name: files[name] for name in names})
    return names


def _why_idle(backlog: Backlog, waiting: Sequence[Launch], memory: Memory) -> str:
    pipeline, settings, reasons = backlog.pipeline, backlog.settings, []
    unbuilt = [(step, each.run.days_of(step)) for each in waiting for step in each.run.steps]
    unbuilt += [(step, [*own]) for step in pipeline.steps if (own := backlog.plan.steps[step].days(State.FAILED))]
    if unbuilt:
        days = describe_days(day for _, own in unbuilt for day in own if day) or unbuilt[0][0].main.name
        is_pause = memory.waits and NEVER not in memory.waits.values()
        until = "a pause is over" if is_pause else "files, settings or code change"
        reasons.append(f"The load of {days} did not complete, and waits until {until}.")
    else:
        reasons += [sentence for *_, sentence in backlog.plan.obstacles(pipeline.steps)]
    if unread := pipeline.listing(settings).unread:
        reasons.append(f"Not read: {describe_files(unread)}.")
    return " ".join(reasons) or "Everything that is landed is loaded."


def is_busy(instance: dg.DagsterInstance, *pipelines: Pipeline) -> bool:
    jobs = {SETTLE_JOB, UNDO_JOB, *(each.name for each in pipelines)}
    keys = {asset_key(table) for each in pipelines for table in each.tables_needed}
    return any(
        run.job_name in jobs
        or keys & {*(run.asset_selection or ()), *(each.asset_key for each in run.asset_check_selection or ())}
        for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    )


def _learn_endings(instance: dg.DagsterInstance, settings: Settings, memory: Memory) -> bool:
    """Works out how long to wait after the launched runs. Returns False while one is yet to be created.

    Bad data needs no wait, since the plan leaves out what was refused.
    """
    found = [_last_attempts(instance, key) for key in memory.launched]
    if not all(found) and time.time() - memory.launched_at < CREATION_SECONDS:
        return False
    if not (records := [record for each in found for record in each]):
        memory.launched = []
        return True
    # A pause counts from the run's end: with only the schedule on, that is a day ago.
    ended_at = max(record.end_time or time.time() for record in records)
    endings = [(run, failures(instance, run)) for record in records if not (run := record.dagster_run).is_success]
    setbacks = [(run, told) for run, told in endings if not told or any(each.may_pass for each in told)]
    needs_a_pause = (run.status == CANCELED or any(each.is_transient for each in told) for run, told in setbacks)
    if not setbacks:
        # If the same runs are due again after they have succeeded, they had newer code than the daemon has loaded.
        memory.waits = {memory.attempt: NEVER if endings else ended_at + LONGEST_PAUSE_SECONDS}
    elif memory.setbacks or any(needs_a_pause):
        # A run that was killed goes on at once, the first time.
        # The pause grows even from a delay of 0, so that nothing fails at every tick for ever.
        growth = 2 ** min(memory.setbacks, 20)
        pause = min(max(settings.retry_delay_seconds * growth, growth - 1), LONGEST_PAUSE_SECONDS)
        memory.waits = {memory.goal: ended_at + pause}
    memory.launched, memory.setbacks = [], memory.setbacks + 1 if setbacks else 0
    return True


def _last_attempts(instance: dg.DagsterInstance, key: str) -> list[dg.RunRecord]:
    """A cluster makes a run for each month of a launch, and retries those whose worker died."""
    records = instance.get_run_records(dg.RunsFilter(tags={LAUNCH_TAG: key}), ascending=True)
    return list({each.dagster_run.tags.get(RANGE_START): each for each in records}.values())


def file_states(settings: Settings, pipeline: Pipeline) -> FileStates:
    """What cannot be listed is among them, so that an inbox that goes or comes back is a change."""
    listing = pipeline.listing(settings)
    states = dict.fromkeys(listing.troubles, (0, 0.0, 0.0))
    for name, file in listing.files.items():
        with suppress(FileNotFoundError):
            states[name] = file.state
    return states


def _marks(files: FileStates) -> list[str]:
    """A short text for each file, which changes when the file does."""
    return [digest(ascii(each)) for each in files.items()]
