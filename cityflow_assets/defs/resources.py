"""The warehouse as CityFlow's own runs use it: with taxi types in its config, and publishing at the end."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.graph.graph import Graph
from cityflow_assets.instance.runs import fail_orphaned_runs, hold_run
from cityflow_assets.orchestration.io_manager import WAREHOUSE, Warehouse, WarehouseIOManager
from cityflow_assets.publish.publish import publish_after_run
from cityflow_assets.store.base import Store


class CityFlowIOManager(WarehouseIOManager):
    """Writes assets' rows to the warehouse in the data folder, and publishes the reports."""

    taxi_types: list[str] = Field(default=[], description="yellow, green, fhvhv or fhv. Unset: the taxi_types setting.")

    def settings(self) -> Settings:
        return load_settings(**({"taxi_types": self.taxi_types} if self.taxi_types else {}))

    def graph(self, settings: Settings) -> Graph:
        return load_graph(settings)

    def publish_reports(self, store: Store, just_run: Collection[str]) -> None:
        publish_after_run(store, load_graph(store.settings), just_run)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Warehouse]:
        assert context.instance and context.run
        hold_run(context.instance, context.run.run_id)
        fail_orphaned_runs(context.instance)
        with super().yield_for_execution(context) as warehouse:
            yield warehouse


RESOURCES = {WAREHOUSE: CityFlowIOManager()}
