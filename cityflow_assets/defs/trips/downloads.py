"""Fetches TLC's files, and asks whether it has replaced those that were fetched before."""

import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from math import inf
from operator import attrgetter
from pathlib import Path
from threading import Lock

import duckdb

from cityflow_assets.core.days import month_days, today
from cityflow_assets.core.errors import BadData, CityFlowError, NotPublished
from cityflow_assets.core.log import log
from cityflow_assets.core.progress import progress_bar
from cityflow_assets.core.query import Query, parquet_rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Handover, Readable
from cityflow_assets.defs.trips.names import ZONE_LOOKUP, ZONE_SHAPES, Subject, month_name, subject_of, url_of
from cityflow_assets.defs.trips.tables import RAW_TRIPS, ZONES
from cityflow_assets.defs.trips.trip_file import parse_name
from cityflow_assets.defs.trips.versions import PIPELINE, TlcVersions
from cityflow_assets.deliveries.events import Fetched
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.review import Review, receive
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.store.connections import scratch
from cityflow_assets.store.locks import locked

PROGRESS_SECONDS = 2

_line = Lock()
"""One download at a time, so that a month is loaded while the next comes, rather than all arriving at the end."""


def fetch(
    store: Readable, name: str, handover: Handover, days: Sequence[date] = (), *, patient: bool = True
) -> list[str]:
    """Download a file and take it in, unless another process does so first. Returns why it is refused or held.

    `days` are those that are wanted of a month. An impatient download tries once.
    """
    from cityflow_assets.deliveries.landing.download import download

    settings, known = store.settings, _last_download(TlcVersions(store.settings), name)
    target = (settings.draft or settings.cache) / PIPELINE / "downloads" / name
    with locked(settings.draft or settings.home, f"download of {name}"):
        if _last_download(TlcVersions(store.settings), name) != known:
            return []
        with _line, _progress(name) as progress:
            version = download(url_of(settings, name), target, partial(_verify, name), progress, patient=patient)

        def review() -> Review[TlcVersions]:
            versions = TlcVersions(settings, handover, Stored([RAW_TRIPS, ZONES], store))
            asked = _part_of_month(days) or asked_days(versions.current().get(subject_of(name)))
            return Review(versions).take(target, name, handover.declared(name), Fetched(0, today(), version, asked))

        try:
            return receive(PIPELINE, settings, review)
        finally:
            target.unlink(missing_ok=True)


def asked_days(delivery: Delivery | None) -> tuple[date, ...]:
    """Empty if all are."""
    return delivery.fetched.asked_days if delivery and delivery.fetched else ()


def ask_for(settings: Settings, subject: Subject, days: Sequence[date]) -> None:
    """Has these days of a downloaded month loaded too."""

    def review() -> Review[TlcVersions]:
        versions = TlcVersions(settings)
        if (fetched := versions.current()[subject].fetched) and fetched.asked_days:
            versions.journal.append(replace(fetched, asked_days=_part_of_month([*fetched.asked_days, *days])))
        return Review(versions)

    if (asked := asked_days(TlcVersions(settings).current().get(subject))) and not set(days) <= set(asked):
        receive(PIPELINE, settings, review)


def replaced_at_tlc(versions: TlcVersions) -> Iterator[str]:
    """The names of the downloaded months of which TLC now has another version. A failure to ask is only a warning.

    For a range of days, also those of the months whose file was the user's own, and has been taken back.
    """
    if versions.settings.offline:
        return
    # A month that the user has since corrected with a file of their own is left alone.
    names = [each.name for each in versions.current().values() if each.fetched and parse_name(each.name)]
    names = [name for name in names if not versions.is_pruned(name)]
    taken_back = (month_name(*subject) for subject in versions.taken_back() if isinstance(subject, tuple))
    for name in filter(versions.is_wanted, taken_back):
        if _last_download(versions, name):
            names.append(name)
        elif versions.handover.first and versions.handover.last:
            yield name
    for name in sorted(filter(versions.is_wanted, names), key=lambda name: name[-15:], reverse=True):
        from cityflow_assets.deliveries.landing.download import has_changed

        last = _last_download(versions, name)
        assert last and last.server_version
        try:
            if has_changed(url_of(versions.settings, name), last.server_version):
                yield name
        except CityFlowError as error:
            log.warning("TLC could not be asked whether %s was replaced. %s", name, error)
            if not isinstance(error, NotPublished):
                return


def _last_download(versions: TlcVersions, name: str) -> Fetched | None:
    return max(
        filter(None, (each.fetched for each in versions.journal.namesakes(name))),
        key=attrgetter("delivery"),
        default=None,
    )


def _part_of_month(days: Sequence[date]) -> tuple[date, ...]:
    """The days, unless they are their whole month."""
    return () if not days or set(days) >= set(month_days(days[0])) else tuple(sorted(set(days)))


@contextmanager
def _progress(name: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on a terminal, and lines in the run's log."""
    logged_at = -inf

    def report(done: int, total: int | None) -> None:
        nonlocal logged_at
        bar.total = total
        bar.update(done - bar.n)
        if time.monotonic() - logged_at >= PROGRESS_SECONDS:
            logged_at = time.monotonic()
            log.info("Downloading %s: %.1f%s MB", name, done / 1e6, f" of {total / 1e6:.1f}" if total else "")

    with progress_bar(name, unit="B", unit_scale=True) as bar:
        yield report


def _verify(name: str, path: Path) -> None:
    if name == ZONE_LOOKUP:
        if b"locationid" not in path.read_bytes()[:100].lower():
            raise BadData(f"{path.name} is not a zone lookup.")
    elif name == ZONE_SHAPES:
        if not zipfile.is_zipfile(path):
            raise BadData(f"{path.name} is not a zip archive.")
    else:
        try:
            with scratch() as db:
                Query("select count(*) from file_rows", file_rows=parquet_rows(path)).run(db)
        except duckdb.Error as error:
            raise BadData(f"{path.name} is truncated, corrupt or not a Parquet file.") from error
