"""The components. Each marks a folder of a dg project as a part of CityFlow's one graph."""

import os
from typing import Any, Self

import dagster as dg
from pydantic import ModelWrapValidatorHandler, ValidationError, model_validator

from cityflow_assets.core.folders import PROJECT_VARIABLE, find_project
from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import all_definitions
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.graph.files import PipelineSpec


class _PartOfGraph(dg.Component):
    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Dagster takes each definition once, so the first component brings all, unless the project's code does."""
        root, found = context.project_root.resolve(), find_project()
        is_found = found is not None and found.root == root
        if not is_found:  # For this process's ticks and runs too.
            os.environ[PROJECT_VARIABLE] = str(root)
        if not (project := find_project()) or (project.calls_cityflow_defs and not is_found):
            raise dg.DagsterInvalidDefinitionError(f"Start in the dg project, or set {PROJECT_VARIABLE} to its folder.")
        is_first = [each.folder.resolve() for each in project.components[:1]] == [context.path.resolve()]
        if not is_first or project.calls_cityflow_defs:
            return dg.Definitions()
        # A project that has not asked for taxis should not download them when it materializes everything.
        settings = load_settings()
        return all_definitions(
            settings, unless_read=() if "pipelines" in settings.model_fields_set else settings.pipelines
        )

    @classmethod
    def load(cls, attributes: Any, context: dg.ComponentLoadContext) -> Self:
        return cls()


class _SourceSchema(SourceSpec):
    @model_validator(mode="wrap")
    @classmethod
    def _leave_mistakes_to_the_graph(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """There they stop one source. Here they would stop the whole code location."""
        try:
            return validate(value)
        except ValidationError:
            return cls.model_construct(name="", columns=[])


class FileSource(_PartOfGraph):
    """Daily files into raw, validated and rejected tables, and reports on them, all with their checks."""

    @classmethod
    def get_model_cls(cls) -> type[SourceSpec]:
        return _SourceSchema


class PythonPipeline(_PartOfGraph):
    """A pipeline whose steps are declared in Python, as those of trips are."""

    @classmethod
    def get_model_cls(cls) -> type[PipelineSpec]:
        return PipelineSpec


class Models(_PartOfGraph):
    """Each SQL file in this folder is a report."""


class Lookups(_PartOfGraph):
    """Each data file in this folder is an undated table."""


class Macros(_PartOfGraph):
    """The SQL files in this folder hold CREATE MACRO statements."""
