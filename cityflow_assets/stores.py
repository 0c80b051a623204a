"""The one place that chooses between the DuckDB file and the lake."""

from contextlib import AbstractContextManager

from cityflow_assets.lake import require
from cityflow_assets.model.query import Connection
from cityflow_assets.settings import Settings, load_settings
from cityflow_assets.warehouse.duckdb_file import DuckDBFile
from cityflow_assets.warehouse.store import Store


def open_store(settings: Settings) -> Store:
    if settings.lake.url:
        require("deltalake", "lake")
        from cityflow_assets.lake.store import LakeStore

        return LakeStore(settings)
    return DuckDBFile(settings)


def connect() -> AbstractContextManager[Connection]:
    """A read-only DuckDB connection that shows the tables as they are now."""
    return open_store(load_settings()).read()
