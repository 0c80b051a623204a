"""Whatever SELECT is said to allow a build by day gives the rows of a whole build that way."""

import os
from collections import Counter
from datetime import date, datetime, time
from pathlib import Path
from random import Random

import duckdb
import pytest

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.days import day_range
from cityflow_assets.core.errors import Place
from cityflow_assets.core.query import Query, empty_database
from cityflow_assets.core.sql_flow import flow_of
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.tables import Column, Table
from cityflow_assets_tests.graph.selects import Selects

SELECTS = int(os.environ.get("CITYFLOW_TEST_SELECTS", 800))
DAYS = day_range(date(2024, 1, 1), date(2024, 1, 5))
COLUMNS = (Column("day", "DATE", ""), Column("k", "INTEGER", ""), Column("v", "INTEGER", ""))
DAILY = [
    Table("validated.a", "", COLUMNS, day="day"),
    Table("validated.b", "", (*COLUMNS, Column("ts", "TIMESTAMP", "")), day="day", time="ts"),
    Table("validated.c", "", COLUMNS, day="day"),
]
TABLES = {each.name: each for each in (*DAILY, Table("lookups.l", "", COLUMNS))}
# Each table lacks days that another has.
STORED = dict(zip(TABLES.values(), ([0, 1, 2, 4], [0, 2, 3, 4], [1, 2, 3], [0, 1, 3]), strict=True))


@pytest.fixture(scope="module")
def db():
    db, random = empty_database().execute("create schema validated; create schema lookups"), Random(0)
    for table, days in STORED.items():
        db.execute(f"create table {table.name} ({', '.join(f'{each.name} {each.type}' for each in table.columns)})")
        for day in (DAYS[index] for index in days for _ in range(random.randint(2, 3))):
            at = datetime.combine(day, time(random.choice([0, 12])))
            row = [day, random.choice([1, 1, 2, None]), random.randint(1, 4), at][: len(table.columns)]
            db.execute(f"insert into {table.name} values ({', '.join('?' * len(row))})", row)
    return db


def built(db, sql, days, lookback):
    """As the writer does. Rows of other days are left out only if other days are read."""
    batch = Batch(tuple(days))
    inputs = {name: batch.rows(TABLES[name], lookback=lookback) for name in sql.names}
    rows = Query(sql.with_bindable_names(lambda name: True), **inputs, **batch.values)
    if lookback:
        rows = Query("from all_days where (day between $first_day and $last_day) is not false", all_days=rows)
    return Counter(rows.run(db).fetchall())


def builds(db, text):
    """By day and whole. None if it is not built by day."""
    sql = Sql(text, Place(Path()))
    flow = flow_of(sql, TABLES, DAILY)
    if not (day := flow.day_of("day")) or (reach := flow.reaches[day]).ahead:
        return None
    if any(reach.back or each not in flow.bounds for each in sql.parameters):
        return None
    try:
        whole = Counter(Query(text, first_day=date.min, last_day=date.max).run(db).fetchall())
    except (duckdb.BinderException, duckdb.NotImplementedException):
        return None
    days = {DAYS[index] for table in day.tables for index in STORED[table]}
    return sum((built(db, sql, [each], reach.back) for each in days), Counter()), whole


@pytest.mark.slow
def test_a_build_by_day_equals_a_whole_one(db):
    with_rows = 0
    for seed in range(SELECTS):
        text = Selects(seed).select(depth=1 + seed % 3)
        if both := builds(db, text):
            assert both[0] == both[1], f"seed {seed}: {text}"
            with_rows += bool(both[1])
    assert with_rows > SELECTS / 6
