"""A year's small months are built at once, which must not show in what is stored."""

import pytest

from cityflow_assets.engine import writer
from cityflow_assets_tests.deliveries.desk import WITH_IDS, write
from cityflow_assets_tests.support import query, run_unpublished, snapshot

pytestmark = pytest.mark.slow
DAYS = ["2023-12-30", "2024-01-31", "2024-02-01", "2024-03-01", "2024-04-30"]
DAILY = "select order_date, sum(amount) as amount from validated.orders group by all"
JOINED = "for 2024-01-01 to 2024-04-30"


def lay_out(home, header=""):
    lines = [f"{day},{number},north,{number}" for number, day in enumerate(DAYS, 1)]
    write(home / "landing" / "retail" / "orders.csv", WITH_IDS, lines)
    write(home / "models" / "daily.sql", "/* ---\nday: order_date", [header, "--- */", DAILY])


def built():
    return [amount for (amount,) in query("select amount from reports.daily order by order_date")]


def test_they_give_what_single_months_give(home, monkeypatch):
    def outcome(folder):
        monkeypatch.setenv("CITYFLOW_HOME", str(folder))
        lay_out(folder)
        said = run_unpublished()
        history = "select table_name, cause, first_day, last_day, row_change from meta.history order by all"
        loads = "select table_name, day, part, row_count, totals from meta.loads order by all"
        return said.count(JOINED), snapshot("reports"), query(history), query(loads)

    steps_joined, *joined = outcome(home)
    monkeypatch.setattr(writer, "FEW_ROWS", -1)
    assert steps_joined and outcome(home.with_name("single")) == (0, *joined)


def test_a_file_that_is_stale_in_one_month_is_not_written_again_in_another(home, any_correction, monkeypatch):
    monkeypatch.setenv("CITYFLOW_RETAIL__READ_AS", "correction")
    landing = home / "landing" / "retail"
    north = [f"{day},{day}-{number},north,5" for day in DAYS[1:3] for number in range(4)]
    write(landing / "a.csv", WITH_IDS, north)
    run_unpublished("retail")
    write(landing / "fix.csv", WITH_IDS, [*north[:3], north[3] + "0"])
    write(landing / "south.csv", WITH_IDS, [f"{DAYS[2]},1,south,7"])
    run_unpublished("retail")
    assert query("select sum(amount) from validated.orders") == [(92,)]
    assert not query("from meta.history where cause = 'built again'")


def test_a_month_that_fails_among_them_holds_up_no_other(home):
    lay_out(home, "columns: [{name: amount, accepted_values: [1, 2, 4, 5]}]")
    assert "failed on 2024-02-01" in run_unpublished(fails=True)
    assert built() == [1, 2, 4, 5]


@pytest.mark.parametrize("condition", ["count(*) < 2", "count(*) > 1"])
def test_a_check_in_sql_still_sees_a_month_at_a_time(home, condition):
    lay_out(home, f"checks: [{{name: sized, sql: select 1 from audited having {condition}}}]")
    run_unpublished(fails="<" in condition)
    assert built() == ([] if "<" in condition else [1, 2, 3, 4, 5])
