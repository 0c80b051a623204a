"""Refreshes `published/`, the copy of the reports that other programs may hold open."""

import json
from pathlib import Path

from cityflow_assets.defs.registry import pipelines
from cityflow_assets.files import remove_drafts, replacing
from cityflow_assets.publish.export import write_csv
from cityflow_assets.warehouse.ledger import Ledger
from cityflow_assets.warehouse.locks import turn
from cityflow_assets.warehouse.query import Connection, Query, quoted
from cityflow_assets.warehouse.store import Store
from cityflow_assets.warehouse.tables import Table

REPORTS_DATABASE = "reports.duckdb"


def publish(store: Store) -> None:
    """Bring the published files up to date with the warehouse. Those that are need no work."""
    settings = store.settings
    folder, declared = settings.published, pipelines(settings).values()
    manifest = folder / ".manifest.json"
    with store.read() as db, turn(settings.home, "published files"):
        ledger = Ledger.read(db, [table for pipeline in declared for table in pipeline.tables])
        versions = {
            table: ledger.digest([step.main])
            for pipeline in declared
            for step in pipeline.steps
            for table in step.tables
            if table.schema == "reports" and ledger.entries(step.main)
        }
        exports = {
            name: write
            for pipeline in declared
            if ledger.entries(pipeline.steps[-1].main)
            for name, write in pipeline.exports.items()
        }
        for name, write in exports.items():
            with replacing(folder / name) as draft:
                write(db, draft)
        before = json.loads(manifest.read_text()) if manifest.exists() else {}
        changed = [
            t for t in versions if before.get(t.name) != versions[t] or not (folder / f"{t.short_name}.csv").exists()
        ]
        if not changed and (not versions or (folder / REPORTS_DATABASE).exists()):
            return
        remove_drafts(folder)
        for table in (each for each in changed if f"{each.short_name}.csv" not in exports):
            with replacing(folder / f"{table.short_name}.csv") as draft:
                write_csv(db, Query(f"select * from {table.sql_name} order by all"), draft)
        with replacing(folder / REPORTS_DATABASE) as draft:
            _copy_reports(db, list(versions), draft)
        with replacing(manifest) as draft:
            draft.write_text(json.dumps({table.name: version for table, version in versions.items()}))


def _copy_reports(db: Connection, tables: list[Table], path: Path) -> None:
    literal = str(path).replace("'", "''")
    db.execute(f"attach '{literal}' as published (read_write)")
    # In the main schema: the file's name makes `reports.zone_daily` work, and a schema would clash with it.
    for table in tables:
        db.execute(f"create table published.{quoted(table.short_name)} as from {table.sql_name}")
    db.execute("detach published")
