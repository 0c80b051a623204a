"""The store that several machines share: a Delta Lake table for each table, and one record of their commits."""

from importlib.util import find_spec

from cityflow_assets.core.errors import CityFlowError


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise CityFlowError(f"This needs CityFlow's {extra} extra: run `pip install '.[{extra}]'` in its folder.")
