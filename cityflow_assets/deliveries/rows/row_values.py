"""Hashes each row's day, scope, id and other values. Two rows are the same if these hashes are."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query, literal_path, parquet_rows, quoted, records
from cityflow_assets.deliveries.limits import Change
from cityflow_assets.deliveries.rows.facts import Facts
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.holdings import Holdings
from cityflow_assets.deliveries.rows.keys import comparable, has_whole_key, scope_and_id
from cityflow_assets.deliveries.rows.summary import SAMPLE_ROWS, Summary
from cityflow_assets.reader.layout import NOT_COUNTED, Field
from cityflow_assets.store.connections import connect, scratch
from cityflow_assets.store.export import copy

sql = partial(Query.from_file, __file__)


class RowValues:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings, self.journal, self.spec = holdings, holdings.journal, holdings.source.spec

    @cached_property
    def summaries(self) -> Facts[Summary]:
        # DuckDB's hashes may differ between its releases.
        code = duckdb.__version__, self.hashed(Query("from filed")).text, sql("summaries").sql, str(SAMPLE_ROWS)
        return Facts(self.journal.landing, Summary, digest(self.holdings.version, str(self.spec.version), *code))

    def summary(self, filed: Filed) -> Summary:
        return self.summaries.get(filed.key) or self.summarize([filed])[0]

    def summarize(self, deliveries: Sequence[Filed]) -> list[Summary]:
        """Each must have rows. One query measures all new ones, as a query costs more than a small file's rows."""
        known = self.summaries
        if new := {each.number: each for each in deliveries if each.key not in known}:
            first_id = next(iter(scope_and_id(self.spec, self.spec.columns)[1]), "null")
            hashed = self.versioned(list(new.values()), f"{first_id}::varchar as id_text", whole=True)
            dated = [number for number, each in new.items() if each.contents.dated]
            with scratch() as db:
                for number, *row in sql("summaries", hashed=hashed, dated=dated, size=SAMPLE_ROWS).run(db).fetchall():
                    known[new[number].key] = Summary(*row)
        return [known[each.key] for each in deliveries]

    def near(self, new: Filed) -> list[int]:
        """The other deliveries that stand, less those whose ids are known to lie outside the range of its own."""
        is_near, known, filed = self.summary(new).is_near, self.summaries, self.holdings.filed
        near = (number for number, each in filed.items() if not (other := known.get(each.key)) or is_near(other))
        return [number for number in near if number != new.number]

    def uses_ids(self, new: Filed, earlier: Filed) -> bool:
        own, theirs = self.summarize([new, earlier])
        return own.has_ids and theirs.has_ids and not own.differs_only_in_ids(theirs)

    def have_same_shape(self, one: Filed, other: Filed) -> bool:
        is_alike = len(one.rows) > 1 and one.rows.keys() == other.rows.keys()
        return is_alike and self.summary(one).shape == self.summary(other).shape

    def has_versions(self, filed: Filed) -> bool:
        return bool(self.spec.version or filed.contents.version_header) and self.summary(filed).has_versions

    def has_all_rows(self, filed: Filed, *, of: Filed) -> bool:
        """By their values, whether or not they have been replaced."""
        hashed, _ = self.compared([of, filed], with_ids=False, whole=True)
        lacking = "select 1 from hashed group by fingerprint having 2 * count_if(delivery = $wanted) > count(*)"
        with self.workspace() as db:
            return not Query(lacking, hashed=hashed, wanted=of.number).count(db)

    @contextmanager
    def workspace(self) -> Iterator[Connection]:
        """A temporary database that spills to disk at the memory limit. Each cursor has its own temporary tables."""
        settings = self.holdings.settings
        settings.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".spill-", dir=settings.cache) as folder, connect(settings) as db:
            yield db.execute("set temp_directory = ?", [folder]).execute("set global preserve_insertion_order = false")

    def listed(self, db: Connection, rows: Query) -> tuple[str]:
        """Writes a list of replaced lines or values, and returns its name as a verdict has it."""
        copy(db, rows, path := self.journal.new_list())
        return (path.name,)

    def sums(self, db: Connection, hashed: Query) -> dict[str, Any]:
        """The count and totals of the readable rows."""
        return self._named(records(Query("select sum(columns('^total_')) from summed", summed=hashed).run(db))[0])

    def sums_of(self, deliveries: Sequence[Filed]) -> dict[str, Any]:
        if not any(each.stamps for each in deliveries):
            return dict.fromkeys(["row_count", *self.spec.totals], 0)
        with scratch() as db:
            return self.sums(db, self.keyed(deliveries))

    def change(self, db: Connection, replaced: Mapping[str, Any], taken: Query, fresh: Query) -> Change:
        """`replaced` has the sums of all rows that go. Those that are not `taken` are repeated, and so come back."""
        (found,) = records(sql("change", taken=taken, fresh_rows=fresh).run(db))
        going, coming = self.sums(db, taken), self._named(found)
        totals = {
            name: (float(replaced[name]), float(replaced[name] - going[name]) + coming[name])
            for name in self.spec.totals
        }
        return Change(replaced["row_count"], found["lost"], totals, spoils_rows=bool(found["bad_rows"]))

    def _named(self, row: Mapping[str, Any]) -> dict[str, Any]:
        named = {name: row[f"total_{index}"] or 0 for index, name in enumerate(self.spec.totals)}
        return {"row_count": row["total_rows"] or 0, **named}

    def brought_back(self, db: Connection, new: Filed, fresh: Query) -> int:
        """How many of a delivery's `fresh` rows are ones that a correction has replaced."""
        first, last = min(new.stamps), max(new.stamps)
        near = (each for each in self.journal if each.days and min(each.days) <= last and first <= max(each.days))
        if not (paths := self.holdings.list_paths(name for each in near for name in each.verdict.replaced.values)):
            return 0
        found = "from fresh_rows semi join corrected using (fingerprint)"
        return Query(found, fresh_rows=fresh, corrected=parquet_rows(*paths)).count(db)

    def keyed(self, deliveries: Sequence[Filed]) -> Query:
        """The hashed rows that are left of them."""
        return self.hashed(self.holdings.rows(deliveries))

    def versioned(self, deliveries: Sequence[Filed], *more_columns: str, whole: bool = False) -> Query:
        """As `keyed`, with each row's `version`."""
        rows, version = self.holdings.rows(deliveries, whole=whole), self.spec.version
        if not version and (paths := {each.number: path for each in deliveries if (path := self._versions(each))}):
            rows, version = _beside(rows, paths, "version"), "_side_value"
        return self.hashed(rows, f"{quoted(version) if version else 'null'} as version", *more_columns)

    def compared(self, deliveries: Sequence[Filed], *, with_ids: bool, whole: bool = False) -> tuple[Query, bool]:
        """The hashed rows, and whether times of day are hashed too: only without ids, and if all files have times."""
        rows, time = self.holdings.rows(deliveries, whole=whole), f"{quoted(str(self.spec.date))}::time"
        if not with_ids and all(each.contents.has_times for each in deliveries) and (paths := self._times(deliveries)):
            found = f"select bool_or({time} <> '00:00'), bool_or(second({time}) > 0) from timed group by file_index"
            with scratch() as db:
                has_times, has_seconds = zip(*Query(found, timed=_files(paths)).run(db).fetchall(), strict=True)
            if all(has_times):
                # A spreadsheet drops the seconds when it saves a file.
                timed = _beside(rows, paths, f"epoch({time})::integer // {1 if all(has_seconds) else 60}")
                return self.hashed(timed, with_ids=False, more_values=["_side_value"]), True
        return self.hashed(rows, with_ids=with_ids), False

    def hashed(self, rows: Query, *more_columns: str, with_ids: bool = True, more_values: Sequence[str] = ()) -> Query:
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
            *(f"if({is_counted}, {quoted(name)}, null) as total_{index}" for index, name in enumerate(spec.totals)),
            "_delivery, source_member, source_line, source_row",
            *more_columns,
        ]
        named = Query(f"select {', '.join(columns)} from filed", filed=rows, not_counted=NOT_COUNTED)
        return sql("hashed_rows", named=named)

    def _versions(self, filed: Filed) -> Path | None:
        """The file, read for just the column that its known export names as its `version`."""
        if header := filed.contents.version_header:
            fields = [Field("version", "TIMESTAMP", header=header)]
            alone = replace(self.holdings.layout, fields=fields, layouts=[], date_field=None, currency_field=None)
            with suppress(BadData, FileNotFoundError):
                return self.journal.file(filed.delivery).staged(alone, "versions")[0]
        return None

    def _times(self, deliveries: Sequence[Filed]) -> dict[int, Path]:
        """The files, with their date column read as a time; empty unless all can be."""
        layout = self.holdings.layout
        fields = [replace(each, type="TIMESTAMP") if each.name == self.spec.date else each for each in layout.fields]
        timed = replace(layout, fields=fields)
        with suppress(BadData, FileNotFoundError):
            return {each.number: self.journal.file(each.delivery).staged(timed, "times")[0] for each in deliveries}
        return {}


def _files(paths: Mapping[int, Path]) -> Query:
    read = "select *, file_index from read_parquet($side_files, hive_partitioning = false)"
    return Query(read, side_files=list(map(literal_path, paths.values())))


def _beside(rows: Query, paths: Mapping[int, Path], value: str) -> Query:
    """The rows, with a `_side_value` from another reading of their deliveries' files."""
    side_rows = Query(f"select *, {value} as _side_value from side_files", side_files=_files(paths))
    return sql("rows_beside", main_rows=rows, side_rows=side_rows, numbers=list(paths))
