"""After any history, a dry run keeps nothing, and its figures are those of the run that follows."""

import random

import pytest

from cityflow_assets_tests.explain.dry import predict_and_run
from cityflow_assets_tests.graph.folder import model, source, write
from cityflow_assets_tests.support import daily_trips, land_trips, trip

pytestmark = pytest.mark.slow
MONTHS = ("2024-01", "2024-02")
DAYS = ("2024-01-30", "2024-01-31", "2024-02-01", "2024-02-03")
SEEDS = [("file", 0), ("lake", 1)]


@pytest.mark.usefixtures("any_correction", "unpublished")
def test_trips(tmp_path, monkeypatch):
    rng = random.Random(0)

    def deliver(rows=None):
        month, taxi_type = rng.choice(MONTHS), rng.choice(["yellow", "green"])
        noise = [
            trip(f"{rng.choice(MONTHS)}-0{rng.randint(1, 3)} 09:00", rng.choice([-1, 5, 100]), rng.choice([8.0, -8.0]))
            for _ in range(rng.randint(0, 9))
        ]
        rows = rows(month) if rows else noise + daily_trips(month, fare=rng.choice([10.0, 11.0]))
        is_file = rng.random() < 0.5
        file = land_trips(rows, month, taxi_type, tmp_path if is_file else None)
        return ["trips", file] if is_file else []

    def deliver_bad():
        return deliver(lambda month: [trip(f"{month}-0{day} 08:00", minutes=-1) for day in (1, 2, 3)])

    def rename_zone():
        write("landing/trips/taxi_zone_lookup.csv", f"LocationID,Borough,Zone\n10,Queens,Z{rng.random()}\n")
        return ["trips"]

    def change_limit():
        monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", rng.choice("12"))
        return rng.choice([[], ["trips", "--from", "2024-01-02", "--to", "2024-01-02"]])

    def edit_model():
        sql = f"select trip_date, sum(fare_amount) * {rng.randint(1, 9)} as fares from validated.trips group by 1"
        model("fares", sql, **rng.choice([{}, {"day": "trip_date"}, {"view": True}]))
        return []

    for month, taxi_type in (("2024-01", "yellow"), ("2024-01", "green"), ("2024-02", "yellow")):
        land_trips([*daily_trips(month), trip(f"{month}-02 09:00", minutes=100)], month, taxi_type)
    predict_and_run(*edit_model())
    for action in rng.sample([deliver, deliver, deliver_bad, rename_zone, change_limit, edit_model], 5):
        predict_and_run(*action())


@pytest.mark.parametrize(("backend", "seed"), SEEDS, indirect=["backend"])
def test_files_lookups_and_models(backend, seed, tmp_path):
    rng = random.Random(seed)

    def deliver():
        name = rng.choice("ab")
        lines = [f"{day},{name}{k},{rng.randint(-1, 3)}" for day in DAYS for k in "xyz" if rng.random() < 0.7]
        (file := tmp_path / f"{name}.csv").write_text("\n".join(["day,k,v", *lines]))
        return ["meters", file]

    def edit_lookup():
        write(
            "lookups/prices.csv", "k,price\n" + "".join(f"{a}{k},{rng.randint(1, 2)}.5\n" for a in "ab" for k in "xy")
        )
        return rng.choice([[], ["lookups"]])

    def edit_rule():
        write("cityflow.toml", f'[meters.rules]\ntoo_low = "v < {rng.randint(-1, 2)}"\n')
        return []

    def edit_model():
        more = rng.choice(["", ", count(*) as readings", ", avg(v) as avg_v"])
        header = rng.choice([{}, {"day": "day"}, {"day": "day", "key": ["day", "k"]}, {"view": True}])
        cost = rng.choice(["sum(v * price)", "sum(v * price)::double", "sum(v)"])
        joined = "validated.meters left join lookups.prices using (k)"
        model("costs", f"select day, k, {cost} as cost{more} from {joined} group by all", **header)
        return []

    source("meters")
    model("latest", "select k, arg_max(v, day) as v from validated.meters group by k", key=["k"], strategy="merge")
    model("overall", "select k, sum(cost) as cost from reports.costs group by k", view=True)
    edit_lookup(), edit_model()
    predict_and_run(*deliver())
    for action in rng.sample([deliver, deliver, edit_lookup, edit_rule, edit_model, edit_model], 5):
        predict_and_run(*action())
