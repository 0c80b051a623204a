"""What the commands print: results on standard output, progress and warnings on standard error."""

import logging
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import click

from cityflow_assets.log import log


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            click.secho(f"Warning: {printable(record.getMessage())}", err=True, fg="yellow")
        else:
            click.secho(printable(record.getMessage()), err=True, dim=True)


_CONSOLE = _Console()


def show_log() -> None:
    log.addHandler(_CONSOLE)


def printable(text: str) -> str:
    """Control characters in users' text would otherwise reach the terminal as commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, thousands: bool = False) -> None:
    """Aligned columns, numbers to the right. Nothing is cut, so that the output can be searched."""
    rows = list(rows)
    cells = [[_cell(value, thousands) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(_is_number(row[index]) for row in rows) for index in range(len(header))]
    for line in (cells[0], ["-" * width for width in widths], *cells[1:]):
        aligned = zip(line, widths, numeric, strict=True)
        click.echo(
            "  ".join(cell.rjust(width) if right else cell.ljust(width) for cell, width, right in aligned).rstrip()
        )


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: Any, thousands: bool) -> str:
    if value is None:
        return ""
    return f"{value:,}" if thousands and _is_number(value) else printable(str(value))
