"""The Dagster components that CityFlow offers to any dg project."""

from cityflow_assets.components.parts import FileSource, Lookups, Models

__all__ = ["FileSource", "Lookups", "Models"]
