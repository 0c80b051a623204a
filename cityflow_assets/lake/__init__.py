"""The store that several machines share: Parquet files by table and month, committed through a Delta Lake log."""

from importlib.util import find_spec

from cityflow_assets.errors import CityFlowError


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise CityFlowError(f"This needs CityFlow's {extra} extra: run `pip install '.[{extra}]'` in its folder.")
