"""Polls TLC for the month after the latest one, and for new versions of those that were downloaded."""

from datetime import date

import dagster as dg

from cityflow_assets.automation.backlog import Launch
from cityflow_assets.automation.dispatch import Tick, run_request, tick_settings
from cityflow_assets.core.days import month_days, month_of, next_month, today
from cityflow_assets.core.errors import Transient
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Handover
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.defs.trips.downloads import replaced_at_tlc
from cityflow_assets.defs.trips.names import month_name, url_of
from cityflow_assets.defs.trips.sources import months_in_use
from cityflow_assets.defs.trips.trip_file import parse_name
from cityflow_assets.defs.trips.versions import TlcVersions
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.engine.runs import Run
from cityflow_assets.stores import open_store


def poll_tlc(context: dg.SensorEvaluationContext, trips: Pipeline) -> Tick:
    """Loads the month after the latest one once TLC has published it, and months that TLC has replaced."""
    from cityflow_assets.deliveries.landing.download import exists

    settings, is_first_today = tick_settings(), context.cursor != str(today())
    context.update_cursor(str(today()))
    if settings.offline:
        return dg.SkipReason("CITYFLOW_OFFLINE forbids asking TLC.")
    try:
        wanted = _next_months(trips, settings)
        published = [
            each for each in wanted if each[0] < month_of(today()) and exists(url_of(settings, month_name(*each)))
        ]
    except Transient as error:
        return dg.SkipReason(str(error))
    if not wanted:
        return dg.SkipReason("Load a first month; the ones after it will follow.")
    versions = TlcVersions(settings, Handover(), Stored([trips.intake.main], open_store(settings)))
    replaced = replaced_at_tlc(versions) if is_first_today else ()
    new_versions = list(filter(None, map(parse_name, replaced)))
    # The key lets a download that failed be tried again the next day, and no sooner.
    return [
        run_request(
            trips,
            Launch(Run(month_days(month), trips.steps), (taxi_type,), download=True, receive=is_version),
            f"{month_name(month, taxi_type)} {today()}" + " again" * is_version,
        )
        for is_version, months in ((False, published), (True, new_versions))
        for month, taxi_type in months
    ] or dg.SkipReason(f"Not published yet: {', '.join(month_name(*each) for each in wanted)}.")


def _next_months(trips: Pipeline, settings: Settings) -> list[tuple[date, str]]:
    held = months_in_use(settings, open_store(settings).ledger([trips.intake.main]))
    # A file that is named for a month still to come must not stop the polling.
    if not (held := {each for each in held if each[0] <= today()}):
        return []
    newest = max(held)[0]
    # A type that was dropped long ago is not caught up on, since that would be history.
    following = {taxi_type: next_month(month) for month, taxi_type in sorted(held) if newest - month <= trips.lag}
    return [(following.get(taxi_type, newest), taxi_type) for taxi_type in settings.taxi_types or following]
