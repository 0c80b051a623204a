"""Reads one landed file into one typed Parquet file."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from cityflow_assets.errors import BadData
from cityflow_assets.sources.archives import Member, unpack
from cityflow_assets.sources.reader.columns import arrow_type
from cityflow_assets.sources.reader.currencies import Currencies
from cityflow_assets.sources.reader.delimited import read_delimited
from cityflow_assets.sources.reader.fixed_width import read_fixed_width
from cityflow_assets.sources.reader.json_items import read_json
from cityflow_assets.sources.reader.layout import TRACE_COLUMNS, Layout
from cityflow_assets.sources.reader.parquet import read_parquet
from cityflow_assets.sources.reader.table import SourceTable, TextBatch
from cityflow_assets.sources.reader.table_typing import Findings, TableTyping
from cityflow_assets.sources.reader.workbook import read_workbook

T = TypeVar("T")

READERS: dict[str, Callable[[Path, str, Layout], Iterator[SourceTable]]] = {
    **dict.fromkeys(("csv", "tsv", "txt"), read_delimited),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_json),
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), read_workbook),
    "fixed": read_fixed_width,
    "parquet": read_parquet,
}


@dataclass
class Staged:
    """What was read from a file."""

    rows: int = 0
    found: list[str] = field(default_factory=list)  # The fields that the file has.
    unknown_columns: list[str] = field(default_factory=list)
    skipped_totals: int = 0
    skipped_parts: list[str] = field(default_factory=list)  # Sheets and archive members that were not read.
    layouts: list[str] = field(default_factory=list)  # The known exports that it was read as.
    currency: str | None = None
    has_times: bool = False  # A date column seems to have times of day, whether or not its type keeps them.


def stage(path: Path, layout: Layout, target: Path) -> Staged:
    """Writes the fields of every row of `path`, then TRACE_COLUMNS, to `target`: all of them or nothing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".staging-", dir=target.parent) as scratch:
        members = unpack(path, Path(scratch), layout.member)
        draft = Path(scratch, "draft")
        findings: dict[int, Findings] = defaultdict(Findings)
        while True:
            reading = _Reading(path.name, layout, findings)
            _write(reading.batches(members, reading.table_batches), reading.schema, draft)
            if not reading.misread:
                draft.replace(target)
                return reading.staged


def text_batches(path: Path, layout: Layout) -> Iterator[tuple[SourceTable, TextBatch | None]]:
    """The file's cells before they are typed. Each table comes once with None, and then with each of its batches."""

    def untyped(table: SourceTable, member: str) -> Iterator[tuple[SourceTable, TextBatch | None]]:
        return ((table, batch) for batch in chain([None], table.batches))

    with TemporaryDirectory(prefix="cityflow-") as scratch:
        yield from _Reading(path.name, layout, {}).batches(unpack(path, Path(scratch), layout.member), untyped)


def _write(batches: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    with pq.ParquetWriter(
        path,
        schema,
        use_dictionary=False,
        column_encoding=dict.fromkeys(("source_row", "source_line"), "DELTA_BINARY_PACKED"),
        write_statistics=[field.name for field in schema if pa.types.is_temporal(field.type)],
        store_decimal_as_integer=True,
    ) as writer:
        for batch in _ahead(batches):
            writer.write_batch(batch)


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Fetches the next item in a thread while the caller uses this one, so parsing, typing and writing overlap."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


class _Reading:
    """One pass over a file. If late rows show that early ones were misread, another pass follows."""

    def __init__(self, file_name: str, layout: Layout, findings: dict[int, Findings]) -> None:
        self.file_name, self.layout, self.findings = file_name, layout, findings
        trace = zip(TRACE_COLUMNS, (pa.string(), pa.int64(), pa.int64(), pa.string()), strict=True)
        self.schema = pa.schema([*((field.name, arrow_type(field)) for field in layout.fields), *trace])
        self.staged = Staged()
        self.tables_read = 0
        self.currencies = Currencies(layout, file_name)
        self.misread = False

    def batches(self, members: list[Member], read: Callable[[SourceTable, str], Iterator[T]]) -> Iterator[T]:
        for member in self.data_members(members):
            name = f"{member.name} in {self.file_name}" if member.name else self.file_name
            try:
                for table in READERS[self.format_of(member, name)](member.path, name, self.layout):
                    yield from read(table, "/".join(filter(None, (member.name, table.sheet))))
            except UnicodeError as error:
                known = self.layout.encoding or "Windows-1252"
                raise BadData(
                    f"{name} is not text in just one of UTF-8, UTF-16 with a byte-order mark and {known}."
                ) from error
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OverflowError) as error:
                raise BadData(f"{name} has a value that cannot be read ({error}).") from error

    def data_members(self, members: list[Member]) -> list[Member]:
        """Without a glob, the members with a data suffix. A .txt may be a read-me, so it counts only if none has."""
        if self.layout.member or self.layout.format == "fixed":
            return members
        data = [member for member in members if member.suffix[1:] in READERS and member.suffix != ".txt"]
        data = data or [member for member in members if member.suffix == ".txt"] or members
        self.staged.skipped_parts += sorted(str(member.name) for member in set(members) - set(data))
        return data

    def format_of(self, member: Member, name: str) -> str:
        has_spans = not self.layout.is_open and all(field.span for field in self.layout.fields)
        format = self.layout.format or ("fixed" if has_spans else member.suffix[1:])
        if format not in READERS and (member.name or self.file_name).lower().endswith(".gz"):
            with member.path.open("rb") as file:
                return "json" if file.read(100).lstrip(BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[")) else "csv"
        if format not in READERS:
            raise BadData(f"{name} is not named as a CSV, TSV, JSON, JSON Lines, Parquet, XLSX, XLS or ODS file.")
        return format

    def table_batches(self, table: SourceTable, member: str) -> Iterator[pa.RecordBatch]:
        staged = self.staged
        self.tables_read += 1
        typing = TableTyping(table, self.layout, self.findings[self.tables_read], self.currencies)
        for batch, following in pairwise(chain(_ahead(iter(table.batches)), [None])):
            assert batch is not None
            *fields, lines, problems = typing.typed(batch, is_last=following is None)
            members = pa.repeat(pa.scalar(member or None, pa.string()), len(lines))
            numbers = pa.arange(staged.rows + 1, staged.rows + 1 + len(lines))
            staged.rows += len(lines)
            yield pa.record_batch([*fields, members, numbers, lines, problems], schema=self.schema)
        self.misread |= not typing.settle()
        staged.found = [each.name for each in self.layout.fields if each.name in {*staged.found, *typing.found}]
        staged.unknown_columns = list(dict.fromkeys([*staged.unknown_columns, *typing.unknown]))
        staged.skipped_totals += typing.skipped_totals
        staged.skipped_parts = list(dict.fromkeys([*staged.skipped_parts, *table.skipped_sheets]))
        staged.layouts = list(dict.fromkeys([*staged.layouts, *typing.layouts]))
        staged.currency = self.currencies.only_one
        staged.has_times |= any(column.has_times for column in typing.columns.values())
