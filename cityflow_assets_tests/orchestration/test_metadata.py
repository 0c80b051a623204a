import re
from base64 import b64decode
from xml.etree import ElementTree

from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.explain.markdown import escaped
from cityflow_assets.orchestration.metadata import showcase
from cityflow_assets.store.connections import connect
from cityflow_assets.store.schema import create_table

COLUMNS = (Column("store", "VARCHAR", ""), Column("amount", "DOUBLE", ""))
SALES = Table("reports.sales", "", COLUMNS, ranking=("store", "amount"))


def shown(*rows, table=SALES):
    with connect(load_settings()) as db:
        create_table(db, table)
        for row in rows:
            db.table(table.name).insert(row)
        return {name: each.value for name, each in showcase(db, table, None).items()}


def chart_texts(markdown):
    svg = ElementTree.fromstring(b64decode(re.search(r"base64,(.*)\)", markdown)[1]))
    return [each.text for each in svg if each.tag.endswith("text")]


def test_the_chart_sums_by_label_and_text_stays_text():
    found = shown(("<script>\x01", 2), ("<script>\x01", 2), ("a|[b](c)", 3), ("=1+1", -1))
    assert chart_texts(found["chart"]) == ["amount by store", "<script>", "4.0", "a|[b](c)", "3.0", "=1+1", "-1.0"]
    assert found["preview"].splitlines()[2:4] == [r"| a\|\[b\](c) | 3.0 |", r"| \<script\> | 2.0 |"]


def test_odd_rows_fail_no_run():
    assert shown() == {"preview": "No rows."}
    assert len(chart_texts(shown((None, None), ("a", float("nan")), ("b", float("inf")))["chart"])) == 7


def test_a_chart_by_date_marks_what_is_partly_loaded():
    columns = (Column("month", "DATE", ""), COLUMNS[1], Column("is_complete", "BOOLEAN", ""))
    months = Table("reports.months", "", columns, ranking=("month", "amount"))
    found = shown(("2024-01-01", 9, True), ("2024-02-01", 0.1, True), ("2024-02-01", 0.2, False), table=months)
    assert chart_texts(found["chart"])[1:] == ["2024-02-01 (partly loaded)", "0.3", "2024-01-01", "9.0"]


def test_a_bare_address_is_no_link():
    assert escaped("https://a.test WWW.b.test c@d.test") == r"https\://a.test WWW\.b.test c\@d.test"
