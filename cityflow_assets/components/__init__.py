"""The Dagster components that CityFlow offers to any dg project."""

from cityflow_assets.components.parts import FileSource, Lookups, Macros, Models, PythonPipeline

__all__ = ["FileSource", "Lookups", "Macros", "Models", "PythonPipeline"]
