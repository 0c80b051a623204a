"""The store that several machines share: Parquet files by table and month, committed through a Delta Lake log."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cityflow_assets.errors import CityFlowError

if TYPE_CHECKING:
    from cityflow_assets.warehouse.query import Connection


def connect() -> AbstractContextManager["Connection"]:
    """A DuckDB connection that shows the tables as they are now, whether settings choose the lake or the file."""
    from cityflow_assets.settings import load_settings
    from cityflow_assets.warehouse.store import open_store

    return open_store(load_settings()).read()


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise CityFlowError(f"This needs CityFlow's {extra} extra: run `pip install '.[{extra}]'` in its folder.")
