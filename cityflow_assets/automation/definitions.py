"""The sensors, schedules and small jobs. The UI shows each tick's docstring."""

from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg

from cityflow_assets.automation.alerts import mail_news
from cityflow_assets.automation.dispatch import Tick, dispatch
from cityflow_assets.automation.event_log_sync import SENSOR, match_warehouse
from cityflow_assets.automation.jobs import jobs
from cityflow_assets.automation.tlc import poll_tlc
from cityflow_assets.core.days import NEW_YORK, ONE_DAY
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.instance.runs import fail_orphaned_runs

TLC_POLL_SECONDS = 3600


def automation(settings: Settings, pipelines: Sequence[Pipeline]) -> dg.Definitions:
    def sensor(
        name: str, tick: Callable[..., Tick], *given: Any, on: bool = True, **options: Any
    ) -> dg.SensorDefinition:
        status = dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED
        options.setdefault("minimum_interval_seconds", chosen.interval_seconds)
        define = dg.sensor(name=name, description=tick.__doc__, default_status=status, **options)
        return define(lambda context: tick(context, *given))

    chosen, sensors = settings.automation, []
    for each in pipelines:
        sensors.append(sensor(f"{each.name}_landing", _landing, each, on=chosen.watch_landing, job_name=each.name))
        if each.name == "trips":
            options = {"job_name": each.name, "minimum_interval_seconds": TLC_POLL_SECONDS}
            sensors.append(sensor("tlc_next_month", poll_tlc, each, on=chosen.poll_tlc, **options))
    sensors += [sensor("dead_runs", _dead_runs), sensor(SENSOR, match_warehouse, pipelines)]
    if settings.mail.host:
        sensors.append(sensor("mail", mail_news, settings, [each.name for each in pipelines]))
    return dg.Definitions(sensors=sensors, jobs=jobs(), schedules=[_daily(settings, each) for each in pipelines])


def _landing(context: dg.SensorEvaluationContext, pipeline: Pipeline) -> Tick:
    """Builds the days that are missing or stale, once their files are fully copied."""
    return dispatch(context.instance, pipeline)


def _dead_runs(context: dg.SensorEvaluationContext) -> Tick:
    """Marks as failed the runs whose process is gone."""
    return dg.SkipReason(f"Dead runs found: {len(fail_orphaned_runs(context.instance))}.")


def _daily(settings: Settings, pipeline: Pipeline) -> dg.ScheduleDefinition:
    at, on = settings.automation.daily_at, settings.automation.daily

    @dg.schedule(
        f"{at.minute} {at.hour} * * *",
        name=f"{pipeline.name}_daily",
        job_name=pipeline.name,
        execution_timezone=NEW_YORK.key,
        default_status=dg.DefaultScheduleStatus.RUNNING if on else dg.DefaultScheduleStatus.STOPPED,
        description="Builds what is missing or stale, and yesterday if the source delivers daily.",
    )
    def daily(context: dg.ScheduleEvaluationContext) -> Tick:
        return dispatch(context.instance, pipeline, context.scheduled_execution_time.date() - ONE_DAY)

    return daily
