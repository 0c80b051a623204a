"""The rows of a file source that no later delivery has replaced, by day, worked out from the landing folder."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.files import replacing
from cityflow_assets.core.query import Query, literal_path, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.rows.facts import Facts
from cityflow_assets.deliveries.rows.filing import Contents, Filed, filed_rows, marked
from cityflow_assets.deliveries.rows.parsing import FileRows
from cityflow_assets.deliveries.rows.second_reader import parsing_from_the_end
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.reader.layout import TRACE_COLUMNS, currency_clash
from cityflow_assets.store.base import Conflict
from cityflow_assets.store.connections import scratch
from cityflow_assets.store.export import copy


class Holdings:
    """It follows its journal as that changes."""

    def __init__(self, source: FileRows, settings: Settings, journal: Journal, stored: Stored) -> None:
        self.source, self.settings, self.journal, self._stored = source, settings, journal, stored
        self.version, self.layout, self.today = source.version(settings), source.layout(settings), today()
        self.contents = Facts(journal.landing, Contents, self.version)
        self._filed: dict[int, Filed] = {}
        self._by_day: dict[date, dict[int, Filed]] = defaultdict(dict)
        self._ever_starting: dict[date | None, set[int]] = defaultdict(set)
        self._currencies_seen: set[str | None] = set()
        self._changes_seen = len(journal.changed)
        self.read_together([each for each in journal if journal.stands(each) and not journal.replacers(each.number)])
        self._refresh(each.number for each in journal)
        self.contents.save()

    @property
    def filed(self) -> dict[int, Filed]:
        """By number, the deliveries that stand."""
        self._follow_journal()
        return self._filed

    def on(self, day: date) -> dict[int, Filed]:
        self._follow_journal()
        return self._by_day.get(day, {})

    def starting_on(self, day: date | None) -> list[Delivery]:
        """In the order of their last events, whether or not they stand."""
        self._follow_journal()
        ever = sorted(map(self.journal.__getitem__, self._ever_starting[day]), key=lambda each: each.events[-1].id)
        return [each for each in ever if each.verdict.extent.first_day == day]

    def holds_for(self, settings: Settings, journal: Journal) -> bool:
        """Whether working them out anew would give the same. What came from the warehouse may have changed."""
        return (
            bool(self.contents)
            and (self.settings, self.version, self.today) == (settings, self.source.version(settings), today())
            and (list(self.journal), self.journal.pruned_days) == (list(journal), journal.pruned_days)
            and not any(each.contents.from_warehouse for each in self._filed.values())
        )

    def read(self, delivery: Delivery) -> Filed:
        """All the rows of a delivery's file. Raises BadData or FileNotFoundError."""
        if not self.journal.file(delivery).is_at_hand:
            raise FileNotFoundError(delivery.name)
        return Filed(delivery, self._file_contents(delivery), self.version, self.today)

    def read_together(self, deliveries: Sequence[Delivery], lists: Sequence[str] = ()) -> dict[str, Exception]:
        """Finds their contents, and returns the errors that may pass. One query counts the rows of all.

        `lists` has lines to leave out, if it is just one delivery.
        """
        assert len(deliveries) == 1 or not lists
        parsed, errors = {}, dict[str, Exception]()
        new = {key: self.journal.file(each) for each in deliveries if (key := _key(each, lists)) not in self.contents}
        with parsing_from_the_end(new.values(), self.source, self.settings):
            for key, file in new.items():
                try:
                    parsed[key] = self.source.rows_of(file, self.settings)
                except (BadData, OSError) as error:
                    # A user's function may fail for reasons outside the file.
                    if isinstance(error, BadData) and not self.source.transform:
                        self.contents[key] = Contents(error=str(error))
                    else:
                        errors[key] = error
        counts = self._counts([each.path for each in parsed.values()], deliveries[0].number, lists) if parsed else []
        self.contents |= {key: file.counted(own) for (key, file), own in zip(parsed.items(), counts, strict=True)}
        if not lists:
            self.contents.save()
        return errors

    def less(self, delivery: Delivery, lists: Sequence[str]) -> Filed:
        """Without the listed lines. If the file is gone or unreadable, its rows are read from the raw table."""
        stored_key = f"{delivery.landed_at} {_key(delivery, lists)}"
        if not (contents := self.contents.get(stored_key)):
            try:
                contents = self._file_contents(delivery, lists)
            except (BadData, FileNotFoundError) as error:
                path, cause = self._stored_rows(delivery), str(error) * isinstance(error, BadData)
                counts = self._counts([path], delivery.number, lists, "_stored_day")[0] if path else ()
                contents = Contents(counts=counts, error=cause, from_warehouse=True)
                if counts and not (cause and self.source.transform):
                    self.contents[stored_key] = contents
        return Filed(delivery, contents, self.version, self.today, tuple(lists))

    def lists_of(self, number: int) -> tuple[str, ...]:
        """Those with the lines that other deliveries replace in this one."""
        return tuple(name for each in self.journal.replacers(number) for name in each.verdict.replaced.lines)

    def require_one_currency(self, new: Filed | None = None, replaced: Collection[int] = ()) -> None:
        """`new` is a delivery that would be added, in place of those `replaced`."""
        self._follow_journal()
        seen = {*self._currencies_seen, new.contents.currency if new else None} - {None}
        if len(seen) < 2 or not self.source.spec.one_currency:
            return
        files: dict[str, str] = {}
        for each in (*self.filed.values(), *filter(None, [new])):
            if each.contents.currency and each.stamps and each.number not in replaced:
                files.setdefault(each.contents.currency, each.delivery.name)
        if len(files) > 1:
            clash = currency_clash(files, self.layout)
            raise BadData(f"{new.delivery.name} cannot be loaded: {clash}" if new else clash[0].upper() + clash[1:])

    def require_usual_columns(self, new: Filed) -> None:
        """In a source of the user's own, a column that all earlier files have would otherwise load as nulls."""
        spec, found = self.source.spec, new.contents.found
        lacking = [each.name for each in spec.columns if not (each.name in found or each.optional or each.computed)]
        if not (found and lacking and (place := self.layout.types_place)):
            return
        earlier = [each.contents.found for each in self.filed.values() if each.contents.found]
        if earlier and (gone := [name for name in lacking if all(name in each for each in earlier)]):
            raise BadData(
                f"{new.delivery.name} has no column for {', '.join(gone)}, which every earlier file has. If a header "
                f"was renamed, add it to the column's aliases {place}. If files may lack it, add optional: true there."
            )

    def rows(self, deliveries: Iterable[Filed], days: Collection[date] = (), *, whole: bool = False) -> Query:
        """What is left of them as the raw table has it, with `_delivery`. Only the span of `days` is read."""
        deliveries = [each for each in deliveries if whole or each.stamps]
        days = days or {day for each in deliveries for day in (each.rows if whole else each.stamps)}
        paths = list(map(self._typed_rows, deliveries))
        rows = filed_rows(self.source.table, self.source.row_day, deliveries, paths, days)
        lists = {name for each in deliveries for name in each.lists if not whole}
        needed = {name for each in deliveries if not each.contents.from_warehouse for name in each.lists}
        if not all(map(self.journal.list_path, needed & lists)):
            raise self._missing_file("A list of replaced lines")
        left = "select * exclude (_is_replaced) from marked where not _is_replaced"
        return Query(left, marked=marked(rows, self.list_paths(sorted(lists))))

    def list_paths(self, lists: Iterable[str]) -> list[Path]:
        """Of those that are not gone."""
        return list(filter(None, map(self.journal.list_path, lists)))

    def _follow_journal(self) -> None:
        if changed := self.journal.changed[self._changes_seen :]:
            self._changes_seen += len(changed)
            self._refresh(dict.fromkeys(changed))

    def _refresh(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            for day in self._filed.pop(number).stamps if number in self._filed else ():
                del self._by_day[day][number]
            delivery = self.journal[number]
            self._ever_starting[delivery.verdict.extent.first_day].add(number)
            if self.journal.stands(delivery):
                filed = self._filed[number] = self.less(delivery, self.lists_of(number))
                self._currencies_seen.add(filed.contents.currency)
                for day in filed.stamps:
                    self._by_day[day][number] = filed

    def _file_contents(self, delivery: Delivery, lists: Sequence[str] = ()) -> Contents:
        if (key := _key(delivery, lists)) not in self.contents:
            if not all(map(self.journal.list_path, lists)):
                raise FileNotFoundError(lists)
            if error := self.read_together([delivery], lists).get(key):
                raise _naming(delivery, str(error)) if isinstance(error, BadData | PermissionError) else error
        if cause := self.contents[key].error:
            raise _naming(delivery, cause)
        return self.contents[key]

    def _stored_rows(self, delivery: Delivery) -> Path | None:
        """A copy of a delivery's rows in the raw table, in the shape of a parsed file."""
        if (target := self._stored_copy(delivery)).exists():
            return target
        table, spec = self.source.table, self.source.spec
        names = [*(column.name for column in spec.columns), *TRACE_COLUMNS]
        typed = ", ".join(f"null::{each.type} as {quoted(each.name)}" for each in table.columns)
        own = Query(
            f"select {', '.join(map(quoted, names))}, {quoted(spec.day)} as _stored_day"
            f" from (select {typed} where false union all by name from {table.sql_name})"
            " where source_file = $name and landed_at = $landed_at order by source_row",
            name=delivery.name,
            landed_at=delivery.landed_at,
        )
        with self._stored.raw_rows() as db:
            if db is None or not own.run(db, inside="select 1 from ({}) limit 1").fetchall():
                return None
            with replacing(target, durable=False) as draft:
                copy(db, own, draft)
        return target

    def _stored_copy(self, delivery: Delivery) -> Path:
        return Path(f"{self.journal.file(delivery).cache}.raw.{delivery.number}.{self.version}.parquet")

    def _typed_rows(self, filed: Filed) -> Path:
        with suppress(FileNotFoundError):
            if not filed.contents.from_warehouse:
                return self.source.rows_of(self.journal.file(filed.delivery), self.settings).path
            if (path := self._stored_copy(filed.delivery)).exists():
                return path
        raise self._missing_file(f"The copy of {filed.delivery.name}")

    def _missing_file(self, what: str) -> Conflict:
        """The cache refers to a file that has been deleted. Clear the cache, and return the error to raise."""
        self.contents.clear()
        self.contents.save()
        return Conflict(f"{what} has gone from {self.journal.landing.folder}; run again.")

    def _counts(self, paths: Sequence[Path], number: int = 0, lists: Sequence[str] = (), day: str = "") -> list[Any]:
        """The `Contents.counts` of each file, less the lines that the lists have for the delivery of this number."""
        rows = Query(
            f"select *, file_index, {day or self.source.row_day} as _day, $number as _delivery"
            " from read_parquet($files, hive_partitioning = false)",
            files=list(map(literal_path, paths)),
            number=number,
        )
        counts: list[list[Any]] = [[] for _ in paths]
        with scratch() as db:
            query = Query.from_file(__file__, "counts", marked=marked(rows, self.list_paths(lists)))
            for index, *row in query.run(db).fetchall():
                counts[index].append(row)
        return counts


def _naming(delivery: Delivery, cause: str) -> BadData:
    return BadData(cause if delivery.name.rpartition("/")[2] in cause else f"{delivery.name}: {cause}")


def _key(delivery: Delivery, lists: Sequence[str] = ()) -> str:
    """Without lists, it is the same before and after a file has become a delivery."""
    return " ".join([delivery.digest, delivery.name, *([str(delivery.number), *sorted(lists)] if lists else ())])
