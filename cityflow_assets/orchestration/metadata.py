"""What the Dagster UI shows of a table: its schema, each day's figures, data version and preview."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import lru_cache
from html import escape
from math import isfinite
from pathlib import Path
from typing import Any

import dagster as dg
import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.errors import CityFlowError, Place, first_line
from cityflow_assets.core.ledger import Ledger, add_up, fingerprint
from cityflow_assets.core.query import Connection, Query, quoted, records
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.privacy import places_only
from cityflow_assets.instance.internals import DATA_VERSION_TAG, provenance_tags
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import is_machine_trouble

PREVIEW_ROWS = 10
ROWS_NOT_SHOWN = "These rows are kept out of the run history; `cityflow query` shows them."

DECLARED_TABLES: dict[str, Table] = {}
"""By name, since Dagster hands an IO manager only an input's key and serializable metadata."""


def asset_key(table: Table) -> dg.AssetKey:
    DECLARED_TABLES[table.name.lower()] = table
    return dg.AssetKey([table.schema, table.short_name])


@lru_cache(maxsize=1024)
def parents(step: Step, table: Table) -> list[dg.AssetKey]:
    """A view depends on just the assets that it names. A stored table is written along with its whole step."""
    earlier = step.tables[: step.tables.index(table)]
    names = Sql(table.view.sql, Place(Path())).names if table.view and len(step.tables) > 1 else []
    named = [each for each in (*step.deps, *earlier) if each.name in names]
    direct = named if named and not any(each.companion for each in named) else step.deps
    return [asset_key(each) for each in direct if not (each.companion or each in step.behind_views)]


def declared(table: Table) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            column.name,
            column.type.split("(")[0] if column.type.startswith("ENUM") else column.type,
            f"{column.description} {_origins(table, column.name)}".strip(),
            dg.TableColumnConstraints(nullable=column.name not in table.key),
        )
        for column in table.columns
    ]
    return {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}


def _origins(table: Table, column: str) -> str:
    """In words, since only Dagster+ draws the lineage of columns."""
    names = sorted(f"`{each.name}.{name}`" for each, name in table.origins.get(column, ()))
    return f"From {', '.join(names)}." if names else ""


def data_version(ledger: Ledger, table: Table, day: date | None) -> str:
    """It stays the same when a day is built again from the same inputs."""
    return fingerprint(tuple(entry.inputs for entry in ledger.entries(table, day).values()))


def materializations(
    instance: dg.DagsterInstance,
    step: Step,
    table: Table,
    ledger: Ledger,
    days: Sequence[date | None],
    previews: Store | None,
) -> list[dg.AssetMaterialization]:
    """One for each stored day. The last has a preview, if there is a store to read it from."""
    key, tags = asset_key(table), provenance_tags(instance, step.code, parents(step, table))
    entries = {day: _figures(ledger, table, day) for day in days}
    if previews:
        with previews.read() as db:
            entries[days[-1]] |= showcase(db, table, days[-1]) | _column_lineage(table)
    return [
        dg.AssetMaterialization(
            key,
            metadata=metadata,
            partition=str(day) if day else None,
            tags=tags | {DATA_VERSION_TAG: data_version(ledger, table, day)},
        )
        for day, metadata in entries.items()
    ]


def _column_lineage(table: Table) -> dict[str, Any]:
    lineage = {
        column: [dg.TableColumnDep(asset_key(each), name) for each, name in origins if not each.companion]
        for column, origins in table.origins.items()
    }
    return {"dagster/column_lineage": dg.TableColumnLineage(lineage)} if any(lineage.values()) else {}


def _figures(ledger: Ledger, table: Table, day: date | None) -> dict[str, Any]:
    """A day's own row count and totals. The UI plots such numbers across partitions."""
    sums = add_up(entry.figures for entry in ledger.entries(table, day).values())
    row_count = {"dagster/partition_row_count" if day else "dagster/row_count": sums.pop("row_count", 0)}
    return row_count | {name: float(value) if isinstance(value, Decimal) else value for name, value in sums.items()}


def showcase(db: Connection, table: Table, day: date | None) -> dict[str, Any]:
    """The first rows of a day or, where the table has a ranking, the top ones and a chart."""
    usual = replace(table, columns=tuple(column for column in table.columns if not column.on_demand))
    shown = Batch((day,) if day else ()).rows(usual)
    try:
        found = records(Query(_top_rows(table), shown=shown).run(db))
    except duckdb.Error as error:
        # This may be the first query to work out all of a view's columns.
        if not table.view or is_machine_trouble(error):
            raise
        raise CityFlowError(f"The view {table.name} cannot be read: {first_line(error)}") from error
    if table.is_private and found:
        places = places_only(found)
        return {"preview": markdown_table(places) if places else dg.MetadataValue.md(ROWS_NOT_SHOWN)}
    preview = markdown_table([{name: value for name, value in row.items() if name != "chart_bars"} for row in found])
    if not (table.ranking and found):
        return {"preview": preview}
    title = " by ".join(reversed(table.ranking)) + (f", {day}" if day else "")
    return {"chart": bar_chart(title, found[0]["chart_bars"] or []), "preview": preview}


def _top_rows(table: Table) -> str:
    """The bars, which are the largest sums or the latest dates, come with the rows: a view is worked out once."""
    if not table.ranking:
        return f"select * from shown limit {PREVIEW_ROWS}"
    label, number = map(quoted, table.ranking)
    order = "label" if table.column(table.ranking[0]).type == "DATE" else "total"
    text = label
    if order == "label" and "is_complete" in table.column_names:
        text = f"concat({label}, if(bool_and(is_complete::boolean), '', ' (partly loaded)'))"
    return f"""
        with kept as materialized (from shown),
        sums as (select {text} as label, coalesce(sum({number}), 0) as total from kept group by {label})
        select *, (select max_by((label, total), {order}, {PREVIEW_ROWS}) from sums) as chart_bars
        from kept order by {number} desc nulls last limit {PREVIEW_ROWS}
    """


def bar_chart(title: str, bars: Sequence[tuple[Any, Any]]) -> dg.MetadataValue:
    """A small SVG image, which is the only kind of chart that the UI's Markdown shows.

    It is narrow, with the texts above the bars, since the UI's table cuts off what does not fit its cell.
    """
    longest = max((abs(value) for _, value in bars if isfinite(value)), default=0) or 1
    shapes = [f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>']
    for index, (label, value) in enumerate(bars):
        top, width = 42 + 34 * index, round(340 * abs(value) / longest) if isfinite(value) else 0
        number = f"{round(value, 4) if isinstance(value, float) else value:,}"
        shapes.append(
            f'<text x="10" y="{top}">{escape(_short(label, 54 - len(number)))}</text>'
            f'<text x="350" y="{top}" text-anchor="end">{number}</text>'
            f'<rect x="10" y="{top + 5}" width="{width}" height="10" fill="{"#d55e00" if value < 0 else "#0072b2"}"/>'
        )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="360" height="{34 + 34 * len(bars)}" font-size="12"'
        f' font-family="sans-serif"><rect width="100%" height="100%" fill="#fff"/>{"".join(shapes)}</svg>'
    )
    return dg.MetadataValue.md(f"![Bar chart](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})")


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
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", _short(value, 80))


def _short(value: object, most: int) -> str:
    """One line, without the control characters that XML forbids."""
    text = "".join(filter(str.isprintable, " ".join(str(value).split())))
    return text if len(text) <= most else text[: most - 1] + "…"
