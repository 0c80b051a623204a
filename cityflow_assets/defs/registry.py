"""Every pipeline that this data folder has: those shipped, and the user's own."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from cityflow_assets.components.pipeline import build_pipeline
from cityflow_assets.components.spec import read_spec
from cityflow_assets.defs.trips.pipeline import TRIPS
from cityflow_assets.errors import CityFlowError
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.tables import Table

FILE_PIPELINES = ("retail", "tolls", "events", "bikes", "recipes")


def pipelines(settings: Settings) -> dict[str, Pipeline]:
    found = {pipeline.name: pipeline for pipeline in _shipped()}
    for file in sorted(settings.home.glob("pipelines/*/defs.yaml")):
        tables = [table for pipeline in found.values() for table in pipeline.tables]
        pipeline = _load(file, tables)
        taken = {*found, *(table.name for table in tables)}
        if clashes := taken & {pipeline.name, *(table.name for table in pipeline.tables)}:
            raise CityFlowError(f"{file}: the name {min(clashes)} is already taken.")
        found[pipeline.name] = pipeline
    return found


def shipped_tables() -> list[Table]:
    return [table for pipeline in _shipped() for table in pipeline.tables]


@cache
def _shipped() -> tuple[Pipeline, ...]:
    return (TRIPS, *(_load(Path(__file__).parent / name / "defs.yaml", TRIPS.tables) for name in FILE_PIPELINES))


def _load(file: Path, others: Collection[Table]) -> Pipeline:
    try:
        return build_pipeline(read_spec(file), file.parent, others)
    except CityFlowError as error:
        raise CityFlowError(f"{file}: {error}") from None
