"""Sources, lookups and models as Dagster components, for any dg project. They form one graph, as in a data folder."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import dagster as dg

from cityflow_assets.core.documents import Document
from cityflow_assets.core.errors import Mistake
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import Folders, load_graph
from cityflow_assets.defs.resources import RESOURCES
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.orchestration.assets import pipeline_assets, pipeline_job, require_no_mistakes


class _PartOfGraph(dg.Component):
    @property
    @abstractmethod
    def pipeline(self) -> str: ...

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        graph = load_graph(load_settings(), _components_in(context.defs_module_path))
        require_no_mistakes(graph)
        if not (pipeline := graph.pipelines.get(self.pipeline)):
            return dg.Definitions()
        return dg.Definitions(
            assets=[pipeline_assets(graph, pipeline)], jobs=[pipeline_job(pipeline)], resources=RESOURCES
        )


class FileSource(_PartOfGraph):
    """Daily files into raw, validated and rejected tables, and reports on them, all with their checks."""

    def __init__(self, spec: SourceSpec) -> None:
        self.spec = spec

    @property
    def pipeline(self) -> str:
        return self.spec.name

    @classmethod
    def get_model_cls(cls) -> type[SourceSpec]:
        return SourceSpec

    @classmethod
    def load(cls, attributes: Any, context: dg.ComponentLoadContext) -> Self:
        return cls(attributes)


class Models(_PartOfGraph):
    """Each SQL file in this folder is a report."""

    pipeline = "models"


class Lookups(_PartOfGraph):
    """Each data file in this folder is an undated table."""

    pipeline = "lookups"


def _components_in(defs: Path) -> Folders:
    found: dict[str, list[Path]] = {each.__name__: [] for each in (FileSource, Lookups, Models)}
    for file in sorted(defs.rglob("defs.yaml")):
        try:
            kind = str(Document.read(file).value().get("type"))
        except (Mistake, AttributeError):  # Dagster reports what is wrong with another component's file.
            continue
        if kind.startswith("cityflow_assets."):
            found.get(kind.rpartition(".")[2], []).append(file.parent)
    return Folders(*found.values())
