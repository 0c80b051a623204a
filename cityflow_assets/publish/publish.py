"""Refreshes `published/`, the copy of the reports that other programs may hold open."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import duckdb

from cityflow_assets.engine.plan import Plan, State
from cityflow_assets.errors import CityFlowError
from cityflow_assets.files import remove_drafts
from cityflow_assets.graph.graph import Graph
from cityflow_assets.log import log
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.model.tables import Table
from cityflow_assets.publish import page
from cityflow_assets.publish.facts import Period
from cityflow_assets.publish.layout import Material
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.pieces import pieces_of
from cityflow_assets.publish.report_files import REPORTS_DATABASE, csv_name, publishing_reports
from cityflow_assets.publish.standing import Standing, plan_of, standings
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.locks import locked
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.store import Store

REPORT_PAGE, LOCK = "report.html", "published files"

Versions: TypeAlias = Mapping[Pipeline, Mapping[Table, str]]


class PageCopy(NamedTuple):
    """A further page, outside the published files."""

    path: Path
    period: Period


def publish_after_run(store: Store, graph: Graph, just_run: Collection[str] = ()) -> None:
    """Also after one that has failed, so that the page tells of it."""
    if store.exists() and store.settings.lake.publish:
        store.catch_up()
        publish(store, graph, just_run=just_run)


def publish(store: Store, graph: Graph, *, just_run: Collection[str] = (), copy: PageCopy | None = None) -> None:
    """Bring the published files up to date with the warehouse. Those of a table that is withheld or broken stay."""
    settings, code = store.settings, page.code_version()
    # This lock comes first, so that an older view of the warehouse cannot be published after a newer one.
    # A run that waits for it does not keep the warehouse: an idle session lets go by itself.
    with locked(settings.home, LOCK), store.read() as db, _writing_to(settings.published):
        plan, marks = plan_of(graph, settings, db), Marks.of_loads(db)
        if not (marks or (settings.published / REPORT_PAGE).exists()):
            return
        stored = dict(Query.from_file(__file__, "stored_columns").run(db).fetchall())
        versions = {pipeline: _versions(pipeline, marks) for pipeline in publishable(graph, plan)}
        remove_drafts(settings.published)
        manifest = Manifest(settings.published)
        withheld = [table for step in plan.steps if _is_withheld(step, plan) for table in step.tables if table in marks]
        states, broken = standings(db, settings, graph, plan), list(graph.mistakes_by_pipeline)
        publication = _Publication(db, settings, manifest, marks, versions, states, code, broken, withheld, copy)
        errors = publication.refresh([each for each in versions if _is_ready(each, stored)])
        manifest.save()
    # A pipeline's broken export fails its own runs, and holds up no other pipeline's files.
    for name, failure in errors.items():
        if name in just_run:
            raise failure
        log.warning("%s", failure)


def publishable(graph: Graph, plan: Plan) -> list[Pipeline]:
    """Those that have loaded, less the steps that are withheld, so that one model that fails holds up no other."""
    loaded = (each for each in graph.pipelines.values() if any(map(plan.ledger.has, each.tables)))
    return [replace(each, steps=tuple(step for step in each.steps if not _is_withheld(step, plan))) for each in loaded]


def _is_withheld(step: Step, plan: Plan) -> bool:
    """A view shows new rows before its checks have seen them, and an edited table may lack its new columns."""
    own = plan.steps[step]
    is_unchecked = step.main.view and own.days(State.STALE, State.FAILED, State.BLOCKED)
    return step.is_editable and bool(
        is_unchecked or not plan.ledger.has(step.main) or (own.is_edited and not step.main.inferred)
    )


def outdated_files(store: Store, graph: Graph, plan: Plan) -> dict[str, list[str]]:
    """By pipeline, the published files that are missing, changed by someone else, or older than the stored reports."""
    if not (store.exists() and store.settings.lake.publish):
        return {}
    with store.read() as db:
        marks = Marks.of_loads(db)
    manifest, outdated = Manifest(store.settings.published), {}
    in_database = manifest.version(REPORTS_DATABASE) or {}
    everything = {pipeline: _versions(pipeline, marks) for pipeline in publishable(graph, plan)}
    for pipeline, versions in everything.items():
        reports = {table: version for table, version in versions.items() if table.is_published}
        files = {csv_name(table): version for table, version in reports.items()}
        files |= {name: _export_version(write, versions, everything) for name, write in pipeline.exports.items()}
        names = [name for name, version in files.items() if manifest.version(name) != version]
        is_behind = any(in_database.get(table.name) != version for table, version in reports.items())
        has_no_page = bool(reports) and manifest.version(REPORT_PAGE) is None
        outdated[pipeline.name] = [*names, *[REPORTS_DATABASE] * is_behind, *[REPORT_PAGE] * (is_behind or has_no_page)]
    return outdated


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.IOException) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise CityFlowError(
            f"The reports are stored, but cannot be published to {folder} ({cause}); mend that and run again."
        ) from error
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        raise CityFlowError(f"The reports are stored, but cannot be published: {str(error).splitlines()[0]}") from error


@dataclass(frozen=True)
class _Publication:
    db: Connection
    settings: Settings
    manifest: Manifest
    marks: Marks
    versions: Versions
    standings: Mapping[str, Standing]
    code: str
    broken: Sequence[str]
    """The pipelines with a mistake in their files."""
    withheld: Sequence[Table]
    copy: PageCopy | None

    def refresh(self, ready: Sequence[Pipeline]) -> dict[str, CityFlowError]:
        """Pipelines that are not ready keep their old files. Returns the errors of exports, by pipeline."""
        db, manifest, versions = self.db, self.manifest, self.versions
        tables = {table: version for each in ready for table, version in versions[each].items()}
        known = [table for each in versions.values() for table in each if table.is_published]
        known += [table for table in self.withheld if table.is_published]
        if self.broken:
            known += [Table(name, "", ()) for name in manifest.version(REPORTS_DATABASE) or ()]
        exports = {name for each in versions for name in each.exports}
        reports = {table: version for table, version in tables.items() if table.is_published}
        steps = {table: step for each in ready for step in each.steps for table in step.tables}
        pieces = cache(lambda table: pieces_of(db, table, steps[table], self.marks))
        errors = {}
        with publishing_reports(db, manifest, reports, pieces, known, exports):
            for pipeline in ready:
                for name, write in pipeline.exports.items():
                    if any(each.mentions(table.name) for each in _recipe(write) for table in self.withheld):
                        continue
                    try:
                        manifest.refresh(name, _export_version(write, versions[pipeline], versions), partial(write, db))
                    except CityFlowError as error:
                        errors[pipeline.name] = error
            self._refresh_page(ready, tables)
        if not self.broken:
            manifest.keep_only({REPORTS_DATABASE, REPORT_PAGE, *exports, *map(csv_name, known)})
        return errors

    def _refresh_page(self, ready: Sequence[Pipeline], tables: Mapping[Table, str]) -> None:
        names = dict.fromkeys([*(each.name for each in self.versions), *self.broken])
        left_out = [name for name in names if name not in {each.name for each in ready}]

        def write(path: Path, period: Period = Period()) -> None:  # noqa: B008
            memo = page.sections_memo(self.settings, self.code, is_for_reference=any(period))
            material = Material(self.db, self.settings, period, self.marks, tables, memo)
            page.write_page(material, ready, self.versions, left_out, self.standings, path)
            memo.save()

        sections = page.version(self.settings, ready)
        version = digest(self.code, sections, ascii(self.standings), *left_out, *tables.values())
        self.manifest.refresh(REPORT_PAGE, version, write)
        if self.copy:
            write(*self.copy)


def _is_ready(pipeline: Pipeline, stored: Mapping[str, list[str]]) -> bool:
    """A pipeline that has gained tables or columns since its last run is published again after its next."""
    return all(
        column.on_demand or (table.inferred and table.name in stored) or column.name in stored.get(table.name, ())
        for table in pipeline.tables
        for column in table.columns
    )


def _versions(pipeline: Pipeline, marks: Marks) -> dict[Table, str]:
    """For each table that was ever loaded, a text that changes whenever its rows may."""
    versions: dict[Table, str] = {}
    for step in pipeline.steps:
        # A view shows new rows as soon as they are stored, whether or not its own step has run.
        sources = (*step.deps, *step.tables) if step.main.view else step.tables
        if loads := [marks.whole(table) for table in sources if table in marks]:
            versions |= dict.fromkeys(
                step.tables, digest("" if step.main.inferred and not step.main.view else step.code, *loads)
            )
    return versions


def _recipe(write: object) -> list[Query]:
    return [each if isinstance(each, Query) else Query(repr(each)) for each in getattr(write, "args", ())]


def _export_version(write: object, own: Mapping[Table, str], versions: Versions) -> str:
    """It covers the SQL and texts that the writer is bound to, and the tables of other pipelines that they name."""
    recipe = _recipe(write)
    others = ((table, version) for tables in versions.values() for table, version in tables.items() if table not in own)
    named = (version for table, version in others if any(each.mentions(table.name) for each in recipe))
    return digest(*(each.text for each in recipe), *own.values(), *named)
