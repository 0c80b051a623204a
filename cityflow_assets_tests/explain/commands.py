"""The commands that tell where rows came from."""

import json

from cityflow_assets.core.settings import load_settings
from cityflow_assets_tests.deliveries.desk import WITH_IDS, write
from cityflow_assets_tests.support import cityflow, run_unpublished


def run(*arguments, undo=None, full_refresh=False):
    if undo:
        return cityflow("undo", *arguments, undo)
    return run_unpublished(*arguments, *["--full-refresh"] * full_refresh)


def orders(name, *lines):
    """A file beside the data folder. A line is `day of January,id,store,amount`."""
    return write(load_settings().home.parent / name, WITH_IDS, [f"2024-01-{line}" for line in lines])


def history(*arguments):
    return json.loads(cityflow("history", *arguments, "--json"))


def trace(table, where="true", *options):
    return json.loads(cityflow("trace", table, "--where", where, *options, "--json"))


def lines(places):
    """Each line that they list, with its file."""
    return {(each["file"], line) for each in places for first, last in each["lines"] for line in range(first, last + 1)}
