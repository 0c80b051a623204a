"""Writes a user's files into the data folder, and builds the graph without Dagster."""

import json
from functools import partial
from textwrap import dedent

from cityflow_assets.cli import runner
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.orchestration.driver import Failure, open_writer
from cityflow_assets.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.source import Handover
from cityflow_assets_tests.support import cityflow

SOURCE = """\
type: cityflow_assets.components.FileSource
attributes:
  name: {name}
  date: day
  read_as: correction
  max_lost_share: 1
  max_total_factor: .inf
  columns:
    - {{name: day, type: DATE}}
    - {{name: k}}
    - {{name: v, type: BIGINT}}
"""


def write(name, text):
    file = load_settings().home / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(dedent(text))
    return file


def model(name, sql, **header):
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in header.items())
    return write(f"models/{name}.sql", f"/* ---\n{lines}--- */\n{sql}" if header else sql)


def source(name, more=""):
    """With the columns day, k and v."""
    return write(f"pipelines/{name}/defs.yaml", SOURCE.format(name=name) + more)


def land(name, *lines, file="rows.csv"):
    return write(f"landing/{name}/{file}", "\n".join(["day,k,v", *lines]))


def mistakes():
    return "\n".join(map(str, load_graph(load_settings()).mistakes))


def stale_tables():
    return {name for each in json.loads(cityflow("status", "--json")).values() for name in each["stale_tables"]}


def build(name=None, first=None, last=None, *, fails=False):
    """As `cityflow run`, with the runs written directly. Returns the days built of each table, or else the errors."""
    built = {}
    errors = runner.build(
        load_settings(), name, Handover((), first, last), partial(_execute, built), full_refresh=False
    )
    assert fails in (None, bool(errors)), errors
    return "\n".join(errors) if fails else built


def _execute(built, pipeline, config, runs):
    store = open_store(load_settings())
    for run in runs:
        with store.session():
            writer = open_writer(store, pipeline, "graph", only_stale=True)
            outcomes = list(writer.write([step for step in pipeline.steps if step in run.steps], run.days))
        for each in outcomes:
            built.setdefault(each.step.main.name, set()).update(map(str, each.stored))
        yield run, [Failure(str(each.error), each.step.main.name, each.days) for each in outcomes if each.error]
