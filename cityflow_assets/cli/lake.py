"""`cityflow lake`."""

import os
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from uuid import uuid4

import click

from cityflow_assets.cli.console import hide_log, printable_lines
from cityflow_assets.cli.options import LoadCommand, load_options
from cityflow_assets.errors import CityFlowError
from cityflow_assets.lake import require
from cityflow_assets.log import log

if TYPE_CHECKING:
    from cityflow_assets.engine.runs import Options, Run
    from cityflow_assets.lake.store import LakeStore
    from cityflow_assets.warehouse.source import Choice
    from cityflow_assets.warehouse.steps import Pipeline


@click.group()
def lake() -> None:
    """Keep the tables in a shared folder or S3, and build them on several machines."""


@lake.command("import")
def import_warehouse() -> None:
    """Copy this data folder's warehouse into the lake, and with shared_landing its landing files too."""
    from cityflow_assets.defs.registry import pipelines
    from cityflow_assets.deliveries.journal import copy_landing
    from cityflow_assets.sources.landing import Landing
    from cityflow_assets.warehouse.duckdb_file import DuckDBFile

    store = _open_lake()
    settings, declared = store.settings, pipelines(store.settings)
    alone = settings.model_copy(update={"lake": settings.lake.model_construct()})
    with DuckDBFile(alone).read() as warehouse:
        store.require_empty()
        for name in declared if settings.lake.shared_landing else ():
            copy_landing(Landing(alone, name), Landing(settings, name))
        broken = store.take_in(warehouse, [table for pipeline in declared.values() for table in pipeline.tables])
    for view in broken:
        log.warning("The view %s does not work in the lake, which holds only tables and views.", view)
    click.echo(f"The warehouse is now in {store.log.objects.url}. {settings.warehouse} is unchanged.")


@lake.command(cls=LoadCommand)
@load_options
@click.option("--dagster-url", default="http://127.0.0.1:3000", show_default=True, help="The Dagster webserver.")
def backfill(
    pipeline: str | None,
    files: tuple[Path, ...],
    first: date | None,
    last: date | None,
    taxi_types: str | None,
    choice: "Choice | None",
    replaces: tuple[int, ...],
    full_refresh: bool,
    allow_empty: bool,
    dagster_url: str,
) -> None:
    """Land FILES, have the workers build what is missing or stale, a run per month, then publish here."""
    from cityflow_assets.cli.runner import build, hand_over
    from cityflow_assets.orchestration.deployment import Deployment, describe
    from cityflow_assets.orchestration.launch import command_config

    store = _open_lake(**({"taxi_types": taxi_types} if taxi_types else {}))
    settings = store.settings
    if not settings.lake.shared_landing:
        raise CityFlowError("Workers must see the landing files: set shared_landing = true under [lake].")
    handover = hand_over(files, first, last, choice, replaces, full_refresh=full_refresh, allow_empty=allow_empty)
    ended = []

    def execute(
        graph: Any, store: Any, pipeline: "Pipeline", options: "Options", runs: Sequence["Run"]
    ) -> Iterator[Any]:
        config = command_config(options, settings)
        for run, failures in Deployment(dagster_url.rstrip("/")).execute(pipeline.name, config, runs):
            click.echo(f"{describe(run)}: " + (printable_lines("\n".join(each.cause for each in failures)) or "built"))
            ended.append(run)
            yield run, failures

    if errors := build(settings, pipeline, handover, execute, full_refresh=full_refresh, at_once=True):
        raise CityFlowError(printable_lines("\n".join(errors)))
    store.vacuum(settings.lake.keep_hours)
    click.echo(f"Up to date, after {len(ended)} runs.")


@lake.command()
@click.option("--name", default=lambda: uuid4().hex[:8], help="Unique among this machine's workers. Default: random.")
def worker(name: str) -> None:
    """Take runs from the broker that DAGSTER_HOME's dagster.yaml names, one at a time."""
    require("dagster_celery", "cluster")
    from cityflow_assets.lake.cluster import work

    settings = _open_lake().settings
    if not (settings.dagster_home / "dagster.yaml").exists():
        raise CityFlowError(f"Put the deployment's dagster.yaml in {settings.dagster_home}; see docs/deployment.md.")
    os.environ.update(DAGSTER_HOME=str(settings.dagster_home), CITYFLOW_LAKE__PUBLISH="false")
    hide_log()  # Celery prints every line by itself.
    work(name)


@lake.command()
def vacuum() -> None:
    """Delete the files that were superseded more than keep_hours ago, and what killed runs left."""
    store = _open_lake()
    click.echo(f"Deleted {store.vacuum(store.settings.lake.keep_hours):,} files.")


def _open_lake(**overrides: Any) -> "LakeStore":
    from cityflow_assets.settings import load_settings
    from cityflow_assets.stores import open_store

    settings = load_settings(**overrides)
    if not settings.lake.url:
        raise CityFlowError("Say where the lake is: set url under [lake] in cityflow.toml, or CITYFLOW_LAKE__URL.")
    return cast("LakeStore", open_store(settings))
