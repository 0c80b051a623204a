"""Reads one landed file into one typed Parquet file."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.files import replacing
from cityflow_assets.reader.archives import Member, unpacked
from cityflow_assets.reader.columns import arrow_type
from cityflow_assets.reader.currencies import Currencies
from cityflow_assets.reader.delimited import read_delimited
from cityflow_assets.reader.json_items import read_json
from cityflow_assets.reader.layout import TRACE_COLUMNS, Layout
from cityflow_assets.reader.parquet import read_parquet
from cityflow_assets.reader.table import SourceTable
from cityflow_assets.reader.table_typing import Findings, TableTyping
from cityflow_assets.reader.text import read_fixed_width
from cityflow_assets.reader.workbook import read_workbook

T = TypeVar("T")
LARGE_BYTES = 2**20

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
    findings: dict[int, Findings] = defaultdict(Findings)
    with replacing(target, durable=False) as draft, unpacked(path, layout.member, target.parent) as members:
        while True:
            if staged := _pass(path.name, members, layout, findings, draft):
                return staged


def _pass(
    name: str, members: list[Member], layout: Layout, findings: dict[int, Findings], draft: Path
) -> Staged | None:
    """None if late rows show that early ones were misread. The next pass then knows better, from `findings`."""
    staged, currencies, are_right = Staged(), Currencies(layout, name), list[bool]()
    is_large = any(member.path.stat().st_size > LARGE_BYTES for member in members)

    def write(table: SourceTable) -> None:
        typing = TableTyping(table, layout, findings[len(are_right)], currencies)
        _write(table, typing, writer, staged, in_threads=is_large)
        are_right.append(typing.settle())

    with _writer(draft, layout) as writer:
        unread = read_tables(name, members, layout, write)
    return replace(staged, skipped_parts=unread, currency=currencies.only_one) if all(are_right) else None


def read_tables(file_name: str, members: list[Member], layout: Layout, use: Callable[[SourceTable], None]) -> list[str]:
    """Hands each table of a file's members to `use`. Returns the members and sheets that are not read."""
    data = _data_members(members, layout)
    unread = sorted(str(member.name) for member in set(members) - set(data))
    for member in data:
        name = f"{member.name} in {file_name}" if member.name else file_name
        try:
            for table in READERS[_format(member, layout, member.name or file_name, name)](member.path, name, layout):
                use(replace(table, member="/".join(filter(None, (member.name, table.member))) or None))
                unread += table.skipped_sheets
        except UnicodeError as error:
            known = f"UTF-8, UTF-16 with a byte-order mark and {layout.encoding or 'Windows-1252'}"
            raise BadData(f"{name} is not text in just one of {known}.") from error
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OverflowError) as error:
            raise BadData(f"{name} has a value that cannot be read ({error}).") from error
    return list(dict.fromkeys(unread))


def _data_members(members: list[Member], layout: Layout) -> list[Member]:
    """Without a glob, the members with a data suffix. A .txt may be a read-me, so it counts only if none has."""
    if layout.member or layout.format == "fixed":
        return members
    data = [member for member in members if member.suffix[1:] in READERS and member.suffix != ".txt"]
    return data or [member for member in members if member.suffix == ".txt"] or members


def _format(member: Member, layout: Layout, own_name: str, name: str) -> str:
    has_spans = not layout.is_open and all(field.span for field in layout.fields)
    if (format := layout.format or ("fixed" if has_spans else member.suffix[1:])) in READERS:
        return format
    if not own_name.lower().endswith(".gz"):
        raise BadData(f"{name} is not named as a CSV, TSV, JSON, JSON Lines, Parquet, XLSX, XLS or ODS file.")
    with member.path.open("rb") as file:
        return "json" if file.read(100).lstrip(BOM_UTF8 + b" \t\r\n").startswith((b"{", b"[")) else "csv"


def _writer(path: Path, layout: Layout) -> pq.ParquetWriter:
    trace = zip(TRACE_COLUMNS, (pa.string(), pa.int64(), pa.int64(), pa.string()), strict=True)
    return pq.ParquetWriter(
        path,
        pa.schema([*((field.name, arrow_type(field)) for field in layout.fields), *trace]),
        use_dictionary=False,
        column_encoding=dict.fromkeys(("source_row", "source_line"), "DELTA_BINARY_PACKED"),
        write_statistics=[field.name for field in layout.fields if field.is_date],
        store_decimal_as_integer=True,
    )


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Fetches the next item in a thread while the caller uses this one, so parsing, typing and writing overlap."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _write(
    table: SourceTable, typing: TableTyping, writer: pq.ParquetWriter, staged: Staged, *, in_threads: bool
) -> None:
    """Writes the table's rows, and adds what it held to `staged`."""
    ahead: Callable[[Iterator[Any]], Iterator[Any]] = _ahead if in_threads else iter
    batches = pairwise(chain(ahead(iter(table.batches)), [None]))
    typed = (typing.typed(batch, is_last=following is None) for batch, following in batches if batch)
    for *fields, lines, problems in ahead(typed):
        members = pa.repeat(pa.scalar(table.member, pa.string()), len(lines))
        numbers = pa.arange(staged.rows + 1, staged.rows + 1 + len(lines))
        writer.write(pa.record_batch([*fields, members, numbers, lines, problems], schema=writer.schema))
        staged.rows += len(lines)
    for match in typing.matches:
        staged.found = [each.name for each in typing.layout.fields if each.name in {*staged.found, *match.found}]
        staged.unknown_columns = list(dict.fromkeys([*staged.unknown_columns, *map(str.strip, match.unknown)]))
        if match.export and match.export.name not in staged.layouts:
            staged.layouts.append(match.export.name)
    staged.skipped_totals += typing.skipped_totals
    staged.has_times |= any(column.has_times for column in typing.columns.values())
