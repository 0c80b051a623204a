"""What several commands share: options, and the opening of the data folder."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import click

from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.graph.graph import Graph
from cityflow_assets.store.base import Store
from cityflow_assets.stores import open_store

REPLACES = "--replaces"


def open_folder(**overrides: Any) -> tuple[Store, Graph]:
    settings = load_settings(**overrides)
    return open_store(settings), load_graph(settings)


class LoadCommand(click.Command):
    """Lets several ids follow one `--replaces`, since click gives an option a fixed number of values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for each in args:
            spread += [REPLACES, each] if spread[-2:-1] == [REPLACES] and each.isdecimal() else [each]
        return super().parse_args(ctx, spread)


def day_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--from` and `--to`, which arrive as `first` and `last`."""
    for flag, name in (("--to", "last"), ("--from", "first")):
        option = click.option(flag, name, metavar="DAY", callback=parse_day, help=f"The {name} day, as YYYY-MM-DD.")
        command = option(command)
    return command


def load_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The fields of an `Order`, for `run` and `lake backfill`."""
    decorators = (
        click.argument("pipeline", required=False),
        click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path)),
        day_options,
        click.option("--taxi-types", metavar="TYPES", help="Any of yellow,green,fhvhv,fhv. Default: those in use."),
        click.option(
            "--as",
            "choice",
            type=click.Choice(["addition", "correction", "update", "mistake"]),
            help="How to read FILES, which settles them if they are held.",
        ),
        click.option(
            REPLACES,
            type=click.IntRange(min=1),
            multiple=True,
            metavar="ID...",
            help="The deliveries whose place FILE takes.",
        ),
        click.option("--full-refresh", is_flag=True, help="Rebuild the days even when nothing changed."),
        click.option("--allow-empty", is_flag=True, help="Let a day be stored empty, even in place of stored rows."),
    )
    for decorate in reversed(decorators):
        command = decorate(command)
    return command


def parse_day(context: click.Context, parameter: click.Parameter, text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a day such as 2024-01-31.") from None
