"""After any history, a dry run keeps nothing, and its figures are those of the run that follows."""

import random

import pytest

from cityflow_assets_tests.explain.dry import counts, predict_and_run
from cityflow_assets_tests.graph.folder import model, source, write
from cityflow_assets_tests.rows import load
from cityflow_assets_tests.support import daily_trips, land_trips, trip

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unpublished")]
DAYS = ("2024-01-30", "2024-01-31", "2024-02-01", "2024-02-03")


def limit_hours(monkeypatch, hours, *arguments):
    monkeypatch.setenv("CITYFLOW_MAX_TRIP_HOURS", str(hours))
    return predict_and_run(*arguments)


@pytest.mark.usefixtures("any_correction")
def test_trips(tmp_path, monkeypatch):
    fares = "select trip_date, sum(fare_amount) as fares from validated.trips group by 1"
    long, twins = trip("2024-01-02 09:00", minutes=100), [trip("2024-01-03 09:00", 100, fare) for fare in (8.0, -8.0)]
    land_trips([*daily_trips(), long, *twins, trip("2024-01-03 10:00", minutes=200)])
    land_trips([*daily_trips(), long], taxi_type="green")
    land_trips([*daily_trips("2024-02"), trip("2024-02-02 09:00", minutes=100)], "2024-02")
    model("fares", fares, day="trip_date")
    load("trips")

    found = limit_hours(monkeypatch, 1, "trips", "--from", "2024-01-02", "--to", "2024-01-02")
    assert counts(found, "validated.trips") == (0, 2, 0)
    # One month only has a new limit, which lets some trips in and keeps another out. The other has a new file too.
    write("landing/trips/taxi_zone_lookup.csv", "LocationID,Borough,Zone\n10,Queens,Made-up\n")
    file = land_trips(daily_trips("2024-02", fare=11.0), "2024-02", folder=tmp_path)
    assert counts(limit_hours(monkeypatch, 2, "trips", file), "validated.trips") == (2, 2, 6)

    land_trips([trip(f"2024-01-0{day} 08:00", minutes=-1) for day in (1, 2, 3)], taxi_type="green")
    assert predict_and_run("--select", "validated.trips")["errors"]


def test_files_lookups_and_models(backend, tmp_path):
    rng = random.Random(backend)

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
    if backend == "file":
        predict_and_run(*deliver())
        for action in (edit_lookup, deliver, edit_rule, edit_model):
            predict_and_run(*action())
    else:  # A draft of a lake differs only in how it reads the real rows.
        load(*deliver())
        edit_lookup(), edit_model()
        predict_and_run(*deliver())
