"""Writes a user's files into the data folder, and builds the graph."""

import json
from textwrap import dedent

from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets_tests.support import cityflow, flags, query, run_unpublished, value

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


def shipped(*names):
    """Leaves out the other shipped pipelines, which every command would read and look through."""
    write("cityflow.toml", f"pipelines = {list(names)}\n")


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
    """Returns what the run printed, which ends with its errors."""
    return run_unpublished(*filter(None, [name]), *flags(from_=first, to=last), fails=fails)


def rebuilt(name=None):
    """Builds, and returns the days that this stored of each table."""
    last = value("select max(loaded_at) from meta.loads")
    build(name)
    days = "select table_name, list(day::varchar order by day) from meta.loads where loaded_at > ? group by 1"
    return dict(query(days, last))
