"""The file source as a Dagster component, for any dg project."""

from typing import Any, Self

import dagster as dg

from cityflow_assets.defs.registry import shipped_tables
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.file_sources.pipeline import build_pipeline
from cityflow_assets.file_sources.spec import SourceSpec
from cityflow_assets.orchestration.assets import pipeline_assets, pipeline_job


class FileSource(dg.Component):
    """Daily files into raw, validated and rejected tables, and reports on them, all with their checks."""

    def __init__(self, spec: SourceSpec) -> None:
        self.spec = spec

    @classmethod
    def get_model_cls(cls) -> type[SourceSpec]:
        return SourceSpec

    @classmethod
    def load(cls, attributes: Any, context: dg.ComponentLoadContext) -> Self:
        return cls(attributes)

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        pipeline = build_pipeline(self.spec, context.path, shipped_tables())
        return dg.Definitions(assets=[pipeline_assets(pipeline)], jobs=[pipeline_job(pipeline)], resources=RESOURCES)
