"""CityFlow: daily files into reports you can trust. These are its public names."""

from typing import Any

# Imported on first use, so that `cityflow status` starts without Dagster.
_MODULES = {
    "definitions": ("cityflow_defs",),
    "components": ("FileSource", "Lookups", "Models"),
    "defs.registry": ("find_table",),
    "orchestration.assets": ("DAILY", "table_asset"),
    "stores": ("connect",),
    "file_sources.source": ("LandedRows",),
    "sources.reader.layout": ("Field", "Layout"),
    "sources.reader.stage": ("stage",),
    "warehouse.steps": ("Build",),
    "model": ("checks",),
    "model.query": ("Query",),
    "model.tables": ("Column", "Table"),
    "errors": ("BadData", "CityFlowError"),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
