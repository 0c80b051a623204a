"""What the commands print: results on standard output, progress and warnings on standard error."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import click

from cityflow_assets.core.log import log
from cityflow_assets.core.progress import clear_bars, has_bar


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            clear_bars()
            click.secho(f"Warning: {printable(record.getMessage())}", err=True, fg="yellow")
        elif not has_bar():
            click.secho(printable(record.getMessage()), err=True, dim=True)


_CONSOLE = _Console()


def show_log() -> None:
    log.addHandler(_CONSOLE)


def hide_log() -> None:
    log.removeHandler(_CONSOLE)


def print_errors(messages: Iterable[str]) -> None:
    for message in messages:
        click.secho(f"Error: {printable_lines(message)}", err=True, fg="red")


def printable(text: str) -> str:
    """Control characters in users' text would otherwise reach the terminal as commands."""
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], *, thousands: bool = False, right: str | None = None
) -> None:
    """Numbers, and the column named `right`, are aligned to the right. Nothing is cut, so that it can be searched."""
    rows = list(rows)
    cells = [[_cell(value, thousands) for value in row] for row in (header, *rows)]
    numeric = [name == right or any(_is_number(row[index]) for row in rows) for index, name in enumerate(header)]
    click.echo("\n".join(aligned_lines(lambda: cells, numeric)))


def aligned_lines(cells: Callable[[], Iterable[Sequence[str]]], numeric: Sequence[bool]) -> Iterator[str]:
    """A table's lines. `cells` gives the header and the rows, and is called twice so that they need not be held."""
    widths = [0] * len(numeric)
    for row in cells():
        widths = list(map(max, widths, map(len, row)))
    line = "  ".join(f"{{:{'>' if right else '<'}{width or ''}}}" for width, right in zip(widths, numeric, strict=True))
    for index, row in enumerate(cells()):
        yield line.format(*row).rstrip()
        if index == 0:
            yield "  ".join("-" * width for width in widths)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _cell(value: Any, thousands: bool) -> str:
    if value is None:
        return ""
    return f"{value:,}" if thousands and _is_number(value) else printable(str(value))
