"""`cityflow trace`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict

import click

from cityflow_assets.cli.console import print_table, printable
from cityflow_assets.cli.options import open_folder
from cityflow_assets.core.days import describe_days
from cityflow_assets.deliveries.messages import counted
from cityflow_assets.explain.trace import trace as lineage
from cityflow_assets.explain.trace.places import Place
from cityflow_assets.explain.trace.trace import Trace

MOST_RANGES, MOST_PLACES = 12, 30


@click.command()
@click.argument("table")
@click.option("--where", metavar="SQL", default="true", help="A condition that picks the rows. Default: all.")
@click.option("--column", "figures", metavar="NAME", multiple=True, help="The figure to trace. Default: the totals.")
@click.option("--all", "everything", is_flag=True, help="List every file and line, however many.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every file and line.")
def trace(table: str, where: str, figures: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Show the files and lines behind rows of TABLE, and the rejected rows with the same day and key."""
    store, graph = open_folder()
    found = lineage.trace(graph, store, table, where, figures, 2**31 if everything or as_json else MOST_RANGES)
    if not found.row_count:
        cause = f"No row of {found.table} has {where}." if where != "true" else f"{found.table} has no rows."
        hint = [f"Its rows may have been rejected: trace {each.table}." for each in found.rejected]
        raise click.ClickException(printable(" ".join([cause, *(found.limits or hint)])))
    if as_json:
        click.echo(json.dumps(asdict(found), default=str, indent=2))
    else:
        _print(found, sys.maxsize if everything else MOST_PLACES)


def _print(found: Trace, most: int) -> None:
    shown = f", the first {len(found.first_rows)}" * (found.row_count > len(found.first_rows))
    click.echo(f"{counted(found.row_count, 'row')} of {found.table}{shown}:\n")
    print_table(list(found.first_rows[0]), (list(row.values()) for row in found.first_rows))
    for limit in found.limits:
        click.secho(f"\n{printable(limit)}", fg="yellow")
    heading = f"Behind {', '.join(found.figures)}" if found.figures else "From"
    click.echo(f"\n{heading}:" + ("\n" if found.places else " no row of a file."))
    _print_places(found.places, most)
    for each in found.rejected:
        same = f" with the same {', '.join(each.matched_by)}" if each.matched_by else ", on any day"
        click.echo(f"\nIn {each.table}{same}:" + ("\n" if each.places else " no row."))
        _print_places(each.places, most)
    listed = [place for places in (found.places, *(each.places for each in found.rejected)) for place in places[:most]]
    if copies := sorted({(place.delivery, place.copy) for place in listed if place.copy}):
        click.echo("\nThe files as they were delivered:")
        for delivery, copy in copies:
            click.echo(printable(f"  {delivery}: {copy}"))


def _print_places(places: Sequence[Place], most: int) -> None:
    if not places:
        return
    header = ["table", "file", "id", "days", "rows", "at", *["reason"] * any(each.reason for each in places)]
    rows = (
        [each.table, _file(each), each.delivery, describe_days(each.days, 2), each.row_count, _lines(each), each.reason]
        for each in places[:most]
    )
    print_table(header, (row[: len(header)] for row in rows), thousands=True)
    if len(places) > most:
        click.echo(f"and {len(places) - most:,} more, which --all lists")


def _file(place: Place) -> str:
    return " ".join(filter(None, [place.file or "not recorded", place.member]))


def _lines(place: Place) -> str:
    if not place.lines:
        return ""
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in place.lines]
    is_one = len(ranges) == 1 and ranges[0].isdecimal()
    more = f" and {place.unlisted_ranges:,} more (--all)" * bool(place.unlisted_ranges)
    return f"{place.unit}{'s' * (not is_one)} {', '.join(ranges)}{more}"
