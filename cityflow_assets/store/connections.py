"""The one place that connects to DuckDB, so that every connection has the same limits and time zone."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import duckdb
from pydantic import ByteSize, TypeAdapter

from cityflow_assets.core.errors import BadData, CityFlowError, first_line
from cityflow_assets.core.query import literal, quoted
from cityflow_assets.core.settings import LEAST_MEMORY, Settings, load_settings

STORAGE_VERSION = "v1.4.0"
"""DuckDB 1.x cannot open the format that 2.0 writes by default."""
BLOCK_BYTES = 2**18
ROW_GROUP_ROWS = 245_760
"""Twice DuckDB's own number, at which a packed column fills little over half of a block and wastes the rest."""
USUAL_MEMORY = 500_000_000
"""Enough for the largest files on two cores."""
MEMORY_PER_THREAD = 250_000_000
LEAST_MEMORY_PER_THREAD = 125_000_000


class Budget(NamedTuple):
    """How much of the machine a run uses."""

    threads: int
    memory: int

    @property
    def months_at_once(self) -> int:
        """One month alone leaves cores idle: while it commits, and at the end of a file with few row groups."""
        return max(2, min(self.threads // 2, self.memory // USUAL_MEMORY))


def budget_of(settings: Settings) -> Budget:
    machine = _machine()
    wanted = max(USUAL_MEMORY, (settings.threads or machine.threads) * MEMORY_PER_THREAD)
    memory = int(settings.memory_limit or max(LEAST_MEMORY, min(wanted, machine.memory // 2)))
    return Budget(settings.threads or max(1, min(machine.threads, memory // LEAST_MEMORY_PER_THREAD)), memory)


@cache
def _machine() -> Budget:
    """DuckDB knows a container's limits. By default it would take every core, and 80% of the memory."""
    with duckdb.connect() as db:
        ((threads, memory),) = db.execute("select current_setting('threads'), current_setting('max_memory')").fetchall()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else threads
    return Budget(min(threads, allowed), int(TypeAdapter(ByteSize).validate_python(memory) / 0.8))


def connect(settings: Settings, path: Path | None = None, *, read_only: bool = False) -> duckdb.DuckDBPyConnection:
    """Connect to the file at `path`, or to a new database in memory."""
    budget = budget_of(settings)
    db = duckdb.connect(
        path if path and read_only else ":memory:",
        read_only,
        {
            "threads": budget.threads,
            "memory_limit": f"{budget.memory}B",
            # Opening a file may replay a killed run's `alter_table`, which needs this setting.
            "initial_column_segment_size": BLOCK_BYTES,
            # DuckDB would otherwise fetch an extension from the internet whenever a query hints at one.
            "autoinstall_known_extensions": False,
            # From a sample of a DataFrame's objects, DuckDB would choose a type that rounds the others.
            "pandas_analyze_sample": sys.maxsize,
            # It would store all rows of a view that a query reads twice, such as a month of trips, and spill them.
            "disabled_optimizers": "common_subplan",
            # Each checkpoint ends a row group, and DuckDB would then write the small ones again to merge them.
            "checkpoint_threshold": "100MB",
            "storage_compatibility_version": STORAGE_VERSION,
        },
    )
    if path and not read_only:
        _attach(db, path, path.stem)
        db.execute(f"use {quoted(path.stem)}; detach memory; set temp_directory = ?", [f"{path}.tmp"])
    db.execute("reset initial_column_segment_size")
    # Each landed file is read once, so caching it would only waste memory.
    return db.execute("set global timezone = 'America/New_York'; set enable_external_file_cache = false")


def _attach(db: duckdb.DuckDBPyConnection, path: Path, name: str) -> None:
    """Only a file that is attached can be given a size of row group."""
    db.execute(f"attach {literal(str(path))} as {quoted(name)} (row_group_size {ROW_GROUP_ROWS})")


def alter_table(db: duckdb.DuckDBPyConnection, table: str, change: str) -> None:
    """Uses full-size segments, which can spill to disk as a new column is filled. Loads are faster with small ones."""
    db.execute(f"set initial_column_segment_size = {BLOCK_BYTES}")
    db.execute(f"alter table {table} {change}")
    db.execute("reset initial_column_segment_size")


def copy_database(db: duckdb.DuckDBPyConnection, target: Path) -> None:
    """Everything in it, the user's own tables, views and macros included."""
    ((name,),) = db.execute("checkpoint; select current_database()").fetchall()
    _attach(db, target, "compacted")
    db.execute(f"copy from database {quoted(name)} to compacted; detach compacted")


def scratch() -> duckdb.DuckDBPyConnection:
    """For light work outside the warehouse, such as counting a file's rows."""
    return _in_memory().cursor()


@cache
def _in_memory() -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir(), f"cityflow-{uuid4().hex}")
    # The setting can raise this limit but not lower it: a lower one would only refuse files that can be read.
    memory_limit = max(budget_of(load_settings()).memory, USUAL_MEMORY)
    return connect(Settings.model_construct(memory_limit=memory_limit)).execute("set temp_directory = ?", [str(spill)])


def release_memory() -> None:
    """Return free memory to the system after heavy work, so that it does not add to the peak of the next load."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    # DuckDB returns the free memory of all its databases whenever one of them closes.
    duckdb.connect(config={"threads": 1}).close()


def is_disk_full(error: Exception) -> bool:
    return any(cause in str(error) for cause in ("No space left", "quota exceeded", "File too large"))


def is_interruption(error: Exception) -> bool:
    """Whether DuckDB raised this error because of Ctrl-C or a terminated run, in a query or in a call to Python."""
    return bool(re.search(r"^Query interrupted|(KeyboardInterrupt|DagsterExecutionInterruptedError):\s*$", str(error)))


def is_machine_trouble(error: duckdb.Error) -> bool:
    """Whether a query failed for a reason other than its SQL or its data."""
    kinds = (duckdb.OutOfMemoryException, duckdb.InterruptException, duckdb.FatalException, duckdb.TransactionException)
    from_lake = "reading the Arrow source failed" in str(error)
    return isinstance(error, kinds) or is_disk_full(error) or is_interruption(error) or from_lake


@contextmanager
def blaming(subject: str, kind: type[CityFlowError] = BadData) -> Iterator[None]:
    """A query that fails for its SQL or its data ends the block with this sentence, and DuckDB's own after it."""
    try:
        yield
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        raise kind(f"{subject}: {first_line(error)}") from error
