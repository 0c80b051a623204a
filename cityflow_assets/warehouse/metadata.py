"""What the Dagster UI shows of a table: its schema, each day's figures, a preview and check results."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import dagster as dg

from cityflow_assets.days import describe_days
from cityflow_assets.warehouse.audit import Finding
from cityflow_assets.warehouse.batch import Batch
from cityflow_assets.warehouse.ledger import Ledger, add_up
from cityflow_assets.warehouse.query import Connection, Query, quoted, records
from cityflow_assets.warehouse.tables import Table

PREVIEW_ROWS = 10

# Dagster hands an IO manager only an input's key, and metadata must be serializable.
_tables: dict[dg.AssetKey, Table] = {}


def asset_key(table: Table) -> dg.AssetKey:
    key = dg.AssetKey([table.schema, table.short_name])
    _tables[key] = table
    return key


def declared_table(key: dg.AssetKey) -> Table:
    return _tables[key]


def declared(table: Table) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            column.name,
            column.type.split("(")[0] if column.type.startswith("ENUM") else column.type,
            column.description,
            dg.TableColumnConstraints(nullable=column.name not in table.key),
        )
        for column in table.columns
    ]
    return {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}


def figures(ledger: Ledger, table: Table, day: date | None) -> dict[str, Any]:
    """A day's own row count and totals. The UI plots such numbers across partitions."""
    sums = add_up(entry.figures for entry in ledger.entries(table, day).values())
    row_count = {"dagster/partition_row_count" if day else "dagster/row_count": sums.pop("row_count", 0)}
    return row_count | {name: float(value) if isinstance(value, Decimal) else value for name, value in sums.items()}


def showcase(db: Connection, table: Table, day: date | None) -> dict[str, Any]:
    """The first rows of a day, or the top ones where the table has a ranking."""
    order = f"order by {quoted(table.ranking[1])} desc nulls last" if table.ranking else ""
    top = Query(f"select * from shown {order} limit {PREVIEW_ROWS}", shown=Batch((day,) if day else ()).rows(table))
    hidden = {column.name for column in table.columns_absent_from(())}
    rows = [{name: value for name, value in row.items() if name not in hidden} for row in records(top.run(db))]
    return {"preview": markdown_table(rows)}


def check_result(finding: Finding | None) -> dict[str, Any]:
    """The arguments of an `AssetCheckResult`. Without a finding, every day was up to date."""
    if finding is None:
        return {"passed": True, "description": "Nothing was rebuilt, so the earlier verdicts stand."}
    metadata: dict[str, Any] = {"days_checked": sum(day is not None for day in finding.verdicts)}
    if not finding.failed:
        return {"passed": True, "metadata": metadata}
    metadata["failed_days"] = describe_days((day for day in finding.failed if day), most=100)
    by_day = [{"day": day, **verdict.figures} for day, verdict in finding.failed.items()]
    metadata["sample_rows"] = markdown_table(finding.sample or by_day[:PREVIEW_ROWS])
    severity = dg.AssetCheckSeverity.ERROR if finding.blocks else dg.AssetCheckSeverity.WARN
    return {"passed": False, "metadata": metadata, "severity": severity, "description": finding.describe()}


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue:
    if not rows:
        return dg.MetadataValue.md("No rows.")
    names = list(rows[0])
    lines = [
        map(_cell, names),
        ["---"] * len(names),
        *([_cell(row.get(name)) for name in names] for row in rows),
    ]
    return dg.MetadataValue.md("\n".join(f"| {' | '.join(line)} |" for line in lines))


def _cell(value: object) -> str:
    if not isinstance(value, str | list | dict):
        return "" if value is None else str(value)
    # Users' text stays text: a backslash takes the meaning from any punctuation in Markdown.
    text = " ".join(str(value).split())
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text if len(text) <= 80 else text[:79] + "…")
