"""Takes in TLC's files. Each is a whole version of its month, so a later one can only be a correction."""

import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from cityflow_assets.days import FIRST_DAY, describe_days, month_days, month_of, today
from cityflow_assets.defs.trips import versions
from cityflow_assets.defs.trips.names import ZONE_LOOKUP, ZONE_SHAPES, Subject, month_name, precedence, subject_of
from cityflow_assets.defs.trips.tables import RAW_TRIPS, ZONES
from cityflow_assets.defs.trips.trip_file import READER_VERSION, TripFile, parse_name
from cityflow_assets.defs.trips.versions import ByDay, Figures
from cityflow_assets.deliveries.events import Events
from cityflow_assets.deliveries.intake import Intake
from cityflow_assets.deliveries.journal import COUNTED, Delivery
from cityflow_assets.deliveries.limits import NOW, describe_ids, held, is_start_of
from cityflow_assets.errors import BadData
from cityflow_assets.model.batch import Slot
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import QUICK_TO_HASH_BYTES, LandedFile, digest_of
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.ledger import Entry, Ledger, days_lacking_rows
from cityflow_assets.warehouse.source import Choice, Handover, Unsettled
from cityflow_assets.warehouse.store import Store

PIPELINE = "trips"
FILES_AT_ONCE = 2
TAKEN_BACK = "taken back"
"""The content of a slot whose only version has been taken back. It is stored empty."""


class TripIntake(Intake):
    """It looks only at the months of its handover, and at the zone files."""

    def __init__(
        self, settings: Settings, read_ledger: Callable[[], Ledger], handover: Handover, store: Store | None = None
    ) -> None:
        """Only an undo needs the `store`."""
        super().__init__(PIPELINE, settings, handover)
        self._ledger, self._store = read_ledger, store

    def rules(self) -> str:
        return f"{self.settings.trips.model_dump(exclude={'rules'})} {READER_VERSION} {self.handover.lets_days_go}"

    def is_wanted(self, name: str) -> bool:
        if not (parsed := parse_name(name)):
            return True
        return self.covers(parsed[0]) and parsed[1] in (self.settings.taxi_types or parsed[1:])

    def covers(self, month: date) -> bool:
        return month_of(self.handover.first or date.min) <= month <= (self.handover.last or date.max)

    def is_read(self, name: str) -> bool:
        return not self.why_unread(name)

    def why_unread(self, name: str) -> str:
        """Why a run would not read a file of this name; empty if it would."""
        if not (subject := subject_of(name)):
            return f"must have TLC's name, such as yellow_tripdata_2024-01.parquet or {ZONE_LOOKUP}"
        if isinstance(subject, str):
            return ""
        month, taxi_type = subject
        if not FIRST_DAY <= month <= today():
            return f"is for a month outside the partitions, {FIRST_DAY} through today"
        if self.settings.taxi_types and taxi_type not in self.settings.taxi_types:
            return f"is of a taxi type that is not chosen; add {taxi_type} to --taxi-types"
        if precedence(rival := self._foremost.get(subject, name)) > precedence(name):
            return f"would give way to {rival}; move that out of {self.landing.folder} first"
        return ""

    def named_files(self) -> Iterator[tuple[Path, str]]:
        for file in self.handover.files:
            if reason := self.why_unread(file.name.lower()):
                self.refuse(file, file.name.lower(), f"{file.name} {reason}.")
            else:
                yield file, file.name.lower()

    def take(self, path: Path, name: str, choice: Choice | None, **fields: Any) -> None:
        super().take(path, name, choice, **fields)
        if not fields and (parsed := parse_name(name)):  # A FILE stands for its whole month.
            self.ask_for(parsed, month_days(parsed[0]))

    def asked_days(self, subject: Subject | None) -> tuple[date, ...]:
        """Empty if all are."""
        return delivery.asked_days if (delivery := self.current().get(subject)) else ()

    def ask_for(self, subject: Subject, days: Sequence[date]) -> None:
        if asked := self.asked_days(subject):
            self.record(replace(self.current()[subject], asked_days=part_of_month([*asked, *days])))

    def goes_with_its_file(self, delivery: Delivery) -> bool:
        """So does a file that was taken in, and then could not be loaded."""
        if not delivery.counts:
            return super().goes_with_its_file(delivery)
        table, slots = _slots(subject_of(delivery.name))
        return not self._is_stored(delivery) and any(self._ledger().refused([table], slot) for slot in slots)

    def is_read_as(self, delivery: Delivery, choice: Choice) -> bool:
        """A version that counts does so in only one way."""
        return delivery.counts != (choice == "mistake")

    def days_lacking_rows(self, delivery: Delivery) -> list[date]:
        if not (self._store and delivery.first_day and delivery.last_day and self._ledger().entries(RAW_TRIPS)):
            return []
        with self._store.read() as db:
            return days_lacking_rows(db, RAW_TRIPS, delivery.first_day, delivery.last_day)

    def obstacle_to_revoking(self, delivery: Delivery) -> str:
        subject, chosen = subject_of(delivery.name), self.settings.taxi_types
        *earlier, current = (each for each in self.journal if each.counts and subject_of(each.name) == subject)
        if current.number != delivery.number:
            return f"{describe_ids([current])} has replaced it"
        if isinstance(subject, tuple) and chosen and subject[1] not in chosen:
            return f"{subject[1]} is not among the taxi_types"
        if earlier and not self._at_hand(earlier[-1]):
            return f"{describe_ids(earlier[-1:])} is gone, and with it the earlier rows"
        if not earlier and delivery.reading == "correction":
            return "only the warehouse had the rows that it replaced; deliver the right file in its place"
        if not earlier and subject == ZONE_SHAPES:
            return "there are no earlier shapes to go back to; deliver the right file in its place"
        return ""

    def is_pruned(self, name: str) -> bool:
        table, slots = _slots(subject_of(name))
        return any(entry.pruned_at for slot in slots if (entry := self._ledger().entry(table, slot)))

    def taken_back(self) -> dict[Subject | None, Delivery]:
        """What has been loaded, and now has no version that counts, with the one that was taken back last."""
        revised = sorted((each for each in self.journal if each.revisions), key=lambda each: each.revisions[-1].id)
        current = self.current() if revised else {}
        found = {subject_of(each.name): each for each in revised if each.revisions[-1].was in COUNTED}
        return {subject: each for subject, each in found.items() if subject not in current}

    def emptied_months(self) -> list[str]:
        """A message for each month of a requested range that an undo has left without any file."""
        months = {each[0] for each in self.current() if isinstance(each, tuple) and self.is_wanted(month_name(*each))}
        return [
            f"{each.name} was taken back, so its month has no trips. "
            f"`cityflow undo trips {each.revisions[-1].id}` restores it."
            for subject, each in self.taken_back().items()
            if isinstance(subject, tuple) and subject[0] not in months and self.is_wanted(each.name)
        ]

    def events(self, subject: Subject, day: date | None, stored: Entry | None, content: str) -> list[Event]:
        """Those through which a slot has this content in place of the stored one."""
        digests = [each.partition(" ")[0] for each in (stored.inputs.source if stored else "", content)]
        if digests[0] == digests[1]:
            return []
        by_digest = self._versions.get(subject, {})
        return self._events.behind(filter(None, map(by_digest.get, digests)), day, stored)

    @cached_property
    def _events(self) -> Events:
        return Events(self.journal)

    @cached_property
    def _versions(self) -> dict[Subject | None, dict[str, Delivery]]:
        """By subject and digest, the last delivery that has been loaded."""
        versions: dict[Subject | None, dict[str, Delivery]] = {}
        for each in (each for each in self.journal if each.counts or each.revisions):
            versions.setdefault(subject_of(each.name), {})[each.digest] = each
        return versions

    def current(self) -> dict[Subject | None, Delivery]:
        return {subject_of(each.name): each for each in self.journal if each.counts}

    def file(self, name: str) -> LandedFile | None:
        """The current version of a zone file."""
        return self._files(lambda subject: subject == name).get(name)

    def trip_files(self, month: date | None = None) -> dict[tuple[date, str], TripFile]:
        """By month and taxi type."""
        files = self._files(lambda subject: isinstance(subject, tuple) and month in (None, subject[0]))
        return {subject: TripFile(file, *subject) for subject, file in files.items() if isinstance(subject, tuple)}

    def unsettled(self) -> Unsettled:
        found = super().unsettled()
        stored = [
            name
            for name in self.unreadable.keys() & self.digests
            if self._is_stored(self.draft(name, self.digests[name]))
        ]
        remarks = [f"{name} is stored, but would now be refused: {self.unreadable[name]}" for name in stored]
        return replace(found, remarks=[*found.remarks, *remarks])

    def unreadable_causes(self) -> list[str]:
        current = self.current()
        return [cause for name, cause in self.unreadable.items() if self._at_hand(current.get(subject_of(name)))]

    def chores(self) -> list[Callable[[], object]]:
        """Parsing text would import modules, which two threads cannot safely do at once."""
        landed = {name: file for name, file in self.folder.items() if self.is_wanted(name)}
        paths = {
            name: file.path for name, file in landed.items() if name.endswith(".parquet") and file.is_large_and_new
        }
        given = (file for file in self.handover.files if file.stat().st_size >= QUICK_TO_HASH_BYTES)
        paths |= {file.name.lower(): file for file in given if file.suffix == ".parquet" and file.name not in landed}
        return [partial(self._survey_and_keep, *each) for each in sorted(paths.items()) if self.is_read(each[0])]

    def look_ahead(self, deliveries: Iterable[Delivery]) -> None:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            for each in (each for each in deliveries if each.name.endswith(".parquet")):
                pool.submit(self._survey, each)  # A failure comes up again when it is judged.

    def judge(self, delivery: Delivery, choice: Choice | None) -> Delivery:
        subject, file = subject_of(delivery.name), self.journal.file(delivery)
        assert subject
        if isinstance(subject, tuple):
            days = month_days(subject[0])
            row_count = TripFile(file, *subject).survey["rows"]
            delivery = replace(delivery, row_count=row_count, first_day=days[0], last_day=days[-1])
        elif subject == ZONE_SHAPES and not zipfile.is_zipfile(file.path):
            raise BadData(f"{delivery.name} is not a zip archive.")
        earlier = self.current().get(subject)
        delivery = replace(delivery, overlaps=(earlier.number,) if earlier else ())
        if earlier and earlier.digest == delivery.digest:
            return replace(delivery, reading="repeat")
        if (self._is_stored(delivery) and not earlier) or not (old := self._earlier_figures(subject, earlier)):
            return replace(delivery, reading="addition")
        if choice in ("addition", "update"):
            raise BadData(f"{delivery.name} can only replace the earlier version, so it cannot be read as an {choice}.")
        return self._correct(delivery, earlier, old, self._figures(subject, file, is_new=True), is_checked=not choice)

    def _correct(
        self, delivery: Delivery, earlier: Delivery | None, old: ByDay, new: ByDay, *, is_checked: bool
    ) -> Delivery:
        emptied = [day for day in old if day and day not in new]
        if is_checked:
            kept = {day: each for day, each in old.items() if day in new} if self.handover.lets_days_go else old
            is_cut = earlier is not None and self._is_start(earlier, delivery) and kept == old
            change = versions.change_between(kept, new, is_cut=is_cut)
            cause = change.objection(self.settings.trips, "the earlier version" if earlier else "the warehouse")
            if not cause and emptied and not self.handover.lets_days_go:
                cause = f"it has no trips on {describe_days(emptied)}"
            if not cause and earlier and earlier.number > delivery.number:
                cause = "a later version has been loaded since"
            if cause:
                options = "correction" + " --allow-empty" * bool(emptied)
                return held(delivery, cause, {NOW: versions.describe(old), options: versions.describe(new)})
        growth = {day: new.get(day, Figures()).row_count - old.get(day, Figures()).row_count for day in {*old, *new}}
        may_move_rows = min(growth.values()) < 0 < max(growth.values())
        return replace(
            delivery,
            reading="correction",
            replaces={earlier.number: earlier.row_count or versions.total_of(old).row_count} if earlier else {},
            tied_days=tuple(sorted(day for day, rows in growth.items() if day and rows and may_move_rows)),
        )

    def _earlier_figures(self, subject: Subject, earlier: Delivery | None) -> ByDay:
        """From the earlier file or, failing that, from the stored rows."""
        if subject == ZONE_SHAPES:
            return {}
        if file := self._at_hand(earlier):
            with suppress(BadData):
                return self._figures(subject, file, is_new=False)
        if isinstance(subject, tuple):
            return versions.stored_figures(self._ledger(), *subject)
        return {None: Figures(stored, None)} if (stored := self._ledger().row_count(ZONES)) else {}

    def _figures(self, subject: Subject, file: LandedFile, *, is_new: bool) -> ByDay:
        if isinstance(subject, str):
            return versions.zone_figures(file)
        return versions.month_figures(TripFile(file, *subject), reads_everything=is_new)

    def _is_start(self, earlier: Delivery, new: Delivery) -> bool:
        if not (whole := self._at_hand(earlier)):
            return False
        if not (parsed := parse_name(new.name)):
            return is_start_of(whole.path, self.journal.file(new).path)
        with suppress(BadData):
            return versions.is_start(TripFile(whole, *parsed), TripFile(self.journal.file(new), *parsed))
        return False

    def _is_stored(self, delivery: Delivery) -> bool:
        table, slots = _slots(subject_of(delivery.name))
        entries = filter(None, (self._ledger().entry(table, slot) for slot in slots))
        return any(entry.inputs.source.startswith(delivery.digest) for entry in entries)

    def _survey(self, delivery: Delivery) -> bool:
        """Caches what judging and loading it will need. Returns whether it is readable."""
        parsed = parse_name(delivery.name)
        assert parsed
        return TripFile(self.journal.file(delivery), *parsed).is_readable

    def _survey_and_keep(self, name: str, path: Path) -> None:
        landed = self.folder.get(name)
        self.journal.offer(digest := landed.digest if landed and landed.path == path else digest_of(path), path)
        if self._survey(self.draft(name, digest)):
            self.journal.keep(path, name, digest)

    def _files(self, is_wanted: Callable[[Subject | None], bool]) -> dict[Subject | None, LandedFile]:
        """An unreadable file with no earlier version is among them, so that whatever needs it says what is wrong."""
        unreadable = {subject_of(name): self.folder[name] for name in self.unreadable}
        current = self.current()
        return {
            subject: file
            for subject in filter(is_wanted, {**current, **unreadable})
            if (file := self._at_hand(current.get(subject)) or unreadable.get(subject))
        }

    def _at_hand(self, delivery: Delivery | None) -> LandedFile | None:
        return file if delivery and (file := self.journal.file(delivery)).is_at_hand else None

    @cached_property
    def _foremost(self) -> dict[Subject | None, str]:
        return {subject_of(name): name for name in sorted(self.folder, key=precedence)}


def part_of_month(days: Sequence[date]) -> tuple[date, ...]:
    """The days, unless they are their whole month."""
    return () if not days or set(days) >= set(month_days(days[0])) else tuple(sorted(set(days)))


def _slots(subject: Subject | None) -> tuple[Table, list[Slot]]:
    if isinstance(subject, tuple):
        return RAW_TRIPS, [Slot(day, subject[1]) for day in month_days(subject[0])]
    return ZONES, [Slot(None)] * (subject == ZONE_LOOKUP)
