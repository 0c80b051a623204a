"""Tells which arrivals and decisions in a journal account for a change in stored rows."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from cityflow_assets.deliveries.journal import Delivery, Journal
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.ledger import Entry


class Events:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.by_arrival = {each.landed_at: each for each in journal}
        self._replacers: dict[int, list[Delivery]] = defaultdict(list)
        """By number, the deliveries that replace some of its rows, or once did."""
        for each in journal:
            for number in {*each.replaces, *(number for revision in each.revisions for number in revision.replaced)}:
                self._replacers[number].append(each)

    def behind(self, changed: Iterable[Delivery], day: date | None, stored: Entry | None) -> list[Event]:
        """`changed` are the deliveries whose rows in a slot differ from those `stored`. The latest event comes last."""
        if not stored:
            return sorted({each.events[-1] for each in changed})
        found: set[Event] = set()
        for delivery in changed:
            replacers = self._replacers[delivery.number]
            on_that_day = [each for each in replacers if _concerns(each, day)] or replacers
            events = sorted(event for each in (delivery, *on_that_day) for event in each.events)
            # None is newer than the stored rows if it came while they were being written.
            found.update([each for each in events if each.decided_at > stored.loaded_at] or events[-1:])
        return sorted(each for each in found if each.read_as not in ("held", "repeat"))


def _concerns(delivery: Delivery, day: date | None) -> bool:
    first, last = delivery.first_day, delivery.last_day
    return not (day and first and last) or first <= day <= last or day in delivery.tied_days
