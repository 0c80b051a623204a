"""What models have beyond a SELECT: an order, macros, `publish: false`, checks on later models, and selection."""

import pytest

from cityflow_assets_tests.graph.folder import land, model, source
from cityflow_assets_tests.support import cityflow

ORDERS = {
    "select k, sum(v) as v from validated.m group by k order by v desc": "bCa",
    "select k, sum(v) from validated.m group by k order by sum(v) desc": "bCa",
    "select k, v from validated.m order by 2": "aCb",
    "select k, v from validated.m order by all desc": "baC",
    "select m.k, m.* exclude (k) from validated.m order by lower(m.k) desc": "Cba",
    "select k, -v as v from validated.m order by m.v": "aCb",
    "select k from validated.m order by v desc": "bCa",
    "select k, nullif(v, 20) as w from validated.m order by w nulls first": "Cab",
    "select k, v from validated.m where v > 5 union all select 'a', 50 order by v": "Cab",
    "/* ---\nday: day\n--- */ select k, v, day from validated.m order by v desc": "bCa",
    "/* ---\nview: true\n--- */ select k from validated.m order by v desc": "bCa",
}


@pytest.fixture(autouse=True)
def three_rows():
    source("m")
    land("m", "2024-01-01,a,5", "2024-02-01,b,100", "2024-03-01,C,20")


def first_column(file):
    return "".join(line[0] for line in file.read_text().splitlines()[1:])


def test_a_published_file_has_the_models_order_also_after_a_refused_edit(home):
    for number, sql in enumerate(ORDERS):
        model(f"m{number}", sql)
    cityflow("run")
    assert {sql: first_column(home / f"published/m{number}.csv") for number, sql in enumerate(ORDERS)} == ORDERS
    model("m0", "select k, 1 as other from validated.m order by other", key=["other"])
    (home / "published/m0.csv").unlink()
    cityflow("run", exit_code=1)
    assert first_column(home / "published/m0.csv") == "bCa"
