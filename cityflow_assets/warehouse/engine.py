"""The one place that connects to DuckDB, so that every connection has the same limits and time zone."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from uuid import uuid4

import duckdb

from cityflow_assets.settings import Settings, load_settings

MEMORY_PER_THREAD = 125_000_000
BLOCK_BYTES = 2**18
MOST_TEXT_COLUMNS_WITH_A_POOL = 6


def connect(settings: Settings, path: Path | None = None, *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """To a file, or to memory."""
    affordable_threads = max(1, settings.memory_limit // MEMORY_PER_THREAD)
    db = duckdb.connect(
        path or ":memory:",
        read_only,
        {
            "threads": settings.threads or min(os.cpu_count() or 1, affordable_threads),
            "memory_limit": f"{int(settings.memory_limit)}B",
            # These three and `pool_blocks` let a large load reuse memory that it would return and fault in again.
            "write_buffer_row_group_count": 1,
            "disable_parquet_prefetching": True,
            "allocator_flush_threshold": "1GB",
            # Opening a file may repeat a killed run's `alter_table`.
            "initial_column_segment_size": BLOCK_BYTES,
            # DuckDB would otherwise fetch an extension from the internet whenever a query hints at one.
            "autoinstall_known_extensions": False,
            # DuckDB 1.x cannot open the format that 2.0 writes by default.
            "storage_compatibility_version": "v1.4.0",
        },
    )
    db.execute("reset initial_column_segment_size")
    # What is cached of landed files would only take memory, since each is read once.
    return db.execute("set global timezone = 'America/New_York'; set enable_external_file_cache = false")


def pool_blocks(db: duckdb.DuckDBPyConnection, settings: Settings, column_types: Sequence[str]) -> None:
    """Speeds up a load of such columns. The pool stays until the database closes.

    Text takes its memory beside the pool, so a load with much of it would pass the limit by hundreds of megabytes.
    """
    if column_types.count("VARCHAR") <= MOST_TEXT_COLUMNS_WITH_A_POOL:
        db.execute("set block_allocator_memory = ?", [f"{settings.memory_limit * 4 // 5}B"])


def alter_table(db: duckdb.DuckDBPyConnection, table: str, change: str) -> None:
    """A new column is held in memory. Only whole blocks can spill to disk, but loads are quicker with small ones."""
    db.execute(f"set initial_column_segment_size = {BLOCK_BYTES}")
    db.execute(f"alter table {table} {change}")
    db.execute("reset initial_column_segment_size")


def scratch() -> duckdb.DuckDBPyConnection:
    """For light work outside the warehouse, such as counting a file's rows."""
    return _in_memory().cursor()


@cache
def _in_memory() -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir(), f"cityflow-{uuid4().hex}")
    # A higher limit is for files that need it. A lower one would only turn away files that the default can take.
    memory_limit = max(load_settings().memory_limit, Settings.model_fields["memory_limit"].default)
    return connect(Settings.model_construct(memory_limit=memory_limit)).execute("set temp_directory = ?", [str(spill)])


def release_memory() -> None:
    """After heavy work outside the warehouse, whose memory would otherwise stay with the process during the load."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    # DuckDB returns the free memory of all its databases whenever one of them closes.
    duckdb.connect(config={"threads": 1}).close()


def is_disk_full(error: Exception) -> bool:
    return any(cause in str(error) for cause in ("No space left", "quota exceeded", "File too large"))


def is_interruption(error: Exception) -> bool:
    """What DuckDB makes of Ctrl-C or a terminated run: during a query, and while it is calling Python."""
    return bool(re.search(r"^Query interrupted|(KeyboardInterrupt|DagsterExecutionInterruptedError):\s*$", str(error)))


def is_machine_trouble(error: duckdb.Error) -> bool:
    """Whether a query failed for a reason other than its SQL or its data."""
    kinds = (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.FatalException, duckdb.TransactionException)
    from_lake = "reading the Arrow source failed" in str(error)
    return isinstance(error, kinds) or is_disk_full(error) or is_interruption(error) or from_lake
