"""Every pipeline that this data folder has."""

from cityflow_assets.defs.trips.pipeline import TRIPS
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.steps import Pipeline


def pipelines(settings: Settings) -> dict[str, Pipeline]:
    return {pipeline.name: pipeline for pipeline in (TRIPS,)}
