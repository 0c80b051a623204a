import re
from base64 import b64decode
from xml.etree import ElementTree

from cityflow_assets.settings import load_settings
from cityflow_assets.warehouse.engine import connect
from cityflow_assets.warehouse.metadata import showcase
from cityflow_assets.warehouse.tables import Column, Table

COLUMNS = (Column("store", "VARCHAR", ""), Column("amount", "DOUBLE", ""))
SALES = Table("reports.sales", "", COLUMNS, ranking=("store", "amount"))


def shown(*rows):
    with connect(load_settings()) as db:
        db.execute("create schema reports; create table reports.sales (store varchar, amount double)")
        for row in rows:
            db.execute("insert into reports.sales values (?, ?)", row)
        return {name: each.value for name, each in showcase(db, SALES, None).items()}


def chart_texts(markdown):
    svg = ElementTree.fromstring(b64decode(re.search(r"base64,(.*)\)", markdown)[1]))
    return [each.text for each in svg if each.tag.endswith("text")]


def test_the_chart_sums_by_label_and_text_stays_text():
    found = shown(("<script>\x01", 2), ("<script>\x01", 2), ("a|[b](c)", 3), ("=1+1", -1))
    assert chart_texts(found["chart"]) == ["amount by store", "<script>", "4.0", "a|[b](c)", "3.0", "=1+1", "-1.0"]
    assert found["preview"].splitlines()[2:4] == [r"| a\|\[b\]\(c\) | 3.0 |", r"| \<script\> | 2.0 |"]


def test_odd_rows_fail_no_run():
    assert shown() == {"preview": "No rows."}
    assert len(chart_texts(shown((None, None), ("a", float("nan")), ("b", float("inf")))["chart"])) == 7
