"""Two small tables, written through a store alone. This does not import Dagster, so a process starts quickly on it."""

from dataclasses import replace
from datetime import date

from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.stores import open_store

JANUARY, FEBRUARY = date(2024, 1, 1), date(2024, 2, 1)
DAY, UNITS = Column("day", "DATE", "Day."), Column("units", "INTEGER", "Units.")
KEPT = Table("validated.kept", "Kept.", (DAY, UNITS), day="day")
REJECTED = replace(KEPT, name="validated.rejected")


def worker():
    """A store that shares nothing with another but the lake."""
    return open_store(load_settings())


def add(db, day, units, table=KEPT):
    db.execute(f"insert into {table.name} (day, units) values (?, ?)", [day, units])


def write(day, units, store=None, table=KEPT):
    with (store or worker()).transaction([table], [day]) as db:
        add(db, day, units, table)


def units(table=KEPT):
    with worker().read() as db:
        return [each for (each,) in db.execute(f"select units from {table.name} order by all").fetchall()]
