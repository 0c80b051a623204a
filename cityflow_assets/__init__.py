"""CityFlow: daily files into reports you can trust. These are its public names."""

from typing import Any

# Imported on first use, so that `cityflow status` starts without Dagster.
_MODULES = {
    "definitions": ("cityflow_defs",),
    "components": ("FileSource", "Lookups", "Macros", "Models", "PythonPipeline"),
    "defs.registry": ("find_table",),
    "orchestration.assets": ("DAILY", "table_asset"),
    "stores": ("connect",),
    "deliveries.rows.source": ("LandedRows",),
    "reader.layout": ("Field", "Layout"),
    "reader.stage": ("stage",),
    "core.steps": ("Build", "Pipeline", "Step"),
    "core": ("checks",),
    "core.query": ("Query",),
    "core.tables": ("Column", "Table"),
    "core.errors": ("BadData", "CityFlowError"),
}
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
