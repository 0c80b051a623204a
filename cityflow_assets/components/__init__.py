"""The Dagster components that CityFlow offers to any dg project."""

from cityflow_assets.components.file_source import FileSource

__all__ = ["FileSource"]
