"""The rows of a file source that no later delivery has replaced, by day, worked out from the landing folder."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.files import replacing
from cityflow_assets.core.query import Query, literal_path, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.rows.filing import Contents, Filed, filed_rows, marked
from cityflow_assets.deliveries.rows.parsing import Parsed
from cityflow_assets.deliveries.rows.rows import FileRows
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
        self._filed: dict[int, Filed] = {}
        self._by_day: dict[date, dict[int, Filed]] = defaultdict(dict)
        self._index, self._unsaved = journal.landing.remembered("contents"), dict[str, Any]()
        self._changes_seen = len(journal.changed)
        self._refresh(each.number for each in journal)
        self.remember()

    @property
    def filed(self) -> dict[int, Filed]:
        """By number, the deliveries that stand."""
        self._follow_journal()
        return self._filed

    def on(self, day: date) -> dict[int, Filed]:
        self._follow_journal()
        return self._by_day.get(day, {})

    def remember(self) -> None:
        if self._unsaved:
            self._index, self._unsaved = self._index | self._unsaved, {}
            self.journal.landing.remember("contents", self._index)

    def read(self, delivery: Delivery) -> Filed:
        """All the rows of a delivery's file. Raises BadData."""
        return Filed(delivery, self._file_contents(delivery, ()), self.version, self.today)

    def read_together(self, deliveries: Sequence[Delivery]) -> list[Filed]:
        """Those that can be read. One query counts the rows of all."""
        parsed = {}
        for each in deliveries:
            with suppress(BadData, OSError):
                parsed[each.number] = self.source.rows_of(self.journal.file(each), self.settings)
        counts = self._counts({number: each.path for number, each in parsed.items()}) if parsed else {}
        filed = []
        for each in (each for each in deliveries if each.number in parsed):
            contents = _contents(parsed[each.number], counts[each.number])
            self.journal.file(each).fact("contents", self.version, partial(tuple, contents))
            filed.append(Filed(each, contents, self.version, self.today))
        return filed

    def less(self, delivery: Delivery, lists: Sequence[str]) -> Filed:
        """Without the listed lines. If the file is gone or unreadable, its rows are read from the raw table."""
        key = f"{delivery.number} {delivery.digest or delivery.landed_at} {delivery.name}"
        signature = " ".join([self.version, *sorted(lists)])
        known_signature, *known = self._index.get(key, [""])
        if known_signature == signature:
            return Filed(delivery, Contents(*known), self.version, self.today, tuple(lists))
        try:
            has_lists = all(map(self.journal.list_path, lists))
            contents = self._file_contents(delivery, lists) if has_lists else self._stored_contents(delivery, lists)
        except FileNotFoundError:
            contents = self._stored_contents(delivery, lists)
        except BadData as error:
            contents = self._stored_contents(delivery, lists)._replace(error=str(error))
        if not contents.from_warehouse or (contents.counts and not (contents.error and self.source.transform)):
            self._unsaved[key] = [signature, *contents]
        return Filed(delivery, contents, self.version, self.today, tuple(lists))

    def lists_of(self, number: int) -> tuple[str, ...]:
        """Those with the lines that other deliveries replace in this one."""
        return tuple(name for each in self.journal.replacers(number) for name in each.verdict.replaced.lines)

    def require_one_currency(self, new: Filed | None = None, replaced: Collection[int] = ()) -> None:
        """`new` is a delivery that would be added, in place of those `replaced`."""
        files: dict[str, str] = {}
        for each in (*self.filed.values(), *filter(None, [new])) if self.source.spec.one_currency else ():
            if each.contents.currency and each.stamps and each.delivery.number not in replaced:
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

    def rows(self, days: Iterable[tuple[Filed, date]], *, whole: bool = False) -> Query:
        """These deliveries' rows on these days, as the raw table has them, with `source_delivery`."""
        days = list(days)
        filed = {each.delivery.number: each for each, _ in days}
        paths = {number: self._typed_rows(each) for number, each in filed.items()}
        lists = [] if whole else sorted({name for each in filed.values() for name in each.lists})
        needed = {name for each in filed.values() if not each.contents.from_warehouse for name in each.lists}
        if not all(map(self.journal.list_path, needed.intersection(lists))):
            raise self._missing_file("A list of replaced lines")
        return filed_rows(self.source.table, self.source.row_day, paths, days, self._paths(lists))

    def _follow_journal(self) -> None:
        if changed := self.journal.changed[self._changes_seen :]:
            self._changes_seen += len(changed)
            self._refresh(dict.fromkeys(changed))

    def _refresh(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            for day in self._filed.pop(number).stamps if number in self._filed else ():
                del self._by_day[day][number]
            if self.journal.stands(delivery := self.journal[number]):
                filed = self._filed[number] = self._known_or_read(delivery)
                for day in filed.stamps:
                    self._by_day[day][number] = filed

    def _known_or_read(self, delivery: Delivery) -> Filed:
        lists, known = self.lists_of(delivery.number), self.source.last_filed.get(delivery.number)
        if known and (known.delivery, known.version, known.today, known.lists) == (
            delivery,
            self.version,
            self.today,
            lists,
        ):
            return known
        filed = self.less(delivery, lists)
        if not filed.contents.from_warehouse:
            self.source.last_filed[delivery.number] = filed
        return filed

    def _file_contents(self, delivery: Delivery, lists: Sequence[str]) -> Contents:
        file = self.journal.file(delivery)

        def count_or_error() -> Contents:
            try:
                parsed = self.source.rows_of(file, self.settings)
            except BadData as error:
                if self.source.transform:
                    # A user's function may fail for reasons outside the file, so the error is not cached.
                    raise
                return Contents(False, (), error=str(error))
            return _contents(parsed, self._counts({delivery.number: parsed.path}, lists)[delivery.number])

        try:
            contents = Contents(*(count_or_error() if lists else file.fact("contents", self.version, count_or_error)))
        except (BadData, PermissionError) as error:
            contents = Contents(False, (), error=str(error))
        if cause := contents.error:
            raise BadData(cause if delivery.name.rpartition("/")[2] in cause else f"{delivery.name}: {cause}")
        return contents

    def _stored_contents(self, delivery: Delivery, lists: Sequence[str]) -> Contents:
        number, path = delivery.number, self._stored_rows(delivery)
        counts = self._counts({number: path}, lists, "stored_day")[number] if path else ()
        return Contents(True, counts, from_warehouse=True)

    def _stored_rows(self, delivery: Delivery) -> Path | None:
        """A copy of a delivery's rows in the raw table, in the shape of a parsed file."""
        if (target := self._stored_copy(delivery)).exists():
            return target
        table, spec = self.source.table, self.source.spec
        names = [*(column.name for column in spec.columns), *TRACE_COLUMNS]
        typed = ", ".join(f"null::{each.type} as {quoted(each.name)}" for each in table.columns)
        own = Query(
            f"select {', '.join(map(quoted, names))}, {quoted(spec.day)} as stored_day"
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
        return Path(f"{self.journal.file(delivery).cache}.stored.{delivery.number}.{self.version}.parquet")

    def _typed_rows(self, filed: Filed) -> Path:
        delivery = filed.delivery
        with suppress(FileNotFoundError):
            if not filed.contents.from_warehouse:
                return self.source.rows_of(self.journal.file(delivery), self.settings).path
            if (path := self._stored_copy(delivery)).exists():
                return path
        raise self._missing_file(f"The copy of {delivery.name}")

    def _missing_file(self, what: str) -> Conflict:
        """The cache refers to a file that has been deleted. Clear the cache, and return the error to raise."""
        self.source.last_filed.clear()
        self.journal.landing.remember("contents", {})
        return Conflict(f"{what} has gone from {self.journal.landing.folder}; run again.")

    def _paths(self, lists: Iterable[str]) -> list[Path]:
        return list(filter(None, map(self.journal.list_path, lists)))

    def _counts(self, paths: Mapping[int, Path], lists: Sequence[str] = (), day: str = "") -> dict[int, list[Any]]:
        rows = Query(
            f"select *, {day or self.source.row_day} as row_day, $numbers[file_index::integer + 1] as source_delivery"
            " from read_parquet($files, hive_partitioning = false)",
            files=list(map(literal_path, paths.values())),
            numbers=list(paths),
        )
        counts: dict[int, list[Any]] = {number: [] for number in paths}
        with scratch() as db:
            query = Query.from_file(__file__, "counts", marked=marked(rows, self._paths(lists)))
            for number, *row in query.run(db).fetchall():
                counts[number].append(row)
        return counts


def _contents(parsed: Parsed, counts: Sequence[Any]) -> Contents:
    return Contents(parsed.dated, counts, parsed.warnings, parsed.notes, parsed.currency, found=parsed.found)
