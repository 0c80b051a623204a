"""Refreshes `published/`, the copy of the reports that other programs may hold open."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from cityflow_assets.defs.registry import pipelines
from cityflow_assets.files import remove_drafts
from cityflow_assets.publish import page
from cityflow_assets.publish.export import path_literal, write_csv
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.sections import Period
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.locks import turn
from cityflow_assets.warehouse.query import Connection, Query, quoted
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.tables import Table

REPORTS_DATABASE = "reports.duckdb"
REPORT_PAGE = "report.html"


class File(NamedTuple):
    version: Any
    """Changes whenever the content may."""
    write: Callable[[Connection, Path], None]


def publish(store: Store, first: date | None = None, last: date | None = None) -> None:
    """Bring the published files up to date with the warehouse. `first` and `last` limit only the page."""
    settings = store.settings
    # This lock comes first, so that an older view of the warehouse cannot be published after a newer one.
    # A run that waits for it does not keep the warehouse: an idle session lets go by itself.
    with turn(settings.home, "published files"), store.read() as db:
        marks = dict(Query.beside(__file__, "load_marks").run(db).fetchall())
        stored = dict(Query.beside(__file__, "stored_columns").run(db).fetchall())
        loaded = [each for each in pipelines(settings).values() if _is_ready(each, marks, stored)]
        if not loaded:
            return
        manifest = Manifest(settings.published)
        files = _data_files(loaded, marks, manifest)
        files[REPORT_PAGE] = File(
            digest(page.version(settings), str(first), str(last), *map(str, sorted(marks.items()))),
            partial(page.write_page, settings=settings, pipelines=loaded, period=Period(first, last)),
        )
        if outdated := {name: file for name, file in files.items() if manifest.version(name) != file.version}:
            remove_drafts(settings.published)
            for name, file in outdated.items():
                with manifest.writing(name, file.version) as draft:
                    file.write(db, draft)
            manifest.save()


def _is_ready(pipeline: Pipeline, marks: Mapping[str, str], stored: Mapping[str, list[str]]) -> bool:
    """A pipeline that has gained tables or columns since its last run is published again after its next."""
    return any(table.name in marks for table in pipeline.tables) and all(
        column.parts or column.name in stored.get(table.name, ())
        for table in pipeline.tables
        for column in table.columns
    )


def _data_files(loaded: Sequence[Pipeline], marks: Mapping[str, str], manifest: Manifest) -> dict[str, File]:
    reports: dict[Table, str] = {}
    exports: dict[str, File] = {}
    for pipeline in loaded:
        versions = {
            # A view shows new rows as soon as they are stored, whether or not its own step has run.
            step: digest(step.code, *loads)
            for step in pipeline.steps
            if (loads := [marks[t.name] for t in (step.upstream if step.main.view else step.tables) if t.name in marks])
        }
        reports |= {table: versions[step] for step in versions for table in step.tables if table.schema == "reports"}
        exports |= {name: File(digest(*versions.values()), write) for name, write in pipeline.exports.items()}
    files = {f"{table.short_name}.csv": File(version, partial(_write_csv, table)) for table, version in reports.items()}
    database = File({t.name: version for t, version in reports.items()}, partial(_write_database, reports, manifest))
    return files | exports | {REPORTS_DATABASE: database}


def _in_order(table: Table) -> Query:
    return Query(f"select * from {table.sql_name} order by {', '.join(map(quoted, table.key)) or 'all'}")


def _write_csv(table: Table, db: Connection, path: Path) -> None:
    write_csv(db, _in_order(table), path)


def _write_database(reports: Mapping[Table, str], manifest: Manifest, db: Connection, path: Path) -> None:
    """Starts from a copy of the published file, if that is as it was left, and replaces the changed tables."""
    target = manifest.folder / REPORTS_DATABASE
    before = manifest.version(REPORTS_DATABASE) or {}
    if any(before.get(table.name) == version for table, version in reports.items()):
        shutil.copyfile(target, path)
    # Small blocks, since every table takes at least one.
    alias = f"published_{uuid4().hex}"
    db.execute(f"attach {path_literal(path)} as {alias} (read_write, storage_version 'v1.4.0', block_size 16384)")
    db.begin()
    try:
        for table, version in reports.items():
            if before.get(table.name) != version:
                # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash.
                _in_order(table).run(db, inside=f"create or replace table {alias}.{quoted(table.short_name)} as {{}}")
    except BaseException:
        db.rollback()
        raise
    else:
        db.commit()
        # Detaching alone would not report a failure to write, such as a full disk.
        db.execute(f"checkpoint {alias}")
    finally:
        db.execute(f"detach {alias}")
    # DuckDB would apply a log, left by a program that wrote to the old file, to the new one.
    Path(f"{target}.wal").unlink(missing_ok=True)
