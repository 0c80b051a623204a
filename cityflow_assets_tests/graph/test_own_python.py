"""The Python that a `defs.yaml` names."""

import sys

import pytest

from cityflow_assets.core.ledger import digest
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets_tests.graph.folder import mistakes, model, source, write
from cityflow_assets_tests.support import PROJECT

OWN = """\
from cityflow_assets import LandedRows

class Rows(LandedRows): ...

def same(rows):
    return rows
"""
REPORT = "  reports:\n    - {sql: sql/r.sql}\n"
NAMING = {
    "transform": ("  transform: own:same\n" + REPORT, "raw.a"),
    "source": ("  source: own:Rows\n" + REPORT, "raw.a"),
    "report": (REPORT + "    - {name: p, python: 'own:same', columns: [{name: n}]}\n", "reports.p"),
}


def code_of(name):
    graph = load_graph(load_settings())
    assert not graph.mistakes, mistakes()
    return next(each.code for each in graph.steps if each.main.name == name)


@pytest.mark.parametrize("way", NAMING)
def test_python_changes_with_the_files_beside_it_other_than_declarations(way):
    attributes, table = NAMING[way]
    source("a", attributes)
    write("pipelines/a/own.py", OWN)
    write("pipelines/a/sql/r.sql", "select 1 as n")
    codes = [code_of(table)]
    for name in ("sql/r.sql", "sql/r.test.yaml", "sql/r.yml", ".notes", "__pycache__/rates.cpython-311.pyc"):
        write(f"pipelines/a/{name}", "select 2 as n")
    source("a", f"{attributes}  description: Edited.\n")
    assert code_of(table) == codes[0]
    for name, text in (("rates.py", "1"), ("rates.py", "2"), ("data/rates.yaml", ""), ("sql/cleaning.sql", "")):
        write(f"pipelines/a/{name}", text)
        codes.append(code_of(table))
    write("pipelines/a/own.py", f"{OWN}# Edited.\n")
    assert len({*codes, code_of(table)}) == 6


def test_a_module_alone_and_a_shipped_one_keep_their_versions(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    assert PythonIn(tmp_path, "own:same").version == digest("own:same", OWN.encode().hex())
    shipped, file = "cityflow_assets.core.days:today", PROJECT / "cityflow_assets/core/days.py"
    assert PythonIn(tmp_path, shipped).version == digest(shipped, file.read_bytes().hex())


def test_a_module_of_a_package_changes_with_that_package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write("code/own_package/prepare.py", OWN).parents[1])
    before = PythonIn(tmp_path, "own_package.prepare:same").version
    write("code/own_package/rates.csv", "2")
    assert PythonIn(tmp_path, "own_package.prepare:same").version != before
    del sys.modules["own_package"]


def test_an_edited_helper_is_imported_anew(monkeypatch):
    folder = write("pipelines/a/own.py", "import own_rates\ndef rate():\n    return own_rates.RATE").parent
    monkeypatch.syspath_prepend(folder)
    for rate in (2, 30):
        write("pipelines/a/own_rates.py", f"RATE = {rate}")
        assert PythonIn(folder, "own:rate")() == rate
    del sys.modules["own_rates"]


def test_python_that_cannot_be_loaded_stops_only_its_own_tables():
    source("a", "  source: own:Rows\n")
    write("pipelines/a/own.py", "1 / 0")
    model("fine", "select 1 as n")
    assert "defs.yaml" in mistakes() and "ZeroDivisionError" in mistakes()
    assert "reports.fine" in load_graph(load_settings()).tables
