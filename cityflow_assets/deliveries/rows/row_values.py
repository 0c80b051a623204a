"""Hashes each row's day, scope, id and other values. Two rows are the same if these hashes are."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query, literal_path, parquet_rows, quoted, records
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.holdings import Holdings
from cityflow_assets.deliveries.rows.keys import comparable, has_whole_key, scope_and_id
from cityflow_assets.reader.layout import NOT_COUNTED, Field
from cityflow_assets.store.connections import connect, scratch

sql = partial(Query.from_file, __file__)
FEW_ROWS = 1000
SKETCH_ROWS = 32


class Profile(NamedTuple):
    """A cached summary of a delivery. Two profiles often show that no row is shared, which saves a full comparison."""

    scopes: frozenset[int]
    shape: int
    """The same for the same number of rows on each day and in each scope."""
    has_ids: bool
    """Whether most of its rows have an id."""
    ids: frozenset[int] | None
    """Both `ids` and `values` are None for a delivery of more than FEW_ROWS rows."""
    values: frozenset[int] | None

    def may_repeat(self, other: "Profile") -> bool:
        if self.ids is None or other.ids is None or self.values is None or other.values is None:
            return True
        return bool(self.ids & other.ids or self.values & other.values)

    def may_share_ids(self, other: "Profile") -> bool:
        may_share = self.ids is None or other.ids is None or self.ids & other.ids
        return bool(may_share and self.scopes & other.scopes)


@dataclass(frozen=True)
class Sketch:
    """A sample of a delivery's ids. It is small, since those of all deliveries are kept in one file."""

    size: int
    """With fewer marks than this, it has every id."""
    marks: Sequence[int]
    """The smallest hashes of scope and id, in order, so that two samples pick the same ids."""
    days: Sequence[int]
    """The number of each one's day; 0 if it has several."""
    least_id: str
    greatest_id: str

    @cached_property
    def day_of(self) -> dict[int, int]:
        return dict(zip(self.marks, self.days, strict=True))

    def reach(self, other: "Sketch") -> int:
        """For how many of the other's marks it shows whether its delivery has them."""
        return bisect(other.marks, self.marks[-1]) if len(self.marks) == self.size else len(other.marks)


class RowValues:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings, self.spec = holdings, holdings.source.spec
        self.totals = tuple(self.spec.totals)
        # DuckDB's hashes may differ between its releases.
        hashing = self._hashed(Query("from filed"), with_ids=True).text
        self._version = digest(holdings.version, duckdb.__version__, hashing, sql("sketch").sql)
        self._profiles: dict[tuple[str, bool], Profile] = {}
        self._sketches: dict[str, Sketch] = {}
        self._new_sketches: dict[str, Sequence[Any]] = {}
        self._large_sketches: dict[str, Sketch] = {}
        self._group: dict[str, Filed] = {}
        self._of_group: dict[tuple[str, int], dict[int, Sequence[Any]]] = {}

    def expect(self, group: Sequence[Filed]) -> None:
        """Whatever is asked about one of these is measured for all, as a query costs more than a small file's rows."""
        self._group, self._of_group = {each.key: each for each in group if each.row_count}, {}

    @contextmanager
    def workspace(self) -> Iterator[Connection]:
        """A temporary database that spills to disk at the memory limit. Each cursor has its own temporary tables."""
        settings = self.holdings.settings
        settings.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".spill-", dir=settings.cache) as folder, connect(settings) as db:
            yield db.execute("set temp_directory = ?", [folder]).execute("set global preserve_insertion_order = false")

    def profile(self, filed: Filed) -> Profile:
        """It covers all the delivery's rows, replaced or not."""
        if (key := (filed.key, filed.contents.from_warehouse)) not in self._profiles:
            scopes, shape, has_ids, *few = self._fact("profile", filed)
            ids, values = (None if each is None else frozenset(each) - {None} for each in few)
            self._profiles[key] = Profile(frozenset(scopes), shape, has_ids, ids, values)
        return self._profiles[key]

    def have_same_shape(self, one: Filed, other: Filed) -> bool:
        is_alike = len(one.rows) > 1 and one.rows.keys() == other.rows.keys()
        return is_alike and self.profile(one).shape == self.profile(other).shape

    def differ_only_in_ids(self, new: Filed, earlier: Filed) -> bool:
        """Happens when a spreadsheet cuts ids of over 15 digits. Files whose rows are all equal can match by chance."""
        own, theirs = self.profile(new), self.profile(earlier)
        return (
            new.row_count == earlier.delivery.row_count
            and own.has_ids
            and theirs.has_ids
            and (own.values is None or len(own.values) > 1)
            and own.values == theirs.values
            and not (own.ids and theirs.ids and 2 * len(own.ids & theirs.ids) > len(theirs.ids))
            and new.rows.keys() == earlier.rows.keys()
            and self.rows_hash(new, with_ids=False) == self.rows_hash(earlier, with_ids=False)
            and self.rows_hash(new) != self.rows_hash(earlier)
        )

    def sketch(self, filed: Filed) -> Sketch:
        if (key := filed.key) not in self._sketches:
            if not (found := self._saved_sketches.get(key)):
                found = self._new_sketches[key] = self._measure("sketch", filed, SKETCH_ROWS)
            self._sketches[key] = Sketch(SKETCH_ROWS, *found)
        return self._sketches[key]

    def large_sketch(self, filed: Filed) -> Sketch:
        if (key := filed.key) not in self._large_sketches:
            self._large_sketches[key] = Sketch(FEW_ROWS, *self._fact("sketch", filed))
        return self._large_sketches[key]

    @cached_property
    def _saved_sketches(self) -> Mapping[str, Any]:
        return self.holdings.journal.landing.remembered("sketches").get(self._version, {})

    def remember(self) -> None:
        self.holdings.remember()
        if self._new_sketches:
            sketches = {**self._saved_sketches, **self._new_sketches}
            self.holdings.journal.landing.remember("sketches", {self._version: sketches})

    def sums(self, deliveries: Sequence[Filed]) -> dict[str, Any]:
        """The count and totals of their readable rows."""
        if not (deliveries := [each for each in deliveries if each.stamps]):
            return dict.fromkeys(["row_count", *self.totals], 0)
        with scratch() as db:
            sums = Query("select sum(columns('^total_')) from hashed", hashed=self.keyed(deliveries))
            return self.with_total_names(records(sums.run(db))[0])

    def with_total_names(self, row: Mapping[str, Any]) -> dict[str, Any]:
        named = {name: row[f"total_{index}"] or 0 for index, name in enumerate(self.totals)}
        return {"row_count": row["total_rows"] or 0, **named}

    def brought_back(self, db: Connection, new: Filed, fresh: Query) -> int:
        """How many of a delivery's `fresh` rows are ones that a correction has replaced."""
        journal, first, last = self.holdings.journal, min(new.stamps), max(new.stamps)
        names = [
            name
            for each in journal
            for name in each.verdict.replaced.values
            if min(days := each.days) <= last and first <= max(days)
        ]
        if not (paths := list(filter(None, map(journal.list_path, names)))):
            return 0
        found = "select count(*) from fresh_rows semi join corrected using (fingerprint)"
        return Query(found, fresh_rows=fresh, corrected=parquet_rows(*paths)).run(db).fetchall()[0][0]

    def rows_hash(self, filed: Filed, *, with_ids: bool = True) -> int:
        """The same for the same rows in any order. An undated file's day is no part of it."""
        return self._fact("rows_hash", filed)[not with_ids]

    def _fact(self, name: str, filed: Filed) -> Sequence[Any]:
        """Cached with the delivery's file."""
        delivery = filed.delivery
        stored = str(delivery.number * filed.contents.from_warehouse)
        version = digest(self._version, sql(name).sql, stored, str(delivery.only_day))
        return self.holdings.journal.file(delivery).fact(name, version, partial(self._measure, name, filed))

    def _measure(self, name: str, filed: Filed, size: int = FEW_ROWS) -> Sequence[Any]:
        """The delivery's row of the query of this name, which goes over all its rows and lists up to `size`."""
        if filed.contents.from_warehouse or not (member := self._group.get(filed.key)):
            return self._measure_all(name, [filed], size)[filed.delivery.number]
        if (name, size) not in self._of_group:
            self._of_group[name, size] = self._measure_all(name, list(self._group.values()), size)
        return self._of_group[name, size][member.delivery.number]

    def _measure_all(self, name: str, deliveries: Sequence[Filed], size: int) -> dict[int, Sequence[Any]]:
        first_id = next(iter(scope_and_id(self.spec, self.spec.columns)[1]), "null")
        rows = self._rows(deliveries, whole=True)
        query = sql(
            name,
            hashed=self._hashed(rows, with_ids=True, more_columns=[f"{first_id}::varchar as id_text"]),
            dated=[each.delivery.number for each in deliveries if each.contents.dated],
            small=[each.delivery.number for each in deliveries if each.row_count <= size],
            size=size,
        )
        with scratch() as db:
            return {number: row for number, *row in query.run(db).fetchall()}

    def keyed(self, deliveries: Sequence[Filed]) -> Query:
        """The hashed rows that are left of them, with their ids."""
        return self._hashed(self._rows(deliveries, whole=False), with_ids=True)

    def compared(self, deliveries: Sequence[Filed], *, with_ids: bool, whole: bool) -> tuple[Query, bool]:
        """The hashed rows, and whether times of day are hashed too: only without ids, and if all files have times."""
        rows = self._rows(deliveries, whole=whole)
        if with_ids or not (times := self._times(deliveries)):
            return self._hashed(rows, with_ids=with_ids), False
        # A spreadsheet drops the seconds when it saves a file.
        step = 1 if all(has_seconds for _, has_seconds in times) else 60
        paths = {each.delivery.number: path for each, (path, _) in zip(deliveries, times, strict=True)}
        timed = _beside(rows, paths, f"epoch({quoted(str(self.spec.date))}::time)::integer // {step}")
        return self._hashed(timed, with_ids=False, more_values=["side_value"]), True

    def versioned(self, deliveries: Sequence[Filed]) -> Query | None:
        """As `keyed`, with each row's `version`. None if the first delivery has none."""
        if not (self.spec.version or self._export_versions(deliveries[0])):
            return None
        rows, version = self._rows(deliveries, whole=False), quoted(self.spec.version or "side_value")
        if not self.spec.version:
            paths = {each.delivery.number: path for each in deliveries if (path := self._export_versions(each))}
            rows = _beside(rows, paths, "version")
        return self._hashed(rows, with_ids=True, more_columns=[f"{version} as version"])

    def has_versions(self, filed: Filed) -> bool:
        if not (rows := self.versioned([filed])):
            return False
        with scratch() as db:
            return bool(
                rows.run(db, inside="from ({}) where id is not null and version is not null limit 1").fetchall()
            )

    def _export_versions(self, filed: Filed) -> Path | None:
        """The file with just the column that its known export names as its `version`."""
        layout, file = self.holdings.layout, self.holdings.journal.file(filed.delivery)
        with suppress(BadData, FileNotFoundError):
            for export in (each for each in layout.layouts if each.version and not filed.contents.from_warehouse):
                if export.name in file.staged(layout)[1]["layouts"]:
                    fields = [Field("version", "TIMESTAMP", header=export.version)]
                    alone = replace(layout, fields=fields, layouts=[], date_field=None, currency_field=None)
                    return file.staged(alone, "versions")[0]
        return None

    def as_delivered(self, filed: Filed, *, with_ids: bool) -> Query:
        """All of a delivery's hashed rows, where those that give way to a later member still count."""
        if not (with_ids and self.spec.key_spans_days):
            return self.compared([filed], with_ids=with_ids, whole=True)[0]
        unmarked = "select * replace (nullif(problem, 'superseded') as problem) from in_file"
        return self._hashed(Query(unmarked, in_file=self._rows([filed], whole=True)), with_ids=True)

    def _rows(self, deliveries: Sequence[Filed], *, whole: bool) -> Query:
        days = [(each, day) for each in deliveries for day in (each.rows if whole else each.stamps)]
        return self.holdings.rows(days, whole=whole)

    def _hashed(
        self, rows: Query, *, with_ids: bool, more_values: Sequence[str] = (), more_columns: Sequence[str] = ()
    ) -> Query:
        spec = self.spec
        scope, key = scope_and_id(spec, spec.columns)
        values = [
            # A row that is moved to another day keeps its time.
            f"{quoted(each.name)}::time" if each.name == spec.date else comparable(each)
            for each in spec.columns
            if (each.name in spec.totals or not each.computed)
            and each.name != spec.scope
            and (each.name not in spec.key if each.name != spec.date else each.type.upper() != "DATE")
        ]
        required = [f"{quoted(each.name)} is not null" for each in spec.columns if each.required]
        is_counted = " and ".join(["problem is null", *required])
        columns = [
            f"{quoted(spec.day)} as day",
            f"hash({', '.join(['0', *scope])}) as scope",
            f"if({has_whole_key(spec) if with_ids else 'false'}, hash({', '.join(['0', *key])}), null) as id",
            f"hash({', '.join(['problem is null', *values, *more_values])}) as value",
            f"({is_counted} or starts_with(problem, $not_counted) is true)::tinyint as total_rows",
            *(f"if({is_counted}, {quoted(name)}, null) as total_{index}" for index, name in enumerate(self.totals)),
            "source_delivery, source_member, source_line, source_row",
            *more_columns,
        ]
        named = Query(f"select {', '.join(columns)} from filed", filed=rows, not_counted=NOT_COUNTED)
        return Query.from_file(__file__, "hashed_rows", named=named)

    def _times(self, deliveries: Sequence[Filed]) -> list[tuple[Path, bool]]:
        """Each file with its date column read as a time, and whether it has seconds; empty unless all have times."""
        layout = self.holdings.layout
        if not any(each.name == self.spec.date and each.type == "DATE" for each in layout.fields):
            return []
        fields = [replace(each, type="TIMESTAMP") if each.name == self.spec.date else each for each in layout.fields]
        time = f"{quoted(str(self.spec.date))}::time"
        times = []
        for each in deliveries:
            if each.contents.from_warehouse or not each.contents.dated:
                return []
            file = self.holdings.journal.file(each.delivery)
            try:
                if not file.staged(layout)[1]["has_times"]:
                    return []
                path, _ = file.staged(replace(layout, fields=fields), "times")
            except (BadData, FileNotFoundError):
                return []
            found = f"select bool_or({time} <> '00:00'), bool_or(second({time}) > 0) from file_rows"
            with scratch() as db:
                has_times, has_seconds = Query(found, file_rows=parquet_rows(path)).run(db).fetchall()[0]
            if not has_times:
                return []
            times.append((path, has_seconds))
        return times


def _beside(rows: Query, paths: Mapping[int, Path], value: str) -> Query:
    """The rows, with a `side_value` from another reading of their deliveries' files."""
    files = list(map(literal_path, paths.values()))
    read = f"select *, file_index, {value} as side_value from read_parquet($side_files, hive_partitioning = false)"
    return sql("rows_beside", main_rows=rows, side_rows=Query(read, side_files=files), numbers=list(paths))
