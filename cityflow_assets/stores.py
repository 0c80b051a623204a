"""The one place that chooses between the DuckDB file and the lake."""

from contextlib import AbstractContextManager

from cityflow_assets.core.query import Connection
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.lake import require
from cityflow_assets.store.base import Store
from cityflow_assets.store.duckdb_file import DuckDBFile


def open_store(settings: Settings) -> Store:
    if settings.lake.url:
        require("deltalake", "lake")
        from cityflow_assets.lake.store import LakeStore

        return LakeStore(settings)
    return DuckDBFile(settings)


def connect() -> AbstractContextManager[Connection]:
    """A read-only DuckDB connection that shows the tables as they are now."""
    return open_store(load_settings()).read()
