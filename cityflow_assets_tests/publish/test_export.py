import csv

from hypothesis import example, given, settings
from hypothesis import strategies as st

from cityflow_assets.model.query import Query
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.export import write_csv


def exported(rows, folder):
    path = folder / "it's [here].csv"
    with scratch() as db:
        write_csv(db, rows, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    rows = Query("""select '=1+1' as "=a", -5 as n, -1.50 as n, '-5' as t, '-5+1' as t, '@x'::enum('@x') as e""")
    assert exported(rows, tmp_path) == [
        ["'=a", "n", "n_1", "t", "t_1", "e"],
        ["'=1+1", "-5", "-1.50", "-5", "'-5+1", "'@x"],
    ]


def test_any_text_comes_back_whole_and_never_as_a_formula(tmp_path):
    @settings(max_examples=60, derandomize=True, database=None, deadline=None)
    @given(st.text("=+-@\t\r\n ,\"'é<a"))
    @example(" =1")
    def check(text):
        _, (cell, _) = exported(Query("select $text::varchar as text, 1", text=text), tmp_path)
        is_formula = text.lstrip().startswith(tuple("=+-@")) or text.startswith(("\t", "\r"))
        assert cell == "'" * is_formula + text

    check()
