"""The one place that connects to DuckDB, so that every connection has the same limits and time zone."""

import os
from functools import cache
from pathlib import Path

import duckdb

from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.query import Connection, Query

MEMORY_PER_THREAD = 150_000_000
_MACROS = Query.beside(__file__, "macros").sql


def connect(settings: Settings, path: Path | None = None, *, read_only: bool = False) -> Connection:
    """To a file, or to memory."""
    affordable_threads = max(1, settings.memory_limit // MEMORY_PER_THREAD)
    db = duckdb.connect(
        path or ":memory:",
        read_only,
        {
            "threads": settings.threads or min(os.cpu_count() or 1, affordable_threads),
            "memory_limit": f"{int(settings.memory_limit)}B",
            # DuckDB would otherwise fetch an extension from the internet whenever a query hints at one.
            "autoinstall_known_extensions": False,
            # DuckDB 1.x cannot open the format that 2.0 writes by default.
            "storage_compatibility_version": "v1.4.0",
        },
    )
    return _prepared(db)


def cursor(db: Connection) -> Connection:
    """A further connection to the same database, with a transaction of its own."""
    return _prepared(db.cursor())


def scratch() -> Connection:
    """For light work outside the warehouse, such as counting a file's rows."""
    return cursor(_in_memory())


@cache
def _in_memory() -> Connection:
    db = connect(Settings.model_construct())
    # Files are replaced under their names, and what is cached of them would only take memory.
    return db.execute("set enable_external_file_cache = false")


def _prepared(db: Connection) -> Connection:
    return db.execute(f"set timezone = 'America/New_York'; set enable_progress_bar = false; {_MACROS}")


def is_disk_full(error: Exception) -> bool:
    return any(cause in str(error) for cause in ("No space left", "quota exceeded", "File too large"))


def is_machine_trouble(error: duckdb.Error) -> bool:
    """Whether a query failed for a reason other than its SQL or its data."""
    kinds = (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.FatalException, duckdb.TransactionException)
    return isinstance(error, kinds) or is_disk_full(error)
