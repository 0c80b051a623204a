"""What is made of a SELECT before any row is read."""

import shutil
from math import inf

import pytest

from cityflow_assets.core.errors import Place
from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.defs.registry import load_graph
from cityflow_assets_tests.graph.folder import mistakes, model, shipped, source, write
from cityflow_assets_tests.support import PROJECT

SUMS = "(select day, sum(v) as v from validated.a group by all)"
WINDOW = f"select day, sum(v) over (order by day {{}}) as s from {SUMS}"
SELF_JOIN = "select x.day, sum(y.v) as s from validated.a x join validated.a y on {} group by all"


@pytest.fixture(autouse=True)
def sources():
    shipped()
    source("a")
    source("b")


def step(name="reports.m"):
    graph = load_graph(load_settings())
    assert not graph.mistakes, mistakes()
    return next(each for each in graph.steps if each.main.name == name)


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("-- Unlike validated.b and raw_b.\nselect 'validated.b' as t, k /* raw.a */ from VALIDATED.\"a\"", "a"),
        ("with validated_b as (from validated.a) from validated_b", "a"),
        ("with a as (from validated_a) select * from a where k in (select k from validated.b)", "a b"),
        ("with recursive n as (select 1 as i union all select i + 1 from n where i < 3) from n, validated.b", "b"),
        ("select (with validated_a as (select 1) from validated_a) as one, k from validated_a", "a"),
        ("with recursive validated_a as (from validated_a union from validated_a) from validated_a", "a"),
        ("summarize validated.a", "a"),
        ("values ((select max(v) from validated.b))", "b"),
    ],
)
def test_dependencies_are_the_tables_that_the_sql_reads(sql, reads):
    model("m", sql)
    assert " ".join(sorted(table.short_name for table in step().deps)) == reads


@pytest.mark.parametrize(
    ("sql", "lookback"),
    [
        ("from validated.a", 0),
        ("select * exclude (k) replace (v + 1 as v) from validated_a where v > 0", 0),
        ("select day, k, v / sum(v) over (partition by day) as share from validated.a", 0),
        ("select day as day, k from validated.a qualify row_number() over (partition by k, day order by v) = 1", 0),
        ("select distinct on (day, k) day, k from validated.a", 0),
        ("select day, k, sum(v) as v from validated.a group by grouping sets ((day), (day, k))", 0),
        ("select day, a.v + b.v as v from validated.a left join validated.b using (day, k)", 0),
        ("select day, a.v, b.v as w from validated.a full join validated.b using (day)", 0),
        ("select coalesce(a.day, b.day) as day from validated.a full join validated.b on a.day = b.day", 0),
        ("select b.day from validated.a, validated.b where a.day = b.day", 0),
        ("select a.day from validated.a anti join validated.b on a.day = b.day", 0),
        ("select day from validated.a where exists (from validated.b where b.day = a.day and b.k = a.k)", 0),
        ("select day, v from validated.a union all select day, v from validated.b", 0),
        ("select v, day from validated.a union all by name select day, v from validated.b", 0),
        ("select day, n from validated.a, range(3) as numbers(n)", 0),
        ("select pickup_datetime::date as day, count(*) as n from validated.trips group by 1", 0),
        ("select trip_date as day, zone from validated.trips join raw.zones on location_id = pickup_location_id", 0),
        (WINDOW.format("range between interval 6 days preceding and current row"), 6),
        (WINDOW.format("range interval '1 week' preceding"), 7),
        (SELF_JOIN.format("y.day between x.day - 3 and x.day"), 3),
        (SELF_JOIN.format("y.day > x.day - 7 and y.day <= x.day"), 6),
        (SELF_JOIN.format("x.day = y.day + interval 7 day"), 7),
        (f"select day, sum(s) over (order by day range interval 2 day preceding) as t from ({SELF_JOIN.format('y.day = x.day - 3')})", 5),
        (WINDOW.format("rows 6 preceding"), inf),
        (WINDOW.format("range interval 1 month preceding"), inf),
        (WINDOW.format(""), inf),
        (f"select day, v - lag(v) over w as change from {SUMS} window w as (order by day)", inf),
        ("select a.day, b.v from validated.a asof left join validated.b on a.day >= b.day", inf),
        ("select a.day, b.k from validated.a asof join validated.b on a.day = b.day and a.v >= b.v", 0),
        ("select day, s from validated.a, lateral (select sum(v) as s from validated.b where b.day = a.day)", 0),
        ("select coalesce(a.day, b.day, c.day) as day from validated.a full join validated.b on a.day = b.day full join validated.a c on c.day = coalesce(a.day, b.day)", 0),
        ("with j as (from validated.a join validated.b on a.day = b.day) select day from j", 0),
        ("table validated.a", 0),
    ],
)  # fmt: skip
def test_how_far_a_daily_model_looks_back(sql, lookback):
    shipped(*["trips"] * ("trips" in sql))
    model("m", sql, day="day", lookback=7)
    assert (step().daily, step().lookback) == (True, lookback)
    model("m", sql, day="day")
    assert ("Set `lookback`" in mistakes()) == bool(lookback)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select day, v / sum(v) over () as share from validated.a", "sum(...) over other days"),
        ("select day, sum(v) over (partition by k) as s from validated.a", "over other days"),
        (f"select day, lead(v) over (order by day) as s from {SUMS}", "lead"),
        (f"select day, lag(v, -1) over (order by day) as s from {SUMS}", "lag"),
        (WINDOW.format("desc"), "over other days"),
        (WINDOW.format("rows between 1 preceding and 1 following"), "over other days"),
        (WINDOW.format("range interval 8 day preceding"), "Set `lookback` to 8"),
        (SELF_JOIN.format("x.k = y.k"), "a join"),
        (SELF_JOIN.format("y.day = x.day + 1"), "a join"),
        (SELF_JOIN.format("y.day = x.day or y.k = x.k"), "a join"),
        ("select day from validated.a where v > (select avg(v) from validated.a)", "a subquery"),
        ("select day from validated.a where k not in (select k from validated.b)", "a subquery"),
        ("select day from validated.a order by v limit 3", "LIMIT"),
        ("select day from validated.a using sample 3", "sample"),
        ("select distinct on (k) day, k from validated.a", "DISTINCT ON"),
        ("select distinct on (day) day as d, 1 as day from validated.a", "DISTINCT ON"),
        ("select day, sum(v) as v from validated.a group by rollup (day)", "ROLLUP"),
        ("select day, n from validated.a positional join range(3) t(n)", "a join"),
        ("select day from range(3) t(n) asof join validated.a on n >= v", "a join"),
        ("select day, (select k from range(3) t(k) order by (select count(*) from validated.b where v = t.k) limit 1) as n from validated.a", "a subquery"),
        ("select day from validated.a where exists (select date '2024-01-01' as day from validated.b t(d) where d = day)", "a subquery"),
        ("select a.day from validated.a left join (validated.b cross join validated.b c) on a.day = b.day where b.day is not distinct from c.day", "a join"),
        ("select a.day, count(*) over (partition by coalesce(b.day, b.day)) as n from validated.a left join validated.b on a.day = b.day", "over other days"),
    ],
)  # fmt: skip
def test_a_model_that_cannot_be_built_by_day_is_refused_with_the_reason(sql, reason):
    model("m", sql, day="d" if " as d," in sql else "day", lookback=7)
    assert reason in mistakes() and "m.sql, line" in mistakes()
    model("m", sql)
    assert not step().daily


@pytest.mark.parametrize(
    "sql",
    [
        "select max(day) as day, k from validated.a group by k",
        "select day + 1 as day from validated.a",
        "select date_trunc('month', day)::date as day from validated.a",
        "select dropoff_datetime::date as day from validated.trips",
        "select b.day from validated.a left join validated.b on a.day = b.day",
        "select day from validated.a union all select date '2024-01-01'",
        "select columns('v'), day from validated.a union all select v, day from validated.b",
        "select day from (select columns('^day$') + 1, * from validated.a)",
        "select day from (select unnest({'day': day + 1}), * from validated.a)",
        "select d as day from (select * rename (b.day as d) from validated.a left join validated.b using (k))",
        "select b.day from validated.a join validated.b on a.day = b.day group by a.day, rollup (b.day)",
    ],
)
def test_a_model_whose_day_is_not_that_of_its_input_is_built_whole(sql):
    shipped(*["trips"] * ("trips" in sql))
    model("m", sql, day="day")
    assert not step().daily


@pytest.mark.parametrize("strategy", ["append", "merge", "delete+insert"])
def test_every_strategy_is_held_to_the_same_days(strategy):
    header = {"day": "day", "strategy": strategy, "key": ["day"], "incremental_key": "day"}
    model("m", WINDOW.format("range interval 6 days preceding"), **header)
    assert "Set `lookback` to 6" in mistakes()
    model("m", "select date_trunc('month', day)::date as day, sum(v) as v from validated.a group by 1", **header)
    assert "is not the day of the rows" in mistakes() if strategy == "append" else not step().daily


@pytest.mark.parametrize(
    ("sql", "header"),
    [
        ("select day, day - $first_day as n from validated.a", {}),
        ("select day from validated.a where day > $first_day", {}),
        ("select a.day from validated.a, (select date '2024-01-01' as day) x where x.day >= $first_day", {}),
        ("select day, k from validated.a where day between $first_day and $last_day", {"key": ["k"]}),
        ("select day, lag(v) over (order by day) as v from validated.a where day >= $first_day", {"lookback": 1}),
    ],
)
def test_the_days_being_built_may_only_bound_the_day(sql, header):
    model("m", sql, day="day", **header)
    assert "which days are built together" in mistakes()
    model("m", "select day from validated.a where v > 0 and day between $first_day and $last_day", day="day")
    assert step().daily


@pytest.mark.parametrize(
    "header",
    [
        {"totals": ["k"]},
        {"ranking": ["v", "k"]},
        {"reconciles": {"k": "row_count"}},
        {"columns": [{"name": "k", "non_negative": True}]},
        {"columns": [{"name": "v", "accepted_values": ["a"]}]},
    ],
)
def test_a_sum_or_check_that_does_not_suit_its_column_is_a_mistake(header):
    file = model("m", "select k, v from validated.a", **header)
    assert mistakes().startswith(str(file)) and "reports.m" in mistakes()


def test_columns_are_inferred_with_their_origins_and_descriptions():
    shipped("trips")
    sql = """with t as (from validated.trips) select taxi_type, sum(passenger_count) as riders, count(*),
        max(fare_amount + tip_amount) as Most, any_value(z.zone) as zone from t, raw.zones z group by all"""
    model("m", sql, columns=[{"name": "most", "type": "DOUBLE", "description": "Mine."}])
    table = step().main
    assert {each.name: each.type for each in table.columns} == {
        "taxi_type": "VARCHAR", "riders": "BIGINT", "count_star()": "BIGINT", "most": "DOUBLE", "zone": "VARCHAR",
    }  # fmt: skip
    assert [each.description[:7] for each in table.columns] == ["The kin", "", "", "Mine.", ""]
    assert {name: {f"{each.name}.{column}" for each, column in found} for name, found in table.origins.items()} == {
        "taxi_type": {"validated.trips.taxi_type"},
        "riders": {"validated.trips.passenger_count"},
        "most": {"validated.trips.fare_amount", "validated.trips.tip_amount"},
        "zone": {"raw.zones.zone"},
    }


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\n\nselect k\nfrom validated.a x lft join validated.b using (k)", 4, "syntax error"),
        ("select 'é',\n  nope\nfrom validated.a", 2, '"nope" not found'),
        ("/* ---\nday: day\n--- */\nselect day\nfrom validated.aa", 5, "no table validated.aa. Did you mean validated.a?"),
        ("from zone_daily", 1, "as in reports.zone_daily"),
        ("from 'outside.csv'", 1, "no table outside.csv"),
        ("select *\nfrom read_csv('outside.csv')", 2, "lookups/"),
        ("select 1; select 2", 1, "one SELECT"),
        ("drop table raw.a", 1, "one SELECT"),
        ("", 1, "one SELECT"),
        ("with gone as (delete from validated.a returning *) from gone", 1, "may not change a table"),
        ("show tables", 1, "SHOW reads"),
        ("show validated.a", 1, "SHOW reads"),
        ('with "validated.a" as (select 1) from validated.a', 1, "cannot have a dot"),
        ("select row(1, 2) as pair", 1, "cannot be stored"),
        ("select [1::variant] as anything", 1, "cannot be stored"),
        ("from (" * 101 + "from validated.a" + ")" * 101, 1, "limit of 100"),
        ("select k, v as K from validated.a", 1, "two columns named k"),
        ("from reports.m", 1, "reads itself"),
        ("select " + "(" * 5000 + "1" + ")" * 5000, 1, ""),
        ("select " + "+".join("1" * 900), 1, "nested too deeply"),
        ("/* ---\ndescription: x\ndya: day\n--- */ from validated.a", 3, "no attribute dya. Did you mean day?"),
        ("/* ---\nkey: [a\n--- */ from validated.a", 3, "not valid YAML"),
        ("/* ---\nday: day\n*/ from validated.a", 1, "must end"),
        ("/* ---\n\nkey: [kk]\n--- */ from validated.a", 3, "key names kk"),
        ("/* ---\nday: k\n--- */ from validated.a", 2, "must be a DATE"),
        ("/* ---\ncolumns:\n- {name: k}\n- {name: w}\n--- */ from validated.a", 4, "no column w"),
        ("/* ---\ncolumns:\n- {name: v, type: DECIMAL(18,2)}\n--- */ from validated.a", 3, "The column v has no attribute 2). Put"),
        ("/* ---\nchecks:\n- name: c\n  sql: from audited where w\n--- */ from validated.a", 4, "The check c"),
    ],
    ids=lambda each: str(each)[:30],
)  # fmt: skip
def test_a_mistake_in_a_model_is_given_with_its_line(text, line, words):
    shipped(*["trips"] * ("zone_daily" in text))
    file = write("models/m.sql", text)
    assert mistakes().startswith(f"{file}, line {line}: ") and words in mistakes()


def test_each_of_forty_nested_subqueries_is_followed_once():
    sql = "select day, v from validated.a"
    for _ in range(40):
        sql = f"select day, (select max(v) from ({sql}) i where i.day = o.day) as v from validated.a o"
    model("m", sql, day="day")
    assert (step().daily, step().lookback) == (True, 0)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        *((each, True) for each in ("ago(interval 1 day)", "pg_postmaster_start_time()", "NOW()", "current_localtime()")),
        *((each, True) for each in ("current_date", "Current_Time", "current_timestamp", "localtime", "localtimestamp")),
        *((each, True) for each in ("age(day)", "day.age()", "(select [today()])")),
        *((each, False) for each in ("year(day) + 1", "age(day, day)", "today", "a.current_date", "'now()'")),
        *((each, False) for each in ("random()", "uuid()", "error('no')", "nullif(v, 0)", "current_query()")),
    ],
)  # fmt: skip
def test_what_reads_the_clock(expression, expected):
    assert Sql(f"select {expression} from a", Place(PROJECT)).uses_clock == expected


def test_a_cycle_names_its_files_and_takes_only_its_readers_along():
    files = [model("x", "from reports.y"), model("y", "from reports.z"), model("z", "from reports.x")]
    model("reader", "from reports.x")
    model("fine", "from validated.a")
    graph = load_graph(load_settings())
    (mistake,) = graph.mistakes
    assert all(str(file) in str(mistake) for file in files)
    assert [table.name for table in graph.pipelines["models"].tables] == ["reports.fine"]


@pytest.mark.slow
def test_a_long_chain_of_models_is_put_in_order():
    for number in range(400):
        model(f"m{number}", f"from reports.m{number + 1}" if number < 399 else "select 1 as n")
    assert load_graph(load_settings()).pipelines["models"].tables[-1].name == "reports.m0"


def test_the_shipped_pipelines_work_as_a_users_and_have_the_columns_that_their_sql_gives(home):
    from cityflow_assets.graph.catalog import Catalog, day_values
    from cityflow_assets.graph.reports import read_model

    (home / "cityflow.toml").unlink()
    as_shipped = load_graph(load_settings())
    shutil.copytree(PROJECT / "cityflow_assets/defs", home / "pipelines", dirs_exist_ok=True)
    bound = load_graph(load_settings(pipelines=[]))
    assert bound.tables.keys() == as_shipped.tables.keys() and bound is not as_shipped
    assert bound.mistakes == [] and not any(each.reads_clock for each in bound.steps)
    for name, table in bound.tables.items():
        assert set(table.column_names) == set(as_shipped.tables[name].column_names)

    def kinds(columns):
        """A report may store a number more narrowly than its SQL gives it, but not as another kind."""
        same = {"ENUM": "VARCHAR", "TIMESTAMP": "DATE", "DECIMAL": "DOUBLE"}
        bare = ((name, kind.partition("(")[0]) for name, kind in columns)
        return sorted((name, "INTEGER" if kind.endswith("INT") else same.get(kind, kind)) for name, kind in bare)

    catalog = Catalog()
    for step in as_shipped.steps:
        catalog.add(step)
    for table in as_shipped.tables.values():
        report = as_shipped.reports.get(table)
        if table.schema == "reports" and not report:
            report = read_model(PROJECT / "cityflow_assets/defs/trips/sql" / f"{table.short_name}.sql", "")
        if report and report.sql:
            given = catalog.bind(report.sql, table.name, **day_values())
            assert kinds(given) == kinds((each.name, each.type) for each in table.columns), table.name
