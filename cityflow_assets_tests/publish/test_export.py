import csv
import json
from decimal import Decimal
from itertools import product

import pytest

from cityflow_assets.core.query import Query
from cityflow_assets.store.connections import scratch
from cityflow_assets.store.export import write_csv, write_json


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
    texts = ["".join(each) for size in range(4) for each in product("=+-@\t\r\n ,\"'é<a", repeat=size)]
    _, *rows = exported(Query("select unnest($texts) as text, 1", texts=texts), tmp_path)
    for text, (cell, _) in zip(texts, rows, strict=True):
        is_formula = text.lstrip().startswith(tuple("=+-@")) or text.startswith(("\t", "\r"))
        assert cell == "'" * is_formula + text


def test_json_has_null_for_nan_at_any_depth_and_leaves_the_rest(tmp_path):
    text = 'NaN \\" Infinity\x01'
    rows = Query(
        """select
            [['nan'::double, '-inf', -1.5], null] as list,
            {'NaN': 'inf'::float, 'text': $text, 'exact': 12345678901234567.89} as struct,
            map {'a': 'nan'::double} as map,
            '[NaN]'::json as json,
            null::double[] as nothing""",
        text=text,
    )
    with scratch() as db:
        write_json(db, rows, tmp_path / "out.json")
    (row,) = json.loads((tmp_path / "out.json").read_text(), parse_float=Decimal, parse_constant=pytest.fail)
    assert row == {
        "list": [[None, None, -1.5], None],
        "struct": {"NaN": None, "text": text, "exact": Decimal("12345678901234567.89")},
        "map": {"a": None},
        "json": [None],
        "nothing": None,
    }
