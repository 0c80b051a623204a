"""An example of each way in which a law could break where two features meet."""

import json

import pytest

from cityflow_assets.cli.runner import Order, build
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets_tests.graph.folder import land, model, shipped, source, stale_tables, write
from cityflow_assets_tests.releases import FORMAT_3, release
from cityflow_assets_tests.store.sales import failure
from cityflow_assets_tests.support import cityflow, materialize, query, run_unpublished, value

pytestmark = pytest.mark.usefixtures("unpublished")
BY_DAY = "select day, sum(v) as v from validated.a group by all"
ALL = "select day, k, v from validated.a"
LATEST = f"{ALL} where day = (select max(day) from validated.a)"
POSITIVE = [{"name": "v", "non_negative": True}]


def run(*arguments, fails=False):
    return run_unpublished(*arguments, fails=fails)


def rows(table):
    return sorted(tuple(map(str, row)) for row in query(f"from {table}"))


def columns(table):
    return [name for name, *_ in query(f"describe {table}")]


@pytest.fixture(autouse=True)
def own_pipelines_only():
    shipped()


@pytest.fixture
def two_months():
    source("a")
    land("a", "2024-01-05,x,100", "2024-02-05,y,5")


def test_an_edit_takes_effect_whole_or_not_at_all(two_months):
    model("table", BY_DAY, day="day")
    model("view", "select day, v from validated.a", day="day", view=True)
    run()
    before = rows("reports.table"), rows("reports.view")
    checks = [{"name": "cost", "non_negative": True}]
    model("table", "select day, 50 - sum(v) as cost from validated.a group by all", day="day", columns=checks)
    model("view", "select day, 50 - v as cost from validated.a", day="day", view=True, columns=checks)
    assert "An edit is stored whole" in run("--from", "2024-02-05", fails=True)
    assert (rows("reports.table"), rows("reports.view")) == before and columns("reports.table") == ["day", "v"]

    model("table", BY_DAY, day="day")
    model("view", "select day, v as w from validated.a", day="day", view=True)
    assert stale_tables() == {"reports.view"}
    run("--to", "2024-01-05")
    assert not stale_tables() and columns("reports.view") == ["day", "w"]


def test_a_view_is_published_only_with_rows_that_have_passed(two_months, home, published):
    model("view", "select day, v from validated.a", view=True, columns=POSITIVE)
    cityflow("run")
    land("a", "2024-03-05,z,-777", file="more.csv")
    cityflow("run", exit_code=1)
    published = (home / "published" / "view.csv").read_text()
    assert "100" in published and "777" not in published and "-777" not in (home / "published/report.html").read_text()


@pytest.mark.parametrize("broken", ["landing/b/rows.csv", "lookups/b.csv"])
def test_an_input_that_has_never_loaded_is_not_empty(two_months, broken):
    model("m", "select v from validated.a")
    run()
    source("b")
    write("lookups/b.yaml", "key: [k]")
    write(broken, 'day,k,v\n2024-01-05,"x,2' if "landing" in broken else "k\nx\nx")
    other = "validated.b" if "landing" in broken else "lookups.b"
    model("m", f"select a.v from validated.a as a join {other} using (k)")
    assert "reports.m is not built, since" in run(fails=True)
    assert not materialize("reports/m").success
    assert value("select sum(v) from reports.m") == 105


def test_a_pipeline_that_was_never_given_a_file_is_empty(two_months):
    source("b")
    model("m", "select v from validated.a union all select v from validated.b")
    run()
    assert value("select sum(v) from reports.m") == 105 and not stale_tables()


def test_a_failed_month_stops_what_reads_it_until_it_is_taken_back():
    source("a", "  checks: [{name: lucky, sql: select * from audited where v = 13}]\n")
    model("daily", BY_DAY, day="day")
    model("whole", "select sum(v) as v from validated.a")
    land("a", "2024-01-05,x,100")
    run()
    land("a", "2024-02-05,y,13", file="bad.csv")
    land("a", "2024-03-05,z,7", file="good.csv")
    run(fails=True)
    assert (value("select sum(v) from reports.daily"), value("from reports.whole")) == (107, 100)
    assert "reports.whole" in stale_tables()
    cityflow("status", "--check", exit_code=1)
    (bad,) = (each["id"] for each in json.loads(cityflow("history", "--json")) if each["file"] == "bad.csv")
    cityflow("undo", "a", bad)
    assert value("from reports.whole") == 107
    cityflow("status", "--check")


@pytest.mark.slow
def test_appended_rows_are_added_once(two_months):
    def appending(name, sql):
        model(name, sql, strategy="append")
        model(f"daily_{name}", sql, strategy="append", day="day")

    def both(sql):
        whole, daily = (query(sql.format(prefix)) for prefix in ("", "daily_"))
        assert whole == daily
        return whole

    appending("log", ALL)
    appending("stamped", "select day, k, now() as seen_at from validated.a")
    run()
    run("--full-refresh")
    assert both("select count(*) from reports.{}stamped") == [(2,)]
    land("a", "2024-01-05,x,100", "2024-01-05,late,1", "2024-02-05,y,6")
    run()
    assert both("select v from reports.{}log order by v") == [(1,), (5,), (6,), (100,)]
    appending("log", "select day, k, v, v * 2 as twice from validated.a")
    run()
    assert both("select v, twice from reports.{}log order by v") == [(1, 2), (5, None), (6, 12), (100, 200)]


def test_an_undo_takes_out_what_its_delivery_brought_and_nothing_else(backend):
    source("a")
    model("appended", LATEST, strategy="append")
    model("merged", LATEST, strategy="merge", key=["k"])
    model("replaced", LATEST, strategy="delete+insert", incremental_key="day")
    for number in (1, 2, 3, 4):
        land("a", f"2024-01-0{number},k{number},{number}", file=f"{number}.csv")
        run()
    for delivery, left in ((2, [1, 3, 4]), (4, [1, 3])):
        cityflow("undo", "a", delivery)
        for table in ("appended", "merged", "replaced"):
            assert value(f"select list(v order by v) from reports.{table}") == left


@pytest.mark.slow
def test_an_undo_right_after_an_upgrade_leaves_no_row_behind_unmarked(tmp_path, home):
    (home / "cityflow.toml").unlink()  # That release has no setting pipelines.
    source("a")
    model("log", ALL, strategy="append")
    land("a", "2024-01-05,x,100", file="1.csv")
    land("a", "2024-01-06,y,999", file="2.csv")
    assert release(FORMAT_3, tmp_path)("run").returncode == 0
    assert "reports.log has 1 rows that an earlier release stored" in cityflow("undo", "a", 2, exit_code=1)
    assert stale_tables() == {"reports.log"}
    cityflow("undo", "a", 3)
    cityflow("undo", "a", 4)
    assert value("select sum(v) from reports.log") == 100 and not stale_tables()


def test_pruned_days_are_given_up_only_for_the_table_that_is_named(two_months, monkeypatch):
    model("old", "select sum(v) as v from validated.a")
    run()
    cityflow("prune", "a", "--before", "2024-02-01", "--yes")
    model("new", "select sum(v) as v from validated.a")
    model("daily", BY_DAY, day="day")
    model("of_daily", "select sum(v) as v from reports.daily")
    land("a", "2024-02-06,z,2", file="more.csv")
    said = run("--allow-empty", fails=True)
    assert all(f'add "reports.{name}" to the setting allow_partial' in said for name in ("old", "new", "of_daily"))
    monkeypatch.setenv("CITYFLOW_ALLOW_PARTIAL", "reports.new")
    run(fails=True)
    assert [rows(f"reports.{name}") for name in ("old", "new")] == [[("105",)], [("7",)]]
    assert not query("from duckdb_tables() where table_name = 'of_daily'")


def test_drop_removes_a_table_and_its_files_and_starts_a_defined_one_anew(two_months, backend, home, published):
    gone = model("gone", BY_DAY, day="day")
    model("log", "select k, v from validated.a", strategy="append")
    run()
    land("a", "2024-01-05,x,101", "2024-02-05,y,5")
    cityflow("run")
    gone.unlink()
    assert "cityflow drop" in cityflow("status", "--check", exit_code=1)
    assert "source's rows" in cityflow("drop", "validated.a", "--yes", exit_code=1)
    assert "has no model" in cityflow("drop", "meta.loads", "--yes", exit_code=1)
    cityflow("drop", "log")
    assert value("select sum(v) from reports.log") == 206
    cityflow("drop", "log", "--yes")
    cityflow("drop", "reports.gone", "--yes")
    assert not query("from information_schema.tables where table_name in ('gone', 'log')")
    assert not list((home / "published").glob("*.csv"))
    cityflow("run")
    assert value("select sum(v) from reports.log") == 106
    cityflow("status", "--check")


def test_drop_takes_along_the_views_that_could_no_longer_be_read(two_months):
    model("base", BY_DAY, day="day")
    model("near", "from reports.base", view=True)
    model("far", "from reports.near", view=True)
    run()
    assert "reports.far" in cityflow("drop", "base", "--yes")
    assert not query("from information_schema.tables where table_name in ('base', 'near', 'far')")
    run()
    assert query("from reports.far order by all") == query("from reports.base order by all") != []


def test_stored_rows_have_to_pass_a_new_or_edited_check(two_months):
    def declare(check):
        listed = "sql: 'select k, v from validated.a', columns: [{name: k}, {name: v, type: BIGINT}]"
        ways = {"whole": "", "appended": ", strategy: append", "merged": ", strategy: merge, key: [k]"}
        checks = ", checks: [{name: small, sql: small.sql}]" * bool(check)
        reports = ", ".join(f"{{name: {name}, {listed}{way}{checks}}}" for name, way in ways.items())
        source("a", f"  reports: [{reports}]\n")
        write("pipelines/a/small.sql", check)
        model("inferred", ALL, checks=[{"name": "small", "sql": "../pipelines/a/small.sql"}] * bool(check))

    judged = {"reports.whole", "reports.appended", "reports.merged", "reports.inferred"}
    model("reader", "from reports.appended")
    declare("")
    run()
    declare("from audited where v > 500")
    assert stale_tables() == judged
    run()
    declare("from audited where v > 50")
    assert stale_tables() == judged
    said = run(fails=True)
    assert all(f"Check small of {name} failed" in said for name in judged) and kept("appended") == [5, 100]
    source("a", "  checks: [{name: small, sql: 'from audited where v > 50'}]\n")
    assert "Check small of validated.a failed" in run(fails=True)


def test_a_new_check_adds_nothing_to_a_report_that_reads_itself(two_months):
    sql = "select k, a.v + coalesce(r.v, 0) as v from validated.a left join reports.r using (k)"
    report = f"name: r, sql: '{sql}', strategy: merge, key: [k], columns: [{{name: k}}, {{name: v, type: BIGINT}}]"
    for check in ("", ", checks: [{name: small, sql: 'from audited where v > 500'}]"):
        source("a", f"  reports: [{{{report}{check}}}]\n")
        assert "reports.r" in stale_tables()
        run()
    assert kept("r") == [5, 100] and not stale_tables()


def kept(table):
    return value(f"select list(v order by v) from reports.{table}")


@pytest.mark.slow
def test_an_undo_or_an_edit_beside_another_change_drops_no_other_rows():
    source("a")
    model("log", LATEST, strategy="append")
    for number in (1, 2, 3):
        land("a", f"2024-01-0{number},k{number},{number}", file=f"{number}.csv")
        run()
    land("a", "2024-01-04,k4,4", file="4.csv")
    cityflow("undo", "a", 1)
    assert kept("log") == [2, 3, 4]
    land("a", "2024-01-05,k5,5", file="5.csv")
    model("log", f"{LATEST} -- The latest day.", strategy="append")
    assert "Either the edit replaces them" in run(fails=True) and kept("log") == [2, 3, 4]


def test_the_undo_of_a_delivery_that_a_table_never_read_takes_nothing_out():
    source("a")
    model("log", "select uuid() as taken, sum(v) as v from validated.a", strategy="append")
    land("a", "2024-01-01,x,1", file="1.csv")
    run()
    land("a", "2024-01-02,y,2", file="2.csv")
    run("--select", "validated/a")
    cityflow("undo", "a")
    assert kept("log") == [1, 1]


def test_a_column_that_a_union_copies_from_two_sources_does_not_tell_which_brought_a_row():
    model("log", f"({LATEST}) union all ({LATEST.replace('validated.a', 'validated.b')})")
    model("kept", "select day, v * 2 as v from reports.log", strategy="append")
    for day in (1, 2):
        for name, number in (("a", 10), ("b", 20)):
            source(name)
            land(name, f"2024-01-0{day},x,{number + day}", file=f"{day}.csv")
        run()
    said = cityflow("undo", "b", 1, exit_code=1)
    assert "reports.kept has 2 rows" in said and kept("kept") == [22, 24, 42, 44]


def test_a_joined_row_does_not_outlast_the_other_sources_delivery_unnoticed():
    model("kept", f"select k, v from ({LATEST}) semi join validated.b using (k)", strategy="append")
    for day, key in ((1, "x"), (2, "y")):
        for name in "ab":
            source(name)
            land(name, f"2024-01-0{day},{key},{day}", file=f"{day}.csv")
        run()
    assert "reports.kept has 1 rows" in cityflow("undo", "b", 1, exit_code=1)


def test_an_undo_tells_apart_the_deliveries_of_one_build_or_asks(monkeypatch):
    file = source("a")
    file.write_text(file.read_text().replace("correction", "addition"))
    model("staged", LATEST)
    model("copied", "select k, v * 2 as v from reports.staged", strategy="append")
    model("merged", LATEST, strategy="merge", key=["k"])
    model("worked_out", "select v * 2 as v from reports.staged", strategy="append")
    land("a", "2024-01-01,x,1", file="1.csv")
    land("a", "2024-01-01,y,2", file="2.csv")
    run()
    land("a", "2024-01-02,z,3", file="3.csv")
    run()
    said = cityflow("undo", "a", 1, exit_code=1)
    assert (kept("copied"), kept("merged")) == ([4, 6], [2, 3])
    assert "reports.worked_out has 2 rows" in said and stale_tables() == {"reports.worked_out"}
    cityflow("undo", "a", 4)
    assert kept("worked_out") == [2, 4, 6]
    monkeypatch.setenv("CITYFLOW_KEEP_DOUBTFUL_ROWS", "reports.worked_out")
    cityflow("undo", "a", 5)
    assert kept("worked_out") == [2, 4, 6]


@pytest.mark.slow
def test_an_undo_after_a_prune_keeps_the_pruned_rows(two_months, monkeypatch):
    model("log", ALL, strategy="append")
    land("a", "2024-02-06,z,7", file="more.csv")
    run()
    cityflow("prune", "a", "--before", "2024-02-01", "--yes")
    monkeypatch.setenv("CITYFLOW_ALLOW_PARTIAL", "reports.log")
    land("a", "2024-02-07,w,9", file="wrong.csv")
    run()
    cityflow("undo", "a")
    assert kept("log") == [5, 7, 100]


@pytest.mark.slow
def test_an_old_undo_does_not_count_again_and_a_replaced_row_comes_back():
    report = f"{{name: merged, day: day, key: [k], strategy: merge, sql: '{ALL}'}}"
    source("a", f"  reports: [{report}]\n")
    model("log", "select day, k as origin, v from validated.a", strategy="append", day="day")
    land("a", "2024-01-01,x,1", "2024-01-02,y,2")
    run()
    land("a", "2024-01-03,x,3", file="wrong.csv")
    run(fails=True)  # The key x is there twice.
    cityflow("undo", "a")
    assert kept("merged") == kept("log") == [1, 2]
    land("a", "2024-01-01,x,10", "2024-01-02,y,20")
    run()
    assert (kept("log"), kept("merged")) == ([1, 2, 10, 20], [10, 20])


def test_a_stamp_does_not_make_a_row_new_and_rows_of_unknown_origin_stop_an_edit(two_months):
    model("u", ALL)
    model("stamped", "select v, now() as seen_at from reports.u", strategy="append")
    model("plain", ALL)
    run()
    model("u", f"{ALL} -- All rows.")
    model("plain", "select day, k, v * 2 as v from validated.a", strategy="append")
    assert "cityflow drop reports.plain" in run(fails=True)
    assert kept("stamped") == kept("plain") == [5, 100]


def test_an_edit_that_is_not_built_is_marked_and_stops_its_readers(two_months):
    source("b")
    model("m", BY_DAY)
    model("d", BY_DAY, day="day")
    model("reader", "select sum(v) as v from reports.d")
    run()
    model("m", "select day, v from validated.b", day="day")
    model("d", "select day, sum(v) as v, count(*) as n from validated.a group by all", day="day")
    assert "the edit of reports.d has not been built" in failure(materialize("reports/reader"))
    assert "has no days" in run(fails=True) and stale_tables() == {"reports.m"}


@pytest.mark.parametrize("before", ["2024-02-01", "2024-03-01"], ids=["some days", "all days"])
def test_a_new_column_and_its_readers_need_consent_where_sealed_days_would_lack_it(before, monkeypatch):
    source("a")
    land("a", "2024-01-31,x,100", "2024-02-01,y,5")
    model("d", BY_DAY, day="day")
    run()
    cityflow("prune", "a", "--before", before, "--yes")
    model("d", f"{BY_DAY} -- The same columns.", day="day")
    model("old_reader", "select sum(v) as v from reports.d")
    run()
    model("d", "select day, sum(v) as v, sum(v) as w from validated.a group by all", day="day")
    model("reader", "select day, w from reports.d", day="day")
    said = run(fails=True)
    assert "reports.reader is not built" in said and "none in its new column w" in said and "Binder" not in said
    assert columns("reports.d") == ["day", "v"]
    monkeypatch.setenv("CITYFLOW_ALLOW_PARTIAL", "reports.d")
    if before == "2024-03-01":
        assert "No other day is left" in run(fails=True)
        land("a", "2024-03-01,y,5", file="new.csv")
    run()
    assert value("select list(w order by day)[-2:] from reports.reader") == [None, 5]
    assert value("from reports.old_reader") == value("select sum(v) from reports.d") >= 105 and not stale_tables()


def test_a_refusal_ends_with_its_check():
    source("a", "  checks: [{name: lucky, sql: select * from audited where v = 13}]\n")
    land("a", "2024-01-05,x,13")
    run(fails=True)
    source("a")
    status = json.loads(cityflow("status", "--json"))["a"]
    assert not status["failed_checks"] and status["stale_days"] == ["2024-01-05"]


def test_runs_that_go_at_once_hold_no_step_that_waits_for_another_of_them(two_months):
    def execute(graph, store, pipeline, options, runs):
        rounds.append({(str(run.days[0])[:7] if run.days else "", step.title) for run in runs for step in run.steps})
        return execute_directly(graph, store, pipeline, options, runs[::-1])

    model("daily", BY_DAY, day="day")
    model("running", "select day, sum(v) over (order by day) as v from reports.daily", day="day", lookback=1)
    model("total", "select sum(v) as v from reports.running")
    model("share", "select day, daily.v / total.v as v from reports.daily, reports.total", day="day")
    rounds = []
    assert not build(Order(), execute, at_once=True)
    by_month = [
        {(month, f"reports.{name}") for month in ("2024-01", "2024-02")} for name in ("daily", "running", "share")
    ]
    assert rounds[-4:] == [*by_month[:2], {("", "reports.total")}, by_month[2]]
    assert query("select v from reports.share order by day") == [(100 / 205,), (5 / 205,)]
