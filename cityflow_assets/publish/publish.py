"""Refreshes `published/`, the copy of the reports that other programs may hold open."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.files import remove_drafts
from cityflow_assets.log import log
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish import page
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.sections import Period
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.engine import is_machine_trouble
from cityflow_assets.warehouse.export import path_literal, write_csv
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.locks import locked
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.store import Store

REPORTS_DATABASE = "reports.duckdb"
REPORT_PAGE = "report.html"

Versions: TypeAlias = Mapping[Pipeline, Mapping[Table, str]]


def publish(
    store: Store,
    pipelines: Collection[Pipeline],
    first: date | None = None,
    last: date | None = None,
    *,
    just_run: Collection[str] = (),
    keep: bool = False,
) -> None:
    """Bring the published files up to date with the warehouse. `first` and `last` limit only the page.

    `just_run` names the pipelines that have just been run. With `keep`, what was published of other reports stays.
    """
    settings = store.settings
    # This lock comes first, so that an older view of the warehouse cannot be published after a newer one.
    # A run that waits for it does not keep the warehouse: an idle session lets go by itself.
    with locked(settings.home, "published files"), store.read() as db, _writing_to(settings.published):
        marks = dict(Query.from_file(__file__, "load_marks").run(db).fetchall())
        stored = dict(Query.from_file(__file__, "stored_columns").run(db).fetchall())
        loaded = _loaded(pipelines, marks)
        ready = [each for each in loaded if _is_ready(each, stored)]
        if not ready:
            return
        remove_drafts(settings.published)
        manifest = Manifest(settings.published)
        versions = {pipeline: _versions(pipeline, marks) for pipeline in loaded}
        refresh = partial(_refresh, db, settings, manifest, Period(first, last), versions, keep)
        try:
            errors = refresh(ready)
        except duckdb.Error as error:
            # Sought only now, since that works every view out once more.
            if is_machine_trouble(error) or not (broken := dict(_broken_views(db, ready))):
                raise
            errors = {each.name: broken[step] for each in ready for step in each.steps if step in broken}
            # Models have nothing in common but their folder, so the others are published.
            models = [each for each in ready if each.name in errors and each.steps[0].origin]
            rest = [replace(each, steps=tuple(step for step in each.steps if step not in broken)) for each in models]
            versions |= {each: _versions(each, marks) for each in rest}
            errors |= refresh([*(each for each in ready if each.name not in errors), *rest])
        manifest.save()
    # A pipeline's broken view or export fails its own runs, and holds up no other pipeline's files.
    for name, failure in errors.items():
        if name in just_run:
            raise failure
        log.warning("%s", failure)


def outdated_files(store: Store, pipelines: Collection[Pipeline]) -> dict[str, list[str]]:
    """By pipeline, the published files that are missing, changed by someone else, or older than the stored reports."""
    if not (store.exists() and store.settings.lake.publish):
        return {}
    with store.read() as db:
        marks = dict(Query.from_file(__file__, "load_marks").run(db).fetchall())
    manifest, outdated = Manifest(store.settings.published), {}
    in_database = manifest.version(REPORTS_DATABASE) or {}
    everything = {pipeline: _versions(pipeline, marks) for pipeline in _loaded(pipelines, marks)}
    for pipeline, versions in everything.items():
        reports = {table: version for table, version in versions.items() if table.is_published}
        files = {_csv_name(table): version for table, version in reports.items()}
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


def _refresh(
    db: Connection,
    settings: Settings,
    manifest: Manifest,
    period: Period,
    versions: Versions,
    keep: bool,
    ready: Sequence[Pipeline],
) -> dict[str, CityFlowError]:
    """Pipelines that are not ready keep their old files. Returns the errors of exports, by pipeline."""
    reports = {table: version for each in ready for table, version in versions[each].items() if table.is_published}
    known = [table for tables in versions.values() for table in tables if table.is_published]
    if keep:
        known += [Table(name, "", ()) for name in manifest.version(REPORTS_DATABASE) or ()]
    exports = {name for each in versions for name in each.exports}
    _publish_reports(db, manifest, reports, known, exports)
    errors = {}
    for pipeline in ready:
        for name, write in pipeline.exports.items():
            try:
                manifest.refresh(name, _export_version(write, versions[pipeline], versions), partial(write, db))
            except CityFlowError as error:
                errors[pipeline.name] = error
    contents = (version for each in ready for version in versions[each].values())
    left_out = [each.name for each in versions if each.name not in {other.name for other in ready}]
    manifest.refresh(
        REPORT_PAGE,
        digest(page.version(settings, ready), str(period), *left_out, *contents),
        partial(page.write_page, db, settings=settings, pipelines=ready, left_out=left_out, period=period),
    )
    if not keep:
        manifest.keep_only({REPORTS_DATABASE, REPORT_PAGE, *exports, *map(_csv_name, known)})
    return errors


def _loaded(pipelines: Collection[Pipeline], marks: Mapping[str, str]) -> list[Pipeline]:
    """Less the models that have never been built, so that one that fails holds up no other."""
    loaded = (each for each in pipelines if any(table.name in marks for table in each.tables))
    return [
        replace(each, steps=tuple(step for step in each.steps if not step.origin or step.main.name in marks))
        for each in loaded
    ]


def _csv_name(table: Table) -> str:
    return f"{table.short_name}.csv"


def _is_ready(pipeline: Pipeline, stored: Mapping[str, list[str]]) -> bool:
    """A pipeline that has gained tables or columns since its last run is published again after its next."""
    return all(
        column.on_demand or (table.inferred and table.name in stored) or column.name in stored.get(table.name, ())
        for table in pipeline.tables
        for column in table.columns
    )


def _broken_views(db: Connection, pipelines: Sequence[Pipeline]) -> Iterator[tuple[Step, CityFlowError]]:
    """A view that worked when it was made can fail on later rows. Yields its step, and why."""
    for step in (step for pipeline in pipelines for step in pipeline.steps):
        for table in (each for each in step.tables if each.view):
            try:
                db.execute(f"select max(hash(columns(*))) from {table.sql_name}").fetchall()
            except duckdb.Error as error:
                cause = str(error).splitlines()[0]
                yield step, CityFlowError(f"The view {table.name} cannot be published: {cause}")


def _versions(pipeline: Pipeline, marks: Mapping[str, str]) -> dict[Table, str]:
    """For each table that was ever loaded, a text that changes whenever its rows may."""
    versions: dict[Table, str] = {}
    for step in pipeline.steps:
        # A view shows new rows as soon as they are stored, whether or not its own step has run.
        sources = (*step.deps, *step.tables) if step.main.view else step.tables
        if loads := [marks[table.name] for table in sources if table.name in marks]:
            versions |= dict.fromkeys(
                step.tables, digest("" if step.main.inferred and not step.main.view else step.code, *loads)
            )
    return versions


def _export_version(write: object, own: Mapping[Table, str], versions: Versions) -> str:
    """It covers the SQL and texts that the writer is bound to, and the tables of other pipelines that they name."""
    recipe = [each if isinstance(each, Query) else Query(repr(each)) for each in getattr(write, "args", ())]
    others = ((table, version) for tables in versions.values() for table, version in tables.items() if table not in own)
    named = (version for table, version in others if any(each.mentions(table.name) for each in recipe))
    return digest(*(each.text for each in recipe), *own.values(), *named)


def _publish_reports(
    db: Connection, manifest: Manifest, reports: Mapping[Table, str], known: Collection[Table], taken: Collection[str]
) -> None:
    """`reports.duckdb` and each report's CSV. None replaces its old file unless all can be written.

    The database's other tables stay if they are `known`. `taken` names the CSV files that exports write.
    """
    before = manifest.version(REPORTS_DATABASE) or {}
    by_name = {table.name: version for table, version in reports.items()}
    versions = {table.name: version for table in known if (version := by_name.get(table.name, before.get(table.name)))}
    target = manifest.folder / REPORTS_DATABASE
    # Both grow with the history, and DuckDB keeps each to one core.
    with ExitStack() as drafts, db.cursor() as other_db, ThreadPoolExecutor(1) as other_core:
        exports = [
            other_core.submit(
                write_csv, other_db, _in_order(table), drafts.enter_context(manifest.writing(name, version))
            )
            for table, version in reports.items()
            if (name := _csv_name(table)) not in taken and manifest.version(name) != version
        ]
        if outdated := versions != before:
            draft = drafts.enter_context(manifest.writing(REPORTS_DATABASE, versions))
            changed = [table for table in reports if before.get(table.name) != reports[table]]
            if len(changed) < len(versions):
                shutil.copyfile(target, draft)
            _update_database(db, draft, changed, dropped=before.keys() - versions.keys())
        for export in exports:
            export.result()
        if outdated:
            # DuckDB would apply a log, left by a program that wrote to the old file, to the new one.
            Path(f"{target}.wal").unlink(missing_ok=True)


def _update_database(db: Connection, path: Path, changed: Collection[Table], dropped: Collection[str]) -> None:
    # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash with it.
    with _attached(db, path) as copy:
        for name in dropped:
            db.execute(f"drop table if exists {copy}.{quoted(name.removeprefix('reports.'))}")
        for table in changed:
            db.execute(f"create or replace table {copy}.{quoted(table.short_name)} as {_in_order(table).sql}")


def _in_order(table: Table) -> Query:
    # A model whose rebuild has failed may not have the columns of its new key.
    key = () if table.inferred else table.key
    return Query(f"select * from {table.sql_name} order by {', '.join(map(quoted, key)) or 'all'}")


@contextmanager
def _attached(db: Connection, path: Path) -> Iterator[str]:
    """Yields the name of a database file that is written in one transaction."""
    alias = f"published_{uuid4().hex}"
    # Small blocks, since every table takes at least one. A draft needs no log to recover from.
    options = "read_write, storage_version 'v1.4.0', block_size 16384, recovery_mode no_wal_writes"
    db.execute(f"attach {path_literal(path)} as {alias} ({options})")
    try:
        db.begin()
        try:
            yield alias
        except BaseException:
            db.rollback()
            raise
        db.commit()
        # Detaching alone would not report a failure to write, such as a full disk.
        db.execute(f"checkpoint {alias}")
    finally:
        db.execute(f"detach {alias}")
