"""A pipeline from a `defs.yaml`: read files, optionally transform them, write tables."""

from typing import Any


def __getattr__(name: str) -> Any:
    # Only the component itself needs Dagster, which planning and `cityflow status` do without.
    if name == "FileSource":
        from cityflow_assets.components.component import FileSource

        return FileSource
    raise AttributeError(name)
