"""Writes a query's rows to a file, without passing them through Python."""

from pathlib import Path

from cityflow_assets.warehouse.query import Connection, Query


def write_csv(db: Connection, rows: Query, path: Path) -> None:
    rows.given(target=str(path)).run(db, inside="copy ({}) to $target (format csv, header)")
