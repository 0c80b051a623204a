"""`reports.duckdb` and each report's CSV. Of a large report, the rows before the first change are copied."""

import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any
from uuid import uuid4

from cityflow_assets.core.days import next_month
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.tables import Table
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.marks import UNDATED, first_day
from cityflow_assets.publish.publication import Publication
from cityflow_assets.store.export import column_types, path_literal, write_csv

REPORTS_DATABASE = "reports.duckdb"
LARGE_ROWS = 200_000


def csv_name(table: Table) -> str:
    return f"{table.short_name}.csv"


@dataclass(frozen=True)
class Pieces:
    """Of a large report in date order, so that a new day does not cost the whole history. Any other has none."""

    table_rows: Callable[..., Query]
    """In order, of all the table or of a condition."""
    column: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    """In order, by each piece's last month, a text that changes with its rows."""

    def __bool__(self) -> bool:
        return bool(self.marks)

    def kept(self, old_marks: Mapping[str, str]) -> int:
        """How many pieces at the start are as they were."""
        pairs = zip(self.marks.items(), old_marks.items(), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    def start(self, index: int) -> date:
        return next_month(first_day(list(self.marks)[index - 1])) if index else date.min

    def rows(self, first: int, end: int) -> Query:
        within = f"{quoted(self.column)} >= $start and {quoted(self.column)} < $end"
        return self.table_rows(within, start=self.start(first), end=self.start(end))


def _pieces(publication: Publication, table: Table) -> Pieces:
    """A piece for each month of the latest year, and for each year before it."""
    db, marks, rows = publication.db, publication.marks, partial(publication.rows, table)
    step = next(each for each in publication.plan.steps if table in each.tables)
    is_by_day = table.key[:1] == (table.day,) and table.strategy == "time_interval" and not table.inferred
    column, sources = (table.month_by, step.deps) if table.view else (table.day if is_by_day else None, (table,))
    if table.order or not column or all(sum(marks.row_counts(each).values()) < LARGE_ROWS for each in sources):
        return Pieces(rows)
    if UNDATED in (months := marks.by_month(*sources)):
        return Pieces(rows)
    views = db.execute("select sql from duckdb_views() where schema_name = 'reports' order by view_name").fetchall()
    shape = str((table.key, column_types(db, rows()), views if table.view else ""))
    latest_year = max(months)[:4]
    pieces = (list(own) for _, own in groupby(months, lambda month: month if month >= latest_year else month[:4]))
    by_last_month = {own[-1]: digest(shape, *(f"{month} {months[month]}" for month in own)) for own in pieces}
    return Pieces(rows, column, by_last_month)


@contextmanager
def publishing_reports(
    publication: Publication, manifest: Manifest, known: Collection[Table], taken: Collection[str]
) -> Iterator[None]:
    """None replaces its old file unless all can be written. The block runs while the last of them are.

    The database's other tables stay if they are `known`. `taken` names the CSV files that exports write.
    """
    db, reports = publication.db, publication.reports(*publication.ready)
    pieces_of = cache(partial(_pieces, publication))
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
                cursor, old_file = drafts.enter_context(db.cursor()), manifest.folder / name
                exports.append(others.submit(_write_csv, cursor, pieces_of(table), old_file, draft, old, new))
        is_changed = target.exists() and manifest.version(REPORTS_DATABASE) is None
        if outdated := is_changed or versions != before:
            marks = dict(manifest.contents(REPORTS_DATABASE))
            draft = drafts.enter_context(manifest.writing(REPORTS_DATABASE, versions, marks))
            changed = {table: pieces_of(table) for table in reports if before.get(table.name) != reports[table]}
            if dropped := before.keys() - versions.keys():
                marks |= {name: {} for name in dropped}
                _copy_tables(db, target, draft, before.keys() - dropped)
            elif len(changed) < len(versions) or any(marks.values()):
                shutil.copyfile(target, draft)
            _update_database(db, draft, changed, marks)
        yield
        for export in exports:
            export.result()
        if outdated:
            # DuckDB would apply a log, left by a program that wrote to the old file, to the new one.
            Path(f"{target}.wal").unlink(missing_ok=True)


def _write_csv(db: Connection, pieces: Pieces, old_file: Path, path: Path, old: Any, new: Any) -> None:
    """`old` has the old file's marks, and where each piece of it ends. The same is put into `new` for this one."""
    if not pieces:
        write_csv(db, pieces.table_rows(), path)
        return
    kept, piece = pieces.kept(old.get("marks", {})), path.with_name(f"{path.name}.piece")
    write_csv(db, pieces.table_rows("false"), path)
    header_size, ends = path.stat().st_size, old.get("ends", [])[:kept]
    if kept:
        shutil.copyfile(old_file, path)
        os.truncate(path, ends[-1])
    try:
        with path.open("ab") as file:
            for index in range(kept, len(pieces.marks)):
                write_csv(db, pieces.rows(index, index + 1), piece)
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


def _copy_tables(db: Connection, source: Path, path: Path, names: Collection[str]) -> None:
    """Into a new file, since the rows of a table that is dropped could still be read from the old one's bytes."""
    alias = f"earlier_{uuid4().hex}"
    db.execute(f"attach {path_literal(source)} as {alias} (read_only)")
    try:
        with _attached(db, path) as copy:
            for name in (quoted(each.removeprefix("reports.")) for each in names):
                db.execute(f"create table {copy}.{name} as from {alias}.{name}")
    finally:
        db.execute(f"detach {alias}")


def _update_database(db: Connection, path: Path, changed: Mapping[Table, Pieces], marks: dict[str, Any]) -> None:
    """`marks` has those of the pieces that the file holds of each table, and is brought up to date."""
    # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash with it.
    with _attached(db, path) as copy:
        for table, pieces in changed.items():
            name, kept = f"{copy}.{quoted(table.short_name)}", pieces.kept(marks.get(table.name, {}))
            marks[table.name] = pieces.marks
            if kept:
                db.execute(f"delete from {name} where {quoted(pieces.column)} >= ?", [pieces.start(kept)])
                pieces.rows(kept, len(pieces.marks)).insert(db, name)
            else:
                db.execute(f"create or replace table {name} as {pieces.table_rows().sql}")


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
