"""Every pipeline that this data folder has: those shipped, and the user's own."""

from collections import Counter
from collections.abc import Collection
from functools import cache
from pathlib import Path

from cityflow_assets.defs.trips.assets import TRIPS
from cityflow_assets.errors import CityFlowError
from cityflow_assets.file_sources.pipeline import build_pipeline
from cityflow_assets.file_sources.spec import read_spec
from cityflow_assets.model.tables import Table
from cityflow_assets.settings import Settings, load_settings
from cityflow_assets.warehouse.steps import Pipeline

FILE_PIPELINES = ("retail", "tolls", "events", "bikes", "recipes")


def pipelines(settings: Settings) -> dict[str, Pipeline]:
    found = {pipeline.name: pipeline for pipeline in _shipped()}
    for file in sorted(settings.home.glob("pipelines/*/defs.yaml")):
        pipeline = _load(file, [table for each in found.values() for table in each.tables])
        names = Counter(name for each in (*found.values(), pipeline) for name in _names(each))
        if taken := [name for name, count in names.items() if count > 1]:
            raise CityFlowError(f"{file}: the name {taken[0]} is already taken.")
        found[pipeline.name] = pipeline
    return found


def find_table(name: str) -> Table:
    """The declaration of a table of any pipeline, such as `validated.trips`."""
    tables = {table.name: table for pipeline in pipelines(load_settings()).values() for table in pipeline.tables}
    if name not in tables:
        raise CityFlowError(f"No pipeline has a table {name}.")
    return tables[name]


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


def _names(pipeline: Pipeline) -> list[str]:
    """An export may take the place of its own pipeline's CSV, but of no other's."""
    files = {f"{table.short_name}.csv" for table in pipeline.tables if table.schema == "reports"}.union(
        pipeline.exports
    )
    return [pipeline.name, *(table.name for table in pipeline.tables), *sorted(files)]
