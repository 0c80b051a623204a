"""The lines that end a run or a dry run."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import click

from cityflow_assets.cli.console import print_errors, print_table, printable, printable_lines
from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import describe_days
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.engine.apply import Apply, Turn
from cityflow_assets.engine.changes import change_of
from cityflow_assets.explain.preview import Preview, under
from cityflow_assets.publish.causes import with_causes
from cityflow_assets.reader.layout import NOT_COUNTED
from cityflow_assets.store.base import Store

MOST_CAUSES = 10


def print_turn(store: Store, turn: Turn) -> None:
    for line in turn_lines(store, turn, "built"):
        click.echo(line)
    before, after = turn.plans[0].ledger, turn.plans[-1].ledger
    tables = (table for step in turn.attempted for table in step.assets if not table.intermediate)
    changes = list(filter(None, (change_of(table, before, after) for table in tables)))
    if turn.pipeline.source and any(step.daily for step in turn.attempted):
        # A source's lookups and views are told of only if they have moved from earlier rows.
        changes = [each for each in changes if each.table.day or (each.rows_before and each.has_moved)]
    lines = [
        cells
        for each in changes
        for cells in under((each.table.name, each.rows_before, each.rows_after), each.shown or [[None] * 3])
    ]
    if lines:
        click.echo()
        print_table(("table", "rows before", "rows after", "sum of", "before", "after"), lines, thousands=True)


def nothing_to_do(apply: Apply) -> str:
    days = next((turn.days for turn in apply.ended if turn.pipeline is apply.target), ())
    up_to_date = f"{counted(len(days), 'day')} up to date ({describe_days(days)})" if days else "all up to date"
    name = apply.target.name if apply.target else "cityflow"
    return f"{name}: nothing was built." if apply.errors else f"{name}: nothing to do, {up_to_date}."


def print_preview(preview: Preview, form: Literal["text", "json", "markdown"]) -> None:
    if form == "text":
        for line in preview.notes:
            click.echo(line)
        for part in preview.parts:
            click.secho(f"\n{part.title}", bold=True)
            if part.header:
                print_table(part.header, part.rows, thousands=True)
            else:
                click.echo("\n".join(f"  {printable(line)}" for line in part.rows))
        click.echo(f"\n{preview.verdict}")
    else:
        click.echo(preview.as_json() if form == "json" else printable_lines(preview.as_markdown()))
    print_errors(preview.errors)


def turn_lines(store: Store, turn: Turn, verb: str) -> Iterator[str]:
    pipeline, steps, before, after = turn.pipeline, turn.attempted, turn.plans[0].ledger, turn.plans[-1].ledger
    if pipeline.source and any(step.daily for step in steps):
        yield from _source_lines(store, turn, verb)
    elif tables := [step.main for step in steps if not pipeline.source or (step.deps and not step.main.view)]:
        rebuilt = sum(before.entries(table) != after.entries(table) for table in tables)
        yield f"{pipeline.name}: {verb} {rebuilt:,} of {counted(len(tables), 'table')}."


def _source_lines(store: Store, turn: Turn, verb: str) -> Iterator[str]:
    """The days built and the rows rejected."""
    pipeline, before, after = turn.pipeline, turn.plans[0].ledger, turn.plans[-1].ledger
    refused = {day for failure in turn.failures for day in failure.days}
    parts = pipeline.chosen_parts(store.settings) or None
    tables = [table for step in pipeline.steps if step.daily for table in step.assets if not table.intermediate]
    built_days = {
        day
        for day in {day for run in turn.runs for day in run.days} - refused
        if any(after.entries(table, day, parts) != before.entries(table, day, parts) for table in tables)
    }
    which = f" ({describe_days(built_days)})" if built_days else ""
    yield f"{pipeline.name}: {verb} {len(built_days):,} of {counted(len(turn.days), 'day')}{which}."
    if refused:
        yield f"Failed: {describe_days(refused)}."
    if not (built_days and pipeline.rejected and pipeline.intake in turn.steps):
        return
    kept_in = next(step.main for step in pipeline.steps if pipeline.rejected in step.tables)
    read, kept = (
        sum(after.row_count(each, day, parts) for day in built_days) for each in (pipeline.intake.main, kept_in)
    )

    def rows(table: Table) -> Query:
        days = sorted(set(filter(None, map(table.row_day, built_days))))
        return Batch(tuple(days), parts or (), parts and table.part).rows(replace(table, monthly=False))

    with store.read() as db:
        causes = _causes(db, pipeline.rejected, rows(pipeline.rejected))
        aside = {each.name: rows(each).count(db) for each in pipeline.intake.tables if each.companion}
    faults, skips = ([each for each in causes if each[0].startswith(NOT_COUNTED) == kind] for kind in (False, True))
    rejected, skipped, unlisted = (sum(each[1] for each in own) for own in (faults, skips, faults[MOST_CAUSES:]))
    more = f", {skipped:,} not counted" * bool(skips)
    more += "".join(f"; {count:,} more set aside in {name}" for name, count in aside.items() if count)
    yield f"{counted(read, 'row')} read, {kept:,} kept, {rejected:,} rejected{more}."
    yield from (line for *_, line in faults[:MOST_CAUSES])
    if unlisted:
        yield f"  other reasons: {unlisted:,} (see {pipeline.rejected.name})"
    yield from (line for *_, line in skips[:MOST_CAUSES])


def _causes(db: Connection, table: Table, rows: Query) -> list[tuple[str, int, str]]:
    """Each cause of rejection, commonest first, with its count and a line on its first place and some values."""
    first = "null as place, 0 as position"
    if "source_line" in table.column_names:
        place, position = "concat_ws(' ', source_file, source_member, 'line', source_line)", "(source_file, source_row)"
        first = f"arg_min({place}, {position}) as place, min({position}) as position"
    reasons = Query(f"select reason, count(*) as row_count, {first} from rejected group by 1", rejected=rows)
    found = Query.from_file(__file__, "causes", reasons=with_causes(reasons)).run(db).fetchall()
    return [(cause, count, _cause_line(cause, count, *more)) for cause, count, *more in found]


def _cause_line(cause: str, count: int, place: str | None, examples: list[str] | None) -> str:
    where = f" ({'first at ' * (count > 1)}{place})" if place else ""
    values = f"{', such as' if count > 1 else ':'} {', '.join(examples)}" if examples else ""
    return printable(f"  {cause}: {count:,}{where}{values}")
