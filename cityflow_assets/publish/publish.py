"""Refreshes `published/`, the copy of the reports that other programs may hold open."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

import duckdb

from cityflow_assets.core.errors import CityFlowError, first_line
from cityflow_assets.core.files import remove_drafts
from cityflow_assets.core.log import log
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.graph import Graph
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.page import REPORT_PAGE, Page
from cityflow_assets.publish.publication import Publication, open_publication
from cityflow_assets.publish.report_files import REPORTS_DATABASE, csv_name, publishing_reports
from cityflow_assets.store.base import Store


def publish_after_run(store: Store, graph: Graph, just_run: Collection[str] = ()) -> None:
    """Also after one that has failed, so that the page tells of it."""
    store.catch_up()
    if store.exists() and store.settings.lake.publish:
        publish(store, graph, just_run)


def publish(store: Store, graph: Graph, just_run: Collection[str] = ()) -> None:
    """Bring the published files up to date with the warehouse. Those of a table that is withheld or broken stay."""
    folder = store.settings.published
    with open_publication(store, graph) as publication:
        if not (publication.marks or (folder / REPORT_PAGE).exists()):
            return
        try:
            errors = _refresh(publication)
        except (OSError, duckdb.IOException) as error:
            cause = getattr(error, "strerror", None) or first_line(error)
            raise CityFlowError(
                f"The reports are stored, but cannot be published to {folder} ({cause}); mend that and run again."
            ) from error
    # A pipeline's broken export fails its own runs, and holds up no other pipeline's files.
    for name, failure in errors.items():
        if name in just_run:
            raise failure
        log.warning("%s", failure)


def outdated_files(publication: Publication) -> Iterator[tuple[str, list[str]]]:
    """By pipeline, the published files that are missing, changed by someone else, or older than the stored reports."""
    manifest = Manifest(publication.settings.published)
    in_database = manifest.version(REPORTS_DATABASE) or {}
    for pipeline in publication.pipelines:
        reports = publication.reports(pipeline)
        exports = {name: publication.export_version(pipeline, name) for name in pipeline.exports}
        files = {csv_name(table): version for table, version in reports.items()} | exports
        names = [name for name, version in files.items() if not version or manifest.version(name) != version]
        private = _private_tables(publication.graph.pipelines[pipeline.name].steps)
        names += [name for name in map(csv_name, private) if name in manifest.names and name not in exports]
        if any(in_database.get(table.name) != reports.get(table) for table in (*reports, *private)):
            names += [REPORTS_DATABASE, REPORT_PAGE]
        elif reports and not manifest.version(REPORT_PAGE):
            names.append(REPORT_PAGE)
        yield pipeline.name, names


def _refresh(publication: Publication) -> dict[str, CityFlowError]:
    """Pipelines that are not ready keep their old files. Returns the errors of exports, by pipeline."""
    remove_drafts(publication.settings.published)
    manifest, page, errors = Manifest(publication.settings.published), Page(publication), {}
    known = [table for table in (*publication.versions, *publication.withheld) if table.is_published]
    private = _private_tables(publication.graph.steps)
    # A file with a mistake may not tell which reports it declares.
    if has_mistakes := bool(publication.graph.mistakes):
        earlier = set(manifest.version(REPORTS_DATABASE) or ()) - {table.name for table in private}
        known += [Table(name, "", ()) for name in sorted(earlier)]
    exports = {name for each in publication.pipelines for name in each.exports}
    with publishing_reports(publication, manifest, known, exports):
        for pipeline in publication.ready:
            for name, write in pipeline.exports.items():
                try:
                    if version := publication.export_version(pipeline, name):
                        manifest.refresh(name, version, partial(write, publication.db))
                except CityFlowError as error:
                    errors[pipeline.name] = error
        manifest.refresh(REPORT_PAGE, page.version(), page.write)
    kept = {REPORTS_DATABASE, REPORT_PAGE, *exports, *map(csv_name, known)}
    # Even if it was changed since, or only copied with the folder.
    for name in manifest.names.intersection(map(csv_name, private)) - kept:
        manifest.delete(name)
    if not has_mistakes:
        manifest.keep_only(kept)
    manifest.save()
    return errors


def _private_tables(steps: Iterable[Step]) -> list[Table]:
    return [table for step in steps for table in step.tables if table.intermediate and table.schema == "reports"]
