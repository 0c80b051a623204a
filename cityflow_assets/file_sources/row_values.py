"""Hashes each row's day, scope, id and other values. Two rows are the same if these hashes are."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.holdings import Holdings
from cityflow_assets.file_sources.parsing import layout_of
from cityflow_assets.file_sources.spec import FileColumnSpec, SourceSpec
from cityflow_assets.model.query import Query, literal_path, parquet_rows, quoted
from cityflow_assets.sources.reader.layout import NOT_COUNTED
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.ledger import digest

FEW_ROWS = 1000


class Profile(NamedTuple):
    """A cached summary of a delivery. Two profiles often show that no row is shared, which saves a full comparison."""

    scopes: frozenset[int]
    has_ids: bool
    """Whether most of its first rows have an id."""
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


def has_whole_key(spec: SourceSpec) -> str:
    """The SQL condition for a row whose key identifies it."""
    conditions = [
        f"is_id({quoted(each.name)})"
        if each.name != spec.scope and each.type.upper() in ("VARCHAR", "BIGINT")
        else f"{quoted(each.name)} is not null"
        for each in spec.columns
        if each.name in spec.key
    ]
    return " and ".join(conditions) or "false"


def key_of(spec: SourceSpec) -> str:
    """The SQL for a row's key, as one value."""
    return f"row({', '.join(_comparable(each) for each in spec.columns if each.name in spec.key)})"


def key_digests(spec: SourceSpec, rows: Query) -> Query:
    """Each readable row's day, and a digest of its scope and id.

    It lasts across DuckDB's releases, and when `ignore_case` or the order of the columns changes.
    """
    scope, key = _scope_and_id(spec, sorted(spec.columns, key=lambda each: each.name))
    parts = ", ".join(f"coalesce(lower({each}::varchar), '')" for each in (*scope, *key))
    return Query(
        f"select {quoted(spec.day)} as day, md5_number_lower(array_to_string([{parts}], chr(31))) as key_digest"
        f" from keyed_rows where problem is null and {has_whole_key(spec)}",
        keyed_rows=rows,
    )


class RowValues:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings, self.spec = holdings, holdings.source.spec
        self.totals = tuple(self.spec.totals)
        self._version = digest(holdings.version, self._hashed(Query("from filed"), with_ids=True).text)
        self._profiles: dict[tuple[str, str, int], Profile] = {}

    def profile(self, filed: Filed) -> Profile:
        """It covers all the delivery's rows, replaced or not."""
        delivery = filed.delivery
        key = delivery.name, delivery.digest, delivery.number * filed.contents.from_warehouse
        if key not in self._profiles:
            scopes, has_ids, *few = self._fact("profile", filed, few_rows=FEW_ROWS)
            ids, values = (None if each is None else frozenset(each) - {None} for each in few)
            self._profiles[key] = Profile(frozenset(scopes or ()), has_ids, ids, values)
        return self._profiles[key]

    def rows_hash(self, filed: Filed, *, with_ids: bool = True) -> int:
        """The same for the same rows in any order. An undated file's day is no part of it."""
        return self._fact("rows_hash", filed, is_dated=filed.contents.dated)[not with_ids]

    def _fact(self, name: str, filed: Filed, **values: object) -> Sequence[Any]:
        """The one row of a query over all of a delivery's rows, cached with its file."""
        delivery, query = filed.delivery, Query.from_file(__file__, name, **values)

        def measure() -> Sequence[Any]:
            hashed = self._hashed(self._rows([filed], whole=True), with_ids=True)
            with scratch() as db:
                return query.given(hashed=hashed).run(db).fetchall()[0]

        stored = str(delivery.number * filed.contents.from_warehouse)
        # DuckDB's hashes may differ between its releases.
        version = digest(self._version, duckdb.__version__, query.sql, stored, str(delivery.only_day))
        return self.holdings.journal.file(delivery).fact(name, version, measure)

    def compared(self, deliveries: Sequence[Filed], *, with_ids: bool, whole: bool) -> tuple[Query, bool]:
        """The hashed rows, and whether times of day are hashed too: only without ids, and if all files have times."""
        rows = self._rows(deliveries, whole=whole)
        times = [] if with_ids else self._times(deliveries)
        if not times:
            return self._hashed(rows, with_ids=with_ids), False
        timed = Query.from_file(
            __file__,
            "timed_rows",
            untimed=rows,
            times=Query(
                f"select *, file_index, {quoted(str(self.spec.date))}::time as time_of_day"
                " from read_parquet($time_files, hive_partitioning = false)",
                time_files=[literal_path(path) for path, _ in times],
            ),
            numbers=[each.delivery.number for each in deliveries],
            # A spreadsheet drops the seconds when it saves a file.
            seconds_per_step=1 if all(has_seconds for _, has_seconds in times) else 60,
        )
        return self._hashed(timed, with_ids=False, more_values=["time_of_day"]), True

    def as_delivered(self, filed: Filed, *, with_ids: bool) -> Query:
        """All of a delivery's hashed rows, where those that give way to a later member still count."""
        if not (with_ids and self.spec.key_spans_days):
            return self.compared([filed], with_ids=with_ids, whole=True)[0]
        unmarked = "select * replace (nullif(problem, 'superseded') as problem) from in_file"
        return self._hashed(Query(unmarked, in_file=self._rows([filed], whole=True)), with_ids=True)

    def _rows(self, deliveries: Sequence[Filed], *, whole: bool) -> Query:
        days = [(each, day) for each in deliveries for day in (each.rows if whole else each.stamps)]
        return self.holdings.rows(days, whole=whole)

    def _hashed(self, rows: Query, *, with_ids: bool, more_values: Sequence[str] = ()) -> Query:
        spec = self.spec
        scope, key = _scope_and_id(spec, spec.columns)
        values = [
            # A row that is moved to another day keeps its time.
            f"{quoted(each.name)}::time" if each.name == spec.date else _comparable(each)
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
        ]
        named = Query(f"select {', '.join(columns)} from filed", filed=rows, not_counted=NOT_COUNTED)
        return Query.from_file(__file__, "hashed_rows", named=named)

    def _times(self, deliveries: Sequence[Filed]) -> list[tuple[Path, bool]]:
        """Each file with its date column read as a time, and whether it has seconds; empty unless all have times."""
        layout = layout_of(self.spec, self.holdings.settings)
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


def _scope_and_id(spec: SourceSpec, columns: Sequence[FileColumnSpec]) -> tuple[list[str], list[str]]:
    scope = [_comparable(each) for each in columns if each.name == spec.scope]
    return scope, [_comparable(each, is_id=True) for each in columns if each.name in set(spec.key) - {spec.scope}]


def _comparable(column: FileColumnSpec, *, is_id: bool = False) -> str:
    value = f"lower({quoted(column.name)})" if column.ignore_case else quoted(column.name)
    if is_id and column.type.upper() == "VARCHAR":
        # A spreadsheet saves the id 007 as 7, and pandas as 7.0.
        return f"ltrim(if(ends_with({value}, '.0'), {value}[:-3], {value}), '0')"
    return value
