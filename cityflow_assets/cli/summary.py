"""The few lines that end a run."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import click

from cityflow_assets.cli.console import print_table, printable
from cityflow_assets.days import describe_days, month_of
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import Table
from cityflow_assets.orchestration.driver import Driver
from cityflow_assets.publish.causes import with_causes
from cityflow_assets.sources.reader.layout import NOT_COUNTED
from cityflow_assets.warehouse.ledger import Ledger, add_up
from cityflow_assets.warehouse.steps import Pipeline

MOST_CAUSES = 10


def print_summary(driver: Driver) -> None:
    """Of one pipeline's turn."""
    pipeline, before, after = driver.planner.pipeline, driver.ledger_before, driver.planner.ledger
    steps = [step for step in driver.planner.steps if any(step in run.steps for run in driver.attempted)]
    lines = _source_summary(driver) if pipeline.source and any(step.daily for step in steps) else []
    others = [step.main for step in steps if not pipeline.source or (step.deps and not (step.daily or step.main.view))]
    rebuilt = [table for table in others if before.entries(table) != after.entries(table)]
    if not (pipeline.source and any(step.daily for step in steps)) and others:
        click.echo(f"{pipeline.name}: built {len(rebuilt):,} of {_count(len(others), 'table')}.")
    for table in rebuilt:
        lines.append(
            _line(
                table, *(add_up(each.figures for each in ledger.entries(table).values()) for ledger in (before, after))
            )
        )
    if lines:
        click.echo()
        print_table(("table", "rows before", "rows after", "sum of", "before", "after"), lines, thousands=True)


def print_nothing_to_do(name: str, days: Sequence[date]) -> None:
    up_to_date = f"{_count(len(days), 'day')} up to date ({describe_days(days)})" if days else "all up to date"
    click.echo(f"{name}: nothing to do, {up_to_date}.")


def _line(table: Table, old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Any, ...]:
    total = table.totals[-1] if table.totals else ""
    return table.name, old.get("row_count", 0), new.get("row_count", 0), total, old.get(total), new.get(total)


def _source_summary(driver: Driver) -> list[tuple[Any, ...]]:
    """Prints the days built and the rows rejected, and returns a line for each daily table."""
    pipeline, settings, after = driver.planner.pipeline, driver.planner.settings, driver.planner.ledger
    days, runs, before = driver.days, driver.attempted, driver.ledger_before
    refused = {day for failure in driver.failures for day in failure.days}
    parts = pipeline.chosen_parts(settings) or None
    tried = {day for run in runs for day in run.days}
    built = {
        table: {day for day in tried if after.entries(table, day, parts) != before.entries(table, day, parts)}
        for step in pipeline.steps
        if step.daily
        for table in step.assets
        if not table.intermediate
    }
    built_days = set().union(*built.values()).difference(refused)
    click.echo(f"{pipeline.name}: built {len(built_days):,} of {_count(len(days), 'day')}", nl=False)
    click.echo(f" ({describe_days(built_days)})." if built_days else ".")
    if refused:
        click.echo(f"Failed: {describe_days(refused)}.")
    if not built_days:
        return []

    def figures(ledger: Ledger, table: Table, days: Collection[date]) -> dict[str, Any]:
        daily = days if table.day else [max(days)]
        return add_up(entry.figures for day in daily for entry in ledger.entries(table, day, parts).values())

    if pipeline.rejected and pipeline.intake in driver.planner.steps:
        read = figures(after, pipeline.intake.main, built_days).get("row_count", 0)
        kept_in = next(step.main for step in pipeline.steps if pipeline.rejected in step.tables)
        kept = figures(after, kept_in, built_days).get("row_count", 0)
        with driver.planner.store.read() as db:
            causes = _causes(db, pipeline.rejected, built_days, parts)
            aside = "".join(_set_aside(db, pipeline, built_days, parts))
        faults = [each for each in causes if not each[0].startswith(NOT_COUNTED)]
        skips = [each for each in causes if each[0].startswith(NOT_COUNTED)]
        skipped = f", {sum(each[1] for each in skips):,} not counted" if skips else ""
        rejected = sum(each[1] for each in faults)
        click.echo(f"{_count(read, 'row')} read, {kept:,} kept, {rejected:,} rejected{skipped}{aside}.")
        for cause in faults[:MOST_CAUSES]:
            _print_cause(*cause)
        if unlisted := sum(each[1] for each in faults[MOST_CAUSES:]):
            click.echo(f"  other reasons: {unlisted:,} (see {pipeline.rejected.name})")
        for cause in skips[:MOST_CAUSES]:
            _print_cause(*cause)
    return [
        _line(table, figures(before, table, own), figures(after, table, own)) for table, own in built.items() if own
    ]


def _causes(db: Connection, table: Table, days: Collection[date], parts: Sequence[str] | None) -> list[Any]:
    """Each cause of rejection, commonest first, with its count, its first file and line, and some of its values."""
    first = "null as place, 0 as position"
    if "source_line" in table.column_names:
        place, position = "concat_ws(' ', source_file, source_member, 'line', source_line)", "(source_file, source_row)"
        first = f"arg_min({place}, {position}) as place, min({position}) as position"
    counts = f"select reason, count(*) as row_count, {first} from rejected group by 1"
    reasons = Query(counts, rejected=_rows(table, days, parts))
    return Query.from_file(__file__, "causes", reasons=with_causes(reasons)).run(db).fetchall()


def _print_cause(cause: str, count: int, place: str | None, examples: list[str] | None) -> None:
    where = f" ({'first at ' * (count > 1)}{place})" if place else ""
    values = f"{', such as' if count > 1 else ':'} {', '.join(examples)}" if examples else ""
    click.echo(printable(f"  {cause}: {count:,}{where}{values}"))


def _set_aside(
    db: Connection, pipeline: Pipeline, days: Collection[date], parts: Sequence[str] | None
) -> Iterator[str]:
    for table in pipeline.intake.tables:
        if table.companion and (count := _rows(table, days, parts).count(db)):
            yield f"; {count:,} more set aside in {table.name}"


def _rows(table: Table, days: Collection[date], parts: Sequence[str] | None) -> Query:
    days = {month_of(day) for day in days} if table.monthly else days
    condition = f"{quoted(str(table.day))} in (select unnest($days))"
    if parts and table.part:
        condition += f" and list_contains($parts, {quoted(table.part)}::varchar)"
    return Query(f"select * from {table.sql_name} where {condition}", days=sorted(days), parts=parts)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
