"""A source whose rows come from deliveries. Trips, file sources and lookups differ only in how a file is judged."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from datetime import date
from typing import Generic
from weakref import WeakKeyDictionary, proxy

from cityflow_assets.deliveries.events import Placed, Pruned
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.review import J, Review, receive
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.inbox import Listing
from cityflow_assets.sources.landing import Landing
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.source import Handover, Receipt, Source, Unsettled
from cityflow_assets.warehouse.steps import Request
from cityflow_assets.warehouse.store import Store

EVERYTHING = Handover()


class Delivered(Source, Generic[J]):
    def __init__(self, pipeline: str, *tables: Table) -> None:
        self.pipeline, self._tables = pipeline, tables
        self._reviews: WeakKeyDictionary[Ledger, list[Review[J]]] = WeakKeyDictionary()

    @abstractmethod
    def judge(self, settings: Settings, handover: Handover, stored: Stored) -> J: ...

    def landing(self, settings: Settings) -> Landing:
        return Landing(settings, self.pipeline)

    def review(self, store: Store, handover: Handover = EVERYTHING) -> Review[J]:
        """One that has looked at nothing yet."""
        return Review(self.judge(store.settings, handover, Stored(self._tables, store)))

    def reviewed(
        self, settings: Settings, ledger: Ledger, store: Store | None = None, handover: Handover = EVERYTHING
    ) -> Review[J]:
        """The files as the next run will see them. It is worked out once for each ledger."""
        for each in (known := self._reviews.setdefault(ledger, [])):
            if each.handover in (handover, EVERYTHING) and each.judge.settings.taxi_types == settings.taxi_types:
                return each
        # The review must not keep the ledger alive, whose end is what drops it from here.
        judge = self.judge(settings, handover, Stored(self._tables, store, proxy(ledger)))
        known.append(review := Review(judge).of_everything())
        return review

    def chores(self, store: Store, handover: Handover) -> Sequence[Callable[[], object]]:
        return self.review(store, handover).judge.chores()

    def receive(self, store: Store, handover: Handover) -> Receipt:
        return receive(self.pipeline, store.settings, lambda: self.review(store, handover).of_everything())

    def unsettled(self, request: Request) -> Unsettled:
        return self.reviewed(request.settings, request.ledger, request.store).unsettled()

    def tied_days(self, settings: Settings) -> Sequence[Collection[date]]:
        return [days for each in Journal(self.landing(settings)) if (days := each.verdict.replaced.tied_days)]

    def listing(self, settings: Settings) -> Listing:
        return self.judge(settings, EVERYTHING, Stored()).listing

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        judge = self.judge(settings, EVERYTHING, Stored())
        return [file.name for name, file in judge.folder.items() if judge.why_unread(name)]

    def close_days(self, store: Store, days: Sequence[date], before: date) -> None:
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

    def remains_of(self, store: Store, days: Sequence[date]) -> dict[date, tuple[str, ...]]:
        """Digests of the rows of days that are about to be pruned, if those days can take no more rows."""
        return {}
