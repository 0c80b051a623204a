"""`cityflow history`."""

import json
from dataclasses import asdict
from typing import Any

import click

from cityflow_assets.cli.console import print_table
from cityflow_assets.cli.options import open_folder
from cityflow_assets.explain.history import Line, timeline

HEADER = ("id", "when (UTC)", "pipeline", "file or table", "read as or cause", "days", "rows", "totals", "note")


@click.command()
@click.argument("pipeline", required=False)
@click.option("--all", "everything", is_flag=True, help="Also the builds that only follow from a delivery or rebuild.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def history(pipeline: str | None, everything: bool, as_json: bool) -> None:
    """List deliveries and rebuilds, oldest first, with the change in rows and totals."""
    store, graph = open_folder()
    lines = timeline(graph, store, pipeline, everything=everything)
    if as_json:
        click.echo(json.dumps(list(map(asdict, lines)), default=str, indent=2))
    elif lines:
        print_table(HEADER, map(_cells, lines), right="rows")
    else:
        click.echo(f"Nothing has been delivered or built{f' for {pipeline}' if pipeline else ''} yet.")


def _cells(line: Line) -> tuple[Any, ...]:
    days = dict.fromkeys(str(day) for day in (line.first_day, line.last_day) if day)
    return (
        line.id,
        f"{line.at:%Y-%m-%d %H:%M:%S}",
        line.pipeline,
        line.file if line.read_as else line.table,
        _reading(line) if line.read_as else f"{line.cause or 'built'}{f' ({line.file})' if line.file else ''}",
        " to ".join(days),
        "" if line.row_change is None else _signed(line.row_change),
        ", ".join(f"{name} {_signed(change)}" for name, change in line.total_changes.items()),
        line.note,
    )


def _reading(line: Line) -> str:
    reading = f"{line.read_as} of {', '.join(map(str, line.replaces))}" if line.replaces else str(line.read_as)
    if line.undoes:
        return f"undo of {line.undoes}" + f": {reading}" * (line.read_as != "mistake")
    return reading if line.id == line.delivery else f"{line.delivery} now read as {reading}"


def _signed(change: Any) -> str:
    if not change:
        return "0"
    return f"{change:+,}" if isinstance(change, int) else f"{change:+,.2f}"
