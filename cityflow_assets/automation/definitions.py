from collections.abc import Sequence

import dagster as dg

from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.steps import Pipeline


def automation(settings: Settings, pipelines: Sequence[Pipeline]) -> dg.Definitions:
    return dg.Definitions()
