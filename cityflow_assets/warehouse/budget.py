"""How much of the machine a run uses."""

import os
from functools import cache
from typing import NamedTuple

import duckdb
from pydantic import ByteSize, TypeAdapter

from cityflow_assets.settings import LEAST_MEMORY, Settings

USUAL_MEMORY = 500_000_000
"""Enough for the largest files on two cores."""
MEMORY_PER_THREAD = 250_000_000
LEAST_MEMORY_PER_THREAD = 125_000_000


class Budget(NamedTuple):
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
