"""Judges TLC's files. Each is a whole version of its month and taxi type, or of the zones."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.days import FIRST_DAY, month_days, month_of, next_month, today
from cityflow_assets.core.errors import BadData, first_line
from cityflow_assets.core.ledger import Entry, digest
from cityflow_assets.core.query import Query, parquet_rows
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Handover
from cityflow_assets.core.tables import Table
from cityflow_assets.defs.trips.names import ZONE_LOOKUP, ZONE_SHAPES, Subject, month_name, precedence, subject_of
from cityflow_assets.defs.trips.tables import MONEY_TOTALS, RAW_TRIPS, ZONES
from cityflow_assets.defs.trips.trip_file import READER_VERSION, TripFile, parse_name
from cityflow_assets.deliveries.events import Extent
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.landing.folder import QUICK_TO_HASH_BYTES, GivenFile, LandedFile, digest_of
from cityflow_assets.deliveries.limits import is_start_of
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.deliveries.versions import USABLE, ByDay, Versions
from cityflow_assets.reader.layout import Field, Layout
from cityflow_assets.store.connections import blaming, scratch

PIPELINE = "trips"
NO_MONTHS = Handover(first=date.max, last=date.min)
FILES_AT_ONCE = 2
ZONE_LAYOUT = Layout(
    tuple(Field(column.name, column.type, required=column.name != "service_zone") for column in ZONES.columns)
)
sql = partial(Query.from_file, __file__)


class TlcVersions(Versions[Subject | None]):
    """It looks only at the months of its handover, and at the zone files."""

    def __init__(self, settings: Settings, handover: Handover = NO_MONTHS, stored: Stored = Stored()) -> None:  # noqa: B008
        super().__init__(PIPELINE, settings, handover, stored)
        self.limits = settings.trips

    def subject_of(self, name: str) -> Subject | None:
        return subject_of(name)

    def rules(self) -> str:
        return f"{super().rules()} {READER_VERSION}"

    def is_wanted(self, name: str) -> bool:
        if not (parsed := parse_name(name)):
            return True
        is_in_range = month_of(self.handover.first or date.min) <= parsed[0] <= (self.handover.last or date.max)
        return is_in_range and parsed[1] in (self.settings.taxi_types or parsed[1:])

    def why_unread(self, name: str) -> str:
        if not (subject := subject_of(name)):
            return f"must have TLC's name, such as yellow_tripdata_2024-01.parquet or {ZONE_LOOKUP}"
        if isinstance(subject, tuple) and not FIRST_DAY <= subject[0] <= today():
            return f"is for a month outside the partitions, {FIRST_DAY} through today"
        if isinstance(subject, tuple) and subject[1] not in (self.settings.taxi_types or subject[1:]):
            return f"is of a taxi type that is not chosen; add {subject[1]} to --taxi-types"
        if precedence(rival := self._foremost.get(subject, name)) > precedence(name):
            file = self.folder[rival]
            remedy = f"delete {file.note.path}" if isinstance(file, GivenFile) else f"move that out of {file.folder}"
            return f"would give way to {rival}; {remedy} first"
        return ""

    def given_files(self) -> Iterator[tuple[Path, str]]:
        return ((file, file.name.lower()) for file in self.handover.files)

    def files(self, month: date | None = None) -> dict[Subject | None, LandedFile]:
        """An unreadable file with no earlier version is among them, so that whatever needs it says what is wrong."""
        current, unreadable = self.current(), {subject_of(name): self.folder[name] for name in self.unreadable}
        return {
            subject: file
            for subject in {**current, **unreadable}
            if not isinstance(subject, tuple) or (month in (None, subject[0]) and self.is_wanted(month_name(*subject)))
            if (file := self.at_hand(current.get(subject)) or unreadable.get(subject))
        }

    def extent(self, file: LandedFile) -> Extent:
        if parsed := parse_name(file.name):
            days = month_days(parsed[0])
            return Extent(TripFile(file, *parsed).survey["rows"], days[0], days[-1])
        if subject_of(file.name) == ZONE_SHAPES and not zipfile.is_zipfile(file.path):
            raise BadData(f"{file.name} is not a zip archive.")
        return Extent()

    def figures(self, delivery: Delivery, *, is_new: bool) -> ByDay:
        file = self.journal.file(delivery)
        if not (parsed := parse_name(file.name)):
            return {None: {"row_count": _count_zones(file)}} if subject_of(file.name) == ZONE_LOOKUP else {}
        query = sql("file_figures", month=parsed[0], next_month=next_month(parsed[0]), reads_everything=is_new)
        version = digest(READER_VERSION, query.sql, str(is_new))
        rows = file.fact("figures", version, lambda: [row[:-1] for row in _read(TripFile(file, *parsed), query)])
        names = ("row_count", USABLE, *MONEY_TOTALS)
        return {date.fromisoformat(day): dict(zip(names, figures, strict=True)) for day, *figures in rows}

    def stored_figures(self, subject: Subject | None) -> ByDay:
        return {
            slot.day: {name: value if name == "row_count" else float(value) for name, value in entry.figures.items()}
            for slot, entry in self._entries(subject).items()
            if entry.row_count
        }

    def is_stored(self, name: str, digest: str) -> bool:
        return any(entry.inputs.source.startswith(digest) for entry in self._entries(subject_of(name)).values())

    def is_start(self, whole: LandedFile, start: LandedFile) -> bool:
        """Whether the rows of `start` are the first of `whole`, however either was saved."""
        if not (parsed := parse_name(start.name)):
            return is_start_of(whole.path, start.path)
        earlier, new = TripFile(whole, *parsed), TripFile(start, *parsed)
        with suppress(BadData):
            if (rows := new.survey["rows"]) <= earlier.survey["rows"] and is_start_of(whole.path, start.path):
                return True
            query = sql("file_start", row_count=rows)
            return rows < earlier.survey["rows"] and _read(earlier, query) == _read(new, query)
        return False

    def goes_with_its_file(self, delivery: Delivery) -> bool:
        """So does a file that was taken in, and then could not be loaded."""
        if not delivery.counts or delivery.is_pruned:
            return super().goes_with_its_file(delivery)
        table, slots = _slots(subject_of(delivery.name))
        has_failed = any(self.stored.ledger.refused([table], slot) for slot in slots)
        return has_failed and not self.is_stored(delivery.name, delivery.digest)

    def obstacle(self, delivery: Delivery) -> str:
        subject = subject_of(delivery.name)
        if isinstance(subject, tuple) and subject[1] not in (self.settings.taxi_types or subject[1:]):
            return f"{subject[1]} is not among the taxi_types"
        if subject == ZONE_SHAPES and sum(each.counts for each in self.journal.namesakes(ZONE_SHAPES)) == 1:
            return "there are no earlier shapes to go back to; deliver the right file in its place"
        return super().obstacle(delivery)

    def is_pruned(self, name: str) -> bool:
        return any(entry.pruned_at for entry in self._entries(subject_of(name)).values())

    def faults(self) -> tuple[list[str], list[str]]:
        current, remarks = self.current(), []
        for name, cause in self.unreadable.items():
            with suppress(OSError):
                is_stored = self.is_stored(name, self.folder[name].digest)
                remarks += [f"{name} is stored, but would now be refused: {cause}"] * is_stored
        return [
            cause for name, cause in self.unreadable.items() if self.at_hand(current.get(subject_of(name)))
        ], remarks

    def chores(self) -> list[Callable[[], object]]:
        """Parsing text would import modules, which two threads cannot safely do at once."""
        landed = {name: file for name, file in self.folder.items() if self.is_wanted(name)}
        paths = {
            name: file.path for name, file in landed.items() if name.endswith(".parquet") and file.is_large_and_new
        }
        given = (file for file in self.handover.files if file.stat().st_size >= QUICK_TO_HASH_BYTES)
        paths |= {file.name.lower(): file for file in given if file.suffix == ".parquet" and file.name not in landed}
        return [partial(self._survey_and_keep, *each) for each in sorted(paths.items()) if not self.why_unread(each[0])]

    def look_ahead(self, deliveries: Sequence[Delivery]) -> None:
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            for each in (each for each in deliveries if each.name.endswith(".parquet")):
                pool.submit(self.extent, self.journal.file(each))  # A failure comes up again when it is judged.

    def _survey_and_keep(self, name: str, path: Path) -> None:
        landed = self.folder.get(name)
        self.journal.offer(content := landed.digest if landed and landed.path == path else digest_of(path), path)
        with suppress(BadData):
            self.extent(self.journal.file(delivery := self.journal.draft(name, content)))
            self.journal.keep(delivery, path)

    def _entries(self, subject: Subject | None) -> dict[Slot, Entry]:
        table, slots = _slots(subject)
        return {slot: entry for slot in slots if (entry := self.stored.ledger.entry(table, slot))}

    @cached_property
    def _foremost(self) -> dict[Subject | None, str]:
        return {subject_of(name): name for name in sorted(self.folder, key=precedence)}


def zone_rows(file: LandedFile) -> Query:
    return sql("zones", lookup=parquet_rows(file.staged(ZONE_LAYOUT)[0]))


def _count_zones(file: LandedFile) -> int:
    try:
        with scratch() as db:
            counts = zone_rows(file).run(db, inside="select count(*), count(distinct location_id) from ({})")
            ((rows, ids),) = counts.fetchall()
    except duckdb.InvalidInputException as error:
        raise BadData(f"{file.name} cannot be read: {first_line(error).partition(': ')[2]}") from error
    if ids < rows:
        raise BadData(f"{file.name} has a zone without an id, or lists one twice.")
    return rows


def _slots(subject: Subject | None) -> tuple[Table, list[Slot]]:
    if isinstance(subject, tuple):
        return RAW_TRIPS, [Slot(day, subject[1]) for day in month_days(subject[0])]
    return ZONES, [Slot(None)] * (subject == ZONE_LOOKUP)


def _read(file: TripFile, query: Query) -> list[Any]:
    with blaming(f"{file.name} is corrupt"), scratch() as db:
        return query.given(file_rows=file.rows()).run(db).fetchall()
