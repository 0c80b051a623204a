"""What the Dagster UI shows of a table: its schema, each day's figures, data version and preview."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

import dagster as dg

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import by_month, month_days
from cityflow_assets.core.errors import CityFlowError, Place
from cityflow_assets.core.ledger import Entry, Ledger, add_up, fingerprint
from cityflow_assets.core.query import Connection, Query, quoted, records
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.engine.changes import sums_of
from cityflow_assets.engine.privacy import places_only
from cityflow_assets.orchestration.deliveries import deliveries_behind
from cityflow_assets.orchestration.markdown import bar_chart, column_chart, markdown_table
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import blaming

DATA_VERSION_TAG = "dagster/data_version"
PREVIEW_ROWS = 10
ROWS_NOT_SHOWN = "These rows are kept out of the run history; `cityflow query` shows them."
MetadataByDay = dict[date | None, dict[str, Any]]

DECLARED_TABLES: dict[str, Table] = {}
"""By name, since Dagster hands an IO manager only an input's key and serializable metadata."""


def asset_key(table: Table) -> dg.AssetKey:
    if table.python_asset:
        return dg.AssetKey(table.python_asset)
    if table.columns:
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


def description(step: Step, table: Table) -> str:
    """With its SELECT, unless Python or a file gives the rows."""
    select = step.selects[table]
    if not (sql := table.sql or (select.as_one_statement if isinstance(select, Query) else "")):
        return table.description
    fence = "```" + "`" * sql.count("`")
    return f"{table.description}\n\n{fence}sql\n{sql.strip()}\n{fence}"


def declared(step: Step, table: Table) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            column.name,
            column.type.split("(")[0] if column.type.startswith("ENUM") else column.type,
            f"{column.description} {_origins(table, column.name)}".strip(),
            dg.TableColumnConstraints(nullable=column.name not in table.key),
        )
        for column in table.columns
    ]
    metadata: dict[str, Any] = {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}
    if place := table.place or next(filter(None, map(_place_of, (step.selects[table], *step.selects.values()))), None):
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            file = dg.LocalFileCodeReference(
                file_path=str(place.file), line_number=place.line or 1, label=place.file.name
            )
            metadata["dagster/code_references"] = dg.CodeReferencesMetadataValue(code_references=[file])
    return metadata


def _place_of(select: object) -> Place | None:
    code = getattr(select, "__code__", None)
    return Place(Path(code.co_filename), code.co_firstlineno) if code else None


def _origins(table: Table, column: str) -> str:
    """In words, since only Dagster+ draws the lineage of columns."""
    names = sorted(f"`{each.name}.{name}`" for each, name in table.origins.get(column, ()))
    return f"From {', '.join(names)}." if names else ""


def data_version(ledger: Ledger, table: Table, day: date | None) -> str:
    """It stays the same when a day is built again from the same inputs."""
    return fingerprint(tuple(entry.inputs for entry in ledger.entries(table, day).values()))


@dataclass(frozen=True)
class Materializations:
    """Makes the events for a pipeline's stored days."""

    instance: dg.DagsterInstance
    store: Store
    pipeline: Pipeline
    run_id: str = ""
    _versions: dict[dg.AssetKey, str] = field(default_factory=dict)
    """Of each asset's latest materialization, as far as it is known."""

    def of(
        self, step: Step, table: Table, ledger: Ledger, days: Sequence[date | None], *, preview: bool = True
    ) -> list[dg.AssetMaterialization]:
        """One for each day. Only the last has the preview, since an asset's page shows its latest event."""
        if not days:
            return []
        entries = _figures_by_month(ledger, table, days) if table.monthly else _figures(ledger, table, days)
        if step.source and self.pipeline.deliveries:
            # It is read anew, since a run downloads its months one after another.
            journal = Journal(open_landing(self.store.settings, self.pipeline.name))
            named = {day: deliveries_behind(journal, ledger.entries(table, day)) for day in entries}
            entries = {day: each | ({"deliveries": named[day]} if named[day] else {}) for day, each in entries.items()}
        if preview:
            last = list(entries)[-1]
            with self.store.read() as db:
                entries[last] |= {"plot": _row_plot(Ledger.read(db, [table]), table)} if last else {}
                entries[last] |= showcase(db, table, last) | _column_lineage(table)
        key, tags = asset_key(table), self._provenance(step.code, parents(step, table))
        self._versions[key] = data_version(ledger, table, list(entries)[-1])
        return [
            dg.AssetMaterialization(
                key,
                None if is_written_by(self.run_id, ledger, table, day) else _stored_since(ledger, table, day),
                metadata,
                partition=str(day) if day else None,
                tags=tags | {DATA_VERSION_TAG: data_version(ledger, table, day)},
            )
            for day, metadata in entries.items()
        ]

    def _provenance(self, code: str, inputs: Sequence[dg.AssetKey]) -> dict[str, str]:
        """The tags that Dagster gives its own materializations, and by which it marks an asset as unsynced."""
        tags = {"dagster/code_version": code, "dagster/data_version_is_user_provided": "true"}
        # It takes an input's last event up to the pointer, so the end of the log serves for all inputs.
        pointer = self.instance.event_log_storage.get_maximum_record_id() if inputs else None
        for key in inputs:
            if key not in self._versions:
                self._versions[key] = version_of(latest_materialization(self.instance, key))
            tags[f"dagster/input_event_pointer/{key.to_user_string()}"] = str(pointer or "NULL")
            tags[f"dagster/input_data_version/{key.to_user_string()}"] = self._versions[key] or "INITIAL"
        return tags


def latest_materialization(instance: dg.DagsterInstance, key: dg.AssetKey) -> dg.EventLogRecord | None:
    return next(iter(instance.fetch_materializations(key, 1).records), None)


def version_of(record: dg.EventLogRecord | None) -> str:
    event = record.asset_materialization if record else None
    return (event.tags or {}).get(DATA_VERSION_TAG, "") if event else ""


def is_written_by(run_id: str, ledger: Ledger, table: Table, day: date | None) -> bool:
    return bool(run_id) and any(each.run_id == run_id for each in ledger.entries(table, day).values())


def _stored_since(ledger: Ledger, table: Table, day: date | None) -> str:
    return f"Stored since {max(each.loaded_at for each in ledger.entries(table, day).values()):%Y-%m-%d %H:%M} UTC."


def _column_lineage(table: Table) -> dict[str, Any]:
    lineage = {
        column: [dg.TableColumnDep(asset_key(each), name) for each, name in origins if not each.companion]
        for column, origins in table.origins.items()
    }
    return {"dagster/column_lineage": dg.TableColumnLineage(lineage)} if any(lineage.values()) else {}


def _figures(ledger: Ledger, table: Table, days: Sequence[date | None]) -> MetadataByDay:
    """A day's own row count and totals. The UI plots such numbers across partitions."""
    return {day: _added_up(ledger.entries(table, day).values(), day) for day in days}


def _figures_by_month(ledger: Ledger, table: Table, days: Sequence[date | None]) -> MetadataByDay:
    """A month's rows count on its first stored day, which therefore changes with each of the others."""
    found: MetadataByDay = {}
    for month in by_month(filter(None, days)):
        stored = [(slot, each) for day in month_days(month[0]) for slot, each in ledger.entries(table, day).items()]
        latest = {slot.part: each for slot, each in sorted(stored, key=lambda each: each[1].loaded_at)}
        first = stored[0][0].day
        found |= {day: {"counted_on": f"{first}, with the rest of the month"} for day in month if day != first}
        found[first] = _added_up(latest.values(), first)
    return found


def _added_up(entries: Iterable[Entry], day: date | None) -> dict[str, Any]:
    sums = add_up(each.figures for each in entries)
    counted = {"dagster/partition_row_count" if day else "dagster/row_count": sums.pop("row_count", 0)}
    return counted | {name: float(value) if isinstance(value, Decimal) else value for name, value in sums.items()}


def _row_plot(ledger: Ledger, table: Table) -> dg.MetadataValue:
    """Dagster's own plots cover only the 120 days up to today."""
    counts = Counter[date]()
    for slot, sums in sums_of(table, ledger.entries(table)).items():
        counts.update({slot.day: sums.rows} if slot.day else {})
    return column_chart(f"Rows by {'month' if table.monthly else 'day'}", counts, 31 if table.monthly else 1)


def showcase(db: Connection, table: Table, day: date | None) -> dict[str, Any]:
    """The first rows of a day or, where the table has a ranking, the top ones and a chart."""
    usual = replace(table, columns=tuple(column for column in table.columns if not column.on_demand))
    shown = Batch((day,) if day else ()).rows(usual)
    # This may be the first query to work out all of a view's columns.
    with blaming(f"The {'view' if table.view else 'table'} {table.name} cannot be read", CityFlowError):
        found = records(Query(_top_rows(table), shown=shown).run(db))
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
