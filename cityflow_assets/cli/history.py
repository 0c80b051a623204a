"""`cityflow history`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from cityflow_assets.cli.console import aligned_lines, printable

if TYPE_CHECKING:
    from cityflow_assets.lineage.timeline import Line

HEADER = ("id", "when (UTC)", "pipeline", "file or table", "read as or cause", "days", "rows", "totals", "note")


@click.command()
@click.argument("pipeline", required=False)
@click.option("--all", "everything", is_flag=True, help="Also the builds that only follow from a delivery or rebuild.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def history(pipeline: str | None, everything: bool, as_json: bool) -> None:
    """List deliveries and rebuilds, oldest first, with the change in rows and totals."""
    from cityflow_assets.defs.registry import load_graph
    from cityflow_assets.lineage.timeline import timeline
    from cityflow_assets.settings import load_settings
    from cityflow_assets.stores import open_store

    settings = load_settings()
    lines = timeline(load_graph(settings), open_store(settings), pipeline, everything=everything)
    if as_json:
        click.echo(json.dumps(list(map(asdict, lines)), default=str, indent=2))
    elif lines:
        cells = [HEADER, *([printable(cell) for cell in _cells(line)] for line in lines)]
        click.echo("\n".join(aligned_lines(lambda: cells, [name in ("id", "rows") for name in HEADER])))
    else:
        click.echo(f"Nothing has been delivered or built{f' for {pipeline}' if pipeline else ''} yet.")


def _cells(line: "Line") -> tuple[str, ...]:
    days = dict.fromkeys(str(day) for day in (line.first_day, line.last_day) if day)
    return (
        str(line.id or ""),
        f"{line.at:%Y-%m-%d %H:%M:%S}",
        line.pipeline,
        (line.file if line.read_as else line.table) or "",
        _reading(line) if line.read_as else f"{line.cause or 'built'}{f' ({line.file})' if line.file else ''}",
        " to ".join(days),
        "" if line.row_change is None else _signed(line.row_change),
        ", ".join(f"{name} {_signed(change)}" for name, change in line.total_changes.items()),
        line.note,
    )


def _reading(line: "Line") -> str:
    reading = f"{line.read_as} of {', '.join(map(str, line.replaces))}" if line.replaces else str(line.read_as)
    if line.undoes:
        return f"undo of {line.undoes}" + f": {reading}" * (line.read_as != "mistake")
    return reading if line.id == line.delivery else f"{line.delivery} now read as {reading}"


def _signed(change: Any) -> str:
    if not change:
        return "0"
    return f"{change:+,}" if isinstance(change, int) else f"{change:+,.2f}"
