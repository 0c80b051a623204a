import pytest

from cityflow_assets.core.query import Query, records
from cityflow_assets.store.connections import scratch


@pytest.mark.parametrize("ending", ["", ";", " ;; ", "; -- it's done", " -- so;", "; /* it's; */ -- é\n;"])
@pytest.mark.parametrize("select", ["select 'é; --' as a", '''select 'é; --' as "a; --b"'''])
def test_a_select_can_be_a_subquery_however_it_ends(select, ending):
    with scratch() as db:
        assert Query("from given", given=Query(select + ending)).run(db).fetchall() == [("é; --",)]


def test_a_statement_that_is_parsed_once_follows_each_connections_rows():
    for label in "ab":
        with scratch() as db:
            db.execute("create temp table sales as select ? as label, 1 as units", [label])
            assert records(Query("pivot sales on label using sum(units)").run(db)) == [{label: 1}]
