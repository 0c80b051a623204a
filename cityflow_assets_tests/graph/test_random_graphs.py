"""Over random graphs and random changes: every table equals a full build, or `cityflow status` names it as stale."""

import random
from contextlib import nullcontext
from datetime import date, timedelta

import duckdb
import pytest

from cityflow_assets import connect
from cityflow_assets_tests.graph.folder import build, land, model, shipped, source, stale_tables, write

DAYS = [date(2024, 1, 29) + timedelta(offset) for offset in (0, 1, 2, 3, 4, 7, 33)]
SUMS = "(select day, k, sum(v)::bigint as v from {x} group by all)"
# Each gives day, k and v, from the tables x and y. The second value is its lookback, or None if it must be built whole.
SHAPES = [
    ("select day, k, v + {n} as v from {x} where v > {n}", 0),
    ("select day, 'all' as k, sum(v) as v from {x} group by all", 0),
    ("select x.day, x.k, x.v * f as v from {x} x join lookups.factors using (k)", 0),
    ("select day, k, x.v + coalesce(y.v, 0) as v from {x} x left join {y} y using (day, k)", 0),
    ("select day, k, coalesce(x.v, 0) - coalesce(y.v, 0) as v from {x} x full join {y} y using (day, k)", 0),
    ("select day, k, v from {x} union all select day, k, v from {y}", 0),
    ("select x.day, x.k, x.v from {x} x where not exists (from {y} y where y.day = x.day and y.k = x.k)", 0),
    ("select day, k, max(v) over (partition by day) as v from {x}", 0),
    ("select day, k, sum(v) over (partition by k order by day range interval {n} day preceding) as v from {x}", 3),
    ("select x.day, x.k, sum(y.v) as v from {x} x join {y} y on y.day between x.day - {n} and x.day group by all", 3),
    (f"select day, k, sum(v) over (partition by k order by day rows {{n}} preceding) as v from {SUMS}", 3),
    (f"select day, k, v - lag(v, 1, 0) over (partition by k order by day) as v from {SUMS}", 1),
    ("select day, k, sum(v) over (partition by k) as v from {x}", None),
    ("select max(day) as day, k, sum(v) as v from {x} group by k", None),
]


class Project:
    """The user's files, and beside them what a full build gives, worked out by DuckDB alone."""

    def __init__(self, rng):
        self.rng, self.rows, self.sql, self.factors = rng, {"a": {}, "b": {}}, {}, {}
        self.models = [f"m{number}" for number in rng.sample(range(100), 5)]
        shipped()
        self.change_lookup()
        for name in self.rows:
            source(name)
            self.change_day(name)
        for name in self.models:
            self.edit(name)

    def change_day(self, name=None):
        name, day = name or self.rng.choice("ab"), self.rng.choice(DAYS)
        self.rows[name][day] = [
            (day, k, self.rng.randint(1, 9)) for k in self.rng.sample("pqr", self.rng.randint(1, 3))
        ]
        land(name, *(",".join(map(str, row)) for row in self.rows[name][day]), file=f"{day}.csv")

    def change_lookup(self):
        self.factors = {k: self.rng.randint(1, 5) for k in self.rng.sample(["p", "q", "r", "all"], 3)}
        write("lookups/factors.csv", "\n".join(["k,f", *(f"{k},{f}" for k, f in self.factors.items())]))

    def edit(self, name=None):
        name = name or self.rng.choice(self.models)
        earlier = [
            "validated.a",
            "validated.b",
            *(f"reports.{each}" for each in self.models[: self.models.index(name)]),
        ]
        shape, lookback = self.rng.choice(SHAPES)
        self.sql[name] = shape.format(x=self.rng.choice(earlier), y=self.rng.choice(earlier), n=self.rng.randint(1, 3))
        by_day = lookback is not None and self.rng.random() < 0.75
        model(name, self.sql[name], **({"day": "day", "lookback": lookback} if by_day else {}))

    def full_build(self):
        with duckdb.connect() as db:
            db.execute("create schema validated; create schema reports; create schema lookups")
            db.execute("create table lookups.factors (k varchar, f bigint)")
            db.executemany("insert into lookups.factors values (?, ?)", list(self.factors.items()))
            for name, days in self.rows.items():
                db.execute(f"create table validated.{name} (day date, k varchar, v bigint)")
                db.executemany(
                    f"insert into validated.{name} values (?, ?, ?)", [row for rows in days.values() for row in rows]
                )
            for name in self.models:
                db.execute(f"create table reports.{name} as {self.sql[name]}")
            tables = [*(f"validated.{name}" for name in self.rows), *(f"reports.{name}" for name in self.models)]
            return {name: db.execute(f"select day, k, v from {name} order by all").fetchall() for name in tables}

    def assert_right_or_named(self):
        stale = stale_tables()
        fresh = {name: rows for name, rows in self.full_build().items() if name not in stale}
        with connect() if fresh else nullcontext() as db:
            for name, rows in fresh.items():
                assert db.execute(f"select day, k, v from {name} order by all").fetchall() == rows, name
        return stale


@pytest.mark.slow
def test_no_table_is_ever_silently_stale():
    rng = random.Random(0)
    project = Project(rng)

    def run_a_part():
        build(rng.choice(["a", "b", "lookups", "models"]), fails=None)

    def run_one_day():
        name = rng.choice("ab")
        day = rng.choice(list(project.rows[name]))
        build(name, day, day, fails=None)

    changes = [project.change_day, project.change_lookup, project.edit, run_a_part, run_one_day, build]
    for change in rng.choices(changes, [6, 1, 2, 2, 2, 1], k=14):
        change()
        project.assert_right_or_named()
    build()
    assert project.assert_right_or_named() == set()
