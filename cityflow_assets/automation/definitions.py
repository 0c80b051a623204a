"""The sensors, schedules and small jobs. Every run loads this, so what a tick needs is imported by the tick."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from cityflow_assets.automation.jobs import jobs
from cityflow_assets.core.days import NEW_YORK, ONE_DAY, today
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.instance.runs import fail_orphaned_runs

TLC_POLL_SECONDS = 3600


def automation(settings: Settings, pipelines: Sequence[Pipeline]) -> dg.Definitions:
    return dg.Definitions(
        sensors=[
            *(_landing_sensor(settings, pipeline) for pipeline in pipelines),
            *(_tlc_sensor(settings, pipeline) for pipeline in pipelines if pipeline.name == "trips"),
            _orphan_sensor(settings),
            _sync_sensor(settings, pipelines),
            *([_mail_sensor(settings, pipelines)] if settings.mail.host else []),
        ],
        jobs=jobs(),
        schedules=[_daily_schedule(settings, pipeline) for pipeline in pipelines],
    )


def _landing_sensor(settings: Settings, pipeline: Pipeline) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{pipeline.name}_landing", job_name=pipeline.name, **_pace(settings.automation.watch_landing, settings)
    )
    def landing(context: dg.SensorEvaluationContext) -> Any:
        """Builds the days that are missing or stale, once their files are fully copied."""
        from cityflow_assets.automation.dispatch import dispatch

        return dispatch(context.instance, pipeline)

    return landing


def _daily_schedule(settings: Settings, pipeline: Pipeline) -> dg.ScheduleDefinition:
    at, on = settings.automation.daily_at, settings.automation.daily

    @dg.schedule(
        f"{at.minute} {at.hour} * * *",
        name=f"{pipeline.name}_daily",
        job_name=pipeline.name,
        execution_timezone=NEW_YORK.key,
        default_status=dg.DefaultScheduleStatus.RUNNING if on else dg.DefaultScheduleStatus.STOPPED,
        description="Builds what is missing or stale, and yesterday if the source delivers daily.",
    )
    def daily(context: dg.ScheduleEvaluationContext) -> Any:
        from cityflow_assets.automation.dispatch import dispatch

        return dispatch(context.instance, pipeline, context.scheduled_execution_time.date() - ONE_DAY)

    return daily


def _tlc_sensor(settings: Settings, trips: Pipeline) -> dg.SensorDefinition:
    @dg.sensor(job_name=trips.name, **_pace(settings.automation.poll_tlc, settings, TLC_POLL_SECONDS))
    def tlc_next_month(context: dg.SensorEvaluationContext) -> Any:
        """Loads the month after the latest one once TLC has published it, and months that TLC has replaced."""
        from cityflow_assets.automation.dispatch import tick_settings
        from cityflow_assets.automation.tlc import poll_tlc

        is_first_today = context.cursor != str(today())
        context.update_cursor(str(today()))
        return poll_tlc(trips, tick_settings(), asks_for_versions=is_first_today)

    return tlc_next_month


def _orphan_sensor(settings: Settings) -> dg.SensorDefinition:
    @dg.sensor(**_pace(True, settings))
    def dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Marks as failed the runs whose process is gone."""
        return dg.SkipReason(f"Dead runs found: {len(fail_orphaned_runs(context.instance))}.")

    return dead_runs


def _sync_sensor(settings: Settings, pipelines: Sequence[Pipeline]) -> dg.SensorDefinition:
    @dg.sensor(**_pace(True, settings))
    def match_warehouse(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Brings the partitions and checks that Dagster shows in line with the warehouse."""
        from cityflow_assets.automation.event_log_sync import sync_changed

        cursor, outcome = sync_changed(context.instance, pipelines, context.cursor)
        context.update_cursor(cursor)
        return dg.SkipReason(outcome)

    return match_warehouse


def _mail_sensor(settings: Settings, pipelines: Sequence[Pipeline]) -> dg.SensorDefinition:
    @dg.sensor(**_pace(True, settings))
    def mail(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Mails failures and, if chosen, retries and starts."""
        from cityflow_assets.automation.alerts import mail_news

        cursor, outcome = mail_news(context.instance, settings, [each.name for each in pipelines], context.cursor)
        context.update_cursor(cursor)
        return dg.SkipReason(outcome)

    return mail


def _pace(on: bool, settings: Settings, seconds: int | None = None) -> dict[str, Any]:
    return {
        "minimum_interval_seconds": seconds or settings.automation.interval_seconds,
        "default_status": dg.DefaultSensorStatus.RUNNING if on else dg.DefaultSensorStatus.STOPPED,
    }
