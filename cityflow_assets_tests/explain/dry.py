"""Runs a dry run and then the run itself, and holds the one against what the other did."""

import json
import os
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner

from cityflow_assets.cli import main
from cityflow_assets.core.query import records
from cityflow_assets.core.roles import PLACES
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import find_table
from cityflow_assets.stores import open_store
from cityflow_assets_tests.support import cityflow


def kept_files():
    """The content of the warehouse or the lake, of `landing/` and of `published/`."""
    home = Path(os.environ["CITYFLOW_HOME"])
    folders = [home / name for name in ("landing", "published", "recipes", "dagster", "lake")]
    files = [file for folder in (*folders, home.parent / "lake") for file in folder.rglob("*")]
    return {file: file.is_file() and file.read_bytes() for file in (*files, *home.glob("warehouse.duckdb*"))}


def dry_run(*arguments):
    before = kept_files()
    result = CliRunner().invoke(main, ["run", *map(str, arguments), "--dry-run", "--json"], catch_exceptions=False)
    found = json.loads(result.stdout)
    assert found["exit_status"] == result.exit_code
    assert kept_files() == before
    assert not list(Path(os.environ["CITYFLOW_HOME"]).glob("cache/.drafts/*"))
    assert ".drafts" not in result.output
    return found


def causes(found, table):
    return [each["cause"] for each in found["stale"] if table in each["tables"]]


def counts(found, table):
    return tuple(found["tables"][table][name] for name in ("added", "removed", "changed"))


def stored_rows():
    store = open_store(load_settings())
    if not store.exists():
        return {}
    with store.read() as db:
        names = db.execute(
            "select table_schema || '.' || table_name from information_schema.tables"
            " where table_schema in ('raw', 'validated', 'reports', 'lookups')"
        ).fetchall()
        return {name: records(db.execute(f"from {name}")) for (name,) in names}


def predict_and_run(*arguments, same_summary=True):
    """Returns what the dry run said, once the real run has borne it out."""
    found, before = dry_run(*arguments), stored_rows()
    summary = cityflow("run", *arguments, exit_code=found["exit_status"])
    for name, new in stored_rows().items():
        _require_true(name, found["tables"].get(name), before.get(name, []), new)
    if same_summary:
        _require_same_summary(summary, found["tables"])
    return found


def _require_true(name, told, old, new):
    shared = [column for column in (new or old or [{}])[0] if column not in PLACES and column in (old or new)[0]]
    old_rows, new_rows = (Counter(tuple(_value(row[each]) for each in shared) for row in rows) for rows in (old, new))
    gained, lost = (new_rows - old_rows).total(), (old_rows - new_rows).total()
    if not told:
        assert (gained, lost) == (0, 0), f"{name} changed unannounced"
        return
    assert (told["added"] + told["changed"], told["removed"] + told["changed"]) == (gained, lost), name
    if told["days"] is not None:
        day = find_table(name).day
        old, new = ([row for row in rows if str(row.get(day)) in told["days"]] for rows in (old, new))
    assert (told["rows_before"], told["rows_after"]) == (len(old), len(new)), name
    for column, sums in told["totals"].items():
        for side, rows in (("before", old), ("after", new)):
            assert float(sums[side] or 0) == pytest.approx(float(sum(row.get(column) or 0 for row in rows))), name
    for mover in told["movers"]:
        for side, rows in (("before", old), ("after", new)):
            own = [row for row in rows if all(str(row[k]) == str(v) for k, v in mover["key"].items() if k != "zone")]
            figure = sum(row[mover["column"]] or 0 for row in own) if mover["column"] else len(own)
            assert float(mover[side]) == pytest.approx(float(figure)), name


def _value(value):
    return round(value, 6) if isinstance(value, float) else value


def _require_same_summary(summary, tables):
    """Each line of its tables: a name with its rows, a column with its sums, or both."""
    told = None
    for words in (line.replace(",", "").split() for line in summary.splitlines()):
        if len(words) >= 3 and words[0] in tables and words[1].isdecimal():
            told = tables[words[0]]
            assert [told["rows_before"], told["rows_after"]] == list(map(int, words[1:3])), words
            words = words[3:]
        if told and words and words[0] in told["totals"]:
            sums = [Decimal(str(each)) for each in told["totals"][words[0]].values() if each is not None]
            assert list(map(Decimal, words[1:])) == sums, words
