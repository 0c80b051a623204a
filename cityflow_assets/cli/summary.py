"""The few lines that end a run."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import Any

import click

from cityflow_assets.cli.console import print_table, printable
from cityflow_assets.days import describe_days, month_of
from cityflow_assets.planning import Run
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import Ledger, add_up
from cityflow_assets.warehouse.query import Connection, Query, quoted
from cityflow_assets.warehouse.steps import Pipeline
from cityflow_assets.warehouse.store import open_store
from cityflow_assets.warehouse.tables import Table

MOST_REASONS = 10


def print_summary(
    pipeline: Pipeline,
    settings: Settings,
    days: Sequence[date],
    runs: Sequence[Run],
    before: Ledger,
    after: Ledger,
    refused: Collection[date],
) -> None:
    if not runs:
        click.echo(f"{pipeline.name}: nothing to do, {_count(len(days), 'day')} up to date ({describe_days(days)}).")
        return
    parts = pipeline.chosen_parts(settings) or None
    built = {
        table: {day for day in days if after.entries(table, day, parts) != before.entries(table, day, parts)}
        for step in pipeline.steps
        if step.daily
        for table in step.assets
    }
    built_days = set().union(*built.values()).difference(refused)
    click.echo(f"{pipeline.name}: built {len(built_days):,} of {_count(len(days), 'day')}", nl=False)
    click.echo(f" ({describe_days(built_days)})." if built_days else ".")
    if refused:
        click.echo(f"Failed: {describe_days(refused)}.")
    if not built_days:
        return

    def figures(ledger: Ledger, table: Table, days: Collection[date]) -> dict[str, Any]:
        daily = days if table.day else [max(days)]
        return add_up(entry.figures for day in daily for entry in ledger.entries(table, day, parts).values())

    if pipeline.rejected:
        read = figures(after, pipeline.intake.main, built_days).get("row_count", 0)
        kept_in = next(step.main for step in pipeline.steps if pipeline.rejected in step.tables)
        kept = figures(after, kept_in, built_days).get("row_count", 0)
        with open_store(settings).read() as db:
            reasons = _reasons(db, pipeline.rejected, built_days, parts)
            aside = "".join(_set_aside(db, pipeline, built_days, parts))
        rejected = reasons[0][-1] if reasons else 0
        click.echo(f"{_count(read, 'row')} read, {kept:,} kept, {rejected:,} rejected{aside}.")
        for reason, count, place, _ in reasons:
            click.echo(
                printable(f"  {reason}: {count:,}" + (f" ({'first at ' * (count > 1)}{place})" if place else ""))
            )
        if unlisted := rejected - sum(each[1] for each in reasons):
            click.echo(f"  other reasons: {unlisted:,} (see {pipeline.rejected.name})")
    lines = []
    for table, table_days in built.items():
        if table_days:
            old, new = figures(before, table, table_days), figures(after, table, table_days)
            total = table.totals[-1] if table.totals else ""
            lines.append(
                (
                    table.name,
                    old.get("row_count", 0),
                    new.get("row_count", 0),
                    total,
                    old.get(total),
                    new.get(total),
                )
            )
    click.echo()
    print_table(("table", "rows before", "rows after", "sum of", "before", "after"), lines, thousands=True)


def _reasons(db: Connection, table: Table, days: Collection[date], parts: Sequence[str] | None) -> list[Any]:
    """The commonest reasons, each with its count, its first file and line, and the count of all rejected rows."""
    place = "arg_min(concat_ws(' ', source_file, source_member, 'line', source_line), (source_file, source_row))"
    figures = f"count(*), {place if 'source_line' in table.column_names else 'null'}, sum(count(*)) over ()"
    counts = f"select reason, {figures} from ({{}}) group by 1 order by 2 desc, 1 limit {MOST_REASONS}"
    return _rows(table, days, parts).run(db, inside=counts).fetchall()


def _set_aside(
    db: Connection, pipeline: Pipeline, days: Collection[date], parts: Sequence[str] | None
) -> Iterator[str]:
    for table in pipeline.intake.tables:
        if table.companion and (
            count := _rows(table, days, parts).run(db, inside="select count(*) from ({})").fetchall()[0][0]
        ):
            yield f"; {count:,} more set aside in {table.name}"


def _rows(table: Table, days: Collection[date], parts: Sequence[str] | None) -> Query:
    days = {month_of(day) for day in days} if table.monthly else days
    condition = f"{quoted(str(table.day))} in (select unnest($days))"
    if parts and table.part:
        condition += f" and list_contains($parts, {quoted(table.part)}::varchar)"
    return Query(f"select * from {table.sql_name} where {condition}", days=sorted(days), parts=parts)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
