"""The one place that connects to DuckDB, so that every connection has the same limits and time zone."""

import os
from pathlib import Path

import duckdb

from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.query import Connection, Query

MEMORY_PER_THREAD = 150_000_000


def connect(
    settings: Settings | None = None, path: Path | None = None, *, read_only: bool = False
) -> Connection:
    """To a file, or to memory. Without settings it suits light work, such as counting a file's rows."""
    config: dict[str, str | bool | int | float | list[str]] = {
        # DuckDB would otherwise fetch an extension from the internet whenever a query hints at one.
        "autoinstall_known_extensions": False,
        # DuckDB 1.x cannot open the format that 2.0 writes by default.
        "storage_compatibility_version": "v1.4.0",
    }
    if settings:
        affordable_threads = max(1, settings.memory_limit // MEMORY_PER_THREAD)
        config["threads"] = settings.threads or min(os.cpu_count() or 1, affordable_threads)
        config["memory_limit"] = f"{int(settings.memory_limit)}B"
    db = duckdb.connect(path or ":memory:", read_only, config)
    db.execute("set timezone = 'America/New_York'; set enable_progress_bar = false")
    return Query.beside(__file__, "macros").run(db)


def is_disk_full(error: Exception) -> bool:
    return any(cause in str(error) for cause in ("No space left", "quota exceeded", "File too large"))


def is_machine_trouble(error: duckdb.Error) -> bool:
    """Whether a query failed for a reason other than its SQL or its data."""
    kinds = (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.FatalException)
    return isinstance(error, kinds) or is_disk_full(error)
