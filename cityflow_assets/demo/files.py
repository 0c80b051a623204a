"""Synthetic orders, tolls, events, rides and recipes, with the faults that real files have.

Equal arguments give equal files. Each writer returns what to give to `cityflow run`.
"""

import csv
import io
import json
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from random import Random

STORES = ("North", "South", "East", "West", "Café Central")
DISHES = ("lentil soup", "flatbread", "tomato rice", "bean stew", "baked apples")
# Along the synthetic Manhattan, and one across the river that lies in no zone.
STATIONS = [(f"{5000 + n}.10", 40.735 + n * 0.003, -73.992 + n * 0.0018) for n in range(16)] + [("JC001", 40.72, -74.1)]


def _moments(rows: int, first: date, days: int) -> list[datetime]:
    """In order, and at least one a day if there are enough."""
    random, start = Random(rows), datetime.combine(first, time())
    return sorted(start + timedelta(row % days, random.randrange(6 * 3600, 23 * 3600)) for row in range(rows))


def _csv(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def write_orders(folder: Path, rows: int, first: date, days: int) -> Path:
    """Two exports that overlap: one from a till, and a later one that went through a European spreadsheet."""
    random = Random(0)
    orders = [
        (f"A-{number}", random.choice(STORES), random.randrange(-500, 12_000) / 100, moment)
        for number, moment in enumerate(_moments(rows, first, days))
    ]
    till = [(order, store, f"${amount:,.2f}", at.date()) for order, store, amount, at in orders[: rows // 2 + 5]]
    till += [("A-x", "north ", "twelve", first), ("A-y", "NORTH", "$(4.50)", first)]
    sheet = [
        (f"{at:%d.%m.%Y}", order, store, f"{amount:.2f}".replace(".", ","))
        for order, store, amount, at in orders[rows // 2 :]
    ]
    total = ("Total", "", "", f"{sum(order[2] for order in orders[rows // 2 :]):.2f}".replace(".", ","))
    saved = [("Synthetic sales",), (), ("Order Date", "Invoice ID", "Branch", "Total"), *sheet, total]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "synthetic_export_1.csv").write_bytes(_csv([("order_id", "store", "amount", "date"), *till]).encode())
    (folder / "synthetic_export_2.csv").write_bytes(_csv(saved, ";").encode("cp1252"))
    return folder


def write_tolls(folder: Path, rows: int, first: date, days: int) -> Path:
    """The plaza file is in another order and lacks one row; the payment file disagrees about another."""
    random = Random(0)
    vehicles, plazas, payments = [], [], []
    for row_id, moment in enumerate(_moments(rows, first, days), 1):
        kind, axles = random.choices([("car", 2), ("van", 2), ("truck", 4)], [64, 12, 24])[0]
        number, plaza, code = random.randrange(10**5, 10**7), random.randrange(4000, 4008), f"VC{axles}65"
        vehicles.append((row_id, moment.ctime(), number, kind, axles, code))
        plazas.append((row_id, moment.ctime(), number, kind, axles, plaza, f"PC{plaza:07X}"))
        paid, seen = random.choice(["PTC", "PTE", "PTP"]), number + (row_id == 2)
        payments.append(f"{row_id:>6} {moment.ctime()} {seen:<10} {plaza} PC{plaza:07X} {paid} {code}\n")
    members = {
        "vehicle-data.csv": _csv(vehicles),
        "tollplaza-data.tsv": _csv(reversed(plazas[:-1]), "\t"),
        "payment-data.txt": "".join(payments),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path := folder / "synthetic_tolldata.tar", "w") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def write_events(folder: Path, rows: int, first: date, days: int) -> Path:
    """JSON Lines with one line cut short."""
    random = Random(0)
    lines = [
        json.dumps({"user": f"user-{int(random.paretovariate(1)) % 50}", "timestamp": moment.isoformat()})
        for moment in _moments(rows, first, days)
    ]
    lines.insert(rows // 2, '{"user": "user-1", "time')
    folder.mkdir(parents=True, exist_ok=True)
    (path := folder / "synthetic_events.jsonl").write_bytes("\n".join(lines).encode())
    return path


def write_rides(folder: Path, rows: int, first: date, days: int) -> Path:
    """A zip with a file in each of Citi Bike's layouts. One ride ends before it starts."""
    random = Random(0)
    ends = ("start", "end")
    stations = [f"{end} station {what}" for end in ends for what in ("id", "latitude", "longitude")]
    places = [f"{end}_{what}" for end in ends for what in ("station_id", "lat", "lng")]
    older: list[Sequence[object]] = [("bikeid", "starttime", "stoptime", *stations)]
    newer: list[Sequence[object]] = [("ride_id", "started_at", "ended_at", *places)]
    for number, start in enumerate(_moments(rows, first, days)):
        origin, destination = random.choices(STATIONS, k=2)
        seconds = (120 + abs(origin[1] - destination[1]) * 30_000) * random.uniform(0.8, 1.5) if number else -60
        ride = (number, start, start + timedelta(seconds=int(seconds)), *origin, *destination)
        (older if number < rows // 2 else newer).append(ride)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / "synthetic_rides.zip", "w") as archive:
        for name, rides in {"older.csv": older, "newer.csv": newer}.items():
            archive.writestr(zipfile.ZipInfo(name), _csv(rides), zipfile.ZIP_DEFLATED)
    return path


def write_recipes(folder: Path, rows: int, first: date, days: int) -> Path:
    for number in range(rows):
        dish = DISHES[number % len(DISHES)]
        recipe = {
            "recipe_name": f"Synthetic {dish} {number}",
            "ingredients": [f" {number + 1} cups of water ", "salt"],
            "instructions": f"\n  Cook the {dish} for {10 + number} minutes.  \n",
        }
        path = folder / str(first + timedelta(number % days)) / f"synthetic_{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(recipe, indent=2))
    return folder
