"""Reads made-up files as a shipped pipeline does, without a run."""

import json
from pathlib import Path

import duckdb

import cityflow_assets.defs
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.rows.parsing import layout_of
from cityflow_assets.deliveries.rows.spec import read_source
from cityflow_assets.reader.stage import stage

SHOWN = {
    "retail": "order_date, order_id, store, amount::double",
    "events": "event_date, user_id",
    "recipes": "recipe_name, ingredients, instructions",
}


def shipped_layout(pipeline, **settings):
    spec, _ = read_source(Path(cityflow_assets.defs.__file__).parent / pipeline / "defs.yaml")
    return layout_of(spec, Settings(**{pipeline: settings}))


def staged_rows(path, pipeline="retail", **settings):
    """The reader's report, and each row as its values, or as its problem."""
    target = path.with_name("staged.parquet")
    staged = stage(path, shipped_layout(pipeline, **settings), target)
    shown = f"select coalesce(problem, concat_ws('|', {SHOWN[pipeline]})) from read_parquet(?)"
    return staged, [row for (row,) in duckdb.execute(shown, [str(target)]).fetchall()]


def orders(folder, *lines, name="a.csv", **settings):
    return staged_rows(written(folder / name, *lines), **settings)[1]


def written(path, *lines):
    path.write_text("".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in lines), "utf-8")
    return path
