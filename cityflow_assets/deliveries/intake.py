"""The one intake. Trips, file sources and lookups differ only in how a file is judged."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import date
from typing import Generic
from weakref import WeakKeyDictionary, proxy

from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Handover, Intake, Listing, Readable, Request, Survey
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.events import Placed, Pruned
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.landing.folder import LandedFile, Landing
from cityflow_assets.deliveries.review import J, Review, receive

EVERYTHING = Handover()
CHORES_AT_ONCE = 3
"""More than two cores, since each also waits for the disk."""


class Deliveries(Intake, Generic[J]):
    def __init__(self, pipeline: str, *tables: Table) -> None:
        self.pipeline, self._tables = pipeline, tables
        self._reviews: WeakKeyDictionary[Ledger, list[Review[J]]] = WeakKeyDictionary()

    @abstractmethod
    def judge(self, settings: Settings, handover: Handover, stored: Stored) -> J: ...

    def landing(self, settings: Settings) -> Landing:
        return open_landing(settings, self.pipeline)

    def review(self, store: Readable, handover: Handover = EVERYTHING) -> Review[J]:
        """One that has looked at nothing yet."""
        return Review(self.judge(store.settings, handover, Stored(self._tables, store)))

    def reviewed(
        self, settings: Settings, ledger: Ledger, store: Readable | None = None, handover: Handover = EVERYTHING
    ) -> Review[J]:
        """The files as the next run will see them. It is worked out once for each ledger."""
        for each in (known := self._reviews.setdefault(ledger, [])):
            if each.handover in (handover, EVERYTHING) and each.judge.settings.taxi_types == settings.taxi_types:
                return each
        # The review must not keep the ledger alive, whose end is what drops it from here.
        judge = self.judge(settings, handover, Stored(self._tables, store, proxy(ledger)))
        known.append(review := Review(judge).of_everything())
        return review

    def listing(self, settings: Settings) -> Listing[LandedFile]:
        judge = self.judge(settings, EVERYTHING, Stored())
        return judge.listing._replace(unread=list(filter(judge.why_unread, judge.folder)))

    def survey(self, request: Request) -> Survey:
        return self.reviewed(request.settings, request.ledger, request.store).survey()

    def receive(self, store: Readable, handover: Handover) -> list[str]:
        if not store.settings.draft and (chores := self.review(store, handover).judge.chores()):
            with ThreadPoolExecutor(1 if handover.meanwhile else CHORES_AT_ONCE) as pool:
                pending = list(map(pool.submit, chores))  # One that fails is tried again by the review, which says why.
                try:
                    handover.meanwhile() if handover.meanwhile else wait(pending)
                finally:
                    pool.shutdown(cancel_futures=True)
        return receive(self.pipeline, store.settings, lambda: self.review(store, handover).of_everything())

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        return [days for each in Journal(self.landing(settings)) if (days := each.verdict.replaced.tied_days)]

    def prune(self, store: Readable, days: Sequence[date], before: date) -> None:
        journal = Journal(self.landing(store.settings))
        old, files = journal.older_than(before), journal.files_older_than(before)
        journal.append(Pruned(tuple(each.number for each in old), self.remains_of(store, days) if days else {}))
        journal.save()
        for file in files:
            journal.landing.delete(file.name)
            if file.name in journal.in_folder:
                journal.append(Placed(file.name))
        for each in old:
            journal.file(each).forget()
        journal.save()

    def remains_of(self, store: Readable, days: Sequence[date]) -> dict[date, tuple[str, ...]]:
        """Digests of the rows of days that are about to be pruned, if those days can take no more rows."""
        return {}
