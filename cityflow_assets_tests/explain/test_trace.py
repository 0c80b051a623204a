"""Each sale's amount is 2 to the power of its line, so a sum of amounts tells the lines that it was made from."""

# ruff: noqa: E501

from dataclasses import asdict

import pytest

from cityflow_assets.cli.options import open_folder
from cityflow_assets.core.settings import load_settings
from cityflow_assets.explain.trace.trace import trace as follow
from cityflow_assets.stores import open_store
from cityflow_assets_tests.explain.commands import lines, orders, run, trace
from cityflow_assets_tests.graph.folder import model, write
from cityflow_assets_tests.support import cityflow, finish, land_trips, query, spawn, trip

SALES = [(5, "north"), (5, "North"), (5, "south"), (6, "north"), (6, "south"), (6, "south"), (7, "east"), (8, "north")]
DAILY = "select order_date, store, sum(amount) as amount from validated.orders group by all"
EXACT = {
    "by_day": DAILY,
    "by_position": "select lower(store) as shop, sum(amount) as amount from validated_orders where amount > 4 group by 1",
    "by_alias": "select day(order_date) % 2 as odd, odd + 1 as kind, sum(amount) amount from validated.orders group by odd",
    "no_groups": "select sum(amount) as amount, avg(amount / 7) as mean from validated.orders where store <> 'east'",
    "no_sums": "select o.* exclude (amount), o.amount from validated.orders as o order by amount desc limit 3",
    "on_a_model": "select store, sum(amount) as amount from reports.by_day group by all having count(*) > 1",
    "on_a_view": "select monthname(order_date) as month, sum(amount) as amount from reports.store_daily group by all",
    "with_a_lookup": "select region, sum(amount) amount from validated.orders left join lookups.regions using (store) group by all",
    "named_by_others": f"with d(day, shop, amount) as ({DAILY}), n as (select shop, max(day) as last from d group by 1) select * from d join n using (shop)",
    "stacked": f"select 'a' as kind, amount from ({DAILY}) where amount < 20 union all by name select sum(amount) as amount from validated.orders where amount > 99",
    "latest": "select distinct on (store) store, amount from validated.orders order by store, order_date desc, amount",
    "first_of_day": "select order_date, amount from validated.orders qualify row_number() over (partition by order_date order by amount) = 1",
    "of_its_day": "select order_id, sum(amount) over (partition by order_date) as amount from validated.orders",
    "filtered": "select store, sum(amount) amount from validated.orders semi join lookups.regions using (store) where order_date in (select min(order_date) from validated.orders) group by all",
    "by_pattern": "select store, sum(columns('^amount$')) as amount from validated.orders group by store",
    "outer_join": f"select region, sum(amount) as amount from lookups.regions full join ({DAILY}) using (store) group by all",
}
INEXACT = {
    "running": ("select order_date, store, sum(sum(amount)) over (partition by store order by order_date) as amount from validated.orders group by 1, 2", "over ordered rows"),
    "rolled_up": ("select store, sum(amount) as amount from validated.orders group by rollup (store)", "ROLLUP"),
    "in_a_subquery": ("select (select sum(amount) from validated.orders where store = 'south') as amount", "subquery"),
    "sampled": ("select sum(amount) as amount from validated.orders using sample reservoir(2 rows) repeatable (1)", "sample"),
    "limited": ("select 1 as amount, store from validated.orders where store ilike 'north' order by order_id limit 1", "LIMIT"),
    "among_groups": ("select sum(sum(amount)) over () as amount from validated.orders group by store having count(*) > 1", "HAVING"),
    "by_chance": ("select random() as luck, amount from validated.orders", "does not give again"),
}  # fmt: skip


def shop():
    write("lookups/regions.csv", "store,region\nnorth,up\nsouth,down\nwest,left\n")
    for name, sql in (EXACT | {name: sql for name, (sql, _) in INEXACT.items()}).items():
        model(name, sql, **{"day": "order_date"} if name == "by_day" else {})
    sales = (f"0{day},{line},{store},{2**line}" for line, (day, store) in enumerate(SALES, 2))
    run("retail", orders("sales.csv", *sales, "06,20,NORTH,oops", "09,21,north,", "06,22,south,?", "06,23,,1"))


def lines_in(amount):
    return {("sales.csv", line) for line in range(20) if int(amount) >> line & 1}


@pytest.fixture
def traced(start_from):
    """As the command, but the graph is loaded and the warehouse opened only once."""
    start_from(shop)
    store, graph = open_folder()
    with store.read_session():
        yield lambda name, where, *figures: asdict(follow(graph, store, name, where, figures, 100))


@pytest.mark.slow
def test_a_figure_leads_to_exactly_its_lines(traced):
    for name in (*EXACT, "store_daily", "store_totals"):
        for end in ("min", "max"):
            found = traced(name, f"amount = (select {end}(amount) from reports.{name})", "amount")
            own = lines(each for each in found["places"] if each["table"] == "validated.orders")
            assert (found["limits"], own) == ([], lines_in(found["first_rows"][0]["amount"])), name


@pytest.mark.slow
def test_sql_that_cannot_be_narrowed_down_says_so_and_gives_days_and_files(traced):
    for name, (_, cause) in INEXACT.items():
        found = traced(name, f"amount = (select max(amount) from reports.{name})")
        assert cause in found["limits"][0]
        ((file, days, known_lines),) = [(each["file"], each["days"], each["lines"]) for each in found["places"]]
        assert (file, known_lines) == ("sales.csv", []), name
        assert {"2024-01-05", "2024-01-06"} <= set(map(str, days)), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "where", "rejected"),
    [
        ("store_daily", "store = 'north' and order_date = '2024-01-06'", {10, 13}),
        ("store_daily", "order_date = '2024-01-05'", set()),
        ("store_totals", "store = 'north'", {10, 11, 13}),
        ("by_position", "amount = 16 + 64 + 128", {12, 13}),
    ],
)
def test_rejected_rows_of_the_same_day_and_key_are_listed(table, where, rejected, start_from):
    """The row without a store may be any store's."""
    start_from(shop)
    (found,) = trace(table, where)["rejected"]
    assert {line for _, line in lines(found["places"])} == rejected
    assert all(each["reason"] for each in found["places"])


@pytest.mark.slow
def test_a_lookups_lines_and_staleness_and_deleted_rows_are_told(start_from):
    start_from(shop)
    assert ("regions.csv", 3) in lines(trace("with_a_lookup", "region = 'down'")["places"])
    model("by_day", DAILY.replace("sum(amount)", "sum(amount * 2)"), day="order_date")
    assert "reports.by_day is stale" in trace("by_day")["limits"][0]
    with open_store(load_settings()).transaction((), ()) as db:
        db.execute("delete from validated.orders where order_date = '2024-01-05'")
    gone = "The rows of validated.orders for 2024-01-05 are no longer stored. Those days came from 'sales.csv'."
    found = trace("store_totals", "store = 'south'")
    assert (found["limits"], lines(found["places"])) == ([gone], lines_in(64 + 128))
    assert gone in cityflow("trace", "validated.orders", "--where", "order_date = '2024-01-05'", exit_code=1)
    found = trace("store_daily", "order_date = '2024-01-05'")
    assert (found["limits"], found["places"], found["rejected"]) == ([gone], [], [])
    assert not trace("store_daily", "order_date = '2024-01-06'")["limits"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reports.store_total"], "reports.store_totals"),
        (["store_totals", "--column", "amont"], "amount"),
        (["store_totals", "--where", "shop = 1"], "--where must be a condition"),
        (["store_totals", "--where", "true); drop table raw.orders; select (1"], "--where must be a condition"),
        (["store_totals", "--where", "store = 'west'"], "No row of reports.store_totals"),
        (["zone_daily"], "not built yet"),
    ],
)
def test_a_mistake_is_named(arguments, message, start_from):
    start_from(shop)
    assert message in cityflow("trace", *arguments, exit_code=1)


def test_files_of_one_name_are_told_apart():
    for store in ("north", "south"):
        run("retail", orders("orders.csv", f"05,1,{store},100"))
    (place,) = trace("store_totals", "store = 'north'")["places"]
    assert (place["delivery"], place["lines"]) == (1, [[2, 2]])
    assert "north" in load_settings().home.joinpath(place["copy"]).read_text()
    assert query("select count(distinct landed_at), min(source_line) from validated.orders") == [(2, 2)]


@pytest.mark.slow
def test_a_zone_and_day_lead_to_their_trips_without_dagster(home, monkeypatch):
    trips = [trip(f"2024-01-0{day} 0{hour}:00", PULocationID=10 + hour % 2) for day in (1, 2) for hour in range(4)]
    run("trips", land_trips([*trips, trip("2024-01-02 09:00", -5), trip("2024-01-01 09:00", -5)], folder=home.parent))
    where, name = "pickup_location_id = 10 and trip_date = '2024-01-02'", "yellow_tripdata_2024-01.parquet"
    found = trace("reports.zone_daily", where)
    assert (lines(found["places"]), lines(found["rejected"][0]["places"])) == ({(name, 5), (name, 7)}, {(name, 9)})
    monthly = trace("zone_monthly", "pickup_location_id = 11")
    assert (lines(monthly["places"]), monthly["limits"]) == ({(name, row) for row in (2, 4, 6, 8)}, [])
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for arguments, text in ((["history"], "addition"), (["trace", "zone_daily", "--where", where], "rows 5, 7")):
        output = finish(spawn("cityflow", *arguments))
        assert text in output
        assert "dagster" not in {line.rpartition("|")[2].strip() for line in output.splitlines()}
