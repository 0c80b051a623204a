"""The rows of a file source that no later delivery has replaced, by day, worked out from the landing folder."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityflow_assets.days import today
from cityflow_assets.deliveries.journal import Delivery, Journal
from cityflow_assets.deliveries.retention import closed_in
from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.filing import Contents, Filed, filed_rows, select_marked
from cityflow_assets.file_sources.parsing import layout_of
from cityflow_assets.files import replacing
from cityflow_assets.model.query import Connection, Query, parquet_rows, quoted
from cityflow_assets.settings import Settings
from cityflow_assets.sources.reader.layout import TRACE_COLUMNS, currency_clash
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.store import Conflict

if TYPE_CHECKING:
    from cityflow_assets.file_sources.source import LandedRows

StoredRows = Callable[[], AbstractContextManager[Connection | None]]
"""Opens the warehouse, if the raw table is there."""


class Holdings:
    def __init__(
        self, source: LandedRows, settings: Settings, journal: Journal, stored: StoredRows, earlier: Holdings | None
    ) -> None:
        """`earlier` serves as a cache: deliveries that have not changed since are not read again."""
        self.source, self.settings, self.journal, self._stored = source, settings, journal, stored
        self.version, self.today = source.version(settings), today()
        self.closed = closed_in(journal.landing)
        self.filed: dict[int, Filed] = {}
        """By number, the loaded deliveries that no single later delivery has replaced whole."""
        self.by_day: dict[date, dict[int, Filed]] = defaultdict(dict)
        self._by_currency: dict[str, dict[int, str]] = defaultdict(dict)
        self._replacers: dict[int, dict[int, Delivery]] = defaultdict(dict)
        self._index, self._unsaved = journal.landing.remembered("contents"), dict[str, Any]()
        is_usable = earlier and (earlier.version, earlier.today) == (self.version, self.today)
        self._known: dict[int, tuple[str, Filed]] = dict(earlier._known) if earlier and is_usable else {}
        for delivery in journal:
            for number in delivery.replaces:
                self._replacers[number][delivery.number] = delivery
        for delivery in journal:
            self._add(delivery)
        self.remember()

    def update(self, before: Delivery | None, after: Delivery) -> None:
        """Bring the rows up to date after a line of the journal has changed from `before` to `after`."""
        for number in before.replaces if before else ():
            del self._replacers[number][after.number]
        for number in after.replaces:
            self._replacers[number][after.number] = after
        self._refresh({after.number, *after.replaces, *(before.replaces if before else ())})

    @contextmanager
    def without_rows_replaced_by(self, delivery: Delivery) -> Iterator[None]:
        """For a delivery that is being judged, and so replaces nothing in the journal."""
        for number in delivery.replaces:
            self._replacers[number][delivery.number] = delivery
        try:
            self._refresh(delivery.replaces)
            yield
        finally:
            for number in delivery.replaces:
                del self._replacers[number][delivery.number]
            self._refresh(delivery.replaces)

    def is_replaced_whole(self, delivery: Delivery) -> bool:
        return any(each.replaces[delivery.number] >= delivery.row_count for each in self.replacers(delivery.number))

    def _refresh(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            for day in self.filed.pop(number).stamps if number in self.filed else ():
                del self.by_day[day][number]
            for names in self._by_currency.values():
                names.pop(number, None)
            self._add(self.journal[number])

    def remember(self) -> None:
        if self._unsaved:
            self._index, self._unsaved = self._index | self._unsaved, {}
            self.journal.landing.remember("contents", self._index)

    def replacers(self, number: int) -> list[Delivery]:
        return list(self._replacers.get(number, {}).values())

    def read(self, delivery: Delivery, *, whole: bool = False) -> Filed:
        """Read a delivery's file, without its replaced rows unless `whole`. Raises BadData."""
        file = self.journal.file(delivery)
        lists = [] if whole else self._list_paths([delivery.number])

        def count_or_error() -> Contents:
            try:
                parsed = self.source.rows_of(file, self.settings)
            except BadData as error:
                if self.source.transform:
                    # A user's function may fail for reasons outside the file, so the error is not cached.
                    raise
                return Contents(False, (), error=str(error))
            counts = self._counts(delivery, parsed.path, self.source.row_day, lists)
            return Contents(parsed.dated, counts, parsed.warnings, parsed.notes, parsed.currency, found=parsed.found)

        try:
            contents = Contents(*(count_or_error() if lists else file.fact("contents", self.version, count_or_error)))
        except (BadData, PermissionError) as error:
            contents = Contents(False, (), error=str(error))
        if cause := contents.error:
            raise BadData(cause if delivery.base_name in cause else f"{delivery.name}: {cause}")
        return Filed(delivery, contents, self.version, self.today)

    def require_one_currency(self, new: Filed | None = None, replaced: Collection[int] = ()) -> None:
        """`new` is a delivery that would be added, in place of those `replaced`."""
        files = {
            currency: name
            for currency, names in self._by_currency.items()
            if (name := next((name for number, name in names.items() if number not in replaced), None))
        }
        if new and new.contents.currency:
            files.setdefault(new.contents.currency, new.delivery.name)
        if len(files) > 1:
            clash = currency_clash(files, layout_of(self.source.spec, self.settings))
            raise BadData(f"{new.delivery.name} cannot be loaded: {clash}" if new else clash[0].upper() + clash[1:])

    def require_usual_columns(self, new: Filed) -> None:
        """In a source of the user's own, a column that all earlier files have would otherwise load as nulls."""
        spec, found = self.source.spec, new.contents.found
        lacking = [each.name for each in spec.columns if not (each.name in found or each.optional or each.computed)]
        if not (found and lacking and (place := layout_of(spec).types_place)):
            return
        earlier = [each.contents.found for each in self.filed.values() if each.contents.found]
        if earlier and (gone := [name for name in lacking if all(name in each for each in earlier)]):
            raise BadData(
                f"{new.delivery.name} has no column for {', '.join(gone)}, which every earlier file has. If a header "
                f"was renamed, add it to the column's aliases {place}. If files may lack it, add optional: true there."
            )

    def read_or_recover(self, delivery: Delivery) -> Filed:
        """Read a delivery from its file. If that is gone or unreadable, read its rows from the raw table."""
        return Filed(delivery, self._contents(delivery, self._signature(delivery)), self.version, self.today)

    def rows(self, days: Iterable[tuple[Filed, date]], *, whole: bool = False) -> Query:
        """These deliveries' rows on these days, as the raw table has them, with `source_delivery`."""
        days = list(days)
        filed = {each.delivery.number: each for each, _ in days}
        paths = {number: self._typed_rows(each) for number, each in filed.items()}
        from_files = [number for number, each in filed.items() if not each.contents.from_warehouse]
        if not whole and not all(map(self.journal.list_path, self._list_names(from_files))):
            raise self._missing_file("A list of replaced lines")
        lists = [] if whole else self._list_paths(filed)
        return filed_rows(self.source.table, self.source.row_day, paths, days, lists)

    def _add(self, delivery: Delivery) -> None:
        if not delivery.counts or self.closed.covers(delivery) or self.is_replaced_whole(delivery):
            return
        signature = self._signature(delivery)
        known_signature, filed = self._known.get(delivery.number, ("", None))
        if not (filed and known_signature == signature and filed.delivery is delivery):
            filed = self.read_or_recover(delivery)
            if filed.rows or not filed.contents.from_warehouse:
                self._known[delivery.number] = signature, filed
        self.filed[delivery.number] = filed
        if filed.contents.currency and filed.stamps:
            self._by_currency[filed.contents.currency][delivery.number] = delivery.name
        for day in filed.stamps:
            self.by_day[day][delivery.number] = filed

    def _signature(self, delivery: Delivery) -> str:
        """Changes when the file would be parsed differently, or when other lines of it are replaced."""
        return " ".join([self.version, *self._list_names([delivery.number])])

    def _contents(self, delivery: Delivery, signature: str) -> Contents:
        key = f"{delivery.number} {delivery.digest or delivery.landed_at} {delivery.name}"
        known_signature, *known = self._index.get(key, [""])
        if known_signature == signature:
            return Contents(*known)
        try:
            has_lists = all(map(self.journal.list_path, self._list_names([delivery.number])))
            contents = self.read(delivery).contents if has_lists else self._stored_contents(delivery)
        except FileNotFoundError:
            contents = self._stored_contents(delivery)
        except BadData as error:
            contents = self._stored_contents(delivery)._replace(error=str(error))
        if not contents.from_warehouse or (contents.counts and not (contents.error and self.source.transform)):
            self._unsaved[key] = [signature, *contents]
        return contents

    def _stored_contents(self, delivery: Delivery) -> Contents:
        path = self._stored_rows(delivery)
        counts = self._counts(delivery, path, "stored_day", self._list_paths([delivery.number])) if path else ()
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
        with self._stored() as db:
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
        self.source.forget(self.settings)
        return Conflict(f"{what} has gone from {self.journal.landing.folder}; run again.")

    def _list_names(self, numbers: Iterable[int]) -> list[str]:
        return sorted({name for number in numbers for each in self.replacers(number) for name in each.replaced_lines})

    def _list_paths(self, numbers: Iterable[int]) -> list[Path]:
        return [path for name in self._list_names(numbers) if (path := self.journal.list_path(name))]

    def _counts(self, delivery: Delivery, path: Path, row_day: str, lists: list[Path]) -> list[Any]:
        rows = Query("select *, $number as source_delivery from file_rows", file_rows=parquet_rows(path))
        counts = (
            f"select source_member, {row_day}::varchar, count(*) filter (not is_replaced),"
            " coalesce(sum(source_row) filter (not is_replaced), 0) from marked group by all order by all"
        )
        with scratch() as db:
            return select_marked(rows.given(number=delivery.number), lists, counts).run(db).fetchall()
