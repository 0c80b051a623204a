"""Judges files that are each a whole version of something: a month of trips, the zones, a lookup."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import suppress
from datetime import date
from typing import Generic, TypeVar

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Entry, add_up
from cityflow_assets.core.settings.deliveries import CorrectionLimits
from cityflow_assets.core.source import Declared, Event
from cityflow_assets.deliveries.events import COUNTED, Extent, Question, Replaced, Verdict
from cityflow_assets.deliveries.journal import DeliveredFile
from cityflow_assets.deliveries.judge import Judge
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.limits import Change
from cityflow_assets.deliveries.messages import describe_figures, describe_ids
from cityflow_assets.deliveries.standing import Delivery

S = TypeVar("S", bound=Hashable)
ByDay = Mapping[date | None, Mapping[str, float]]
"""Each day's `row_count`, its totals and, if it is known, the number of its USABLE rows."""
USABLE = "usable"


class Versions(Judge, Generic[S]):
    """A later version can only be a correction."""

    limits: CorrectionLimits

    @abstractmethod
    def subject_of(self, name: str) -> S:
        """What a file of this name is a version of."""

    @abstractmethod
    def extent(self, file: DeliveredFile) -> Extent:
        """Raises BadData."""

    def figures(self, delivery: Delivery, *, is_new: bool) -> ByDay:
        """Empty if its versions are not compared. Raises BadData or FileNotFoundError."""
        extent = self.extent(self.journal.file(delivery)) if is_new else delivery.verdict.extent
        return {None: {"row_count": extent.row_count}}

    def stored_figures(self, subject: S) -> ByDay:
        return {}

    def is_stored(self, name: str, digest: str) -> bool:
        return False

    def is_start(self, whole: LandedFile, start: LandedFile) -> bool:
        return False

    def current(self) -> dict[S, Delivery]:
        return {self.subject_of(each.name): each for each in self.journal if each.counts}

    def at_hand(self, delivery: Delivery | None) -> DeliveredFile | None:
        return (
            file if delivery and not delivery.is_pruned and (file := self.journal.file(delivery)).is_at_hand else None
        )

    def taken_back(self) -> dict[S, Delivery]:
        """What has been loaded, and now has no version that counts, with the one that was taken back last."""
        revised = [each for each in self.journal if each.earlier_verdict and each.earlier_verdict.reading in COUNTED]
        current = self.current() if revised else {}
        found = {self.subject_of(each.name): each for each in sorted(revised, key=lambda each: each.events[-1].id)}
        return {subject: each for subject, each in found.items() if subject not in current}

    def events(self, name: str, day: date | None, stored: Entry | None, content: str) -> list[Event]:
        """Those through which a slot has this content in place of the stored one. Both begin with a digest."""
        digests = [each.partition(" ")[0] for each in (stored.inputs.source if stored else "", content)]
        loaded = (each for each in self.journal if each.digest in digests and (each.counts or each.earlier_verdict))
        changed = {each.digest: each for each in loaded if self.subject_of(each.name) == self.subject_of(name)}
        return self.journal.events_behind(list(changed.values()), day, stored) if digests[0] != digests[1] else []

    def rules(self) -> str:
        return repr([getattr(self.limits, name) for name in CorrectionLimits.model_fields])

    def is_read_as(self, delivery: Delivery, declared: Declared) -> bool:
        """A version that counts does so in only one way."""
        return delivery.counts != (declared.reading == "mistake")

    def obstacle(self, delivery: Delivery) -> str:
        subject = self.subject_of(delivery.name)
        *earlier, current = (each for each in self.journal if each.counts and self.subject_of(each.name) == subject)
        if delivery.is_pruned:
            return "its days are pruned"
        if current.number != delivery.number:
            return f"{describe_ids([current])} has replaced it"
        if earlier and not self.at_hand(earlier[-1]):
            return f"{describe_ids(earlier[-1:])} is gone, and with it the earlier rows"
        if not earlier and delivery.reading == "correction":
            return "only the warehouse had the rows that it replaced; deliver the right file in its place"
        return ""

    def verdict(self, delivery: Delivery, declared: Declared) -> Verdict:
        subject, extent = self.subject_of(delivery.name), self.extent(self.journal.file(delivery))
        earlier = self.current().get(subject)
        earlier = None if earlier and earlier.is_pruned else earlier
        overlaps = (earlier.number,) if earlier else ()
        if declared.replaces not in ((), overlaps):
            only = describe_ids([earlier]) if earlier else "an earlier version, and there is none"
            raise BadData(f"{delivery.name} can replace only {only}.")
        if earlier and earlier.digest == delivery.digest:
            return Verdict("repeat", extent, overlaps)
        is_known = not earlier and self.is_stored(delivery.name, delivery.digest)
        if is_known or not (old := self._earlier_figures(subject, earlier)):
            return Verdict("addition", extent, overlaps)
        if declared.reading in ("addition", "update"):
            raise BadData(
                f"{delivery.name} can only replace the earlier version, so it cannot be read as an {declared.reading}."
            )
        new = self.figures(delivery, is_new=True)
        growth = {day: _rows(new, day) - _rows(old, day) for day in {*old, *new}}
        if not any(declared) and (cause := self._objection(delivery, earlier, old, new)):
            changed = [day for day in growth if day and _told(old.get(day, {})) != _told(new.get(day, {}))]
            options = "correction" + " --allow-empty" * any(not _rows(new, day) for day in old)
            now, then = (_told(add_up(each.values())) for each in (old, new))
            question = Question(describe_days(changed), now, {options: then})
            return Verdict("held", extent, overlaps, remark=cause, question=question)
        may_move_rows = min(growth.values()) < 0 < max(growth.values())
        rows = {earlier.number: earlier.row_count or int(add_up(old.values())["row_count"])} if earlier else {}
        tied = tuple(sorted(day for day, change in growth.items() if day and change and may_move_rows))
        return Verdict("correction", extent, overlaps, Replaced(rows, tied_days=tied))

    def _objection(self, delivery: Delivery, earlier: Delivery | None, old: ByDay, new: ByDay) -> str:
        """Only the days of the old version are compared, so that added days do not count as a change."""
        emptied = [day for day in old if _rows(old, day) and not _rows(new, day)]
        days = [day for day in old if day not in emptied or not self.handover.lets_days_go]
        before, after = (add_up([{"row_count": 0}, *(each.get(day, {}) for day in days)]) for each in (old, new))
        lost = max(before.get(name, 0) - after.get(name, 0) for name in ("row_count", USABLE))
        totals = {name: (before[name], after.get(name, 0)) for name in _totals(before)}
        whole = self.at_hand(earlier) if len(days) == len(old) else None
        is_cut = whole is not None and self.is_start(whole, self.journal.file(delivery))
        rows = before["row_count"], after["row_count"]
        change = Change(rows[0], max(lost, 0), totals or {"rows": rows}, is_cut)
        if cause := change.objection(self.limits, "the earlier version" if earlier else "the warehouse"):
            return cause
        if emptied and not self.handover.lets_days_go:
            return f"it has no trips on {describe_days(filter(None, emptied))}"
        return "a later version has been loaded since" if earlier and earlier.number > delivery.number else ""

    def _earlier_figures(self, subject: S, earlier: Delivery | None) -> ByDay:
        """From the earlier file or, failing that, from the stored rows."""
        if earlier:
            with suppress(BadData, FileNotFoundError):
                return self.figures(earlier, is_new=False)
        return self.stored_figures(subject)


def _rows(figures: ByDay, day: date | None) -> float:
    return figures.get(day, {}).get("row_count", 0)


def _totals(figures: Mapping[str, float]) -> list[str]:
    return [name for name, total in figures.items() if total and name not in ("row_count", USABLE)]


def _told(figures: Mapping[str, float]) -> str:
    return describe_figures({name: figures.get(name, 0) for name in ("row_count", *_totals(figures))})
