"""Brings what Dagster shows of a pipeline in line with the ledger, which is the truth.

They differ after a run was killed, an asset was wiped, or the warehouse was moved, restored or written from elsewhere.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import NamedTuple

import dagster as dg

from cityflow_assets.automation.dispatch import circumstances, file_states, is_busy, recently_changed, tick_settings
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import Ledger, digest
from cityflow_assets.core.secrecy import without_values
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.internals import aimed_at, shown_partitions
from cityflow_assets.orchestration.assets import DAILY
from cityflow_assets.orchestration.deliveries import choices_in
from cityflow_assets.orchestration.known_checks import remember_checks
from cityflow_assets.orchestration.metadata import (
    Materializations,
    asset_key,
    data_version,
    latest_materialization,
    version_of,
)
from cityflow_assets.orchestration.mirror import Look, Looks, Mirror
from cityflow_assets.orchestration.records import Record
from cityflow_assets.orchestration.verdicts import NO_DELIVERY_HELD
from cityflow_assets.store.base import Store
from cityflow_assets.stores import open_store

SENSOR = "match_warehouse"
IN_LINE = "Dagster shows what the warehouse holds."


def match_warehouse(context: dg.SensorEvaluationContext, loaded: Sequence[Pipeline]) -> dg.SkipReason:
    """Brings the partitions and checks that Dagster shows in line with the warehouse."""
    try:
        store = open_store(tick_settings())
        remember_checks(store.settings, (step for each in loaded for step in each.steps))
        if is_busy(context.instance, *loaded):
            return dg.SkipReason("Waiting for a run to finish.")
        with store.read_session():
            context.update_cursor(_sync_if_changed(context.instance, store, loaded, context.cursor))
    except (CityFlowError, OSError) as error:
        return dg.SkipReason(without_values(str(error)))
    return dg.SkipReason(IN_LINE)


def _sync_if_changed(instance: dg.DagsterInstance, store: Store, loaded: Sequence[Pipeline], before: str | None) -> str:
    """Returns a digest of the circumstances, to be given as `before` at the next tick."""
    graph = load_graph(store.settings)
    files = {each: file_states(store.settings, each) for each in graph.pipelines.values()}
    settled = [each for each in files if not recently_changed(store.settings, files[each])]
    outside = [circumstances(instance, store, each, files[each]) for each in settled]
    known = {step.main.name for each in loaded for step in each.steps}  # A new asset needs a reload.
    state = digest(*outside, *map(str, graph.mistakes), *sorted(known), *_event_log_marks(instance, loaded))
    if state != before:
        sync(instance, store, graph, {step for each in settled for step in each.steps if step.main.name in known})
    return state


def _event_log_marks(instance: dg.DagsterInstance, pipelines: Sequence[Pipeline]) -> list[str]:
    """They change when an asset is wiped or reported by hand, and when a run is deleted."""
    keys = [asset_key(table) for each in pipelines for step in each.steps for table in step.assets]
    entries = (each.asset_entry for each in instance.get_asset_records(keys))
    marks = (f"{each.asset_key} {each.last_materialization_storage_id} {each.last_run_id}" for each in entries)
    return [str(instance.get_runs_count()), *sorted(marks)]


def sync(
    instance: dg.DagsterInstance,
    store: Store,
    graph: Graph,
    steps: Collection[Step],
    run: dg.DagsterRun | None = None,
) -> None:
    """What is stored is reported under the `run`, or else under one that is made for it."""
    assets = [(step, table) for step in graph.steps if step in steps for table in step.assets]
    # Read before the ledger: a day that commits in between is then not taken for one that the warehouse has lost.
    shown = {table: _shown(instance, asset_key(table), daily=step.daily) for step, table in assets}
    plan = whole_plan(graph, store)
    if not run and is_busy(instance, *graph.pipelines.values()):
        return  # It was launched meanwhile, and what it reports would be newer.
    by_pipeline = {each: Mirror(each, plan, store) for each in graph.pipelines.values()}
    mirrors = {step: by_pipeline[graph.steps[step]] for step, _ in assets}
    to_materialize, to_fail = list[Correction](), list[Correction]()
    for step, table in assets:
        looks, own = mirrors[step].looks(step), shown[table]
        if own.failed and not (own.versions or looks or plan.steps[step].failures):
            # It only shared a run with something that failed, and has no history to lose.
            instance.wipe_assets([asset_key(table)])
        for corrections, find in ((to_materialize, _to_materialize), (to_fail, _to_fail)):
            if days := find(plan.ledger, table, looks, own):
                corrections.append(Correction(mirrors[step], step, table, days))
    if run:
        _materialize(Record(instance, run), to_materialize)
    elif to_materialize:
        with Record.new(instance, SENSOR).ending(IN_LINE, is_success=True) as record:
            _materialize(record, to_materialize)
    if to_fail:
        _fail(Record.new(instance, SENSOR), to_fail)
    for step, mirror in mirrors.items():
        for evaluation in mirror.checks(step):
            _show_verdict(instance, evaluation, was_judged=mirror.was_judged(step))


class Correction(NamedTuple):
    mirror: Mirror
    step: Step
    table: Table
    days: Sequence[date | None]


class Shown(NamedTuple):
    """An asset's partitions in the UI."""

    versions: dict[date | None, str]
    """Of those that were ever materialized. It is empty for one that was reported by hand, or whose run is deleted."""
    failed: set[date | None]


def _shown(instance: dg.DagsterInstance, key: dg.AssetKey, *, daily: bool) -> Shown:
    if daily:
        versions, failed = shown_partitions(instance, key, DAILY)
        by_day: dict[date | None, str] = {date.fromisoformat(day): each for day, each in versions.items()}
        return Shown(by_day, set(map(date.fromisoformat, failed)))
    planned, made = instance.get_latest_planned_materialization_info(key), latest_materialization(instance, key)
    run = instance.get_run_by_id(planned.run_id) if planned else None
    has_failed = planned and run and run.is_failure and not (made and made.storage_id > planned.storage_id)
    return Shown({None: version_of(made)} if made else {}, {None} if has_failed else set())


def _to_materialize(ledger: Ledger, table: Table, looks: Looks, shown: Shown) -> list[date | None]:
    def is_due(day: date | None, look: Look) -> bool:
        if look is Look.FAILED or not ledger.entries(table, day):
            return False
        if day in shown.failed:
            return look is Look.MATERIALIZED
        return shown.versions.get(day) != data_version(ledger, table, day)

    return sorted((day for day, look in looks.items() if is_due(day, look)), key=str)


def _to_fail(ledger: Ledger, table: Table, looks: Looks, shown: Shown) -> list[date | None]:
    """Dagster cannot forget that a partition was materialized, so one that the warehouse lacks is shown as failed."""
    lacking = (day for day in shown.versions if not ledger.entries(table, day))
    return sorted({*lacking, *(day for day, look in looks.items() if look is Look.FAILED)} - shown.failed, key=str)


def _materialize(record: Record, corrections: Sequence[Correction]) -> None:
    for mirror, step, table, days in corrections:
        made = Materializations(record.instance, mirror.store, mirror.pipeline, record.run.run_id)
        events = made.of(step, table, mirror.plan.ledger, days)
        record.plan(asset_key(table), days)  # Or their pages would go on naming the run that failed.
        record.materialize(events)


def _fail(record: Record, corrections: Sequence[Correction]) -> None:
    causes = dict.fromkeys(cause for each in corrections for cause in _causes(*each))
    with record.ending("\n".join(causes), is_success=False):
        for each in corrections:
            record.plan(asset_key(each.table), each.days)
        if choices := choices_in(file for mirror in {each.mirror for each in corrections} for file in mirror.waiting):
            record.note("A delivery waits to be settled.", choices)


def _causes(mirror: Mirror, step: Step, table: Table, days: Sequence[date | None]) -> Iterator[str]:
    looks = mirror.looks(step)
    if lacking := [day for day in days if looks.get(day) is not Look.FAILED]:
        when = f" for {describe_days(filter(None, lacking))}" * step.daily
        yield f"{table.name} is not in the warehouse{when}. Materialize it, or wipe its history."
    if len(lacking) < len(days):
        yield from (each.as_text() for each in mirror.waiting if each.hold and each.slots_of(step, mirror.plan))
        for each in mirror.checks(step):
            if not each.passed and each.severity == dg.AssetCheckSeverity.ERROR and each.check_name != NO_DELIVERY_HELD:
                yield f"{step.main.name}: {each.description}"


def _show_verdict(instance: dg.DagsterInstance, evaluation: dg.AssetCheckEvaluation, *, was_judged: bool) -> None:
    made = latest_materialization(instance, evaluation.asset_key)
    record = instance.get_latest_asset_check_evaluation_record(evaluation.asset_check_key)
    if record and record.event and isinstance(shown := record.evaluation, dg.AssetCheckEvaluation):
        # Dagster shows a verdict only if it is on the asset's latest materialization, which it tells in this way.
        target = shown.target_materialization_data
        is_recent = (
            not made
            or made.run_id == record.run_id != ""
            or (target.storage_id == made.storage_id if target else made.timestamp < record.create_timestamp)
        )
        same = all(shown.metadata.get(name) == evaluation.metadata.get(name) for name in ("failed_days", "causes"))
        is_due = not (is_recent and same and shown.passed == evaluation.passed)
    else:
        is_due = was_judged or not evaluation.passed
    if is_due:
        instance.report_runless_asset_event(aimed_at(made, evaluation))
