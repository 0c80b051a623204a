"""The commands, with their runs written directly and not through Dagster."""

import json
from functools import partial

from cityflow_assets.cli import runner
from cityflow_assets.settings import load_settings
from cityflow_assets.warehouse.source import Handover
from cityflow_assets_tests.deliveries.desk import WITH_IDS, write
from cityflow_assets_tests.graph.folder import _execute
from cityflow_assets_tests.support import cityflow


def run(name=None, *files, full_refresh=False, **handover):
    execute = partial(_execute, {})
    errors = runner.build(load_settings(), name, Handover(files, **handover), execute, full_refresh=full_refresh)
    assert not errors, errors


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
