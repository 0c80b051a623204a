"""`reports.duckdb` and each report's CSV. Of a large daily report, the months that have not changed are copied."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.manifest import Manifest
from cityflow_assets.publish.marks import UNDATED, Marks, first_day, last_day
from cityflow_assets.warehouse.export import column_types, path_literal, write_csv
from cityflow_assets.warehouse.ledger import digest

REPORTS_DATABASE = "reports.duckdb"
LARGE_ROWS = 150_000


def csv_name(table: Table) -> str:
    return f"{table.short_name}.csv"


def in_order(table: Table, condition: str = "true", **values: Any) -> Query:
    # A model whose rebuild has failed may not have the columns of its new key.
    order = ", ".join(map(quoted, () if table.inferred else table.key)) or "all"
    return Query(f"select * from {table.sql_name} where {condition} order by {order}", **values)


def publish_reports(
    db: Connection,
    manifest: Manifest,
    marks: Marks,
    reports: Mapping[Table, str],
    known: Collection[Table],
    taken: Collection[str],
) -> None:
    """None replaces its old file unless all can be written.

    The database's other tables stay if they are `known`. `taken` names the CSV files that exports write.
    """
    before = manifest.version(REPORTS_DATABASE) or {}
    by_name = {table.name: version for table, version in reports.items()}
    versions = {table.name: version for table in known if (version := by_name.get(table.name, before.get(table.name)))}
    target = manifest.folder / REPORTS_DATABASE
    # Both grow with the history, and DuckDB keeps each to one core.
    with ExitStack() as drafts, db.cursor() as other_db, ThreadPoolExecutor(1) as other_core:
        exports = []
        for table, version in reports.items():
            if (name := csv_name(table)) not in taken and manifest.version(name) != version:
                old, pieces = manifest.contents(name), dict[str, Any]()
                draft = drafts.enter_context(manifest.writing(name, version, pieces))
                files = manifest.folder / name, draft
                exports.append(other_core.submit(_write_csv, other_db, table, marks, *files, old, pieces))
        if outdated := versions != before:
            months = dict(manifest.contents(REPORTS_DATABASE))
            draft = drafts.enter_context(manifest.writing(REPORTS_DATABASE, versions, months))
            changed = [table for table in reports if before.get(table.name) != reports[table]]
            if len(changed) < len(versions) or any(months.values()):
                shutil.copyfile(target, draft)
            _update_database(db, draft, marks, changed, before.keys() - versions.keys(), months)
        for export in exports:
            export.result()
        if outdated:
            # DuckDB would apply a log, left by a program that wrote to the old file, to the new one.
            Path(f"{target}.wal").unlink(missing_ok=True)


def _months(db: Connection, table: Table, marks: Marks) -> dict[str, str]:
    """In order, each with a text that changes with its rows. Empty for a table that is written whole."""
    row_counts = marks.row_counts(table)
    is_by_day = table.key[:1] == (table.day,) and table.strategy == "time_interval" and UNDATED not in row_counts
    if table.view or table.inferred or not is_by_day or sum(row_counts.values()) < LARGE_ROWS:
        return {}
    shape = str((table.key, column_types(db, in_order(table))))
    return {month: digest(shape, mark) for month, mark in marks.by_month(table).items()}


def _write_csv(
    db: Connection, table: Table, marks: Marks, old_file: Path, path: Path, old: Mapping[str, Any], new: dict[str, Any]
) -> None:
    """`old` gives each month's mark, start and size in the old file. The same is put into `new` for this one."""
    if not (months := _months(db, table, marks)):
        write_csv(db, in_order(table), path)
        return
    write_csv(db, in_order(table, "false"), path)
    header_size, piece = path.stat().st_size, path.with_name(f"{path.name}.month")
    try:
        with path.open("ab") as file:
            for month, mark in months.items():
                old_mark, start, size = old.get(month, (None, 0, 0))
                if old_mark != mark:
                    within = f"{quoted(str(table.day))} between $first_day and $last_day"
                    write_csv(db, in_order(table, within, first_day=first_day(month), last_day=last_day(month)), piece)
                    start, size = header_size, piece.stat().st_size - header_size
                new[month] = mark, file.tell(), size
                with (old_file if old_mark == mark else piece).open("rb") as source:
                    source.seek(start)
                    file.write(source.read(size))
    finally:
        piece.unlink(missing_ok=True)


def _update_database(
    db: Connection,
    path: Path,
    marks: Marks,
    changed: Collection[Table],
    dropped: Collection[str],
    months: dict[str, dict[str, str]],
) -> None:
    """`months` has those that the file holds of each table, and is brought up to date."""
    # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash with it.
    with _attached(db, path) as copy:
        for name in dropped:
            db.execute(f"drop table if exists {copy}.{quoted(name.removeprefix('reports.'))}")
            months.pop(name, None)
        for table in changed:
            name, old = f"{copy}.{quoted(table.short_name)}", months.get(table.name, {})
            new = months[table.name] = _months(db, table, marks)
            differing = [month for month in sorted({*old, *new}) if old.get(month) != new.get(month)]
            if differing and any(month < differing[0] for month in new):
                # All later months too, so that the rows stay in order.
                since, start = f"{quoted(str(table.day))} >= $start", first_day(differing[0])
                db.execute(f"delete from {name} where {since}", {"start": start})
                in_order(table, since, start=start).insert(db, name)
            else:
                db.execute(f"create or replace table {name} as {in_order(table).sql}")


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
