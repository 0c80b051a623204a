"""`reports.duckdb` and each report's CSV. Of a large report, the rows before the first change are copied."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from cityflow_assets.model.query import Connection, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.pieces import Pieces, in_order
from cityflow_assets.warehouse.export import path_literal, write_csv

REPORTS_DATABASE = "reports.duckdb"


def csv_name(table: Table) -> str:
    return f"{table.short_name}.csv"


@contextmanager
def publishing_reports(
    db: Connection,
    manifest: Manifest,
    reports: Mapping[Table, str],
    pieces_of: Callable[[Table], Pieces],
    known: Collection[Table],
    taken: Collection[str],
) -> Iterator[None]:
    """None replaces its old file unless all can be written. The block runs while the last of them are.

    The database's other tables stay if they are `known`. `taken` names the CSV files that exports write.
    """
    before = manifest.version(REPORTS_DATABASE) or {}
    by_name = {table.name: version for table, version in reports.items()}
    versions = {table.name: version for table in known if (version := by_name.get(table.name, before.get(table.name)))}
    target = manifest.folder / REPORTS_DATABASE
    # DuckDB keeps each file to one core, and a large one also waits for the disk.
    with ExitStack() as drafts, ThreadPoolExecutor(2) as others:
        exports = []
        for table, version in reports.items():
            if (name := csv_name(table)) not in taken and manifest.version(name) != version:
                old, new = manifest.contents(name), dict[str, Any]()
                draft = drafts.enter_context(manifest.writing(name, version, new))
                files = manifest.folder / name, draft
                exports.append(
                    others.submit(
                        _write_csv, drafts.enter_context(db.cursor()), table, pieces_of(table), *files, old, new
                    )
                )
        if outdated := versions != before:
            marks = dict(manifest.contents(REPORTS_DATABASE))
            draft = drafts.enter_context(manifest.writing(REPORTS_DATABASE, versions, marks))
            changed = {table: pieces_of(table) for table in reports if before.get(table.name) != reports[table]}
            if len(changed) < len(versions) or any(marks.values()):
                shutil.copyfile(target, draft)
            _update_database(db, draft, changed, before.keys() - versions.keys(), marks)
        yield
        for export in exports:
            export.result()
        if outdated:
            # DuckDB would apply a log, left by a program that wrote to the old file, to the new one.
            Path(f"{target}.wal").unlink(missing_ok=True)


def _write_csv(db: Connection, table: Table, pieces: Pieces, old_file: Path, path: Path, old: Any, new: Any) -> None:
    """`old` has the old file's marks, and where each piece of it ends. The same is put into `new` for this one."""
    if not pieces:
        write_csv(db, in_order(table), path)
        return
    kept, piece = pieces.kept(old.get("marks", {})), path.with_name(f"{path.name}.piece")
    write_csv(db, in_order(table, "false"), path)
    header_size, ends = path.stat().st_size, old.get("ends", [])[:kept]
    if kept:
        shutil.copyfile(old_file, path)
        os.truncate(path, ends[-1])
    try:
        with path.open("ab") as file:
            for index in range(kept, len(pieces.marks)):
                write_csv(db, pieces.rows(table, index, index + 1), piece)
                with piece.open("rb") as rows:
                    rows.seek(header_size)
                    shutil.copyfileobj(rows, file)
                ends.append(file.tell())
            # Now, while the other files are being written, and not when it takes the old one's place.
            file.flush()
            os.fsync(file.fileno())
    finally:
        piece.unlink(missing_ok=True)
    new |= {"marks": pieces.marks, "ends": ends}


def _update_database(
    db: Connection, path: Path, changed: Mapping[Table, Pieces], dropped: Collection[str], marks: dict[str, Any]
) -> None:
    """`marks` has those of the pieces that the file holds of each table, and is brought up to date."""
    # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash with it.
    with _attached(db, path) as copy:
        for name in dropped:
            db.execute(f"drop table if exists {copy}.{quoted(name.removeprefix('reports.'))}")
            marks.pop(name, None)
        for table, pieces in changed.items():
            name, kept = f"{copy}.{quoted(table.short_name)}", pieces.kept(marks.get(table.name, {}))
            marks[table.name] = pieces.marks
            if kept:
                db.execute(f"delete from {name} where {quoted(pieces.column)} >= ?", [pieces.start(kept)])
                pieces.rows(table, kept, len(pieces.marks)).insert(db, name)
            else:
                db.execute(f"create or replace table {name} as {in_order(table).sql}")


@contextmanager
def _attached(db: Connection, path: Path) -> Iterator[str]:
    """Yields the name of a database file that is written in one transaction."""
    alias = f"published_{uuid4().hex}"
    # A draft needs no log to recover from.
    options = "read_write, storage_version 'v1.4.0', recovery_mode no_wal_writes"
    # Every table takes at least one block. In smaller ones, DuckDB cannot pack large numbers.
    options += ", block_size 65536" * (not path.exists())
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
