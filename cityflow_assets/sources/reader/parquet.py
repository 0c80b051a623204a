"""Parquet files, whose columns arrive typed, though not always as the layout has them."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Layout, match_columns
from cityflow_assets.sources.reader.table import BATCH_ROWS, Batch, Table, counting, tidy, unknown_columns


def read_parquet(path: Path, name: str, layout: Layout) -> Iterator[Table]:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise _corrupt(name) from error
        headers = file.schema_arrow.names
        matched = match_columns(headers, layout.fields, name)
        batches = _batches(file, matched, name)
        yield Table(
            name,
            batches,
            list(matched),
            unknown_columns(headers, matched),
            has_totals=False,
            favours_point=True,
        )


def _batches(file: pq.ParquetFile, matched: dict[str, str], name: str) -> Iterator[Batch]:
    row = 1
    try:
        for batch in file.iter_batches(BATCH_ROWS, columns=list(set(matched.values()))):
            cells = {field: _flat(batch[header], header, name) for field, header in matched.items()}
            yield Batch(cells, counting(row, len(batch)), pa.nulls(len(batch), pa.string()))
            row += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise _corrupt(name) from error


def _flat(values: pa.Array, header: str, name: str) -> pa.Array:
    """Numbers and times as they are, and all else as text."""
    kind = values.type
    if pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return values
    try:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            values = pc.binary_join(values.cast(pa.list_(pa.string())), "\n")
        return tidy(values.cast(pa.string()))
    except pa.ArrowException as error:
        raise BadData(f"{name} has a column {header} of type {kind}, which cannot be read as text.") from error


def _corrupt(name: str) -> BadData:
    return BadData(f"{name} is truncated, corrupt or not a Parquet file.")
