"""After each kind of failure, what the UI would show is compared with the plan. The GraphQL API runs in process."""

import re
from datetime import date
from pathlib import Path
from urllib.parse import unquote

import dagster as dg
import pytest
import yaml

from cityflow_assets.core.days import by_month, day_range
from cityflow_assets.core.run_tags import range_tags
from cityflow_assets.core.settings import load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.engine.plan import State
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.stores import open_store
from cityflow_assets_tests.automation import shown
from cityflow_assets_tests.automation.ui import InProcessUi
from cityflow_assets_tests.graph.folder import land, source, write
from cityflow_assets_tests.support import cityflow, daily_trips, land_trips, materialize, trip, value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished"), pytest.mark.pipelines("retail")]
FIRST, SECOND, THIRD = DAYS = day_range(date(2024, 1, 1), date(2024, 1, 3))
RAW_TRIPS, RAW_ORDERS = dg.AssetKey(["raw", "trips"]), dg.AssetKey(["raw", "orders"])


class Ui(InProcessUi):
    def __init__(self, daemon):
        super().__init__(daemon.instance)
        self.daemon = daemon

    def agreeing(self, waiting=()):
        """The assets after a tick, once they are compared with the plan. A file is `waiting` to replace some days."""
        self.daemon.sense("match_warehouse")
        store, assets = open_store(load_settings()), self.assets()
        plan = whole_plan(load_graph(store.settings), store)
        ledger = store.ledger(step.main for step in plan.steps)
        for step, own in plan.steps.items():
            stored, stale = {slot.day for slot in ledger.entries(step.main)}, own.days(State.STALE)
            failed = own.days(State.FAILED, State.BLOCKED) | {slot.day for slot in own.stopped if slot.day}
            failed = failed - {None} | stored if step.daily and None in failed else failed
            main = assets[step.main.name.replace(".", "/")]
            for table in step.assets:
                days, unsure = assets[table.name.replace(".", "/")].days, {*stale, *waiting}
                assert days["FAILED"] - unsure == failed - unsure and failed <= days["FAILED"], table.name
                assert days["MATERIALIZED"] - unsure == stored - failed - unsure, table.name
            assert waiting or bool(main.failing()) == bool(failed or step.mistake), step.main.name
            assert main.failing() or ("is_loaded" in main.failing("WARN")) == bool(stored and stale), step.main.name
        events = self.instance.event_log_storage.get_maximum_record_id()
        self.daemon.cursors.clear()
        self.daemon.sense("match_warehouse")
        assert self.instance.event_log_storage.get_maximum_record_id() == events, "the sensor never comes to rest"
        return assets

    def run_job(self, job, **config):
        return self.daemon.defs.resolve_job_def(job).execute_in_process(config, self.instance, raise_on_error=False)

    def history(self, key):
        records = self.instance.fetch_materializations(key, 1000, ascending=True).records
        return [each.asset_materialization for each in records]


@pytest.fixture
def ui(daemon):
    with Ui(daemon) as opened:
        yield opened


def land_orders(name, *rows):
    """Each row is a day, an id and an amount."""
    (file := load_settings().landing("retail") / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text("date,order_id,store,amount\n" + "".join(f"{day},{n},north,{amount}\n" for day, n, amount in rows))


def cause_of(result):
    return result.get_step_failure_events()[0].step_failure_data.user_failure_data.description


@pytest.mark.pipelines("trips")
def test_a_replacement_that_is_unreadable_or_refused_leaves_its_days_failed_through_a_wipe(ui, any_correction):
    file = land_trips(daily_trips(per_day=10))
    assert materialize("group:trips", FIRST, THIRD).success
    file.write_bytes(file.read_bytes()[:-100])
    assert not materialize("group:trips", FIRST, THIRD).success
    raw = ui.agreeing(waiting=DAYS)["raw/trips"]
    assert raw.days["FAILED"] == set(DAYS)
    assert re.search(f"{FIRST} to {THIRD}.*is truncated", raw.failing()["is_loaded"])
    assert len(ui.history(RAW_TRIPS)) == len(ui.history(dg.AssetKey(["reports", "zone_daily"]))) == 3

    land_trips([*daily_trips(days=(1, 2), per_day=10), *(trip(f"{THIRD} 0{hour}:00", -5) for hour in range(10))])
    assert not materialize("group:trips", FIRST, THIRD).success
    assert ui.agreeing()["validated/trips"].days["FAILED"] == set(DAYS)
    ui.instance.wipe_assets([dg.AssetKey(["validated", "trips"]), dg.AssetKey(["reports", "zone_daily"])])
    assert ui.agreeing()["validated/trips"].days["FAILED"] == set(DAYS)

    land_trips(daily_trips(per_day=10, fare=11.0))
    assert ui.daemon.catch_up() == [True]
    assert ui.agreeing()["reports/zone_daily"].days["MATERIALIZED"] == set(DAYS)


@pytest.mark.pipelines("trips")
def test_a_day_whose_download_has_failed_stays_failed_through_a_wipe(ui, tlc):
    land_trips(daily_trips(), folder=tlc.folder / "trip-data").write_bytes(b"not Parquet")
    land_trips(daily_trips("2023-12", [31]), "2023-12")
    assert not materialize("raw/trips", "2023-12-31", FIRST).success
    ui.instance.wipe_assets([RAW_TRIPS])
    ui.daemon.sense("match_warehouse")
    assert ui.assets()["raw/trips"].days == {"MATERIALIZED": {date(2023, 12, 31)}, "FAILED": {FIRST}}


@pytest.mark.pipelines("trips")
def test_a_month_that_is_downloaded_late_in_a_run_names_its_delivery(ui, tlc):
    days = day_range(date(2023, 12, 31), date(2024, 4, 1))
    for month in by_month(days):
        name = f"{month[0]:%Y-%m}"
        land_trips(daily_trips(name, [day.day for day in month]), name, folder=tlc.folder / "trip-data")
    assert materialize("raw/trips", days[0], days[-1]).success
    (april,) = (each for each in ui.history(RAW_TRIPS) if each.partition == str(days[-1]))  # Months end in any order.
    assert "yellow_tripdata_2024-04.parquet" in april.metadata["deliveries"].value


def test_history_stays_when_a_day_is_reported_by_hand_a_run_is_deleted_or_the_warehouse_is_away(ui, home):
    land_orders("a.csv", (FIRST, 1, 10), (SECOND, 2, 20))
    run = materialize("group:retail", FIRST, SECOND).run_id
    ui.agreeing()
    ui.instance.delete_run(run)
    ui.agreeing()
    assert [each.partition for each in ui.history(RAW_ORDERS)] == [str(FIRST), str(SECOND)]

    ui.instance.report_runless_asset_event(dg.AssetMaterialization(RAW_ORDERS, partition=str(THIRD)))
    assert ui.agreeing(waiting=[THIRD])["raw/orders"].days == {"MATERIALIZED": {FIRST, SECOND}, "FAILED": {THIRD}}
    assert len(ui.history(RAW_ORDERS)) == 3

    (home / "warehouse.duckdb").rename(home / "away")
    ui.daemon.sense("match_warehouse")
    assert ui.assets()["raw/orders"].days == {"FAILED": set(DAYS)}
    (home / "away").rename(home / "warehouse.duckdb")
    assert ui.agreeing(waiting=[THIRD])["raw/orders"].days["MATERIALIZED"] == {FIRST, SECOND}


@pytest.mark.pipelines("trips", "tolls")
def test_a_pipeline_that_is_not_in_use_does_not_stay_failed_with_another(ui):
    land_trips([trip()]).write_bytes(b"not Parquet")
    assert not materialize("group:trips or group:tolls", FIRST).success
    assets = ui.agreeing()
    assert assets["raw/trips"].days["FAILED"]
    assert not (assets["raw/toll_passages"].days["FAILED"] or assets["raw/toll_passages"].failing())


def test_a_hold_is_settled_and_a_delivery_undone_by_the_jobs(ui):
    land_orders("a.csv", *((FIRST, number, 10) for number in range(8)))
    land_orders("b.csv", (SECOND, 20, 5))
    assert ui.daemon.catch_up("retail") == [True]
    assert ui.history(RAW_ORDERS)[-1].metadata["deliveries"].value == "id 2: b.csv, read as addition"
    land_orders("a.csv", *((FIRST, number, 10) for number in range(2)))
    assert ui.daemon.catch_up("retail") == []
    raw = ui.agreeing(waiting=[FIRST])["raw/orders"]
    assert raw.days["FAILED"] == {FIRST} and "a.csv is held" in raw.failing()["no_delivery_held"]
    linked = map(unquote, re.findall(r"setup\?config=(\S+)\)", raw.failing()["no_delivery_held"]))
    choices = {each["read_as"]: each for each in map(yaml.safe_load, linked)}
    assert '"file": "a.csv", "read_as": "correction"}' in cause_of(materialize("group:retail", FIRST))

    for name in ("nothing.csv", "b.csv"):
        assert "no new or held file" in cause_of(materialize("group:retail", FIRST, read_as={name: "mistake"}))
    assert "held now: a.csv" in cause_of(ui.run_job("cityflow_settle", **choices["correction"] | {"file": "c.csv"}))
    ui.agreeing(waiting=[FIRST])
    before = ui.instance.get_asset_records([RAW_ORDERS])[0].asset_entry.last_run_id
    tried = ui.run_job("cityflow_settle", **choices["correction"] | {"dry_run": True})
    assert "| raw.orders | amount | 80.0000 | 20.0000 | -60.0000 |" in shown.dry_run_report(ui.instance, tried.run_id)
    tried = materialize("group:retail", SECOND, dry_run=True, read_as={"a.csv": "correction"})
    assert f"stale after this run: {FIRST}" in shown.dry_run_report(ui.instance, tried.run_id)
    assert ui.instance.get_asset_records([RAW_ORDERS])[0].asset_entry.last_run_id == before

    assert ui.run_job("cityflow_settle", **choices["correction"]).success
    assert ui.assets()["raw/orders"].days == {"MATERIALIZED": {FIRST, SECOND}}
    assert ui.history(RAW_ORDERS)[-1].metadata["deliveries"].value == "id 3: a.csv, read as correction"
    assert ui.run_job("cityflow_undo", pipeline="retail", id=2).success
    assert "has_rows" in ui.agreeing()["raw/orders"].failing("WARN")
    land_orders("c.csv", (SECOND, 21, 6))
    assert ui.daemon.catch_up("retail") == [True]
    assert not ui.agreeing()["raw/orders"].failing("WARN")
    assert value("select sum(amount) from reports.store_daily") == 26


@pytest.mark.pipelines()
def test_a_lookup_is_held_settled_and_undone_by_the_jobs(ui, home):
    (home / "lookups").mkdir()
    (home / "models").mkdir()
    (home / "models" / "total.sql").write_text("select sum(size) as size from lookups.stores")
    (lookup := home / "lookups" / "stores.csv").write_text("store,size\na,1\nb,2\nc,3\n")
    cityflow("run")
    lookup.write_text("store,size,region\na,10,x\n")
    assert "stores.csv is held" in ui.agreeing(waiting=[None])["lookups/stores"].failing()["no_delivery_held"]
    assert ui.run_job("cityflow_settle", pipeline="lookups", file="stores.csv", read_as="correction").success
    assert value("from reports.total") == 10
    assert ui.run_job("cityflow_undo", pipeline="lookups", id=2).success
    assert value("from reports.total") == 6
    ui.agreeing()


def test_a_mistake_fails_its_asset_with_file_and_line_until_it_is_mended(ui, home):
    (home / "models").mkdir()
    model = home / "models" / "large.sql"
    model.write_text(good := "/* ---\nday: order_date\n--- */\nselect order_date, amount\nfrom validated.orders")
    land_orders("a.csv", (FIRST, 1, 10))
    cityflow("run", dagster=True)
    model.write_text(good.replace("amount", "amuont"))
    ui.daemon.sense("match_warehouse")
    ui.reload()
    large = ui.agreeing()["reports/large"]
    assert large.days["FAILED"] == {FIRST} and "large.sql, line 4" in large.failing()["is_loaded"]
    assert re.search('large.sql, line 4.*"amuont"', cause_of(materialize("reports/large", FIRST)))
    model.write_text(good.replace("amount", "amount * 2 as twice"))
    assert "Stale" in ui.agreeing()["reports/large"].failing("WARN")["is_loaded"]
    assert "reports.large" in shown.dry_run_report(ui.instance, ui.run_job("cityflow_dry_run").run_id)
    assert ui.daemon.catch_up("models") == [True]
    assert ui.agreeing()["reports/large"].days["MATERIALIZED"] == {FIRST}


@pytest.mark.pipelines()
def test_a_mistake_in_a_source_or_a_lookup_fails_its_assets_and_their_readers(ui, home):
    source("meters")
    land("meters", "2024-01-01,a,1")
    write("lookups/kinds.csv", "k,kind\na,gas\n")
    write("models/gas.sql", "select count(*) as meters from lookups.kinds")
    cityflow("run")
    before = ui.agreeing()
    with (home / "pipelines" / "meters" / "defs.yaml").open("a") as declaration:
        declaration.write("\n  colums: []\n")
    write("lookups/kinds.yaml", "key: [kk]")
    ui.reload()
    assets = ui.agreeing()
    # Or a run that the UI launches before it is reloaded would not start.
    assert all(each.checks.keys() <= assets[name].checks.keys() for name, each in before.items())
    assert re.search(r"defs.yaml, line \d+", assets["validated/meters"].failing()["is_loaded"])
    assert "kinds.yaml, line 1" in assets["reports/gas"].failing()["is_loaded"]
    with (home / "pipelines" / "meters" / "defs.yaml").open("a") as declaration:
        declaration.write("  not: [YAML\n")
    ui.reload()
    assert re.search(r"defs.yaml, line \d+", ui.agreeing()["raw/meters"].failing()["is_loaded"])


@pytest.mark.pipelines("trips")
def test_a_run_that_was_killed_in_a_download_is_resumed_once(ui, tlc):
    land_trips(daily_trips(), taxi_type="green", folder=tlc.folder / "trip-data")
    config = {"resources": {"warehouse": {"config": {"taxi_types": ["green"]}}}}
    killed = ui.instance.add_run(dg.DagsterRun("trips", run_config=config, tags=range_tags(DAYS[:2])))
    ui.instance.report_run_failed(killed)
    assert ui.daemon.catch_up() == [True]
    assert ui.agreeing()["reports/zone_daily"].days["MATERIALIZED"] == {FIRST, SECOND}


def test_dagster_marks_as_unsynced_just_what_has_a_changed_input(ui, any_correction):
    def unsynced():
        text = """query($days: [String!]) { answer: assetNodes(assetKeys: [{path: ["validated", "orders"]}]) {
          staleStatusByPartition(partitions: $days) } }"""
        (daily,) = ui.ask(text, days=[str(FIRST), str(SECOND)])
        (whole,) = ui.ask('{ answer: assetNodes(assetKeys: [{path: ["reports", "sizes"]}]) { staleStatus } }')
        return [each == "STALE" for each in (*daily["staleStatusByPartition"], whole["staleStatus"])]

    land_orders("a.csv", (FIRST, 1, 10), (SECOND, 2, 20))
    write("lookups/stores.csv", "store,size\na,1\n")
    write("models/sizes.sql", "select sum(size) as size from lookups.stores")
    cityflow("run", dagster=True)
    assert unsynced() == [False, False, False]
    land_orders("b.csv", (SECOND, 3, 30))
    write("lookups/stores.csv", "store,size\na,2\n")
    assert materialize(["raw/orders", "lookups/stores"], FIRST, SECOND).success
    assert unsynced() == [False, True, True]


def test_a_verdict_is_shown_although_it_comes_in_the_second_of_its_materialization(ui, wait):
    """Dagster compares the event's time with the database's, in whole seconds. Here the former is always ahead."""

    def verdicts():
        return {each and each["status"] for each in ui.assets("raw/orders")["raw/orders"].checks.values()}

    land_orders("a.csv", (FIRST, 1, 10))
    cityflow("run")
    wait(3600)
    ui.daemon.sense("match_warehouse")
    assert verdicts() == {"SUCCEEDED"}
    assert materialize(dg.AssetSelection.checks_for_assets(RAW_ORDERS)).success
    assert verdicts() == {"SUCCEEDED"}


@pytest.mark.pipelines("trips", "retail")
def test_an_asset_has_its_select_and_its_file():
    specs = {each.key.to_user_string(): each for each in defs().resolve_all_asset_specs()}
    places = {name: each.metadata["dagster/code_references"].code_references[0] for name, each in specs.items()}
    for name in ("raw/trips", "raw/payment_types", "validated/rejected_trips", "reports/zone_daily"):
        select = Path(places[name].file_path).read_text().splitlines()[places[name].line_number - 1]
        assert f"```sql\n{select}\n" in specs[name].description
    for name in ("validated/orders", "validated/rejected_orders"):
        assert "```sql" in specs[name].description and places[name].label == "defs.yaml"
    assert "'store is empty'" in specs["validated/rejected_orders"].description
    assert places["raw/orders"].label == "defs.yaml"


@pytest.mark.pipelines("trips")
def test_a_monthly_table_counts_each_month_once(ui):
    land_trips(daily_trips())
    materialize("group:trips", FIRST, SECOND)
    materialize("group:trips", THIRD)
    latest = {each.partition: each.metadata for each in ui.history(dg.AssetKey(["reports", "route_monthly"]))}
    counts = {day: each.get("dagster/partition_row_count") for day, each in latest.items()}
    stored = dg.MetadataValue.int(value("select count(*) from reports.route_monthly"))
    assert counts == {str(FIRST): stored, str(SECOND): None, str(THIRD): None}
