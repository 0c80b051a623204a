"""What stands after a journal's events."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from cityflow_assets.core.days import day_range
from cityflow_assets.core.ledger import Entry
from cityflow_assets.core.source import Event
from cityflow_assets.deliveries.events import (
    COUNTED,
    Arrived,
    Fetched,
    JournalEvent,
    Placed,
    Pruned,
    ReadAs,
    Replaced,
    Revision,
    TakenBack,
    Verdict,
)


@dataclass(frozen=True)
class Delivery(Arrived):
    """An arrival, with what has become of it."""

    verdict: Verdict = field(default=Verdict("mistake"))
    earlier_verdict: Verdict | None = None
    """The one that its last revision changed."""
    events: tuple[Event, ...] = ()
    """Its arrival and its revisions, each with the reading that followed."""
    fetched: Fetched | None = None
    is_pruned: bool = False

    @property
    def reading(self) -> str:
        return self.verdict.reading

    @property
    def counts(self) -> bool:
        return self.verdict.reading in COUNTED

    @property
    def replaces(self) -> tuple[int, ...]:
        return tuple(self.verdict.replaced.rows)

    @property
    def row_count(self) -> int:
        return self.verdict.extent.row_count

    @property
    def first_day(self) -> date | None:
        return self.verdict.extent.first_day

    @property
    def last_day(self) -> date | None:
        return self.verdict.extent.last_day

    @property
    def days(self) -> list[date]:
        """Its first and last, and those that are tied to them."""
        return [day for day in (self.first_day, self.last_day, *self.verdict.replaced.tied_days) if day]

    @property
    def span(self) -> list[date]:
        """From its first day through its last."""
        return day_range(self.first_day, self.last_day) if self.first_day and self.last_day else []

    def may_cover(self, day: date | None) -> bool:
        return not (day and self.first_day and self.last_day) or self.first_day <= day <= self.last_day

    def goes_by(self, name: str) -> bool:
        """`north/sales.csv` and `sales.csv` count as one name, since a FILE may be given with or without folders."""
        return f"/{self.name}".endswith(f"/{name}") or name.endswith(f"/{self.name}")


class Standing:
    """The fold. Each of its collections holds only values that never change, so a shallow copy is a fold of its own."""

    def __init__(self) -> None:
        self.in_folder: dict[str, int] = {}
        """By name, the delivery that the folder's file was when it was last seen."""
        self.pruned_days: dict[date, tuple[str, ...]] = {}
        self.by_arrival: dict[datetime, int] = {}
        self.last_moment = 0, datetime.min
        self._deliveries: dict[int, Delivery] = {}
        self._by_base_name: dict[str, tuple[int, ...]] = {}
        self._ever_replaced_by: dict[int, tuple[int, ...]] = {}

    def apply(self, event: JournalEvent) -> None:
        match event:
            case Arrived(number, name, landed_at=landed_at):
                arrival = Event(number, landed_at, number, name, "mistake")
                self._deliveries[number] = Delivery(**vars(event), events=(arrival,))
                base_name = name.rpartition("/")[2]
                self._by_base_name[base_name] = (*self._by_base_name.get(base_name, ()), number)
                self.by_arrival[landed_at] = number
                self.last_moment = max(self.last_moment, (number, landed_at))
            case ReadAs(number, verdict, revision):
                self._decide(self[number], verdict, revision)
            case TakenBack(number, decided_by, revision):
                was = self[number].verdict
                undone = Replaced(tied_days=was.replaced.tied_days)
                self._decide(self[number], Verdict("mistake", was.extent, (), undone, decided_by), revision)
            case Placed(name, None):
                self.in_folder.pop(name, None)
            case Placed(name, int(number)):
                self.in_folder[name] = number
            case Fetched(number):
                self._deliveries[number] = replace(self[number], fetched=event)
            case Pruned(numbers, days):
                self.pruned_days |= days
                self._deliveries |= {number: replace(self[number], is_pruned=True) for number in numbers}

    def _decide(self, delivery: Delivery, verdict: Verdict, revision: Revision | None) -> None:
        number, (*events, last), earlier = delivery.number, delivery.events, delivery.earlier_verdict
        if revision:
            events, earlier = [*events, last], delivery.verdict
            last = last._replace(**vars(revision))
            self.last_moment = max(self.last_moment, (revision.id, revision.decided_at))
            if verdict.reading in COUNTED:
                del self._deliveries[number]  # It takes effect now, so it moves to the end.
        events.append(last._replace(read_as=verdict.reading, replaces=tuple(verdict.replaced.rows)))
        day = verdict.filing_day or delivery.filing_day
        self._deliveries[number] = replace(
            delivery, verdict=verdict, earlier_verdict=earlier, events=tuple(events), filing_day=day
        )
        for other in verdict.replaced.rows:
            if number not in (known := self._ever_replaced_by.get(other, ())):
                self._ever_replaced_by[other] = (*known, number)

    def __iter__(self) -> Iterator[Delivery]:
        """In the order in which they took effect."""
        return iter(list(self._deliveries.values()))

    def __len__(self) -> int:
        return len(self._deliveries)

    def __getitem__(self, number: int) -> Delivery:
        return self._deliveries[number]

    def get(self, number: int | None) -> Delivery | None:
        return self._deliveries.get(number or 0)

    def namesakes(self, name: str) -> list[Delivery]:
        """The deliveries with the same file name, in any folder."""
        return [self[number] for number in self._by_base_name.get(name.rpartition("/")[2], ())]

    def is_in_folder(self, delivery: Delivery) -> bool:
        return self.in_folder.get(delivery.name) == delivery.number

    def replacers(self, number: int) -> list[Delivery]:
        ever = map(self.__getitem__, self._ever_replaced_by.get(number, ()))
        return [each for each in ever if number in each.verdict.replaced.rows]

    def successors(self, delivery: Delivery) -> list[Delivery]:
        """Those that have replaced it whole."""
        number = delivery.number
        return [each for each in self.replacers(number) if each.verdict.replaced.rows[number] >= delivery.row_count]

    def stands(self, delivery: Delivery) -> bool:
        return delivery.counts and not (delivery.is_pruned or self.successors(delivery))

    def events_behind(self, changed: list[Delivery], day: date | None, stored: Entry | None) -> list[Event]:
        """`changed` are the deliveries whose rows in a slot differ from those `stored`. The latest event comes last."""
        if not stored:
            return sorted({each.events[-1] for each in changed})
        found: set[Event] = set()
        for delivery in changed:
            replacers = [self[number] for number in self._ever_replaced_by.get(delivery.number, ())]
            near = [each for each in replacers if each.may_cover(day) or day in each.verdict.replaced.tied_days]
            events = sorted(event for each in (delivery, *(near or replacers)) for event in each.events)
            # None is newer than the stored rows if it came while they were being written.
            found.update([each for each in events if each.decided_at > stored.loaded_at] or events[-1:])
        return sorted(each for each in found if each.read_as not in ("held", "repeat"))
