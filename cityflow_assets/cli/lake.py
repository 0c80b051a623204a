"""`cityflow lake`."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

import click

from cityflow_assets.cli.console import hide_log, printable_lines
from cityflow_assets.cli.options import LoadCommand, load_options
from cityflow_assets.cli.runner import Order, build
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.log import log
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.deliveries.journal import copy_landing
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.runs import Failure, Options, Run
from cityflow_assets.graph.graph import Graph
from cityflow_assets.lake import require
from cityflow_assets.orchestration.deployment import Deployment, describe
from cityflow_assets.orchestration.launch import command_config
from cityflow_assets.store.base import Store
from cityflow_assets.store.duckdb_file import DuckDBFile
from cityflow_assets.stores import open_store

if TYPE_CHECKING:  # It needs the lake extra.
    from cityflow_assets.lake.store import LakeStore


@click.group()
def lake() -> None:
    """Keep the tables in a shared folder or S3, and build them on several machines."""


@lake.command("import")
def import_warehouse() -> None:
    """Copy this data folder's warehouse into the lake, and with shared_landing its landing files too."""
    store = _open_lake()
    settings, declared = store.settings, pipelines(store.settings)
    alone = settings.model_copy(update={"lake": settings.lake.model_construct()})
    with DuckDBFile(alone).read() as warehouse:
        store.require_empty()
        for name in declared if settings.lake.shared_landing else ():
            copy_landing(open_landing(alone, name), open_landing(settings, name))
        broken = store.take_in(warehouse, [table for pipeline in declared.values() for table in pipeline.tables])
    for view in broken:
        log.warning("The view %s does not work in the lake, which holds only tables and views.", view)
    click.echo(f"The warehouse is now in {store.log.objects.url}. {settings.warehouse} is unchanged.")


@lake.command(cls=LoadCommand)
@load_options
@click.option("--dagster-url", default="http://127.0.0.1:3000", show_default=True, help="The Dagster webserver.")
def backfill(dagster_url: str, **order: Any) -> None:
    """Land FILES, have the workers build what is missing or stale, a run per month, then publish here."""
    lake_store = _open_lake()
    if not lake_store.settings.lake.shared_landing:
        raise CityFlowError("Workers must see the landing files: set shared_landing = true under [lake].")
    ended = []

    def execute(
        graph: Graph, store: Store, pipeline: Pipeline, options: Options, runs: Sequence[Run]
    ) -> Iterator[tuple[Run, Sequence[Failure]]]:
        config = command_config(options, store.settings)
        for run, failures in Deployment(dagster_url.rstrip("/")).execute(pipeline.name, config, runs):
            click.echo(f"{describe(run)}: " + (printable_lines("\n".join(each.cause for each in failures)) or "built"))
            ended.append(run)
            yield run, failures

    if errors := build(Order(**order), execute, at_once=True):
        raise CityFlowError(printable_lines("\n".join(errors)))
    lake_store.vacuum(lake_store.settings.lake.keep_hours)
    click.echo(f"Up to date, after {len(ended)} runs.")


@lake.command()
@click.option("--name", default=lambda: uuid4().hex[:8], help="Unique among this machine's workers. Default: random.")
def worker(name: str) -> None:
    """Take runs from the broker that DAGSTER_HOME's dagster.yaml names, one at a time."""
    require("dagster_celery", "cluster")
    from cityflow_assets.lake.cluster import work

    settings = _open_lake().settings
    if not (settings.dagster_home / "dagster.yaml").exists():
        raise CityFlowError(f"Put the deployment's dagster.yaml in {settings.dagster_home}; see docs/operations.md.")
    os.environ.update(DAGSTER_HOME=str(settings.dagster_home), CITYFLOW_LAKE__PUBLISH="false")
    hide_log()  # Celery prints every line by itself.
    work(name)


@lake.command()
def vacuum() -> None:
    """Delete the files that were superseded more than keep_hours ago, and what killed runs left."""
    store = _open_lake()
    click.echo(f"Deleted {store.vacuum(store.settings.lake.keep_hours):,} files.")


def _open_lake() -> "LakeStore":
    settings = load_settings()
    if not settings.lake.url:
        raise CityFlowError("Say where the lake is: set url under [lake] in cityflow.toml, or CITYFLOW_LAKE__URL.")
    return cast("LakeStore", open_store(settings))
