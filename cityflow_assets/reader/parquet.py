"""Parquet files, whose columns arrive typed, though not always as the layout has them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.layout import Layout
from cityflow_assets.reader.matching import Match, match_table
from cityflow_assets.reader.table import BATCH_ROWS, SourceTable, TextBatch, tidy


def read_parquet(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    with path.open("rb") as stream:
        with _refusing_damage(name):
            file = pq.ParquetFile(stream, pre_buffer=False)
            headers = _flattened(file.schema_arrow.empty_table()).column_names
        match = match_table(headers, layout, name)
        yield SourceTable(name, _batches(file, match, name), match, has_totals=False)


def _batches(file: pq.ParquetFile, match: Match, name: str) -> Iterator[TextBatch]:
    row = 1
    with _refusing_damage(name):
        for batch in file.iter_batches(BATCH_ROWS, columns=match.wanted):
            columns, count = _flattened(pa.table(batch)), len(batch)
            cells = {}
            for header in match.wanted:
                values = columns.column(columns.column_names.index(header)).combine_chunks()
                try:
                    cells[header] = _plain(values)
                except pa.ArrowException as error:
                    if header not in match.may_hold_dates:
                        cause = f"a column {header} of type {values.type}, which cannot be read as text"
                        raise BadData(f"{name} has {cause}.") from error
                    cells[header] = pa.nulls(count, pa.string())
            yield TextBatch(match, cells, pa.arange(row, row + count), pa.nulls(count, pa.string()))
            row += count


def _flattened(table: pa.Table) -> pa.Table:
    """The fields of a struct become columns, named by their dotted path."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _plain(values: pa.Array) -> pa.Array:
    """Numbers and times as they are, and all else as text."""
    kind = values.type
    if pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us", "UTC" if kind.tz in ("Etc/UTC", "+00:00") else kind.tz), safe=False)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return values
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        if pa.types.is_nested(kind.value_type):
            texts = [each and json.dumps(each, ensure_ascii=False, default=str) for each in values.to_pylist()]
            values = pa.array([text or None for text in texts], pa.string())
        else:
            values = pc.binary_join(values.cast(pa.list_(pa.string())), "\n")
    return tidy(values.cast(pa.string()))


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise BadData(f"{name} is truncated, corrupt or not a Parquet file.") from error
