"""What models have beyond a SELECT: an order, macros, `publish: false`, checks on later models, and selection."""

import json
import os
from datetime import datetime

import dagster as dg
import duckdb
import pytest

from cityflow_assets import cityflow_defs
from cityflow_assets.core.settings import load_settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.stores import open_store
from cityflow_assets_tests.graph.folder import build, land, mistakes, model, shipped, source, stale_tables, write
from cityflow_assets_tests.support import cityflow, query, run_unpublished, value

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
    shipped()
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


def test_macros_serve_models_rules_checks_exports_and_tests_and_an_edit_makes_just_their_users_stale(home):
    macros = """\
        -- One; with a comment.
        create macro gross(net, rate := 2) as net * rate;
        CREATE OR REPLACE FUNCTION Large(x) AS gross(x) > 100, (x, y) AS x > y;
        create macro rate_of(key) as (select rate from lookups.rates where rates.k = key);
        create macro above(least) as table select k, (v) as v from validated.m where v > least;
    """
    write("macros/all.sql", macros)
    write("lookups/rates.csv", "k,rate\na,3\nC,4\n")
    source("m", "  rules: {large: large(v)}\n  exports: {e.csv: {sql: 'select gross(2)'}}")
    model("daily", "select day, gross(v) * rate_of(k) as v from validated.m", day="day")
    model("some", "from above(10)", checks=[{"name": "small", "sql": "from audited where large(v, 500)"}])
    model("plain", "from lookups.rates")
    write("models/some.test.yaml", "- {name: t, given: {validated.m: [{v: 11}, {v: 1}]}, expect: [{v: 11}]}")
    assert "1 of 1 tests passed" in cityflow("check")
    assert "reports.daily" in cityflow("run", "--dry-run")
    cityflow("run")
    assert query("select v from reports.daily order by 1") == [(30,), (160,)]
    assert query("from reports.some") == [("C", 20)] and (home / "published/e.csv").read_text().endswith("4\n")
    assert cityflow("query", "select k from Above (10) where large(60)", "--format", "csv").split() == ["k", "C"]
    assert "rows.csv" in cityflow("trace", "reports.daily") and "calls a macro" in cityflow("trace", "reports.some")
    write("macros/all.sql", macros.replace("v > least", "v < least"))
    assert stale_tables() == {"reports.some"}
    write("macros/all.sql", macros.replace("rate := 2", "rate := 1"))
    cityflow("run", "m")
    assert query("select v from reports.daily order by 1") == [(15,), (80,), (None,)]


@pytest.mark.parametrize(
    ("macros", "sql", "told"),
    [
        ("\ncreate macro f(x) as\n  x +* 2 +;", "select f(v) from validated.m", "all.sql, line 3: syntax error"),
        ("\ncreate macro f(x) as y", "select f(v) from validated.m", "all.sql, line 2: The macro f cannot be built"),
        ("create macro f(x) as\n(from lookups.no)", "select f(1)", "all.sql, line 2: There is no table lookups.no"),
        ("create macro f() as table from m", "from f()", "all.sql, line 1: A macro must name m with its schema"),
        ("create macro f() as table from read_csv('a')", "from f()", "line 1: read_csv reads something"),
        ("create macro f() as 1;\ncreate macro f() as 2", "select f()", "line 2: The macro f is also defined"),
        ("create macro f() as g(); create macro g() as f()", "select f()", "all.sql, line 1: The macro"),
        ("create macro f() as 1", "/* ---\nview: true\n--- */ select f()", "bad.sql, line 2: A view cannot call f"),
        (
            "create macro f(x) as sum(x) over ()",
            "/* ---\nday: day\n--- */ select day, f(v) from validated.m",
            "cannot be built by day: it has the macro f, which has a window",
        ),
        (
            "",
            "select 'é{{ x }}'\nfrom {{ ref('stg') }}",
            "bad.sql, line 2: CityFlow has no Jinja. In place of {{ ref('stg') }}, write reports.stg",
        ),
        ("", "{{ config(materialized='table') }} select 1", "write YAML between"),
        ("", "from {{ source('shop', 'orders') }}", "write validated.orders"),
    ],
)
def test_a_mistake_in_a_macro_or_jinja_names_its_line_and_stops_only_its_users(macros, sql, told):
    write("macros/all.sql", f"{macros};\ncreate macro fine() as 1")
    model("bad", sql)
    model("good", "select fine()")
    graph = load_graph(load_settings())
    assert [step.main.name for step in graph.steps if step.mistake] == ["reports.bad"]
    assert told in str(graph.mistakes[0])


def test_a_macros_file_holds_only_macros_with_names_of_their_own():
    write("macros/a.sql", "create macro round(x) as 1;\ncreate table t (a int);\ncreate macro unused() as nothing")
    write("macros/c.sql", "create macro bad(x) as x < 0")
    source("m", "  key: [k]\n  key_spans_days: true\n  rules: {bad: bad(v)}")
    assert "defs.yaml, line 14: With key_spans_days" in mistakes()
    write("macros/b.sql", "{% macro cents(x) %} {{ x }} / 100 {% endmacro %}")
    told = ("a.sql, line 1: round is one of", "line 2: Each statement", "line 3: The macro unused", "CREATE MACRO in")
    assert all(each in mistakes() for each in told), mistakes()


@pytest.mark.parametrize("edit", ["select k || '@example.org' as mail from validated.m", "select nothing"])
def test_a_model_that_is_no_longer_published_leaves_no_byte_there(home, edit):
    def is_published():
        return any(b"b@example.org" in file.read_bytes() for file in (home / "published").iterdir())

    model("staged", "select k || '@example.org' as mail from validated.m where k = 'b'")
    model("total", "select sum(v) as v from validated.m")
    cityflow("run")
    assert is_published()
    model("staged", edit, publish=False)
    cityflow("run", exit_code=None)
    assert not is_published() and not (home / "published/staged.csv").exists()
    with duckdb.connect(home / "published/reports.duckdb", read_only=True) as db:
        assert db.execute("from total").fetchall() == [(125,)]
    assert not any(status["stale_files"] for status in json.loads(cityflow("status", "--json")).values())


def test_status_tells_of_a_private_models_files_and_a_run_removes_them_also_from_a_copied_folder(home):
    model("staged", sql := "select k || '@example.org' as mail from validated.m where k = 'b'")
    cityflow("run")
    model("staged", sql, publish=False)
    assert "out of date: staged.csv, reports.duckdb" in cityflow("status", "--check", exit_code=1)
    for file in (files := list((home / "published").iterdir())):
        os.utime(file, (1, 1))
    cityflow("run")
    assert not any(file.exists() and b"b@example.org" in file.read_bytes() for file in files)
    cityflow("status", "--check")


def test_a_failed_check_shows_no_private_rows():
    write("macros/all.sql", "create macro rows_of_m() as table select k from validated.m")
    model("staged", "select k from validated.m", publish=False)
    for name, read in {"own": "audited", "private": "reports.staged", "by_macro": "rows_of_m()"}.items():
        check = {"name": "none", "sql": f"select k as {name} from {read}"}
        model(name, "from reports.staged", checks=[check])
    told = build(fails=True)
    for name in ("own", "private", "by_macro"):
        assert f"Check none of reports.{name} failed" in told and (f'"{name}": "b"' in told) == (name == "own")


def test_a_check_sees_a_later_model_as_it_would_be_built_from_the_new_rows():
    known = {"name": "known", "sql": "select * from audited anti join reports.kept using (k)"}
    model("sales", "select k, v from validated.m", checks=[known])
    model("sums", "select k, sum(sales.v) as v from reports.sales group by k;")
    model("kept", "from reports.sums where v < 500")
    build()
    land("m", "2024-04-01,d,500", file="more.csv")
    assert "Check known of reports.sales failed" in build(fails=True)
    assert query("select count(*) from reports.sales") == [(3,)]
    model("kept", "from reports.sums")
    build()
    assert query("select count(*) from reports.kept") == [(4,)]
    model("kept", "from reports.sums where v < 500")
    assert "Check known of reports.sales failed" in build(fails=True)
    model("sums", "select k,\n\n nothing from reports.sales")
    assert "sums.sql, line 3" in mistakes() and "sales.sql" not in mistakes()
    model("sums", "select k, v from reports.sales", strategy="append")
    assert "which reads it in turn" in mistakes()


@pytest.mark.slow
def test_a_selection_is_built_with_its_inputs_and_nothing_else():
    source("m", "  reports: [{name: e, sql: 'select 1 as one'}]")
    reads = {"a": "validated.m", "b": "reports.a", "c": "reports.b", "d": "validated.m", "f": "no.f"}
    selections = {"reports.b": "ab", "a+,reports/d": "abcd", "reports/a+": "abc", "reports/a++": "abc"}
    for turn, (selection, built) in enumerate((selections | {"key:reports/a": "a"}).items()):
        for name, read in reads.items():
            model(name, f"from {read} -- Edit {turn}.")
        since = value("select max(loaded_at) from meta.loads") if turn else datetime.min
        run_unpublished("--select", selection)
        loads = query("select table_name[9:] from meta.loads where table_name ^@ 'reports.' and loaded_at > ?", since)
        assert "".join(sorted(name for (name,) in loads)) == built, selection
        assert "nothing to do" in run_unpublished("--select", selection)
    assert "There is no table no.f" in run_unpublished("--select", "reports/f", fails=True)
    for wrong in ("reports/typo", "group:none", "and ("):
        assert "Error: --select" in run_unpublished("--select", wrong, fails=True)


def test_a_file_is_validated_whatever_is_selected(tmp_path):
    source("m", "  checks: [{name: small, sql: 'from audited where v > 500'}]")
    model("apart", "select 1 as one")
    (file := tmp_path / "large.csv").write_text("day,k,v\n2024-03-02,d,900\n")
    assert "Check small of validated.m failed" in cityflow("run", "m", str(file), "--select", "apart", exit_code=1)


def test_a_model_is_not_suggested_as_its_own_input():
    model("peak", "from reports.peaks")
    assert "There is no table reports.peaks." in mistakes() and "mean reports.peak?" not in mistakes()


def test_what_has_a_mistake_stays_in_the_graph_and_fails():
    source("m", "  nonsense: 1\n  reports: [{name: own, day: day, sql: 'from validated.m'}]")
    write("lookups/empty.csv", "")
    write("lookups/東京.csv", "a\n1")
    model("café", "select 1")
    model("reader", "from reports.own, crm.größe")
    assert dg.AssetKey(["reports", "reader"]) in cityflow_defs().resolve_asset_graph().get_all_asset_keys()
    assert "東京.csv: Its name" in mistakes()
    plan = whole_plan(load_graph(load_settings()), open_store(load_settings()))
    failing = {
        step.main.name: (step.daily, *own.standings.values()) for step, own in plan.steps.items() if step.mistake
    }
    assert {name: (daily, standing.state.name) for name, (daily, standing) in failing.items()} == {
        **dict.fromkeys(["raw.m", "validated.m", "reports.own"], (True, "FAILED")),
        "lookups.empty": (False, "FAILED"),
        "reports.reader": (False, "BLOCKED"),
    }
    assert "defs.yaml, line 12: It has no attribute nonsense" in failing["reports.reader"][1].cause


def test_only_the_chosen_shipped_pipelines_exist_and_the_others_names_are_free():
    shipped("bikes")
    source("retail")
    graph = load_graph(load_settings())
    assert list(graph.pipelines) == ["trips", "bikes", "m", "retail"] and not graph.mistakes
    assert {each.name for each in cityflow_defs(pipelines=[]).jobs} & {"bikes", "m"} == {"m"}
    assert "bikes" in {each.name for each in cityflow_defs().jobs}


def test_only_what_is_declared_or_summed_or_is_money_or_a_count_is_added_up():
    summed = ["declared", "added", "amount", "net_usd", "trip_count", "orders", "orders_last_month", "total_paid"]
    others = ["postcode", "customer", "tax_id", "sales_postcode", "sales_rep", "status", "address", "age", "avg_amount"]
    columns = ", ".join(f"{'sum(v)' if name == 'added' else '7'} as {name}" for name in (*summed, *others))
    model("wide", f"select {columns} from validated.m", totals=["declared"])
    build()
    ((recorded,),) = query("select total_changes from meta.history where table_name = 'reports.wide'")
    assert sorted(json.loads(recorded)) == sorted(summed)
